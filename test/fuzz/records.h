/*
 * records.h
 *	  The input of the targets that run records through the columnar encoder.
 *
 * A byte of options comes first.  The parts that follow are, as the options and the target call
 * for them: a column's path and its type, a schema to refer to, one or two schemas, and records,
 * each after its key.  An empty key or value is absent.
 */
#ifndef URSA_FUZZ_RECORDS_H
#define URSA_FUZZ_RECORDS_H

#include "target.h"

#include "support/encoding.h"

enum
{
	WITH_COLUMN_TYPE = 1 << 0,
	WITH_REFERENCE = 1 << 1,   /* under the name "other" */
	WITH_TWO_SCHEMAS = 1 << 2, /* records take turns */
	WITH_KEYS = 1 << 3,
	WITH_FRAMES = 1 << 4,  /* the registry's, whose IDs are 101 and 102 */
	WITH_UPSERTS = 1 << 5, /* by the column "id", if there are no keys */
	WITH_REWRITES = 1 << 6,
	WITH_TABLE = 1 << 7 /* one that has a column of every type */
};

/* "encoding" has what the target fixes: its formats, its language and its policy. */
extern bool fuzz_encode(FuzzRun *run, UrsaBytes input, Encoding encoding);

/* Starts a seed with text parts, in which ` stands for ". */
extern void fuzz_begin_records(FuzzSeeds *seeds, int options, const char *const *parts);

#endif /* URSA_FUZZ_RECORDS_H */
