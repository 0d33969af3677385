"""A long life among processes that come and go."""

import os
import pathlib
import re
import signal
import subprocess
import time

from support.link import Collector
from support.programs import AGENT, virtprof
from support.workloads import workload

MINUTES = int(os.environ.get("SOAK_MINUTES", 3))
SMALLEST_ALLOCATION = 32  # of glibc's, in bytes


def peaks(pid, seconds):
    """Of the bytes of memory, and of the descriptors."""
    readings, until = [], time.monotonic() + seconds
    while time.monotonic() < until:
        status = pathlib.Path(f"/proc/{pid}/status").read_text()
        readings.append((1024 * int(re.search(r"RssAnon:\s+(\d+)", status)[1]),
                         len(os.listdir(f"/proc/{pid}/fd"))))
        time.sleep(0.2)
    return tuple(map(max, zip(*readings)))


def test_a_stream_keeps_nothing_of_a_process_that_has_gone(scratch, start):
    Collector(start)
    churn = start("nice", workload("lives.c"), "execs", 10**9, stdin=subprocess.PIPE)
    churn.wait_to_say("ready")
    agent = start(AGENT, "stream", "--to", "unix:in", "-p", churn.pid, "-F", 999)
    agent.wait_to_say("sampling")
    churn.process.stdin.close()

    # A segment's dictionaries grow for a minute, so each reading is of a whole one.
    peaks(agent.pid, 60)
    memory, descriptors = peaks(agent.pid, 60)
    began = time.time()
    later_memory, later_descriptors = peaks(agent.pid, 60 * (MINUTES - 2))
    agent.finish(signal.SIGTERM)
    processes = virtprof("report", "--store", "store", "--since", int(began), "--by", "process",
                         "--format", "csv").stdout.count("\n")
    print(f"{processes} processes; {memory} and {later_memory} bytes")

    assert processes > 1000
    assert later_descriptors <= descriptors + 2  # it may have been reading /proc
    assert later_memory - memory < SMALLEST_ALLOCATION * processes
