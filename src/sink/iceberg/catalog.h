/*
 * catalog.h
 *	  What the sink asks of a catalog, for one table.
 */
#ifndef URSA_SINK_ICEBERG_CATALOG_H
#define URSA_SINK_ICEBERG_CATALOG_H

#include "sink/iceberg/change.h"
#include "sink/lake/probe.h"

typedef struct IcebergCatalog IcebergCatalog;
struct IcebergCatalog
{
	/* The table as the last load, or a commit that was done, left it.  NULL without one. */
	json_object *metadata;
	char *metadata_location;
	bool is_foreign;		  /* see URSA_HISTORY_FOREIGN */
	const char *new_location; /* where a new table will be, if that is known */

	bool (*load)(IcebergCatalog *self, bool adopt, UrsaStatus *status);

	/*
	 * Gives the blank metadata of a table that is about to be made, with its
	 * UUID and location.  The draft is its first change, planned without them.
	 * A catalog that cannot wait for that change makes the table at once, holds
	 * it, and gives no blank.
	 */
	bool (*stage)(IcebergCatalog *self, const IcebergChange *draft, json_object **blank,
				  UrsaStatus *status);

	/* Makes a change that was planned on "metadata", or on what stage gave. */
	UrsaCommitOutcome (*commit)(IcebergCatalog *self, const IcebergChange *change,
								UrsaStatus *status);

	/* The store for one of the table's files.  It lasts until close. */
	UrsaStore *(*store)(IcebergCatalog *self, const char *uri, UrsaStatus *status);

	/* Implements check_catalog(), and needs no table. */
	void (*check)(IcebergCatalog *self, UrsaCheckReport *report);

	void (*close)(IcebergCatalog *self);
};

/* Contacts nothing.  All that the arguments point to outlives the catalog. */
extern IcebergCatalog *iceberg_catalog_open(const UrsaRuntime *runtime, const UrsaCatalog *record,
											UrsaTableName table, UrsaStatus *status);

/* The kinds that it chooses from. */
extern IcebergCatalog *iceberg_builtin_catalog(const UrsaRuntime *runtime,
											   const UrsaCatalog *record, UrsaTableName table,
											   UrsaStatus *status);
extern IcebergCatalog *iceberg_rest_catalog(const UrsaRuntime *runtime, const UrsaCatalog *record,
											UrsaTableName table, UrsaStatus *status);

/* Frees the table that the catalog holds. */
extern void iceberg_catalog_forget(IcebergCatalog *catalog, UrsaAllocator *allocator);

#endif /* URSA_SINK_ICEBERG_CATALOG_H */
