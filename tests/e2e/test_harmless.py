"""What the user did not ask for is not done to a target."""

import json
import os
import pathlib
import platform
import sys

import pytest

from support.profiles import count, report_stacks
from support.programs import VIRTPROF, run, virtprof
from support.workloads import workload

DD = ("dd", "if=/dev/urandom", "of=copy", "bs=16M", "count=4")
WRITER = (sys.executable, "-u", "-c", "for _ in range(200):\n    print('x' * 999999)")
FILE = "virtprof.vprof"

pytestmark = pytest.mark.usefixtures("scratch")
only_x86 = pytest.mark.skipif(platform.machine() != "x86_64",
                              reason="on arm64 a stop hides the call's first argument")


def without_perf(*command, **options):
    return run(workload("refuse.c"), "perf_event_open", *command, **options)


def suggestion(done):
    return done.stderr.splitlines()[-1].split("run: ", 1)[1]


@pytest.mark.parametrize("program", [DD, WRITER])
@pytest.mark.parametrize("command", [["record"], ["top"], ["stream", "--to", "unix:in"]])
def test_with_perf_refused_nothing_is_run_under_ptrace_unasked(command, program):
    done = without_perf(VIRTPROF, *command, "--", *program, status=1)
    assert "seccomp" in done.stderr and "loses data" in done.stderr
    assert suggestion(done).startswith(f"{VIRTPROF} {command[0]} --sampler ptrace ")
    assert not done.stdout and not os.listdir()


@pytest.mark.parametrize("command", [["record"], ["record", "--sampler", "auto"],
                                     ["top", "--sampler=auto", "--plain"]])
def test_the_suggested_command_can_be_pasted(command):
    words = ["it's", "", "$HOME *", "two\nlines\\", "--sampler", "é"]
    script = "import json, sys; json.dump(sys.argv[1:], open('words', 'w'))"
    done = without_perf(VIRTPROF, *command, "--", sys.executable, "-c", script, *words, status=1)
    without_perf("bash", "-c", suggestion(done))
    assert json.loads(pathlib.Path("words").read_text()) == words


def test_a_command_too_long_to_show_is_not_shown_in_part():
    done = without_perf(VIRTPROF, "record", "--", "echo", "x" * 800, status=1)
    assert "add --sampler ptrace" in done.stderr and "echo" not in done.stderr


def test_ptrace_is_not_suggested_where_it_is_refused_too():
    done = run(workload("refuse.c"), "perf_event_open,ptrace", VIRTPROF, "record", "true", status=1)
    assert "--sampler ptrace" not in done.stderr


@only_x86
@pytest.mark.parametrize("device", ["urandom", "zero"])
def test_under_ptrace_dd_copies_all_of_a_device(device):
    without_perf(VIRTPROF, "record", "--sampler", "ptrace", "-F", 4999, "--", *DD,
                 f"if=/dev/{device}")
    assert os.path.getsize("copy") == 64 << 20


@only_x86
def test_under_ptrace_getrandom_is_whole_and_keeps_its_time():
    script = ("import os, time\n"
              "while time.process_time() < 0.5: assert len(os.getrandom(1 << 24)) == 1 << 24")
    without_perf(VIRTPROF, "record", "--sampler", "ptrace", "--", sys.executable, "-c", script)
    stacks = report_stacks(FILE)
    assert count(stacks) / 999 > 0.4


@only_x86
def test_under_ptrace_output_is_never_lost_in_silence():
    done = without_perf("bash", "-c", '"$@" | wc -c', "-", VIRTPROF, "record", "--sampler",
                        "ptrace", "-F", 4999, "-o", "/dev/null", "--", *WRITER)
    is_whole = int(done.stdout) == 200_000_000
    assert is_whole != ("cut short a write" in done.stderr)


@pytest.mark.parametrize("target", [("--name", "A"), ("-p", os.getpid()), ("--unit=A",)])
@pytest.mark.parametrize("command", [["record"], ["stat"], ["top"], ["stream", "--to", "unix:in"],
                                     ["record", "--ssh", "guest"],
                                     ["stat", "--ssh", "guest"]])
def test_a_word_beside_a_target_is_not_run(command, target):
    done = virtprof(*command, *target, "/bin/touch", "ran", "--", "-d", 1, status=2,
                    env={"PATH": "/no-ssh-here"})
    assert "'/bin/touch' follows --" in done.stderr and "put -- before it" in done.stderr
    assert not os.listdir()


@pytest.mark.parametrize("arguments", [("--name", "A", "--"), ()])
def test_a_command_is_run_after_the_separator_or_when_it_is_the_only_target(arguments):
    virtprof("stat", *arguments, "touch", "ran")
    assert os.listdir() == ["ran"]


@pytest.mark.parametrize("command, says", [
    (["record", "--sampler", "ptrace"], "the time given with -d is up"),
    (["stat"], "the time given with -d is up"),
    (["top", "--sampler", "ptrace"], "profiling has stopped"),
])
def test_ending_a_command_is_announced(command, says):
    done = virtprof(*command, "-d", "200ms", "--", "sleep", 1000)
    assert f"{says}, and sleep is still running: ending it with SIGTERM" in done.stderr
    assert "SIGTERM" not in virtprof(*command, "-d", 100, "--", "true").stderr
