"""Did it get slower: what is compared, which rows meet, and what counts as noise."""

import json
import os
import random
import re

import pytest

from support.exports import report_csv
from support.profiles import report_json
from support.programs import AGENT, VIRTPROF, run, virtprof
from support.streams import BLOCKED, SECOND, START, STOLEN, Frame, Run, pb
from support.web import Web
from support.workloads import workload

pytestmark = pytest.mark.usefixtures("scratch")

SIDES = ("after", "--base", "before")
JOB = {"parse": 500, "hash": 300, "log": 200}


def recorded(path, counts, **options):
    recording = Run()
    for function, count in counts.items():
        recording.add(["main", function], count, **options)
    return recording.write(path)


def command_run(counts, stolen=0, number=0):
    """One thread that is always busy. `counts` has milliseconds by stack, below main."""
    made = Run(start=START + 60 * number * SECOND, sees_stolen=True,
               interval=(sum(counts.values()) + stolen) * 10**6)
    for stack, count in counts.items():
        made.add(["main", *(stack.split(";") if isinstance(stack, str) else [stack])], count)
    made.add("main;parse", stolen, kind=STOLEN)
    made.batch.is_last = made.batch.ends_command = True
    return made


def write_runs(path, *runs):
    with open(path, "wb") as file:
        file.write(b"".join(command_run(counts, number=number).to_bytes()
                            for number, counts in enumerate(runs)))


def scaled(counts, factor):
    return {stack: round(count * factor) for stack, count in counts.items()}


def status(*options):
    return virtprof("report", *options, "--fail-above", 10, status=None).returncode


def test_a_job_that_is_slower_all_over_has_gained_time():
    write_runs("before", JOB)
    write_runs("after", scaled(JOB, 1.3))
    text = virtprof("report", *SIDES).stdout
    assert "CPU time for each run" in text and "a single pair cannot show the spread" in text
    assert re.search(r"In all +from 1.00 s to 1.30 s \(\+30.0%\)\nElapsed .*\(\+30.0%\)", text)
    assert re.search(r"\+150 ms +\+30.0% +500 ms +650 ms .* parse", text)
    report = report_json(*SIDES)
    assert [row["gain"] for row in report["rows"][:3]] == pytest.approx([0.15, 0.09, 0.06])
    assert report["comparison"]["measure"] == "time" and status(*SIDES) == 3
    assert status("before", "--base", "after") == 0
    assert "No share changed" in virtprof("report", *SIDES, "--compare", "shares").stdout


def test_spans_of_a_service_are_compared_in_cores_whatever_their_lengths():
    Run(interval=20 * SECOND).add("main;serve", 4000).write("before")
    Run(interval=5 * SECOND).add("main;serve", 1500).write("after")
    assert "from 0.200 to 0.300 cores (+50.0%)" in virtprof("report", *SIDES).stdout
    assert report_json(*SIDES, "--compare", "time")["comparison"]["gain"] == -2.5


def test_a_newly_busy_handler_shows_beneath_any_framework():
    framework = ";".join(f"layer{depth}" for depth in range(40))
    before = {f"{framework};list;hash": 3000, f"{framework};list;copy": 3000}
    write_runs("before", before)
    write_runs("after", {**before, f"{framework};export;hash": 600,
                         f"{framework};export;copy": 600})
    by_total = virtprof("report", *SIDES).stdout.split("By total time")[1]
    assert re.search(r"\+1.20 s +new +- +1.20 s .* export", by_total)
    assert re.search(r"\+1.20 s +new .*-export", virtprof("report", *SIDES, "--tree").stdout)
    branches = report_json(*SIDES, "--callees", "layer39")["rows"]
    assert {row["function"]: row["total_gain"] for row in branches if row["depth"] == 1} == {
        "list": 0, "export": 1.2}
    assert report_csv(*SIDES, "--tree")[0]["total_gain"] == "1.200000"


def test_a_function_keeps_its_row_in_a_build_that_is_renamed_and_renumbered():
    def build(path, version, *names):
        return {Frame(name, path, 0x1000 * version + number, build_id=bytes([version])): 400
                for number, name in enumerate(names)}

    write_runs("before", {**build("/opt/1/shop-old", 1, "parse.isra.0", "hash", "hash.cold"),
                          **build("/lib/libz.so.1.2", 1, "", "")})
    write_runs("after", {**build("/opt/2/store", 2, "parse.constprop.3", "hash", "hash.part.1"),
                         **build("/lib/libz.so.1.3", 2, "", "")})
    rows = {(row["function"], row["module"]): (row["base_samples"], row["samples"])
            for row in report_json(*SIDES)["rows"] if row["samples"] or row["base_samples"]}
    assert rows == {("parse", "store"): (400, 400), ("hash", "store"): (800, 800),
                    ("[libz.so.1.3]", "libz.so.1.3"): (800, 800)}


def test_programs_with_no_function_in_common_are_not_taken_for_one():
    for path, name in ("before", "locks"), ("after", "shop"):
        Run().add([Frame(f"{name}_work", f"/bin/{name}")], 500, process=name).write(path)
    assert {row["name"] for row in report_json(*SIDES, "--by", "name")["rows"]} == {"locks", "shop"}


def test_stripped_code_of_one_build_is_still_compared_by_address():
    for path, counts in ("before", (100, 500)), ("after", (500, 100)):
        write_runs(path, {Frame("", "/bin/bare", 0x1000 * (1 + place), build_id=b"1"): count
                          for place, count in enumerate(counts)})
    assert [row["function"] for row in report_json(*SIDES)["rows"][:2]] == [
        "bare+0x1000", "bare+0x2000"]


def test_the_spread_between_runs_tells_a_regression_from_noise():
    """Runs vary by 7%, so that two of them differ by 10%."""
    chance, alarms, catches = random.Random(18), 0, 0

    def runs(factor):
        speeds = (factor * chance.lognormvariate(0, 0.07) for _ in range(5))
        return [{name: round(chance.gauss(count * speed, (count * speed) ** 0.5))
                 for name, count in JOB.items()} for speed in speeds]

    for _ in range(100):
        write_runs("before", *runs(1))
        write_runs("same", *runs(1))
        write_runs("after", *runs(1.3))
        alarms += status("same", "--base", "before") == 3
        catches += status(*SIDES) == 3
    assert alarms <= 2 and catches >= 95


def test_one_function_over_the_limit_fails():
    speeds = (0.95, 1, 1.05, 0.98, 1.02)
    write_runs("before", *(scaled(JOB, speed) for speed in speeds))
    write_runs("after", *(scaled({**JOB, "log": 280}, speed) for speed in speeds))
    done = virtprof("report", *SIDES, "--fail-above", "10%", status=3)
    assert "over the limit of 10%: log (+40.0%)" in done.stderr and "single pair" not in done.stderr
    assert virtprof("report", *SIDES, "--fail-above", 50).stdout.count("Passed") == 1
    report = json.loads(virtprof("report", *SIDES, "--fail-above=10", "--format=json",
                                 status=3).stdout)
    assert [row["function"] for row in report["rows"] if row["over_limit"]] == ["log"]
    assert (report["comparison"]["runs"], report["comparison"]["has_spread"]) == (5, True)
    assert status(*SIDES, "--tree") == status(*SIDES, "--by", "name") == 3


def test_a_range_that_cuts_no_run_or_a_run_of_something_else_changes_nothing():
    write_runs("before", JOB)
    write_runs("after", scaled(JOB, 1.3))
    Run(start=START + 600 * SECOND).add("idle", 10, process="other", pid=7).write("other")
    assert status(*SIDES, "--since", "2020-01-01") == 3
    assert status("other", *SIDES, "--name", "app") == 3


def test_lost_samples_are_told_of_and_decide_no_verdict():
    Run().add("work", 1000).write("whole")
    Run().add("work", 500).lose(500).write("half")
    Run().add("work", 960).lose(40).write("most")
    assert "in the base: samples were lost" in virtprof("report", "whole", "--base", "half").stderr
    for side, files in ("base", "whole --base half"), ("current side", "half --base whole"):
        done = virtprof("report", *files.split(), "--fail-above", 10, status=1)
        assert f"the {side} lost 50.0% of its samples" in done.stderr
    assert status("whole", "--base", "most") == 0


def test_a_run_that_failed_is_no_repeat():
    script = "echo >>runs; $0 0.1; [ $(wc -l <runs) != 3 ]"
    virtprof("record", "--repeat", 3, "-o", "it", "--", "sh", "-c", script, workload("shares.c"),
             status=1)
    assert "failed" in virtprof("report", "it", "--base=it", "--fail-above=10", status=1).stderr


def test_guests_are_no_repeats_of_each_other_and_count_only_with_the_service():
    for side, factor in ("before", 1), ("after", 1.5):
        for guest, samples in ("a", 30), ("b", 600):
            Run(guest).add("serve", int(samples * factor)).write(f"{side}-{guest}")
    Run("c").add("idle", 10, process="other").write("other")
    assert status("after-a", "after-b", "--base", "before-a", "before-b") == 3
    assert report_json("before-b", "--base", "before-b", "other", "--name", "app")[
        "comparison"]["gain"] == 0


def test_steal_time_alone_never_fails():
    command_run(JOB).write("before")
    command_run(JOB, stolen=900).write("after")
    assert {row["gain"] for row in report_json(*SIDES)["rows"]} == {0}
    assert status(*SIDES) == 0

    Run(sees_stolen=True).add("f", 600).add("f", 400, kind=STOLEN).write("before")
    Run(sees_stolen=True).add("f", 1000).write("after")
    assert status(*SIDES) == 0

    Run().add("f", 500).write("before")
    robbed = Run().add("f", 700)
    robbed.batch.guest_clocks.busy_ns.append(SECOND // 2)
    robbed.batch.guest_clocks.steal_ns.append(SECOND // 4)
    assert status(robbed.write("after"), "--base", "before") == 0


@pytest.mark.parametrize("options, words", [
    ("--fail-above 10", "needs something to compare"), ("--base a --fail-above ten", "percentage"),
    ("--base previous", "give --since"), ("--base a --fail-above 5 --compare shares", "combined"),
    ("--base a --fail-above 5 --format html", "does not apply")])
def test_a_limit_that_could_check_nothing_is_refused(options, words):
    recorded("a", JOB)
    assert words in virtprof("report", "a", *options.split(), status=2).stderr


def test_a_limit_fails_if_nothing_was_measured():
    recorded("before", JOB)
    recorded("after", JOB, process="other")
    assert status(*SIDES, "--name", "app") == 1


def test_repeats_are_runs_of_one_recording_and_inherit_nothing_of_the_agents(me):
    script = "nice; ulimit -n; grep SigBlk /proc/self/status; exec $0 0.1"
    for command in "record", "stat":
        done = virtprof(command, "--repeat", 3, "-o", command + ".out" * (command == "stat"), "--",
                        "sh", "-c", script, workload("shares.c"))
        lines = done.stdout.splitlines()
        assert lines[:3] == lines[3:6] == lines[6:9]
    comparison = report_json("record", "--base", "record")["comparison"]
    assert (comparison["measure"], comparison["runs"]) == ("time", 3) and comparison["has_spread"]
    assert comparison["value"] == pytest.approx(0.1, rel=0.5)
    assert "the mean of 3 runs" in open("stat.out").read()


def test_stat_gives_the_mean_and_the_spread_of_its_runs():
    script = "echo >>runs; exec $0 faults=$(wc -l <runs)0000"
    counted = json.loads(virtprof("stat", "-r", 3, "--json", "-e", "faults", "--", "sh", "-c",
                                  script, workload("counted.c")).stdout)
    assert counted["total"]["counts"]["faults"] == pytest.approx(20_000, rel=0.05)
    assert (counted["runs"], counted["spread"]["faults"]) == (3, pytest.approx(0.5, abs=0.05))


@pytest.mark.parametrize("command", ["record", "stat"])
def test_a_failure_ends_the_repeats_and_an_endless_run_has_none(command):
    virtprof(command, "-r", 5, "--", "sh", "-c", "echo >>runs; exit 7", status=7)
    assert os.path.getsize("runs") == 1
    assert "-d" in virtprof(command, "-r", 2, "-p", os.getpid(), status=2).stderr


def test_a_command_that_is_cut_short_is_a_span(me):
    virtprof("record", "-d", 0.2, "-o", "span", "--", workload("shares.c"))
    assert report_json("span", "--base", "span")["comparison"]["measure"] == "cores"


def changed(*arguments):
    rows = report_json(*arguments)["rows"]
    return ([row["function"] for row in rows if row["base_samples"]],
            [row["function"] for row in rows if row["samples"]])


def test_the_base_can_be_another_time_another_guest_or_a_store():
    made = Run("a").add("first", 100).close_batch().add("early", 100).close_batch()
    made.add("late", 100).write("a.vprof")
    Run("b").add("other", 100).write("b.vprof")
    virtprof("import", "a.vprof", "b.vprof", "--store", "store")
    last = "2025-03-01T14:30:02Z"
    assert changed("a.vprof", "--since", last, "--base-until", last)[0] == ["early", "first"]
    for source in ["a.vprof"], ["--store", "store", "--guest", "a"]:
        assert changed("--base", "previous", *source, "--since", last) == (["early"], ["late"])
    assert changed("--store", "store", "--guest", "a", "--base-guest", "b")[0] == ["other"]
    assert "other" in changed("a.vprof", "--base", "store")[0]
    assert "only recordings" in run(AGENT, "report", "a.vprof", "--base=store", status=1).stderr


def test_labels_choose_two_versions_or_a_canary_and_the_rest(start):
    for name, role, version in zip("abcd", ("web", "web", "web", "db"), "1122"):
        made = Run(name, labels={"role": role, "version": version}).add(name, 500)
        virtprof("import", made.write(name), "--store", "store")
    store = "--store", "store"
    assert changed(*store, "--label", "role=web,version=2", "--base-label", "version=1") == (
        ["a", "b"], ["c"])
    assert changed(*store, "--guest", "c", "--base-label", "role=web") == (["a", "b"], ["c"])
    assert changed(*store, "--base-label", "role=web") == (["a", "b", "c"], ["d"])
    report = report_json(*store, "--guest", "c", "--base-label", "role=web")
    assert report["comparison"]["gain"] == 0
    web = Web(start(VIRTPROF, "serve", *store, "d", "--web", 0))
    assert web.ask("/api/report", guest="c", **{"base-label": "role=web"}).json() == report
    asked = web.ask("/api/report", source=1, base="main",
                    **{"base-guest": "a", "fail-above": 5}).json()
    assert asked["comparison"]["over_limit"] and asked["base"]["samples"] == 500


def test_changes_of_share_are_ranked_and_noise_is_marked():
    recorded("before", {"parse": 5000, "hash": 3000, "log": 1500, "old": 499, "rare": 1}, pid=1)
    recorded("after", {"parse": 1500, "hash": 2525, "log": 770, "new": 200, "rare": 5}, pid=2)
    report = report_json(*SIDES, "--compare", "shares")
    assert [(row["function"], round(100 * row["change"]), row["noise"])
            for row in report["rows"][:6]] == [
        ("hash", 20, False), ("parse", -20, False), ("old", -5, False), ("new", 4, False),
        ("log", 0, True), ("rare", 0, True)]
    assert (report["base"]["samples"], report["samples"]) == (10000, 5000)
    text = virtprof("report", *SIDES, "--compare", "shares").stdout
    assert "from 10.0 s to 5.00 s (-50.0%)" in text
    assert re.search(r"-20\.0 +50\.0% +30\.0% +5\.00 s +1\.50 s +parse", text)
    assert re.search(r"\+0\.4 +noise .* log", text)
    row, = report_csv(*SIDES, "--compare", "shares", "--by", "process")
    assert (row["process"], row["base_samples"], row["samples"]) == ("app", "10000", "5000")


def test_two_samplings_of_one_program_differ_only_by_noise():
    chance, names = random.Random(7), [f"f{rank}" for rank in range(60)]
    for path in "before", "after":
        drawn = chance.choices(names, [1 / (1 + rank) for rank in range(60)], k=5000)
        recorded(path, {name: drawn.count(name) for name in names})
    assert "No share changed" in virtprof("report", *SIDES, "--compare", "shares").stdout
    assert "No row changed" in virtprof("report", *SIDES).stdout


def test_a_flame_graph_does_not_give_waits_in_cores():
    for path, count in ("before", 1000), ("after", 2000):
        Run(off_cpu=True).add("work", count).add("poll", count, kind=BLOCKED).write(path)
    for view, unit in ([], " cores"), (["--off-cpu"], ""):
        graph = virtprof("report", *SIDES, "--format", "svg", *view).stdout
        assert f"from 1.000 to 2.000{unit};" in graph


def test_one_long_wait_is_no_proof_of_a_change():
    for path, nap in ("before", 1), ("after", 3):
        recording = Run(off_cpu=True).add("poll", 1000, kind=BLOCKED)
        recording.add("nap", kind=BLOCKED, weight=nap * SECOND).write(path)
    row = report_json(*SIDES, "--compare", "shares", "--off-cpu")["rows"][0]
    assert (row["function"], row["change"], row["noise"]) == ("nap", 0.25, True)
    assert status(*SIDES, "--off-cpu") == 0


def test_a_base_that_is_empty_or_of_another_event_is_refused():
    calls = recorded("a.vprof", JOB)
    Run(event="page-faults", unit=pb.UNIT_EVENTS).add("f").write("faults")
    assert "page-faults" in virtprof("report", calls, "--base", "faults", status=1).stderr
    assert "the base has no samples: no guest" in virtprof(
        "report", calls, "--base-guest", "nobody", status=1).stderr
