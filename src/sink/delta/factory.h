/*
 * factory.h
 *	  The sink for catalogs of type DELTA, and what another catalog's factory needs of it.
 */
#ifndef URSA_SINK_DELTA_FACTORY_H
#define URSA_SINK_DELTA_FACTORY_H

#include "sink/delta/catalog.h"

#define DELTA_SERDE_TYPE "DELTA"

extern const UrsaSinkFactory delta_sink_factory;
extern const UrsaTableSchemaService delta_schema_service;

/* For a LakeTableOpener.  Owns the catalog on every path; given NULL, it returns NULL. */
extern LakeTable *delta_table_open(const UrsaRuntime *runtime, const UrsaResolved *resolved,
								   DeltaCatalog *catalog, UrsaStatus *status);

/* Checks the policy and the catalog's properties, but not its connection. */
extern bool delta_validate(const UrsaResolved *resolved, UrsaStatus *status);

/* For UrsaSinkFactory.can_share. */
extern bool delta_can_share(const UrsaCatalog *catalog);

#endif /* URSA_SINK_DELTA_FACTORY_H */
