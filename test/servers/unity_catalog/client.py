"""Holds requests and answers to the official client's models.  It runs with that client alone.

Standard input is a list of a model's name and a document. A document that the model refuses, or
from which it drops a member, is an error.
"""

import json
import re
import sys
from importlib import import_module


def contains(whole: object, part: object) -> bool:
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(value is None or contains(whole.get(key), value) for key, value in part.items())
    if isinstance(part, list) and isinstance(whole, list):
        return len(part) == len(whole) and all(map(contains, whole, part))
    return whole == part


import_module("unitycatalog.delta.internal.serde.delta_data_type_module")
for name, document in json.load(sys.stdin):
    module = import_module(
        "unitycatalog.delta.models." + re.sub(r"\B([A-Z])", r"_\1", name).lower()
    )
    understood = getattr(module, name).from_dict(document).to_dict()
    if not contains(json.loads(json.dumps(understood, default=str)), document):
        sys.exit(f"{name} reads {document} as {understood}")
