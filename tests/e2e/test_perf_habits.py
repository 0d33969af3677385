"""What people type for perf works, or is refused with its equivalent."""

import json
import os
import pathlib
import re
import shlex

import pytest

from support.profiles import report_json
from support.programs import AGENT, VIRTPROF, run, virtprof
from support.streams import Run
from support.terminal import Terminal
from support.workloads import workload

pytestmark = pytest.mark.usefixtures("scratch")


@pytest.fixture
def recordings(scratch):
    Run().add("main;parse", 30).add("main;draw", 10, process="other", pid=2).write("before.vprof")
    Run().add("main;parse", 90).add("main;draw", 10, process="other", pid=2).write("virtprof.vprof")


@pytest.mark.parametrize("program", [VIRTPROF, AGENT], ids=lambda path: path.name)
@pytest.mark.parametrize("typed, meant", [
    ("report -i before.vprof --stdio --no-children", "report before.vprof"),
    ("report --input=before.vprof --base virtprof.vprof",
     "report before.vprof --base virtprof.vprof"),
    ("report --sort comm,dso", "report --by name,module"),
    ("report -s overhead,sym", "report --by function"),
    ("report --sort=pid", "report --by thread"),
    ("script", "report --format perf-script"),
    ("script -i before.vprof", "report --format perf-script before.vprof"),
    ("diff before.vprof virtprof.vprof", "report virtprof.vprof --base before.vprof"),
    ("diff before.vprof", "report virtprof.vprof --base before.vprof")])
def test_a_report_is_that_of_the_equivalent(recordings, program, typed, meant):
    assert run(program, *typed.split()).stdout == run(program, *meant.split()).stdout != ""


@pytest.mark.parametrize("typed", ["annotate parse", "annotate --stdio -s parse"])
def test_annotate_is_the_reports_option(recordings, typed):
    done, meant = (virtprof(*line.split(), status=None)
                   for line in (typed, "report --annotate parse"))
    assert "virtprof report --annotate parse" in done.stderr
    assert (done.returncode, done.stdout) == (meant.returncode, meant.stdout)


@pytest.mark.parametrize("typed, equivalent", [
    ("record --realtime 50 -- true", "own priority"), ("record -C0 -- true", "taskset"),
    ("record --call-graph lbr -- true", "whole stacks are recorded anyway"),
    ("record --freq=99 -- true", "is -F"), ("stat -d true", "L1-dcache-loads"),
    ("stat -ddd -- true", "L1-dcache-loads"), ("stat -x, --json true", "cannot be combined"),
    ("report -n --stdio", "--format csv"), ("report -g folded", "--format folded"),
    ("report --children", "Total column"), ("report --sort cpu", "comm, dso, sym"),
    ("report --sort comm --by line", "cannot be combined"),
    ("script -F comm,ip", "report --format perf-script"), ("script a.vprof", "perf-script a.vprof"),
    ("diff -o 1 a b", "report AFTER --base BEFORE"), ("annotate", "report --annotate FUNCTION"),
    ("trace ls", "syscalls:sys_enter_*"), ("sched record", "--off-cpu"),
    ("top -g", "report --tree")])
def test_what_would_mean_something_else_is_refused_with_the_equivalent(typed, equivalent):
    assert equivalent in virtprof(*shlex.split(typed), status=2).stderr
    assert os.listdir() == []


@pytest.mark.parametrize("typed", ["-g -p {} -- sleep 0.3", "-gp {} -d 1m -- /bin/sleep 0.3",
                                   "--call-graph dwarf,8192 -t {} sleep .3"])
def test_sleep_beside_a_target_is_only_a_length(start, typed):
    target = start(workload("shares.c"))
    virtprof("record", *typed.format(target.pid).split())
    report = report_json("--by", "process")
    assert report["duration_ns"] == pytest.approx(0.3e9, rel=0.1)
    assert {row["pid"] for row in report["rows"]} <= {target.pid}


def test_stat_leaves_sleep_out_and_tells_of_any_other_command(start):
    target = start("sleep", 1000)
    counted = json.loads(virtprof("stat", "--json", "-p", target.pid, "sleep", "0.05").stdout)
    assert [row["pid"] for row in counted["processes"]] == [target.pid]
    assert counted["seconds"] >= 0.05
    assert "true is a target too" in virtprof("stat", "-p", target.pid, "--", "true").stderr


def test_the_highest_frequency_is_near_the_kernels_limit():
    said = virtprof("record", "-F", "max", "--sampler", "timer", "--", "true").stderr
    with open("/proc/sys/kernel/perf_event_max_sample_rate") as file:
        limit = min(int(file.read()), 100_000)
    assert int(re.search(r"at (\d+) Hz", said)[1]) >= 0.9 * limit


def test_separated_fields_are_perfs():
    done = virtprof("stat", "-x", "\\t", "-r", 2, "-e", "task-clock,page-faults", "true")
    clock, faults = (line.split("\t") for line in done.stdout.splitlines())
    assert re.fullmatch(r"\d+\.\d\d msec task-clock \d+\.\d\d% \d+ 100\.00 [\d.]+ CPUs utilized",
                        " ".join(clock))
    assert int(faults[0]) > 0 and faults[2].startswith("page-faults") and len(faults) == len(clock)


def test_separated_intervals_start_with_the_time_and_have_no_total():
    done = virtprof("stat", "-x,", "-I", "10ms", "-e", "task-clock", "sleep", "0.05")
    times = [float(line.split(",")[0]) for line in done.stdout.splitlines()]
    assert times == sorted(times) and all(line.count(",") == 7 for line in done.stdout.splitlines())


def test_a_script_that_keeps_standard_error_as_for_perf_is_told_where_the_counts_are():
    def kept(redirection):
        run("sh", "-c", f'"$0" stat -x, -e task-clock true {redirection}', VIRTPROF)
        return pathlib.Path("kept").read_text()

    assert "give -o FILE" in kept("2>kept")
    assert "give -o FILE" not in kept(">kept 2>&1")


def test_an_interval_without_a_unit_is_said_to_be_seconds():
    assert "write -I 50ms" in virtprof("stat", "-I", 50, "true").stderr


def test_records_r_is_said_to_repeat():
    said = virtprof("record", "-r", 2, "true", "-r").stderr
    assert said.count("-r is --repeat") == 1 and "run 2 of 2" in said


@pytest.mark.parametrize("command", ["record", "stat"])
def test_a_long_run_shows_how_far_it_is(start, scratch, command):
    target = start("sleep", 1000)
    with Terminal(scratch, VIRTPROF, command, "-p", target.pid, "--", "sleep", 600) as terminal:
        terminal.wait_to_show(" of 600 s")
        assert " of 600 s" not in terminal.press("C-c").wait_to_show("status 0")
