"""The same captured samples, unwound and named again after a change to their files."""

import operator
import pathlib
import re
import shutil

import pytest

from support import streams
from support.profiles import count, report_json, report_stacks
from support.programs import BUILD, run
from support.stack_cases import assert_calls, build

REPLAY = BUILD / "tests/replay"
CALLS = "main outer deep recurse recurse recurse leaf"


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    folder, program = tmp_path_factory.mktemp("capture"), build("stacks.c")
    run(REPLAY, "capture", folder, program, "deep", 0.2, 3)
    return folder, program.relative_to("/")


@pytest.fixture
def program(capture, scratch):
    """Its copy in a capture of this test's own."""
    shutil.copytree(capture[0], "capture")
    run("chmod", "-R", "a+rX", "capture")
    return pathlib.Path("capture/files", capture[1])


def replay():
    run(REPLAY, "record", "capture", "replayed.vprof")
    return report_stacks("replayed.vprof")


def in_leaf(stacks):
    return {stack: n for stack, n in stacks.items() if stack[-1] == "leaf"}


def test_a_replay_has_the_true_callers_and_is_the_same_each_time(program):
    stacks = replay()
    assert_calls(stacks, f"_start ... {CALLS}")
    assert replay() == stacks


def test_stripping_a_program_changes_names_but_not_the_depth_of_stacks(program):
    def depths(stacks):
        return sorted(len(stack) for stack, n in stacks.items() for _ in range(n))

    named = replay()
    run("strip", program)
    stripped = replay()
    assert in_leaf(named) and not in_leaf(stripped) and depths(stripped) == depths(named)


def test_a_debug_file_gives_back_the_same_names(program):
    named = replay()
    run("objcopy", "--only-keep-debug", program, f"{program}.debug")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={program}.debug", program)
    assert in_leaf(replay()) == in_leaf(named)


def test_without_its_tables_a_program_is_unwound_by_its_instructions(program):
    with_tables = count(in_leaf(replay()))
    run("objcopy", "-R", ".eh_frame", "-R", ".eh_frame_hdr", program)
    stacks = replay()
    assert count(in_leaf(stacks)) == with_tables
    assert_calls(stacks, CALLS)


def test_without_its_file_no_sample_is_lost_and_no_name_is_made_up(program):
    total = count(replay())
    program.unlink()
    stacks = replay()
    assert count(stacks) == total and not any("leaf" in stack for stack in stacks)


def test_guesses_agree_with_the_tables_of_a_real_library(scratch):
    def stacks():
        run(REPLAY, "record", "capture", "replayed.vprof")
        return [(sample.is_cut, [frame.address for frame in sample.frames
                                 if frame.frame_kind != streams.pb.FRAME_KIND_GUESS])
                for sample in streams.read_samples("replayed.vprof")]

    run(REPLAY, "capture", "capture", "sqlite3", ":memory:",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 300000) "
        "SELECT count(DISTINCT hex(i * 7919 % 100003)) FROM n")
    by_tables = stacks()
    library, = pathlib.Path("capture/files").rglob("libsqlite3*")
    with library.open("r+b") as file:
        for offset, size in re.findall(r"\.eh_frame\w* +\w+ +\w+ (\w+) (\w+)",
                                       run("readelf", "-SW", library).stdout):
            file.seek(int(offset, 16))
            file.write(bytes(int(size, 16)))
    by_guesses = stacks()
    assert len(by_tables) >= 100 and report_json("replayed.vprof")["guessed_share"] > 0.5
    assert sum(map(operator.eq, by_tables, by_guesses)) >= 0.95 * len(by_tables)
