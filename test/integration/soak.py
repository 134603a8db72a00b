"""Under a long mixed load, what the extension uses levels off.  Only "make soak" runs this."""

import random
import re
import statistics
import time

import pytest

from every_sink import SINKS
from harness import processes, wait_until
from workload import Workload, producing

SAMPLE_SECONDS = 5
PERIODS = 5
OPTIONS = {"retention": "30 seconds"}

DISK = """
    SELECT sum(pg_total_relation_size(oid)) / 1e6 FROM pg_class
    WHERE relnamespace = 'ursa_mat'::regnamespace AND relkind = 'r'"""
COMMIT_TIME = """
    SELECT coalesce(avg(1000 * extract(epoch FROM duration)), 0) FROM ursa_mat.commits
    WHERE kind = 'delivery' AND committed_at > now() - interval '20 s'"""


def measure(db, worker):
    status = processes.read_proc(worker, "status")
    return {
        "worker MB": int(re.search(r"RssAnon:\s*(\d+)", status)[1]) / 1000,
        "open files": db.value("SELECT count(*) FROM pg_ls_dir(%s)", f"/proc/{worker}/fd"),
        "disk MB": float(db.value(DISK)),
        "commit ms": float(db.value(COMMIT_TIME)),
    }


@pytest.mark.parametrize("name", SINKS)
def test_memory_files_and_disk_level_off(request, new_cluster, name):
    """One worker lives through all of it, so that a leak adds up."""
    option = request.config.getoption
    cluster = new_cluster({"ursa_mat.worker_pool_size": 1})
    work = Workload(cluster, SINKS[name](request), 2000, **OPTIONS)
    work.bad_share = 0.001  # Dead letters are kept for good.
    work.mirror(**OPTIONS)
    generator = random.Random(option("seed"))

    samples = []
    end = time.monotonic() + 60 * option("minutes")
    with producing([work], option("seed"), pause=1, most_records=1000):
        [worker] = wait_until(lambda: cluster.pids("ursa_mat worker"), "the worker")
        while time.monotonic() < end:
            time.sleep(SAMPLE_SECONDS)
            work.generation = generator.randrange(8)
            samples.append(measure(work.db, worker))
    work.settle()
    print(f"\n{name}: {work.check()} records; medians of {PERIODS} periods")

    size = len(samples) // PERIODS
    periods = [samples[i * size : (i + 1) * size] for i in range(PERIODS)]
    medians = {
        figure: [statistics.median(each[figure] for each in period) for period in periods]
        for figure in samples[0]
    }
    for figure, values in medians.items():
        print(f"{figure:>12}", *(f"{value:8.1f}" for value in values))
    for figure in ("worker MB", "open files", "disk MB"):
        assert medians[figure][-1] <= 1.25 * max(medians[figure][:-2]), figure
