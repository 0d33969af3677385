"""Stacks are whole and right, whatever the code; tests/lab runs the same cases on arm64."""

import platform
import sys

import pytest

from support.profiles import count, report_stacks, share, whole_share
from support.programs import run, virtprof, wait_until
from support.stack_cases import (CASES, FRAME_POINTERS, GO_CALLS, MUSL_CALLS, PLAIN, assert_calls,
                                 build, gopher, has_calls, needs, record_stacks)

pytestmark = pytest.mark.usefixtures("scratch")

SECONDS = 0.15


@pytest.mark.parametrize("case", CASES.values(), ids=[name.replace(" ", "_") for name in CASES])
def test_the_callers_are_right_for(case):
    stacks = record_stacks(build(case.source, *case.flags), *case.words(SECONDS))
    assert_calls(stacks, case.calls, case.is_whole)


def test_the_function_that_a_signal_interrupted_is_kept():
    stacks = record_stacks(build("stacks.c"), "signalled", SECONDS)
    # On a busy machine, the signal may come before the loop that waits for it.
    assert_calls(stacks, "signalled interrupted * handler leaf", least=0.5)


def test_stacks_lead_out_of_the_vdso():
    stacks = record_stacks(build("stacks.c"), "vdso", SECONDS)
    inside = report_stacks("stacks.vprof", "--module", "*vdso*")
    assert count(inside) > count(stacks) / 10
    assert_calls(inside, "main outer ... clock_gettime *")


@pytest.mark.root
def test_stacks_lead_out_of_vfork_which_keeps_its_return_address_in_a_register():
    stacks = record_stacks(build("stacks.c"), "vforked", SECONDS)
    assert_calls(stacks, "main outer vforked *vfork")


@pytest.mark.root
def test_a_stack_runs_from_the_program_into_the_kernel():
    stacks = record_stacks("dd", "if=/dev/urandom", "of=/dev/null", "bs=64k", "count=1000")
    assert_calls(stacks, "__libc_start_main ... read ... vfs_read_?k?")


@needs("musl-gcc")
@pytest.mark.parametrize("flags", [(), ("-static",)], ids=["dynamic", "static"])
@pytest.mark.parametrize("kind", MUSL_CALLS)
def test_stacks_lead_through_musl_which_has_no_tables(flags, kind):
    stacks = record_stacks(build("stacks.c", *flags, compiler="musl-gcc"), kind, SECONDS)
    assert_calls(stacks, MUSL_CALLS[kind])


@needs("go")
@pytest.mark.parametrize("flags", [(), ("-ldflags=-s -w",)], ids=["plain", "stripped"])
def test_go_is_unwound_and_named_by_its_own_tables(flags):
    stacks = record_stacks(gopher(*flags), "plain", SECONDS)
    assert_calls(stacks, GO_CALLS)


@needs("go")
@pytest.mark.parametrize("kind", ["clock", "allocate"])
def test_go_stacks_are_whole_when_the_runtime_changes_stacks(kind):
    stacks = record_stacks(gopher(), kind, 0.5)
    assert_calls(stacks, f"main.main main.outer main.{kind}")
    assert whole_share(stacks) >= 0.98


def test_a_program_with_frame_pointers_under_one_without_gets_no_invented_caller():
    """Beyond the copy, the kernel's chain would skip from the deep function to its grandparent."""
    stacks = record_stacks(build("stacks.c", FRAME_POINTERS, "-DBARE_DEEP"), "deep", SECONDS, 100)
    assert_calls(stacks, "?truncated? deep recurse ... leaf", is_whole=False)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a CPU that runs 32-bit x86")
def test_a_32_bit_program_is_walked_by_its_frame_pointers():
    program = build("narrow.c", "-m32", "-nostdlib", "-static", "-O0", FRAME_POINTERS)
    try:
        run(program)
    except OSError:
        pytest.skip("this kernel runs no 32-bit programs")
    assert_calls(record_stacks(program), PLAIN)


SQL = """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 600000)
         SELECT count(DISTINCT hex(i * 7919 % 100003)) FROM n"""
PROGRAMS = {
    "sqlite3": ["sqlite3", ":memory:", SQL],
    "xz": ["sh", "-c", f"head -c 1500000 {sys.executable} | xz -T2 >/dev/null"],
    "perl": ["perl", "-e", 'for (1..600000) { $h{$_ % 5000} = join ",", sort split //, $_ }'],
    "python3": [sys.executable, "-c", "import json\nfor i in range(4000):\n"
                "    json.loads(json.dumps(sorted(range(500), key=str)))"],
    "openssl": ["openssl", "speed", "-seconds", 1, "-bytes", 1024, "sha256", "rsa2048"],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_nearly_every_stack_is_whole_in_the_distributions(name):
    stacks = record_stacks(*PROGRAMS[name])
    assert count(stacks) >= 300
    assert whole_share(stacks) >= 0.99


def test_nearly_every_stack_is_whole_in_a_loaded_redis(start, scratch):
    socket = scratch / "redis"
    server = start("redis-server", "--port", 0, "--unixsocket", socket, "--save", "")
    wait_until(socket.exists, "Redis listens")
    start("redis-benchmark", "-s", socket, "-l", "-n", 20000, "-P", 8, "-q")
    virtprof("record", "-p", server.pid, "-F", 1999, "-d", 2)
    stacks = report_stacks("virtprof.vprof")
    assert whole_share(stacks) >= 0.99
    assert share(stacks, lambda stack: has_calls(stack, "main aeMain")) >= 0.9
