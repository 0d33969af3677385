"""Stacks are whole and right, whatever the code; tests/lab runs the same cases on arm64."""

import platform
import re
import sys

import pytest

from support.profiles import count, report_json, report_stacks, share, share_in, whole_share
from support.programs import VIRTPROF, run, virtprof, wait_until
from support.stack_cases import (CASES, FRAME_POINTERS, GO_CALLS, MUSL_CALLS, NO_TABLES, PLAIN,
                                 assert_calls, build, gopher, has_calls, needs, record_stacks,
                                 recursion)

pytestmark = pytest.mark.usefixtures("scratch")

SECONDS = 0.15
LINKERS = ["bfd", "gold", "lld", "mold"]

x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="no such code on arm64")


def record_without_bpf(*command):
    """As an ordinary user does, with only the kernel's own copy of the stack."""
    run(build("refuse.c"), "bpf", VIRTPROF, "record", "-F", 1999, "-o", "stacks.vprof",
        "--", *command)
    return report_stacks("stacks.vprof")


def marked_stacks():
    return report_stacks("stacks.vprof", "--guesses")


@pytest.mark.parametrize("case", CASES.values(), ids=[name.replace(" ", "_") for name in CASES])
def test_the_callers_are_right_for(case):
    stacks = record_stacks(build(case.source, *case.flags), *case.words(SECONDS))
    assert_calls(stacks, case.calls, case.is_whole)


def test_debug_frame_may_be_in_zstd():
    """It is none of the common cases, since Debian's lld cannot write it for the lab."""
    program = build("stacks.c", *NO_TABLES, "-g", "-Wl,--compress-debug-sections=zstd")
    record_stacks(program, "realigned", SECONDS)
    assert_calls(marked_stacks(), "main outer realigned leaf")


@x86_only
@pytest.mark.parametrize("kind, calls", [
    ("by_red_zone", "?guessed? by_red_zone"),
    ("framed", "?guessed? framed saves_below"),
    ("aligned", "?guessed? aligned"),
    ("aligned_by_register", "?guessed? aligned_by_register"),
    ("variable", "?guessed? variable"),
    ("false_start", "?guessed? false_start leaf"),
    ("frameless", "frameless ?guessed? bare"),
    ("endless", "?guessed? endless leaf"),
])
def test_a_caller_that_no_table_gives_is_found_and_marked(kind, calls):
    record_without_bpf(build("assembly.c"), kind, SECONDS)
    assert_calls(marked_stacks(), f"_start ... main outer middle {calls}")


@x86_only
@pytest.mark.root
@pytest.mark.parametrize("kind", ["by_red_zone", "framed"])
def test_with_bpf_the_red_zone_needs_no_guess(kind):
    record_stacks(build("assembly.c"), kind, SECONDS)
    assert_calls(marked_stacks(), f"main outer middle {kind}")


def test_guesses_are_counted_in_every_report_and_marked_on_request():
    stacks = record_stacks(build("assembly.c"), "untabled", SECONDS)
    guessed = share(marked_stacks(), lambda stack: "[guessed]" in stack)
    assert guessed > 0.5 and not count(stacks, lambda stack: "[guessed]" in stack)
    assert report_json("stacks.vprof")["guessed_share"] == pytest.approx(guessed, abs=0.05)
    assert re.search(r"% with a guessed step", virtprof("report", "stacks.vprof").stdout)
    virtprof("import", "stacks.vprof", "--store", "store")
    assert report_stacks("--store", "store", "--guesses") == marked_stacks()


def test_sha512_is_led_out_of_though_openssl_moves_the_stack_pointer_as_it_goes():
    stacks = record_without_bpf("openssl", "speed", "-seconds", 1, "-bytes", 16384, "sha512")
    assert whole_share(stacks) >= 0.99
    # It runs for a second by the clock, so on a busy machine its start-up is a large part.
    hashing = in_function(stacks, max(stacks, key=stacks.get)[-1])
    assert share(hashing, lambda stack: has_calls(stack, "__libc_start_main ... EVP_Digest")) >= 0.9


def test_a_fiber_does_not_take_the_callers_that_lie_beyond_its_stack():
    stacks = record_stacks(build("fibers.c"), "within", SECONDS)
    assert_calls(stacks, "finisher entry job leaf")
    assert {stack[1] for stack in stacks if "leaf" in stack} == {"finisher"}


def test_a_fiber_of_boost_is_whole():
    program = build("boost_fiber.cc", "-lboost_context", compiler="c++")
    assert_calls(record_stacks(program, SECONDS), "make_fcontext *fiber_entry* ... job leaf")


@pytest.mark.root
@pytest.mark.parametrize("words, calls", [
    ("signalled_elsewhere 1", "main outer signalled_elsewhere ... handler leaf"),
    ("wide 1", "main outer wide vast leaf"),
    ("wide 0", "main outer wide vast leaf"),
    ("wide_thread 1", "vast leaf"),
    ("threaded 27", f"thread_main deep {recursion(27)}"),
], ids=["a_signal_stack", "a_vast_frame", "an_untouched_one", "in_a_thread", "below_large_tls"])
def test_with_bpf_stacks_go_on_where_the_kernels_copy_ends(words, calls):
    kind, depth = words.split()
    record_stacks(build("stacks.c", "-DLARGE_TLS"), kind, SECONDS, depth)
    assert_calls(marked_stacks(), calls)
    assert share_in(marked_stacks(), "[guessed]") < 0.1


@x86_only
@pytest.mark.root
def test_a_page_that_could_not_be_read_is_not_taken_for_the_start_of_the_stack():
    record_stacks(build("stacks.c"), "unreadable", SECONDS)
    under = in_function(marked_stacks(), "leaf")
    assert count(under) >= 10
    assert [stack for stack in under if not {"[truncated]", "[guessed]"} & set(stack)] == []


@pytest.mark.root
def test_the_middle_of_a_deep_stack_is_read_from_the_process_and_marked(start):
    target = start(build("stacks.c"), "deep", 600, 60)
    virtprof("record", "-p", target.pid, "-d", 0.5, "-o", "stacks.vprof")
    assert_calls(report_stacks("stacks.vprof"), f"_start ... main outer deep {recursion(60)}")
    assert_calls(marked_stacks(), "recurse ?guessed? recurse ... leaf")


@pytest.mark.parametrize("linker", LINKERS)
def test_stubs_are_named_and_led_out_of_with(linker):
    flags = ("-fno-pic", "-no-pie", "-Wl,-z,now,-z,norelro", f"-fuse-ld={linker}")
    record_stacks(build("stub.c", *flags), "plt", SECONDS)
    assert_calls(marked_stacks(), "_start ... main plt getppid@plt")


@pytest.mark.parametrize("linker", LINKERS)
def test_a_stripped_function_with_no_table_is_one_row_with(linker):
    program = build("stacks.c", *NO_TABLES, f"-fuse-ld={linker}")
    starts = {name: int(address, 16) for address, name in
              re.findall(r"(\w+) [Tt] (\w+)", run("nm", program).stdout)}
    run("strip", "-o", "bare", program)
    calls = (f"bare+{starts[name]:#x}" for name in f"main outer deep {recursion(2)}".split())
    assert_calls(record_stacks("./bare", "deep", SECONDS, 2), " ".join(calls))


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
@pytest.mark.parametrize("flags", [(), ("-ldflags=-s -w",), ("-buildmode=pie", "-ldflags=-s -w")],
                         ids=["plain", "stripped", "pie"])
def test_go_is_unwound_and_named_by_its_own_tables(flags):
    stacks = record_stacks(gopher(*flags), "plain", SECONDS)
    assert_calls(stacks, GO_CALLS)


@needs("go")
@pytest.mark.parametrize("kind", ["clock", "allocate"])
def test_go_stacks_are_whole_when_the_runtime_changes_stacks(kind):
    stacks = record_stacks(gopher(), kind, 0.5)
    assert_calls(stacks, f"main.main main.outer main.{kind}")
    assert whole_share(stacks) >= 0.98


def in_function(stacks, function):
    return {stack: n for stack, n in stacks.items() if function in stack}


@needs("go")
@pytest.mark.root
def test_a_goroutine_is_the_caller_of_what_grows_its_stack():
    record_stacks(gopher(), "grow", 0.3)
    growing = in_function(marked_stacks(), "runtime.copystack")
    assert_calls(growing, "main.request ... runtime.morestack runtime.newstack runtime.copystack",
                 least=0.95)


@needs("go")
def test_without_bpf_a_growing_goroutine_is_guessed_or_truncated():
    record_without_bpf(gopher(), "grow", 0.3)
    growing = in_function(marked_stacks(), "runtime.copystack")
    assert count(growing) >= 10
    assert all("[truncated]" in stack or has_calls(stack, "runtime.goexit ... ?guessed?")
               for stack in growing)


@needs("go")
@pytest.mark.root
@pytest.mark.parametrize("linker", LINKERS)
def test_go_is_followed_into_c_in_a_stripped_pie_from(linker):
    program = gopher("-buildmode=pie", f"-ldflags=-s -w -extldflags=-fuse-ld={linker}", with_c=True)
    stacks = record_stacks(program, "foreign", SECONDS)
    assert_calls(stacks, "main.main main.outer main.foreign * runtime.cgocall runtime.asmcgocall")


@needs("go")
def test_go_that_c_calls_back_is_under_the_go_that_called_c():
    program = gopher("-buildmode=pie", "-ldflags=-s -w -extldflags=-fuse-ld=bfd", with_c=True)
    record_stacks(program, "roundTrip", SECONDS)
    assert_calls(marked_stacks(),
                 "main.outer main.roundTrip ... ?guessed? runtime.cgocallback ... main.leaf")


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
