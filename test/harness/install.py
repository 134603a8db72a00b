"""A staged install of the extension, which leaves the system's directories alone."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.account import server_directory
from harness.project import ROOT, make, pg_directory

FAULT_LIBRARY = "build/faults/ursa_mat.so"


@dataclass(frozen=True)
class Install:
    bindir: Path
    """PostgreSQL's own programs."""
    postgres: Path
    """The server program that finds the staged extension."""
    library: Path
    wrapper: tuple[str, ...] = ()
    """A command that the server runs under, and which becomes the server."""


@contextmanager
def staged_install(*, fault_points: bool = False) -> Iterator[Install]:
    """Build the checkout and install it under a temporary DESTDIR.

    A server finds its libraries and extensions relative to its own program.  So a copy of that
    program, among links to the rest of PostgreSQL, serves the stage on every version and vendor.
    """
    stage = server_directory("ursa_mat-stage")

    def staged(directory: Path) -> Path:
        return stage / directory.relative_to("/")

    try:
        make("install", f"DESTDIR={stage}")
        bindir, pkglibdir = pg_directory("bindir"), pg_directory("pkglibdir")
        if fault_points:
            make(FAULT_LIBRARY)
            shutil.copyfile(ROOT / FAULT_LIBRARY, staged(pkglibdir) / "ursa_mat.so")
        _link_missing(pg_directory("sharedir"), staged(pg_directory("sharedir")))
        _link_missing(pkglibdir, staged(pkglibdir))
        shutil.copytree(bindir, staged(bindir), copy_function=_copy_server, dirs_exist_ok=True)
        yield Install(bindir, staged(bindir) / "postgres", staged(pkglibdir) / "ursa_mat.so")
    finally:
        shutil.rmtree(stage)


def _link_missing(original: Path, staged: Path) -> None:
    """Fill the staged directory with links to all but an installed copy of ourselves."""
    for entry in original.iterdir():
        twin = staged / entry.name
        if twin.is_dir():
            _link_missing(entry, twin)
        elif not entry.name.startswith("ursa_mat"):
            twin.symlink_to(entry)


def _copy_server(original: str, staged: str) -> None:
    if Path(original).name == "postgres":
        shutil.copy(original, staged)
