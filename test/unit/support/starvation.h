/*
 * starvation.h
 *	  Failing each allocation of long work once.
 *
 * An allocation is known by the chain of calls that leads to it.  So a loop, or what several
 * pieces of work have in common, costs one run instead of one for each time round.
 *
 *		do { starvation_begin(&memory); (work) } while (starvation_end());
 */
#ifndef URSA_TEST_STARVATION_H
#define URSA_TEST_STARVATION_H

#include "support/harness.h"

/* From now on, the first allocation that has not failed before does.  The limit is not enforced. */
extern void starvation_begin(TestAllocator *memory);

/* Returns whether one has failed. */
extern bool starvation_end(void);

#endif /* URSA_TEST_STARVATION_H */
