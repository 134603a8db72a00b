/*
 * statistics.h
 *	  The counts and bounds of a column chunk.
 */
#ifndef URSA_FORMAT_PARQUET_STATISTICS_H
#define URSA_FORMAT_PARQUET_STATISTICS_H

#include "format/parquet/schema.h"
#include "format/value.h"

/* How much of a string or a binary the bounds in the footer and the page index keep. */
#define PARQUET_FOOTER_BOUND_LENGTH 64

/* The most characters, or bytes of a binary, that a bound may be asked to keep. */
#define PARQUET_MAX_BOUND_LENGTH 256

/* Room for that many characters, and to tell that more follow. */
#define PARQUET_BOUND_SIZE (4 * PARQUET_MAX_BOUND_LENGTH + 4)

typedef struct ParquetBound
{
	size_t size;
	uint8_t data[PARQUET_BOUND_SIZE];
} ParquetBound;

typedef struct ParquetStatistics
{
	int64_t entry_count; /* values and nulls; an empty list counts as a null */
	int64_t null_count;
	int64_t nan_count;
	bool has_bounds;   /* of the values so far, NaNs aside */
	bool is_unbounded; /* the bounds have been given up */
	ParquetBound min;  /* serialized as single values, and cut to fit */
	ParquetBound max;
} ParquetStatistics;

extern void parquet_statistics_clear(ParquetStatistics *statistics);

/* Widens the bounds to hold values, which are as a ParquetPage has them. */
extern void parquet_statistics_bound(ParquetStatistics *statistics, const ParquetColumn *column,
									 const uint8_t *values, size_t count);

/* Counts the NaNs among such values. */
extern void parquet_statistics_count_nans(ParquetStatistics *statistics,
										  const ParquetColumn *column, const uint8_t *values,
										  size_t count);

/*
 * A bound as a single value, or absent.  That of a string or a binary is cut
 * to "length", and an upper one is then raised so that it is still a bound.
 */
extern UrsaBytes parquet_lower_bound(const ParquetStatistics *statistics, UrsaType type,
									 int length);
extern UrsaBytes parquet_upper_bound(const ParquetStatistics *statistics, UrsaType type, int length,
									 ParquetBound *scratch);

/*
 * Whether two UUIDs may share bounds.  Iceberg's Java library compares the
 * halves of a UUID as signed numbers and everyone else as unsigned, so bounds
 * suit both only while neither half changes its sign.
 */
static inline bool
parquet_uuids_agree(const uint8_t *a, const uint8_t *b)
{
	return (((a[0] ^ b[0]) | (a[8] ^ b[8])) & 0x80) == 0;
}

/* A bound as the file has it: in PLAIN, without a size in front. */
extern UrsaBytes parquet_plain_bound(const ParquetColumn *column, UrsaBytes value, bool is_lower,
									 ValueScratch *scratch);

/* Writes ColumnMetaData.statistics. */
extern void parquet_put_statistics(ThriftStruct *metadata, int id, const ParquetColumn *column,
								   const ParquetStatistics *statistics);

#endif /* URSA_FORMAT_PARQUET_STATISTICS_H */
