/*
 * vended.h
 *	  The keys that a REST catalog gives for a table's files.
 */
#ifndef URSA_SINK_ICEBERG_VENDED_H
#define URSA_SINK_ICEBERG_VENDED_H

#include "sink/iceberg/rest_client.h"

/*
 * The options of the store for a URI, in an arena: what the server sent with
 * its configuration and with a table (a LoadTableResult), laid around "own".
 */
extern bool rest_storage_options(UrsaAllocator *arena, const RestClient *client, json_object *table,
								 UrsaMap own, const char *uri, UrsaMap *options,
								 UrsaStatus *status);

#endif /* URSA_SINK_ICEBERG_VENDED_H */
