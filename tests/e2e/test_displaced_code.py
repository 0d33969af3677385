"""Code keeps its names and its callers when it is not where its file says."""

import os
import pathlib
import shutil
import subprocess

import pytest

from support.programs import run
from support.stack_cases import assert_calls, build
from support.watching import Watch

pytestmark = pytest.mark.usefixtures("scratch")

OWN_CALLS = "_start ... main serve hot"


def stacks_of(start, *command, is_watched_first=False):
    target = start(*command, stdin=subprocess.PIPE)
    watch = Watch(start, target.pid) if is_watched_first else None
    target.process.stdin.close()
    target.wait_to_say("ready")
    return (watch or Watch(start, target.pid)).stacks()


@pytest.mark.parametrize("how, flags, is_watched_first", [
    ("anonymous", "-pie", False), ("anonymous", "-pie", True),
    ("anonymous", "-Wl,-z,noseparate-code", False), ("file", "-Wl,-z,noseparate-code", False),
    ("file", "-pie", True), ("all", "-pie", False)])
def test_text_that_was_copied_to_other_pages_is_still_the_programs(start, how, flags,
                                                                   is_watched_first):
    program = build("displaced.c", flags)
    assert_calls(stacks_of(start, program, how, is_watched_first=is_watched_first), OWN_CALLS)


@pytest.mark.parametrize("outer", ["an archive", "a program"])
def test_a_library_is_read_from_inside(start, outer):
    program, offset = build("displaced.c", "-pie"), 1 << 20
    library = build("plugin.c", "-shared", "-fPIC", "-DNAME=inside", "-Wl,-e,work")
    before = program.read_bytes() if outer == "a program" else b"PK\3\4"
    pathlib.Path("outer").write_bytes(before.ljust(offset, b"\0") + library.read_bytes() + b"end")
    assert_calls(stacks_of(start, program, "embedded", "outer", offset), "main serve work inside")


@pytest.mark.root
def test_a_daemon_that_changed_its_root_has_its_debug_file_outside(start, scratch):
    program = shutil.copy(build("displaced.c", "-pie"), scratch)
    run("objcopy", "--only-keep-debug", program, "apart.debug")
    run("objcopy", "--strip-all", "--add-gnu-debuglink=apart.debug", program)
    os.mkdir("empty")
    scratch.chmod(0o700)
    assert_calls(stacks_of(start, program, "chroot", "empty"), OWN_CALLS)
