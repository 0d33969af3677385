"""No file system, pipe, lock or peer that stops answering holds up the rest, or a signal."""

import concurrent.futures
import contextlib
import fcntl
import os
import pathlib
import re
import shutil
import signal
import sqlite3
import subprocess

import pytest

from support.link import Collector, batches, greeted
from support.profiles import assert_matches_cpu_time, report_json, report_stacks, share_in
from support.programs import (AGENT, PATIENCE, VIRTPROF, assert_ends_at_once, helpers, run, stopped,
                              virtprof, wait_until)
from support.recordings import freeze, let_run, pids, thaw
from support.web import Web
from support.workloads import workload

pytestmark = pytest.mark.usefixtures("scratch")

each_signal = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])


@pytest.fixture
def fuse(scratch, start):
    """Gives a server to stop. The one of `mount` has taken each request by then, so no signal ends
    the wait for its answer."""
    if os.geteuid() != 0 or not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("this machine offers no FUSE")
    servers = []
    pathlib.Path("files").mkdir()
    shutil.copy(workload("plugin.c", "-shared", "-fPIC"), "files/plugin.so")
    for below, above in ("files", "middle"), ("middle", "mount"):
        pathlib.Path(above).mkdir()
        servers.append(start("bindfs", "-f", "-o", "attr_timeout=0,entry_timeout=0", below, above))
        wait_until(lambda: os.path.ismount(above) or servers[-1].process.poll(), "it is mounted")
        if not os.path.ismount(above):
            pytest.skip(f"this machine offers no FUSE: {servers[-1].stderr}")
    yield servers[0].pid
    run("umount", "-l", "mount", "middle")


def load_plugin(account):
    loader = account.start(workload("loader.c"), stdin=subprocess.PIPE)
    loader.process.stdin.write(f"{os.path.abspath('mount/plugin.so')}\n".encode())
    loader.process.stdin.flush()
    loader.wait_to_say("loaded")
    let_run(0.1, loader)
    return loader


def test_a_library_on_fuse_is_named(fuse, account):
    account.record("-p", load_plugin(account).pid, "-d", 0.5).finish()
    assert share_in(report_stacks(), "inner") > 0.9


def test_a_mount_that_has_stopped_holds_up_no_other_target(fuse, account):
    loader, healthy = load_plugin(account), account.start(workload("shares.c"))
    with stopped(fuse):
        # Through pipes, which an abandoned process would keep open.
        said = run(shutil.copy(AGENT, "."), "record", "-p", pids(loader, healthy), "-d", 2,
                   **account.options).stderr
        report = report_json()
        assert share_in(report_stacks("--pid", healthy.pid), "sixty") > 0.4
    assert "mount/plugin.so does not answer" in said
    assert any("does not answer" in note["text"] for note in report["notes"])
    assert report["duration_ns"] == pytest.approx(2e9)
    # Undrained, the rings would lose half of all. An ordinary user's hold only 64 samples each, and
    # that agent cannot raise its priority, so a busy machine alone can cost it a few.
    assert report["lost"] <= (0 if account.is_root else report["samples"] / 5)


def test_a_mount_that_stops_before_its_file_is_read_gives_names_once_it_is_back(fuse, me):
    loader, healthy = load_plugin(me), me.start(workload("shares.c"))
    before = freeze(loader, healthy)[healthy.pid]
    recorder = me.record("-p", pids(loader, healthy), "-F", 199)
    with stopped(fuse):
        thaw(loader, healthy)
        recorder.wait_to_say("does not answer")
        let_run(1, healthy)
    recorder.wait_to_say("answers again")
    let_run(0.5, loader)
    used = freeze(healthy)[healthy.pid] - before
    recorder.finish(signal.SIGINT)
    assert_matches_cpu_time(report_json("--pid", healthy.pid), used)
    assert share_in(report_stacks(), "inner") > 0


def test_a_mount_that_is_only_slow_is_given_up_too(fuse, me, start):
    loader, healthy = load_plugin(me), me.start(workload("shares.c"))
    delayer = start("strace", "-f", "-p", fuse, "-o", os.devnull, "-e", "trace=writev",
                    "-e", "inject=writev:delay_enter=400ms")
    delayer.wait_to_say("attached")
    recorder = me.record("-p", pids(loader, healthy))
    recorder.wait_to_say("does not answer")
    let_run(0.2, healthy)
    recorder.finish(signal.SIGINT)
    delayer.finish(signal.SIGTERM, status=None)
    assert report_json("--pid", healthy.pid)["samples"] > 0


@pytest.mark.parametrize("command", [["probe", "-p"], ["top", "--plain", "-p"]])
def test_other_commands_get_past_such_a_mount(fuse, me, command):
    loader = load_plugin(me)
    with stopped(fuse):
        assert "does not answer" in virtprof(*command, loader.pid).stderr


def test_a_report_gets_past_a_debug_file_on_such_a_mount(fuse, me):
    me.record("-p", load_plugin(me).pid, "-d", 0.3).finish()
    with stopped(fuse):
        done = virtprof("report", "--by", "line")
    assert "mount/plugin.so does not answer" in done.stderr and "inner" in done.stdout


@contextlib.contextmanager
def full_pipe():
    reading, writing = os.pipe()
    os.write(writing, b"\n" * fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096))
    with open(reading, "rb", buffering=0) as reader, open(writing, "wb") as writer:
        yield reader, writer


@pytest.mark.parametrize("number", [None, signal.SIGINT])
def test_a_recording_that_nobody_reads_ends_and_is_kept(me, number):
    target = me.start(workload("shares.c"))
    with full_pipe() as (_, writer):
        recorder = me.start("/bin/bash", "-c", f'exec "$@" >&{writer.fileno()}', "bash", AGENT,
                            "record", "-p", target.pid, "-o", "-", "-d", 1000 if number else 2,
                            pass_fds=[writer.fileno()])
        recorder.wait_to_say("still waiting for the reader of standard output")
        assert_ends_at_once(recorder, number)
    assert recorder.process.returncode == 1
    report = report_json(re.search(r"did not take is in (\S+)", recorder.stderr)[1])
    assert report["samples"] > 0 and report["lost"] == 0 and not report["may_lack_samples"]


def test_a_collector_serves_while_nobody_reads_its_log():
    with full_pipe() as (reader, writer):
        collector = subprocess.Popen([VIRTPROF, "collect", "--store", "store", "--listen",
                                      "unix:in"], stderr=writer)
        try:
            wait_until(lambda: os.path.exists("in"), "it listens")
            greeted(batches("first")).deliver()
            reader.read(4096)
            greeted(batches("second")).deliver()
            assert b"while nobody read this log" in reader.read(4096)
        finally:
            collector.terminate()
            assert collector.wait(PATIENCE) == 0


def test_a_collector_starts_and_serves_while_its_store_is_locked(start):
    virtprof("import", batches("earlier").write("a.vprof"), "--store", "store")
    with contextlib.closing(sqlite3.connect("store/samples.db")) as other_program:
        other_program.execute("BEGIN IMMEDIATE")
        collector = Collector(start)
        first = greeted(batches("first"))
        for message in first.run.messages:
            first.say(message)
        collector.background.wait_to_say("keeps it locked")
        second = greeted(batches("second"))
        assert [peer.name for peer in collector.status().peers] == ["first", "second"]
    first.wait_for(3)
    second.deliver()
    assert collector.report()["samples"] == 90


@pytest.mark.parametrize("command", [["collect", "--listen", "unix:in"], ["import", "b.vprof"]])
def test_a_locked_store_holds_up_no_signal(start, command):
    virtprof("import", batches("earlier").write("a.vprof"), "--store", "store")
    batches("later").write("b.vprof")
    with contextlib.closing(sqlite3.connect("store/samples.db")) as other_program:
        other_program.execute("BEGIN IMMEDIATE")
        waiting = start(VIRTPROF, *command, "--store", "store")
        if "collect" in command:
            waiting.wait_to_say("listening")
            agent = greeted(batches())
            agent.say(agent.run.messages[0])
        waiting.wait_to_say("lock")
        assert_ends_at_once(waiting)


def test_frozen_agents_hold_up_no_other_request(start):
    collector = Collector(start, "--web", "0")
    web = Web(collector.background)
    frozen = [greeted(batches(f"guest-{i}"), allows_control=True) for i in range(8)]
    with concurrent.futures.ThreadPoolExecutor(len(frozen)) as pool:
        asked = [pool.submit(web.ask, "/api/processes", guest=f"guest-{i}") for i in range(8)]
        assert all(agent.hear().HasField("request") for agent in frozen)
        assert [web.ask(path).status for path in ("/api/sources", "/api/fleet", "/metrics")] == [
            200] * 3
        assert not any(answer.done() for answer in asked)
        assert "gave up waiting for the agent in guest-0" in asked[0].result().json(500)["error"]


@each_signal
def test_a_stream_to_a_stopped_collector_ends_and_keeps_its_samples(me, start, number):
    collector, target = Collector(start), me.start(workload("shares.c"))
    with stopped(collector.background.pid):
        agent = me.start(AGENT, "stream", "--to", "unix:in", "-p", target.pid)
        agent.wait_to_say("sampling")
        let_run(0.3, target)
        assert_ends_at_once(agent, number)
    assert report_json(re.search(r"acknowledged in (\S+)", agent.stderr)[1])["samples"] > 0


@pytest.mark.parametrize("command", [["guests"], ["record", "--guest", "a", "--all"]])
def test_a_stopped_collector_is_reported_and_holds_up_no_signal(start, command):
    collector = Collector(start)
    with stopped(collector.background.pid):
        waiting = start(VIRTPROF, *command, "--store", "store")
        waiting.wait_to_say("still waiting for the")
        assert_ends_at_once(waiting)


def test_a_stopped_worker_holds_up_no_signal(me):
    target = me.start(workload("shares.c"))
    recorder = me.record("-p", target.pid)
    wait_until(lambda: os.path.exists("virtprof.vprof"), "a batch is written")
    with stopped(helpers(recorder.pid)["worker"]):
        assert_ends_at_once(recorder, may_crash=True)
    assert "stopped answering" in recorder.stderr and report_json()["samples"] > 0


def test_a_command_that_is_slow_to_end_is_left_to_it_after_a_signal(me):
    recorder = me.record("--", "sh", "-c", "trap '' TERM; touch ready; sleep 1000")
    wait_until(lambda: os.path.exists("ready"), "it ignores the signal")
    assert_ends_at_once(recorder)
    os.kill(int(re.search(r"leaving it as process (\d+)", recorder.stderr)[1]), 0)


def test_a_signal_ends_a_command_that_is_stuck_in_its_own_output(me):
    with full_pipe() as (_, writer):
        top = subprocess.Popen([VIRTPROF, "top", "--plain", "-d", "1000", "-I", "0.1s", "-p",
                                str(me.start(workload("shares.c")).pid)], stdout=writer,
                               stderr=subprocess.PIPE)
        wait_until(lambda: "pipe_write" in pathlib.Path(f"/proc/{top.pid}/wchan").read_text(),
                   "it is stuck")
        top.terminate()
        top.communicate(timeout=PATIENCE)
