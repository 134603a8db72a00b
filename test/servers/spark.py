"""Spark with Iceberg's and Delta's libraries.  "python -m servers.spark" installs it."""

import hashlib
import sys
from pathlib import Path

from .process import install_once, run_installer, run_maven

POM = Path(__file__).parent / "spark_jars/pom.xml"
PACKAGES = ["pyspark==4.1.4", "py4j==0.10.9.9"]


def build(directory: Path) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    run_installer(*pip, "--upgrade", "--no-deps", "--target", directory, *PACKAGES)
    run_maven("copy-dependencies", directory / "pyspark/jars", "-f", POM, "-DexcludeTransitive")


def install() -> Path:
    """Returns a directory for Python's path.  At 500 MB, it is shared between checkouts."""
    digest = hashlib.sha256(POM.read_bytes() + " ".join(PACKAGES).encode()).hexdigest()
    return install_once(f"spark-{digest[:12]}", build)


if __name__ == "__main__":
    install()
