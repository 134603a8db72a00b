"""Unity Catalog: the open-source server where a build of it is named, and otherwise a double."""

import json
import os
import sys
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .process import JAVA, Server, free_port, running, scratch_directory

CLASSPATH = "URSA_MAT_UNITY_CLASSPATH"
LAUNCHER = Path(__file__).parent / "unity_catalog/Launcher.java"
API = "/api/2.1/unity-catalog"
CATALOG = "main"
ROOTLESS_CATALOG = "rootless"


def call(connection: Mapping[str, str], method: str, path: str, body: object = None) -> Any:
    """Makes a request below the API's root.  A refusal is an HTTPError with the reply as a note."""
    headers = {"Authorization": f"Bearer {connection['token']}", "Content-Type": "application/json"}
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(connection["uri"] + API + path, data, headers, method=method)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            text = reply.read()
    except urllib.error.HTTPError as error:
        with error:
            error.add_note(error.read().decode())
        raise
    return json.loads(text) if text.startswith(b"{") else None


def settings(keys: Mapping[str, str] | None) -> dict[str, str]:
    """With a session token, the server hands the keys out as they are, and asks no STS."""
    found = {"server.authorization": "enable"}
    if keys is not None:
        found |= {
            "storage-root.tables": keys["warehouse"],
            "s3.bucketPath.0": "s3://" + keys["warehouse"].split("/")[2],
            "s3.accessKey.0": keys["s3.access-key-id"],
            "s3.secretKey.0": keys["s3.secret-access-key"],
            "s3.sessionToken.0": keys["s3.session-token"],
        }
    return found


def start_command(ready: Path) -> list[str | Path]:
    if CLASSPATH not in os.environ:
        return [sys.executable, "-m", "servers.unity_double", ready]
    java = [*JAVA, f"-Djava.io.tmpdir={ready.parent}", "-cp", os.environ[CLASSPATH]]
    return [*java, LAUNCHER, str(free_port()), ready]


def create_catalog(connection: Mapping[str, str], storage: Path) -> None:
    """A storage root must lie in an external location, which needs a credential, though unused."""
    role = {"role_arn": "arn:aws:iam::000000000000:role/unused"}
    credential = {"name": "unused", "purpose": "STORAGE", "aws_iam_role": role}
    call(connection, "POST", "/credentials", credential)
    location = {"name": "storage", "url": storage.as_uri(), "credential_name": "unused"}
    call(connection, "POST", "/external-locations", location)
    call(connection, "POST", "/catalogs", {"name": CATALOG, "storage_root": storage.as_uri()})
    call(connection, "POST", "/catalogs", {"name": ROOTLESS_CATALOG})


@contextmanager
def run(keys: Mapping[str, str] | None = None) -> Iterator[Server]:
    """Serves CATALOG on local disk.

    Given an S3 connection with temporary keys, it vends those for their bucket, and keeps the
    managed tables of ROOTLESS_CATALOG in that warehouse.
    """
    with scratch_directory() as directory:
        conf, storage = directory / "etc/conf", directory / "storage"
        conf.mkdir(parents=True, mode=0o700)
        storage.mkdir()
        storage.chmod(0o777)
        (conf / "server.properties").write_text(
            "".join(f"{key}={value}\n" for key, value in settings(keys).items())
        )

        log, ready = directory / "log", directory / "ready"
        command: list[str | Path] = ["env", "-C", directory, *start_command(ready)]
        environment = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "LC_ALL": "C.UTF-8",
            "PYTHONPATH": str(Path(__file__).parents[1]),
        }
        with running(command, environment, log, ready.exists) as process:
            url = f"http://127.0.0.1:{ready.read_text()}"
            connection = {"uri": url, "catalog": CATALOG, "token": (conf / "token.txt").read_text()}
            create_catalog(connection, storage)
            yield Server(connection, url, process, log)
