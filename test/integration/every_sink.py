"""For tests that run once for each kind of sink, and read through that sink's own reader.

To add a sink, subclass Sink and list the class in SINKS.
"""

import json
import shutil
from abc import ABC, abstractmethod

import pytest

from harness.database import read_iceberg


class Sink(ABC):
    """One is made for each test.  It gets its servers by request.getfixturevalue."""

    keeps_null_containers = True
    """Whether a null struct, list or map differs from an empty one."""

    def __init__(self, request):
        self.request = request

    def attach(self, db):
        """Make "shop" deliver to this sink, and Stream.rows read from it.  Returns the database."""
        self.register(db)
        db.reader = self.read
        return db

    @abstractmethod
    def register(self, db):
        """Replace the catalog "lake", so that its tables are no other test's."""

    @abstractmethod
    def read(self, stream, where):
        """The table as a pyarrow table.  "where" is None or a condition in plain SQL."""

    def drop(self, stream):
        """Remove the table behind our back."""
        shutil.rmtree(stream.status()["table_location"].removeprefix("file://"))


class Iceberg(Sink):
    def register(self, db):
        """A new Database has this catalog already."""

    def read(self, stream, where):
        return read_iceberg(stream, where)


SINKS = {
    "iceberg": Iceberg,
}


@pytest.fixture(params=SINKS)
def sink(request):
    """For a private cluster, use sink.attach(Database(new_cluster()))."""
    return SINKS[request.param](request)


@pytest.fixture
def sink_db(db, sink):
    """As db, once for each sink."""
    return sink.attach(db)


def without_nulls(value):
    """A null and an absent field are the same in a table."""
    if isinstance(value, dict):
        return {name: without_nulls(each) for name, each in value.items() if each is not None}
    return value


def records_of(path):
    return [without_nulls(json.loads(line)) for line in path.read_text().splitlines()]
