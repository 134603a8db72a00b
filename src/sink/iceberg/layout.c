/*
 * layout.c
 *	  Choosing an attempt's partitioning and order.
 */
#include "sink/iceberg/layout.h"

#include "base/memory.h"
#include "format/schema.h"
#include "sink/iceberg/metadata.h"
#include "sink/iceberg/schema.h"
#include "sink/lake/errors.h"

/* Reads a field of a spec or an order.  False for a transform that we do not know. */
static bool
read_term(json_object *field, LakeTerm *term)
{
	term->source_id = (int32_t) document_int(field, "source-id", 0);
	return lake_parse_transform(document_string(field, "transform"), term);
}

bool
iceberg_term_matches(const LakeTerm *term, json_object *field)
{
	char name[LAKE_TRANSFORM_SIZE];

	return document_int(field, "source-id", 0) == term->source_id &&
		   document_member_is(field, "transform", lake_transform_name(term, name));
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

bool
iceberg_layout_apply(UrsaAllocator *arena, IcebergLayout *layout, const UrsaPolicy *policy,
					 UrsaStatus *status)
{
	IcebergLayout applied = *layout;

	if (policy->partition_by != NULL)
	{
		applied.sets_spec = true;
		applied.partition_count = policy->partition_by_count;
		applied.partition = lake_bind_partitioning(arena, &layout->schema, policy, status);
		if (applied.partition == NULL)
			return false;
	}
	if (policy->sort_by != NULL)
	{
		applied.sets_order = true;
		applied.sort_count = policy->sort_by_count;
		applied.sort = lake_bind_sorting(arena, &layout->schema, policy, status);
		if (applied.sort == NULL)
			return false;
	}
	*layout = applied;
	return true;
}
