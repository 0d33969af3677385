"""Memory that runs out."""

import os
import pathlib
import re
import resource
import signal

import pytest

from support import streams
from support.link import Collector
from support.profiles import report_json
from support.programs import AGENT, IS_SANITIZED, run, wait_until
from support.workloads import workload

pytestmark = pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer has its own ways with memory")


def kilobytes(pid, key):
    return int(re.search(rf"{key}:\s+(\d+)", pathlib.Path(f"/proc/{pid}/status").read_text())[1])


def allow_no_more_memory(pid):
    resource.prlimit(pid, resource.RLIMIT_DATA, (1024 * kilobytes(pid, "VmData"),) * 2)


def varied(account):
    """A target that keeps a profiler's tables growing."""
    return account.start(workload("wide.c"), 1, 1_000_000)


def test_an_agent_out_of_memory_says_so_and_leaves_whole_batches(me):
    recorder = me.record("-p", varied(me).pid, "-F", 4999)
    wait_until(lambda: os.path.exists("virtprof.vprof") and os.path.getsize("virtprof.vprof") > 16,
               "a batch is out")
    allow_no_more_memory(recorder.pid)
    assert "out of memory" in recorder.finish(status=1, may_crash=True).stderr
    written = streams.read_samples("virtprof.vprof")
    assert report_json("virtprof.vprof")["samples"] == len(written) > 0


def test_a_collector_out_of_memory_loses_nothing(me, start):
    collector = Collector(start)
    agent = start(AGENT, "stream", "--to", collector.address, "-p", varied(me).pid, "-F", 999,
                  "--interval", "200ms")
    collector.wait_for_more()
    resource.prlimit(collector.background.pid, resource.RLIMIT_DATA, (1, 1))
    wait_until(lambda: "out of memory" in collector.background.stderr, "the collector runs out")
    collector.kill()
    collector.start()
    collector.wait_for_more()
    collector.check_has_once(agent.finish(signal.SIGTERM))


@pytest.mark.parametrize("form", ["text", "json", "folded", "pprof", "html"])
def test_a_report_short_of_memory_is_whole_or_says_so(scratch, form):
    made = streams.Run()
    for number in range(3000):
        made.add(f"main;middle_{number % 50};leaf_{number}")
    made.write("recording")
    command = AGENT, "report", "recording", "--format", form, "-o", "report"
    run(*command)
    whole, outcomes = pathlib.Path("report").read_bytes(), set()

    # With much less, the kernel cannot even load the program.
    for limit in (int(2.5 * 2**20 * 1.06**step) for step in range(32)):
        done = run(*command, status=None,
                   preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)))
        assert done.returncode == 0 or (done.returncode == 1 and "memory" in done.stderr), done
        assert pathlib.Path("report").read_bytes() == whole
        outcomes.add(done.returncode)
    assert outcomes == {0, 1}
