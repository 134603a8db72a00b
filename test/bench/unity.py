"""The row that delivers the events to a table that Unity Catalog manages."""

import pyarrow

from bench import delta
from bench.row import Figures, Row, Target
from bench.workbench import Workbench
from harness import Stream, duckdb_connection
from harness.readers import read_unity_table
from servers import unity


def managed(bench: Workbench) -> float:
    with unity.run() as server, bench.paused_stream() as stream:

        def read(stream: Stream, where: str | None) -> pyarrow.Table:
            schema = f"/delta/v1/catalogs/{unity.CATALOG}/schemas/{stream.namespace}"
            table = unity.call(server.connection, "GET", f"{schema}/tables/{stream.name}")
            with duckdb_connection("delta") as connection:
                return read_unity_table(connection, table, where)

        keys = server.connection | {"table-type": "MANAGED"}
        stream.db.call("register_catalog", "target", "DELTA_UC", keys, {}, True)
        stream.db.reader = read
        return delta.deliver_at_once(bench, stream)


def against_delta(bench: Workbench) -> Figures:
    with delta.paused_stream(bench) as stream:
        plain = delta.deliver_at_once(bench, stream)
    return {"server CPU (s)": managed(bench), "plain Delta's server CPU (s)": plain}


ROWS = [
    Row(
        "unity",
        "log to a table that Unity Catalog manages, against a plain Delta one",
        against_delta,
        [Target("server CPU (s)", "at most", 1.1, "plain Delta's server CPU (s)")],
    ),
]
