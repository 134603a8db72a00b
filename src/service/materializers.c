/*
 * materializers.c
 *	  A worker's open materializers, which keep their connections and tables
 *	  from one attempt to the next.
 */
#include "postgres.h"

#include "lib/ilist.h"
#include "utils/memutils.h"

#include "host/cache.h"
#include "service/delivery.h"

/* Each may hold a few sockets. */
#define MAX_OPEN 32

typedef struct OpenMaterializer
{
	dlist_node node; /* the one used last comes first */
	MemoryContext context;
	char *job_text;
	JobDescription *job;
	UrsaRuntime runtime;
	const UrsaSinkFactory *factory;
	UrsaMaterializer *materializer;
} OpenMaterializer;

static dlist_head open_list = DLIST_STATIC_INIT(open_list);
static int open_count = 0;

static void
close_one(OpenMaterializer *open)
{
	dlist_delete(&open->node);
	open_count--;
	open->materializer->close(open->materializer);
	MemoryContextDelete(open->context);
}

void
materializers_close(const char *stream_id)
{
	dlist_mutable_iter each;

	dlist_foreach_modify(each, &open_list)
	{
		OpenMaterializer *open = dlist_container(OpenMaterializer, node, each.cur);

		if (stream_id == NULL || strcmp(open->job->stream.id, stream_id) == 0)
			close_one(open);
	}
}

/* A materializer outlives the attempt, and so gets a description of its own. */
static OpenMaterializer *
open_one(const char *job_text, UrsaRuntime runtime, UrsaStatus *status)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "ursa_mat materializer", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	OpenMaterializer *open = palloc(sizeof(OpenMaterializer));

	*open = (OpenMaterializer){.context = context,
							   .job_text = pstrdup(job_text),
							   .job = job_parse(document_in_context(job_text)),
							   .runtime = runtime};
	open->runtime.cache_directory = cache_directory(open->job->stream.id);
	MemoryContextSwitchTo(caller);

	open->runtime.task_properties = open->job->task_properties;
	open->factory = job_validate(runtime.allocator, &open->job->resolved, status);
	if (open->factory != NULL)
		open->materializer = open->factory->create(open->runtime, &open->job->resolved, status);
	if (open->materializer == NULL)
	{
		MemoryContextDelete(context);
		return NULL;
	}
	dlist_push_head(&open_list, &open->node);
	open_count++;
	return open;
}

static OpenMaterializer *
find_open(const char *job_text)
{
	dlist_iter each;

	dlist_foreach(each, &open_list)
	{
		OpenMaterializer *open = dlist_container(OpenMaterializer, node, each.cur);

		if (strcmp(open->job_text, job_text) == 0)
			return open;
	}
	return NULL;
}

bool
materializers_open(Delivery *delivery, UrsaRuntime runtime, UrsaStatus *status)
{
	const UrsaAllocator *allocator = runtime.allocator;
	OpenMaterializer *open = find_open(delivery->attempt->job_text);

	if (open == NULL)
	{
		materializers_close(delivery->job->resolved->stream->id);
		open = open_one(delivery->attempt->job_text, runtime, status);
	}
	if (open == NULL)
		return false;

	/* The others must leave this one nearly all of the memory. */
	dlist_move_head(&open_list, &open->node);
	while (open_count > MAX_OPEN || (open_count > 1 && allocator->used > allocator->limit / 16))
		close_one(dlist_tail_element(OpenMaterializer, node, &open_list));

	delivery->runtime = open->runtime;
	delivery->factory = open->factory;
	delivery->materializer = open->materializer;
	return true;
}
