/*
 * spelling.h
 *	  A decoded row as JSON text again.
 */
#ifndef URSA_SINK_ARCHIVE_SPELLING_H
#define URSA_SINK_ARCHIVE_SPELLING_H

#include "base/buffer.h"

/* These numbers are stored, and what each gives must never change. */
typedef enum ArchiveSpelling
{
	ARCHIVE_UNSPELLED = 0,
	ARCHIVE_COMPACT = 1, /* {"a":1,"b":[2,3]} */
	ARCHIVE_SPACED = 2	 /* {"a": 1, "b": [2, 3]}, as jsonb has it */
} ArchiveSpelling;

/* Appends a row of a struct, without its null fields.  False if JSON lacks one of its types. */
extern bool archive_spell(ByteBuffer *out, const UrsaField *field, const struct ArrowArray *array,
						  int32_t row, ArchiveSpelling spelling);

#endif /* URSA_SINK_ARCHIVE_SPELLING_H */
