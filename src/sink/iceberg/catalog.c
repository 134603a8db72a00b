/*
 * catalog.c
 *	  What both catalogs need.
 */
#include "sink/iceberg/catalog.h"

IcebergCatalog *
iceberg_catalog_open(const UrsaRuntime *runtime, const UrsaCatalog *record, UrsaTableName table,
					 UrsaStatus *status)
{
	if (ursa_map_get(record->connection, "uri") != NULL)
		return iceberg_rest_catalog(runtime, record, table, status);
	return iceberg_builtin_catalog(runtime, record, table, status);
}

void
iceberg_catalog_forget(IcebergCatalog *catalog, UrsaAllocator *allocator)
{
	json_object_put(catalog->metadata);
	ursa_free(allocator, catalog->metadata_location);
	catalog->metadata = NULL;
	catalog->metadata_location = NULL;
	catalog->is_foreign = false;
}
