/*
 * compact.h
 *	  Merging an archive's small files.
 */
#ifndef URSA_SINK_ARCHIVE_COMPACT_H
#define URSA_SINK_ARCHIVE_COMPACT_H

#include "sink/archive/archive.h"

/* One step for a loaded archive, as UrsaMaterializer.maintain describes it. */
extern bool archive_maintain(Archive *archive, bool asked, int64_t *again_ms, UrsaStatus *status);

#endif /* URSA_SINK_ARCHIVE_COMPACT_H */
