"""Time off the CPU: `--off-cpu`, and the guest's own clocks."""

import os
import signal
import time

import pytest

from support import streams
from support.profiles import count, report_json, report_stacks
from support.programs import AGENT, VIRTPROF, wait_until
from support.recordings import let_run, pids
from support.workloads import workload

FILE = "virtprof.vprof"


def microseconds_in(stacks, function):
    return count(stacks, lambda stack: function in stack)


def test_known_waits_come_out_and_add_up_to_the_elapsed_time(account):
    target = account.start(workload("waits.c"))
    wait_until(lambda: len(os.listdir(f"/proc/{target.pid}/task")) == 2, "both threads are there")
    account.record("-p", target.pid, "--off-cpu", "-d", 2.5).finish()

    stacks = report_stacks(FILE, "--off-cpu")
    blocked = {stack: weight for stack, weight in stacks.items() if stack[-1] != "[runnable]"}
    long, short = (microseconds_in(blocked, name) for name in ("long_wait", "short_wait"))
    assert long / (long + short) == pytest.approx(0.75, abs=0.05)
    assert microseconds_in(blocked, "endless_wait") == pytest.approx(2.5e6, rel=0.02)
    assert count(stacks) == pytest.approx(2 * 2.5e6, rel=0.03)


@pytest.mark.root
def test_waits_have_whole_stacks_in_code_with_frame_pointers(me):
    target = me.start(workload("waits.c", "-O0", "-fno-omit-frame-pointer"))
    wait_until(lambda: len(os.listdir(f"/proc/{target.pid}/task")) == 2, "both threads are there")
    me.record("-p", target.pid, "--off-cpu", "-d", 0.3).finish()
    stacks = report_stacks(FILE, "--off-cpu")
    assert any("start_thread" in stack and "endless_wait" in stack for stack in stacks)
    assert not microseconds_in(stacks, "[truncated]")


@pytest.mark.root
def test_a_wait_below_pages_that_were_never_touched_has_a_whole_stack(me):
    me.record("--off-cpu", "--", workload("hollow.c"), "wait").finish()
    assert microseconds_in(report_stacks(FILE, "--off-cpu"), "main") > 0.95 * 0.5e6


def test_a_change_of_rate_does_not_count_a_wait_again(me, start):
    collector = start(VIRTPROF, "collect", "--store", "store", "--listen", "unix:in")
    target = me.start(workload("waits.c"))
    wait_until(lambda: len(os.listdir(f"/proc/{target.pid}/task")) == 2, "both threads are there")
    agent = start(AGENT, "stream", "--to", "unix:in", "-p", target.pid, "--off-cpu", "-F", 999,
                  "--max-overhead", 0.01)
    agent.wait_to_say("lowered the rate")
    target.kill()  # which wakes both threads
    agent.finish()
    collector.finish(signal.SIGTERM)

    elapsed = report_json("--store", "store")["duration_ns"] / 1000
    assert count(report_stacks("--store", "store", "--off-cpu")) == pytest.approx(2 * elapsed,
                                                                                  rel=0.2)


def test_waiting_for_a_cpu_is_kept_apart_from_being_blocked(account):
    cpu = {min(os.sched_getaffinity(0))}
    others = [account.start(workload("shares.c"), preexec_fn=lambda: os.sched_setaffinity(0, cpu))
              for _ in range(2)]

    def delay():
        return sum(int(open(f"/proc/{other.pid}/schedstat").read().split()[1]) for other in others)

    let_run(0.02, *others)
    recorder = account.record("-p", pids(*others), "--off-cpu")
    before = delay()
    let_run(0.7, *others)
    truth = delay() - before
    recorder.finish(signal.SIGINT)

    stacks = report_stacks(FILE, "--off-cpu")
    assert 1000 * microseconds_in(stacks, "[runnable]") == pytest.approx(truth, rel=0.1)
    assert microseconds_in(stacks, "[runnable]") > 0.97 * count(stacks)
    assert report_json(FILE)["waiting_ns"] == pytest.approx(truth, rel=0.1)


@pytest.mark.root
def test_the_samples_stay_few_however_often_a_process_switches(me):
    target = me.start(workload("ping_pong.c"))

    def switches():
        return int(open(f"/proc/{target.pid}/schedstat").read().split()[2])

    began = time.monotonic()
    recorder = me.record("-p", target.pid, "--off-cpu")
    before = switches()
    let_run(0.7, target)
    switched = switches() - before
    recorder.finish(signal.SIGINT)
    elapsed = time.monotonic() - began

    samples = [sample for sample in streams.read_samples(FILE) if sample.pid == target.pid]
    waits = [sample for sample in samples if sample.kind in (streams.BLOCKED, streams.RUNNABLE)]
    assert len(waits) < min(switched / 10, 1100 * elapsed)
    report = report_json(FILE)
    assert sum(sample.weight for sample in samples) == pytest.approx(report["duration_ns"], rel=0.2)
    assert report["lost"] == 0
