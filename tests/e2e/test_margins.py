"""Margins and noise hold also for samples that were taken in windows, or thinned."""

import collections
import random

import pytest

from support.profiles import report_json
from support.programs import virtprof
from support.streams import Run, pb

pytestmark = pytest.mark.usefixtures("scratch")

FUNCTIONS = [f"f{number}" for number in range(40)]
FAULTS = {"event": "page-faults", "unit": pb.UNIT_EVENTS, "period": 1}


def drawn(seed, count):
    """Each function's true share is the same."""
    return collections.Counter(random.Random(seed).choices(FUNCTIONS, k=count)).items()


def in_windows(seed, window_samples=16):
    made = Run(window_samples=window_samples)
    for function, windows in drawn(seed, 800):
        made.add(function, 16 * windows)
    return made


def thinned(seed, largest_block=1024):
    """A storm after a calm, in the same stacks."""
    made = Run(**FAULTS, largest_block=largest_block)
    for weight, count in (1, 12_000), (1024, 800):
        for function, samples in drawn(seed, count):
            made.add(function, samples, weight=weight)
    return made


def rows_beyond_their_margin(*source):
    return sum(abs(row["share"] - 1 / len(FUNCTIONS)) > row["margin"]
               for row in report_json(*source)["rows"])


@pytest.mark.parametrize("make", [in_windows, thinned])
def test_the_true_share_lies_within_the_margin(make):
    assert rows_beyond_their_margin(make(1, 0).write("untold.vprof")) > 15
    assert rows_beyond_their_margin(make(1).write("a.vprof")) <= 2
    assert "Margin" in virtprof("report", "a.vprof").stdout

    virtprof("import", "--store", "store", "a.vprof")
    assert report_json("--store", "store")["rows"] == report_json("a.vprof")["rows"]


@pytest.mark.parametrize("make", [in_windows, thinned])
def test_two_samplings_of_one_program_differ_only_by_noise(make):
    sides = make(2).write("after"), "--base", make(1).write("before")
    assert all(row["noise"] and row["gain_is_noise"] for row in report_json(*sides)["rows"])


def test_unsampled_time_narrows_a_margin_no_more_than_it_does_the_share():
    alone = report_json(in_windows(1).write("alone"))["rows"][0]
    made = in_windows(1)
    made.batch.cpu_times.processes.add(pid=100, process_start=1, name=b"app",
                                       user_us=4 * 12_800_000, sampled_us=12_800_000)
    diluted = report_json(made.write("diluted"))["rows"][1]
    assert diluted["share"] == pytest.approx(alone["share"] / 4)
    assert diluted["margin"] >= alone["margin"] / 4


def test_windows_hide_no_growth_of_the_total():
    for path, count in ("before", 1000), ("after", 1300):
        Run(window_samples=16).add("work", count).write(path)
    assert not report_json("after", "--base", "before")["comparison"]["gain_is_noise"]


def test_events_that_were_all_sampled_keep_their_margin():
    told, untold = (Run(**FAULTS, largest_block=block).add("a", 30).add("b", 70).write(f"{block}")
                    for block in (1024, 0))
    assert report_json(told)["rows"] == report_json(untold)["rows"]
