/*
 * reader.h
 *	  The records of one data file, by offset.
 */
#ifndef URSA_SINK_ARCHIVE_READER_H
#define URSA_SINK_ARCHIVE_READER_H

#include "format/parquet/reader.h"
#include "sink/archive/archive.h"
#include "ursa_mat/serde.h"
#include "ursa_mat/service.h"

#define ARCHIVE_FOOTER_KEY "ursa_mat.archive"

/* Copies of records.  They point nowhere until archive_take_chunk. */
typedef struct ArchiveRecords
{
	ByteBuffer *bytes;
	ByteBuffer *records;
} ArchiveRecords;

/* It points into itself, so it cannot be moved. */
typedef struct ArchiveReader
{
	Archive *archive;
	Arena arena;
	ArchiveFooter footer;
	ParquetReader *parquet;
	const UrsaEntryDecoder *decoder; /* NULL until the first read */
	UrsaField projection;

	/* Where the next batch comes from. */
	int group;
	int64_t rows_left;
	int64_t next_offset;
} ArchiveReader;

/* Reads the footer.  Close it whatever the outcome; a zeroed reader can be closed too. */
extern bool archive_reader_open(ArchiveReader *reader, Archive *archive, const char *id,
								int64_t size, UrsaStatus *status);
extern void archive_reader_close(ArchiveReader *reader);

/*
 * Adds the first records of a range that lies within the file's span, but none
 * earlier than range->latest, and moves the range's start past them.
 */
extern bool archive_reader_read(ArchiveReader *reader, ArchiveSpan *range, ArchiveRecords out,
								UrsaStatus *status);

/* Gives the records so far, which last until more are added, and starts anew. */
extern void archive_take_chunk(ArchiveRecords out, UrsaChunk *chunk);

#endif /* URSA_SINK_ARCHIVE_READER_H */
