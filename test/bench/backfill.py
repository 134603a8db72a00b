"""Rows that fill a new table from a stream's archive."""

from functools import partial
from pathlib import Path

from bench import events
from bench.drain import WITHIN_WORKER_MEMORY, deliver, drain
from bench.meters import MB, server_usage
from bench.row import Figures, Row, Target
from bench.workbench import Workbench


def backfill(layout: str, bench: Workbench) -> Figures:
    with bench.paused_stream() as stream:
        stream.db.call("register_catalog", "vault", "NONE", {"warehouse": str(stream.db.warehouse)})
        archive = {"catalog": "vault", "layout": layout}
        stream.call("alter_stream", {"columnTypes": events.COLUMN_TYPES, "archive": archive})
        stream.call("set_stream_policy", {"enabled": False})
        stream.call("append_file", str(bench.events))
        stream.db.sql("CHECKPOINT")
        with server_usage(bench.cluster) as archiving:
            stream.call("resume")
            stream.flush("1 hour")
        if stream.call("trim_log") != bench.event_count:
            raise RuntimeError("the log has kept some of the events")
        directory = Path(stream.view("archives")[0]["location"].removeprefix("file://"))
        size = sum(file.stat().st_size for file in directory.glob("data/*"))

        stream.call("pause")
        stream.call("set_stream_policy", {"catalogRef": "target"})
        figures = deliver(bench, stream)
    return figures | {
        "from the log, CPU (s)": drain(bench)["server CPU (s)"],
        "archiving, CPU (s)": archiving.cpu_seconds,
        "archive (MB)": size / MB,
    }


ROWS = [
    Row(
        "backfill",
        "archive of record batches to Iceberg table, against the log",
        partial(backfill, "KAFKA_BATCHED_RAW_PARQUET"),
        [Target("server CPU (s)", "at most", 1.3, "from the log, CPU (s)"), WITHIN_WORKER_MEMORY],
    ),
    Row(
        "backfill-decoded",
        "archive of decoded rows to Iceberg table, against the log",
        partial(backfill, "KAFKA_PARQUET"),
        [Target("server CPU (s)", "at most", 1.3, "from the log, CPU (s)"), WITHIN_WORKER_MEMORY],
    ),
]
