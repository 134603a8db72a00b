/*
 * test_evolution.c
 *	  The differences between two schemas, and the gate.
 */
#include "support/encoding.h"

#include <stdio.h>

#include "serde/evolution.h"

#define TEXT_SIZE 1000

static bool
note_change(void *context, const UrsaSchemaChange *change, UrsaStatus *status)
{
	char *text = context;
	size_t size = strlen(text);

	snprintf(text + size, TEXT_SIZE - size, "%s %s %s>%s; ", ursa_evolution_name(change->kind),
			 change->column, change->old_type ? change->old_type : "",
			 change->new_type ? change->new_type : "");
	return true;
}

/* Tries a failure of each allocation on the way. */
static void
expect_diff(const UrsaField *from, const UrsaField *to, const char *changes)
{
	char text[TEXT_SIZE];
	TestAllocator test;
	UrsaStatus status;
	bool ok = false;

	for (long fail_at = 1; !ok; fail_at++)
	{
		test_allocator_init(&test, 1 << 20);
		test.fail_at = fail_at;
		text[0] = '\0';
		ok = evolution_manager.diff(&test.allocator, from, to, note_change, text, &status);
		assert_int_equal(test.allocator.used, 0);
	}
	assert_string_equal(text, changes);
}

static void
without_a_table_every_column_is_new(void **state)
{
	const UrsaField *schema = SCHEMA(FIELD("a", INT, .required = true),
									 FIELD("o", STRUCT, FIELDS(FIELD("x", INT, .id = 0))));

	expect_diff(NULL, schema, "addColumn a >int; addNullableColumn o >struct; ");
	expect_diff(schema, schema, "");
}

static void
columns_are_paired_by_id_and_then_by_name(void **state)
{
	const UrsaField *from =
		SCHEMA(FIELD("a", INT, .id = 1), FIELD("b", INT, .id = 2), FIELD("c", INT, .id = 3));

	expect_diff(from,
				SCHEMA(FIELD("z", INT, .id = 1), FIELD("a", INT, .id = 0), FIELD("b", INT, .id = 0),
					   FIELD("c", INT, .id = 9)),
				"dropColumn c int>; renameColumn z int>int; addNullableColumn a >int; "
				"addNullableColumn c >int; ");
	expect_diff(
		from, SCHEMA(FIELD("a", INT, .id = 1), FIELD("c", INT, .id = 3), FIELD("b", INT, .id = 2)),
		"reorderColumns b int>int; ");
}

static void
changes_are_found_at_any_depth(void **state)
{
	const UrsaField *from =
		SCHEMA(FIELD("l", LIST,
					 FIELDS(FIELD("element", STRUCT,
								  FIELDS(FIELD("n", INT, .required = true),
										 FIELD("d", DECIMAL, .precision = 5))))));
	const UrsaField *to =
		SCHEMA(FIELD("l", LIST,
					 FIELDS(FIELD("element", STRUCT,
								  FIELDS(FIELD("n", LONG, .id = 0),
										 FIELD("d", DECIMAL, .precision = 6, .scale = 1))))));

	expect_diff(
		from, to,
		"nullabilityRelax l.element.n int>long; widenType l.element.n int>long; rewriteType "
		"l.element.d decimal(5,0)>decimal(6,1); ");
	expect_diff(to, from,
				"nullabilityTighten l.element.n long>int; rewriteType l.element.n long>int; "
				"rewriteType l.element.d decimal(6,1)>decimal(5,0); ");
}

static void
the_gate_names_the_column_and_the_flag(void **state)
{
	UrsaSchemaChange change = {URSA_WIDEN_TYPE, "a.b", "int", "long"};
	UrsaStatus status;

	assert_true(evolution_manager.permit(&change, URSA_WIDEN_TYPE, &status));
	assert_false(evolution_manager.permit(&change, ~URSA_WIDEN_TYPE, &status));
	assert_int_equal(status.failure, URSA_BAD_RECORD);
	assert_contains(status.message, "\"a.b\" needs the schema change widenType");
	assert_contains(status.hint, "evolution.widenType");
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(without_a_table_every_column_is_new),
		cmocka_unit_test(columns_are_paired_by_id_and_then_by_name),
		cmocka_unit_test(changes_are_found_at_any_depth),
		cmocka_unit_test(the_gate_names_the_column_and_the_flag),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
