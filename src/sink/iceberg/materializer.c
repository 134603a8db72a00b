/*
 * materializer.c
 *	  The life of attempts on an Iceberg table.
 *
 * Data files are written once.  Each try at committing them plans a change on
 * the table as it then is, and writes a manifest and a manifest list of its own.
 */
#include "sink/iceberg/materializer.h"

#include <inttypes.h>
#include <stdio.h>

#include "io/random.h"
#include "io/storage.h"
#include "sink/iceberg/evolve.h"
#include "sink/iceberg/markers.h"
#include "sink/iceberg/metadata.h"
#include "sink/iceberg/schema.h"
#include "sink/iceberg/snapshot.h"
#include "sink/iceberg/validate.h"
#include "sink/lake/errors.h"
#include "sink/lake/stores.h"

typedef struct Attempt
{
	Arena arena;
	UrsaAttempt ranges;
	json_object *blank; /* of the table that the attempt set out to make, if it did */
	const char *table_id;
	const char *location;

	IcebergLayout layout;
	IcebergSettings settings;
	UrsaStatus misfit; /* why the policy's layout cannot be had, if it cannot */
	LakeWriter *writer;
	IcebergFiles files;

	/* The last try at committing, unless that is known to have come to nothing. */
	int64_t snapshot_id;
	const char *manifest_prefix;
	bool conflicted;
	bool may_have_landed;
} Attempt;

typedef struct Materializer
{
	UrsaMaterializer callbacks;
	UrsaRuntime runtime;
	const UrsaResolved *resolved;
	IcebergCatalog *catalog;
	IcebergListCache list_cache;
	char markers_key[sizeof(ICEBERG_MARKERS_PREFIX) + URSA_UUID_SIZE];

	Arena recovered; /* what lasts until the next recover */
	UrsaTableState state;
	UrsaField schema;
	const char *const *partition_names;

	Attempt attempt;
} Materializer;

static UrsaEvolutionSet
supported_evolutions(UrsaMaterializer *callbacks)
{
	return ICEBERG_EVOLUTIONS;
}

static bool
remove_prefix(Materializer *self, const char *prefix, UrsaStatus *status)
{
	UrsaStore *store = self->catalog->store(self->catalog, prefix, status);

	return store != NULL && storage_remove_prefix(store, self->runtime.allocator, prefix, status);
}

/* What cannot be removed now is left for discard.  The prefix may be NULL. */
static void
tidy_up(Materializer *self, const char *prefix)
{
	UrsaStatus status;

	if (prefix != NULL && !remove_prefix(self, prefix, &status))
		self->runtime.logger->log(self->runtime.logger, URSA_LOG_WARNING, status.message);
}

/*
 * A proxy that sends a commit twice turns its success into a conflict, so the
 * files of a try are given up only when the table shows no trace of it.
 */
static void
settle_conflict(Materializer *self)
{
	Attempt *attempt = &self->attempt;

	attempt->conflicted = false;
	attempt->may_have_landed |=
		iceberg_snapshot(self->catalog->metadata, attempt->snapshot_id) != NULL;
	for (int i = 0; i < self->state.marker_count; i++)
		attempt->may_have_landed |=
			strcmp(self->state.markers[i].attempt_id, attempt->ranges.id) == 0;
	if (attempt->may_have_landed)
		return;
	tidy_up(self, attempt->manifest_prefix);
	attempt->manifest_prefix = NULL;
}

/* Copies text that may be NULL so that it lasts until the next recover. */
static bool
keep_text(Materializer *self, const char *text, const char **copy)
{
	*copy = text != NULL ? ursa_strdup(&self->recovered.allocator, text) : NULL;
	return text == NULL || *copy != NULL;
}

static bool
describe_table(Materializer *self, const char **id, const char **location,
			   const char **metadata_location)
{
	IcebergCatalog *catalog = self->catalog;

	return keep_text(self, document_string(catalog->metadata, "table-uuid"), id) &&
		   keep_text(self,
					 catalog->metadata != NULL ? document_string(catalog->metadata, "location")
											   : catalog->new_location,
					 location) &&
		   keep_text(self, catalog->metadata_location, metadata_location);
}

static bool
recover(UrsaMaterializer *callbacks, bool adopt, UrsaTableState *state, UrsaStatus *status)
{
	Materializer *self = (Materializer *) callbacks;
	IcebergCatalog *catalog = self->catalog;
	UrsaAllocator *arena = &self->recovered.allocator;
	UrsaTableState found = {0};

	arena_reset(&self->recovered);
	self->state = found;
	if (!catalog->load(catalog, adopt, status) ||
		!iceberg_markers_read(arena, catalog->metadata, self->markers_key, &found, status) ||
		!iceberg_schema_read(arena, catalog->metadata, &self->schema, status))
		return false;
	self->partition_names = iceberg_partition_names(arena, catalog->metadata);
	if (self->partition_names == NULL ||
		!describe_table(self, &found.table_id, &found.location, &found.metadata_location))
		return ursa_out_of_memory(status);
	if (catalog->is_foreign)
		found.history = URSA_HISTORY_FOREIGN;

	*state = self->state = found;
	if (self->attempt.conflicted)
		settle_conflict(self);
	return true;
}

static void
end_attempt(Materializer *self)
{
	Attempt *attempt = &self->attempt;

	lake_writer_close(attempt->writer);
	json_object_put(attempt->blank);
	arena_reset(&attempt->arena);
	*attempt = (Attempt){.arena = attempt->arena};
}

static void
abort_attempt(UrsaMaterializer *callbacks)
{
	Materializer *self = (Materializer *) callbacks;
	Attempt *attempt = &self->attempt;
	bool wrote = attempt->writer != NULL;

	lake_writer_close(attempt->writer);
	attempt->writer = NULL;
	if (!attempt->may_have_landed && !attempt->conflicted)
	{
		tidy_up(self, wrote ? attempt->settings.writer.uri_prefix : NULL);
		tidy_up(self, attempt->manifest_prefix);
	}
	end_attempt(self);
}

/* A new table as we would have it, before the catalog has had its say. */
static json_object *
draft_table(Materializer *self)
{
	UrsaMap layers[] = {self->resolved->catalog->properties,
						self->resolved->policy->table_properties};
	json_object *properties = json_object_new_object();
	int64_t version = ICEBERG_DEFAULT_VERSION;
	json_object *draft = NULL;
	bool ok = properties != NULL;

	for (size_t i = 0; i < URSA_LENGTH_OF(layers); i++)
	{
		for (int j = 0; ok && j < layers[i].count; j++)
		{
			const UrsaPair *pair = &layers[i].pairs[j];

			if (strcmp(pair->key, "format-version") == 0)
				ursa_parse_integer(pair->value, &version);
			else
				ok = document_put(properties, pair->key, json_object_new_string(pair->value));
		}
	}
	if (ok)
		draft = iceberg_metadata_blank(self->runtime.allocator, (int) version, "", "", properties);
	json_object_put(properties);
	return draft;
}

/* The same attempt may begin more than once, so its ID alone does not make a name unique. */
static bool
name_files(Attempt *attempt, const char *name, const char *directory, int64_t *id,
		   const char **prefix, UrsaStatus *status)
{
	if (!ursa_random_id(id, status))
		return false;
	*prefix = directory == NULL ? NULL
								: ursa_format(&attempt->arena.allocator, "%s/%s-%016" PRIx64,
											  directory, name, *id);
	return *prefix != NULL || ursa_out_of_memory(status);
}

/*
 * Gives an empty snapshot to a table that the catalog has made at once, so that
 * every commit of markers has one to assert on.  The attempt then starts again
 * with the field IDs that the catalog chose.
 */
static bool
start_history(Materializer *self, UrsaStatus *status)
{
	IcebergCatalog *catalog = self->catalog;
	IcebergAppend append = {.files = &self->attempt.files};
	UrsaCommitOutcome outcome = URSA_COMMIT_FAILED;
	IcebergChange change;

	/* Its file is not named for the attempt, whose files may be discarded. */
	iceberg_change_init(&change, self->runtime.allocator, catalog->metadata);
	iceberg_change_require_same_table(&change);
	if (name_files(&self->attempt, "empty",
				   iceberg_manifest_directory(&change.arena.allocator, change.base),
				   &append.snapshot_id, &append.prefix, status) &&
		iceberg_snapshot_append(&change, catalog, &self->list_cache, &append, status) &&
		iceberg_change_finish(&change, status))
		outcome = catalog->commit(catalog, &change, status);
	iceberg_change_reset(&change);
	return (outcome == URSA_COMMIT_DONE || outcome == URSA_COMMIT_CONFLICT) &&
		   lake_stale(status, "table \"%s\" has just been created", self->resolved->table_name);
}

/* Finds out, before anything is written, whether the table can take the layout. */
static bool
plan_ahead(Materializer *self, UrsaStatus *status)
{
	IcebergCatalog *catalog = self->catalog;
	json_object *base =
		catalog->metadata != NULL ? json_object_get(catalog->metadata) : draft_table(self);
	IcebergChange change;
	bool ok;

	if (base == NULL)
		return ursa_out_of_memory(status);
	iceberg_change_init(&change, self->runtime.allocator, base);
	ok = iceberg_change_plan(&change, &self->attempt.layout, self->resolved->policy, status);

	/* No other writer has been at work yet, so starting anew would not help. */
	if (!ok && strcmp(status->sqlstate, URSA_SQLSTATE_STALE) == 0)
		lake_unsupported(status, "Iceberg cannot make this change of schema; use another table.",
						 "%s", status->message);
	if (ok && change.creates)
		ok = catalog->stage(catalog, &change, &self->attempt.blank, status) &&
			 (self->attempt.blank != NULL || start_history(self, status));
	iceberg_change_reset(&change);
	json_object_put(base);
	return ok;
}

/* The table as it is, or else as the attempt will make it; or NULL. */
static json_object *
base_metadata(const Materializer *self)
{
	return self->catalog->metadata != NULL ? self->catalog->metadata : self->attempt.blank;
}

static bool
choose_layout(Materializer *self, const UrsaField *schema, UrsaStatus *status)
{
	Attempt *attempt = &self->attempt;
	UrsaAllocator *arena = &attempt->arena.allocator;
	const UrsaPolicy *policy = self->resolved->policy;
	json_object *metadata = self->catalog->metadata;
	const UrsaPolicy unset = {0};

	if (!iceberg_layout_init(arena, &attempt->layout, schema, metadata, status) ||
		!iceberg_layout_follow(arena, &attempt->layout, metadata, policy, status))
		return false;
	if (iceberg_layout_apply(arena, &attempt->layout, policy, &attempt->misfit))
		return true;
	if (attempt->misfit.failure != URSA_BAD_CONFIG)
	{
		*status = attempt->misfit;
		return false;
	}

	/* That matters only if the attempt ends with rows, and a later record may bring the column. */
	return iceberg_layout_follow(arena, &attempt->layout, metadata, &unset, status);
}

static bool
begin(UrsaMaterializer *callbacks, const UrsaAttempt *ranges, const UrsaField *schema,
	  UrsaStatus *status)
{
	Materializer *self = (Materializer *) callbacks;
	Attempt *attempt = &self->attempt;
	UrsaAllocator *arena = &attempt->arena.allocator;
	json_object *base;
	int64_t id;

	attempt->ranges = *ranges;
	attempt->files = (IcebergFiles){.layout = &attempt->layout, .settings = &attempt->settings};
	if (!choose_layout(self, schema, status) || !plan_ahead(self, status))
		return false;

	base = base_metadata(self);
	attempt->ranges.tasks = (const UrsaTask *) ursa_strndup(arena, ranges->tasks,
															ranges->task_count * sizeof(UrsaTask));
	attempt->table_id = ursa_strdup(arena, document_string(base, "table-uuid"));
	attempt->location = ursa_strdup(arena, document_string(base, "location"));
	if (attempt->ranges.tasks == NULL || attempt->table_id == NULL || attempt->location == NULL)
		return ursa_out_of_memory(status);
	return iceberg_settings_read(arena, &attempt->settings, base, self->resolved->policy,
								 &attempt->layout, status) &&
		   name_files(attempt, attempt->ranges.id, iceberg_data_directory(arena, base), &id,
					  &attempt->settings.writer.uri_prefix, status);
}

static bool
open_writer(Materializer *self, UrsaStatus *status)
{
	LakeWriterOptions *options = &self->attempt.settings.writer;

	options->store = self->catalog->store(self->catalog, options->uri_prefix, status);
	if (options->store != NULL)
		self->attempt.writer = lake_writer_open(&self->runtime, options, status);
	return self->attempt.writer != NULL;
}

static bool
write_batch(UrsaMaterializer *callbacks, UrsaBatch *batch, UrsaStatus *status)
{
	Materializer *self = (Materializer *) callbacks;
	Attempt *attempt = &self->attempt;
	bool skip = batch->rows.length == 0 || attempt->misfit.failure != URSA_NO_FAILURE;

	attempt->files.rows += batch->rows.length;
	if (!skip && (attempt->writer != NULL || open_writer(self, status)))
		return lake_writer_write(attempt->writer, batch, status);
	batch->rows.release(&batch->rows);
	return skip;
}

static bool
prepare(UrsaMaterializer *callbacks, UrsaCommitResult *result, UrsaStatus *status)
{
	Attempt *attempt = &((Materializer *) callbacks)->attempt;
	IcebergFiles *files = &attempt->files;

	if (files->rows > 0 && attempt->misfit.failure != URSA_NO_FAILURE)
	{
		*status = attempt->misfit;
		return false;
	}
	if (attempt->writer != NULL &&
		!lake_writer_finish(attempt->writer, &files->files, &files->count, status))
		return false;

	/* The writer may have rejected rows. */
	files->rows = 0;
	for (int i = 0; i < files->count; i++)
	{
		files->rows += files->files[i].row_count;
		files->bytes += files->files[i].size;
	}
	*result = (UrsaCommitResult){.records = files->rows, .bytes = files->bytes};
	return true;
}

/* Files that were meant for a new table also suit one that another stream has made in its place. */
static bool
check_same_table(const Attempt *attempt, json_object *base, UrsaStatus *status)
{
	return document_member_is(base, "table-uuid", attempt->table_id) ||
		   (attempt->blank != NULL && document_member_is(base, "location", attempt->location)) ||
		   lake_stale(status, "the table was dropped or made anew during a commit");
}

static bool
build_change(Materializer *self, IcebergChange *change, UrsaStatus *status)
{
	Attempt *attempt = &self->attempt;
	IcebergAppend append = {
		.files = &attempt->files,
		.attempt = &attempt->ranges,
		.state = &self->state,
		.markers_key = self->markers_key,
	};

	if (!check_same_table(attempt, change->base, status) ||
		!iceberg_change_plan(change, &attempt->layout, self->resolved->policy, status) ||
		!name_files(attempt, attempt->ranges.id,
					iceberg_manifest_directory(&change->arena.allocator, change->base),
					&attempt->snapshot_id, &attempt->manifest_prefix, status))
		return false;
	append.snapshot_id = attempt->snapshot_id;
	append.prefix = attempt->manifest_prefix;
	return iceberg_snapshot_append(change, self->catalog, &self->list_cache, &append, status) &&
		   iceberg_change_finish(change, status);
}

static bool
complete_result(Materializer *self, UrsaCommitResult *result, UrsaStatus *status)
{
	result->sink_metadata =
		ursa_format(&self->recovered.allocator, "{\"snapshot-id\":%" PRId64 ",\"data-files\":%d}",
					self->attempt.snapshot_id, self->attempt.files.count);
	return (result->sink_metadata != NULL &&
			describe_table(self, &result->table_id, &result->location,
						   &result->metadata_location)) ||
		   ursa_out_of_memory(status);
}

static UrsaCommitOutcome
commit(UrsaMaterializer *callbacks, UrsaCommitResult *result, UrsaStatus *status)
{
	Materializer *self = (Materializer *) callbacks;
	Attempt *attempt = &self->attempt;
	UrsaCommitOutcome outcome = URSA_COMMIT_FAILED;
	IcebergChange change;

	iceberg_change_init(&change, self->runtime.allocator, base_metadata(self));
	if (build_change(self, &change, status))
		outcome = self->catalog->commit(self->catalog, &change, status);
	iceberg_change_reset(&change);

	if (outcome == URSA_COMMIT_DONE && !complete_result(self, result, status))
		outcome = URSA_COMMIT_UNKNOWN;
	attempt->conflicted |= outcome == URSA_COMMIT_CONFLICT;
	attempt->may_have_landed |= outcome == URSA_COMMIT_UNKNOWN;
	if (outcome == URSA_COMMIT_DONE)
		end_attempt(self);
	return outcome;
}

static bool
discard_in(Materializer *self, UrsaAllocator *arena, const char *directory, const char *attempt_id,
		   UrsaStatus *status)
{
	const char *prefix = directory ? ursa_format(arena, "%s/%s-", directory, attempt_id) : NULL;

	return prefix != NULL ? remove_prefix(self, prefix, status) : ursa_out_of_memory(status);
}

static bool
discard(UrsaMaterializer *callbacks, const char *attempt_id, UrsaStatus *status)
{
	Materializer *self = (Materializer *) callbacks;
	json_object *metadata = self->catalog->metadata;
	Arena scratch;
	UrsaAllocator *arena = &scratch.allocator;
	bool ok;

	if (metadata == NULL)
		return true;
	arena_init(&scratch, self->runtime.allocator);
	ok = discard_in(self, arena, iceberg_data_directory(arena, metadata), attempt_id, status) &&
		 discard_in(self, arena, iceberg_manifest_directory(arena, metadata), attempt_id, status);
	arena_reset(&scratch);
	return ok;
}

static void
close_materializer(UrsaMaterializer *callbacks)
{
	Materializer *self = (Materializer *) callbacks;

	end_attempt(self);
	if (self->catalog != NULL)
		self->catalog->close(self->catalog);
	iceberg_list_reset(&self->list_cache.list);
	arena_reset(&self->recovered);
	ursa_free(self->runtime.allocator, self);
}

UrsaMaterializer *
iceberg_materializer_create(UrsaRuntime runtime, const UrsaResolved *resolved, UrsaStatus *status)
{
	UrsaTableName table = {resolved->catalog->name, resolved->table_namespace,
						   resolved->table_name};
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
		.abort = abort_attempt,
		.discard = discard,
		.close = close_materializer,
	};
	self->runtime = runtime;
	self->resolved = resolved;
	snprintf(self->markers_key, sizeof(self->markers_key), ICEBERG_MARKERS_PREFIX "%s",
			 resolved->stream->id);
	iceberg_list_init(&self->list_cache.list, runtime.allocator);
	arena_init(&self->recovered, runtime.allocator);
	arena_init(&self->attempt.arena, runtime.allocator);

	self->catalog = iceberg_catalog_open(&self->runtime, resolved->catalog, table, status);
	if (self->catalog != NULL)
		return &self->callbacks;
	close_materializer(&self->callbacks);
	return NULL;
}

static const UrsaField *
load_schema(UrsaMaterializer *callbacks)
{
	Materializer *self = (Materializer *) callbacks;

	return self->state.table_id != NULL ? &self->schema : NULL;
}

/* Begin is given the same schema, and every commit fits the table to that. */
static bool
evolve_schema(UrsaMaterializer *callbacks, const UrsaField *schema, UrsaStatus *status)
{
	return true;
}

static const char *const *
reserved_names(UrsaMaterializer *callbacks)
{
	return ((Materializer *) callbacks)->partition_names;
}

const UrsaTableSchemaService iceberg_schema_service = {
	.load = load_schema, .evolve = evolve_schema, .reserved_names = reserved_names};
