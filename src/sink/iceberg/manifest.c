/*
 * manifest.c
 *	  Writing the manifest of an attempt's data files.
 *
 * Sequence numbers and row IDs are left null, for readers to inherit from the
 * manifest list.
 */
#include "sink/iceberg/manifest.h"

#include <stdio.h>

#include "format/parquet/statistics.h"
#include "format/schema.h"
#include "sink/iceberg/manifest_list.h"
#include "sink/iceberg/metadata.h"

#define STATUS_ADDED 1

typedef enum Metric
{
	COLUMN_SIZES,
	VALUE_COUNTS,
	NULL_COUNTS,
	NAN_COUNTS,
	LOWER_BOUNDS,
	UPPER_BOUNDS,
	METRIC_COUNT
} Metric;

/* The maps from field ID to a metric.  A value's ID follows its key's. */
static const struct
{
	const char *name;
	int id;
	int key_id;
} metrics[METRIC_COUNT] = {
	{"column_sizes", 108, 117},		{"value_counts", 109, 119}, {"null_value_counts", 110, 121},
	{"nan_value_counts", 137, 138}, {"lower_bounds", 125, 126}, {"upper_bounds", 128, 129},
};

static const char optional_field[] = ",{'name':%s,'field-id':%d,'type':['null',%s],'default':null}";

static UrsaField
partition_type(const IcebergLayout *layout, int index)
{
	const LakeTerm *term = &layout->partition[index];
	UrsaField result = {0};

	lake_transform_result(term->transform, schema_find_id(&layout->schema, term->source_id),
						  &result);
	return result;
}

/* The fewest bytes that hold every decimal of a precision. */
static int
decimal_size(int precision)
{
	__int128 largest = 0;
	ValueScratch scratch;

	for (int i = 0; i < precision; i++)
		largest = largest * 10 + 9;
	return (int) value_of_decimal(largest, &scratch).size;
}

static void
print_partition_type(ByteBuffer *out, const UrsaField *field, int id)
{
	UrsaType type = field->type;
	bool nanoseconds = type == URSA_TYPE_TIMESTAMP_NS || type == URSA_TYPE_TIMESTAMPTZ_NS;
	char name[TYPE_NAME_SIZE];

	switch (type)
	{
		case URSA_TYPE_DECIMAL:
			document_print(out,
						   "{'type':'fixed','name':'f%d','size':%d,'logicalType':'decimal',"
						   "'precision':%d,'scale':%d}",
						   id, decimal_size(field->precision), field->precision, field->scale);
			break;
		case URSA_TYPE_UUID:
			document_print(out, "{'type':'fixed','name':'f%d','size':16,'logicalType':'uuid'}", id);
			break;
		case URSA_TYPE_FIXED:
		case URSA_TYPE_BINARY:

			/*
			 * The specification has a fixed for a fixed, but Iceberg's Java library (1.12)
			 * decodes one as if it were bytes.  All readers can take bytes.
			 */
			document_print(out, "'bytes'");
			break;
		case URSA_TYPE_DATE:
			document_print(out, "{'type':'int','logicalType':'date'}");
			break;
		case URSA_TYPE_TIME:
			document_print(out, "{'type':'long','logicalType':'time-micros'}");
			break;
		case URSA_TYPE_TIMESTAMP:
		case URSA_TYPE_TIMESTAMPTZ:
		case URSA_TYPE_TIMESTAMP_NS:
		case URSA_TYPE_TIMESTAMPTZ_NS:
			document_print(out, "{'type':'long','logicalType':%s,'adjust-to-utc':%b}",
						   nanoseconds ? "timestamp-nanos" : "timestamp-micros",
						   type == URSA_TYPE_TIMESTAMPTZ || type == URSA_TYPE_TIMESTAMPTZ_NS);
			break;
		default:
			document_print(out, "%s", field_type_name(field, name));
			break;
	}
}

/* Avro's names hold only letters, digits and underscores, and start with no digit. */
static void
print_avro_name(ByteBuffer *out, const char *name)
{
	buffer_append_text(out, *name == '\0' || (*name >= '0' && *name <= '9') ? "\"_" : "\"");
	for (const uint8_t *at = (const uint8_t *) name; *at != '\0'; at++)
	{
		if (*at == '_' || (*at >= '0' && *at <= '9') ||
			((*at | 0x20) >= 'a' && (*at | 0x20) <= 'z'))
			buffer_append_byte(out, *at);
		else
			buffer_printf(out, "_x%02X", *at);
	}
	buffer_append_byte(out, '"');
}

static void
print_partition_fields(ByteBuffer *out, const IcebergLayout *layout, json_object *spec)
{
	for (int i = 0; i < layout->partition_count; i++)
	{
		json_object *field = document_item(document_array(spec, "fields"), i);
		const char *name = document_string(field, "name");
		int id = (int) document_int(field, "field-id", 0);
		UrsaField type = partition_type(layout, i);

		document_print(out, ",{'name':");
		print_avro_name(out, name != NULL ? name : "");
		document_print(out, ",'field-id':%d,'default':null,'type':['null',", id);
		print_partition_type(out, &type, id);
		document_print(out, "]}");
	}
}

static void
print_schema(ByteBuffer *out, const IcebergLayout *layout, const IcebergChange *change)
{
	document_print(out, "{'type':'record','name':'manifest_entry','fields':["
						"{'name':'status','field-id':0,'type':'int'}");
	document_print(out, optional_field, "snapshot_id", 1, "long");
	document_print(out, optional_field, "sequence_number", 3, "long");
	document_print(out, optional_field, "file_sequence_number", 4, "long");
	document_print(
		out, ",{'name':'data_file','field-id':2,'type':{'type':'record','name':'r2','fields':["
			 "{'name':'content','field-id':134,'type':'int'},"
			 "{'name':'file_path','field-id':100,'type':'string'},"
			 "{'name':'file_format','field-id':101,'type':'string'},"
			 "{'name':'partition','field-id':102,"
			 "'type':{'type':'record','name':'r102','fields':[");
	print_partition_fields(out, layout, change->spec);
	document_print(out, "]}},{'name':'record_count','field-id':103,'type':'long'},"
						"{'name':'file_size_in_bytes','field-id':104,'type':'long'}");

	for (Metric metric = 0; metric < METRIC_COUNT; metric++)
	{
		int key = metrics[metric].key_id;

		document_print(out,
					   ",{'name':%s,'field-id':%d,'default':null,'type':['null',{'type':'array',"
					   "'logicalType':'map','items':{'type':'record','name':'k%d_v%d','fields':["
					   "{'name':'key','field-id':%d,'type':'int'},"
					   "{'name':'value','field-id':%d,'type':%s}]}}]}",
					   metrics[metric].name, metrics[metric].id, key, key + 1, key, key + 1,
					   metric >= LOWER_BOUNDS ? "bytes" : "long");
	}
	document_print(out, ",{'name':'split_offsets','field-id':132,'default':null,"
						"'type':['null',{'type':'array','element-id':133,'items':'long'}]}");
	document_print(out, optional_field, "sort_order_id", 140, "int");
	if (change->format_version >= ICEBERG_ROW_LINEAGE_VERSION)
		document_print(out, optional_field, "first_row_id", 142, "long");
	document_print(out, "]}}]}");
}

static void
write_partition_value(ByteBuffer *out, const UrsaField *field, UrsaBytes value)
{
	switch (field->type)
	{
		case URSA_TYPE_DECIMAL:
			for (int size = decimal_size(field->precision); size > (int) value.size; size--)
				buffer_append_byte(out, value.data[0] >= 0x80 ? 0xff : 0);
			buffer_append(out, value.data, value.size);
			break;
		case URSA_TYPE_BOOLEAN:
		case URSA_TYPE_FLOAT:
		case URSA_TYPE_DOUBLE:
		case URSA_TYPE_UUID:
			buffer_append(out, value.data, value.size);
			break;
		case URSA_TYPE_STRING:
		case URSA_TYPE_FIXED:
		case URSA_TYPE_BINARY:
			avro_write_bytes(out, value);
			break;
		default:
			avro_write_long(out, value_to_integer(value));
			break;
	}
}

/* The writer keeps the longest bounds that any column asks for; this one may ask for less. */
static UrsaBytes
shorten_bound(const IcebergFiles *files, int32_t id, UrsaBytes bound, int length, bool is_upper,
			  ParquetBound *scratch)
{
	ParquetStatistics statistics;
	UrsaType type;

	if (length == files->settings->writer.bound_length || bound.size <= (size_t) length)
		return bound;
	type = schema_find_id(&files->layout->schema, id)->type;
	if (type != URSA_TYPE_STRING && type != URSA_TYPE_BINARY)
		return bound;
	if (!is_upper || value_prefix(type, bound, length).size == bound.size)
		return value_prefix(type, bound, length);
	if (bound.size > sizeof(statistics.max.data))
		return (UrsaBytes){0};

	statistics = (ParquetStatistics){.has_bounds = true, .max.size = bound.size};
	memcpy(statistics.max.data, bound.data, bound.size);
	return parquet_upper_bound(&statistics, type, length, scratch);
}

/* Appends a column's entry in a map of metrics, if it has one. */
static bool
write_metric(ByteBuffer *out, const IcebergFiles *files, const LakeColumnMetrics *column,
			 Metric metric)
{
	int mode = iceberg_metrics_mode(files->settings, column->field_id);
	int64_t counts[] = {column->size, column->value_count, column->null_count, column->nan_count};
	UrsaBytes bound = metric == LOWER_BOUNDS ? column->lower_bound : column->upper_bound;
	ParquetBound scratch;

	if (metric < LOWER_BOUNDS)
	{
		if (mode == ICEBERG_METRICS_NONE || counts[metric] < 0)
			return false;
		avro_write_long(out, column->field_id);
		avro_write_long(out, counts[metric]);
		return true;
	}

	if (mode <= ICEBERG_METRICS_COUNTS)
		return false;
	bound = shorten_bound(files, column->field_id, bound, mode, metric == UPPER_BOUNDS, &scratch);
	if (bound.data == NULL)
		return false;
	avro_write_long(out, column->field_id);
	avro_write_bytes(out, bound);
	return true;
}

/* Writes an array that is there, of items that are already encoded, and empties them. */
static void
write_array(ByteBuffer *out, int count, ByteBuffer *items)
{
	avro_write_presence(out, true);
	if (count > 0)
		avro_write_long(out, count);
	buffer_append(out, items->data, items->size);
	avro_write_long(out, 0);
	out->failed |= items->failed;
	items->size = 0;
}

static void
write_data_file(ByteBuffer *out, const IcebergFiles *files, const LakeDataFile *file,
				ByteBuffer *items)
{
	avro_write_long(out, ICEBERG_DATA_CONTENT);
	avro_write_string(out, file->uri);
	avro_write_string(out, "PARQUET");
	for (int i = 0; i < files->layout->partition_count; i++)
	{
		UrsaField type = partition_type(files->layout, i);

		if (avro_write_presence(out, file->partition[i].data != NULL))
			write_partition_value(out, &type, file->partition[i]);
	}
	avro_write_long(out, file->row_count);
	avro_write_long(out, file->size);

	for (Metric metric = 0; metric < METRIC_COUNT; metric++)
	{
		UrsaBytes rest = file->metrics;
		LakeColumnMetrics column;
		int count = 0;

		while (lake_metrics_next(&rest, &column))
			count += write_metric(items, files, &column, metric);
		write_array(out, count, items);
	}
	for (int i = 0; i < file->split_offset_count; i++)
		avro_write_long(items, file->split_offsets[i]);
	write_array(out, file->split_offset_count, items);
}

static void
write_header(const IcebergFiles *files, const IcebergChange *change, AvroWriter *writer)
{
	const char *schema = document_text(change->schema);
	const char *spec = document_text(document_array(change->spec, "fields"));
	char numbers[3][12];
	UrsaPair pairs[] = {
		{"schema", schema},
		{"partition-spec", spec},
		{"schema-id", numbers[0]},
		{"partition-spec-id", numbers[1]},
		{"format-version", numbers[2]},
		{"content", "data"},
	};
	ByteBuffer text;

	snprintf(numbers[0], sizeof(numbers[0]), "%d",
			 (int) document_int(change->schema, "schema-id", 0));
	snprintf(numbers[1], sizeof(numbers[1]), "%d", (int) document_int(change->spec, "spec-id", 0));
	snprintf(numbers[2], sizeof(numbers[2]), "%d", change->format_version);

	buffer_init(&text, change->allocator);
	print_schema(&text, files->layout, change);
	text.failed |= schema == NULL || spec == NULL;
	avro_writer_init(writer, &text, (UrsaMap){pairs, text.failed ? 0 : URSA_LENGTH_OF(pairs)},
					 true);
	buffer_reset(&text);
}

void
iceberg_manifest_write(const IcebergFiles *files, const IcebergChange *change, int64_t snapshot_id,
					   AvroWriter *writer)
{
	ByteBuffer *out = &writer->block;
	ByteBuffer items;

	write_header(files, change, writer);
	buffer_init(&items, change->allocator);
	for (int i = 0; i < files->count; i++)
	{
		avro_write_long(out, STATUS_ADDED);
		avro_write_presence(out, true);
		avro_write_long(out, snapshot_id);
		avro_write_presence(out, false); /* sequence_number */
		avro_write_presence(out, false); /* file_sequence_number */
		write_data_file(out, files, &files->files[i], &items);
		if (avro_write_presence(out, change->order != NULL))
			avro_write_long(out, document_int(change->order, "order-id", 0));
		if (change->format_version >= ICEBERG_ROW_LINEAGE_VERSION)
			avro_write_presence(out, false); /* first_row_id */
		avro_writer_end_record(writer);
	}
	buffer_reset(&items);
}

static IcebergFieldSummary
summarize_field(const IcebergFiles *files, int index)
{
	UrsaType type = partition_type(files->layout, index).type;
	IcebergFieldSummary summary = {.knows_nan = true};

	for (int i = 0; i < files->count; i++)
	{
		UrsaBytes value = files->files[i].partition[index];

		if (value.data == NULL)
			summary.contains_null = true;
		else if (value_is_nan(type, value))
			summary.contains_nan = true;
		else if (summary.lower_bound.data == NULL)
			summary.lower_bound = summary.upper_bound = value;
		else if (value_compare(type, value, summary.lower_bound) < 0)
			summary.lower_bound = value;
		else if (value_compare(type, value, summary.upper_bound) > 0)
			summary.upper_bound = value;
	}
	return summary;
}

/* Iceberg's Java library orders UUIDs as signed numbers, and other readers as bytes. */
static bool
readers_agree_on_order(const IcebergFiles *files, int index)
{
	const uint8_t *first = NULL;

	if (partition_type(files->layout, index).type != URSA_TYPE_UUID)
		return true;
	for (int i = 0; i < files->count; i++)
	{
		const uint8_t *value = files->files[i].partition[index].data;

		if (first == NULL)
			first = value;
		else if (value != NULL && !parquet_uuids_agree(first, value))
			return false;
	}
	return true;
}

void
iceberg_manifest_summarize(const IcebergFiles *files, ByteBuffer *out)
{
	/* One field's summary cannot go without bounds, which would mean that all values are null. */
	for (int i = 0; i < files->layout->partition_count; i++)
	{
		if (!readers_agree_on_order(files, i))
			return;
	}

	if (files->layout->partition_count > 0)
		avro_write_long(out, files->layout->partition_count);
	for (int i = 0; i < files->layout->partition_count; i++)
	{
		IcebergFieldSummary summary = summarize_field(files, i);

		iceberg_write_summary(out, &summary);
	}
	avro_write_long(out, 0);
}
