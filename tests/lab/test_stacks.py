"""Stacks and names on arm64, and on other kernels than this machine's."""

import shlex
import shutil

import pytest

from support.profiles import report_stacks
from support.stack_cases import (ANONYMOUS, CASES, GO_CALLS, MUSL_CALLS, PLAIN, assert_calls,
                                 gopher, has_calls)
from support.workloads import workload

from . import parts

SECONDS = 0.5


def record(guest, command, prefix=""):
    """At a low rate, since an emulated CPU takes long over each sample."""
    guest.run(f"{prefix} virtprof-agent record -F 99 -o stacks.vprof -- "
              f"sh -ec {shlex.quote(command)}")
    return guest.fetch("/work/stacks.vprof")


@pytest.fixture(scope="module")
def arm_cases(arm_guest):
    """One recording of every case, each under the process name case-N."""
    commands = []
    for number, case in enumerate(CASES.values()):
        shutil.copy(parts.workload("arm64", case.source, ANONYMOUS, *case.flags),
                    arm_guest.shared / f"case-{number}")
        commands.append(shlex.join([f"/tmp/case-{number}", *case.words(SECONDS)]))
    arm_guest.run("mv /shared/case-* /tmp")
    return report_stacks(record(arm_guest, "\n".join(commands)))


@pytest.mark.parametrize("name", CASES, ids=lambda name: name.replace(" ", "_"))
def test_on_arm64_the_callers_are_right_for(arm_cases, name):
    process = f"case-{list(CASES).index(name)}"
    stacks = {stack: n for stack, n in arm_cases.items() if stack[0] == process}
    assert_calls(stacks, CASES[name].calls, CASES[name].is_whole)


def test_stacks_lead_out_of_the_vdso_and_vfork(each_guest):
    program = each_guest.workload("stacks.c", ANONYMOUS)
    recording = record(each_guest, f"{program} vdso 1; {program} vforked 2")
    assert_calls(report_stacks(recording, "--module", "*vdso*"), "main outer ... *clock_gettime")
    assert_calls(report_stacks(recording, "--function", "*vfork"), "main outer vforked *vfork")


def test_a_stripped_libc_still_ends_a_deep_stack(x86_guest):
    program = x86_guest.workload("stacks.c", ANONYMOUS, "-fno-omit-frame-pointer")
    for kind, first in (("deep", "main outer"), ("threaded", "thread_main")):
        stacks = report_stacks(record(x86_guest, f"{program} {kind} {SECONDS} 100"))
        assert_calls(stacks, f"libc.so.6+0x* {first} deep recurse ... leaf")


def test_signed_return_addresses_are_followed(boot):
    guest = boot("arm64", pauth=True)
    assert "paca" in guest.run("cat /proc/cpuinfo").stdout
    signed = (ANONYMOUS, "-mbranch-protection=standard")
    bare = guest.workload("stacks.c", *signed)
    framed = guest.workload("stacks.c", *signed, "-fno-omit-frame-pointer")
    assert_calls(report_stacks(record(guest, f"{bare} plain {SECONDS}")), PLAIN)
    assert_calls(report_stacks(record(guest, f"{framed} deep {SECONDS} 100")),
                 "main outer deep recurse ... leaf")


def test_go_on_arm64(arm_guest):
    program = arm_guest.put(gopher("-ldflags=-s -w", arch="arm64"), "/tmp/gopher")
    # Go preempts by signals on an alternate stack, from which a leaf's caller is out of reach.
    # Emulated, those take over one sample in a hundred.
    for mode, calls in ("plain", GO_CALLS), ("clock", "main.main main.outer main.clock"):
        recording = record(arm_guest, f"{program} {mode} 1", prefix="GODEBUG=asyncpreemptoff=1")
        assert_calls(report_stacks(recording), calls)


def test_musl_on_arm64(arm_guest):
    root = parts.unpacked("root", "arm64", "musl-dev")
    library = root / "usr/lib/aarch64-linux-musl"
    libgcc = next(parts.unpacked("sysroot", "arm64").glob("usr/lib/gcc/*/*/libgcc.a"))
    program = workload("stacks.c", ANONYMOUS, "--target=aarch64-linux-musl", "-fuse-ld=lld",
                       "-static", "-nostdlib", "-nostdlibinc",
                       f"-isystem{root}/usr/include/aarch64-linux-musl", library / "crt1.o",
                       library / "libc.a", libgcc, compiler="clang")
    arm_guest.put(program, "/tmp/musl")
    for kind, calls in MUSL_CALLS.items():
        assert_calls(report_stacks(record(arm_guest, f"/tmp/musl {kind} {SECONDS}")), calls)


@pytest.mark.parametrize("source", ["BPF", "kallsyms"])
def test_functions_of_kernel_modules_are_named_by(x86_guest, source):
    refusal = f"{x86_guest.workload('refuse.c')} bpf" if source == "kallsyms" else ""
    # So long that it makes over a hundred samples, however fast the machine is.
    writing = "(ulimit -t 3; dd if=/dev/zero of=/shared/zeros bs=1) || true"
    stacks = report_stacks(record(x86_guest, writing, refusal), "--module", "?9pnet?")
    assert any(has_calls(stack, "vfs_write_?k? ... p9_client_write_?k?") for stack in stacks)
