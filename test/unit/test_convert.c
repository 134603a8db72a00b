/*
 * test_convert.c
 *	  Which stored values survive a change of type.
 */
#include "base/memory.h"
#include "format/builder.h"
#include "format/convert.h"
#include "format/schema.h"
#include "format/value.h"
#include "support/harness.h"

static TestAllocator memory;
static UrsaStatus status;

typedef struct Column
{
	UrsaField leaf;
	UrsaField wrapper;
	struct ArrowArray rows;
} Column;

static void
column_init(Column *column, const char *type)
{
	*column = (Column){.leaf = {.name = "v"}};
	column->wrapper = (UrsaField){
		.name = "", .type = URSA_TYPE_STRUCT, .child_count = 1, .children = &column->leaf};
	assert_true(field_parse_type(type, &column->leaf));
}

/* Makes a null and a text. */
static void
column_of_text(Column *column, const char *text)
{
	BatchBuilder *builder;
	UrsaBatch batch;

	column_init(column, "string");
	builder = builder_create(&memory.allocator, &column->wrapper, &status);
	builder_end_row(builder);
	assert_true(column_put_bytes(builder->root.children, 1, bytes_of_text(text)));
	builder_end_row(builder);
	assert_ok(builder_finish(builder, &batch, &status), status);
	column->rows = batch.rows;
	builder_destroy(builder);
}

/* Takes a text through two types and back.  "expected" is NULL if the second must refuse it. */
static void
check(const char *text, const char *first, const char *second, const char *expected)
{
	const char *types[] = {first, second, "string"};
	Column columns[4];
	int made = 1;
	ValueScratch scratch;

	column_of_text(&columns[0], text);
	for (; made < 4; made++)
	{
		const Column *from = &columns[made - 1];
		Column *to = &columns[made];

		column_init(to, types[made - 1]);
		if (!convert_array(&memory.allocator, &(Conversion){"v", &from->leaf, &to->leaf, -1},
						   &to->wrapper, from->rows.children[0], &to->rows, &status))
			break;
	}
	if (made != (expected != NULL ? 4 : 2))
		fail_msg("%s as %s to %s: %s", text, first, second,
				 made == 4 ? "accepted" : status.message);
	if (expected == NULL)
		assert_string_equal(status.sqlstate, URSA_SQLSTATE_INEXACT);
	else
	{
		UrsaBytes value = value_at(&columns[3].leaf, columns[3].rows.children[0], 1, &scratch);

		assert_int_equal(value.size, strlen(expected));
		assert_memory_equal(value.data, expected, value.size);
		assert_true(array_is_null(columns[3].rows.children[0], 0));
	}
	while (made-- > 0)
		columns[made].rows.release(&columns[made].rows);
	assert_int_equal(memory.allocator.used, 0);
}

static void
a_value_is_kept_exactly_or_refused(void **state)
{
	static const char *const cases[][4] = {
		{"9007199254740992", "long", "double", "9007199254740992.0"},
		{"9007199254740993", "long", "double", NULL},
		{"9223372036854775807", "long", "double", NULL},
		{"-9223372036854775808", "long", "decimal(19,0)", "-9223372036854775808"},
		{"2147483648", "long", "int", NULL},
		{"-2147483648", "long", "int", "-2147483648"},
		{"16777217", "long", "float", NULL},
		{"2", "double", "long", "2"},
		{"1.5", "double", "long", NULL},
		{"1e+300", "double", "float", NULL},
		{"0.1", "double", "decimal(4,2)", "0.10"},
		{"0.125", "double", "decimal(4,2)", NULL},
		{"NaN", "double", "long", NULL},
		{"NaN", "double", "float", "NaN"},
		{"12.30", "decimal(6,2)", "decimal(3,1)", "12.3"},
		{"1.00000000000000000001", "decimal(30,20)", "double", NULL},
		{"abc", "string", "double", NULL},
		{"1.5x", "string", "double", NULL},
		{"", "string", "double", NULL},
		{"true", "string", "boolean", "true"},
		{"1", "long", "boolean", NULL},
		{"1700000000", "long", "timestamptz", NULL},
		{"2024-01-01", "date", "timestamptz", "2024-01-01T00:00:00.000000Z"},
		{"2024-01-01T01:00:00Z", "timestamptz", "date", NULL},
		{"aGk=", "string", "binary", "aGk="},
		{"1234", "long", "binary", NULL},
		{"a\"b", "string", "string", "a\"b"},
	};

	test_allocator_init(&memory, 1 << 24);
	for (size_t i = 0; i < URSA_LENGTH_OF(cases); i++)
		check(cases[i][0], cases[i][1], cases[i][2], cases[i][3]);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {cmocka_unit_test(a_value_is_kept_exactly_or_refused)};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
