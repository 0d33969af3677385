"""Recording the program that each runtime has in tests/workloads."""

import contextlib
import os
import pathlib
import re
import signal

import pytest

from .profiles import report_json, report_stacks
from .programs import wait_until
from .recordings import durations, let_run
from .runtimes import CALLERS, CAPTURED, SOURCE_OF, installed
from .stack_cases import assert_calls

FILE = "virtprof.vprof"
RATE = 4999
WARM_UP = {"java": 0.3, "javascript": 0.5, "dotnet": 0.5}
ALL = installed()
PYTHON, JAVA, NODE, PHP, RUBY = SYSTEMS = ALL[:5]


def marks_of(runtime):
    return [pytest.mark.root][:runtime.language in CAPTURED]


def for_each(runtimes, *languages):
    return pytest.mark.parametrize("runtime", [
        pytest.param(runtime, id=runtime.name, marks=marks_of(runtime))
        for runtime in runtimes if runtime.language in (languages or SOURCE_OF)])


def start_shop(start, runtime, mode, *flags, before=(), **options):
    target = start(*before, *runtime.command(mode, *flags), **options)
    target.wait_to_say("ready")
    return target


def samples_of(recorder):
    return int(re.search(r"^Samples +([\d,]+)", recorder.stdout, re.M)[1].replace(",", ""))


def record(account, target, *arguments, samples=1000, rate=RATE, let=let_run):
    for seconds in durations(1.15 * samples / rate):
        recorder = account.record("-p", target.pid, "-F", rate, *arguments)
        let(seconds, target)
        if samples_of(recorder.finish(signal.SIGINT)) >= samples:
            return recorder


def let_descendants_run(seconds, target):
    """As let_run(), for all of its process group, and their children that have ended."""
    def used():
        ticks = 0
        for stat in pathlib.Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                fields = stat.read_text().rsplit(")", 1)[1].split()
                ticks += sum(map(int, fields[11:15])) * (int(fields[2]) == target.pid)
        return ticks / os.sysconf("SC_CLK_TCK")

    goal = used() + seconds
    wait_until(lambda: used() >= goal, f"the target's processes have run for {seconds} s")


def stacks_of(me, start, runtime, mode, *flags, **options):
    target = start_shop(start, runtime, mode, *flags)
    let_run(WARM_UP.get(runtime.language, 0), target)
    record(me, target, **options)
    return report_stacks(FILE)


def stacks_of_two_threads(me, start, runtime):
    """The first thread's, and the other's."""
    target = start_shop(start, runtime, "threads")
    for samples in durations(1500):
        record(me, target, samples=samples)
        tids = [row["tid"] for row in report_json(FILE, "--by", "thread")["rows"]
                if row["samples"] >= 300]
        if len(tids) == 2:
            return [report_stacks(FILE, "--thread", tid)
                    for tid in sorted(tids, key=lambda tid: tid != target.pid)]


def assert_shop_is_named(runtime, stacks, **options):
    spin = runtime.function("spin")
    assert_calls(stacks, f"{CALLERS[runtime.language]} * {spin}", **options)


def count_right_names(stacks):
    """Under churn, the name of each function says which caller it must have. None may be wrong."""
    right = 0
    for stack, samples in stacks.items():
        for caller, callee in zip(stack, stack[1:]):
            expected = re.search(r"(even|odd)(_c|C)aller", caller)
            found = re.search(r"(?:^|Made_)(even|odd)[_.]", callee)
            if expected and found:
                assert found[1] == expected[1], f"{callee} under {caller} in {samples} of {stack}"
                right += samples
    return right
