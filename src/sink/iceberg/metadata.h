/*
 * metadata.h
 *	  Table metadata.
 *
 * It stays the JSON document that it was read as, so that whatever we do not
 * understand is written back unchanged.
 */
#ifndef URSA_SINK_ICEBERG_METADATA_H
#define URSA_SINK_ICEBERG_METADATA_H

#include "base/number.h"
#include "sink/iceberg/json.h"

#define ICEBERG_DEFAULT_VERSION		2
#define ICEBERG_ROW_LINEAGE_VERSION 3
#define ICEBERG_NO_SNAPSHOT			(-1)

#define ICEBERG_PREVIOUS_VERSIONS_KEY "write.metadata.previous-versions-max"

/* Refuses metadata that is malformed, or of a table that we cannot write. */
extern bool iceberg_metadata_check(json_object *metadata, UrsaStatus *status);

/* A table without even a schema, on which its first commit builds.  NULL if memory ran out. */
extern json_object *iceberg_metadata_blank(UrsaAllocator *allocator, int format_version,
										   const char *uuid, const char *location,
										   json_object *properties);

/* Each of these gives NULL where there is none, and for NULL metadata. */
extern json_object *iceberg_current_schema(json_object *metadata);
extern json_object *iceberg_default_spec(json_object *metadata);
extern json_object *iceberg_default_order(json_object *metadata);
extern json_object *iceberg_current_snapshot(json_object *metadata);
extern json_object *iceberg_snapshot(json_object *metadata, int64_t id);
extern const char *iceberg_property(json_object *metadata, const char *key);

extern int iceberg_format_version(json_object *metadata);

/* Applies a list of the REST API's updates in place.  After a failure, discard the metadata. */
extern bool iceberg_metadata_apply(UrsaAllocator *allocator, json_object *metadata,
								   json_object *updates, UrsaStatus *status);

#endif /* URSA_SINK_ICEBERG_METADATA_H */
