"""Rows about the scheduler: many streams, and the time until a record can be read."""

import shutil
import time
from bisect import bisect_right
from itertools import accumulate, islice
from statistics import quantiles

from bench import events
from bench.drain import drain
from bench.meters import server_usage
from bench.row import Figures, Limit, Row, Target
from bench.workbench import Workbench
from harness import Database, Stream, duckdb_connection, wait_until

STREAMS = 1000
IDLE_SECONDS = 20

INTERVAL_MS = 100
RECORDS_PER_SECOND = 20_000
RECORDS_PER_APPEND = 200
STEADY_SECONDS = 10


def verify_all(bench: Workbench, db: Database) -> None:
    """A catalog would take long over so many tables; each has one commit, so all files are live."""
    with duckdb_connection() as connection:
        rows = connection.execute(f"FROM '{db.warehouse}/*/*/data/*.parquet'").to_arrow_table()
    db.reader = lambda _stream, _where: rows
    bench.verify(Stream(db, "shop", "s0"))


def many_streams(bench: Workbench) -> Figures:
    db = Database(bench.cluster)
    policy = {"catalogRef": "lake", "framework": {"paused": True, "commit": {"intervalMs": 0}}}
    db.call("set_namespace_policy", "shop", policy)
    db.sql(
        "SELECT ursa_mat.create_stream('shop', 's' || n, %s)"
        " FROM generate_series(0, %s::int - 1) n",
        {"columnTypes": events.COLUMN_TYPES},
        STREAMS,
    )
    with bench.events.open("rb") as lines:
        for number in range(STREAMS):
            share = islice(lines, -(-bench.event_count // STREAMS))
            Stream(db, "shop", f"s{number}").append(*(line.rstrip() for line in share))
    db.sql("CHECKPOINT")

    with server_usage(bench.cluster) as busy:
        db.call(
            "set_namespace_policy", "shop", policy | {"framework": {"commit": {"intervalMs": 0}}}
        )
        for number in reversed(range(STREAMS)):
            Stream(db, "shop", f"s{number}").flush("1 hour")
    verify_all(bench, db)

    db.sql("SELECT ursa_mat.maintain(namespace, stream) FROM ursa_mat.streams")
    busy_maintenance = "SELECT count(*) FROM ursa_mat.status WHERE maintenance <> 'IDLE'"
    wait_until(lambda: not db.value(busy_maintenance), "maintenance to end", 600)
    db.sql("VACUUM ANALYZE")
    next_xid = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint"
    before = db.value(next_xid)
    with server_usage(bench.cluster) as idle:
        time.sleep(IDLE_SECONDS)
    writes = db.value(next_xid) - before
    db.drop()
    shutil.rmtree(db.warehouse)
    return {
        "elapsed (s)": busy.seconds,
        "server CPU (s)": busy.cpu_seconds,
        "one stream's elapsed (s)": drain(bench)["elapsed (s)"],
        "idle (% of a core)": 100 * idle.cpu_seconds / idle.seconds,
        "idle transactions that wrote": writes,
    }


def steady_flow(bench: Workbench) -> Figures:
    with bench.events.open("rb") as file:
        lines = list(islice(file, RECORDS_PER_SECOND * STEADY_SECONDS))
    with bench.paused_stream() as stream:
        policy = {"catalogRef": "target", "framework": {"commit": {"intervalMs": INTERVAL_MS}}}
        stream.call("set_stream_policy", policy)
        stream.call("resume")
        appended_at = []
        began = time.time()
        for start in range(0, len(lines), RECORDS_PER_APPEND):
            time.sleep(max(0, began + start / RECORDS_PER_SECOND - time.time()))
            stream.call(
                "append_lines", b"".join(lines[start : start + RECORDS_PER_APPEND]).decode()
            )
            appended_at.append(time.time())
        wait_until(lambda: stream.status()["lag_records"] == 0, "delivery")
        bench.verify(stream, bench.cluster.new_file("sent.ndjson", b"".join(lines)))

        # A commit is recorded after it is visible, so these err on the late side.
        commits = stream.commits()
        ends = list(accumulate(commit["records_committed"] for commit in commits))
        delays = [
            commits[bisect_right(ends, n * RECORDS_PER_APPEND)]["committed_at"].timestamp() - at
            for n, at in enumerate(appended_at)
        ]
    percentiles = quantiles(delays, n=100)
    return {
        "median (ms)": 1000 * percentiles[49],
        "99th percentile (ms)": 1000 * percentiles[98],
        "interval (ms)": INTERVAL_MS,
    }


ROWS = [
    Row(
        "streams",
        f"the events spread over {STREAMS:,} new tables, against one; then those streams idle",
        many_streams,
        [
            Target("one stream's elapsed (s)", "at least", 0.5, "elapsed (s)"),
            Limit("idle (% of a core)", 1),
            Limit("idle transactions that wrote", 1),
        ],
    ),
    Row(
        "latency",
        f"from an append's commit to the table's, at {RECORDS_PER_SECOND:,} records a second",
        steady_flow,
        [Target("99th percentile (ms)", "at most", 2.5, "interval (ms)")],
    ),
]
