/*
 * roaring.c
 *	  Runs sets of row positions for test_roaring.py.
 *
 * The input has positions to "add", a "bitmap" in base64 to unite with them, and
 * positions to "probe".  The output has a line each for the portable form in
 * hexadecimal, the count, the positions, and the probes that are among them.
 */
#include <stdio.h>

#include "format/literal.h"
#include "format/roaring.h"
#include "support/harness.h"
#include "support/jobs.h"

static int64_t
number_at(json_object *array, int index)
{
	return json_object_get_int64(json_object_array_get_idx(array, index));
}

static void
print_set(const RoaringSet *set, json_object *probes, ByteBuffer *bytes)
{
	bytes->size = 0;
	roaring_serialize(set, bytes);
	for (size_t i = 0; i < bytes->size; i++)
		printf("%02x", bytes->data[i]);
	printf("\n%lld\n", (long long) roaring_count(set));
	for (int64_t at = roaring_next(set, 0); at >= 0; at = roaring_next(set, at + 1))
		printf("%lld ", (long long) at);
	printf("\n");
	for (int i = 0; i < document_length(probes); i++)
	{
		if (roaring_contains(set, number_at(probes, i)))
			printf("%lld ", (long long) number_at(probes, i));
	}
	printf("\n");
}

int
main(void)
{
	json_object *job = read_document();
	json_object *added = document_array(job, "add");
	UrsaBytes text = bytes_of_text(document_string(job, "bitmap"));
	TestAllocator memory;
	UrsaStatus status;
	RoaringSet set;
	RoaringSet other;
	ByteBuffer bytes;
	bool ok;

	test_allocator_init(&memory, 64 << 20);
	roaring_init(&set, &memory.allocator);
	roaring_init(&other, &memory.allocator);
	buffer_init(&bytes, &memory.allocator);
	ok = buffer_reserve(&bytes, text.size) &&
		 literal_base64(text, bytes.data, &bytes.size) == LITERAL_OK &&
		 roaring_deserialize(&other, buffer_bytes(&bytes), &status);
	for (int i = 0; ok && i < document_length(added); i++)
		ok = roaring_add(&set, number_at(added, i));
	ok = ok && roaring_union(&set, &other);
	if (ok)
		print_set(&set, document_array(job, "probe"), &bytes);
	roaring_reset(&set);
	roaring_reset(&other);
	buffer_reset(&bytes);
	json_object_put(job);
	return !ok || memory.allocator.used != 0;
}
