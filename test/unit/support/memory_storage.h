/*
 * memory_storage.h
 *	  Storage that keeps objects of any URI in memory, so that its state can be copied.
 */
#ifndef URSA_TEST_MEMORY_STORAGE_H
#define URSA_TEST_MEMORY_STORAGE_H

#include "support/harness.h"

#define MAX_STORED_OBJECTS 128

typedef struct StoredObject
{
	char *uri;
	UrsaBytes content;
} StoredObject;

typedef struct MemoryStorage
{
	UrsaStorage storage;
	const char *mirror; /* a directory whose objects are real files as well, or NULL */
	StoredObject objects[MAX_STORED_OBJECTS]; /* in the order of their creation */
	int count;
} MemoryStorage;

extern void memory_storage_init(MemoryStorage *self);
extern void memory_storage_clear(MemoryStorage *self);

/* Replaces all of one's objects with copies of the other's. */
extern void memory_storage_copy(MemoryStorage *to, const MemoryStorage *from);

extern StoredObject *memory_storage_find(MemoryStorage *self, const char *uri);
extern void memory_storage_put(MemoryStorage *self, const char *uri, UrsaBytes content);

#endif /* URSA_TEST_MEMORY_STORAGE_H */
