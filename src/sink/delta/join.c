/*
 * join.c
 *	  Putting the columns of two batches side by side, without a copy.
 */
#include "sink/delta/join.h"

typedef struct Joined
{
	UrsaAllocator *allocator;
	DeltaJoin join;
	struct ArrowArray first;
	UrsaBatch second;
	struct ArrowArray *children[];
} Joined;

static void
release_joined(struct ArrowArray *rows)
{
	Joined *joined = rows->private_data;

	joined->first.release(&joined->first);
	joined->second.rows.release(&joined->second.rows);
	if (joined->join.released != NULL)
		joined->join.released(joined->join.context);
	ursa_free(joined->allocator, joined);
	rows->release = NULL;
}

bool
delta_join(struct ArrowArray *rows, BatchBuilder *builder, DeltaJoin join, UrsaStatus *status)
{
	int added = builder->root.field->child_count;
	int64_t count = rows->n_children + (join.places == NULL ? added : 0);
	Joined *joined =
		ursa_alloc(builder->allocator, sizeof(Joined) + count * sizeof(struct ArrowArray *));

	while (builder->rows < rows->length)
		builder_end_row(builder);
	if (joined == NULL)
		ursa_out_of_memory(status);
	if (joined == NULL || !builder_finish(builder, &joined->second, status))
	{
		ursa_free(builder->allocator, joined);
		rows->release(rows);
		return false;
	}

	joined->allocator = builder->allocator;
	joined->join = join;
	joined->first = *rows;
	for (int i = 0; i < rows->n_children; i++)
		joined->children[i] = rows->children[i];
	for (int i = 0; i < added; i++)
		joined->children[join.places != NULL ? join.places[i] : rows->n_children + i] =
			joined->second.rows.children[i];
	rows->n_children = count;
	rows->children = joined->children;
	rows->release = release_joined;
	rows->private_data = joined;
	return true;
}
