/*
 * thrift_input.h
 *	  Reading Thrift's compact protocol.
 *
 * The input remembers that it was malformed, and then gives zeros and no more
 * fields, so a whole struct needs one check at its end.
 *
 *		for (ThriftField field = thrift_open(in, type); thrift_next(in, &field);)
 *			if (field.id == 1)
 *				size = thrift_take_i32(in, field.type);
 *			else
 *				thrift_skip(in, field.type);
 */
#ifndef URSA_FORMAT_PARQUET_THRIFT_INPUT_H
#define URSA_FORMAT_PARQUET_THRIFT_INPUT_H

#include "format/parquet/thrift.h"

typedef struct ThriftInput
{
	UrsaBytes rest;
	bool failed;
} ThriftInput;

typedef struct ThriftField
{
	int id;
	ThriftType type; /* which for a boolean is its value */
} ThriftField;

/* Each of these takes the type that was found, and fails unless it is the right one. */
extern ThriftField thrift_open(ThriftInput *in, ThriftType type);
extern int32_t thrift_take_i32(ThriftInput *in, ThriftType type);
extern int64_t thrift_take_i64(ThriftInput *in, ThriftType type);
extern UrsaBytes thrift_take_binary(ThriftInput *in, ThriftType type);

/* Starts a list of structs, and gives their count, which the input is long enough for. */
extern int thrift_open_list(ThriftInput *in, ThriftType type);

/* Moves to a struct's next field, which must then be taken or skipped. */
extern bool thrift_next(ThriftInput *in, ThriftField *field);
extern void thrift_skip(ThriftInput *in, ThriftType type);

#endif /* URSA_FORMAT_PARQUET_THRIFT_INPUT_H */
