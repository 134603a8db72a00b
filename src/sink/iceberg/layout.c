/*
 * layout.c
 *	  Choosing an attempt's partitioning and order.
 */
#include "sink/iceberg/layout.h"

#include <stdio.h>

#include "base/memory.h"
#include "format/schema.h"
#include "sink/iceberg/metadata.h"
#include "sink/iceberg/schema.h"
#include "sink/lake/errors.h"

static const char *const transform_names[] = {
	[URSA_IDENTITY] = "identity", [URSA_YEAR] = "year",
	[URSA_MONTH] = "month",		  [URSA_DAY] = "day",
	[URSA_HOUR] = "hour",		  [URSA_BUCKET] = "bucket",
	[URSA_TRUNCATE] = "truncate", [URSA_EXPRESSION] = "expression",
	[URSA_VOID] = "void",
};

const char *
iceberg_transform_name(const LakeTerm *term, char name[ICEBERG_TRANSFORM_SIZE])
{
	const char *base = transform_names[term->transform];

	if (term->transform == URSA_BUCKET || term->transform == URSA_TRUNCATE)
		snprintf(name, ICEBERG_TRANSFORM_SIZE, "%s[%d]", base, term->parameter);
	else
		snprintf(name, ICEBERG_TRANSFORM_SIZE, "%s", base);
	return name;
}

/* Reads a field of a spec or an order.  False for a transform that we do not know. */
static bool
read_term(json_object *field, LakeTerm *term)
{
	const char *text = document_string(field, "transform");
	const char *bracket = text != NULL ? strchr(text, '[') : NULL;
	char name[ICEBERG_TRANSFORM_SIZE] = "";
	int64_t parameter = 0;

	if (bracket != NULL && (sscanf(bracket, "[%10[0-9]", name) != 1 ||
							!ursa_parse_integer(name, &parameter) || parameter > INT32_MAX))
		return false;
	term->source_id = (int32_t) document_int(field, "source-id", 0);
	term->parameter = (int32_t) parameter;
	for (term->transform = URSA_IDENTITY; term->transform <= URSA_VOID; term->transform++)
	{
		if (document_member_is(field, "transform", iceberg_transform_name(term, name)))
			return term->transform != URSA_EXPRESSION && (bracket == NULL || parameter > 0);
	}
	return false;
}

bool
iceberg_term_matches(const LakeTerm *term, json_object *field)
{
	char name[ICEBERG_TRANSFORM_SIZE];

	return document_int(field, "source-id", 0) == term->source_id &&
		   document_member_is(field, "transform", iceberg_transform_name(term, name));
}

/* The column with this ID that only structs enclose, or NULL. */
static const UrsaField *
find_source(const UrsaField *parent, int32_t id)
{
	for (int i = 0; parent->type == URSA_TYPE_STRUCT && i < parent->child_count; i++)
	{
		const UrsaField *child = &parent->children[i];
		const UrsaField *found = child->id == id ? child : find_source(child, id);

		if (found != NULL)
			return found;
	}
	return NULL;
}

static bool
read_usable_term(const UrsaField *schema, json_object *field, LakeTerm *term)
{
	const UrsaField *source = read_term(field, term) ? find_source(schema, term->source_id) : NULL;

	return source != NULL && lake_transform_result(term->transform, source, NULL);
}

bool
iceberg_layout_init(UrsaAllocator *arena, IcebergLayout *layout, const UrsaField *schema,
					json_object *metadata, UrsaStatus *status)
{
	int32_t last_id = (int32_t) document_int(metadata, "last-column-id", 0);

	*layout = (IcebergLayout){.last_old_id = last_id};
	if (!field_copy(arena, schema, &layout->schema))
		return ursa_out_of_memory(status);
	iceberg_assign_ids(&layout->schema, &last_id);
	return true;
}

static bool
follow_spec(UrsaAllocator *arena, IcebergLayout *layout, json_object *fields, UrsaStatus *status)
{
	layout->partition_count = document_length(fields);
	layout->partition = ursa_alloc(arena, layout->partition_count * sizeof(LakeTerm));
	if (layout->partition == NULL)
		return ursa_out_of_memory(status);
	for (int i = 0; i < layout->partition_count; i++)
	{
		if (!read_usable_term(&layout->schema, document_item(fields, i), &layout->partition[i]))
			return lake_unsupported(
				status, "Set table.partitionBy in the policy to give the table another spec.",
				"cannot compute the table's partition field %s",
				document_text(document_item(fields, i)));
	}
	return true;
}

/* Writers need not sort, so an order that we cannot compute leaves the files unsorted. */
static bool
follow_order(UrsaAllocator *arena, IcebergLayout *layout, json_object *fields, UrsaStatus *status)
{
	layout->sort = ursa_alloc(arena, document_length(fields) * sizeof(LakeSortField));
	if (layout->sort == NULL)
		return ursa_out_of_memory(status);
	for (int i = 0; i < document_length(fields); i++)
	{
		json_object *field = document_item(fields, i);

		if (!read_usable_term(&layout->schema, field, &layout->sort[i].term))
			return true;
		layout->sort[i].descending = document_member_is(field, "direction", "desc");
		layout->sort[i].nulls_first = document_member_is(field, "null-order", "nulls-first");
	}
	layout->sort_count = document_length(fields);
	return true;
}

bool
iceberg_layout_follow(UrsaAllocator *arena, IcebergLayout *layout, json_object *metadata,
					  const UrsaPolicy *policy, UrsaStatus *status)
{
	json_object *spec = document_array(iceberg_default_spec(metadata), "fields");
	json_object *order = document_array(iceberg_default_order(metadata), "fields");

	return (policy->partition_by != NULL || follow_spec(arena, layout, spec, status)) &&
		   (policy->sort_by != NULL || follow_order(arena, layout, order, status));
}

/* Completes a term with the column that a policy names. */
static bool
bind_term(const UrsaField *schema, const char *setting, const char *column, LakeTerm *term,
		  UrsaStatus *status)
{
	const UrsaField *source = schema_find_path(schema, column);
	char transform[ICEBERG_TRANSFORM_SIZE];
	char type[TYPE_NAME_SIZE];

	if (source == NULL)
		return lake_invalid(
			status, "Correct the name, or declare the column in the stream's columnTypes.",
			"column \"%s\" of %s is neither in the table nor in the records", column, setting);
	if (!lake_transform_result(term->transform, source, NULL))
		return lake_invalid(
			status,
			"Choose another column or transform, or declare the column with a suitable "
			"type in the stream's columnTypes.",
			"%s cannot apply transform %s to column \"%s\" of type %s", setting,
			iceberg_transform_name(term, transform), column, field_type_name(source, type));
	term->source_id = source->id;
	return true;
}

static bool
apply_partitioning(UrsaAllocator *arena, IcebergLayout *layout, const UrsaPolicy *policy,
				   UrsaStatus *status)
{
	layout->sets_spec = true;
	layout->partition_count = policy->partition_by_count;
	layout->partition = ursa_alloc(arena, layout->partition_count * sizeof(LakeTerm));
	if (layout->partition == NULL)
		return ursa_out_of_memory(status);
	for (int i = 0; i < layout->partition_count; i++)
	{
		const UrsaPartitionBy *by = &policy->partition_by[i];
		LakeTerm *term = &layout->partition[i];
		int64_t parameter = 0;

		ursa_parse_integer(by->parameter, &parameter);
		*term = (LakeTerm){.transform = by->transform, .parameter = (int32_t) parameter};
		if (!bind_term(&layout->schema, "table.partitionBy", by->column, term, status))
			return false;
	}
	return true;
}

static bool
apply_sorting(UrsaAllocator *arena, IcebergLayout *layout, const UrsaPolicy *policy,
			  UrsaStatus *status)
{
	layout->sets_order = true;
	layout->sort_count = policy->sort_by_count;
	layout->sort = ursa_alloc(arena, layout->sort_count * sizeof(LakeSortField));
	if (layout->sort == NULL)
		return ursa_out_of_memory(status);
	for (int i = 0; i < layout->sort_count; i++)
	{
		const UrsaSortBy *by = &policy->sort_by[i];

		layout->sort[i].descending = by->descending;
		layout->sort[i].nulls_first = by->nulls_first;
		if (!bind_term(&layout->schema, "table.sortBy", by->column, &layout->sort[i].term, status))
			return false;
	}
	return true;
}

bool
iceberg_layout_apply(UrsaAllocator *arena, IcebergLayout *layout, const UrsaPolicy *policy,
					 UrsaStatus *status)
{
	IcebergLayout applied = *layout;

	if ((policy->partition_by != NULL && !apply_partitioning(arena, &applied, policy, status)) ||
		(policy->sort_by != NULL && !apply_sorting(arena, &applied, policy, status)))
		return false;
	*layout = applied;
	return true;
}
