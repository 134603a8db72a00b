/*
 * old_rows.c
 *	  Removing rows that are older than rowRetentionMs.
 *
 * A file whose rows are all old goes unread.  One that also has younger rows is
 * written again only when its oldest are well overdue, even on request, or else the
 * same file would be rewritten at every step and there would be no last one.
 */
#include "format/schema.h"
#include "format/slice.h"
#include "io/clock.h"
#include "sink/lake/errors.h"
#include "sink/lake/retention.h"
#include "sink/lake/rewrite.h"
#include "sink/lake/upkeep.h"

#define DAY_MS INT64_C(86400000)

/* A row may outstay its retention by this part of it. */
#define SLACK_SHARE 10

typedef enum Verdict
{
	KEEP,
	THIN,
	DROP
} Verdict;

typedef struct Sweep
{
	Upkeep *upkeep;
	UrsaField searched; /* a schema of the top-level column that holds the time */
	int top_index;
	const UrsaField *column;
	int64_t cutoff_ms; /* what lies before it is old */
	int64_t slack_ms;
	bool may_search;
} Sweep;

/* The first millisecond that lies wholly after a value; a date lasts its day. */
static int64_t
end_ms(UrsaType type, int64_t value)
{
	int64_t per_ms =
		type == URSA_TYPE_TIMESTAMP_NS || type == URSA_TYPE_TIMESTAMPTZ_NS ? 1000000 : 1000;

	if (type == URSA_TYPE_DATE)
		return (value + 1) * DAY_MS;
	return value / per_ms + (value % per_ms >= 0);
}

static bool
holds(const UrsaField *field, const UrsaField *column)
{
	bool found = field == column;

	for (int i = 0; !found && i < field->child_count; i++)
		found = holds(&field->children[i], column);
	return found;
}

static int
index_toward(const UrsaField *field, const UrsaField *column)
{
	int index = 0;

	while (!holds(&field->children[index], column))
		index++;
	return index;
}

/* Takes the array of the top-level column.  A row without a time is never old. */
static bool
mark_old(const Sweep *sweep, const struct ArrowArray *array, int64_t cutoff_ms, bool *keep)
{
	bool found = false;

	for (const UrsaField *field = sweep->searched.children; field != sweep->column;)
	{
		int index = index_toward(field, sweep->column);

		array = array->children[index];
		field = &field->children[index];
	}
	for (int64_t row = 0; row < array->length; row++)
	{
		ValueScratch scratch;
		UrsaBytes value = value_at(sweep->column, array, row, &scratch);

		if (value.data == NULL || end_ms(sweep->column->type, value_to_integer(value)) > cutoff_ms)
			continue;
		found = true;
		if (keep != NULL)
			keep[row] = false;
	}
	return found;
}

static void
filter_rows(void *context, const struct ArrowArray *rows, bool *keep)
{
	const Sweep *sweep = context;

	mark_old(sweep, rows->children[sweep->top_index], sweep->cutoff_ms, keep);
}

/* For a file whose statistics do not tell.  The other half of the slack passes between searches. */
static bool
search(const Sweep *sweep, const LakeFile *file, bool *found, UrsaStatus *status)
{
	LakeTable *table = sweep->upkeep->lake->table;
	LakeScan *scan = table->scan(table, file, &sweep->searched, status);
	struct ArrowArray rows = {0};
	bool ok = scan != NULL;

	while (ok && !*found && (ok = scan->next(scan, &rows, status)) && rows.release != NULL)
	{
		*found = mark_old(sweep, rows.children[0], sweep->cutoff_ms - sweep->slack_ms / 2, NULL);
		rows.release(&rows);
	}
	if (scan != NULL)
		scan->close(scan);
	return ok;
}

static bool
judge(Sweep *sweep, const LakeFile *file, Verdict *verdict, UrsaStatus *status)
{
	LakeTable *table = sweep->upkeep->lake->table;
	int64_t oldest = 0;
	int64_t newest = 0;
	bool known;
	bool found = false;

	if (!table->bounds(table, file, sweep->column, &known, &oldest, &newest, status) ||
		(!known && sweep->may_search && !search(sweep, file, &found, status)))
		return false;
	if (!known)
	{
		*verdict = found ? THIN : KEEP;
		upkeep_again_in(sweep->upkeep, sweep->slack_ms / 2);
		return true;
	}

	oldest = end_ms(sweep->column->type, oldest) - sweep->cutoff_ms;
	newest = end_ms(sweep->column->type, newest) - sweep->cutoff_ms;
	*verdict = newest <= 0 ? DROP : oldest + sweep->slack_ms <= 0 ? THIN : KEEP;
	if (*verdict == KEEP)
		upkeep_again_in(sweep->upkeep, oldest + sweep->slack_ms);
	return true;
}

/* Opens the rewrite at the first file that needs it. */
static bool
take_files(Sweep *sweep, LakeRewrite *rewrite, UrsaStatus *status)
{
	Upkeep *upkeep = sweep->upkeep;
	LakeTable *table = upkeep->lake->table;
	LakeCopy copy = {.schema = &rewrite->schema, .filter = filter_rows, .context = sweep};
	int64_t room = lake_target_file_size(upkeep->lake);
	const LakeFile *files;
	int count;
	int taken = 0;
	int i = 0;

	if (!table->files(table, &files, &count, status))
		return false;
	for (; i < count && room > 0 && taken < LAKE_MAX_STEP_FILES; i++)
	{
		Verdict verdict;

		if (!judge(sweep, &files[i], &verdict, status))
			return false;
		if (verdict == KEEP)
			continue;
		if ((taken++ == 0 && !lake_rewrite_begin(rewrite, upkeep->lake, NULL, status)) ||
			!lake_rewrite_take(rewrite, &files[i], verdict == THIN ? &copy : NULL, status))
			return false;
		room -= verdict == THIN ? files[i].size : 0;
	}
	if (i == count && sweep->may_search)
		upkeep->search_at_ms = clock_ms(CLOCK_REALTIME) + sweep->slack_ms / 2;
	return true;
}

static bool
is_time(UrsaType type)
{
	return type == URSA_TYPE_DATE ||
		   (type >= URSA_TYPE_TIMESTAMP && type <= URSA_TYPE_TIMESTAMPTZ_NS);
}

bool
lake_remove_old_rows(Upkeep *upkeep, UrsaStatus *status)
{
	const UrsaOptionalInt retention = upkeep->lake->resolved->policy->row_retention_ms;
	const UrsaField *schema = upkeep->lake->table->schema;
	const char *path = lake_retention_column(upkeep->lake->resolved);
	int64_t now = clock_ms(CLOCK_REALTIME);
	Sweep sweep = {.upkeep = upkeep,
				   .cutoff_ms = now - retention.value,
				   .slack_ms = URSA_MAX(retention.value / SLACK_SHARE, 1000),
				   .may_search = upkeep->asked || now >= upkeep->search_at_ms};
	LakeRewrite rewrite = {0};
	bool ok;

	if (!retention.is_set)
		return true;
	sweep.column = schema_find_path(schema, path);
	if (sweep.column == NULL || !is_time(sweep.column->type))
		return lake_invalid(
			status,
			"Name a date or timestamp column in the table property "
			"\"" LAKE_RETENTION_COLUMN_PROPERTY "\", or declare its type in columnTypes.",
			"rowRetentionMs cannot go by \"%s\", which is no column of times", path);
	sweep.top_index = index_toward(schema, sweep.column);
	sweep.searched = (UrsaField){.name = "",
								 .type = URSA_TYPE_STRUCT,
								 .child_count = 1,
								 .children = &schema->children[sweep.top_index]};

	ok = take_files(&sweep, &rewrite, status);
	if (ok && rewrite.inputs.size > 0)
	{
		upkeep_again_in(upkeep, 0);
		ok = lake_change_finish(&rewrite.change, status) &&
			 lake_rewrite_commit(&rewrite, LAKE_OVERWRITE, "row retention", status);
		upkeep->acted = ok;
	}
	lake_rewrite_end(&rewrite);
	return ok;
}
