/*
 * graft.h
 *	  Adding and replacing columns of a batch, without copying the others.
 *
 * What returns false or NULL has run out of memory.  The rows are then still
 * good for their release, which also releases all that was handed in.
 */
#ifndef URSA_FORMAT_GRAFT_H
#define URSA_FORMAT_GRAFT_H

#include "ursa_mat/batch.h"

/*
 * Gives a struct array a tree of its own over the same buffers.  Its arrays may
 * then be overwritten, and there is room for one more column.
 */
extern bool graft_begin(UrsaAllocator *allocator, struct ArrowArray *rows);

/* Takes another struct array, and returns its first column. */
extern struct ArrowArray *graft_adopt(struct ArrowArray *rows, struct ArrowArray *donor);

#endif /* URSA_FORMAT_GRAFT_H */
