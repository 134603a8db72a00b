"""A row that compares pgbench on mirrored tables, with delivery paused, with pgbench alone."""

import re
import shutil

from bench.append import CLIENTS, EVENTS_PER_COMMIT, deliver
from bench.row import Figures, Row, Target
from bench.workbench import Workbench
from harness import Database, Stream

BALANCES = {
    "pgbench_accounts": "abalance",
    "pgbench_tellers": "tbalance",
    "pgbench_branches": "bbalance",
}
TURNS = 4
"""The two databases take turns, so that both meet the same moods of the machine."""


def new_database(bench: Workbench) -> Database:
    db = Database(bench.cluster)
    bench.cluster.run("pgbench", "--initialize", "--quiet", f"--scale={CLIENTS}", db.name)
    return db


def seconds_of_pgbench(db: Database, per_client: int) -> float:
    db.sql("CHECKPOINT")
    load = [f"--client={CLIENTS}", f"--transactions={per_client}"]
    report = db.cluster.run("pgbench", "-n", "-M", "prepared", *load, db.name)
    return per_client * CLIENTS / float(re.findall(r"tps = ([\d.]+)", report)[0])


def verify(stream: Stream) -> None:
    balance = BALANCES[stream.name]
    column = stream.table().scan(selected_fields=(balance,)).to_arrow()[balance].to_pylist()
    expected = stream.db.sql(f"SELECT count(*), sum({balance}) FROM {stream.name}")
    if [(len(column), sum(column))] != expected:
        raise RuntimeError(f"the mirror of {stream.name} differs from it")


def with_capture(bench: Workbench) -> Figures:
    plain, mirrored = new_database(bench), new_database(bench)
    streams = [Stream(mirrored, "shop", table) for table in BALANCES]
    for stream in streams:
        mirrored.call("mirror_table", stream.name, stream.namespace)
        stream.flush("1 hour")
        stream.call("pause")

    per_client = max(1, bench.event_count // EVENTS_PER_COMMIT // CLIENTS // TURNS)
    databases = {"mirrored (commits/s)": mirrored, "alone (commits/s)": plain}
    seconds = dict.fromkeys(databases, 0.0)
    for _ in range(TURNS):
        for label, db in databases.items():
            seconds[label] += seconds_of_pgbench(db, per_client)

    for stream in streams:
        deliver(stream)
        verify(stream)
    for db in databases.values():
        db.drop()
        shutil.rmtree(db.warehouse)
    return {label: TURNS * per_client * CLIENTS / total for label, total in seconds.items()}


ROWS = [
    Row(
        "mirror-capture",
        f"pgbench with {CLIENTS} clients and its keyed tables mirrored, against pgbench alone",
        with_capture,
        [Target("mirrored (commits/s)", "at least", 0.8, "alone (commits/s)")],
    ),
]
