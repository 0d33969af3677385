"""Time off the CPU: `--off-cpu`, and the guest's own clocks."""

import datetime
import os
import signal
import time

import pytest

from support import streams
from support.profiles import count, report_json, report_stacks
from support.programs import AGENT, VIRTPROF, helpers, stopped, wait_until
from support.recordings import durations, let_run, let_wait, pids, state_of
from support.workloads import workload

FILE = "virtprof.vprof"


def microseconds_in(stacks, function):
    return count(stacks, lambda stack: function in stack)


def start_waits(account, *flags):
    target = account.start(workload("waits.c", *flags))
    tasks = f"/proc/{target.pid}/task"
    wait_until(lambda: [state_of(tid) for tid in os.listdir(tasks)] == ["S", "S"], "both wait")
    return target


def test_known_waits_come_out_and_add_up_to_the_elapsed_time(account):
    target = start_waits(account)
    for seconds in durations(2.5 if account.is_root else 5, growth=1):  # a user has only polls
        account.record("-p", target.pid, "--off-cpu", "-d", seconds).finish()
        # A poll that comes late stands for all the time since the last.
        if max(sample.weight for sample in streams.read_samples(FILE)
               if sample.tid == target.pid) < 0.1e9:
            break

    stacks = report_stacks(FILE, "--off-cpu")
    blocked = {stack: weight for stack, weight in stacks.items() if stack[-1] != "[runnable]"}
    long, short = (microseconds_in(blocked, name) for name in ("long_wait", "short_wait"))
    assert long / (long + short) == pytest.approx(0.75, abs=0.05)
    assert microseconds_in(blocked, "endless_wait") == pytest.approx(seconds * 1e6, rel=0.02)
    assert count(stacks) == pytest.approx(2 * seconds * 1e6, rel=0.03)


@pytest.mark.root
def test_waits_have_whole_stacks_in_code_with_frame_pointers(me):
    target = start_waits(me, "-O0", "-fno-omit-frame-pointer")
    me.record("-p", target.pid, "--off-cpu", "-d", 0.3).finish()
    stacks = report_stacks(FILE, "--off-cpu")
    assert any("start_thread" in stack and "endless_wait" in stack for stack in stacks)
    assert not microseconds_in(stacks, "[truncated]")


@pytest.mark.root
def test_a_wait_below_pages_that_were_never_touched_has_a_whole_stack(me):
    me.record("--off-cpu", "--", workload("hollow.c"), "wait").finish()
    assert microseconds_in(report_stacks(FILE, "--off-cpu"), "main") > 0.95 * 0.5e6


@pytest.mark.root
def test_a_wait_counts_once_and_in_its_place_however_the_agent_is_held_up(me):
    """A poll that follows a stop must leave alone the waits whose reports are yet to be read."""
    target = start_waits(me)
    recorder = me.record("-p", target.pid, "--off-cpu")
    worker = helpers(recorder.pid)["worker"]
    for _ in range(5):
        with stopped(worker):
            let_wait(8, target.pid)
    recorder.finish(signal.SIGINT)

    weights = [sample.weight for sample in streams.read_samples(FILE)
               if sample.tid == target.pid and sample.kind == streams.BLOCKED]
    assert sum(weight > 9e6 for weight in weights) >= 30, weights


def test_a_change_of_rate_does_not_count_a_wait_again(me, start):
    collector = start(VIRTPROF, "collect", "--store", "store", "--listen", "unix:in")
    target = start_waits(me)
    agent = start(AGENT, "stream", "--to", "unix:in", "-p", target.pid, "--off-cpu", "-F", 999,
                  "--max-overhead", 0.01)
    agent.wait_to_say("lowered the rate")
    target.kill()  # which wakes both threads
    killed = time.time()
    agent.finish()
    collector.finish(signal.SIGTERM)

    began = datetime.datetime.fromisoformat(report_json("--store", "store")["start"])
    elapsed = 1e6 * (killed - began.timestamp())
    assert count(report_stacks("--store", "store", "--off-cpu")) == pytest.approx(2 * elapsed,
                                                                                  rel=0.2)


def test_waiting_for_a_cpu_is_kept_apart_from_being_blocked(account):
    cpu = {min(os.sched_getaffinity(0))}
    others = [account.start(workload("shares.c"), preexec_fn=lambda: os.sched_setaffinity(0, cpu))
              for _ in range(2)]

    def delay():
        return sum(int(open(f"/proc/{other.pid}/schedstat").read().split()[1]) for other in others)

    let_run(0.02, *others)
    for seconds in durations(0.7, growth=1):
        recorder = account.record("-p", pids(*others), "--off-cpu")
        before, began = delay(), time.monotonic_ns()
        let_run(seconds, *others)
        waiting_share = (delay() - before) / (time.monotonic_ns() - began)
        recorder.finish(signal.SIGINT)
        if (report := report_json(FILE))["lost"] == 0:
            break

    stacks = report_stacks(FILE, "--off-cpu")
    truth = waiting_share * report["duration_ns"]
    assert 1000 * microseconds_in(stacks, "[runnable]") == pytest.approx(truth, rel=0.1)
    assert microseconds_in(stacks, "[runnable]") > 0.97 * count(stacks)
    assert report["waiting_ns"] == pytest.approx(truth, rel=0.1)


@pytest.mark.root
def test_the_samples_stay_few_however_often_a_process_switches(me):
    target = me.start(workload("ping_pong.c"))

    def switches():
        return int(open(f"/proc/{target.pid}/schedstat").read().split()[2])

    for seconds in durations(0.7, growth=1):
        began = time.monotonic()
        recorder = me.record("-p", target.pid, "--off-cpu")
        before = switches()
        let_run(seconds, target)
        switched = switches() - before
        recorder.finish(signal.SIGINT)
        elapsed = time.monotonic() - began
        if (report := report_json(FILE))["lost"] == 0:
            break

    samples = [sample for sample in streams.read_samples(FILE) if sample.pid == target.pid]
    waits = [sample for sample in samples if sample.kind in (streams.BLOCKED, streams.RUNNABLE)]
    assert len(waits) < min(switched / 10, 1100 * elapsed)
    assert sum(sample.weight for sample in samples) == pytest.approx(report["duration_ns"], rel=0.2)
