/*
 * survey.c
 *	  Which topics there are, and where their partitions begin and end.
 *
 * However many topics there are, it takes two requests to each broker.
 */
#include <inttypes.h>

#include "source/kafka/client.h"

typedef rd_kafka_topic_partition_list_t OffsetList;

typedef struct SurveyedTopic
{
	const char *name;
	json_object *times;
	int partitions; /* 0 if it cannot be asked about */
	rd_kafka_resp_err_t error;
} SurveyedTopic;

typedef struct Survey
{
	KafkaClient *client;
	SurveyedTopic *topics;
	int topic_count;
	const rd_kafka_metadata_t *listing; /* may be NULL */
	ByteBuffer *answer;
} Survey;

/* One partition without a leader would hold up the answers for all the others. */
static void
find_in_listing(const rd_kafka_metadata_t *listing, SurveyedTopic *topic)
{
	topic->partitions = 0;
	topic->error = RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
	for (const rd_kafka_metadata_topic_t *listed = listing->topics;
		 listed < listing->topics + listing->topic_cnt; listed++)
	{
		if (strcmp(listed->topic, topic->name) != 0)
			continue;
		topic->error = listed->err;
		for (int i = 0; i < listed->partition_cnt; i++)
		{
			if (listed->partitions[i].leader < 0)
				topic->error = RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE;
		}
		if (topic->error == RD_KAFKA_RESP_ERR_NO_ERROR)
			topic->partitions = listed->partition_cnt;
		return;
	}
}

/*
 * The offsets at a time, or at RD_KAFKA_OFFSET_BEGINNING or _END, in the order of
 * the topics and their partitions.  Without a listing it tries just once.
 */
static OffsetList *
ask(const Survey *survey, const SurveyedTopic *topics, int count, int64_t when, UrsaStatus *status)
{
	KafkaClient *client = survey->client;

	kafka_begin_wait(client);
	for (;;)
	{
		OffsetList *offsets = rd_kafka_topic_partition_list_new(count);
		rd_kafka_resp_err_t error = RD_KAFKA_RESP_ERR_NO_ERROR;

		for (int i = 0; i < count; i++)
		{
			for (int partition = 0; partition < topics[i].partitions; partition++)
				rd_kafka_topic_partition_list_add(offsets, topics[i].name, partition)->offset =
					when;
		}
		if (offsets->cnt > 0)
			error = rd_kafka_offsets_for_times(client->handle, offsets, client->slice_ms);
		for (int i = 0; i < offsets->cnt && error == RD_KAFKA_RESP_ERR_NO_ERROR; i++)
		{
			error = offsets->elems[i].err;
			if (error == RD_KAFKA_RESP_ERR_NO_ERROR && when < 0 && offsets->elems[i].offset < 0)
				error = RD_KAFKA_RESP_ERR_OFFSET_NOT_AVAILABLE;
		}
		if (error == RD_KAFKA_RESP_ERR_NO_ERROR)
			return offsets;

		rd_kafka_topic_partition_list_destroy(offsets);
		if (survey->listing == NULL || !kafka_wait_on(client, error, status))
			return NULL;
	}
}

/* Where no record is as late as a time, the end stands in. */
static void
describe_offsets(ByteBuffer *answer, const rd_kafka_topic_partition_t *offsets,
				 const rd_kafka_topic_partition_t *ends, int count)
{
	for (int i = 0; i < count; i++)
		buffer_printf(answer, "%c%" PRId64, i == 0 ? '[' : ',',
					  offsets[i].offset >= 0 ? offsets[i].offset : ends[i].offset);
	buffer_append_byte(answer, ']');
}

static bool
describe_topic(const Survey *survey, const SurveyedTopic *topic,
			   const rd_kafka_topic_partition_t *earliest, const rd_kafka_topic_partition_t *ends,
			   UrsaStatus *status)
{
	ByteBuffer *answer = survey->answer;

	buffer_append_text(answer, "\"earliest\":");
	describe_offsets(answer, earliest, ends, topic->partitions);
	buffer_append_text(answer, ",\"end\":");
	describe_offsets(answer, ends, ends, topic->partitions);

	for (int i = 0; i < document_length(topic->times); i++)
	{
		int64_t time = json_object_get_int64(json_object_array_get_idx(topic->times, i));
		OffsetList *offsets = ask(survey, topic, 1, URSA_MAX(time, 0), status);

		if (offsets == NULL)
			return false;
		buffer_printf(answer, ",\"%" PRId64 "\":", time);
		describe_offsets(answer, offsets->elems, ends, topic->partitions);
		rd_kafka_topic_partition_list_destroy(offsets);
	}
	return true;
}

/* Kafka's names for topics need no escapes, and nor do librdkafka's for errors. */
static bool
describe_topics(const Survey *survey, const OffsetList *earliest, const OffsetList *ends,
				UrsaStatus *status)
{
	ByteBuffer *answer = survey->answer;
	int first = 0;

	buffer_append_text(answer, "\"topics\":{");
	for (int i = 0; i < survey->topic_count; i++)
	{
		const SurveyedTopic *topic = &survey->topics[i];

		buffer_printf(answer, "%s\"%s\":{", i > 0 ? "," : "", topic->name);
		if (topic->error == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART)
			buffer_append_text(answer, "\"missing\":true");
		else if (topic->partitions == 0)
			buffer_printf(answer, "\"error\":\"%s\"", rd_kafka_err2str(topic->error));
		else if (!describe_topic(survey, topic, earliest->elems + first, ends->elems + first,
								 status))
			return false;
		buffer_append_byte(answer, '}');
		first += topic->partitions;
	}
	buffer_append_byte(answer, '}');
	return true;
}

static void
describe_listing(const rd_kafka_metadata_t *listing, ByteBuffer *answer)
{
	buffer_printf(answer, "\"brokers\":%d,\"listing\":[", listing->broker_cnt);
	for (int i = 0; i < listing->topic_cnt; i++)
		buffer_printf(answer, "%s\"%s\"", i > 0 ? "," : "", listing->topics[i].topic);
	buffer_append_text(answer, "],");
}

static bool
answer_survey(const Survey *survey, UrsaStatus *status)
{
	OffsetList *earliest =
		ask(survey, survey->topics, survey->topic_count, RD_KAFKA_OFFSET_BEGINNING, status);
	OffsetList *ends = earliest == NULL ? NULL
										: ask(survey, survey->topics, survey->topic_count,
											  RD_KAFKA_OFFSET_END, status);
	bool answered;

	survey->answer->size = 0;
	buffer_append_byte(survey->answer, '{');
	if (survey->listing != NULL)
		describe_listing(survey->listing, survey->answer);
	answered = ends != NULL && describe_topics(survey, earliest, ends, status);
	buffer_append_byte(survey->answer, '}');

	if (earliest != NULL)
		rd_kafka_topic_partition_list_destroy(earliest);
	if (ends != NULL)
		rd_kafka_topic_partition_list_destroy(ends);
	return answered;
}

static bool
answer_from_listing(Survey *survey, UrsaStatus *status)
{
	bool answered;

	survey->listing = kafka_metadata(survey->client, NULL, status);
	if (survey->listing == NULL)
		return false;
	for (int i = 0; i < survey->topic_count; i++)
		find_in_listing(survey->listing, &survey->topics[i]);
	answered = answer_survey(survey, status);
	rd_kafka_metadata_destroy(survey->listing);
	return answered;
}

static bool
parse_topics(json_object *topics, Survey *survey, UrsaStatus *status)
{
	struct json_object_iter each;

	if (topics == NULL)
		return true;
	survey->topics = ursa_alloc(survey->client->allocator,
								(json_object_object_length(topics) + 1) * sizeof(SurveyedTopic));
	if (survey->topics == NULL)
		return ursa_out_of_memory(status);
	json_object_object_foreachC(topics, each)
	{
		survey->topics[survey->topic_count++] =
			(SurveyedTopic){.name = each.key,
							.times = document_array(each.val, "times"),
							.partitions = (int) document_int(each.val, "partitions", 0)};
	}
	return true;
}

bool
kafka_survey(KafkaClient *client, const char *request, ByteBuffer *answer, UrsaStatus *status)
{
	json_object *document = document_parse(bytes_of_text(request));
	Survey survey = {.client = client, .answer = answer};
	bool answered;

	if (document == NULL)
		return ursa_out_of_memory(status);
	answered = parse_topics(document_object(document, "topics"), &survey, status) &&
			   ((!document_bool(document, "list", false) && answer_survey(&survey, status)) ||
				answer_from_listing(&survey, status));
	if (answered)
		kafka_report_progress(client, document_array(document, "progress"));

	ursa_free(client->allocator, survey.topics);
	json_object_put(document);
	return answered && buffer_check(answer, status);
}
