/*
 * test_fuzz_targets.c
 *	  Every fuzz target on its seeds, and on the same damaged copies of them each time.
 *
 * This keeps the targets working without libFuzzer's build.  "make fuzz" is what searches.
 */
#include "../fuzz/target.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_TARGETS 32

/* A seed is tried again until that has taken about so many allocations. */
#define EFFORT 4000

static const FuzzTarget *target;
static int seed_count;

static void
try_damaged_copy(UrsaBytes seed)
{
	size_t size = random() % 8 == 0 ? 1 + random() % seed.size : seed.size;
	uint8_t *copy = malloc(size);

	memcpy(copy, seed.data, size);
	for (long left = 1 + random() % 3; left > 0; left--)
	{
		size_t at = random() % size;

		copy[at] = random() % 2 ? (uint8_t) random() : copy[random() % size];
	}
	fuzz_try(target, (UrsaBytes){copy, size});
	free(copy);
}

static void
try_seed(FuzzSeeds *seeds, UrsaBytes seed)
{
	FuzzRun run;
	long allocations;
	long tries;

	seed_count++;
	if (!fuzz_parse(target, seed, 0, &run))
		fail_msg("seed %d is refused: %s", seed_count, run.status.message);
	allocations = run.memory.calls;
	tries = 1 + EFFORT / (allocations + 10);
	for (long fail_at = allocations; fail_at > 0; fail_at -= 1 + allocations / tries)
	{
		if (!fuzz_parse(target, seed, fail_at, &run))
			assert_string_equal(run.status.sqlstate, "53200");
	}
	while (tries-- > 0)
		try_damaged_copy(seed);
}

static void
seeds_are_accepted_and_damage_does_no_harm(void **state)
{
	target = *state;
	seed_count = 0;
	srandom(1);
	fuzz_seed(target, try_seed);
	assert_true(seed_count > 0);
}

int
main(void)
{
	struct CMUnitTest tests[MAX_TARGETS] = {0};

	for (int i = 0; fuzz_targets[i] != NULL; i++)
		tests[i] = (struct CMUnitTest){.name = fuzz_targets[i]->name,
									   .test_func = seeds_are_accepted_and_damage_does_no_harm,
									   .initial_state = (void *) fuzz_targets[i]};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
