/*
 * libfuzzer.c
 *	  Runs the target FUZZ_TARGET under libFuzzer.
 *
 * With FUZZ_CORPUS, the seeds are written into that directory first.  With FUZZ_SECONDS, the run
 * ends after so much CPU time: libFuzzer's own limits go by the clock, which says little on a
 * busy machine.  Without a target, the program lists them.
 */
#include "target.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>

/* An input that takes longer is a finding. */
#define MAX_INPUT_SECONDS 10

#define MAX_VALUE_SIZE 1024

extern int LLVMFuzzerInitialize(int *argc, char ***argv);
extern int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
extern size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
extern size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

static const FuzzTarget *target;
static long run_seconds = LONG_MAX;
static volatile sig_atomic_t input_seconds;

static void
count_second(int signal_number)
{
	struct timespec used;

	if (++input_seconds > MAX_INPUT_SECONDS)
		abort();

	/* libFuzzer then prints its figures and exits. */
	if (clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used) == 0 && used.tv_sec >= run_seconds)
		raise(SIGUSR1);
}

static void
save_seed(FuzzSeeds *seeds, UrsaBytes seed)
{
	static int count;
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "%s/seed-%d", getenv("FUZZ_CORPUS"), ++count);
	file = fopen(path, "w");
	if (file == NULL || fwrite(seed.data, 1, seed.size, file) != seed.size || fclose(file) != 0)
	{
		perror(path);
		exit(1);
	}
}

int
LLVMFuzzerInitialize(int *argc, char ***argv)
{
	const char *name = getenv("FUZZ_TARGET");
	const char *seconds = getenv("FUZZ_SECONDS");

	for (int i = 0; name != NULL && fuzz_targets[i] != NULL; i++)
	{
		if (strcmp(fuzz_targets[i]->name, name) == 0)
			target = fuzz_targets[i];
	}
	if (target == NULL)
	{
		for (int i = 0; fuzz_targets[i] != NULL; i++)
			puts(fuzz_targets[i]->name);
		exit(name != NULL);
	}

	/* cmocka's assertions then say what failed. */
	setenv("CMOCKA_TEST_ABORT", "1", true);
	if (getenv("FUZZ_CORPUS") != NULL)
		fuzz_seed(target, save_seed);
	if (seconds != NULL)
		run_seconds = strtol(seconds, NULL, 10);
	signal(SIGPROF, count_second);
	return setitimer(ITIMER_PROF, &(struct itimerval){{.tv_sec = 1}, {.tv_sec = 1}}, NULL);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	input_seconds = 0;
	fuzz_try(target, (UrsaBytes){data, size});
	return 0;
}

/* Some value that follows a name in JSON, or in JSON within a string; or nothing. */
static UrsaBytes
choose_value(const uint8_t *data, size_t size, unsigned *seed)
{
	size_t from = (size_t) rand_r(seed) % (size + 1);
	const uint8_t *name_end = memmem(data + from, size - from, "\":", 2);
	const uint8_t *end;
	int depth = 0;

	if (name_end == NULL)
		return (UrsaBytes){0};
	for (end = name_end + 2; end < data + size && (depth > 0 || *end != ','); end++)
	{
		depth += (*end == '[' || *end == '{') - (*end == ']' || *end == '}');
		if (depth < 0)
			break;
	}
	return (UrsaBytes){name_end + 2, (size_t) (end - name_end - 2)};
}

/* Few changes of bytes leave JSON valid, so half the time a whole value takes another's place. */
size_t
LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
	static const char *const awkward[] = {
		"null",
		"true",
		"0",
		"-1",
		"1",
		"3",
		"1e400",
		"2147483647",
		"2147483648",
		"9223372036854775807",
		"-9223372036854775808",
		"\"\"",
		"\"9223372036854775807\"",
		"[]",
		"[null]",
		"[{}]",
		"{}",
	};
	UrsaBytes old = choose_value(data, size, &seed);
	UrsaBytes new = choose_value(data, size, &seed);
	uint8_t copy[MAX_VALUE_SIZE];
	size_t start;

	if (new.data == NULL || new.size > sizeof(copy) || rand_r(&seed) % 2)
		new = bytes_of_text(awkward[rand_r(&seed) % URSA_LENGTH_OF(awkward)]);
	if (old.data == NULL || size - old.size + new.size > room || rand_r(&seed) % 2)
		return LLVMFuzzerMutate(data, size, room);
	start = (size_t) (old.data - data);
	memcpy(copy, new.data, new.size);
	memmove(data + start + new.size, old.data + old.size, size - start - old.size);
	memcpy(data + start, copy, new.size);
	return size - old.size + new.size;
}
