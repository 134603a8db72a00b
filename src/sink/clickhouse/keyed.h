/*
 * keyed.h
 *	  What ReplacingMergeTree does not do for upserts: truncates, and late replays.
 */
#ifndef URSA_SINK_CLICKHOUSE_KEYED_H
#define URSA_SINK_CLICKHOUSE_KEYED_H

#include "sink/clickhouse/insert.h"
#include "sink/clickhouse/ledger.h"

/* So many keys make a statement of a fair size. */
#define CLICKHOUSE_MAX_REPLAYS 1000

/* Whether a record comes from the dead letters, and so out of its turn. */
extern bool clickhouse_is_replay(const UrsaAttempt *attempt, const UrsaRecord *record);

extern bool clickhouse_precedes(const UrsaRecord *record, const ClickhouseTruncation *truncation);

/* Removes the replayed rows for whose key the table has a later record. */
extern bool clickhouse_drop_superseded(ClickhouseTarget *target, const UrsaBatch *batch,
									   ClickhouseRow *rows, int *count, UrsaStatus *status);

/* Deletes the rows that came before a truncate, which has this sequence number. */
extern bool clickhouse_truncate(ClickhouseTarget *target, const ClickhouseTruncation *truncation,
								int64_t sequence, bool is_replay, UrsaStatus *status);

#endif /* URSA_SINK_CLICKHOUSE_KEYED_H */
