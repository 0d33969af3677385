"""Real agents deliver to a real collector, whatever happens in between."""

import os
import pathlib
import random
import signal
import socket
import time

import pytest

from support import streams
from support.link import Collector, Relay, losing, needs_to_stream
from support.profiles import report_stacks, share_in
from support.programs import AGENT, cpu_seconds, run, virtprof, wait_until
from support.workloads import workload

pytestmark = [pytest.mark.usefixtures("scratch"), needs_to_stream]

QUICKLY = ("-F", 999, "--interval", "20ms")


@pytest.fixture
def busy(start):
    return start(workload("shares.c"))


@pytest.fixture
def stream(start, busy):
    def start_one(to="unix:in", *arguments, target=busy, **options):
        return start(AGENT, "stream", "--to", to, "-p", target.pid, *QUICKLY, *arguments, **options)

    return start_one


def let_run(process, seconds):
    enough = cpu_seconds(process.pid) + seconds
    wait_until(lambda: cpu_seconds(process.pid) > enough, "the workload has run")


def test_several_processes_reach_a_report_under_their_labels(start):
    collector = Collector(start)
    pids = [start(workload("shares.c")).pid for _ in range(2)]
    agent = start(AGENT, "stream", "--to", "unix:in", "-p", f"{pids[0]},{pids[1]}", *QUICKLY,
                  "--label", "role=web", "--label", "note=a=b")
    wait_until(lambda: collector.status().health.stored_samples > 400, "there are samples")
    peer, = collector.status().peers
    assert (peer.name, peer.identity) == (socket.gethostname(), "hostname")
    assert peer.sampler and peer.reason and peer.platform and not peer.allows_control

    collector.check_has_once(agent.finish(signal.SIGTERM))
    assert collector.report()["guests"][0]["labels"] == {"role": "web", "note": "a=b"}
    for pid in pids:
        stacks = report_stacks("--store", "store", "--pid", pid)
        assert share_in(stacks, "sixty") > share_in(stacks, "ten") > 0


def test_a_command_that_is_streamed_gives_its_exit_status(start):
    Collector(start)
    run(AGENT, "stream", "--to", "unix:in", "--", "sh", "-c", "exit 7", status=7)


def test_an_agent_may_start_before_its_collector(start, stream, busy):
    agent = stream()
    agent.wait_to_say("samples are kept for later")
    let_run(busy, 0.1)
    collector_start = time.time_ns()
    collector = Collector(start)
    collector.check_has_once(agent.finish(signal.SIGTERM))
    assert first_start(collector) < collector_start


def first_start(collector):
    return min(start for start, in collector.query("SELECT start FROM batches"))


def test_fifty_kills_of_the_collector_lose_and_repeat_nothing(start, stream):
    moments = random.Random(5)
    collector = Collector(start)
    with Relay("tap", "in") as tap:
        agents = [stream("unix:tap", "--label", "way=tap"),
                  *(stream(target=start(workload("shares.c"))) for _ in range(2))]
        for agent in agents:
            agent.wait_to_say("connected")
        for _ in range(50):
            collector.background.wait_to_say("connected")
            time.sleep(moments.uniform(0, 0.06))
            collector.kill()
            collector.start()
        collector.check_has_once(*(agent.finish(signal.SIGTERM) for agent in agents))
    assert len(collector.runs()) == len(agents)
    assert collector.report("--label", "way=tap")["samples"] == tap.samples_sent()
    assert len(tap.batches()) > tap.batches()[-1].number, "no kill fell on a batch in flight"


def test_a_link_that_is_cut_loses_its_answers_or_stalls_changes_nothing(start, stream):
    collector = Collector(start)
    with Relay("tap", "in") as tap:
        agent = stream("unix:tap")
        collector.wait_for_more()
        tap.downward = lambda data: b""
        collector.wait_for_more(3)
        tap.cut()
        tap.downward = lambda data: data
        collector.wait_for_more(3)
        tap.is_stalled = True
        agent.wait_to_say("does not answer")
        tap.is_stalled = False
        collector.check_has_once(agent.finish(signal.SIGTERM))
    assert collector.report()["samples"] == tap.samples_sent()
    assert collector.report()["lost"] == 0


@pytest.mark.parametrize("path", ["in", "port.sock"])
def test_lost_bytes_are_made_good(start, stream, path):
    collector = Collector(start, "--listen", "serial:./port.sock")
    with Relay("tap", path) as tap:
        agent = stream("unix:tap")
        collector.wait_for_more()
        tap.upward = losing(random.Random(1), one_in=4)
        wait_until(lambda: collector.status().health.broken_conversations >= 3, "bytes are lost")
        tap.upward = lambda data: data
        collector.check_has_once(agent.finish(signal.SIGTERM))
    assert collector.report()["samples"] == tap.samples_sent()


def test_what_was_not_acknowledged_is_saved_and_imported_once(start, stream):
    collector = Collector(start)
    with Relay("tap", "in") as tap:
        agent = stream("unix:tap")
        collector.wait_for_more(3)
        tap.downward = lambda data: b""
        collector.wait_for_more(3)
        collector.stop()
        agent.process.send_signal(signal.SIGTERM)
        wait_until(lambda: interrupted(agent), "the agent gives up")
    agent.finish(status=1)

    saved, = pathlib.Path().glob("*.vprof")
    assert "cannot deliver to unix:tap" in agent.stderr and saved.name in agent.stderr
    assert saved.stat().st_mode & 0o077 == 0
    last = streams.read_messages(saved)[-1].end.last_batch
    for _ in range(2):
        assert "already had" in virtprof("import", saved, "--store", "store").stdout
        assert collector.runs() == [list(range(1, last + 1))]


def interrupted(agent):
    """Ctrl-C cuts the last wait short."""
    agent.process.send_signal(signal.SIGINT)
    return agent.process.poll() is not None


def test_an_agent_that_finds_another_history_of_its_run_starts_a_new_one(start, stream):
    """As after a revert: the collector has later batches, which this agent never made."""
    collector = Collector(start)
    with Relay("tap", "in") as tap:
        agent = stream("unix:tap")
        collector.wait_for_more(3)
        tap.is_stalled = True
        tap.cut()
        wait_until(lambda: not collector.status().peers, "the agent is gone")
        future = streams.Run(socket.gethostname(), run_id=tap.messages()[0].run_id)
        batch = future.add("main;other_history").flush().messages[0].batch
        batch.number = batch.segment_start = 1_000_000
        collector.take(future, fingerprint=1)
        tap.is_stalled = False
        agent.wait_to_say("cloned or reverted")
        agent.finish(signal.SIGTERM)
    assert len(collector.runs()) == 2
    assert collector.report("--name", "shares")["samples"] == tap.samples_sent()


@pytest.mark.parametrize("arguments, complaint", [
    ("-p 1", "no collector was given"),
    ("--to unix:in", "--allow-control"),
    ("-p 1 --to 10.0.0.1:7878", "is not an address"),
    ("-p 1 --to tls:host", "needs a host and a port"),
    ("-p 1 --to tls:127.0.0.1:1", "TLS needs a token"),
    ("-p 1 --to unix:in --label role", "KEY=VALUE"),
    ("-p 1 --to unix:in --label a=1 --label a=2", "already has a value"),
    ("-p 1 --to unix:in --interval 1h", "between 10ms and 10m"),
    ("-p 1 --to unix:in --max-overhead 0", "not a percentage"),
])
def test_wrong_usage_is_named(arguments, complaint):
    environment = {key: value for key, value in os.environ.items() if key != "VIRTPROF_TOKEN"}
    assert complaint in run(AGENT, "stream", *arguments.split(), status=2, env=environment).stderr
