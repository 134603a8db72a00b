/*
 * chunk.h
 *	  Writing one column of one row group.
 */
#ifndef URSA_FORMAT_PARQUET_CHUNK_H
#define URSA_FORMAT_PARQUET_CHUNK_H

#include "format/parquet/codec.h"
#include "format/parquet/dictionary.h"
#include "format/parquet/index.h"
#include "ursa_mat/runtime.h"

/* A file's bytes, gathered so that the upload gets few writes. */
typedef struct ParquetOutput
{
	UrsaUpload *upload;
	ByteBuffer pending;
	int64_t sent;
} ParquetOutput;

/* What was written of a column. */
typedef struct ParquetChunk
{
	int64_t offset;
	int64_t data_offset; /* beyond "offset" if a dictionary comes first */
	int64_t stored_size;
	int64_t uncompressed_size;
	int data_page_count;
	ParquetStatistics statistics;
} ParquetChunk;

/* Working memory, which serves every column in turn. */
typedef struct ParquetChunkWriter
{
	ParquetOutput *output;
	UrsaExecutor *executor;
	size_t page_size;
	unsigned pages_written;
	ParquetCompressor compressor;
	ParquetDictionary dictionary;
	ParquetPage page;
	ByteBuffer indices;
	ByteBuffer encoded;
	ByteBuffer waiting_pages; /* for their dictionary to be complete */
	ParquetPageLog *log;	  /* of the last chunk; NULL without page indexes */
} ParquetChunkWriter;

static inline int64_t
parquet_output_position(const ParquetOutput *output)
{
	return output->sent + (int64_t) output->pending.size;
}

extern bool parquet_output_write(ParquetOutput *output, UrsaBytes bytes, UrsaStatus *status);
extern bool parquet_output_flush(ParquetOutput *output, UrsaStatus *status);

extern void parquet_chunk_writer_init(ParquetChunkWriter *writer, const UrsaRuntime *runtime,
									  ParquetOutput *output, UrsaCompression compression,
									  UrsaOptionalInt level, size_t page_size);

/* Frees the working memory.  The writer can be used again. */
extern void parquet_chunk_writer_reset(ParquetChunkWriter *writer);

extern bool parquet_chunk_write(ParquetChunkWriter *writer, const ParquetColumn *column,
								ParquetRowCursor rows, int64_t row_count, ParquetChunk *chunk,
								UrsaStatus *status);

/* Appends the ColumnChunk that describes it in the footer. */
extern void parquet_append_chunk_metadata(ByteBuffer *out, const ParquetColumn *column,
										  const ParquetChunk *chunk, ParquetCodec codec);

#endif /* URSA_FORMAT_PARQUET_CHUNK_H */
