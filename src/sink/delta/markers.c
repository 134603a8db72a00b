/*
 * markers.c
 *	  A stream's markers, and whether the table has been rolled back past them.
 *
 * A "txn" action holds one number, so a marker takes four.  They outlive a RESTORE
 * or a REPLACE TABLE, so one more names the version that last moved any, and the
 * commits after that are searched for such an operation.
 */
#include "sink/delta/markers.h"

#include <stdio.h>
#include <stdlib.h>

#include "format/literal.h"
#include "sink/delta/replay.h"

#define APP_PREFIX	"ursa_mat.v1.%s."
#define APP_ID_SIZE 128

/* The offset of a lane whose marker did not survive a rollback. */
#define NO_MARKER INT64_MIN

/* What one commit did. */
typedef struct Effect
{
	const char *location;
	DeltaUndoing undoing;
	uint64_t balance; /* the keys of the files that it added, less those that it removed */
	ByteBuffer scratch;
} Effect;

static const char *
lane_app_id(char id[APP_ID_SIZE], const char *stream_id, int32_t lane, const char *part)
{
	snprintf(id, APP_ID_SIZE, APP_PREFIX "%d.%s", stream_id, lane, part);
	return id;
}

static const char *
version_app_id(char id[APP_ID_SIZE], const char *stream_id)
{
	snprintf(id, APP_ID_SIZE, APP_PREFIX "version", stream_id);
	return id;
}

static int64_t
stored_number(const DeltaLog *log, const char *app_id, int64_t fallback)
{
	return document_int(document_object(log->transactions, app_id), "version", fallback);
}

/* Whether an appId is that of the offset of one of the stream's lanes. */
static bool
names_offset(const char *app_id, const char *stream_id, int32_t *lane)
{
	char id[APP_ID_SIZE];
	int length = snprintf(id, sizeof(id), APP_PREFIX, stream_id);

	if (strncmp(app_id, id, (size_t) length) != 0)
		return false;
	*lane = (int32_t) strtol(app_id + length, NULL, 10);
	return strcmp(app_id, lane_app_id(id, stream_id, *lane, "offset")) == 0;
}

static UrsaMarker
read_marker(const DeltaLog *log, const char *stream_id, int32_t lane)
{
	char id[APP_ID_SIZE];
	uint64_t high = stored_number(log, lane_app_id(id, stream_id, lane, "attempt-high"), 0);
	uint64_t low = stored_number(log, lane_app_id(id, stream_id, lane, "attempt-low"), 0);
	UrsaMarker marker = {.lane = lane};

	marker.epoch = stored_number(log, lane_app_id(id, stream_id, lane, "epoch"), 0);
	marker.next_offset = stored_number(log, lane_app_id(id, stream_id, lane, "offset"), NO_MARKER);
	snprintf(marker.attempt_id, URSA_UUID_SIZE, "%08x-%04x-%04x-%04x-%04x%08x",
			 (uint32_t) (high >> 32), (uint16_t) (high >> 16), (uint16_t) high,
			 (uint16_t) (low >> 48), (uint16_t) (low >> 32), (uint32_t) low);
	return marker;
}

static bool
read_markers(UrsaAllocator *arena, const DeltaLog *log, const char *stream_id,
			 UrsaTableState *state, UrsaStatus *status)
{
	struct json_object_iter member;
	ByteBuffer markers;

	if (log->version == DELTA_NO_VERSION)
		return true;
	buffer_init(&markers, arena);
	json_object_object_foreachC(log->transactions, member)
	{
		UrsaMarker marker;

		if (!names_offset(member.key, stream_id, &marker.lane))
			continue;
		marker = read_marker(log, stream_id, marker.lane);
		if (marker.next_offset != NO_MARKER)
			buffer_append(&markers, &marker, sizeof(marker));
	}
	state->markers = (const UrsaMarker *) markers.data;
	state->marker_count = (int) (markers.size / sizeof(UrsaMarker));
	return buffer_check(&markers, status);
}

static bool
note_effect(void *context, const char *kind, json_object *body, UrsaStatus *status)
{
	Effect *effect = context;
	DeltaFileAction action;

	if (strcmp(kind, "commitInfo") == 0)
		effect->undoing = delta_undoing(body);
	if (!delta_file_action(effect->location, kind, body, &effect->scratch, &action, status))
		return false;
	effect->balance += action.is_add ? action.key.high : 0 - action.key.high;
	return true;
}

/*
 * Walks back to "last" through the versions that the table now builds on.  It ends
 * below "last" if that was undone, and at DELTA_NO_VERSION if all were.  A RESTORE
 * need not say where it went: that is where the changes of files cancel out.
 */
static bool
walk_back(DeltaLog *log, int64_t last, int64_t *version, UrsaStatus *status)
{
	Effect effect = {.location = log->location};
	bool found = true;
	bool ok = true;

	buffer_init(&effect.scratch, log->runtime->allocator);
	for (*version = log->last_suspect;
		 ok && found && *version >= 0 && (*version > last || effect.balance != 0); --*version)
	{
		bool is_undone = effect.balance != 0;

		effect.undoing = DELTA_BUILDS_ON;
		ok = delta_log_visit(log, *version, (DeltaVisitor){note_effect, &effect}, &found, status);
		if (is_undone ? !found : effect.undoing == DELTA_REPLACES)
			*version = 0;
		else if (!is_undone && effect.undoing == DELTA_BUILDS_ON)
			effect.balance = 0;

		/* Of commits that have been cleaned away we know nothing bad. */
		if (!is_undone && !found)
			*version = last + 1;
	}
	buffer_reset(&effect.scratch);
	return ok;
}

/* *standing is the version whose markers hold, which is the log's own unless it is rolled back. */
static bool
find_standing_version(DeltaLog *log, const char *stream_id, int64_t *standing, UrsaStatus *status)
{
	char id[APP_ID_SIZE];
	int64_t last = stored_number(log, version_app_id(id, stream_id), DELTA_NO_VERSION);
	int64_t reached;

	*standing = log->version;
	if (last < 0 || log->last_suspect <= last)
		return true;
	if (!walk_back(log, last, &reached, status))
		return false;
	if (reached < last)
		*standing = reached;
	else
		log->last_suspect = DELTA_NO_VERSION;
	return true;
}

bool
delta_markers_read(UrsaAllocator *arena, DeltaLog *log, const char *stream_id,
				   UrsaTableState *state, UrsaStatus *status)
{
	DeltaLog older;
	int64_t standing;
	bool ok;

	if (!find_standing_version(log, stream_id, &standing, status))
		return false;
	if (standing == log->version)
		return read_markers(arena, log, stream_id, state, status);

	/* The version that was restored may itself have been a rollback. */
	state->history = URSA_HISTORY_ROLLED_BACK;
	delta_log_init(&older, log->runtime, log->catalog);
	do
		ok = delta_log_load_version(&older, standing, status) &&
			 find_standing_version(&older, stream_id, &standing, status);
	while (ok && standing != older.version);
	ok = ok && read_markers(arena, &older, stream_id, state, status);
	delta_log_forget(&older);
	return ok;
}

static void
print_number(ByteBuffer *out, const char *app_id, int64_t number, int64_t timestamp)
{
	document_print(out, "{'txn':{'appId':%s,'version':%l,'lastUpdated':%l}}\n", app_id, number,
				   timestamp);
}

static void
print_marker(ByteBuffer *out, const DeltaLog *log, const char *stream_id, const UrsaMarker *marker,
			 int64_t timestamp)
{
	uint64_t halves[2] = {0};
	char id[APP_ID_SIZE];

	literal_uuid(bytes_of_text(marker->attempt_id), (uint8_t *) halves);
	print_number(out, lane_app_id(id, stream_id, marker->lane, "offset"), marker->next_offset,
				 timestamp);
	print_number(out, lane_app_id(id, stream_id, marker->lane, "attempt-high"),
				 (int64_t) __builtin_bswap64(halves[0]), timestamp);
	print_number(out, lane_app_id(id, stream_id, marker->lane, "attempt-low"),
				 (int64_t) __builtin_bswap64(halves[1]), timestamp);
	if (stored_number(log, lane_app_id(id, stream_id, marker->lane, "epoch"), 0) != marker->epoch)
		print_number(out, id, marker->epoch, timestamp);
}

static bool
has_task(const UrsaAttempt *attempt, int32_t lane)
{
	int i = 0;

	while (i < attempt->task_count && attempt->tasks[i].lane != lane)
		i++;
	return i < attempt->task_count;
}

/* After a rollback the other lanes go back to the markers that survived it. */
static void
print_survivors(ByteBuffer *out, const DeltaLog *log, const char *stream_id,
				const UrsaTableState *state, const UrsaAttempt *attempt, int64_t timestamp)
{
	struct json_object_iter member;

	json_object_object_foreachC(log->transactions, member)
	{
		UrsaMarker marker = {.next_offset = NO_MARKER};

		if (!names_offset(member.key, stream_id, &marker.lane) || has_task(attempt, marker.lane))
			continue;
		for (int i = 0; i < state->marker_count; i++)
		{
			if (state->markers[i].lane == marker.lane)
				marker = state->markers[i];
		}
		print_marker(out, log, stream_id, &marker, timestamp);
	}
}

void
delta_markers_print(ByteBuffer *out, const DeltaLog *log, const char *stream_id,
					const UrsaTableState *state, const UrsaAttempt *attempt, int64_t timestamp)
{
	UrsaMarker marker = {.epoch = attempt->epoch};
	char id[APP_ID_SIZE];

	memcpy(marker.attempt_id, attempt->id, URSA_UUID_SIZE);
	print_number(out, version_app_id(id, stream_id), log->version + 1, timestamp);
	for (int i = 0; i < attempt->task_count; i++)
	{
		marker.lane = attempt->tasks[i].lane;
		marker.next_offset = attempt->tasks[i].end;
		print_marker(out, log, stream_id, &marker, timestamp);
	}
	if (state->history == URSA_HISTORY_ROLLED_BACK)
		print_survivors(out, log, stream_id, state, attempt, timestamp);
}
