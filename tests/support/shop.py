"""Recording the program that each runtime has in tests/workloads."""

import collections
import re
import signal

import pytest

from .profiles import report_stacks
from .recordings import let_run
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


def record(account, target, *arguments, seconds=0.3, rate=RATE):
    recorder = account.record("-p", target.pid, "-F", rate, *arguments)
    let_run(seconds, target)
    recorder.finish(signal.SIGINT)
    return recorder


def stacks_of(me, start, runtime, mode, *flags, seconds=0.3):
    target = start_shop(start, runtime, mode, *flags)
    let_run(WARM_UP.get(runtime.language, 0), target)
    record(me, target, seconds=seconds)
    return report_stacks(FILE)


def assert_shop_is_named(runtime, stacks, **options):
    spin = runtime.function("spin")
    assert_calls(stacks, f"{CALLERS[runtime.language]} * {spin}", **options)


def assert_no_name_is_wrong(stacks):
    """Under churn, the name of each function says which caller it must have."""
    outcomes = collections.Counter()
    for stack, samples in stacks.items():
        for caller, callee in zip(stack, stack[1:]):
            expected = re.search(r"(even|odd)(_c|C)aller", caller)
            found = re.search(r"(?:^|Made_)(even|odd)[_.]", callee)
            if expected and (found or callee == "[unknown]"):
                outcomes["missing" if not found else found[1] == expected[1]] += samples
    assert not outcomes[False]
    assert outcomes[True] > 100, outcomes
