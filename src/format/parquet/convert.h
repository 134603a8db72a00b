/*
 * convert.h
 *	  From a page's values to a column of the wanted type.
 */
#ifndef URSA_FORMAT_PARQUET_CONVERT_H
#define URSA_FORMAT_PARQUET_CONVERT_H

#include "format/builder.h"
#include "format/parquet/decode.h"

typedef enum ParquetConversionKind
{
	PARQUET_COPY,
	PARQUET_WIDEN_FLOAT,
	PARQUET_RESCALE /* between whole numbers, however they are stored */
} ParquetConversionKind;

typedef struct ParquetConversion
{
	ParquetConversionKind kind;
	int exponent; /* of the ten by which to multiply */
	bool is_from_days;
} ParquetConversion;

/* False if a leaf of the one type cannot be read as the other. */
extern bool parquet_plan_conversion(const ParquetLeaf *leaf, const UrsaField *from,
									const UrsaField *to, ParquetConversion *conversion);

/*
 * Lengthens a column to "end", for which it has room, with the next "count"
 * values.  They go to the slots that are already marked as not null.
 */
extern bool parquet_convert(const ParquetSource *source, const ParquetLeaf *leaf,
							ParquetConversion conversion, ParquetValues *values, size_t count,
							ColumnBuilder *column, int32_t end, UrsaStatus *status);

#endif /* URSA_FORMAT_PARQUET_CONVERT_H */
