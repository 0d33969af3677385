"""`dump`: every thread's state and stack, with the target left as it was."""

import json
import pathlib
import re

import pytest

from support.programs import AGENT, virtprof, wait_until
from support.recordings import freeze, let_run, state_of, thread_named
from support.workloads import SOURCES, workload

pytestmark = pytest.mark.usefixtures("scratch")


def dump(account, *arguments):
    return json.loads(account.start(AGENT, "dump", "--json", *arguments).finish().stdout)


def functions(group):
    return [frame["function"] for frame in group["frames"]]


def group_in(dumped, function):
    group, = (group for group in dumped["groups"] if function in functions(group))
    return group


def sleepers_switches(target):
    return [status.read_text().split("voluntary_ctxt_switches", 1)[1]
            for status in pathlib.Path(f"/proc/{target.pid}/task").glob("*/status")
            if status.read_text().startswith(("Name:\tsleeper", "Name:\tfirst"))]


@pytest.fixture
def deadlocked(account):
    target = account.start(workload("locks.c"), "deadlock")
    target.wait_to_say("ready")

    def is_at_rest():
        groups = dump(account, "-p", target.pid)["groups"]
        return groups[0]["deadlocked"] and any(
            (len(group["threads"]), group["state"]) == (100, "sleeping") for group in groups)

    wait_until(is_at_rest, "all are at rest")
    let_run(0.02, target)
    return target


def test_a_deadlock_is_named_equal_stacks_are_grouped_and_nobody_is_woken(account, deadlocked):
    before = sleepers_switches(deadlocked)
    dumped = dump(account, "-p", deadlocked.pid)
    assert dumped["thread_count"] == 108 and sleepers_switches(deadlocked) == before
    first = group_in(dumped, "table_then_index")
    assert (first["state"], first["lock"], first["holder"], first["deadlocked"]) == (
        "sleeping", "index_lock", thread_named(deadlocked, "second"), True)
    spinner, = (group for group in dumped["groups"] if group["threads"][0]["name"] == "spinner")
    assert spinner["state"] in ("running", "runnable")
    assert "keep_busy" in functions(spinner) or account.options and not spinner["frames"]

    text = virtprof("dump", "-p", deadlocked.pid, "--no-kernel").stdout
    assert re.search(r"sleeping on table_lock, which thread \d+ holds: a deadlock\nsecond", text)
    assert text.count("    nap (locks)\n") == 1 and "[kernel]" not in text


def test_a_stopped_process_stays_stopped(account, deadlocked):
    freeze(deadlocked)
    wait_until(lambda: state_of(thread_named(deadlocked, "spinner")) == "T", "it has stopped")
    assert group_in(dump(account, "-p", deadlocked.pid), "keep_busy")["state"] == "stopped"
    assert state_of(deadlocked.pid) == "T"


def test_without_perf_the_sleeping_threads_are_still_read(me):
    target = me.start(workload("locks.c"), "deadlock")
    target.wait_to_say("ready")
    wait_until(lambda: state_of(thread_named(target, "sleeper")) == "S", "a thread sleeps")
    done = me.start(workload("refuse.c"), "perf_event_open", AGENT, "dump", "-p",
                    target.pid).finish()
    assert "108 threads" in done.stdout and "    nap (locks)" in done.stdout


@pytest.mark.root
@pytest.mark.parametrize("command, function", [
    (["/usr/bin/python3", SOURCES / "locks.py"], "await_work"),
    (["java", SOURCES / "Locks.java", "monitor"], "Locks.holdTable")])
def test_a_runtimes_frames_have_their_lines(me, start, command, function):
    target = start(*command)
    target.wait_to_say("ready")
    found, *_ = wait_until(lambda: [frame for group in dump(me, "-p", target.pid)["groups"]
                                    for frame in group["frames"] if frame["function"] == function],
                           "its threads have started")
    assert found["file"].endswith(command[1].name) and found["line"] > 0


def test_what_cannot_be_dumped_is_named():
    assert "no target" in virtprof("dump", status=2).stderr
    assert "no running process" in virtprof("dump", "--name", "nothing-at-all", status=1).stderr
