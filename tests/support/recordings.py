"""Recording processes that a test has started, as root or as an ordinary user."""

import contextlib
import os
import pathlib
import re
import shutil
import signal

import pytest

from .programs import AGENT, AS_NOBODY, cpu_seconds, wait_until

STARTED = "sampling "


class Account:
    """Starts the agent and its targets as one user, from copies in the current folder."""

    def __init__(self, start, is_ordinary):
        self._start = start
        self.options = AS_NOBODY if is_ordinary and os.geteuid() == 0 else {}
        self.is_root = os.geteuid() == 0 and not is_ordinary

    def start(self, program, *arguments, named=None, **options):
        copy = os.path.abspath(named or os.path.basename(program))
        if not os.path.exists(copy):
            shutil.copy(program, copy)
        return self._start(copy, *arguments, **self.options, **options)

    def record(self, *arguments, **options):
        """Returns once the agent is sampling."""
        recorder = self.start(AGENT, "record", *arguments, **options)
        recorder.wait_to_say(STARTED)
        return recorder


def unused_user():
    """A user ID that no other test has."""
    return 60000 + os.getpid() % 5000


def pids(*processes):
    return ",".join(str(process.pid) for process in processes)


def durations(first, growth=2):
    """A busy machine starves the agent, which then loses samples. So a recording that lacks too
    many is made again, for longer."""
    yield from (first * growth ** tries for tries in range(7))
    pytest.fail("every recording lacked too many samples")


def let_run(seconds, *processes):
    """Waits until each has had that much more CPU time."""
    goals = {process.pid: cpu_seconds(process.pid) + seconds for process in processes}
    wait_until(lambda: all(cpu_seconds(pid) >= goal for pid, goal in goals.items()),
               f"each target has run for {seconds} s")


def waits_of(pid, tid="*"):
    """How often its threads, or one of them, have gone to sleep."""
    total = 0
    for status in pathlib.Path(f"/proc/{pid}/task").glob(f"{tid}/status"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            total += int(re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", status.read_text())[1])
    return total


def let_wait(times, pid, tid="*"):
    """Waits until it has gone to sleep that many more times."""
    goal = waits_of(pid, tid) + times
    wait_until(lambda: waits_of(pid, tid) >= goal, f"the target has waited {times} times")


def state_of(pid):
    with open(f"/proc/{pid}/stat") as file:
        return file.read().rsplit(")", 1)[1].split()[0]


def freeze(*processes):
    """Stops them, and returns the CPU time of each by its PID."""
    for process in processes:
        os.kill(process.pid, signal.SIGSTOP)
        wait_until(lambda: state_of(process.pid) == "T", "the target has stopped")
    return {process.pid: cpu_seconds(process.pid) for process in processes}


def thaw(*processes):
    for process in processes:
        os.kill(process.pid, signal.SIGCONT)


def thread_named(process, name):
    """The TID of the first of that name."""
    tids = sorted(map(int, os.listdir(f"/proc/{process.pid}/task")))
    return next(tid for tid in tids if open(f"/proc/{tid}/comm").read() == name + "\n")
