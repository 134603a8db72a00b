"""Runs the rows of the benchmark, and prints their medians and targets."""

import argparse
import os
import platform
import sys

from bench import (
    append,
    backfill,
    clickhouse,
    delta,
    drain,
    formats,
    growth,
    kafka,
    mirror,
    parquet,
    shapes,
    streams,
    unity,
    upsert,
)
from bench.row import Row, Samples
from bench.workbench import Workbench
from harness import Cluster, Session, staged_install
from servers.process import ServerError

ROWS = {
    row.name: row
    for row in [
        *drain.ROWS,
        *delta.ROWS,
        *unity.ROWS,
        *backfill.ROWS,
        *formats.ROWS,
        *clickhouse.ROWS,
        *growth.ROWS,
        *kafka.ROWS,
        *parquet.ROWS,
        *upsert.ROWS,
        *shapes.ROWS,
        *streams.ROWS,
        *append.ROWS,
        *mirror.ROWS,
    ]
}


def sample(row: Row, bench: Workbench, runs: int) -> Samples:
    samples: Samples = {}
    for run in range(1, runs + 1):
        figures = row.run(bench)
        progress = ", ".join(f"{label} {value:,.2f}" for label, value in figures.items())
        print(f"  run {run} of {runs}: {progress}", file=sys.stderr, flush=True)
        for label, value in figures.items():
            samples.setdefault(label, []).append(value)
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS)}; all by default")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no row is called {unknown.pop()}; the rows are {', '.join(ROWS)}")

    with (
        staged_install() as install,
        Cluster(install, {"fsync": "on"}) as cluster,
        Workbench(cluster, options.events) as bench,
    ):
        print(
            f"PostgreSQL {Session(cluster).value('SHOW server_version')}, {os.cpu_count()}"
            f" {platform.machine()} cores, {options.events:,} events, {options.runs} runs"
        )
        for name in options.rows or ROWS:
            row = ROWS[name]
            print(f"\n{row.name}: {row.title}", flush=True)
            try:
                print(row.report(sample(row, bench, options.runs)), flush=True)
            except ServerError as error:
                if options.rows:
                    raise
                print(f"  NOT RUN: {error}", flush=True)


if __name__ == "__main__":
    main()
