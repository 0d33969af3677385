"""Who holds the lock: --by lock, waiter and waker, and --wall."""

import contextlib
import fcntl
import os
import pathlib
import re
import signal
import time

import pytest

from support.exports import report_csv
from support.profiles import count, report_json, report_stacks
from support.programs import helpers, virtprof, wait_until
from support.recordings import durations, let_wait, thread_named, waits_of
from support.streams import BLOCKED, RUNNABLE, STOLEN, Run
from support.workloads import SOURCES, workload

pytestmark = pytest.mark.usefixtures("scratch")


def hurry(target):
    """Or on a busy machine a waiter that has got the lock keeps it long, waiting for a CPU."""
    target.wait_to_say("ready")
    for tid in os.listdir(f"/proc/{target.pid}/task"):
        with contextlib.suppress(PermissionError, ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, int(tid), -15)


def locks_of(recorder):
    recorder.finish(signal.SIGINT)
    return report_json("--off-cpu", "--by", "lock")["rows"]


def record(account, target, waits=300):
    hurry(target)
    for times in durations(waits, growth=1):
        recorder = account.record("-p", target.pid, "--off-cpu")
        worker = helpers(recorder.pid)["worker"]
        polled = waits_of(worker) + 5
        let_wait(times, target.pid)
        wait_until(lambda: waits_of(worker) >= polled, "the agent has looked several times")
        rows = locks_of(recorder)
        if report_json("--off-cpu")["lost"] == 0:
            return rows


def share_of(parties, role, function):
    return sum(party["share"] for party in parties if (party[role] or "").endswith(function))


def assert_contention(rows, waiter, holder, least_held=0.7):
    """Each of the waiters and the holder waits there at times, but two waiters wait most."""
    lock = rows[0]
    assert lock["contention"] and share_of(lock["waiters"], "waiter", waiter) > 0.8
    assert share_of(lock["holders"], "holder", holder) > least_held
    assert any(name.endswith(holder) for name in lock["holders"][0]["stack"])
    assert share_of(lock["wakers"], "waker", holder) > 0.3
    assert max(row["share"] for row in rows if not row["contention"]) > lock["share"]


@pytest.mark.root
@pytest.mark.parametrize("mode", ["mutex", "file"])
def test_a_lock_has_its_name_waiters_and_holder_and_comes_before_idle_workers(me, mode):
    target = me.start(workload("locks.c"), mode)
    rows = record(me, target)
    assert_contention(rows, "want_table", "hold_table")
    assert rows[0]["lock"] == ("table_lock" if mode == "mutex" else os.path.abspath("locked"))
    assert rows[0]["holders"][0]["tids"] == [thread_named(target, "holder")]
    assert [row["lock"] for row in rows if not row["contention"]][0] == "has_work"

    wakers = {row["waker"]: row for row in report_json("--by", "waker")["rows"]
              if row["share"] > 0.03}
    assert wakers["holder in hold_table"]["contention"] and not wakers["[timer]"]["contention"]
    assert "main" in wakers["locks in main"]["wakers"][0]["stack"]
    text = virtprof("report", "--by=lock").stdout
    assert re.search(r"Holder +[\d.]+%: holder in hold_table", text)

    virtprof("import", "virtprof.vprof", "--store", "store")
    assert report_csv("--store", "store", "--by", "lock,waker") == report_csv("--by", "lock,waker")


@pytest.mark.root
def test_a_wait_of_several_batches_has_its_waker_also_if_it_began_earlier(me):
    target = me.start(workload("locks.c"), "long")
    hurry(target)
    let_wait(2, target.pid, thread_named(target, "holder"))
    recorder = me.record("-p", target.pid, "--off-cpu")
    time.sleep(1.3)
    pathlib.Path("released").touch()
    let_wait(3, target.pid, thread_named(target, "waiter"))
    assert share_of(locks_of(recorder)[0]["holders"], "holder", "hold_table") > 0.7


@pytest.mark.root
def test_a_file_that_is_locked_just_after_another_has_its_path_too(me, start):
    def wait_on(file):
        entry = rf"-> FLOCK .* {target.pid} \S+:{os.fstat(file.fileno()).st_ino} "
        wait_until(lambda: re.search(entry, pathlib.Path("/proc/locks").read_text()), "it waits")

    with open("first", "w") as first, open("second", "w") as second:
        fcntl.flock(first, fcntl.LOCK_EX)
        target = start("/usr/bin/python3", "-c", "import fcntl\nfor name in 'first', 'second':\n"
                                                 "  fcntl.flock(file := open(name), fcntl.LOCK_EX)")
        wait_on(first)
        recorder = me.record("-p", target.pid, "--off-cpu")
        let_wait(30, helpers(recorder.pid)["worker"])
        fcntl.flock(second, fcntl.LOCK_EX)
        fcntl.flock(first, fcntl.LOCK_UN)
        wait_on(second)
        assert os.path.abspath("second") in [row["lock"] for row in locks_of(recorder)]


@pytest.mark.root
def test_a_lock_that_is_built_on_a_pipe_is_found_by_who_wakes_whom(me):
    rows = record(me, me.start(workload("locks.c"), "pipe"))
    assert [row["lock"] for row in rows if row["contention"]] == ["I/O in take_turn"]
    assert report_json("--by", "waiter")["rows"][0]["waiter"] == "take_turn"


@pytest.mark.root
def test_a_waker_that_is_no_target_gives_its_name_and_nothing_of_its_memory(me, start):
    os.mkfifo("pipe")
    reader = start("sh", "-c", "echo ready; exec cat pipe")
    writer = start("bash", "-c", "while sleep 0.02; do echo; done >pipe")
    reader.wait_to_say("ready\n\n")
    waker = record(me, reader, waits=30)[0]["wakers"][0]
    assert (waker["process"], waker["tids"]) == ("bash", [writer.pid])
    assert b"/bash" not in pathlib.Path("virtprof.vprof").read_bytes()
    assert not any("libc" in name or name == "main" for name in waker["stack"])


@pytest.mark.root
def test_pythons_lock(me, start):
    assert_contention(record(me, start("/usr/bin/python3", SOURCES / "locks.py")),
                      "want_table", "hold_table")
    assert re.search(r"mutex +0x\w+ +in want_table\n", virtprof("report", "--by=lock").stdout)


@pytest.mark.root
@pytest.mark.parametrize("mode", ["monitor", "reentrant"])
def test_javas_locks(me, start, mode):
    rows = record(me, start("java", "-XX:TieredStopAtLevel=1", SOURCES / "Locks.java", mode))
    # A quarter of the waiting for a monitor is ended by a timer, and so names no holder.
    assert_contention(rows, "Locks.wantTable", "Locks.holdTable",
                      least_held=0.63 if mode == "monitor" else 0.7)


def test_without_bpf_a_lock_is_named_and_the_report_says_why_its_waker_is_not(account):
    lock = record(account, account.start(workload("locks.c"), "mutex"))[0]
    assert (lock["lock"], lock["kind"], lock["contention"]) == ("table_lock", "mutex", True)
    if account.options:
        assert "takes root and eBPF" in virtprof("report", "--by", "waker").stdout


def test_wall_time_adds_up_to_each_threads_life(account):
    target = account.start(workload("locks.c"), "deadlock")
    target.wait_to_say("ready")
    for seconds in durations(1, growth=1):
        account.record("-p", target.pid, "--off-cpu", "-d", seconds).finish()
        if (report := report_json("--wall", "--by", "thread"))["lost"] == 0:
            break
    lives = [sum(row[f"{kind}_ns"] or 0 for kind in ("used", "stolen", "blocked", "runnable"))
             for row in report["rows"]]
    assert lives == pytest.approx([report["duration_ns"]] * 108, rel=0.15)
    assert count(report_stacks("--wall")) == pytest.approx(108e6, rel=0.03)


def test_wall_time_has_every_kind_in_every_format():
    made = Run(off_cpu=True, sees_stolen=True).add("main;work", 4).add("main;work", 1, kind=STOLEN)
    made.add("main;read;schedule_[k]", 3, kind=BLOCKED).add("main;work", 2, kind=RUNNABLE)
    made.write("virtprof.vprof")
    assert report_stacks("--wall") == {
        ("app", "main", "work"): 4000, ("app", "main", "work", "[stolen]"): 1000,
        ("app", "main", "work", "[runnable]"): 2000,
        ("app", "main", "read", "schedule_[k]", "[blocked]"): 3000}
    assert [(row["function"], row["share"]) for row in report_json("--wall")["rows"][:2]] == [
        ("work", 0.7), ("read", 0.3)]
    assert re.search(r"70.0% +70.0% +4.00 ms +1.00 ms +- +2.00 ms +work",
                     virtprof("report", "--wall").stdout)
    assert virtprof("report", "--wall", "--format", "perf-script").stdout.count("wall-time") == 10
    assert "--off-cpu" in virtprof("report", Run().add("f").write("a"), "--wall", status=1).stderr
