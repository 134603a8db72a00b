/*
 * snapshot.c
 *	  Adding a snapshot that appends an attempt's files and stores its markers.
 */
#include "sink/iceberg/snapshot.h"

#include <stdlib.h>
#include <xxhash.h>

#include "io/clock.h"
#include "sink/iceberg/markers.h"
#include "sink/iceberg/metadata.h"
#include "sink/lake/errors.h"

typedef struct Builder
{
	IcebergChange *change;
	IcebergCatalog *catalog;
	IcebergManifestList *list;
	const IcebergAppend *append;
	json_object *parent; /* may be NULL */
	IcebergSnapshotHeader header;
	int64_t assigned_rows;
} Builder;

static bool
read_parent_list(Builder *builder, IcebergListCache *cache, UrsaStatus *status)
{
	const char *uri = document_string(builder->parent, "manifest-list");
	bool is_cached = uri != NULL && cache->uri != NULL && strcmp(uri, cache->uri) == 0;
	UrsaStore *store;
	UrsaBytes file;
	bool ok;

	cache->uri = NULL;
	if (is_cached)
		return true;
	iceberg_list_reset(builder->list);
	if (uri == NULL)
		return true;

	store = builder->catalog->store(builder->catalog, uri, status);
	if (store == NULL || !store->read(store, uri, 0, URSA_TO_END, &file, status))
		return false;
	if (file.data == NULL)
		return lake_fail(status, URSA_OUTAGE, URSA_LAKEHOUSE_READ_ERROR, "58P01",
						 "Its snapshot may just have expired. If this goes on, restore the file.",
						 "could not find manifest list \"%s\"", uri);
	ok = iceberg_list_read(builder->list, uri, file, status);
	ursa_free(builder->change->allocator, (void *) file.data);
	return ok;
}

/* Stores what the writer holds, and resets it.  The URI is NULL if memory ran out. */
static bool
store_avro(Builder *builder, const char *uri, AvroWriter *writer, int64_t *size, UrsaStatus *status)
{
	UrsaBytes file = {0};
	UrsaStore *store = NULL;
	bool ok;

	if (uri == NULL)
		ursa_out_of_memory(status);
	else if (avro_writer_finish(writer, &file, status))
		store = builder->catalog->store(builder->catalog, uri, status);
	ok = store != NULL && store->put(store, uri, file, status);
	*size = (int64_t) file.size;
	avro_writer_reset(writer);
	return ok;
}

static bool
add_manifest(Builder *builder, UrsaStatus *status)
{
	UrsaAllocator *arena = &builder->change->arena.allocator;
	const IcebergFiles *files = builder->append->files;
	const char *uri = ursa_format(arena, "%s-m0.avro", builder->append->prefix);
	IcebergManifest manifest = {
		.spec_id = document_int(builder->change->spec, "spec-id", 0),
		.content = ICEBERG_DATA_CONTENT,
		.sequence_number = builder->header.sequence_number,
		.min_sequence_number = builder->header.sequence_number,
		.snapshot_id = builder->header.id,
		.added_files = files->count,
		.added_rows = files->rows,
		.first_row_id = ICEBERG_NO_ROW_ID,
	};
	ByteBuffer partitions;
	AvroWriter writer;

	iceberg_manifest_write(files, builder->change, builder->header.id, &writer);
	if (!store_avro(builder, uri, &writer, &manifest.length, status))
		return false;

	buffer_init(&partitions, arena);
	iceberg_manifest_summarize(files, &partitions);
	manifest.path = bytes_of_text(uri);
	if (partitions.size > 0)
		manifest.partitions = buffer_bytes(&partitions);
	return buffer_check(&partitions, status) && iceberg_list_add(builder->list, &manifest, status);
}

static bool
write_list(Builder *builder, IcebergListCache *cache, UrsaStatus *status)
{
	const char *uri =
		ursa_format(&builder->list->arena.allocator, "%s-snap.avro", builder->append->prefix);
	AvroWriter writer;
	int64_t size;

	if (builder->header.format_version >= ICEBERG_ROW_LINEAGE_VERSION)
		builder->assigned_rows =
			iceberg_list_assign_row_ids(builder->list, builder->header.first_row_id);
	iceberg_list_write(builder->list, &builder->header, &writer);
	if (!store_avro(builder, uri, &writer, &size, status))
		return false;
	cache->uri = uri;
	return true;
}

static int
compare_hashes(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(uint64_t));
}

/* Counts the distinct partitions of some files, by their hashes; -1 if memory ran out. */
static int64_t
count_partitions(UrsaAllocator *arena, const IcebergFiles *files)
{
	uint64_t *hashes = ursa_alloc(arena, files->count * sizeof(uint64_t));
	int64_t count = 0;

	if (hashes == NULL)
		return -1;
	for (int i = 0; i < files->count; i++)
	{
		for (int j = 0; j < files->layout->partition_count; j++)
		{
			UrsaBytes value = files->files[i].partition[j];

			hashes[i] =
				XXH3_64bits_withSeed(value.data, value.size, hashes[i] + (value.data == NULL));
		}
	}
	qsort(hashes, files->count, sizeof(uint64_t), compare_hashes);
	for (int i = 0; i < files->count; i++)
		count += i == 0 || hashes[i] != hashes[i - 1];
	return count;
}

/* A total that the parent does not know stays unknown. */
static void
print_total(ByteBuffer *out, json_object *parent, const char *key, int64_t added)
{
	int64_t total = 0;

	if (parent != NULL &&
		!ursa_parse_integer(document_string(document_object(parent, "summary"), key), &total))
		return;
	if (total >= 0 && !__builtin_add_overflow(total, added, &total))
		document_print(out, ",%s:%n", key, total);
}

static void
print_summary(ByteBuffer *out, const Builder *builder, const char *markers)
{
	const IcebergAppend *append = builder->append;
	const IcebergFiles *files = append->files;
	int64_t partitions = count_partitions(&builder->change->arena.allocator, files);

	out->failed |= partitions < 0;
	document_print(out, "{'operation':'append'");
	if (files->count > 0)
		document_print(out, ",'added-data-files':%n,'added-records':%n,'added-files-size':%n",
					   (int64_t) files->count, files->rows, files->bytes);
	document_print(out, ",'changed-partition-count':%n", partitions);
	print_total(out, builder->parent, "total-records", files->rows);
	print_total(out, builder->parent, "total-files-size", files->bytes);
	print_total(out, builder->parent, "total-data-files", files->count);
	print_total(out, builder->parent, "total-delete-files", 0);
	print_total(out, builder->parent, "total-position-deletes", 0);
	print_total(out, builder->parent, "total-equality-deletes", 0);
	if (markers != NULL)
		document_print(out, ",%s:%s,%s:%s", ICEBERG_ATTEMPT_KEY, append->attempt->id,
					   append->markers_key, markers);
	document_print(out, ",'engine-name':'ursa_mat'}");
}

/* Readers refuse logs that go back in time, as they would if our clock is behind another's. */
static int64_t
choose_timestamp(json_object *metadata)
{
	int64_t last = document_int(metadata, "last-updated-ms", 0);
	int64_t now = clock_ms(CLOCK_REALTIME);

	return URSA_MAX(now, last + (last < INT64_MAX));
}

static void
print_snapshot(ByteBuffer *out, const Builder *builder, const char *list_uri, const char *markers)
{
	const IcebergSnapshotHeader *header = &builder->header;

	document_print(out, "{'snapshot-id':%l", header->id);
	if (builder->parent != NULL)
		document_print(out, ",'parent-snapshot-id':%l", header->parent_id);
	document_print(out, ",'sequence-number':%l,'timestamp-ms':%l,'schema-id':%l,'manifest-list':%s",
				   header->sequence_number, choose_timestamp(builder->change->base),
				   document_int(builder->change->schema, "schema-id",
								document_int(builder->change->base, "current-schema-id", 0)),
				   list_uri);
	if (header->format_version >= ICEBERG_ROW_LINEAGE_VERSION)
		document_print(out, ",'first-row-id':%l,'added-rows':%l", header->first_row_id,
					   builder->assigned_rows);
	document_print(out, ",'summary':");
	print_summary(out, builder, markers);
	document_print(out, "}");
}

/* The update replaces the whole reference, so it repeats main's retention settings. */
static void
print_move_of_main(ByteBuffer *out, json_object *metadata, int64_t snapshot_id)
{
	static const char *const kept[] = {"min-snapshots-to-keep", "max-snapshot-age-ms",
									   "max-ref-age-ms"};
	json_object *ref = document_object(document_object(metadata, "refs"), "main");

	document_print(
		out, ",{'action':'set-snapshot-ref','ref-name':'main','type':'branch','snapshot-id':%l",
		snapshot_id);
	for (size_t i = 0; i < URSA_LENGTH_OF(kept); i++)
	{
		if (document_int(ref, kept[i], 0) > 0)
			document_print(out, ",%s:%l", kept[i], document_int(ref, kept[i], 0));
	}
	document_print(out, "}");
}

bool
iceberg_snapshot_append(IcebergChange *change, IcebergCatalog *catalog, IcebergListCache *cache,
						const IcebergAppend *append, UrsaStatus *status)
{
	Builder builder = {.change = change,
					   .catalog = catalog,
					   .list = &cache->list,
					   .append = append,
					   .parent = iceberg_current_snapshot(change->base)};
	const char *text = NULL;
	ByteBuffer markers;

	builder.header = (IcebergSnapshotHeader){
		.format_version = change->format_version,
		.id = append->snapshot_id,
		.parent_id = document_int(builder.parent, "snapshot-id", ICEBERG_NO_SNAPSHOT),
		.sequence_number = document_int(change->base, "last-sequence-number", 0) + 1,
		.first_row_id = document_int(change->base, "next-row-id", 0),
	};
	if (!read_parent_list(&builder, cache, status) ||
		(append->files->count > 0 && !add_manifest(&builder, status)) ||
		!write_list(&builder, cache, status))
		return false;

	buffer_init(&markers, &change->arena.allocator);
	if (append->attempt != NULL)
	{
		iceberg_markers_print(&markers, append->state, append->attempt, builder.header.id,
							  builder.header.sequence_number);
		text = buffer_text(&markers);
		document_print(&change->properties, ",%s:%s", append->markers_key, text);
	}

	document_print(&change->updates, ",{'action':'add-snapshot','snapshot':");
	print_snapshot(&change->updates, &builder, cache->uri, text);
	document_print(&change->updates, "}");
	print_move_of_main(&change->updates, change->base, builder.header.id);
	return buffer_check(&markers, status);
}
