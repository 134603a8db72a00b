/*
 * target.c
 *	  The list of targets, and what must hold of every parser.
 */
#include "target.h"

#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#define MEMORY_LIMIT ((size_t) 64 << 20)

/* One input in this many is also parsed while an allocation fails. */
#define STARVED_SHARE 8

extern const FuzzTarget fuzz_json, fuzz_json_schema, fuzz_avro, fuzz_protobuf, fuzz_debezium,
	fuzz_avro_container, fuzz_parquet, fuzz_roaring, fuzz_entry, fuzz_kafka_batch,
	fuzz_iceberg_metadata, fuzz_iceberg_manifest, fuzz_delta_log;

const FuzzTarget *const fuzz_targets[] = {
	&fuzz_json,
	&fuzz_json_schema,
	&fuzz_avro,
	&fuzz_protobuf,
	&fuzz_debezium,
	&fuzz_avro_container,
	&fuzz_parquet,
	&fuzz_roaring,
	&fuzz_entry,
	&fuzz_kafka_batch,
	&fuzz_iceberg_metadata,
	&fuzz_iceberg_manifest,
	&fuzz_delta_log,
	NULL,
};

static void
start_run(FuzzRun *run)
{
	test_allocator_init(&run->memory, MEMORY_LIMIT);
	run->runtime = test_runtime(&run->memory);
	run->status = (UrsaStatus){0};
}

static bool
is_clear(const UrsaStatus *status)
{
	return status->failure != URSA_NO_FAILURE && status->code != 0 &&
		   strlen(status->sqlstate) == 5 && status->message[0] != '\0' && status->hint[0] != '\0';
}

bool
fuzz_parse(const FuzzTarget *target, UrsaBytes input, long fail_at, FuzzRun *run)
{
	bool ok;

	start_run(run);
	run->memory.fail_at = fail_at;
	ok = target->parse(run, input);
	assert(run->memory.allocator.used == 0);
	assert(ok || is_clear(&run->status));
	return ok;
}

void
fuzz_try(const FuzzTarget *target, UrsaBytes input)
{
	uint64_t hash = XXH3_64bits(input.data, input.size);
	FuzzRun fed;
	FuzzRun starved;
	bool ok = fuzz_parse(target, input, 0, &fed);
	long fail_at;

	if (hash % STARVED_SHARE != 0 || fed.memory.calls == 0)
		return;
	fail_at = 1 + (long) (hash / STARVED_SHARE % fed.memory.calls);

	/* A lack of memory is reported as that, unless it makes no difference. */
	if (fuzz_parse(target, input, fail_at, &starved)
			? ok
			: strcmp(starved.status.sqlstate, "53200") == 0 ||
				  (!ok && strcmp(starved.status.message, fed.status.message) == 0))
		return;
	fprintf(stderr, "the failure of allocation %ld turned \"%s\" into \"%s\"\n", fail_at,
			fed.status.message, starved.status.message);
	abort();
}

void
fuzz_seed(const FuzzTarget *target, void (*take)(FuzzSeeds *seeds, UrsaBytes seed))
{
	FuzzSeeds seeds = {.take = take};

	start_run(&seeds.writer);
	buffer_init(&seeds.next, &seeds.writer.memory.allocator);
	target->seed(&seeds);
	buffer_reset(&seeds.next);
}

void
fuzz_end_seed(FuzzSeeds *seeds)
{
	assert(!seeds->next.failed);
	seeds->take(seeds, buffer_bytes(&seeds->next));
	seeds->next.size = 0;
}

UrsaBytes
fuzz_take_part(UrsaBytes *input)
{
	UrsaBytes part = *input;
	const uint8_t *end =
		part.data != NULL ? memmem(part.data, part.size, FUZZ_BREAK, strlen(FUZZ_BREAK)) : NULL;

	*input = (UrsaBytes){0};
	if (end == NULL)
		return part;
	input->data = end + strlen(FUZZ_BREAK);
	input->size = part.size - (size_t) (input->data - part.data);
	return (UrsaBytes){part.data, (size_t) (end - part.data)};
}
