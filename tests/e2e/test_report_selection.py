"""A report is of the files, times and names that were asked for."""

import json
import os
import signal
import time

import pytest

from support.profiles import assert_matches_cpu_time, report_json
from support.programs import virtprof
from support.recordings import freeze, let_run, thaw
from support.streams import SECOND, START, Run
from support.workloads import workload

pytestmark = pytest.mark.usefixtures("scratch")


def write(path, samples):
    return Run(path).add("main", samples).write(path)


def sides(*arguments):
    report = json.loads(virtprof("report", "--format=json", *arguments).stdout)
    return report["base"]["samples"], report["samples"]


def notes(report):
    return [note["text"] for note in report["notes"]]


def test_two_recorders_of_one_process_count_its_time_once(me):
    target = me.start(workload("shares.c"))
    before = freeze(target)[target.pid]
    recorders = []
    for name in "ab":
        recorders.append(me.record("-p", target.pid, "-F", 1000, "-o", f"{name}.vprof"))
        thaw(target)
        let_run(0.7, target)
    used = freeze(target)[target.pid] - before
    for recorder in recorders:
        recorder.finish(signal.SIGINT)
    virtprof("import", "b.vprof", "a.vprof", "--store", "store")
    for source in ["a.vprof", "b.vprof"], ["b.vprof", "a.vprof"], ["--store", "store"]:
        assert_matches_cpu_time(report_json(*source), used)


def test_overlapping_recordings_are_cut_at_the_exact_time():
    first = Run().add("main;early", 10).write("first.vprof")
    second = Run(start=START + SECOND // 2)
    second.monotonic += SECOND // 2
    second.add("main;repeated", 7, at=SECOND // 4).add("main;late", 3, at=3 * SECOND // 4)
    rows = report_json(first, second.write("second.vprof"), "--by", "function")["rows"]
    assert {row["function"]: row["samples"] for row in rows} == {"early": 10, "late": 3, "main": 0}


@pytest.mark.parametrize("typed, expected", [
    ("after --base before-1 before-2", (3, 4)),
    ("after --base before-1 --base before-2", (3, 4)),
    ("--base before-1 before-2 --by function after", (3, 4)),
    ("--base before-1 before-2 -- after", (3, 4)),
    ("--base before-1 after", (1, 4)),
    ("--base=before-1 before-2 after", (1, 6)),
    ("--store store --base before-1 before-2", (3, 8)),
    ("after --base store", (8, 4)),
    ("after --base --store store", (8, 4)),
    ("--base --store store after", (8, 4)),
    ("after --base --store=store", (8, 4)),
])
def test_each_source_goes_to_the_side_it_was_typed_for(typed, expected):
    for name, samples in ("before-1", 1), ("before-2", 2), ("after", 4), ("stored", 8):
        write(name, samples)
    virtprof("import", "stored", "--store", "store")
    assert sides(*typed.split()) == expected


@pytest.mark.parametrize("files", ["before-1 before-2 after", "before-1 before-2"])
def test_base_whose_end_is_unclear_is_refused(files):
    for name in *files.split(), "virtprof.vprof":
        write(name, 1)
    assert "AFTER --base BEFORE" in virtprof("report", "--base", *files.split(), status=2).stderr


def test_base_ends_where_the_current_range_starts():
    made = Run(start=time.time_ns() - 3600 * SECOND, interval=3600 * SECOND)
    for minute, samples in (10, 1), (30, 100), (50, 153):
        made.add("main", samples, at=minute * 60 * SECOND)
    made.write("a.vprof")
    ranges = "a.vprof", "--since", "20m", "--base-since", "40m"
    assert "(+53.0%)" in virtprof("report", *ranges).stdout
    assert sides(*ranges, "--base-until", "now") == (253, 153)
    assert sides("a.vprof", "--base-until", "20m") == (101, 153)
    assert sides("a.vprof", "--until", "20m", "--base-since", "20m") == (153, 101)
    for current in [], ["--since", "1h"]:
        refusal = virtprof("report", "a.vprof", *current, "--base-since", "40m", status=2)
        assert "would overlap" in refusal.stderr


def test_store_in_the_environment_comes_before_a_recording_at_hand(monkeypatch):
    write("virtprof.vprof", 1)
    virtprof("import", write("stored", 8), "--store", "store")
    assert report_json()["samples"] == 1
    monkeypatch.setenv("VIRTPROF_STORE", "store")
    assert (report_json()["samples"], report_json("virtprof.vprof")["samples"]) == (8, 1)
    assert "to read virtprof.vprof instead" in virtprof("report").stderr


def test_until_before_since_is_refused_unless_midnight_lies_between():
    Run(start=START + 9 * 3600 * SECOND).add("main", 5).write("a.vprof")
    utc = {**os.environ, "TZ": "UTC"}
    for since in "14:30", "2025-03-01 14:30":
        done = virtprof("report", "a.vprof", "--since", since, "--until", "14:00", status=2,
                        env=utc)
        assert "is not before --until" in done.stderr
    night = "--since", "2025-03-01 23:00", "--until", "01:00"
    assert "5, none lost" in virtprof("report", "a.vprof", *night, env=utc).stdout


@pytest.mark.parametrize("source", ["a.vprof", "--store=store"])
@pytest.mark.parametrize("option, good, bad", [
    ("--guest", "web", "wbe"), ("--label", "role=web", "role=wbe"), ("--pid", "100", "101"),
    ("--name", "app", "Typo"), ("--module", "libc*", "libz*"), ("--function", "main", "mian"),
    ("--event", "cpu-clock", "cycles"), ("--host", "*", "xen")])
def test_value_that_matches_nothing_is_named(source, option, good, bad):
    Run("web", labels={"role": "web"}).add("main;libc.so.6!memcpy", 5).write("a.vprof")
    virtprof("import", "a.vprof", "--store", "store")
    report = report_json(source, option, good, option, bad)
    assert report["samples"] == 5 and [bad in text for text in notes(report)] == [True]
    assert bad in virtprof("report", source, option, good, option, bad, "--format=folded").stderr
    assert not notes(report_json(source, option, good, option, good))


def test_long_name_finds_its_program_also_where_the_name_was_cut():
    alpha, beta = "payment-service-alpha", "payment-service-beta"
    Run().add("main", 1, process=alpha).add("main", 2, process=beta, pid=2).write("whole.vprof")
    Run().add("main", 1, process=alpha[:15]).add("main", 2, process="payment", pid=2).write("cut")
    assert report_json("whole.vprof", "--name", alpha)["samples"] == 1
    assert report_json("whole.vprof", "--name", alpha[:15])["samples"] == 3
    report = report_json("cut", "--name", alpha)
    assert report["samples"] == 1 and "only the start of the name" in notes(report)[0]
