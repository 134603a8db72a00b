/*
 * deletes.h
 *	  Reading and writing deletes by position.
 */
#ifndef URSA_SINK_ICEBERG_DELETES_H
#define URSA_SINK_ICEBERG_DELETES_H

#include "sink/iceberg/added.h"
#include "sink/iceberg/inventory.h"

/* Adds the rows that are deleted from a data file by position, and passes over other deletes. */
extern bool iceberg_deletes_read(IcebergCatalog *catalog, const IcebergLiveFile *data,
								 RoaringSet *rows, UrsaStatus *status);

/*
 * Writes a commit's deletions, each together with the earlier ones of its data
 * file, to files whose URIs start with the prefix.  Appends an IcebergEntry for
 * each to "entries", which points into the change's arena.
 */
extern bool iceberg_deletes_write(IcebergCatalog *catalog, IcebergChange *change,
								  const IcebergPlan *plan, const LakeCommit *commit,
								  const char *prefix, ByteBuffer *entries, UrsaStatus *status);

/* Sets "leaves" on a commit's removed files, and on the deletes that nothing will need. */
extern void iceberg_mark_leavers(IcebergInventory *inventory, const LakeCommit *commit);

#endif /* URSA_SINK_ICEBERG_DELETES_H */
