/*
 * join.h
 *	  Putting the columns of two batches side by side, without a copy.
 */
#ifndef URSA_SINK_DELTA_JOIN_H
#define URSA_SINK_DELTA_JOIN_H

#include "format/builder.h"

typedef struct DeltaJoin
{
	/* Where each of the builder's columns goes, in place of another; NULL for after them all. */
	const int *places;

	/* Hears that the joined rows have been released.  May be NULL. */
	void (*released)(void *context);
	void *context;
} DeltaJoin;

/* Adds the columns that were put in a builder to some rows.  On failure it releases the rows. */
extern bool delta_join(struct ArrowArray *rows, BatchBuilder *builder, DeltaJoin join,
					   UrsaStatus *status);

#endif /* URSA_SINK_DELTA_JOIN_H */
