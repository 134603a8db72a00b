/*
 * change.c
 *	  One change of a table, and the files that it writes.
 */
#include "sink/lake/change.h"

bool
lake_change_begin(LakeChange *change, Lake *lake, const char *name, const UrsaField *schema,
				  UrsaStatus *status)
{
	*change = (LakeChange){.lake = lake, .schema = schema};
	return lake->table->begin(lake->table, name, schema, &change->plan, status);
}

static bool
is_misfit(const LakeChange *change)
{
	return change->plan.misfit.failure != URSA_NO_FAILURE;
}

bool
lake_change_adapt(LakeChange *change, UrsaBatch *batch, UrsaStatus *status)
{
	LakeTable *table = change->lake->table;

	return table->adapt == NULL || is_misfit(change) || batch->rows.length == 0 ||
		   table->adapt(table, batch, status);
}

/* A misfit fails only at the finish, since a later record may bring the column that mends it. */
bool
lake_change_store(LakeChange *change, UrsaBatch *batch, UrsaStatus *status)
{
	bool skip = batch->rows.length == 0 || is_misfit(change);

	change->rows += batch->rows.length;
	if (!skip && change->writer == NULL)
		change->writer = lake_writer_open(&change->lake->runtime, &change->plan.writer, status);
	if (!skip && change->writer != NULL)
		return lake_writer_write(change->writer, batch, status);
	batch->rows.release(&batch->rows);
	return skip;
}

bool
lake_change_write(LakeChange *change, UrsaBatch *batch, UrsaStatus *status)
{
	return lake_change_adapt(change, batch, status) && lake_change_store(change, batch, status);
}

bool
lake_change_finish(LakeChange *change, UrsaStatus *status)
{
	if (change->rows > 0 && is_misfit(change))
	{
		*status = change->plan.misfit;
		return false;
	}
	if (change->writer != NULL &&
		!lake_writer_finish(change->writer, &change->files, &change->file_count, status))
		return false;

	/* The writer may have rejected rows. */
	change->rows = 0;
	for (int i = 0; i < change->file_count; i++)
	{
		change->rows += change->files[i].row_count;
		change->bytes += change->files[i].size;
	}
	return true;
}

void
lake_change_end(LakeChange *change)
{
	if (change->lake == NULL)
		return;
	lake_writer_close(change->writer);
	change->lake->table->end(change->lake->table);
	*change = (LakeChange){0};
}
