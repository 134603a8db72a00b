/*
 * parquet_rig.h
 *	  A Parquet file in memory, and copying one through the reader and the writer.
 */
#ifndef URSA_TEST_PARQUET_RIG_H
#define URSA_TEST_PARQUET_RIG_H

#include "format/parquet/reader.h"
#include "format/parquet/writer.h"
#include "support/harness.h"

/* A store of one file, which it reads as a real store does and an upload appends to. */
typedef struct MemoryFile
{
	UrsaStore store;
	UrsaUpload upload;
	ByteBuffer bytes;
	TestAllocator own_memory;
	UrsaAllocator *reader_memory;
	long reads;
	long fail_at; /* the read that fails, counted from 1; 0 for none */
	int64_t bytes_read;
} MemoryFile;

extern void memory_file_init(MemoryFile *file, UrsaAllocator *reader_memory);

/* Aborts unless a batch keeps to the subset of Arrow in batch.h. */
extern void check_batch(const UrsaBatch *batch);

/*
 * Checks the reader's remaining batches, and writes each as a row group of
 * "out".  A pattern of 0 and 1, unless NULL, repeats to say which rows to keep.
 */
extern bool copy_rows(const UrsaRuntime *runtime, ParquetReader *reader,
					  const ParquetOptions *options, UrsaMap metadata, const char *pattern,
					  MemoryFile *out, UrsaStatus *status);

/* Opens a file and copies it in its own schema, to nowhere. */
extern bool copy_file(const UrsaRuntime *runtime, MemoryFile *file, UrsaStatus *status);

#endif /* URSA_TEST_PARQUET_RIG_H */
