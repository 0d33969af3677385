"""What people type after `record`, right and wrong."""

import os
import pathlib
import resource
import signal
import stat
import subprocess

import pytest

from support import streams
from support.programs import AGENT, VIRTPROF, run, virtprof, wait_until
from support.recordings import Account, let_run, unused_user
from support.workloads import workload

FILE = pathlib.Path("virtprof.vprof")
EARLIER = b"an earlier recording"


@pytest.fixture
def gone(start):
    return start("true").finish().pid


@pytest.mark.parametrize("typed", [
    ["-p", "{0},{1}"], ["-p", "{0}, {1}"], ["-p", "{1} {0}"], ["-p", "{0}\n{1}\n"],
    ["-p", "{0}", "{1}"], ["-p", "{0}", "-p", "{1}"], ["-p{0},{1},{0}"], ["--pid={0},{1},"]])
def test_pid_lists_as_people_type_them_give_one_result(me, typed):
    targets = [me.start(workload("shares.c")) for _ in range(2)]
    numbers = [target.pid for target in targets]
    recorder = me.record(*(word.format(*numbers) for word in typed))
    let_run(0.03, *targets)
    recorder.finish(signal.SIGINT)
    assert {sample.pid for sample in streams.read_samples(FILE)} == set(numbers)


def test_a_pid_that_has_gone_is_a_warning_while_others_remain(me, gone):
    target = me.start(workload("shares.c"))
    done = virtprof("record", "-p", f"{gone},{target.pid}", "-d", "100ms")
    assert f"no such process: {gone}" in done.stderr


@pytest.mark.parametrize("arguments, status, cause", [
    (["-p", "{gone}"], 1, "no such process"),
    (["-p", "12x"], 2, "12x"),
    (["-p", "0"], 2, "'0'"),
    (["-p", ""], 2, "-p"),
    ([], 2, "no target"),
    (["-F", "fast", "--", "true"], 2, "fast"),
    (["-F", "99", "-c", "1000", "--", "true"], 2, "-F and -c"),
    (["-d", "soon", "--", "true"], 2, "soon"),
    (["--sampler", "magic", "--", "true"], 2, "magic"),
    (["-o", "missing/folder", "--", "true"], 1, "missing/folder"),
    (["-o", ".", "--", "true"], 1, "directory"),
    (["--", "no-such-program"], 1, "no-such-program"),
    (["--name", "no-such-name-7f3a"], 1, "no-such-name-7f3a"),
])
def test_bad_input_gets_one_message_and_leaves_files_as_they_were(scratch, gone, arguments, status,
                                                                  cause):
    FILE.write_bytes(EARLIER)
    done = virtprof("record", *(word.format(gone=gone) for word in arguments), status=status)
    messages = [line for line in done.stderr.splitlines()
                if line.startswith("virtprof:") and "sampling " not in line]
    assert len(messages) == 1 and cause in messages[0]
    assert os.listdir() == [FILE.name] and FILE.read_bytes() == EARLIER


def test_a_name_that_never_comes_to_match_fails_at_the_end(scratch):
    FILE.write_bytes(EARLIER)
    done = virtprof("record", "--name", "no-such-name-7f3a", "-d", "1100ms", status=1)
    assert "waiting for one" in done.stderr
    assert os.listdir() == [FILE.name] and FILE.read_bytes() == EARLIER


def test_an_earlier_recording_at_the_default_name_is_kept(scratch):
    FILE.write_bytes(EARLIER)
    virtprof("record", "--", "true")
    assert pathlib.Path(f"{FILE}.old").read_bytes() == EARLIER
    assert streams.read_messages(FILE)
    assert stat.S_IMODE(FILE.stat().st_mode) == 0o600


def test_a_recording_sent_to_dev_stdout_is_not_overwritten_by_the_summary(scratch):
    run("sh", "-c", f"{VIRTPROF} record -o /dev/stdout -- true >{FILE}")
    assert FILE.read_bytes().startswith(b"VIRTPROF")


def test_an_output_that_another_run_is_writing_is_refused(me):
    target = me.start(workload("shares.c"))
    first = me.record("-p", target.pid)
    assert "another" in virtprof("record", "-p", target.pid, status=1).stderr
    let_run(0.05, target)
    assert "sixty" in first.finish(signal.SIGINT).stdout


def test_a_full_disk_is_named_and_what_was_written_can_be_read(me):
    recorder = me.record("--", workload("shares.c"))
    wait_until(FILE.exists, "a batch is out")
    resource.prlimit(recorder.pid, resource.RLIMIT_FSIZE, (FILE.stat().st_size + 50,) * 2)
    assert f"cannot write {FILE}" in recorder.finish(status=1).stderr
    assert "sixty" in virtprof("report").stdout
    assert "space" in virtprof("record", "-o", "/dev/full", "--", "true", status=1).stderr


@pytest.mark.root
def test_a_refusal_names_process_owner_cause_and_remedy_and_the_rest_go_on(me, start):
    user = Account(start, is_ordinary=True)
    roots, own = me.start(workload("shares.c")), user.start(workload("shares.c"))

    alone = user.start(AGENT, "record", "-p", roots.pid).finish(status=1).stderr
    assert f"cannot profile {roots.pid} (shares)" in alone
    assert "belongs to user root" in alone and "sudo" in alone

    recorder = user.record("-p", f"{roots.pid},{own.pid}")
    let_run(0.05, own)
    recorder.finish(signal.SIGINT)
    assert f"cannot profile {roots.pid}" in recorder.stderr
    assert f"shares ({own.pid})" in recorder.stdout
    assert "1 process could not be profiled" in virtprof("report").stdout


@pytest.mark.root
def test_a_users_limit_on_descriptors_is_named_with_its_value(scratch, start):
    user = Account(start, is_ordinary=True)
    target = user.start(workload("lives.c"), "crowd", 200, stdin=subprocess.PIPE)
    target.wait_to_say("ready")
    recorder = user.start(AGENT, "record", "-p", target.pid, "--sampler", "timer",
                          preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100)))
    message = recorder.finish(status=1).stderr
    assert "100 open files (RLIMIT_NOFILE)" in message


@pytest.mark.root
def test_a_user_with_little_locked_memory_still_gets_a_profile(scratch, start):
    account = Account(start, is_ordinary=True)
    account.options = {**account.options, "user": unused_user()}  # as a user's profilers share it
    recorder = account.record(
        "--", "sh", "-c", "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536)))
    recorder.finish()
    assert "ulimit -l" in virtprof("report").stdout
    assert streams.read_samples(FILE)


@pytest.mark.parametrize("program", [VIRTPROF, AGENT])
def test_every_command_has_help_with_examples(program):
    listing = run(program, "--help").stdout.split("Commands")[1].split("\n\n")[0]
    commands = [line.split()[0] for line in listing.splitlines()[1:]]
    assert {"probe", "record", "report", "stream"} <= set(commands)
    for command in commands:
        assert f"{program.name} {command}" in run(program, command, "--help").stdout.split(
            "Examples")[1]
    assert run(program, "--version").stdout.startswith(f"{program.name} ")
