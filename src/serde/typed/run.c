/*
 * run.c
 *	  Decoding one record by its plan.
 */
#include "serde/typed/run.h"

#include <limits.h>

#include "serde/typed/bind.h"

DecodeResult
plan_run(const Plan *plan, SourceRow *row, const BatchBuilder *builder, UrsaBytes body,
		 size_t max_size, UrsaStatus *status)
{
	bool ok;

	row->slot = builder->rows;
	row->status = status;
	row->builder = builder;
	row->max_size = max_size;
	row->too_large = false;
	row->scratch.size = row->stack.size = 0;
	ok = plan->language->decode(plan->program, row, body) &&
		 (!plan->top->needs_completing || bind_complete_row(row, plan->top));
	row_trim(row);
	if (ok)
		return DECODE_ROW;
	return row->too_large ? DECODE_TOO_LARGE : DECODE_FAILED;
}

BatchBuilder *
plan_bind_alone(const DecoderSetup *setup, Plan *plan, Draft *own, UrsaStatus *status)
{
	DecoderSetup alone = *setup;
	Draft empty = {.setup = &alone, .schema = decoder_no_columns, .metadata_start = INT_MAX};
	BatchBuilder *builder = NULL;

	alone.table = &decoder_no_columns;
	alone.allowed = ~(UrsaEvolutionSet) 0;
	if (merge_source(&empty, plan->top, own, &plan->refusal, status) != MERGE_FAILED)
		builder = builder_create(alone.allocator, &own->schema, status);
	if (builder != NULL && !bind_source(&own->arena.allocator, own, plan->top, &builder->root))
	{
		builder_destroy(builder);
		builder = NULL;
		ursa_out_of_memory(status);
	}
	own->setup = NULL;
	return builder;
}
