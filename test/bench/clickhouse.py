"""The row that delivers the events to ClickHouse."""

import pyarrow

from bench import drain
from bench.meters import MB, server_usage
from bench.row import Figures, Row, Target
from bench.workbench import Workbench
from harness import Stream
from servers import clickhouse


def to_clickhouse(bench: Workbench) -> Figures:
    with clickhouse.run() as server, bench.paused_stream() as stream:

        def read(stream: Stream, _where: str | None) -> pyarrow.Table:
            columns = "* EXCEPT '^_ursa_' REPLACE (toString(event_id) AS event_id)"
            query = f"SELECT {columns} FROM {stream.status()['table_location']}"
            result = clickhouse.query(server.connection, query, default_format="ArrowStream")
            return pyarrow.ipc.open_stream(result).read_all()

        db = stream.db
        db.call("register_catalog", "target", "CLICKHOUSE", server.connection, {}, True)
        db.reader = read
        stream.call("append_file", str(bench.events))
        db.sql("CHECKPOINT")
        with server_usage(bench.cluster) as usage:
            stream.call("resume")
            stream.flush("1 hour")
        bench.verify(stream)
        limit = db.value("SELECT pg_size_bytes(current_setting('ursa_mat.worker_memory'))")
        return {
            "server CPU (s)": usage.cpu_seconds,
            "elapsed (s)": usage.seconds,
            "sent (MB)": sum(commit["bytes_committed"] for commit in stream.commits()) / MB,
            "worker's peak (MB)": usage.worker_peak_bytes / MB,
            "worker_memory (MB)": limit / MB,
        }


def against_iceberg(bench: Workbench) -> Figures:
    return to_clickhouse(bench) | {"CPU for Iceberg (s)": drain.drain(bench)["server CPU (s)"]}


ROWS = [
    Row(
        "clickhouse",
        "log to ClickHouse, whose own CPU is not counted, against a local Iceberg table",
        against_iceberg,
        [Target("server CPU (s)", "at most", 1, "CPU for Iceberg (s)"), drain.WITHIN_WORKER_MEMORY],
    )
]
