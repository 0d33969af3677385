"""Targets that come and go, and hide."""

import json
import resource
import shutil
import signal
import subprocess
import time
import uuid

import pytest

from support import streams
from support.profiles import (assert_matches_cpu_time, count, report_json, report_stacks, share_in,
                              whole_share)
from support.programs import AGENT, run, virtprof
from support.recordings import let_run, thread_named, unused_user
from support.workloads import workload

FILE = "virtprof.vprof"


@pytest.fixture
def name():
    """One that no other process has."""
    return f"vp{uuid.uuid4().hex[:10]}"


def record_life(account, *how, **options):
    target = account.start(workload("lives.c"), *how, stdin=subprocess.PIPE)
    target.wait_to_say("ready")
    recorder = account.record("-p", target.pid, **options)
    target.process.stdin.close()
    recorder.finish()
    return report_stacks(FILE)


@pytest.mark.parametrize("how", ["threads", "children", "execs"])
def test_lives_of_a_few_milliseconds_keep_their_samples_and_names(account, how):
    stacks = record_life(account, how, 100)
    working = [sample for sample in streams.read_samples(FILE)
               if any(frame.name == "brief_work" for frame in sample.frames)]
    # A thread's own timer starts with it, so its last part of a period is never sampled.
    lost = report_json(FILE)["lost"]
    assert len(working) + lost >= 200
    assert len({sample.tid for sample in working}) + lost >= 95
    assert sum(sample.thread == "brief" for sample in working) >= 0.97 * len(working)
    assert whole_share(stacks) >= 0.98


def test_a_process_whose_main_thread_has_exited_is_profiled(account):
    stacks = record_life(account, "headless")
    assert share_in(stacks, "lasting_work") > 0.95 and whole_share(stacks) > 0.99


@pytest.mark.root
def test_5000_threads_need_no_more_than_1024_descriptors(me):
    record_life(me, "crowd", 5000, preexec_fn=lambda: resource.setrlimit(
        resource.RLIMIT_NOFILE, (1024, 1024)))
    assert_matches_cpu_time(report_json(FILE, "--function", "lasting_work"), 0.5)


@pytest.mark.root
def test_samples_in_the_middle_of_an_exec_are_not_cut_stacks(me):
    script = "for i in $(seq 300); do /bin/true; done"
    me.record("-F", 4999, "--", "sh", "-c", script).finish()
    stacks = report_stacks(FILE)
    assert count(stacks, lambda stack: "execve" in stack) > 20
    assert count(stacks, lambda stack: "[truncated]" in stack and "execve" in stack) <= 1


def test_a_process_is_followed_through_exec(account):
    shutil.copy(workload("shares.c"), "second")
    target = account.start("/bin/sh", "-c", "read line; exec ./second 0.2", stdin=subprocess.PIPE)
    recorder = account.record("-p", target.pid)
    target.process.stdin.close()
    recorder.finish()
    stacks = report_stacks(FILE)
    assert count(stacks, lambda stack: stack[0] == "second" and "work" in stack) > 170


def test_a_name_picks_up_a_service_that_restarts_and_leaves_others_out(account, name):
    first = account.start(workload("shares.c"), named=name)
    account.start(workload("shares.c"), named=f"x{name}")
    recorder = account.record("--name", f"{name[:-2]}*")
    let_run(0.1, first)
    first.kill()
    second = account.start(workload("shares.c"), named=name)
    let_run(1, second)
    recorder.finish(signal.SIGINT)

    assert {sample.pid for sample in streams.read_samples(FILE)} == {first.pid, second.pid}
    stacks = report_stacks(FILE, "--pid", second.pid)
    late = share_in(stacks, "[unsampled: before the sampler attached]")
    assert late < 0.8 and share_in(stacks, "work") > 0.95 * (1 - late)


def test_a_name_is_waited_for_and_may_be_longer_than_the_kernels(account, name):
    name += "-with-a-long-tail"
    recorder = account.record("--name", name, "-d", "1h")
    time.sleep(1.1)  # so that the first batch is an empty one
    let_run(1, account.start(workload("shares.c"), named=name))
    recorder.finish(signal.SIGINT)
    assert "sixty" in recorder.stdout and "Note" not in recorder.stdout


IN_NAMESPACE = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")


@pytest.mark.root
def test_a_process_inside_a_pid_namespace_is_profiled_from_outside(scratch):
    run(AGENT, "record", "--", *IN_NAMESPACE, workload("shares.c"), 0.5)
    assert_matches_cpu_time(report_json(FILE, "--function", "work"), 0.5)


@pytest.mark.root
@pytest.mark.parametrize("nesting", [(), IN_NAMESPACE])
def test_the_agent_works_inside_a_pid_namespace(scratch, nesting):
    run(*IN_NAMESPACE, AGENT, "record", "--", *nesting, workload("shares.c"), 0.5)
    assert_matches_cpu_time(report_json(FILE, "--function", "work"), 0.5)


@pytest.mark.root
def test_a_reused_pid_is_not_taken_for_the_old_process(scratch):
    for copy in ("old", "keeper", "impostor"):
        shutil.copy(workload("shares.c"), copy)
    done = run(*IN_NAMESPACE, "sh", "-ec", f"""
        ./old & old=$!
        ./keeper & keeper=$!
        {AGENT} record -p $old,$keeper 2>said >/dev/null & agent=$!
        until grep -qs sampling said; do sleep 0.01; done
        sleep 0.2; kill $old; wait $old || true
        echo $((old - 1)) >/proc/sys/kernel/ns_last_pid
        ./impostor 0.3 & echo $old $!
        wait $!; kill -TERM $agent; wait $agent""")
    assert len(set(done.stdout.split())) == 1
    assert {stack[0] for stack in report_stacks(FILE)} <= {"old", "keeper", "sh"}
    assert share_in(report_stacks(FILE, "--name", "old"), "work") > 0.9


def test_a_thread_is_taken_without_the_rest_of_its_process(account):
    target = account.start(workload("locks.c"), "deadlock")
    target.wait_to_say("ready")
    spinner, sleeper = thread_named(target, "spinner"), thread_named(target, "sleeper")
    account.record("-t", f"{spinner},{sleeper}", "--off-cpu", "-d", 0.3).finish()
    report = report_json("--wall", "--by", "thread")
    assert {row["tid"] for row in report["rows"]} == {spinner, sleeper}
    assert not report["unsampled_ns"]

    def counted(tid):
        counter = account.start(AGENT, "stat", "-t", tid, "-d", 0.2, "--json").finish()
        return json.loads(counter.stdout)["total"]["counts"]["task-clock"]

    assert counted(sleeper) == 0 < counted(spinner)


@pytest.mark.root
def test_a_users_processes_are_followed_as_they_come(me, start):
    user = unused_user()
    program = shutil.copy(workload("shares.c"), ".")
    first = start(program, user=user)
    me.start(workload("shares.c"))
    recorder = me.record("-u", user)
    second = start("/usr/bin/python3", "-c", f"import os\nos.setuid({user})\nwhile True: pass")
    let_run(1.5, second)
    recorder.finish(signal.SIGINT)
    assert {row["pid"] for row in report_json("--by", "process")["rows"]} == {first.pid, second.pid}
    probed = json.loads(virtprof("probe", "-u", user, "--json").stdout)["processes"]
    assert {process["pid"] for process in probed} == {first.pid, second.pid}
    assert "/etc/passwd" in virtprof("probe", "-u", "nobody-at-all", status=1).stderr
