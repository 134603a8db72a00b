/*
 * memory_storage.c
 *	  Storage in memory.  Stores and uploads allocate as real ones do; objects do not.
 */
#include "support/memory_storage.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/memory.h"

typedef struct MemoryStore
{
	UrsaStore store;
	MemoryStorage *storage;
	UrsaAllocator *allocator;
} MemoryStore;

typedef struct MemoryUpload
{
	UrsaUpload upload;
	MemoryStorage *storage;
	ByteBuffer bytes; /* the URI, a zero, and the content */
} MemoryUpload;

static bool
has_prefix(const char *uri, const char *prefix)
{
	return prefix != NULL && strncmp(uri, prefix, strlen(prefix)) == 0;
}

StoredObject *
memory_storage_find(MemoryStorage *self, const char *uri)
{
	for (int i = 0; i < self->count; i++)
	{
		if (strcmp(self->objects[i].uri, uri) == 0)
			return &self->objects[i];
	}
	return NULL;
}

static void
forget(MemoryStorage *self, StoredObject *object)
{
	if (object == NULL)
		return;
	if (has_prefix(object->uri, self->mirror))
		assert_int_equal(remove(object->uri), 0);
	free(object->uri);
	self->count--;
	memmove(object, object + 1, (self->objects + self->count - object) * sizeof(*object));
}

void
memory_storage_put(MemoryStorage *self, const char *uri, UrsaBytes content)
{
	size_t name_size = strlen(uri) + 1;
	char *block = malloc(name_size + content.size);
	FILE *file;

	memcpy(block, uri, name_size);
	if (content.size > 0)
		memcpy(block + name_size, content.data, content.size);
	forget(self, memory_storage_find(self, block));
	assert_true(self->count < MAX_STORED_OBJECTS);
	self->objects[self->count++] =
		(StoredObject){block, {(uint8_t *) block + name_size, content.size}};
	if (!has_prefix(block, self->mirror))
		return;
	file = fopen(block, "w");
	assert_int_equal(fwrite(block + name_size, 1, content.size, file), content.size);
	assert_int_equal(fclose(file), 0);
}

static bool
read_object(UrsaStore *store, const char *uri, int64_t offset, int64_t length, UrsaBytes *out,
			UrsaStatus *status)
{
	MemoryStore *self = (MemoryStore *) store;
	const StoredObject *object = memory_storage_find(self->storage, uri);
	size_t start;

	assert_true(offset >= 0 && length >= URSA_TO_END);
	*out = (UrsaBytes){0};
	if (object == NULL)
		return true;
	start = URSA_MIN((size_t) offset, object->content.size);
	out->size = URSA_MIN((size_t) length, object->content.size - start);
	out->data = (uint8_t *) ursa_strndup(self->allocator, object->content.data + start, out->size);
	return out->data != NULL || ursa_out_of_memory(status);
}

static bool
put_object(UrsaStore *store, const char *uri, UrsaBytes content, UrsaStatus *status)
{
	memory_storage_put(((MemoryStore *) store)->storage, uri, content);
	return true;
}

static bool
create_object(UrsaStore *store, const char *uri, UrsaBytes content, bool *created,
			  UrsaStatus *status)
{
	*created = memory_storage_find(((MemoryStore *) store)->storage, uri) == NULL;
	return !*created || put_object(store, uri, content, status);
}

static bool
write_upload(UrsaUpload *upload, const void *data, size_t size, UrsaStatus *status)
{
	MemoryUpload *self = (MemoryUpload *) upload;

	buffer_append(&self->bytes, data, size);
	return buffer_check(&self->bytes, status);
}

static void
cancel_upload(UrsaUpload *upload)
{
	MemoryUpload *self = (MemoryUpload *) upload;

	buffer_reset(&self->bytes);
	ursa_free(self->bytes.allocator, self);
}

static bool
finish_upload(UrsaUpload *upload, UrsaStatus *status)
{
	MemoryUpload *self = (MemoryUpload *) upload;
	UrsaBytes content = buffer_bytes(&self->bytes);
	UrsaBytes uri;

	if (bytes_take(&content, strlen((const char *) content.data) + 1, &uri))
		memory_storage_put(self->storage, (const char *) uri.data, content);
	cancel_upload(upload);
	return true;
}

static UrsaUpload *
start_upload(UrsaStore *store, const char *uri, UrsaStatus *status)
{
	MemoryStore *self = (MemoryStore *) store;
	MemoryUpload *upload = ursa_alloc(self->allocator, sizeof(MemoryUpload));

	if (upload == NULL)
	{
		ursa_out_of_memory(status);
		return NULL;
	}
	*upload = (MemoryUpload){.upload = {write_upload, finish_upload, cancel_upload},
							 .storage = self->storage};
	buffer_init(&upload->bytes, self->allocator);
	if (write_upload(&upload->upload, uri, strlen(uri) + 1, status))
		return &upload->upload;
	cancel_upload(&upload->upload);
	return NULL;
}

/* Newest first, which no caller may rely on, and so that a callback may remove its object. */
static bool
list_objects(UrsaStore *store, const char *prefix, UrsaListCallback callback, void *context,
			 UrsaStatus *status)
{
	const MemoryStorage *storage = ((MemoryStore *) store)->storage;

	for (int i = storage->count - 1; i >= 0; i--)
	{
		const StoredObject *object = &storage->objects[i];

		if (has_prefix(object->uri, prefix) &&
			!callback(context, object->uri, (int64_t) object->content.size, status))
			return false;
	}
	return true;
}

static bool
remove_objects(UrsaStore *store, const char *const *uris, int count, UrsaStatus *status)
{
	MemoryStorage *storage = ((MemoryStore *) store)->storage;

	for (int i = 0; i < count; i++)
		forget(storage, memory_storage_find(storage, uris[i]));
	return true;
}

static void
close_store(UrsaStore *store)
{
	ursa_free(((MemoryStore *) store)->allocator, store);
}

static UrsaStore *
open_store(const UrsaRuntime *runtime, const char *location, UrsaMap options,
		   UrsaCredentialSource *credentials, UrsaStatus *status)
{
	MemoryStore *self = ursa_alloc(runtime->allocator, sizeof(MemoryStore));

	if (self == NULL)
	{
		ursa_out_of_memory(status);
		return NULL;
	}
	self->store = (UrsaStore){.read = read_object,
							  .put = put_object,
							  .create = create_object,
							  .upload = start_upload,
							  .list = list_objects,
							  .remove = remove_objects,
							  .close = close_store};
	self->storage = (MemoryStorage *) runtime->storage;
	self->allocator = runtime->allocator;
	return &self->store;
}

void
memory_storage_init(MemoryStorage *self)
{
	*self = (MemoryStorage){.storage.open = open_store};
}

void
memory_storage_clear(MemoryStorage *self)
{
	while (self->count > 0)
		forget(self, &self->objects[self->count - 1]);
}

void
memory_storage_copy(MemoryStorage *to, const MemoryStorage *from)
{
	memory_storage_clear(to);
	for (int i = 0; i < from->count; i++)
		memory_storage_put(to, from->objects[i].uri, from->objects[i].content);
}
