/*
 * markers.c
 *	  A stream's markers, and whether the table still holds the commit that left them.
 *
 * The table property outlives the expiry of every snapshot of ours, but also a
 * rollback.  So it names the snapshot that wrote it, and is believed unless the
 * history of main shows that this snapshot is no ancestor.
 */
#include "sink/iceberg/markers.h"

#include <stdlib.h>

#include "sink/lake/errors.h"

#define MARKERS_VERSION 1
#define ROLLED_BACK_KEY "rolled-back"

/* A walk from the current snapshot back through its ancestors. */
typedef struct Ancestry
{
	json_object *snapshots;
	json_object *snapshot; /* NULL once there are no more */
	int index;
	int steps_left; /* in case of a cycle */
} Ancestry;

static int64_t
parent_id(json_object *snapshot)
{
	return document_int(snapshot, "parent-snapshot-id", ICEBERG_NO_SNAPSHOT);
}

static Ancestry
ancestry_start(json_object *metadata)
{
	json_object *snapshots = document_array(metadata, "snapshots");

	return (Ancestry){snapshots, iceberg_current_snapshot(metadata), 0, document_length(snapshots)};
}

/* A parent mostly stands just before its child, so the search starts there. */
static void
ancestry_step(Ancestry *walk)
{
	int count = document_length(walk->snapshots);
	int64_t id = parent_id(walk->snapshot);

	walk->snapshot = NULL;
	if (id == ICEBERG_NO_SNAPSHOT || --walk->steps_left <= 0)
		return;
	for (int i = 0; i < count && walk->snapshot == NULL; i++)
	{
		walk->index = (walk->index + count - 1) % count;
		if (document_int(document_item(walk->snapshots, walk->index), "snapshot-id", ~id) == id)
			walk->snapshot = document_item(walk->snapshots, walk->index);
	}
}

static int64_t
summary_count(json_object *snapshot, const char *key)
{
	int64_t count = 0;

	ursa_parse_integer(document_string(document_object(snapshot, "summary"), key), &count);
	return count;
}

/* Some engines erase the ID of a parent that they expire, but the summary still betrays it. */
static bool
starts_afresh(json_object *snapshot)
{
	return parent_id(snapshot) == ICEBERG_NO_SNAPSHOT &&
		   summary_count(snapshot, "deleted-data-files") == 0 &&
		   summary_count(snapshot, "total-data-files") <=
			   summary_count(snapshot, "added-data-files");
}

bool
iceberg_main_reaches(json_object *metadata, int64_t id)
{
	Ancestry walk = ancestry_start(metadata);

	if (walk.snapshot == NULL)
		return metadata != NULL && id == ICEBERG_NO_SNAPSHOT;
	for (; walk.snapshot != NULL; ancestry_step(&walk))
	{
		if (id == ICEBERG_NO_SNAPSHOT ? starts_afresh(walk.snapshot)
									  : document_int(walk.snapshot, "snapshot-id", ~id) == id ||
											parent_id(walk.snapshot) == id)
			return true;
	}
	return false;
}

static bool
is_rolled_back(json_object *metadata, json_object *markers)
{
	int64_t id = document_int(markers, "snapshot-id", 0);
	int64_t sequence_number = document_int(markers, "sequence-number", 0);
	json_object *oldest = NULL;

	if (document_bool(markers, ROLLED_BACK_KEY, false))
		return true;

	for (Ancestry walk = ancestry_start(metadata); walk.snapshot != NULL; ancestry_step(&walk))
	{
		oldest = walk.snapshot;
		if (document_int(oldest, "snapshot-id", ICEBERG_NO_SNAPSHOT) == id ||
			parent_id(oldest) == id)
			return false;
		if (sequence_number > 0 && document_int(oldest, "sequence-number", 0) <= sequence_number)
			return true;
	}
	if (oldest == NULL || starts_afresh(oldest))
		return true;
	if (sequence_number == 0)
		return document_int(oldest, "timestamp-ms", 0) < document_int(markers, "timestamp-ms", 0);

	/* The rest has expired.  Only the very next snapshot must have had ours as its parent. */
	return parent_id(oldest) != ICEBERG_NO_SNAPSHOT &&
		   document_int(oldest, "sequence-number", 0) - 1 == sequence_number;
}

/* The markers in the newest ancestor that has any, or NULL. */
static const char *
surviving_markers(json_object *metadata, const char *key)
{
	const char *text = NULL;

	for (Ancestry walk = ancestry_start(metadata); walk.snapshot && !text; ancestry_step(&walk))
		text = document_string(document_object(walk.snapshot, "summary"), key);
	return text;
}

/* Appends the UrsaMarker of each lane that an attempt was the last to move. */
static bool
read_attempt(json_object *attempt, ByteBuffer *markers)
{
	const char *id = document_string(attempt, "id");
	json_object *offsets = document_object(attempt, "next-offsets");
	UrsaMarker marker = {.epoch = document_int(attempt, "epoch", -1)};
	struct json_object_iter member;

	if (id == NULL || strlen(id) >= URSA_UUID_SIZE || offsets == NULL || marker.epoch < 0)
		return false;
	memcpy(marker.attempt_id, id, strlen(id));
	json_object_object_foreachC(offsets, member)
	{
		int64_t lane;

		if (!ursa_parse_integer(member.key, &lane) || lane != (int32_t) lane ||
			!json_object_is_type(member.val, json_type_int))
			return false;
		marker.lane = (int32_t) lane;
		marker.next_offset = json_object_get_int64(member.val);
		buffer_append(markers, &marker, sizeof(marker));
	}
	return true;
}

static bool
read_document(UrsaAllocator *arena, json_object *document, const char *key, UrsaTableState *state,
			  UrsaStatus *status)
{
	json_object *attempts = document_array(document, "attempts");
	bool valid = attempts != NULL && document_int(document, "version", 0) == MARKERS_VERSION;
	ByteBuffer markers;

	if (document_int(document, "version", 0) > MARKERS_VERSION)
		return lake_unsupported(status, "Upgrade ursa_mat on this server.",
								"table property \"%s\" is of a newer version of ursa_mat", key);
	buffer_init(&markers, arena);
	for (int i = 0; valid && i < document_length(attempts); i++)
		valid = read_attempt(document_item(attempts, i), &markers);
	if (!valid)
		return lake_corrupt(status, "table property \"%s\" does not hold valid markers", key);

	state->markers = (const UrsaMarker *) markers.data;
	state->marker_count = (int) (markers.size / sizeof(UrsaMarker));
	return buffer_check(&markers, status);
}

bool
iceberg_markers_read(UrsaAllocator *arena, json_object *metadata, const char *key,
					 UrsaTableState *state, UrsaStatus *status)
{
	const char *text = iceberg_property(metadata, key);
	json_object *document = text != NULL ? document_parse(bytes_of_text(text)) : NULL;
	bool ok = text == NULL || read_document(arena, document, key, state, status);
	bool rolled_back = ok && text != NULL && is_rolled_back(metadata, document);

	json_object_put(document);
	state->history = rolled_back ? URSA_HISTORY_ROLLED_BACK : URSA_HISTORY_INTACT;
	if (!ok || (text != NULL && !rolled_back))
		return ok;

	/* The property is wrong, or somebody has removed it. */
	state->marker_count = 0;
	text = surviving_markers(metadata, key);
	if (text == NULL)
		return true;
	document = document_parse(bytes_of_text(text));
	ok = read_document(arena, document, key, state, status);
	json_object_put(document);
	return ok;
}

static bool
moves_lane(const UrsaAttempt *attempt, int32_t lane)
{
	for (int i = 0; i < attempt->task_count; i++)
	{
		if (attempt->tasks[i].lane == lane)
			return true;
	}
	return false;
}

void
iceberg_markers_print(ByteBuffer *out, const UrsaTableState *state, const UrsaAttempt *attempt,
					  IcebergPlace place)
{
	static const char group[] = ",{'id':%s,'epoch':%l,'next-offsets':{";
	const UrsaMarker *last = NULL;

	document_print(out, "{'version':%d,'snapshot-id':%l,'sequence-number':%l", MARKERS_VERSION,
				   place.snapshot_id, place.sequence_number);
	if (place.sequence_number == 0)
		document_print(out, ",'timestamp-ms':%l", place.timestamp);
	document_print(out, ",'attempts':[");
	document_print(out, group, attempt->id, attempt->epoch);
	for (int i = 0; i < attempt->task_count; i++)
		document_print(out, ",'%d':%l", attempt->tasks[i].lane, attempt->tasks[i].end);

	/* The markers come as they were stored, with those of one attempt together. */
	for (int i = 0; i < state->marker_count; i++)
	{
		const UrsaMarker *marker = &state->markers[i];

		if (moves_lane(attempt, marker->lane))
			continue;
		if (last == NULL || last->epoch != marker->epoch ||
			strcmp(last->attempt_id, marker->attempt_id) != 0)
		{
			document_print(out, "}}");
			document_print(out, group, marker->attempt_id, marker->epoch);
		}
		document_print(out, ",'%d':%l", marker->lane, marker->next_offset);
		last = marker;
	}
	document_print(out, "}}]}");
}

static void
print_rollback(ByteBuffer *out, json_object *metadata, const char *key)
{
	const char *text = iceberg_property(metadata, key);
	json_object *markers = text != NULL ? document_parse(bytes_of_text(text)) : NULL;

	if (document_int(markers, "version", 0) == MARKERS_VERSION &&
		!document_bool(markers, ROLLED_BACK_KEY, false) && is_rolled_back(metadata, markers))
	{
		text = document_put(markers, ROLLED_BACK_KEY, json_object_new_boolean(true))
				   ? document_text(markers)
				   : NULL;
		out->failed |= text == NULL;
		document_print(out, ",%s:%s", key, text);
	}
	json_object_put(markers);
}

void
iceberg_markers_print_rollbacks(ByteBuffer *out, json_object *metadata, const char *except)
{
	json_object *properties = document_object(metadata, "properties");
	struct json_object_iter member;

	if (properties == NULL)
		return;
	json_object_object_foreachC(properties, member)
	{
		if (strncmp(member.key, ICEBERG_MARKERS_PREFIX, strlen(ICEBERG_MARKERS_PREFIX)) == 0 &&
			(except == NULL || strcmp(member.key, except) != 0))
			print_rollback(out, metadata, member.key);
	}
}
