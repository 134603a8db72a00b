"""Runs fuzz targets one after another, each from its corpus in build/corpus/."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from fuzz import parquet_seeds

FUZZER = "build/fuzz/fuzzer"
CORPORA = Path("build/corpus")

# Where each target's parser lies.  The short strings there are the words that it knows.
SOURCES = {
    "json": ["serde/json", "serde/column_types.c", "serde/keyed"],
    "json_schema": ["serde/json_schema"],
    "avro": ["format/avro/schema.c"],
    "protobuf": ["serde/protobuf"],
    "debezium": ["serde/debezium", "format/avro/schema.c"],
    "avro_container": ["format/avro"],
    "iceberg_metadata": ["sink/iceberg"],
    "iceberg_manifest": ["format/avro"],
    "delta_log": ["sink/delta"],
}


def write_dictionary(target: str) -> Path:
    words = {r"\x0a~\x0a"}
    for source in SOURCES.get(target, []):
        place = Path("src", source)
        for file in [place] if place.is_file() else place.glob("*.c"):
            words.update(re.findall(r'"([\w$.-]{2,60})"(?<!\.h")', file.read_text()))
    path = CORPORA / f"{target}.dictionary"
    path.write_text("".join(f'"{word}"\n' for word in sorted(words)))
    return path


def run(target: str, seconds: int) -> bool:
    corpus = CORPORA / target
    corpus.mkdir(parents=True, exist_ok=True)
    if target == "parquet":
        for number, seed in enumerate(parquet_seeds.files()):
            (corpus / f"pyarrow-{number}").write_bytes(seed)
    settings = {"FUZZ_TARGET": target, "FUZZ_CORPUS": str(corpus), "FUZZ_SECONDS": str(seconds)}
    command = [
        FUZZER,
        f"-dict={write_dictionary(target)}",
        f"-artifact_prefix={corpus}.",
        "-len_control=100",
        "-print_final_stats=1",
        "-print_funcs=0",
        str(corpus),
    ]
    log = CORPORA / f"{target}.log"
    with log.open("w") as out:
        code = subprocess.call(command, env=os.environ | settings, stderr=out)
    text = log.read_text(errors="replace")
    if code != 0:
        print(f"{target}: FAILED", re.split(r"(?m)^#\d+\t.*\n", text)[-1], sep="\n", flush=True)
        return False
    inputs = int(re.findall(r"number_of_executed_units: (\d+)", text)[-1])
    edges = int(re.findall(r" cov: (\d+)", text)[-1])
    print(f"{target}: {inputs:,} inputs in {seconds} s of CPU reached {edges:,} edges", flush=True)
    return True


def main() -> int:
    known = subprocess.check_output([FUZZER], text=True).split()
    parser = argparse.ArgumentParser(prog="make fuzz")
    parser.add_argument("--seconds", type=int, required=True)
    parser.add_argument("targets", nargs="*")
    arguments = parser.parse_args()
    if not set(arguments.targets) <= set(known):
        parser.error(f"the targets are {', '.join(known)}")
    passed = [run(target, arguments.seconds) for target in arguments.targets or known]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
