"""Limits on time that take too long for the end-to-end tests. They need no guest."""

import pathlib
import re
import signal
import time

import pytest

from support.link import Collector, Talker, connect_tls, delivered, needs_to_stream
from support.profiles import report_json
from support.programs import AGENT, cpu_seconds, wait_until
from support.workloads import workload

pytestmark = [pytest.mark.usefixtures("scratch"), needs_to_stream]


def test_an_agent_waits_fifteen_seconds_for_a_collector_which_waits_ten_for_a_hello(start):
    collector = Collector(start, "--listen", "tls:127.0.0.1:0")
    busy, began = start(workload("shares.c")), time.monotonic()
    agent = start(AGENT, "stream", "--to", "unix:nowhere", "-d", "300ms", "-F", 999, "-p", busy.pid)

    stranger = Talker(connect_tls(collector.tls_address))
    assert "silent for too long" in stranger.hear().refusal.reason
    assert stranger.hear() is None and time.monotonic() - began >= 10

    agent.finish(status=1)
    assert time.monotonic() - began >= 15
    saved, = pathlib.Path().glob("*.vprof")
    assert f"saved the {report_json(saved)['samples']} samples" in agent.stderr


def run_briefly(process):
    process.process.send_signal(signal.SIGCONT)
    enough = cpu_seconds(process.pid) + 0.2
    wait_until(lambda: cpu_seconds(process.pid) > enough, "the workload has run")
    process.process.send_signal(signal.SIGSTOP)


def test_a_full_backlog_drops_its_oldest_minute_and_the_agent_and_reports_count_it(start):
    busy = start(workload("shares.c"))
    agent = start(AGENT, "stream", "--to", "unix:in", "-p", busy.pid, "-F", 999,
                  "--interval", "200ms", "--backlog", "1K")
    agent.wait_to_say("samples are kept for later")
    run_briefly(busy)
    agent.wait_to_say("the backlog is full")
    run_briefly(busy)
    collector = Collector(start)
    agent.finish(signal.SIGTERM, status=1)

    dropped = int(re.search(r"dropped (\d+) from a full backlog", agent.stderr)[1])
    report = collector.report()
    assert report["lost_by_cause"]["backlog_full"] == dropped > 0
    assert report["samples"] == delivered(agent) > 0
    assert not list(pathlib.Path().glob("*.vprof"))
