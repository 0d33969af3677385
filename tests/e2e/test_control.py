"""A host asks a connected agent for its processes, or for a recording."""

import glob
import os
import pathlib
import signal
import socket

import pytest

from support import streams
from support.link import Collector, Scripted, ask, needs_to_stream
from support.profiles import report_json, report_stacks, share_in
from support.programs import AGENT, VIRTPROF, family, virtprof, wait_until
from support.recordings import state_of
from support.workloads import workload

pytestmark = [pytest.mark.usefixtures("scratch"), needs_to_stream]

GUEST = socket.gethostname()
RECORD = ("record", "--store", "store", "--guest", GUEST)


@pytest.fixture
def collector(start):
    return Collector(start)


@pytest.fixture
def busy(start):
    return start(workload("shares.c"))


@pytest.fixture
def agent(start, collector):
    """Has no targets of its own."""
    started = start(AGENT, "stream", "--to", "unix:in", "--allow-control")
    collector.wait_for_peer(GUEST)
    return started


def wait_for_a_batch(path):
    wait_until(lambda: os.path.exists(path) and os.path.getsize(path), "a batch has come")


def start_recording(start, *targets):
    recorder = start(VIRTPROF, *RECORD, *targets, "-o", "asked.vprof")
    wait_for_a_batch("asked.vprof")
    return recorder


def perf_events_of(process):
    return [entry for pid in family(process.pid) for entry in glob.glob(f"/proc/{pid}/fd/*")
            if "perf_event" in os.path.realpath(entry)]


def test_a_recording_is_made_beside_the_stream_and_kept_apart_from_it(start, collector, busy):
    agent = start(AGENT, "stream", "--to", "unix:in", "--allow-control", "-p", busy.pid,
                  "--interval", "100ms")
    assert collector.wait_for_peer(GUEST).allows_control
    assert "sixty" in virtprof(*RECORD, "-p", busy.pid, "-d", "500ms", "-F", 2000).stdout
    assert {batch.sampling.period for batch in streams.read_batches("virtprof.vprof")} == {500_000}
    assert share_in(report_stacks("virtprof.vprof"), "sixty") > 0.3
    collector.check_has_once(agent.finish(signal.SIGTERM))


def test_ctrl_c_on_the_host_leaves_a_whole_recording(start, agent, busy):
    start_recording(start, "-p", busy.pid).finish(signal.SIGINT)
    assert streams.read_messages("asked.vprof")[-1].HasField("end")
    agent.finish(signal.SIGTERM)


def test_sampling_stops_when_whoever_asked_is_gone(start, agent, busy):
    recorder = start_recording(start, "-p", busy.pid)
    assert perf_events_of(agent)
    recorder.kill()
    wait_until(lambda: not perf_events_of(agent), "the agent has let go")


def test_a_broken_link_leaves_what_came_before(start, agent, busy):
    recorder = start_recording(start, "-p", busy.pid)
    agent.kill()
    assert f"the link to {GUEST} broke" in recorder.finish(status=1).stderr
    assert report_json("asked.vprof")["samples"] > 0


def test_an_agent_lists_its_processes(agent, busy):
    processes = ask("store", question="QUESTION_PROCESSES", guest=GUEST).processes
    listed, = [process for process in processes if process.pid == busy.pid]
    assert listed.name == "shares" and listed.cpu_ns > 0
    assert listed.user == pathlib.Path(f"/proc/{busy.pid}").owner()


@pytest.mark.parametrize("arguments, status, complaint", [
    ("-- touch made", 2, "cannot make a guest's agent run a command"),
    ("-p 4000000", 1, "4000000"),
    ("-p 1 -F 50000", 1, "at most 10000 samples a second"),
    ("-p 1 -e ../../../etc:passwd", 1, "is not the name of an event"),
    ("-p 1 --ssh somewhere", 2, "not both"),
])
def test_a_request_that_is_refused_says_why_and_writes_nothing(agent, arguments, status, complaint):
    assert complaint in virtprof(*RECORD, *arguments.split(), status=status).stderr
    assert sorted(os.listdir()) == ["in", "store"]


def test_without_a_collector_the_remedy_is_given():
    assert "no collector is running" in virtprof(*RECORD, "-p", 1, status=1).stderr


def test_a_collector_does_not_ask_an_agent_that_allows_no_control(collector):
    silent = Scripted("in", streams.Run(GUEST))
    silent.hello()
    assert "--allow-control" in virtprof(*RECORD, "-p", 1, status=1).stderr


def test_an_agent_that_allows_no_control_ignores_a_host_that_asks_anyway(start, busy):
    with socket.create_server("in", family=socket.AF_UNIX) as listener:
        start(AGENT, "stream", "--to", "unix:in", "-p", busy.pid, "--interval", "100ms")
        host = Scripted(listener.accept()[0], streams.Run())
    host.conversation = host.hear().conversation
    host.say(greeting={"guest": "guest"}).say(request={"question": "QUESTION_PROCESSES"})
    assert {host.hear().WhichOneof("body") for _ in range(8)} <= {"batch", "keep_alive"}


def test_an_agent_that_does_not_finish_is_given_up_at_a_later_ctrl_c(start, collector):
    asked = Scripted("in", streams.Run(GUEST).add("main;work", 5).flush())
    asked.hello(allows_control=True)
    recorder = start(VIRTPROF, *RECORD, "-p", 1)
    asked.say(reply={"id": asked.hear().request.id, "frame": streams.frame(asked.run.messages[0])})
    wait_for_a_batch("virtprof.vprof")
    recorder.process.send_signal(signal.SIGINT)
    assert asked.hear().HasField("request")
    wait_until(lambda: recorder.process.send_signal(signal.SIGINT) or recorder.process.poll(),
               "it gives up")
    assert "gave up waiting" in recorder.finish(status=1).stderr
    assert report_json("virtprof.vprof")["samples"] == 5


def test_one_guest_cannot_answer_for_another(start, collector):
    asked, other = Scripted("in", streams.Run(GUEST)), Scripted("in", streams.Run("other"))
    asked.hello(allows_control=True)
    other.hello()
    recorder = start(VIRTPROF, *RECORD, "-p", 1)
    number = asked.hear().request.id
    other.say(reply={"id": number, "is_last": True, "failure": "forged"}).say(keep_alive={}).hear()
    asked.say(reply={"id": number, "is_last": True, "failure": "genuine"})
    assert "genuine" in recorder.finish(status=1).stderr


def test_a_dump_comes_through_the_collector(agent, start):
    target = start(workload("locks.c"), "deadlock")
    target.wait_to_say("ready")
    tids = os.listdir(f"/proc/{target.pid}/task")
    wait_until(lambda: [state_of(tid) for tid in tids].count("S") == 107, "only the spinner runs")
    text = virtprof("dump", *RECORD[1:], "-p", target.pid).stdout
    assert f"108 threads on {GUEST}" in text and "100 threads of locks" in text
