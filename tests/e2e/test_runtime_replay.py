"""The versions of runtimes that CI does not install are read from traces of their memory.

`make runtime-traces` writes those again, which is needed when a reader comes to read more.
"""

import fnmatch
import lzma
import os
import pathlib
import platform

import pytest

from support.programs import BUILD, run, wait_until
from support.recordings import let_run
from support.runtimes import (CALLERS, LACKING, PARTS, SOURCE_OF, TIERS, TRACES, WITHOUT_LINES,
                              installed, line_of)

pytestmark = [pytest.mark.usefixtures("scratch"),
              pytest.mark.skipif(platform.machine() != "x86_64", reason="no traces on arm64")]

REPLAY = BUILD / "tests/replay"
LANGUAGES = {"python": "python", "openjdk": "java", "nodejs": "javascript", "php": "php",
             "ruby": "ruby", "dotnet": "dotnet"}
VERSIONS = {"python": [f"3.{minor}" for minor in range(8, 15)], "openjdk": [8, 11, 17, 21, 25],
            "nodejs": [18, 20, 22, 24], "php": ["7.4", "8.0", "8.1", "8.5"],
            "ruby": ["3.1", "3.2", "3.3", "3.4", "4.0"], "dotnet": [8, 9, 10]}


def frames_in(trace):
    """Outermost first."""
    return [line.split("\t") for line in run(REPLAY, "runtime", trace).stdout.splitlines()[:0:-1]]


def run_time(pid, tid):
    return int(pathlib.Path(f"/proc/{pid}/task/{tid}/schedstat").read_text().split()[0])


def is_in_the_hottest_line(frames, language, tier):
    if tier in WITHOUT_LINES:
        return bool(frames) and frames[-1][0].endswith("spin")
    return bool(frames) and int(frames[-1][2]) == line_of(language, "the hottest line")


@pytest.mark.parametrize("name, language, tier", [
    (f"{package}-{version}-{tier}", language, tier) for package, language in LANGUAGES.items()
    for version in VERSIONS[package] for tier in TIERS[language]
    if f"{package}-{version}-{tier}" not in LACKING])
def test_a_trace_gives_the_true_functions_files_and_lines(name, language, tier):
    pathlib.Path("trace").write_bytes(lzma.decompress((TRACES / f"{name}.xz").read_bytes()))
    frames = frames_in("trace")
    callers = CALLERS[language].split()
    *outer, part, leaf = frames[-len(callers) - 2:]

    assert all(map(fnmatch.fnmatchcase, (frame[0] for frame in outer), callers))
    rounds = dict(zip(PARTS[language], "532"))[part[0]] + "000" + "0" * (language != "python")
    assert int(part[2]) == line_of(language, f"spin({rounds})")
    assert leaf[0].endswith("spin") and os.path.basename(leaf[1]) == SOURCE_OF[language]
    assert is_in_the_hottest_line(frames, language, tier)
    assert "[unknown]" not in (frame[0] for frame in frames)


@pytest.mark.parametrize("runtime, tier", [
    (runtime, tier) for runtime in installed() for tier in runtime.tiers
    if runtime.name == "python" or os.environ.get("WRITES_TRACES") and "-" in runtime.name],
    ids=str)
def test_a_trace_of_a_running_program_has_its_frames(start, runtime, tier):
    target = start(*runtime.command("shares", *TIERS[runtime.language][tier]),
                   env={"PATH": os.defpath})
    target.wait_to_say("ready")
    let_run(1, target)
    busiest = max(os.listdir(f"/proc/{target.pid}/task"),
                  key=lambda tid: run_time(target.pid, tid))

    def is_traced():
        run(REPLAY, "trace-runtime", target.pid, busiest, "trace")
        return is_in_the_hottest_line(frames_in("trace"), runtime.language, tier)

    wait_until(is_traced, "a trace is of the hottest line")
    if "-" in runtime.name:
        (TRACES / f"{runtime}-{tier}.xz").write_bytes(
            lzma.compress(pathlib.Path("trace").read_bytes(), preset=9))
