"""The kinds of stack that must come out right on every architecture, and how to judge them."""

import fnmatch
import hashlib
import os
import shutil
from typing import NamedTuple

import pytest

from .profiles import count, report_stacks, share
from .programs import BUILD, run, virtprof
from .workloads import SOURCES, workload

FRAME_POINTERS = "-fno-omit-frame-pointer"
NO_TABLES = ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
# Without a build ID, a report cannot find the file and make up for names that the agent missed.
ANONYMOUS = "-Wl,--build-id=none"
ENOUGH = 10  # samples of the chain under test
ONE_PHASE = 0.05  # of all samples, where the chain runs for only a part of the recording


class Case(NamedTuple):
    arguments: str  # the workload and its own, with SECONDS left out
    calls: str      # the frames that must follow one another: patterns, and ... for any number
    flags: tuple = ()
    is_whole: bool = True

    @property
    def source(self):
        return self.arguments.split()[0] + ".c"

    def words(self, seconds):
        _, kind, *rest = self.arguments.split()
        return [kind, str(seconds), *rest]


def recursion(depth):
    return "recurse " * depth + "leaf"


PLAIN = "main outer plain leaf"
GO_CALLS = "runtime.goexit* runtime.main main.main main.outer main.plain main.leaf"
MUSL_CALLS = {
    "sorted": "main outer sorted ... compare",
    "signalled": "main outer signalled ... handler leaf",
    "threaded": "thread_main deep recurse leaf",
}
CASES = {
    "no frame pointers": Case("stacks plain", f"_start ... {PLAIN}"),
    "a signal handler": Case("stacks signalled", "main outer signalled ... * handler leaf"),
    "a handler on its own stack": Case("stacks signalled_elsewhere", "main outer ... handler leaf",
                                       (FRAME_POINTERS,)),
    "a PLT stub": Case("stub plt", "main plt getppid@plt",
                       ("-fno-pic", "-no-pie", "-Wl,-z,now,-z,norelro")),
    "a realigned stack": Case("stacks realigned", "main outer realigned leaf"),
    "a callback from libc": Case("stacks sorted", "main outer sorted qsort* ... compare"),
    "a thread": Case("stacks threaded", "thread_main deep recurse leaf"),
    "a call back on the thread's own stack": Case(
        "stacks returning", "main outer returning call_on away call_on leaf", (FRAME_POINTERS,)),
    "a coroutine": Case("stacks coroutine", "plain leaf"),
    "a fiber that returns to 0": Case("fibers zero", "entry job leaf"),
    "a fiber that returns to no address": Case("fibers poison", "entry job leaf"),
    "a fiber that returns into its library": Case("fibers finish", "finisher entry job leaf"),
    "a fiber under a trampoline": Case("fibers trampoline", "trampoline entry job leaf"),
    "generated code with no frame pointer": Case("generated alone", "main outer middle ?jit?*"),
    "two such functions": Case("generated nested", "main outer middle ?jit?* ?jit?* leaf"),
    "one whose frame has no known size": Case("generated opaque", "main outer middle ?jit?* leaf"),
    "no .eh_frame_hdr": Case("stacks sorted", "_start ... main outer sorted ... compare",
                             ("-static", "-Wl,--no-eh-frame-hdr")),
    ".debug_frame alone": Case("stacks realigned", "main outer realigned leaf", (*NO_TABLES, "-g")),
    "compressed .debug_frame": Case("stacks realigned", "main outer realigned leaf",
                                    (*NO_TABLES, "-g", "-Wl,--compress-debug-sections=zlib")),
    "frame pointers alone": Case("stacks plain", PLAIN, (*NO_TABLES, FRAME_POINTERS)),
    "neither tables nor frame pointers": Case("stacks deep 3", f"main outer deep {recursion(3)}",
                                              NO_TABLES),
    "a stack of 10 KiB": Case("stacks deep 5", f"_start ... main outer deep {recursion(5)}"),
    "a thread's of 24 KiB": Case("stacks threaded 12", f"thread_main deep {recursion(12)}"),
    "a stack of 58 KiB": Case("stacks deep 29", f"_start ... main outer deep {recursion(29)}"),
    "200 KiB with frame pointers": Case("stacks deep 100", f"main outer deep {recursion(100)}",
                                        (FRAME_POINTERS,)),
    "200 KiB with no tables": Case("stacks deep 100", f"main outer deep {recursion(100)}",
                                   (*NO_TABLES, FRAME_POINTERS)),
    "200 KiB in a thread": Case("stacks threaded 100", f"thread_main deep {recursion(100)}",
                                (FRAME_POINTERS,)),
    "400 KiB without": Case("stacks deep 200", f"?truncated? recurse ... {recursion(20)}",
                            is_whole=False),
    "assembly with no size": Case("assembly bare", "main outer middle bare"),
    "assembly with no table": Case("assembly untabled", "main outer middle untabled"),
    "a caller with no table": Case("assembly untabled_caller",
                                   "main outer middle untabled_caller leaf"),
    "assembly with a wrong table": Case("assembly mistabled", "main outer middle mistabled"),
    "a frame kept in a register": Case("assembly by_register", "main outer middle by_register"),
    "a frame found by expression": Case("assembly by_expression",
                                        "main outer middle by_expression"),
    "a frame kept in a saved register": Case("assembly by_saved_register",
                                             "main outer middle by_saved_register clobber leaf"),
    "a caller that cannot be known": Case("assembly hopeless", "?truncated? hopeless",
                                          is_whole=False),
    "code that misleads a trace": Case("assembly misleading", "?truncated? misleading",
                                       is_whole=False),
}


def build(source, *flags, **options):
    return workload(source, ANONYMOUS, *flags, **options)


def needs(command):
    return pytest.mark.skipif(not shutil.which(command), reason=f"needs {command}")


def starts_with(frames, patterns):
    if not patterns:
        return True
    if patterns[0] == "...":
        return any(starts_with(frames[at:], patterns[1:]) for at in range(len(frames) + 1))
    return (bool(frames) and fnmatch.fnmatchcase(frames[0], patterns[0])
            and starts_with(frames[1:], patterns[1:]))


def has_calls(stack, calls):
    return starts_with(stack[1:], ["...", *calls.split()])


def commonest(stacks):
    return "\n".join(f"{stacks[stack]} {' '.join(stack)}"
                     for stack in sorted(stacks, key=stacks.get, reverse=True)[:5])


def assert_calls(stacks, calls, is_whole=True, least=0.99, of_all=0.5):
    """`of_all` the samples in user space are under the last function of `calls`, and nearly every
    one of those got there by them."""
    under = {stack: n for stack, n in stacks.items() if has_calls(stack, calls.split()[-1])}
    in_user_space = count(stacks, lambda stack: not stack[-1].endswith(("_[k]", "[stolen]")))
    assert count(under) >= max(ENOUGH, of_all * in_user_space), commonest(stacks)

    def is_right(stack):
        return has_calls(stack, calls) and ("[truncated]" not in stack) == is_whole

    assert share(under, is_right) >= least, commonest(
        {stack: n for stack, n in under.items() if not is_right(stack)})


def record_stacks(*command, **options):
    """Records a command into the current folder."""
    virtprof("record", "-F", 1999, "-o", "stacks.vprof", "--", *command, **options)
    return report_stacks("stacks.vprof", "--no-inline")


def gopher(*flags, arch=None, with_c=False, go="go"):
    """Builds the Go workload; Go's own cache makes that quick the second time."""
    recipe = hashlib.sha256(repr((arch, with_c, go, flags)).encode()).hexdigest()[:12]
    program = BUILD / "workloads" / recipe / "gopher"
    settings = {"GOCACHE": str(BUILD / "go-cache"), "CGO_ENABLED": str(int(with_c)), "CC": "cc"}
    if arch:
        settings["GOARCH"] = {"x86_64": "amd64"}.get(arch, arch)
    sources = sorted(SOURCES.glob("gopher*.go" if with_c else "gopher.go"))
    run(go, "build", *flags, "-o", program, *sources, env={**os.environ, **settings})
    return program
