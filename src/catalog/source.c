/*
 * source.c
 *	  Where an attempt's records come from.  Only this knows the kinds of source.
 */
#include "postgres.h"

#include "catalog/source.h"
#include "host/query.h"
#include "topic/clients.h"
#include "topic/reader.h"

struct StreamSource
{
	TopicReader *topic; /* NULL for the log */
	ChunkBuffer buffer;
};

typedef struct LogRead
{
	const ReadRequest *request;
	ChunkBuffer *buffer;
	UrsaChunk *chunk;
} LogRead;

StreamSource *
source_create(Document *description, const UrsaAttempt *attempt)
{
	StreamSource *source = palloc(sizeof(StreamSource));

	source->topic = description != NULL ? topic_reader_create(description, attempt) : NULL;
	chunk_buffer_init(&source->buffer, CurrentMemoryContext);
	return source;
}

static void
read_log(void *context)
{
	LogRead *read = context;

	*read->chunk = log_read(read->request, read->buffer);
}

/* Replayed dead letters are in PostgreSQL, wherever they first came from. */
bool
source_read(StreamSource *source, const ReadRequest *request, UrsaChunk *chunk, UrsaStatus *status)
{
	if (source->topic != NULL && request->lane != URSA_REPLAY_LANE)
		return topic_read(source->topic, request, &source->buffer, chunk, status);
	if (transaction_run(read_log, &(LogRead){request, &source->buffer, chunk}, status))
		return true;

	status->code = URSA_SOURCE_READ_ERROR;
	if (strcmp(status->sqlstate, "XX001") == 0)
		status->failure = URSA_BAD_CONFIG; /* corruption does not pass */
	return false;
}

void
source_describe(const StreamSource *source, StringInfo outcome)
{
	if (source->topic != NULL)
		topic_describe(source->topic, outcome);
}

size_t
source_reserved_bytes(const StreamSource *source)
{
	return source->topic != NULL ? topic_prefetch_bytes() : 0;
}

void
source_rest(void)
{
	clients_rest(NULL);
}
