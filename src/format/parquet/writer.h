/*
 * writer.h
 *	  Writing Parquet files, one after another.
 *
 *		init -> (begin -> write_group* -> finish)* -> reset
 *
 * A row group is handed over whole and written a column at a time, straight
 * from the caller's batches.  So the writer holds one column's page and
 * dictionary, however many columns there are.  After a failure only reset may
 * follow.
 */
#ifndef URSA_FORMAT_PARQUET_WRITER_H
#define URSA_FORMAT_PARQUET_WRITER_H

#include "format/parquet/chunk.h"

typedef struct ParquetOptions
{
	const UrsaField *schema; /* outlives the writer */
	UrsaCompression compression;
	UrsaOptionalInt compression_level;
	size_t page_size; /* before encoding and compression */
	bool page_indexes;

	/* Hears of each chunk of the schema's columns, in order.  May be NULL. */
	void (*chunk_written)(void *context, const ParquetColumn *column, const ParquetChunk *chunk);
	void *context;
} ParquetOptions;

/* It points into itself, so it cannot be moved. */
typedef struct ParquetWriter
{
	ParquetOptions options;
	int column_count;
	ParquetOutput output; /* its upload is NULL between files */
	ParquetChunkWriter chunks;
	ByteBuffer groups; /* the footer's RowGroups so far */
	int group_count;
	int64_t row_count;
	ParquetPageLog log;
	ParquetIndexes indexes;
	UrsaMap metadata; /* for the footer; the caller may set it at any time before finish */
} ParquetWriter;

extern bool parquet_writer_init(ParquetWriter *writer, const UrsaRuntime *runtime,
								const ParquetOptions *options, UrsaStatus *status);

/* Cancels a file that is under way, and frees all memory.  Another file may follow. */
extern void parquet_writer_reset(ParquetWriter *writer);

/* Owns the upload on every path. */
extern bool parquet_writer_begin(ParquetWriter *writer, UrsaUpload *upload, UrsaStatus *status);

/* Takes at least one slice, and none that is empty. */
extern bool parquet_writer_write_group(ParquetWriter *writer, const RowSlice *slices, size_t count,
									   UrsaStatus *status);

/* The memory that is held for the end of the file. */
extern size_t parquet_writer_footer_size(const ParquetWriter *writer);

/* Writes the footer, finishes the upload, and gives the file's size. */
extern bool parquet_writer_finish(ParquetWriter *writer, int64_t *size, UrsaStatus *status);

#endif /* URSA_FORMAT_PARQUET_WRITER_H */
