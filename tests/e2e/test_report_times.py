"""Times that count from the start of a recording, and the progress of a long reading."""

import os
import pathlib

import pytest

from support.profiles import parse_folded, report_json, report_stacks
from support.programs import VIRTPROF, run, virtprof, wait_until
from support.streams import SECOND, START, Run
from support.terminal import Terminal

pytestmark = pytest.mark.usefixtures("scratch")

RANGE = "--since", "+2s", "--until", "+4s"
WITHIN = {("app", "second2"): 1, ("app", "second3"): 1}


def five_seconds(path, start=START):
    recording = Run(start=start)
    for second in range(5):
        recording.add(f"second{second}").close_batch()
    return recording.write(path)


def test_a_plus_counts_from_the_start_of_a_file_or_a_pipe():
    assert report_stacks(five_seconds("run"), *RANGE) == WITHIN
    assert parse_folded(run("sh", "-c", 'cat run | "$@"', "sh", VIRTPROF, "report", "-", *RANGE,
                            "--format=folded").stdout) == WITHIN
    assert report_stacks("run", "--since=+0s", "--until=+1s") == {("app", "second0"): 1}


def test_each_side_of_a_comparison_counts_from_its_own_start():
    sides = five_seconds("now", START + 1000 * SECOND), "--base", five_seconds("before")
    assert {row["function"]: row["gain"] for row in report_json(*sides, *RANGE)["rows"]} \
        == {"second2": 0, "second3": 0}
    rows = report_json("now", "--since=+4s", "--base-until=+1s")["rows"]
    assert {row["function"] for row in rows} == {"second0", "second4"}


def test_a_plus_is_refused_where_it_means_nothing():
    virtprof("import", five_seconds("run"), "--store=store")
    assert "a store has none" in virtprof("report", "--store=store", *RANGE, status=2).stderr
    assert "not before" in virtprof("report", "run", "--since=+4s", "--until=+2s", status=2).stderr


@pytest.mark.parametrize("command", [["report"], ["import", "--store=store"]])
@pytest.mark.parametrize("is_recording", [False, True])
def test_a_long_reading_shows_its_progress_on_a_terminal(command, is_recording, scratch):
    part = pathlib.Path(five_seconds("run")).read_bytes() if is_recording else b"main;f 1\n" * 9000
    os.mkfifo("slow")
    with Terminal(scratch, VIRTPROF, *command, "slow") as terminal:
        with open("slow", "wb", buffering=0) as pipe:
            wait_until(lambda: pipe.write(part) and "reading slow: " in terminal.screen,
                       "it shows its progress")
        assert "reading slow" not in terminal.wait_to_show("status 0")
