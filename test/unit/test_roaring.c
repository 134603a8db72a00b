/*
 * test_roaring.c
 *	  Sets of row positions on damaged input, and without memory.
 *
 * The portable form itself is checked against pyroaring, in test_roaring.py.
 */
#include "base/memory.h"
#include "format/roaring.h"
#include "support/harness.h"

static TestAllocator memory;
static UrsaStatus status;

/* An array, runs, a second bucket, and if asked a bitset. */
static bool
serialize_sample(bool with_bitset, ByteBuffer *out)
{
	RoaringSet set;
	bool ok = true;

	roaring_init(&set, &memory.allocator);
	for (int64_t i = 0; ok && i < 20; i++)
		ok = roaring_add(&set, 3 * i) && roaring_add(&set, 70000 + i + i / 10) &&
			 roaring_add(&set, i << 30);
	for (int64_t i = 0; ok && with_bitset && i < 5000; i++)
		ok = roaring_add(&set, 200000 + 2 * i);
	buffer_init(out, &memory.allocator);
	roaring_serialize(&set, out);
	roaring_reset(&set);
	return ok && !out->failed;
}

/* The copy has no padding, so the sanitizer sees any read beyond it. */
static bool
parses(const uint8_t *data, size_t size)
{
	char *copy = ursa_strndup(&memory.allocator, data, size);
	int64_t count = 0;
	RoaringSet set;
	bool ok;

	roaring_init(&set, &memory.allocator);
	ok = roaring_deserialize(&set, (UrsaBytes){(uint8_t *) copy, size}, &status);
	for (int64_t at = roaring_next(&set, 0); ok && at >= 0; at = roaring_next(&set, at + 1))
		count++;
	if (ok)
		assert_int_equal(count, roaring_count(&set));
	else
		assert_string_equal(status.sqlstate, "XX001");
	roaring_reset(&set);
	ursa_free(&memory.allocator, copy);
	return ok;
}

static void
damaged_input_is_refused_or_makes_a_sound_set(void **state)
{
	ByteBuffer bytes;
	size_t refused = 0;

	test_allocator_init(&memory, 1 << 20);
	assert_true(serialize_sample(false, &bytes));
	assert_true(parses(bytes.data, bytes.size));
	assert_false(parses(bytes.data, bytes.size + 1));
	for (size_t i = 0; i < bytes.size; i++)
	{
		assert_false(parses(bytes.data, i));
		bytes.data[i] ^= 0x81;
		refused += !parses(bytes.data, bytes.size);
		bytes.data[i] ^= 0x81;
	}
	assert_true(refused > bytes.size / 3);
	buffer_reset(&bytes);
	assert_int_equal(memory.allocator.used, 0);
}

static void
any_allocation_may_fail(void **state)
{
	bool ok = false;

	test_allocator_init(&memory, 1 << 20);
	for (memory.fail_at = 1; !ok; memory.fail_at++)
	{
		RoaringSet set;
		RoaringSet other;
		ByteBuffer bytes;

		memory.calls = 0;
		roaring_init(&set, &memory.allocator);
		roaring_init(&other, &memory.allocator);
		ok = serialize_sample(true, &bytes) &&
			 roaring_deserialize(&other, buffer_bytes(&bytes), &status) && roaring_add(&set, 1) &&
			 roaring_union(&set, &other);
		assert_int_equal(ok, memory.calls < memory.fail_at);
		assert_true(!ok || roaring_count(&set) == 5060);
		roaring_reset(&set);
		roaring_reset(&other);
		buffer_reset(&bytes);
		assert_int_equal(memory.allocator.used, 0);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(damaged_input_is_refused_or_makes_a_sound_set),
		cmocka_unit_test(any_allocation_may_fail),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
