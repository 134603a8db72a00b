"""The row that makes thousands of small commits to an Iceberg table, with default settings."""

import time
from itertools import islice
from pathlib import Path
from statistics import mean

import pyarrow.parquet

from bench import events
from bench.meters import MB
from bench.row import Figures, Limit, Row, Target
from bench.workbench import Workbench
from harness import Stream, duckdb_connection

EVENTS_PER_COMMIT = 200
SCANS = 7


def commit_all(stream: Stream, source: Path) -> list[float]:
    """Returns the seconds that each commit took, with any maintenance that it had to wait for."""
    seconds = []
    with source.open("rb") as lines:
        while batch := [line.rstrip() for line in islice(lines, EVENTS_PER_COMMIT)]:
            began = time.perf_counter()
            stream.append(*batch)
            stream.flush()
            seconds.append(time.perf_counter() - began)
    return seconds


def least_scan_ms(function: str, location: str, *extensions: str) -> float:
    """The least CPU time in which DuckDB plans a scan and reads every column."""
    columns = ", ".join(events.DUCKDB_COLUMNS)
    times = []
    with duckdb_connection(*extensions) as connection:
        for _ in range(SCANS):
            began = time.process_time()
            connection.execute(f"SELECT sum(hash({columns})) FROM {function}(?)", [location])
            connection.fetchall()
            times.append(time.process_time() - began)
    return 1000 * min(times)


def scan_ms(stream: Stream) -> float:
    return least_scan_ms("iceberg_scan", stream.status()["metadata_location"], "avro", "iceberg")


def total_mb(paths: list[Path]) -> float:
    return sum(path.stat().st_size for path in paths) / MB


def local(uri: str) -> Path:
    return Path(uri.removeprefix("file://"))


def many_commits(bench: Workbench) -> Figures:
    with bench.paused_stream() as stream:
        stream.call("resume")
        seconds = commit_all(stream, bench.events)
        stream.call("pause")
        bench.verify(stream)

        table = stream.table()
        snapshot = table.current_snapshot()
        assert snapshot is not None
        manifests = [local(each.manifest_path) for each in snapshot.manifests(table.io)]
        current = [local(table.metadata_location), local(snapshot.manifest_list), *manifests]
        # Dead files stay for hours, so these are all that were ever written.
        written = list(local(table.location()).glob("data/*.parquet"))
        rows = sum(pyarrow.parquet.read_metadata(path).num_rows for path in written)
        return {
            "commits": len(seconds),
            "first hundred (ms each)": 1000 * mean(seconds[:100]),
            "last hundred (ms each)": 1000 * mean(seconds[-100:]),
            "current metadata (MB)": total_mb(current),
            "all metadata on disk (MB)": total_mb(list(current[0].parent.iterdir())),
            "live data files": len(list(table.scan().plan_files())),
            "writes of each row": rows / bench.event_count,
            "data ever written (MB)": total_mb(written),
            "scan (ms)": scan_ms(stream),
        }


def one_commit(bench: Workbench) -> Figures:
    with bench.paused_stream() as stream:
        stream.call("append_file", str(bench.events))
        stream.call("resume")
        stream.flush("1 hour")
        files = [local(task.file.file_path) for task in stream.table().scan().plan_files()]
        return {"data written at once (MB)": total_mb(files), "scan of that (ms)": scan_ms(stream)}


def growth(bench: Workbench) -> Figures:
    return many_commits(bench) | one_commit(bench)


ROWS = [
    Row(
        "growth",
        f"commits of {EVENTS_PER_COMMIT} events each to an Iceberg table, against one of them all",
        growth,
        [
            Target("last hundred (ms each)", "at most", 2, "first hundred (ms each)"),
            Limit("current metadata (MB)", 1),
            Limit("live data files", 50),
            Target("scan (ms)", "at most", 1.5, "scan of that (ms)"),
        ],
    )
]
