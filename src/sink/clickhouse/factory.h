/*
 * factory.h
 *	  The sink for catalogs of type CLICKHOUSE.
 */
#ifndef URSA_SINK_CLICKHOUSE_FACTORY_H
#define URSA_SINK_CLICKHOUSE_FACTORY_H

#include "ursa_mat/sink.h"

#define CLICKHOUSE_SERDE_TYPE "KAFKA_CLICKHOUSE"

extern const UrsaSinkFactory clickhouse_sink_factory;

#endif /* URSA_SINK_CLICKHOUSE_FACTORY_H */
