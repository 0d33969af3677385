"""Samples that never arrived show in reports and in the guest's health."""

import json
import signal
import socket
import time

import pytest

from support import streams
from support.link import Collector, needs_to_stream
from support.programs import AGENT, virtprof, wait_until
from support.web import Web
from support.workloads import workload

pytestmark = pytest.mark.usefixtures("scratch")

SECOND = 10**9
GAP = "samples of web-1 are missing after"


def store_run(numbers, marks=True):
    """Stores those of a run's four batches, which began a minute ago. Returns when that was."""
    began = time.time_ns() - 60 * SECOND
    run = streams.Run("web-1")
    for _ in range(4):
        run.add("main;work").start_segment()
    data = streams.preamble()
    for number in numbers:
        message = run.messages[number - 1]
        batch = message.batch
        batch.duration_ns, batch.start_monotonic_ns = 10 * SECOND, number * 10 * SECOND
        batch.start_wall_ns = began + (number - 1) * 10 * SECOND
        if marks:
            batch.is_last = number == 4
            batch.next_duration_ns = 0 if batch.is_last else 10 * SECOND
        data += streams.frame(message)
    with open("run.vprof", "wb") as file:
        file.write(data)
    virtprof("import", "run.vprof", "--store", "store")
    return began


def report(*arguments):
    return " ".join(virtprof("report", "--store", "store", *arguments).stdout.split())


def test_a_whole_run_has_lost_none():
    store_run([1, 2, 3, 4])
    assert "none lost" in report() and GAP not in report()


def test_a_run_without_its_end_has_a_gap_in_ranges_that_reach_it():
    began = store_run([1, 2])
    assert "none lost" not in report() and GAP in report()
    until = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(began / SECOND + 8))
    assert "none lost" in report("--until", until) and GAP not in report("--until", until)


def test_batches_that_are_missing_in_between_are_counted():
    store_run([1, 2, 4])
    assert "none lost" not in report() and "1 of 4 batches never reached the store" in report()


def test_a_run_that_does_not_mark_its_end_is_not_said_to_be_whole():
    store_run([1, 2], marks=False)
    assert "none lost" not in report() and GAP not in report()


def test_a_recording_without_its_end_is_not_said_to_be_whole():
    store_run([1, 2])
    assert "none lost" not in virtprof("report", "run.vprof").stdout


def lacks():
    listed = json.loads(virtprof("guests", "--store", "store", "--json").stdout)
    return {guest["name"]: guest["lacks"] for guest in listed}.get(socket.gethostname())


@pytest.fixture
def stream(start):
    busy = start(workload("shares.c"))
    return lambda *arguments, prefix=(): start(
        *prefix, AGENT, "stream", "--to", "unix:in", "-p", busy.pid, "-F", 999,
        "--interval", "20ms", *arguments)


def metric(site, name):
    lead = f'virtprof_{name}{{guest="{socket.gethostname()}"}} '
    lines = site.ask("/metrics").body.decode().splitlines()
    line, = (line for line in lines if line.startswith(lead))
    return float(line.removeprefix(lead))


@needs_to_stream
def test_an_agent_that_is_killed_while_its_collector_is_away_leaves_a_gap(start, stream):
    collector = Collector(start, "--web", "127.0.0.1:0")
    agent = stream()
    collector.wait_for_more()
    collector.kill()
    agent.kill()
    collector.start()
    site = Web(collector.background)
    assert "none lost" not in report() and collector.report()["may_lack_samples"]
    wait_until(lambda: lacks() == ["cut-short"], "the next batch is overdue")
    assert "its agent was killed" in report()
    assert metric(site, "guest_cut_short") == 1
    assert site.ask("/api/fleet").json()["stored"][0]["is_cut_short"]

    agent = stream("--label", "life=second")
    agent.wait_to_say("connected")
    agent.finish(signal.SIGTERM)
    assert lacks() is None and metric(site, "guest_cut_short") == 0
    assert "its agent was killed" in report() and "none lost" in report("--label", "life=second")


@pytest.mark.root
def test_an_agent_without_a_folder_streams_and_is_shown(start, stream):
    collector = Collector(start, "--web", "127.0.0.1:0")
    agent = stream(prefix=("unshare", "--mount", "sh", "-c",
                           "mount -t tmpfs -o ro none /var && "
                           'XDG_STATE_HOME=/var/state exec "$@"', "sh"))
    collector.wait_for_more()
    site = Web(collector.background)
    assert lacks() == ["backlog-disk"] and metric(site, "guest_agents_without_disk") == 1
    assert "read-only" in site.ask("/api/fleet").json()["agents"][0]["backlog_trouble"]
    collector.check_has_once(agent.finish(signal.SIGTERM))
    assert agent.stderr.count("in memory only") == 1
