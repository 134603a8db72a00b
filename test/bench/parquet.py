"""The row that reads a Parquet file of the events, against pyarrow on one thread."""

import resource
import subprocess
import time

import pyarrow.parquet as pq

from bench import events
from bench.meters import MB
from bench.row import Figures, Row, Target
from bench.workbench import Workbench
from harness import duckdb_connection
from harness.project import ROOT, make

PROGRAM = "build/bench/read_parquet"


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def read_against_pyarrow(bench: Workbench) -> Figures:
    make(PROGRAM)
    path = bench.cluster.directory / "events.parquet"
    with duckdb_connection() as connection:
        table = connection.sql(f"FROM {events.duckdb_scan(bench.events)}").to_arrow_table()
    pq.write_table(table, path, compression="zstd")

    began = children_cpu_seconds()
    command = [str(each) for each in (ROOT / PROGRAM, path.parent, path, path.stat().st_size)]
    rows, peak = map(int, subprocess.check_output(command).split())
    ours = children_cpu_seconds() - began

    began = time.process_time()
    their_rows = sum(map(len, pq.ParquetFile(path).iter_batches(use_threads=False)))
    theirs = time.process_time() - began
    path.unlink()
    if not rows == their_rows == bench.event_count:
        raise RuntimeError(f"we read {rows} and pyarrow {their_rows} of {bench.event_count} rows")
    return {"CPU (s)": ours, "pyarrow's CPU (s)": theirs, "peak memory (MB)": peak / MB}


TARGETS = [Target("CPU (s)", "at most", 1, "pyarrow's CPU (s)")]

ROWS = [Row("parquet", "reading a Parquet file, against pyarrow", read_against_pyarrow, TARGETS)]
