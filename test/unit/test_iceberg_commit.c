/*
 * test_iceberg_commit.c
 *	  Commits to the built-in catalog: conflicts, crashes and tables that others have changed.
 */
#include "support/iceberg_rig.h"

#include <stdio.h>
#include <string.h>

static void
assert_hint(const Rig *rig, const char *expected)
{
	FILE *file = fopen(rig_path(rig, "metadata/version-hint.text"), "r");
	char text[16] = "";

	if (file != NULL)
	{
		assert_non_null(fgets(text, sizeof(text), file));
		fclose(file);
	}
	assert_string_equal(text, expected);
}

static void
assert_found(RigStream *stream, UrsaTableHistory history, int64_t next_offset)
{
	assert_ok(rig_recover(stream, false), stream->status);
	assert_int_equal(stream->state.history, history);
	assert_int_equal(rig_marker(stream, 0), next_offset);
}

/* Prepares an attempt, lets another stream commit first, and tries again after the conflict. */
static UrsaCommitOutcome
race(Rig *rig, const char *before, const char *ours, const char *theirs)
{
	RigStream stream;
	RigStream other;
	UrsaCommitOutcome outcome;

	rig_stream(rig, &stream, 1);
	rig_stream(rig, &other, 2);
	if (before != NULL)
		rig_append(&other, before, 1);
	assert_ok(rig_recover(&stream, false) && rig_prepare(&stream, ours, 3), stream.status);
	rig_append(&other, theirs, 1);
	assert_int_equal(rig_commit(&stream), URSA_COMMIT_CONFLICT);
	assert_found(&stream, URSA_HISTORY_INTACT, -1);

	outcome = rig_commit(&stream);
	if (outcome != URSA_COMMIT_DONE)
		assert_string_equal(stream.status.sqlstate, URSA_SQLSTATE_STALE);
	assert_found(&other, URSA_HISTORY_INTACT, before != NULL ? 2 : 1);
	rig_close(&stream);
	rig_close(&other);
	return outcome;
}

static void
markers_come_back_after_a_restart(void **state)
{
	RigStream stream;

	rig_stream(*state, &stream, 1);
	assert_found(&stream, URSA_HISTORY_INTACT, -1);
	assert_null(stream.state.table_id);
	rig_append(&stream, "id:long", 5);
	stream.lane = URSA_REPLAY_LANE;
	rig_append(&stream, "", 2);
	stream.lane = 7;
	rig_append(&stream, "", 1);
	rig_close(&stream);

	assert_found(&stream, URSA_HISTORY_INTACT, 5);
	assert_int_equal(stream.state.marker_count, 3);
	assert_int_equal(rig_marker(&stream, URSA_REPLAY_LANE), 2);
	assert_int_equal(stream.state.markers[0].epoch, 1);
	assert_string_equal(stream.state.markers[0].attempt_id, stream.attempt.id);
	assert_string_equal(rig_lookup(*state, "/snapshots/2/summary/total-records"), "8");
	assert_hint(*state, "3");
	rig_close(&stream);
}

static void
an_attempt_without_rows_or_columns_commits_its_markers(void **state)
{
	UrsaPartitionBy by = {"at", URSA_DAY, NULL};
	RigStream stream;

	rig_stream(*state, &stream, 1);
	stream.policy = (UrsaPolicy){.partition_by = &by, .partition_by_count = 1};
	rig_append(&stream, "", 0);
	assert_found(&stream, URSA_HISTORY_INTACT, 1);
	assert_string_equal(rig_lookup(*state, "/snapshots/0/summary/total-data-files"), "0");

	rig_append(&stream, "at:timestamptz", 1);
	assert_string_equal(rig_lookup(*state, "/default-spec-id"), "1");
	rig_close(&stream);
}

static void
a_conflict_reuses_the_data_files_and_leaves_nothing_over(void **state)
{
	assert_int_equal(race(*state, "id:long", "", ""), URSA_COMMIT_DONE);
	assert_string_equal(rig_lookup(*state, "/snapshots/2/summary/total-records"), "5");
	assert_int_equal(rig_count_files(*state, "data/*"), 3);
	assert_int_equal(rig_count_files(*state, "metadata/*.avro"), 6);
}

static void
two_streams_may_create_the_same_table_at_once(void **state)
{
	assert_int_equal(race(*state, NULL, "id:long more:string", "id:long"), URSA_COMMIT_DONE);
	assert_string_equal(rig_lookup(*state, "/last-column-id"), "2");
}

static void
files_outlive_another_writers_new_and_wider_columns(void **state)
{
	assert_int_equal(race(*state, "a:int b:int", "b:long", "a:long c:date"), URSA_COMMIT_DONE);
	assert_string_equal(rig_lookup(*state, "/schemas/2/fields/0/type"), "long");
	assert_string_equal(rig_lookup(*state, "/schemas/2/fields/1/type"), "long");
	assert_string_equal(rig_lookup(*state, "/schemas/2/fields/2/name"), "c");
}

static void
files_are_stale_once_their_field_id_means_another_column(void **state)
{
	assert_int_equal(race(*state, "id:long", "a:long", "b:long"), URSA_COMMIT_FAILED);
	assert_int_equal(rig_count_files(*state, "data/*"), 2);
}

static void
files_are_stale_once_their_new_column_has_another_type(void **state)
{
	assert_int_equal(race(*state, NULL, "a:long", "a:double"), URSA_COMMIT_FAILED);
}

static void
an_old_worker_cannot_commit_after_its_successor(void **state)
{
	RigStream old;
	RigStream successor;

	rig_stream(*state, &old, 1);
	rig_stream(*state, &successor, 1);
	rig_append(&old, "id:long", 1);
	assert_ok(rig_recover(&old, false) && rig_prepare(&old, "", 3), old.status);
	rig_append(&successor, "", 5);
	assert_int_equal(rig_commit(&old), URSA_COMMIT_CONFLICT);
	assert_found(&old, URSA_HISTORY_INTACT, 6);
	rig_close(&old);
	rig_close(&successor);
	assert_int_equal(rig_count_files(*state, "data/*"), 2);
}

/* Leaves a version that the pointer does not name yet. */
static void
crash_before_the_swap(Rig *rig)
{
	RigStream stream;

	rig_stream(rig, &stream, 1);
	assert_ok(rig_recover(&stream, false) && rig_prepare(&stream, "id:long", 4), stream.status);
	rig->fail_swap = true;
	assert_int_equal(rig_commit(&stream), URSA_COMMIT_UNKNOWN);
	rig->fail_swap = false;
	rig_close(&stream);
}

static void
any_stream_rolls_a_prepared_version_forward(void **state)
{
	RigStream stream;

	for (int number = 1; number <= 2; number++)
	{
		crash_before_the_swap(*state);
		rig_stream(*state, &stream, number);
		assert_found(&stream, URSA_HISTORY_INTACT, number == 1 ? 4 : -1);
		assert_hint(*state, number == 1 ? "1" : "2");
		assert_int_equal(rig_count_files(*state, "data/*"), number);
		rig_close(&stream);
	}
}

static void
finish_the_commit(Rig *rig)
{
	snprintf(rig->pointer, sizeof(rig->pointer), "file://%s/shop/orders/metadata/v1.metadata.json",
			 rig->warehouse);
	rig->prepared[0] = '\0';
}

static void
a_version_whose_writer_just_finished_is_not_foreign(void **state)
{
	Rig *rig = *state;
	RigStream stream;

	crash_before_the_swap(rig);
	rig->on_is_prepared = finish_the_commit;
	rig_stream(rig, &stream, 1);
	assert_found(&stream, URSA_HISTORY_INTACT, 4);
	rig_close(&stream);
}

/* Restores the pointer as it was after some of five commits. */
static void
check_restore(Rig *rig, int commits_in_backup, UrsaMap properties)
{
	char backup[PATH_MAX] = "";
	RigStream stream;

	rig_stream(rig, &stream, 1);
	stream.policy.table_properties = properties;
	for (int i = 1; i <= 5; i++)
	{
		rig_append(&stream, "id:long", 1);
		if (i == commits_in_backup)
			memcpy(backup, rig->pointer, sizeof(backup));
	}
	memcpy(rig->pointer, backup, sizeof(backup));

	assert_found(&stream, URSA_HISTORY_FOREIGN, 5);
	assert_string_equal(rig->pointer, backup);
	assert_ok(rig_prepare(&stream, "", 1), stream.status);
	assert_int_equal(rig_commit(&stream), URSA_COMMIT_CONFLICT);
	stream.sink->abort(stream.sink);

	assert_ok(rig_recover(&stream, true), stream.status);
	assert_found(&stream, URSA_HISTORY_INTACT, 5);
	rig_append(&stream, "", 1);
	assert_hint(rig, "6");
	rig_close(&stream);
}

static void
a_restored_backup_finds_foreign_versions_until_it_adopts_them(void **state)
{
	check_restore(*state, 2, (UrsaMap){0});
}

static void
another_databases_table_is_foreign_until_adopted(void **state)
{
	check_restore(*state, 0, (UrsaMap){0});
}

static void
foreign_versions_are_found_after_old_ones_are_deleted(void **state)
{
	static const UrsaPair properties[] = {
		{"write.metadata.delete-after-commit.enabled", "true"},
		{"write.metadata.previous-versions-max", "1"},
	};

	check_restore(*state, 2, (UrsaMap){properties, 2});
	assert_int_equal(rig_count_files(*state, "metadata/v*.json"), 2);
	assert_string_equal(rig_lookup(*state, "/metadata-log/1"), "missing");
}

static void
a_removed_table_is_no_table_and_can_be_made_anew(void **state)
{
	char first_id[URSA_UUID_SIZE];
	RigStream stream;
	RigStream other;

	rig_stream(*state, &stream, 1);
	rig_stream(*state, &other, 2);
	rig_append(&stream, "id:long", 1);
	snprintf(first_id, sizeof(first_id), "%s", stream.result.table_id);
	assert_ok(rig_recover(&stream, false) && rig_prepare(&stream, "", 1), stream.status);

	/* The new table's first version has the name of the one that the stream holds. */
	rig_remove_tree(rig_path(*state, ""));
	assert_found(&other, URSA_HISTORY_INTACT, -1);
	assert_null(other.state.table_id);
	rig_append(&other, "id:long", 1);

	assert_int_equal(rig_commit(&stream), URSA_COMMIT_CONFLICT);
	assert_found(&stream, URSA_HISTORY_INTACT, -1);
	assert_string_not_equal(stream.state.table_id, first_id);
	assert_int_equal(rig_commit(&stream), URSA_COMMIT_FAILED);
	assert_string_equal(stream.status.sqlstate, URSA_SQLSTATE_STALE);
	rig_close(&stream);
	rig_close(&other);
}

static void
a_missing_hint_is_mended(void **state)
{
	RigStream stream;

	rig_stream(*state, &stream, 1);
	rig_append(&stream, "id:long", 1);
	rig_close(&stream);
	assert_int_equal(remove(rig_path(*state, "metadata/version-hint.text")), 0);
	assert_found(&stream, URSA_HISTORY_INTACT, 1);
	assert_hint(*state, "1");
	rig_close(&stream);
}

static void
discard_removes_one_attempts_files_and_no_others(void **state)
{
	RigStream crashed;
	RigStream stream;

	rig_stream(*state, &crashed, 1);
	rig_stream(*state, &stream, 1);
	assert_ok(rig_recover(&crashed, false) && rig_prepare(&crashed, "id:long", 1), crashed.status);
	rig_append(&stream, "id:long", 1);
	assert_int_equal(rig_commit(&crashed), URSA_COMMIT_CONFLICT);
	rig_close(&crashed);
	assert_int_equal(rig_count_files(*state, "*/00000001-*"), 3);

	assert_ok(stream.sink->discard(stream.sink, crashed.attempt.id, &stream.status), stream.status);
	assert_int_equal(rig_count_files(*state, "*/00000001-*"), 0);
	assert_int_equal(rig_count_files(*state, "*/00000002-*"), 3);
	rig_close(&stream);
}

/* Makes main a snapshot by another engine, after commits of ours with sequence numbers 1 and 2. */
static void
put_foreign_snapshot(Rig *rig, int sequence_number, const char *members)
{
	char json[256];

	snprintf(json, sizeof(json),
			 "{'snapshot-id':99,'sequence-number':%d,'timestamp-ms':%s,"
			 "'manifest-list':'m',%s}",
			 sequence_number, rig_lookup(rig, "/last-updated-ms"), members);
	rig_edit(rig, "/snapshots/-", json);
	rig_edit(rig, "/refs/main/snapshot-id", "99");
}

static void
markers_outlive_compaction_and_expiry_but_not_a_replace(void **state)
{
	static const struct
	{
		int sequence_number;
		const char *members;
		UrsaTableHistory history;
	} cases[] = {
		{9, "'parent-snapshot-id':98", URSA_HISTORY_INTACT},
		{3, "'summary':{'deleted-data-files':'2'}", URSA_HISTORY_INTACT},
		{3, "'summary':{'added-data-files':'1','total-data-files':'3'}", URSA_HISTORY_INTACT},
		{3, "'summary':{'added-data-files':'1','total-data-files':'1'}", URSA_HISTORY_ROLLED_BACK},
		{3, "'parent-snapshot-id':98", URSA_HISTORY_ROLLED_BACK},
		{9, "'parent-snapshot-id':99", URSA_HISTORY_INTACT},
	};
	RigStream stream;

	rig_stream(*state, &stream, 1);
	rig_append(&stream, "id:long", 1);
	rig_append(&stream, "", 1);
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++)
	{
		rig_edit(*state, "/snapshots", "[]");
		put_foreign_snapshot(*state, cases[i].sequence_number, cases[i].members);
		assert_found(&stream, cases[i].history, cases[i].history == URSA_HISTORY_INTACT ? 2 : -1);
	}
	rig_close(&stream);
}

static void
a_rollback_leaves_the_markers_of_the_snapshot_it_returns_to(void **state)
{
	char parent[64];
	RigStream stream;

	rig_stream(*state, &stream, 1);
	rig_append(&stream, "id:long", 3);
	rig_append(&stream, "", 4);
	snprintf(parent, sizeof(parent), "'parent-snapshot-id':%s",
			 rig_lookup(*state, "/snapshots/0/snapshot-id"));
	put_foreign_snapshot(*state, 3, parent);
	assert_found(&stream, URSA_HISTORY_ROLLED_BACK, 3);

	rig_edit(*state, "/refs/main/snapshot-id", strchr(parent, ':') + 1);
	assert_found(&stream, URSA_HISTORY_ROLLED_BACK, 3);
	stream.lane = 1;
	rig_append(&stream, "", 1);
	assert_found(&stream, URSA_HISTORY_INTACT, 3);
	assert_string_equal(rig_lookup(*state, "/snapshots/3/summary/total-records"), "4");
	rig_close(&stream);
}

static void
summaries_stand_in_for_a_removed_property(void **state)
{
	RigStream stream;

	rig_stream(*state, &stream, 1);
	rig_append(&stream, "id:long", 3);
	rig_edit(*state, "/properties", "{}");
	assert_found(&stream, URSA_HISTORY_INTACT, 3);
	rig_close(&stream);
}

/* One attempt by a new sink, and what the service does if its outcome is unknown. */
static bool
try_append(RigStream *stream, const char *columns)
{
	UrsaCommitOutcome outcome = URSA_COMMIT_FAILED;

	if (rig_recover(stream, false) && rig_prepare(stream, columns, 2))
		outcome = rig_commit(stream);
	rig_close(stream);
	if (outcome == URSA_COMMIT_UNKNOWN)
	{
		assert_ok(rig_recover(stream, false), stream->status);
		if (rig_marker(stream, 0) != stream->task.end)
			assert_true(stream->sink->discard(stream->sink, stream->attempt.id, &stream->status));
		rig_close(stream);
	}
	return outcome == URSA_COMMIT_DONE;
}

static void
running_out_of_memory_anywhere_loses_and_leaks_nothing(void **state)
{
	Rig *rig = *state;
	UrsaPartitionBy by = {"id", URSA_BUCKET, "1"};
	UrsaSortBy order = {"id", true, false};
	RigStream stream;

	rig_stream(rig, &stream, 1);
	stream.policy = (UrsaPolicy){
		.partition_by = &by, .partition_by_count = 1, .sort_by = &order, .sort_by_count = 1};
	for (int round = 0; round < 2; round++)
	{
		long fail_at = 0;

		do
		{
			/* In the first round every attempt makes the table. */
			if (round == 0)
				rig_remove_tree(rig_path(rig, ""));
			rig->memory.calls = 0;
			rig->memory.fail_at = ++fail_at;
			if (!try_append(&stream, round == 0 ? "id:int" : "id:long name:string"))
				assert_string_equal(stream.status.sqlstate, "53200");
			assert_int_equal(rig->memory.allocator.used, 0);
		} while (rig->memory.calls >= fail_at);
	}
	rig->memory.fail_at = 0;
	assert_ok(rig_recover(&stream, false), stream.status);
	assert_int_equal(stream.state.history, URSA_HISTORY_INTACT);
	assert_int_equal(rig_count_files(rig, "data/*") * 2, rig_marker(&stream, 0));
	assert_int_equal(rig_count_files(rig, "metadata/v*.json") * 2, rig_marker(&stream, 0));
	rig_close(&stream);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(markers_come_back_after_a_restart),
		RIG_TEST(an_attempt_without_rows_or_columns_commits_its_markers),
		RIG_TEST(a_conflict_reuses_the_data_files_and_leaves_nothing_over),
		RIG_TEST(two_streams_may_create_the_same_table_at_once),
		RIG_TEST(files_outlive_another_writers_new_and_wider_columns),
		RIG_TEST(files_are_stale_once_their_field_id_means_another_column),
		RIG_TEST(files_are_stale_once_their_new_column_has_another_type),
		RIG_TEST(an_old_worker_cannot_commit_after_its_successor),
		RIG_TEST(any_stream_rolls_a_prepared_version_forward),
		RIG_TEST(a_version_whose_writer_just_finished_is_not_foreign),
		RIG_TEST(a_restored_backup_finds_foreign_versions_until_it_adopts_them),
		RIG_TEST(another_databases_table_is_foreign_until_adopted),
		RIG_TEST(foreign_versions_are_found_after_old_ones_are_deleted),
		RIG_TEST(a_removed_table_is_no_table_and_can_be_made_anew),
		RIG_TEST(a_missing_hint_is_mended),
		RIG_TEST(discard_removes_one_attempts_files_and_no_others),
		RIG_TEST(markers_outlive_compaction_and_expiry_but_not_a_replace),
		RIG_TEST(a_rollback_leaves_the_markers_of_the_snapshot_it_returns_to),
		RIG_TEST(summaries_stand_in_for_a_removed_property),
		RIG_TEST(running_out_of_memory_anywhere_loses_and_leaks_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
