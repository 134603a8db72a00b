"""ClickHouse: today's engine behind clickhouse_front.py, and Debian's real but old server."""

import base64
import secrets
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import requests

from .process import (
    Server,
    ServerError,
    free_port,
    install_once,
    run_installer,
    running,
    scratch_directory,
)

USER = "ursa"

OLD_CONFIGURATION = """<yandex>
  <logger><console>1</console><level>warning</level></logger>
  <listen_host>127.0.0.1</listen_host>
  <http_port>{port}</http_port>
  <path>{directory}/data/</path>
  <mark_cache_size>1048576</mark_cache_size>
  <users_config>config.xml</users_config>
  <profiles><default/></profiles>
  <quotas><default/></quotas>
  <users><{user}>
    <password>{password}</password>
    <networks><ip>127.0.0.1</ip></networks>
    <profile>default</profile>
    <quota>default</quota>
  </{user}></users>
</yandex>
"""


class ClickHouseError(Exception):
    """The server refused a statement."""


def query(connection: Mapping[str, str], statement: str | bytes, **settings: object) -> bytes:
    """Runs a statement as another client would."""
    login = f"{connection['user']}:{connection['password']}".encode()
    with requests.Session() as session:
        session.trust_env = False
        reply = session.post(
            connection["dsn"],
            params={name: str(value) for name, value in settings.items()},
            data=statement.encode() if isinstance(statement, str) else statement,
            headers={"Authorization": f"Basic {base64.b64encode(login).decode()}"},
            timeout=600,
        )
    if not reply.ok:
        raise ClickHouseError(reply.text)
    return reply.content


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def new_connection(port: int) -> dict[str, str]:
    """The password has characters that a URL or a bare header would spoil."""
    password = f"é:%+ {secrets.token_hex(16)}"
    return {"dsn": f"http://127.0.0.1:{port}", "user": USER, "password": password}


@contextmanager
def run() -> Iterator[Server]:
    port = free_port()
    connection = new_connection(port)
    with scratch_directory() as directory:
        log = directory / "log"
        front = Path(__file__).with_name("clickhouse_front.py")
        command: list[str | Path] = [sys.executable, "-P", front, str(port), directory / "data"]
        command.append(f"{USER}:{connection['password']}")
        with running(
            command, {"TMPDIR": str(directory)}, log, lambda: is_listening(port)
        ) as process:
            yield Server(connection, connection["dsn"], process, log)


def unpack_old(directory: Path) -> None:
    """Installing the package would start a server on the usual ports."""
    simulate = ["apt-get", "install", "-s", "--reinstall", "--no-install-recommends"]
    plan = subprocess.run(
        [*simulate, "clickhouse-server", "clickhouse-common"],
        capture_output=True,
        text=True,
        check=False,
    )
    packages = [line.split()[1] for line in plan.stdout.splitlines() if line.startswith("Inst ")]
    if not packages:
        raise ServerError("apt has no clickhouse-server; Debian 12 does, after apt-get update")
    directory.mkdir(exist_ok=True)
    run_installer("env", "-C", directory, "apt-get", "download", "-qq", *packages)
    for package in directory.glob("*.deb"):
        run_installer("dpkg-deb", "-x", package, directory)
        package.unlink()


def install_old() -> Path:
    if shutil.which("apt-get") is None:
        raise ServerError("the old ClickHouse server comes from Debian, and this system has no apt")
    return install_once("clickhouse-old", unpack_old)


@contextmanager
def run_old() -> Iterator[Server]:
    root = install_old()
    port = free_port()
    connection = new_connection(port)
    libraries = {str(path.parent) for path in root.glob("**/lib*.so*")}
    [program] = root.glob("usr/*bin/clickhouse-server")
    with scratch_directory() as directory:
        log, configuration = directory / "log", directory / "config.xml"
        configuration.write_text(
            OLD_CONFIGURATION.format(port=port, directory=directory, **connection), "utf-8"
        )
        command: list[str | Path] = [program, f"--config-file={configuration}"]
        environment = {"LD_LIBRARY_PATH": ":".join(libraries)}
        with running(command, environment, log, lambda: is_listening(port)) as process:
            yield Server(connection, connection["dsn"], process, log)
