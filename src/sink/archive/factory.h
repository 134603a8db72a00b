/*
 * factory.h
 *	  The sink for catalogs of type NONE, which keeps archives and makes no table.
 */
#ifndef URSA_SINK_ARCHIVE_FACTORY_H
#define URSA_SINK_ARCHIVE_FACTORY_H

#include "ursa_mat/sink.h"

/* Registers the sink and its two serdes. */
extern bool archive_register(UrsaStatus *status);

#endif /* URSA_SINK_ARCHIVE_FACTORY_H */
