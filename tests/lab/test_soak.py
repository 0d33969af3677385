"""A long life among processes that come and go."""

import os
import re
import signal
import subprocess
import time

import pytest

from support.link import Collector
from support.programs import AGENT, helpers, virtprof, wait_until
from support.workloads import workload

SEGMENTS = int(os.environ.get("SOAK_MINUTES", 2))
SMALLEST_ALLOCATION = 32  # of glibc's, in bytes


@pytest.mark.slow
def test_a_stream_keeps_nothing_of_a_process_that_has_gone(scratch, start):
    def allocated():
        return re.findall(r"a segment starts with (\d+) bytes", agent.stderr)

    def churn_for_a_segment():
        """Gives what is held when the next starts, by which time all children are forgotten."""
        before = len(allocated())
        os.killpg(churn.pid, signal.SIGCONT)
        time.sleep(45)
        os.killpg(churn.pid, signal.SIGSTOP)
        wait_until(lambda: len(allocated()) > before, "a segment starts")
        return int(allocated()[-1]), len(os.listdir(f"/proc/{helpers(agent.pid)['broker']}/fd"))

    Collector(start)
    churn = start("nice", workload("lives.c"), "execs", 10**9, stdin=subprocess.PIPE)
    churn.wait_to_say("ready")
    agent = start(AGENT, "stream", "--to", "unix:in", "-p", churn.pid, "-F", 999,
                  env=os.environ | {"VIRTPROF_DEBUG": "1"})
    agent.wait_to_say("sampling")
    churn.process.stdin.close()

    memory, descriptors = churn_for_a_segment()
    began = time.time()
    later_memory, later_descriptors = [churn_for_a_segment() for _ in range(SEGMENTS - 1)][-1]
    agent.finish(signal.SIGTERM)
    processes = virtprof("report", "--store", "store", "--since", int(began), "--by", "process",
                         "--format", "csv").stdout.count("\n")
    print(f"{processes} processes; {memory} and {later_memory} bytes")

    assert processes > 1000
    assert later_descriptors <= descriptors + 2  # it may have been serving a request
    assert later_memory - memory < SMALLEST_ALLOCATION * processes
