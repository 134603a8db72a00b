/*
 * layout.h
 *	  How a file's Parquet schema becomes a tree of our types.
 */
#ifndef URSA_FORMAT_PARQUET_LAYOUT_H
#define URSA_FORMAT_PARQUET_LAYOUT_H

#include "format/parquet/format.h"
#include "format/parquet/source.h"
#include "format/parquet/thrift_input.h"

/* A leaf column as it is stored. */
typedef struct ParquetLeaf
{
	const char *path; /* dotted, for messages */
	ParquetType type;
	int width; /* of a value; 1 for a boolean and 0 for a byte array */
	int max_definition;
	int max_repetition;
	bool is_unsigned;
	bool is_always_null;
	ParquetTimeUnit unit; /* of a time or a timestamp */
} ParquetLeaf;

/* A field of the file.  Its children stand in the order of the field's. */
typedef struct ParquetNode
{
	const UrsaField *field;
	struct ParquetNode *children;
	int definition; /* the level at which it is not null; a list has elements above that */
	int first_leaf;
} ParquetNode;

typedef struct ParquetLayout
{
	UrsaField schema;
	ParquetNode root;
	ParquetLeaf *leaves;
	int leaf_count;
	bool has_ids;
} ParquetLayout;

/* Takes FileMetaData.schema off the input, into an arena. */
extern bool parquet_read_layout(const ParquetSource *source, UrsaAllocator *arena, ThriftInput *in,
								ThriftType type, ParquetLayout *layout, UrsaStatus *status);

#endif /* URSA_FORMAT_PARQUET_LAYOUT_H */
