"""Unity Catalog's official Python client.  "python -m servers.unity_client" installs it.

It pins older libraries than the tests use, so it has a directory and a process of its own.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .process import install_once, run_installer

VERSION = "0.7.0"

# The release's Delta package lacks its transport, for which the general API's serves.  Its models
# cannot parse a list of columns, so that reply is taken as JSON.
DESCRIBE = """
import asyncio, json, sys
import unitycatalog.client as general
for module in ("api_client", "api_response", "rest"):
    sys.modules[f"unitycatalog.delta.{module}"] = getattr(general, module)
from unitycatalog.delta.api.delta_tables_api import DeltaTablesApi

async def describe(connection, schema, table):
    configuration = general.Configuration(host=connection["uri"] + "/api/2.1/unity-catalog")
    catalog = connection["catalog"]
    async with general.ApiClient(configuration) as client:
        client.set_default_header("Authorization", "Bearer " + connection["token"])
        found = await general.SchemasApi(client).get_schema(f"{catalog}.{schema}")
        listed = await general.TablesApi(client).list_tables(catalog, schema)
        reply = await DeltaTablesApi(client).load_table_without_preload_content(
            catalog, schema, table)
        loaded = await reply.json()
    return {"schema": found.name, "listed": listed.to_dict(), "loaded": loaded}

print(json.dumps(asyncio.run(describe(*json.load(sys.stdin))), default=str))
"""


def install() -> Path:
    def build(directory: Path) -> None:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        target: list[str | Path] = ["--upgrade", "--no-warn-conflicts", "--target", directory]
        run_installer(*pip, *target, f"unitycatalog-client=={VERSION}")

    return install_once(f"unitycatalog-client-{VERSION}", build)


def describe(connection: Mapping[str, str], schema: str, table: str) -> Any:
    """What the client makes of a schema, of its list of tables, and of one of them."""
    output = subprocess.check_output(
        [sys.executable, "-c", DESCRIBE],
        input=json.dumps([dict(connection), schema, table]),
        env=os.environ | {"PYTHONPATH": str(install())},
        text=True,
    )
    return json.loads(output)


if __name__ == "__main__":
    install()
