/*
 * entry.h
 *	  What the index and the files' footers say, and its form as JSON.
 */
#ifndef URSA_SINK_ARCHIVE_ENTRY_H
#define URSA_SINK_ARCHIVE_ENTRY_H

#include "base/document.h"
#include "ursa_mat/sink.h"

#define ARCHIVE_FORMAT_VERSION 1

/* Offsets [start, end) of a partition: every record that the source had there. */
typedef struct ArchiveSpan
{
	int32_t partition;
	int64_t start;
	int64_t end;
	int64_t latest; /* of its timestamps; INT64_MIN without records */
} ArchiveSpan;

typedef struct ArchiveSpans
{
	ArchiveSpan *items;
	int count;
} ArchiveSpans;

/* A data file, or a page of the index with more entries. */
typedef struct ArchiveEntry
{
	char id[URSA_UUID_SIZE];
	int height; /* 0 for a data file, and for a page one more than its entries' */
	int64_t size;
	ArchiveSpans spans; /* at most one for each partition */
} ArchiveEntry;

typedef struct ArchiveEntries
{
	ArchiveEntry *items; /* the oldest first */
	int count;
} ArchiveEntries;

typedef struct ArchiveMarkers
{
	UrsaMarker *items;
	int count;
} ArchiveMarkers;

/* All that the index can be rebuilt from, and the way to a row group. */
typedef struct ArchiveFooter
{
	int64_t sequence;		/* the version of the index that first had its last record */
	int64_t written_ms;		/* orders files of one sequence */
	ArchiveMarkers markers; /* as of that version */
	ArchiveSpans spans;
	ArchiveSpans groups; /* one for each row group, from its first record on */
} ArchiveFooter;

/* The first span of a partition, or NULL. */
extern ArchiveSpan *archive_find_span(ArchiveSpans spans, int32_t partition);

/* For each partition, a span from the entries' least start to their last end. */
extern bool archive_join_spans(UrsaAllocator *arena, ArchiveEntries entries, ArchiveSpans *joined,
							   UrsaStatus *status);

/* Each appends a comma and a member of an object. */
extern void archive_print_entries(ByteBuffer *out, const char *key, ArchiveEntries entries);
extern void archive_print_markers(ByteBuffer *out, ArchiveMarkers markers);

extern void archive_print_footer(ByteBuffer *out, const ArchiveFooter *footer);

/* A document of ours, for the caller to put; NULL if it is damaged or too new. */
extern json_object *archive_parse(UrsaBytes text, const char *uri, UrsaStatus *status);

extern bool archive_parse_entries(UrsaAllocator *arena, json_object *document, const char *key,
								  ArchiveEntries *entries, UrsaStatus *status);
extern bool archive_parse_markers(UrsaAllocator *arena, json_object *document,
								  ArchiveMarkers *markers, UrsaStatus *status);
extern bool archive_parse_footer(UrsaAllocator *arena, UrsaBytes text, const char *uri,
								 ArchiveFooter *footer, UrsaStatus *status);

/* Copies text that is a UUID, and so safe in a path.  False for any other. */
extern bool archive_take_id(const char *text, char id[URSA_UUID_SIZE]);

#endif /* URSA_SINK_ARCHIVE_ENTRY_H */
