/*
 * keyed.c
 *	  What ReplacingMergeTree does not do for upserts: truncates, and late replays.
 *
 * The row with the highest sequence number stands for its key.  A replay gets a new
 * number too, so it is sent only if nothing later has been.
 */
#include "sink/clickhouse/keyed.h"

#include "sink/clickhouse/ddl.h"
#include "sink/clickhouse/landed.h"
#include "sink/clickhouse/sql.h"

bool
clickhouse_is_replay(const UrsaAttempt *attempt, const UrsaRecord *record)
{
	bool has_replays = false;

	for (const UrsaTask *task = attempt->tasks; task < attempt->tasks + attempt->task_count; task++)
	{
		if (task->lane == record->partition && record->offset >= task->start &&
			record->offset < task->end)
			return false;
		has_replays |= task->lane == URSA_REPLAY_LANE;
	}
	return has_replays;
}

/* Only their times can order the records of two partitions. */
bool
clickhouse_precedes(const UrsaRecord *record, const ClickhouseTruncation *truncation)
{
	if (truncation->partition < 0)
		return false;
	return record->partition == truncation->partition ? record->offset < truncation->offset
													  : record->timestamp < truncation->timestamp;
}

/* The rows as a table that the query itself holds, with the key's own types. */
static const char *
replays_as_table(UrsaAllocator *arena, const ClickhouseTable *table, const UrsaBatch *batch,
				 const ClickhouseRow *rows, int count, ByteBuffer *names)
{
	ByteBuffer structure;
	ByteBuffer block;
	ByteBuffer hex;

	buffer_init(&structure, arena);
	buffer_init(&block, arena);
	buffer_init(&hex, arena);
	for (int i = 0; i < table->schema.child_count; i++)
	{
		const UrsaField *field = &table->schema.children[i];

		if (field->key_position == 0)
			continue;
		clickhouse_print(names, "%N, ", field->name);
		clickhouse_print(&structure, "%N %S, ", field->name, table->columns[i].type.text);
	}
	clickhouse_print(names, "_ursa_partition");
	clickhouse_print(&structure, "_ursa_partition Int32, _ursa_offset Int64");
	clickhouse_append_keys(&block, table, batch, rows, count);
	for (size_t i = 0; i < block.size; i++)
		buffer_printf(&hex, "%02x", block.data[i]);
	return clickhouse_sql(arena, "format(Native, %Q, unhex('%S'))", buffer_text(&structure),
						  block.failed ? NULL : buffer_text(&hex));
}

static const char *
superseded_query(UrsaAllocator *arena, const ClickhouseTarget *target, const UrsaBatch *batch,
				 const ClickhouseRow *rows, int count)
{
	ByteBuffer names;
	const char *replays;
	const char *key;

	buffer_init(&names, arena);
	replays = replays_as_table(arena, &target->table, batch, rows, count, &names);
	key = buffer_text(&names);
	return clickhouse_sql(
		arena,
		"WITH replays AS (SELECT * FROM %S) "
		"SELECT _ursa_partition, _ursa_offset FROM replays JOIN ("
		"SELECT %S, max(_ursa_offset) AS _ursa_latest FROM %S "
		"WHERE (%S) IN (SELECT %S FROM replays) AND _ursa_stream = %Q GROUP BY ALL) AS stored "
		"USING (%S) WHERE _ursa_latest > _ursa_offset",
		replays, key, target->name, key, key, target->resolved->stream->id, key);
}

bool
clickhouse_drop_superseded(ClickhouseTarget *target, const UrsaBatch *batch, ClickhouseRow *rows,
						   int *count, UrsaStatus *status)
{
	ByteBuffer superseded;
	Arena arena;
	bool ok;

	arena_init(&arena, target->runtime.allocator);
	buffer_init(&superseded, &arena.allocator);
	ok = clickhouse_select_records(target, "ask for later records",
								   superseded_query(&arena.allocator, target, batch, rows, *count),
								   &superseded, status);
	if (ok)
		clickhouse_drop_rows(&superseded, rows, count);
	arena_reset(&arena);
	return ok;
}

/* TRUNCATE would do harm if it were sent again, or arrived late. */
bool
clickhouse_truncate(ClickhouseTarget *target, const ClickhouseTruncation *truncation,
					int64_t sequence, bool is_replay, UrsaStatus *status)
{
	ByteBuffer command;

	buffer_init(&command, target->arena);
	clickhouse_print(&command, "DELETE WHERE _ursa_sequence < %I", sequence);
	if (is_replay)
		clickhouse_print(
			&command, " AND NOT (_ursa_stream = %Q AND _ursa_partition = %D AND _ursa_offset > %I)",
			target->resolved->stream->id, truncation->partition, truncation->offset);
	clickhouse_print(&command, " SETTINGS mutations_sync = 1");
	return clickhouse_alter(target, "truncate the table", buffer_text(&command), status);
}
