"""The row that applies scattered updates to keyed tables of two sizes."""

import shutil
import time

import pyarrow
from deltalake import DeltaTable, write_deltalake

from bench.meters import server_usage
from bench.row import Figures, Row, Target
from bench.workbench import Workbench
from harness import Database, Stream, duckdb_connection

STRIDE = 7_654_321
"""A prime, so that its multiples visit every part of a table and no key twice."""

# PostgreSQL and DuckDB both understand this.
SELECT_ROWS = """
    SELECT id, {version}::bigint AS version, id * 31 % 50000 AS customer,
           'status-' || (id + {version}) % 7 AS status,
           left(md5((id + {version})::text), 12) AS note
    FROM (SELECT n * {stride} % {size} AS id
          FROM generate_series(0::bigint, {count} - 1) AS t(n)) ids"""


def select_rows(size: int, updates: int | None = None) -> str:
    """A table's first rows, or some updates to them."""
    if updates is None:
        return SELECT_ROWS.format(version=0, stride=1, size=size, count=size)
    return SELECT_ROWS.format(version=1, stride=STRIDE, size=size, count=updates)


def arrow_rows(query: str) -> pyarrow.Table:
    with duckdb_connection() as connection:
        return connection.execute(query).fetch_arrow_table()


def append(stream: Stream, query: str) -> None:
    stream.db.sql(
        f"SELECT count(ursa_mat.append('shop', 'events', row_to_json(r))) FROM ({query}) r"
    )


def verify(found: pyarrow.Table, size: int, updates: int) -> None:
    checksum = "SELECT count(*), sum(hash(id, version, customer, status, note)) FROM {}"
    changed = select_rows(size, updates)
    expected = f"""((FROM ({select_rows(size)}) ANTI JOIN ({changed}) USING (id))
                    UNION ALL ({changed}))"""
    with duckdb_connection() as connection:
        connection.register("found", found)
        sums = [connection.execute(checksum.format(of)).fetchone() for of in ("found", expected)]
    if sums[0] != sums[1]:
        raise RuntimeError(f"the table's count and checksum are {sums[0]}, not {sums[1]}")


def ours(bench: Workbench, size: int, updates: int) -> float:
    db = Database(bench.cluster)
    stream = db.stream(policy={"framework": {"writeMode": "UPSERT"}, "primaryKey": ["id"]})
    append(stream, select_rows(size))
    stream.flush("1 hour")
    stream.maintain()
    stream.call("pause")
    append(stream, select_rows(size, updates))
    db.sql("CHECKPOINT")
    with server_usage(bench.cluster) as usage:
        stream.call("resume")
        stream.flush("1 hour")
    verify(stream.table().scan().to_arrow(), size, updates)
    db.drop()
    shutil.rmtree(db.warehouse)
    return usage.cpu_seconds


def delta_rs(bench: Workbench, size: int, updates: int) -> float:
    directory = bench.cluster.new_directory("delta-rs")
    write_deltalake(directory, arrow_rows(select_rows(size)))
    changes = arrow_rows(select_rows(size, updates))
    before = time.process_time()
    merge = DeltaTable(directory).merge(changes, "s.id = t.id", source_alias="s", target_alias="t")
    merge.when_matched_update_all().when_not_matched_insert_all().execute()
    cpu_seconds = time.process_time() - before
    verify(DeltaTable(directory).to_pyarrow_table(), size, updates)
    shutil.rmtree(directory)
    return cpu_seconds


def scattered_updates(bench: Workbench) -> Figures:
    small, large, updates = bench.event_count, bench.event_count * 10, bench.event_count // 10
    return {
        "small table, CPU (s)": ours(bench, small, updates),
        "large table, CPU (s)": ours(bench, large, updates),
        "delta-rs merge, CPU (s)": delta_rs(bench, large, updates),
    }


ROWS = [
    Row(
        "upsert",
        "a tenth as many updates as events, into as many rows and into ten times as many",
        scattered_updates,
        [
            Target("large table, CPU (s)", "at most", 2, "small table, CPU (s)"),
            Target("large table, CPU (s)", "at most", 0.2, "delta-rs merge, CPU (s)"),
        ],
    )
]
