"""Source lines, inlined calls and names from debug files, judged by binutils."""

import collections
import os
import pathlib
import re
import shutil
import struct

import pytest

from support.binaries import build_id, functions_in
from support.debuginfod import serving
from support.exports import pprof
from support.profiles import report_json, report_stacks, share_in
from support.programs import AGENT, run, virtprof
from support.streams import Frame, Run
from support.workloads import workload

pytestmark = pytest.mark.usefixtures("scratch")

SHARES = {"sixty": 60, "thirty": 30, "ten": 10}


def addr2line(program, addresses):
    """For each address, its (function, file, line)s from the outermost in."""
    answers = run("addr2line", "-aifC", "-e", program, *map(hex, addresses)).stdout
    return [[(name, os.path.normpath(file), int(line or 0)) for name, file, line
             in reversed(re.findall(r"^(.+)\n(.+):(\d*)", answer, re.M))]
            for answer in re.split(r"^0x\w+\n", answers, flags=re.M)[1:]]


def stripped_frame(program, address, depth=0):
    """As a guest sends it that has the program without symbols, at a path that the host lacks."""
    return Frame("", "/in/the/guest/app", address, depth,
                 build_id=bytes.fromhex(build_id(program)))


@pytest.fixture
def program():
    return workload("shares.c", "-g", "-Wl,--build-id")


@pytest.fixture
def stripped(scratch, program):
    recording = Run()
    for symbol, addresses in functions_in(program).items():
        if share := SHARES.get(symbol.split(".")[0]):
            middle = len(addresses) // 2
            recording.add([stripped_frame(program, addresses[middle], middle)], share)
    return recording.write("a.vprof")


def outermost_names(stacks):
    return {stack[1].split(".")[0]: count for stack, count in stacks.items()}


def split_debug_file(program, path):
    pathlib.Path(path).parent.mkdir(parents=True)
    run("objcopy", "--only-keep-debug", "--compress-debug-sections", program, path)


@pytest.mark.parametrize("source, compiler, flags", [
    ("shares.c", "cc", "-g"), ("shares.c", "cc", "-gdwarf-4 -no-pie"),
    ("shares.c", "clang", "-gdwarf-4"), ("inlined.cc", "c++", "-gdwarf-4")])
def test_lines_and_inlined_calls_agree_with_addr2line(source, compiler, flags):
    program = workload(source, *flags.split(), "-Wl,--build-id", compiler=compiler)
    addresses = [address for symbol, addresses in functions_in(program).items()
                 for address in addresses[::4]]
    truth = {address: places for address, places in zip(addresses, addr2line(program, addresses))
             if places and places[-1][2]}
    assert max(map(len, truth.values())) > 1
    recording, frame = Run(), stripped_frame(program, 0)
    for address in truth:
        recording.add([frame._replace(address=address)], process=hex(address))
    source = recording.write("a.vprof"), "--debug-dir", program

    lines = collections.Counter()
    for row in report_json(*source, "--by", "line")["rows"]:
        lines[os.path.normpath(row["file"]), row["line"]] += row["samples"]
    assert +lines == collections.Counter(places[-1][1:] for places in truth.values())

    for address, *names in report_stacks(*source):
        places = truth[int(address, 16)]
        assert len(names) == len(places)
        if compiler != "c++":  # addr2line names a function without a symbol after its caller
            assert names[1:] == [name for name, _, _ in places[1:]]


@pytest.mark.parametrize("path", [".build-id/{0:.2}/{1}.debug", "some/where/app.dbg"])
def test_a_debug_file_names_the_functions_of_a_stripped_program(program, stripped, path):
    assert all(stack[1].startswith("app+0x") for stack in report_stacks(stripped))
    split_debug_file(program, "debug/" + path.format(build_id(program), build_id(program)[2:]))
    run("strip", program, "-o", "debug/app")
    source = stripped, "--debug-dir", "debug"
    assert outermost_names(report_stacks(*source)) == SHARES
    assert report_json(*source, "--function", "thirty*", "--by", "guest")["samples"] == 30
    assert {len(stack) for stack in report_stacks(*source, "--no-inline")} == {2}
    assert run(AGENT, "report", *source).stdout == virtprof("report", *source).stdout
    virtprof("import", stripped, "--store", "store")
    assert report_stacks("--store", "store", *source[1:]) == report_stacks(*source)


def test_the_file_of_another_build_is_never_used(program, stripped):
    other = workload("shares.c", "-gdwarf-4", "-no-pie", "-Wl,--build-id")
    wanted = build_id(program)
    split_debug_file(other, f"debug/.build-id/{wanted[:2]}/{wanted[2:]}.debug")
    done = virtprof("report", stripped, "--debug-dir", "debug", "--by", "line")
    assert "sixty" not in done.stdout and "no source lines for app" in done.stderr
    assert "nowhere" in virtprof("report", stripped, "--debug-dir", "nowhere", status=1).stderr


def test_a_path_from_a_guest_cannot_stall_the_report(program):
    os.mkfifo("pipe")
    pathlib.Path("cut").write_bytes(program.read_bytes()[:2000])
    hollow = bytearray(program.read_bytes())
    table, = struct.unpack_from("<Q", hollow, 0x28)
    for header in range(table, len(hollow), 64):  # every section claims 24 GiB
        struct.pack_into("<Q", hollow, header + 32, (24 << 30) * (header > table))
    pathlib.Path("hollow").write_bytes(hollow)
    os.truncate("hollow", 32 << 30)
    for name in "pipe", "cut", "hollow":
        frame = stripped_frame(program, 0x1200)._replace(module=os.path.abspath(name))
        Run().add([frame]).write("a")
        row, = report_json("a", "--by", "line")["rows"]
        assert row["function"] == f"{name}+0x1200"


def test_a_real_recording_gets_its_lines_from_the_program_itself(program):
    virtprof("record", "-o", "a.vprof", "--", program, "0.3")
    lines = virtprof("report", "a.vprof", "--by=line").stdout
    assert re.search(r"spin\.h:\d+ +spin +shares", lines)
    assert share_in(report_stacks("a.vprof", "--no-inline"), "spin") == 0
    assert report_json("a.vprof")["rows"][0]["function"] == "spin"
    assert " spin " not in virtprof("report", "a.vprof", "--base", "a.vprof").stdout
    virtprof("report", "a.vprof", "--format", "pprof", "-o", "out")
    assert re.search(r"spin \S+/spin\.h:\d+ \(inline\)", pprof("out", "-top", "-lines"))


@pytest.fixture
def debuginfod(scratch, program):
    split_debug_file(program, f"served/buildid/{build_id(program)}/debuginfo")
    with serving("served") as environment:
        yield environment


@pytest.mark.parametrize("path, is_asked", [
    ("/usr/bin/env", True), ("/usr/bin/cat", True), ("/bin/env", True),
    ("/usr/bin/app-7f3a", False), ("/usr/lib/app/app", False), ("/usr/bin/*", False),
    ("/usr/local/bin/app", False), ("/opt/app/bin/app", False), ("/home/me/usr/bin/app", False),
    ("/usr/src/app/app", False), ("/usr/lib/node_modules/app/app.node", False)])
def test_debuginfod_hears_only_of_the_distributions_files(program, debuginfod, path, is_asked):
    address = functions_in(program)["main"][0]
    Run().add([stripped_frame(program, address)._replace(module=path)]).write("a.vprof")
    done = virtprof("report", "a.vprof", env=debuginfod)
    assert ("main" in done.stdout) == os.path.exists("cache") == is_asked
    assert ("VIRTPROF_DEBUGINFOD=all" in done.stderr) != is_asked


def test_debuginfod_is_not_asked_for_inlined_functions_unless_they_are(program, debuginfod):
    frame = stripped_frame(program, functions_in(program)["main"][0])
    Run().add([frame._replace(name="main", module="/usr/bin/env")]).write("a.vprof")
    for options in (), ("--inline",):
        virtprof("report", "a.vprof", *options, env=debuginfod)
        assert os.path.exists("cache") == bool(options)


def test_debuginfod_is_asked_for_what_dwz_has_moved_too(program, stripped, debuginfod):
    debuginfod["VIRTPROF_DEBUGINFOD"] = "all"
    expected = virtprof("report", stripped, "--debug-dir", program).stdout
    served = shutil.copy(program, f"served/buildid/{build_id(program)}/debuginfo")
    run("dwz", "-m", "shared", served, shutil.copy(program, "twin"))
    os.renames("shared", f"served/buildid/{build_id('shared')}/debuginfo")
    done = virtprof("report", stripped, env=debuginfod)
    assert done.stdout == expected and "spin" in expected and "missing" not in done.stderr


def test_debuginfod_is_asked_about_any_file_when_the_user_says_so(stripped, debuginfod):
    debuginfod["VIRTPROF_DEBUGINFOD"] = "all"
    assert "sixty" not in virtprof("report", stripped, env={}).stdout
    assert re.search(r"\.[ch]:\d+ +sixty", virtprof("report", stripped, "--by=line",
                                                    env=debuginfod).stdout)
    shutil.rmtree("served")
    assert "sixty" in virtprof("report", stripped, env=debuginfod).stdout
