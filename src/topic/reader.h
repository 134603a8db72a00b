/*
 * reader.h
 *	  Records of a Kafka topic, for the tasks of one attempt.
 */
#ifndef URSA_TOPIC_READER_H
#define URSA_TOPIC_READER_H

#include "lib/stringinfo.h"

#include "host/document.h"
#include "log/reader.h"

typedef struct TopicReader TopicReader;

/* From the document of _kafka_source(), in the current memory context.  Contacts nothing. */
extern TopicReader *topic_reader_create(Document *source, const UrsaAttempt *attempt);

extern bool topic_read(TopicReader *reader, const ReadRequest *request, ChunkBuffer *buffer,
					   UrsaChunk *chunk, UrsaStatus *status);

/* Adds to a JSON object what the next attempts should know of the records read. */
extern void topic_describe(const TopicReader *reader, StringInfo json);

/* How much of worker_memory is set aside for records that are fetched ahead. */
extern size_t topic_prefetch_bytes(void);

#endif /* URSA_TOPIC_READER_H */
