/*
 * starvation.c
 *	  Failing each allocation of long work once.
 */
#include "support/starvation.h"

#include <execinfo.h>
#include <xxhash.h>

#include "base/memory.h"

#define MAX_CHAINS 50000

static uint64_t failed_chains[MAX_CHAINS];
static int chain_count;

static TestAllocator *starved;
static UrsaAllocator plain;

/* The call that failed in the last run.  Those before it are the same again, and known. */
static long last_failure;

static bool
is_new_chain(void)
{
	void *frames[64];
	int depth = backtrace(frames, URSA_LENGTH_OF(frames));
	uint64_t chain = XXH3_64bits(frames, depth * sizeof(void *));

	for (int i = 0; i < chain_count; i++)
	{
		if (failed_chains[i] == chain)
			return false;
	}
	assert_true(chain_count < MAX_CHAINS);
	failed_chains[chain_count++] = chain;
	return true;
}

static void *
reallocate_unless_new(UrsaAllocator *self, void *block, size_t size)
{
	size_t limit = self->limit;

	if (starved->fail_at == 0 && starved->calls >= last_failure && is_new_chain())
		starved->fail_at = starved->calls + 1;
	self->limit = SIZE_MAX / 2;
	block = plain.reallocate(self, block, size);
	self->limit = limit;
	return block;
}

void
starvation_begin(TestAllocator *memory)
{
	starved = memory;
	plain = memory->allocator;
	memory->allocator.reallocate = reallocate_unless_new;
	memory->calls = memory->fail_at = 0;
}

bool
starvation_end(void)
{
	last_failure = starved->fail_at;
	starved->fail_at = 0;
	starved->allocator.reallocate = plain.reallocate;
	return last_failure > 0;
}
