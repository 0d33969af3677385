"""Each form of debug information tells the same lines and inlined calls as the plain one, which
test_report_lines.py compares with binutils."""

import os
import pathlib
import shutil

import pytest

from support.binaries import build_id, functions_in
from support.programs import run, virtprof
from support.streams import Frame, Run
from support.workloads import SOURCES

pytestmark = pytest.mark.usefixtures("scratch")

UNITS = "first", "second"


def build(compiler, *flags):
    """Of two units, so that the second's parts lie at an offset in every table."""
    for unit in UNITS:
        run(compiler, "-O2", "-fPIC", "-g", *flags, f"-DNAME={unit}", "-c", SOURCES / "nested.c",
            "-o", f"{unit}.o")
    run("cc", "-shared", "-Wl,--build-id", *(f"{unit}.o" for unit in UNITS), "-o", "lib.so")


def reports(*options, warning=""):
    """The calls and the line of every address."""
    made, identity = Run(), bytes.fromhex(build_id("lib.so"))
    for name, addresses in functions_in("lib.so").items():
        for address in addresses:
            made.add([Frame(name, os.path.abspath("lib.so"), address, build_id=identity)],
                     process=f"{name}+{address - addresses[0]}")
    made.write("a.vprof")
    calls = virtprof("report", "a.vprof", "--format=folded", *options)
    lines = virtprof("report", "a.vprof", "--format=csv", "--by=name,line", *options)
    assert warning in calls.stderr if warning else not calls.stderr + lines.stderr
    return sorted(calls.stdout.splitlines()), sorted(lines.stdout.splitlines())


def plain_reports(compiler, *flags):
    build(compiler, *flags)
    calls, lines = reports()
    assert any("second;sum_of_smaller;smaller;spin" in stack for stack in calls)
    return calls, lines


def move_away(pattern):
    os.mkdir("elsewhere")
    for file in pathlib.Path().glob(pattern):
        shutil.move(file, "elsewhere")


@pytest.mark.parametrize("method", ["zlib", "zlib-gnu", "zstd"])
def test_sections_are_unpacked_from(method):
    plain = plain_reports("cc")
    run("objcopy", f"--compress-debug-sections={method}", "lib.so")
    assert reports() == plain


def test_a_debuglink_leads_to_the_dwarf():
    plain = plain_reports("cc")
    run("objcopy", "--only-keep-debug", "lib.so", "apart")
    run("objcopy", "--strip-debug", "--add-gnu-debuglink=apart", "lib.so")
    assert reports() == plain


def test_a_section_that_cannot_be_unpacked_is_told_of():
    build("cc")
    run("objcopy", "--compress-debug-sections=zstd", "lib.so")
    library = pathlib.Path("lib.so")
    library.write_bytes(library.read_bytes().replace(b"\x28\xb5\x2f\xfd", b"lost"))
    reports(warning="some source lines of lib.so are missing")


@pytest.mark.parametrize("compiler, version, packer", [
    ("cc", 4, "dwp"), ("cc", 5, None), ("clang", 4, "dwp"), ("clang", 5, "llvm-dwp")])
def test_split_dwarf_is_read_from_its_files_and_from_a_package(compiler, version, packer):
    plain = plain_reports(compiler, f"-gdwarf-{version}")
    build(compiler, f"-gdwarf-{version}", "-gsplit-dwarf")
    assert reports() == plain
    move_away("*.dwo")
    reports(warning="some inlined functions of lib.so are missing: put first.dwo")
    assert reports("--debug-dir", "elsewhere") == plain
    if packer:
        run(packer, "-o", "lib.so.dwp", *pathlib.Path("elsewhere").iterdir())
        assert reports() == plain


def test_the_split_dwarf_of_another_build_is_never_used():
    build("cc", "-gsplit-dwarf")
    run("cc", "-O1", "-g", "-gsplit-dwarf", "-c", SOURCES / "nested.c", "-o", "second.o")
    calls, _ = reports(warning="second.dwo")
    assert not [stack for stack in calls if ";second;" in stack]


@pytest.mark.parametrize("options", [(), ("--dwarf-5",)], ids=["GNU", "DWARF 5"])
def test_what_dwz_has_moved_to_a_shared_file_is_read_from_there(options):
    plain = plain_reports("cc")
    run("dwz", *options, "-m", "shared.debug", "lib.so", shutil.copy("lib.so", "other.so"))
    assert reports() == plain
    move_away("shared.debug")
    reports(warning="put shared.debug")
    os.rename("elsewhere/shared.debug", "elsewhere/any name")
    assert reports("--debug-dir", "elsewhere") == plain
