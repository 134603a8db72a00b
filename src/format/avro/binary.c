/*
 * binary.c
 *	  Reading Avro's binary encoding.
 */
#include "format/avro/binary.h"

#define STEPS_PER_BYTE 64

/* A level of nesting may take a union, a collection and a record. */
#define MAX_DEPTH (3 * URSA_MAX_NESTING)

AvroInput
avro_input(UrsaBytes bytes)
{
	return (AvroInput){.rest = bytes, .steps_left = (bytes.size + 1) * STEPS_PER_BYTE};
}

void
avro_input_fail(AvroInput *input)
{
	input->failed = true;
	input->rest.size = 0;
	input->steps_left = 0;
}

static bool
take_step(AvroInput *input)
{
	if (input->steps_left == 0)
		avro_input_fail(input);
	else
		input->steps_left--;
	return !input->failed;
}

int64_t
avro_read_long(AvroInput *input)
{
	uint64_t value;

	if (bytes_take_varint(&input->rest, &value))
		return zigzag_decode(value);
	avro_input_fail(input);
	return 0;
}

bool
avro_read_boolean(AvroInput *input)
{
	UrsaBytes value = avro_read_fixed(input, 1);

	return value.size == 1 && value.data[0] != 0;
}

UrsaBytes
avro_read_fixed(AvroInput *input, int64_t size)
{
	UrsaBytes value = bytes_of_text("");

	if (!bytes_take(&input->rest, (uint64_t) size, &value))
		avro_input_fail(input);
	return value;
}

UrsaBytes
avro_read_bytes(AvroInput *input)
{
	return avro_read_fixed(input, avro_read_long(input));
}

const AvroType *
avro_read_branch(AvroInput *input, const AvroType *type)
{
	static const AvroType nothing = {.kind = AVRO_NULL};
	int64_t branch;

	if (type->kind != AVRO_UNION)
		return type;
	branch = avro_read_long(input);
	if (branch >= 0 && branch < type->member_count)
		return type->members[branch].type;
	avro_input_fail(input);
	return &nothing;
}

bool
avro_read_next_item(AvroInput *input, int64_t *left)
{
	if (*left == 0)
		*left = avro_read_long(input);

	/* A negative count is followed by the block's size in bytes. */
	if (*left == INT64_MIN)
		avro_input_fail(input);
	else if (*left < 0)
	{
		*left = -*left;
		avro_read_long(input);
	}
	if (*left == 0 || !take_step(input))
		return false;
	(*left)--;
	return true;
}

static void
skip(AvroInput *input, const AvroType *type, int depth)
{
	int64_t left = 0;

	if (depth > MAX_DEPTH)
		avro_input_fail(input);
	if (!take_step(input))
		return;

	switch (type->kind)
	{
		case AVRO_NULL:
			break;
		case AVRO_BOOLEAN:
			avro_read_boolean(input);
			break;
		case AVRO_INT:
		case AVRO_LONG:
		case AVRO_ENUM:
			avro_read_long(input);
			break;
		case AVRO_FLOAT:
			avro_read_fixed(input, sizeof(float));
			break;
		case AVRO_DOUBLE:
			avro_read_fixed(input, sizeof(double));
			break;
		case AVRO_FIXED:
			avro_read_fixed(input, type->size);
			break;
		case AVRO_BYTES:
		case AVRO_STRING:
			avro_read_bytes(input);
			break;
		case AVRO_RECORD:
			for (int i = 0; i < type->member_count; i++)
				skip(input, type->members[i].type, depth + 1);
			break;
		case AVRO_ARRAY:
		case AVRO_MAP:
			while (avro_read_next_item(input, &left))
			{
				if (type->kind == AVRO_MAP)
					avro_read_bytes(input);
				skip(input, type->members[0].type, depth + 1);
			}
			break;
		case AVRO_UNION:
			skip(input, avro_read_branch(input, type), depth + 1);
			break;
	}
}

void
avro_skip(AvroInput *input, const AvroType *type)
{
	skip(input, type, 0);
}

bool
avro_expect(AvroInput *input, const AvroType *type, AvroKind kind)
{
	if (type->kind != kind)
		avro_input_fail(input);
	return !input->failed;
}

int64_t
avro_read_integer_of(AvroInput *input, const AvroType *type)
{
	avro_expect(input, type, type->kind == AVRO_INT ? AVRO_INT : AVRO_LONG);
	return avro_read_long(input);
}

UrsaBytes
avro_read_bytes_of(AvroInput *input, const AvroType *type)
{
	avro_expect(input, type, type->kind == AVRO_BYTES ? AVRO_BYTES : AVRO_STRING);
	return avro_read_bytes(input);
}
