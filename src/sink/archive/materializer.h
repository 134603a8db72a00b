/*
 * materializer.h
 *	  Attempts at an archive.
 */
#ifndef URSA_SINK_ARCHIVE_MATERIALIZER_H
#define URSA_SINK_ARCHIVE_MATERIALIZER_H

#include "ursa_mat/sink.h"

extern UrsaMaterializer *
archive_materializer_create(UrsaRuntime runtime, const UrsaResolved *resolved, UrsaStatus *status);

#endif /* URSA_SINK_ARCHIVE_MATERIALIZER_H */
