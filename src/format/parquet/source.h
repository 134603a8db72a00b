/*
 * source.h
 *	  The file that is being read: its bytes, and what to say when they are wrong.
 */
#ifndef URSA_FORMAT_PARQUET_SOURCE_H
#define URSA_FORMAT_PARQUET_SOURCE_H

#include "ursa_mat/runtime.h"

typedef struct ParquetSource
{
	UrsaAllocator *allocator;
	UrsaStore *store;
	const char *uri;
	int64_t size;
} ParquetSource;

/* Reads a whole range, for the caller to free.  No padding follows it. */
extern bool parquet_source_read(const ParquetSource *source, int64_t offset, int64_t length,
								UrsaBytes *bytes, UrsaStatus *status);

/* Each of these fails with its reason, after the file's name. */
extern bool parquet_corrupt(const ParquetSource *source, UrsaStatus *status, const char *format,
							...) URSA_PRINTF(3, 4);
extern bool parquet_unsupported(const ParquetSource *source, UrsaStatus *status, const char *format,
								...) URSA_PRINTF(3, 4);
extern bool parquet_mismatch(const ParquetSource *source, UrsaStatus *status, const char *format,
							 ...) URSA_PRINTF(3, 4);

/* Fails if a part of the file could never fit in memory. */
extern bool parquet_check_size(const ParquetSource *source, const char *part, uint64_t size,
							   UrsaStatus *status);

#endif /* URSA_FORMAT_PARQUET_SOURCE_H */
