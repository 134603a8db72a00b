/*
 * binary.h
 *	  Avro's binary encoding.
 *
 * Like a buffer, an input remembers that it failed.  From then on every read
 * gives zero or nothing, so a series of reads needs one check at its end.
 */
#ifndef URSA_FORMAT_AVRO_BINARY_H
#define URSA_FORMAT_AVRO_BINARY_H

#include "base/buffer.h"
#include "format/avro/schema.h"

/* Also writes an int, an enum, a union's branch and the count of a block. */
static inline void
avro_write_long(ByteBuffer *out, int64_t value)
{
	buffer_append_varint(out, zigzag_encode(value));
}

static inline void
avro_write_bytes(ByteBuffer *out, UrsaBytes value)
{
	avro_write_long(out, (int64_t) value.size);
	buffer_append(out, value.data, value.size);
}

static inline void
avro_write_string(ByteBuffer *out, const char *text)
{
	avro_write_bytes(out, bytes_of_text(text));
}

/* Picks the branch of a ["null", T], and returns whether a T must follow. */
static inline bool
avro_write_presence(ByteBuffer *out, bool present)
{
	avro_write_long(out, present);
	return present;
}

/* Writes a ["null", "bytes"] or a ["null", "string"]. */
static inline void
avro_write_optional_bytes(ByteBuffer *out, UrsaBytes value)
{
	if (avro_write_presence(out, value.data != NULL))
		avro_write_bytes(out, value);
}

typedef struct AvroInput
{
	UrsaBytes rest;
	bool failed;

	/* Values may take no bytes, so the input's size alone does not bound the work. */
	uint64_t steps_left;
} AvroInput;

extern AvroInput avro_input(UrsaBytes bytes);

/* Marks the input as corrupt. */
extern void avro_input_fail(AvroInput *input);

extern int64_t avro_read_long(AvroInput *input);
extern bool avro_read_boolean(AvroInput *input);

/* These point into the input. */
extern UrsaBytes avro_read_fixed(AvroInput *input, int64_t size);
extern UrsaBytes avro_read_bytes(AvroInput *input);

/* Reads a union's branch and returns its type.  Any other type is returned as it is. */
extern const AvroType *avro_read_branch(AvroInput *input, const AvroType *type);

/* Whether another item of an array or a map follows.  *left starts at 0. */
extern bool avro_read_next_item(AvroInput *input, int64_t *left);

/* Fails the input unless a type is of this kind, and returns whether it is still good. */
extern bool avro_expect(AvroInput *input, const AvroType *type, AvroKind kind);

/* These fail it unless the type is an int or a long; or bytes or a string. */
extern int64_t avro_read_integer_of(AvroInput *input, const AvroType *type);
extern UrsaBytes avro_read_bytes_of(AvroInput *input, const AvroType *type);

extern void avro_skip(AvroInput *input, const AvroType *type);

#endif /* URSA_FORMAT_AVRO_BINARY_H */
