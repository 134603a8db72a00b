/*
 * target.h
 *	  Fuzz targets: a parser, what must hold of its output, and sound inputs to start from.
 *
 * libfuzzer.c runs one under libFuzzer; test_fuzz_targets.c runs all of them briefly.
 */
#ifndef URSA_FUZZ_TARGET_H
#define URSA_FUZZ_TARGET_H

#include <assert.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "support/harness.h"

/* What one input is parsed with. */
typedef struct FuzzRun
{
	TestAllocator memory;
	UrsaRuntime runtime;
	UrsaStatus status;
} FuzzRun;

typedef struct FuzzSeeds FuzzSeeds;
struct FuzzSeeds
{
	ByteBuffer next; /* the seed that is being written */
	FuzzRun writer;	 /* what to write it with */
	void (*take)(FuzzSeeds *seeds, UrsaBytes seed);
};

typedef struct FuzzTarget
{
	const char *name;

	/* Writes inputs that "parse" accepts, and calls fuzz_end_seed after each. */
	void (*seed)(FuzzSeeds *seeds);

	/* Returns false, with a status, if it refuses any of the input.  Aborts at a wrong result. */
	bool (*parse)(FuzzRun *run, UrsaBytes input);
} FuzzTarget;

/* It ends with NULL. */
extern const FuzzTarget *const fuzz_targets[];

/*
 * Parses an input while one allocation fails, or none for 0, and aborts at a leak or an unclear
 * failure.  Returns whether the input was accepted.
 */
extern bool fuzz_parse(const FuzzTarget *target, UrsaBytes input, long fail_at, FuzzRun *run);

/* Parses any input.  Some, chosen by their hash, are parsed again while an allocation fails. */
extern void fuzz_try(const FuzzTarget *target, UrsaBytes input);

extern void fuzz_seed(const FuzzTarget *target, void (*take)(FuzzSeeds *seeds, UrsaBytes seed));
extern void fuzz_end_seed(FuzzSeeds *seeds);

/* An input may have several parts, with this between them. */
#define FUZZ_BREAK "\n~\n"

/* Takes the next part off the front.  After the last, the input is absent. */
extern UrsaBytes fuzz_take_part(UrsaBytes *input);

/* Appends a string literal, which may hold zero bytes. */
#define fuzz_append(seeds, literal) buffer_append(&(seeds)->next, literal, sizeof(literal) - 1)

#endif /* URSA_FUZZ_TARGET_H */
