"""The sampler for where perf_event_open is refused."""

import os
import pathlib
import platform
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest

from support.profiles import count, report_json, report_stacks, share_in, whole_share
from support.programs import AGENT, AS_NOBODY, VIRTPROF, cpu_seconds, run, virtprof, wait_until
from support.workloads import workload

RECORD = ("record", "--sampler", "ptrace")
FILE = "virtprof.vprof"

pytestmark = pytest.mark.usefixtures("scratch")


def states(pid):
    """The state and the tracer of each thread."""
    texts = (path.read_text() for path in pathlib.Path(f"/proc/{pid}/task").glob("*/status"))
    return {re.search(r"State:\t(.).*TracerPid:\t(\d+)", text, re.S).groups() for text in texts}


def wait_to_use(pid, seconds):
    goal = cpu_seconds(pid) + seconds
    wait_until(lambda: cpu_seconds(pid) > goal, f"{pid} has run for {seconds} s")


@pytest.fixture
def trace(start):
    """Starts recording a running process."""
    def start_recording(target, *arguments):
        if run(VIRTPROF, "probe", "-p", target.pid, "--require", "ptrace", status=None).returncode:
            pytest.skip("ptrace_scope allows only children")
        recorder = start(VIRTPROF, *RECORD, "-p", target.pid, *arguments)
        recorder.wait_to_say("sampling")
        return recorder

    return start_recording


def test_with_perf_refused_known_shares_come_out_and_the_user_is_warned():
    done = run(workload("refuse.c"), "perf_event_open", VIRTPROF, *RECORD, "-F", 1999, "--",
               workload("shares.c"), 2)
    assert "can change what a program does" in done.stderr
    stacks = report_stacks(FILE)
    for function, known in ("sixty", 0.6), ("thirty", 0.3), ("ten", 0.1):
        assert share_in(stacks, function) == pytest.approx(known, abs=0.05)
    assert whole_share(stacks) > 0.99 and report_json(FILE)["sampler"] == "ptrace"
    assert count(stacks) / 1999 == pytest.approx(2, rel=0.1)


def test_threads_children_and_their_programs_are_followed_and_weighed_by_cpu_time():
    program = workload("shares.c")
    script = f"{program} 0.6 3 & {shutil.copy(program, './other')} 0.3; wait; exit 7"
    virtprof(*RECORD, "--", "sh", "-c", script, status=7)
    stacks = report_stacks(FILE)
    for name, seconds in ("shares", 0.6), ("other", 0.3):
        named = count(stacks, lambda stack: stack[0] == name and "work" in stack)
        assert named / 999 == pytest.approx(seconds, rel=0.1)


def test_a_library_that_is_loaded_later_gets_its_names():
    script = ("import time\nwhile time.process_time() < 0.1: pass\nimport sqlite3\n"
              "sqlite3.connect(':memory:').execute('with n(i) as (values(1) union all "
              "select i + 1 from n limit 1000000) select sum(i) from n').fetchall()")
    virtprof(*RECORD, "--", sys.executable, "-c", script)
    stacks = report_stacks(FILE)
    assert share_in(stacks, "sqlite3_step") > 0.2 and whole_share(stacks) > 0.95


def test_stacks_are_whole_where_process_vm_readv_is_refused():
    run(workload("refuse.c"), "process_vm_readv,pidfd_open=ENOSYS", VIRTPROF, *RECORD, "--",
        workload("shares.c"), 0.2)
    assert share_in(report_stacks(FILE), "main") > 0.9


def test_a_run_outlasts_the_first_thread_and_ends_with_the_last(start, trace):
    script = ("import ctypes, os, sys, threading, time\n"
              "def work():\n"
              "    while time.process_time() < 0.4: pass\n"
              "    os._exit(0)\n"
              "sys.stdin.read(); threading.Thread(target=work).start()\n"
              "ctypes.CDLL(None).pthread_exit(0)")
    target = start(sys.executable, "-c", script, stdin=subprocess.PIPE)
    recorder = trace(target)
    target.process.stdin.close()
    recorder.finish()
    stacks = report_stacks(FILE)
    assert count(stacks) / 999 > 0.3 and whole_share(stacks) > 0.9


def test_a_sleeping_process_is_never_woken(start, trace):
    sleeper = start("sleep", 1000)
    wait_until(lambda: states(sleeper.pid) == {("S", "0")}, "it sleeps")
    turns = pathlib.Path(f"/proc/{sleeper.pid}/schedstat")
    before = turns.read_text()
    trace(sleeper, "-d", "200ms").finish()
    assert turns.read_text() == before and report_json(FILE)["samples"] == 0


def test_time_is_charged_where_a_thread_works_and_not_where_it_wakes(start, trace):
    target = start(workload("fragile.c"), "bursts")
    recorder = trace(target)
    wait_to_use(target.pid, 0.5)
    recorder.finish(signal.SIGINT)
    assert share_in(report_stacks(FILE), "burst") > 0.75


@pytest.mark.parametrize("habit", ["polls", "waits", "signals", "churn"])
def test_the_target_notices_nothing(habit, start, trace):
    if habit in ("waits", "signals") and platform.machine() != "x86_64":
        pytest.skip("on arm64 these can see EINTR")
    target = start(workload("fragile.c"), habit)
    target.wait_to_say("started")
    trace(target, "-F", 4999, "-d", 1).finish()
    target.finish(signal.SIGTERM)
    assert report_json(FILE)["samples"] > 0


def test_a_thread_that_ends_or_execs_while_it_is_seized_holds_nobody_up(start, trace):
    target = start(workload("fragile.c"), "churn")
    trace(target, "-F", 4999)
    end = time.monotonic() + 3
    while time.monotonic() < end:
        reaped = target.stdout
        wait_until(lambda: target.stdout != reaped, "another child has ended")


def test_a_target_can_be_stopped_and_continued_meanwhile(start, trace):
    target = start(workload("shares.c"), 0, 2)
    trace(target, "-F", 4999)
    for _ in range(10):
        wait_to_use(target.pid, 0.01)
        os.kill(target.pid, signal.SIGSTOP)
        wait_until(lambda: states(target.pid) == {("T", "0")}, "it has stopped")
        os.kill(target.pid, signal.SIGCONT)
    wait_to_use(target.pid, 0.01)


def test_a_killed_agent_leaves_the_target_running(start, trace):
    target = start(workload("shares.c"), 0, 2)
    for attempt in range(8):
        recorder = trace(target, "-F", 4999, "-o", attempt)
        wait_until(lambda: any(tracer != "0" for _, tracer in states(target.pid)), "it is traced")
        recorder.finish(signal.SIGKILL, status=-signal.SIGKILL)
        assert states(target.pid) == {("R", "0")}


def test_a_suspended_agent_leaves_the_target_running(start, trace):
    target = start(workload("shares.c"), 0, 2)
    trace(target, "-d", "10ms").finish()
    # The kernel ignores Ctrl-Z for a process group that has no parent in its session.
    job = ("import subprocess, sys; job = subprocess.Popen(sys.argv[1:], process_group=0); "
           "print(job.pid, flush=True); job.wait()")
    shell = start(sys.executable, "-c", job, VIRTPROF, *RECORD, "-F", 4999, "-p", target.pid)
    shell.wait_to_say("sampling")
    agent = int(wait_until(lambda: shell.stdout, "its PID is known"))
    try:
        for _ in range(10):
            wait_to_use(target.pid, 0.01)
            os.kill(agent, signal.SIGTSTP)
            wait_until(lambda: states(agent) == {("T", "0")}, "the agent is suspended")
            assert states(target.pid) == {("R", "0")}
            os.kill(agent, signal.SIGCONT)
    finally:
        os.kill(agent, signal.SIGKILL)


def test_two_runs_at_once_each_see_all_of_the_time(start, trace):
    target = start(workload("shares.c"))
    recorders = [trace(target, "-o", name) for name in ("one", "two")]
    wait_to_use(target.pid, 0.5)
    for recorder, name in zip(recorders, ("one", "two")):
        recorder.finish(signal.SIGINT)
        assert count(report_stacks(name)) / 999 > 0.45


def test_a_process_under_a_debugger_is_refused_with_the_debuggers_name(start):
    # PTRACE_TRACEME makes this test the tracer.
    target = start(sys.executable, "-c", "import ctypes, time; ctypes.CDLL(None).ptrace(0, 0, 0, 0)"
                                         "; print('traced', flush=True); time.sleep(1000)")
    target.wait_to_say("traced")
    assert f"{os.getpid()} (" in virtprof(*RECORD, "-p", target.pid, status=1).stderr


def test_a_loaded_redis_serves_without_errors(start, trace):
    redis = start("redis-server", "--port", 0, "--unixsocket", "socket", "--save", "")
    wait_until(pathlib.Path("socket").exists, "Redis listens")
    recorder = trace(redis)
    load = run("redis-benchmark", "-s", "socket", "-n", 40000, "-t", "incr,lpush", "-q")
    recorder.finish(signal.SIGINT)
    assert not load.stderr
    assert run("redis-cli", "-s", "socket", "get", "counter:__rand_int__").stdout == "40000\n"
    assert "total_error_replies:0" in run("redis-cli", "-s", "socket", "info", "stats").stdout
    # On a busy machine the tracer is late, and the report has a row for the time between its stops.
    stacks = {stack: n for stack, n in report_stacks(FILE).items() if "[unsampled" not in stack[-1]}
    assert whole_share(stacks) > 0.99 and share_in(stacks, "aeMain") > 0.9


@pytest.mark.root
def test_an_ordinary_user_can_trace_a_command(scratch):
    agent, program = shutil.copy(AGENT, scratch), shutil.copy(workload("shares.c"), scratch)
    run(agent, *RECORD, "--", program, 0.3, **AS_NOBODY)
    assert share_in(report_stacks(FILE), "work") > 0.9
