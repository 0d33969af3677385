"""How soon the probe and a dump answer and the first sample is taken; a large target from cold."""

import os
import pathlib
import shutil
import time

from support import streams
from support.programs import run
from support.workloads import workload

from .measure import (ROUNDS, Perf, Virtprof, available, interleaved, print_costs, print_table,
                      profile_for, running, scratch_folder, spread)

SCRIPT = """
const data = Array.from({length: 5000}, (_, i) => ({i, text: "x".repeat(i % 50)}));
for (;;) JSON.parse(JSON.stringify(data)).sort((a, b) => a.text.localeCompare(b.text));
"""


def time_probe():
    began = time.monotonic()
    run("./agent", "probe")
    return 1e3 * (time.monotonic() - began)


def time_first_sample(pid):
    began = time.time_ns()
    run("./agent", "record", "-p", pid, "-d", "100ms", "-o", "first")
    return (min(sample.time for sample in streams.read_samples("first")) - began) / 1e6


def time_dump(pid):
    began = time.monotonic()
    run("./agent", "dump", "-p", pid)
    return 1e3 * (time.monotonic() - began)


def from_cold(profiler, pid):
    """Drops what the target does not have mapped of its files, such as their symbols."""
    for line in pathlib.Path(f"/proc/{pid}/maps").read_text().splitlines():
        if " r-xp " in line and "/" in line:
            with open(line[line.index("/"):], "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return profile_for(4, profiler, [pid], 999)


with scratch_folder():
    with running(workload("locks.c"), "deadlock") as stuck:
        dumps = [time_dump(stuck.pid) for _ in range(3 * ROUNDS)]
    with running(workload("shares.c")) as target:
        print_table("From the start of the program", ["", "ms"], [
            ["probe", spread(time_probe() for _ in range(3 * ROUNDS))],
            ["first sample", spread(time_first_sample(target.pid) for _ in range(3 * ROUNDS))],
            ["dump of 100 threads", spread(dumps)]])

    if shutil.which("node"):
        with running("node", "-e", SCRIPT) as node:
            time.sleep(1)
            print_costs("Node.js with cold caches, 999 Hz, 4 s", interleaved(
                available(Virtprof(), Perf(True, "--no-inline")),
                lambda profiler: from_cold(profiler, node.pid)))
    else:
        print("node is not installed, so the large target is left out")
