/*
 * materializer.c
 *	  The life of attempts on a table of any format.
 *
 * Data files are written once.  Each try at committing them builds on the table
 * as it then is.
 */
#include "sink/lake/materializer.h"

#include "base/memory.h"
#include "sink/lake/change.h"

typedef struct Materializer
{
	UrsaMaterializer callbacks;
	Lake lake;
	const UrsaAttempt *attempt;
	LakeChange change;
} Materializer;

static LakeTable *
table_of(UrsaMaterializer *callbacks)
{
	return ((Materializer *) callbacks)->lake.table;
}

static UrsaEvolutionSet
supported_evolutions(UrsaMaterializer *callbacks)
{
	return table_of(callbacks)->evolutions;
}

static bool
recover(UrsaMaterializer *callbacks, bool adopt, UrsaTableState *state, UrsaStatus *status)
{
	LakeTable *table = table_of(callbacks);

	if (!table->load(table, adopt, status))
		return false;
	*state = table->state;
	return true;
}

static bool
begin(UrsaMaterializer *callbacks, const UrsaAttempt *attempt, const UrsaField *schema,
	  UrsaStatus *status)
{
	Materializer *self = (Materializer *) callbacks;

	self->attempt = attempt;
	return lake_change_begin(&self->change, &self->lake, attempt->id, schema, status);
}

static bool
write_batch(UrsaMaterializer *callbacks, UrsaBatch *batch, UrsaStatus *status)
{
	Materializer *self = (Materializer *) callbacks;

	return lake_change_write(&self->change, batch, status);
}

static bool
prepare(UrsaMaterializer *callbacks, UrsaCommitResult *result, UrsaStatus *status)
{
	Materializer *self = (Materializer *) callbacks;

	if (!lake_change_finish(&self->change, status))
		return false;
	*result = (UrsaCommitResult){.records = self->change.rows, .bytes = self->change.bytes};
	return true;
}

static void
end_attempt(UrsaMaterializer *callbacks)
{
	Materializer *self = (Materializer *) callbacks;

	lake_change_end(&self->change);
}

static UrsaCommitOutcome
commit(UrsaMaterializer *callbacks, UrsaCommitResult *result, UrsaStatus *status)
{
	Materializer *self = (Materializer *) callbacks;
	LakeTable *table = self->lake.table;
	LakeCommit append = {.attempt = self->attempt,
						 .added = self->change.files,
						 .added_count = self->change.file_count};
	UrsaCommitOutcome outcome = table->commit(table, &append, result, status);

	if (outcome == URSA_COMMIT_DONE)
		end_attempt(callbacks);
	return outcome;
}

static bool
discard(UrsaMaterializer *callbacks, const char *attempt_id, UrsaStatus *status)
{
	return table_of(callbacks)->discard(table_of(callbacks), attempt_id, status);
}

static void
close_materializer(UrsaMaterializer *callbacks)
{
	Materializer *self = (Materializer *) callbacks;

	end_attempt(callbacks);
	self->lake.table->close(self->lake.table);
	ursa_free(self->lake.runtime.allocator, self);
}

UrsaMaterializer *
lake_materializer_create(LakeTableOpener open, UrsaRuntime runtime, const UrsaResolved *resolved,
						 UrsaStatus *status)
{
	Materializer *self = ursa_alloc(runtime.allocator, sizeof(Materializer));

	if (self == NULL)
	{
		ursa_out_of_memory(status);
		return NULL;
	}
	self->callbacks = (UrsaMaterializer){
		.supported_evolutions = supported_evolutions,
		.recover = recover,
		.begin = begin,
		.write = write_batch,
		.prepare = prepare,
		.commit = commit,
		.abort = end_attempt,
		.discard = discard,
		.close = close_materializer,
	};
	self->lake = (Lake){.runtime = runtime, .resolved = resolved};
	self->lake.table = open(&self->lake.runtime, resolved, status);
	if (self->lake.table != NULL)
		return &self->callbacks;
	ursa_free(runtime.allocator, self);
	return NULL;
}

const UrsaField *
lake_load_schema(UrsaMaterializer *materializer)
{
	return table_of(materializer)->schema;
}

/* Begin is given the same schema, and every commit fits the table to that. */
bool
lake_evolve_schema(UrsaMaterializer *materializer, const UrsaField *schema, UrsaStatus *status)
{
	return true;
}

const char *const *
lake_reserved_names(UrsaMaterializer *materializer)
{
	return table_of(materializer)->reserved_names;
}
