"""Tables, filters and files, on recordings whose contents are known."""

import os
import pathlib
import re
import resource
import time

import pytest

from support.profiles import report_json, report_stacks
from support.programs import AGENT, run, virtprof
from support.streams import BLOCKED, MILLISECOND, RUNNABLE, SECOND, Frame, Run, pb

pytestmark = pytest.mark.usefixtures("scratch")


@pytest.fixture
def fleet(scratch):
    """web-1 runs from 14:30:00 to 14:30:02 UTC, and db-1 for the first of those seconds."""
    web = Run("web-1", labels={"role": "web", "zone": "a"})
    web.add("main;parse;libc.so.6!memcpy", 60, process="nginx", pid=812)
    web.add("main;write;vfs_write_[k]", 30, process="nginx", pid=812, tid=813, thread="io")
    web.close_batch().add("main;parse", 10, process="nginx", pid=812, at=500 * MILLISECOND)
    web.add("main;expire", 20, process="redis", pid=900)
    database = Run("db-1", labels={"role": "db", "zone": "a"})
    database.add("main;scan;libc.so.6!memcpy", 80, process="postgres", pid=812)
    return web.write("web.vprof"), database.write("db.vprof")


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_text_gives_each_process_its_functions_under_a_header(fleet):
    lines = words(virtprof("report", fleet[0]).stdout)
    assert "Platform KVM guest, Intel, 2 vCPUs, Linux 6.1" in lines
    assert "Sampler timer, because there is no vPMU (cpu-clock at 1,000 Hz)" in lines
    assert "Samples 120, none lost: 120 ms of CPU time" in lines
    at = lines.index("nginx (812): 100 ms of CPU time, 83.3% of all")
    assert lines[at + 1:at + 6] == ["Self Total CPU time Margin Function Module",
                                    "60.0% 60.0% 60.0 ms +/-9.4 memcpy libc.so.6",
                                    "30.0% 30.0% 30.0 ms +/-8.8 vfs_write [kernel]",
                                    "10.0% 70.0% 10.0 ms +/-6.0 parse nginx",
                                    "0.0% 100.0% - - main nginx"]
    assert "redis (900): 20.0 ms of CPU time, 16.7% of all" in lines


def test_the_header_tells_of_losses_cut_stacks_and_notes():
    recording = Run().add("main;a", 3).add("[truncated];b").lose(7).lose(2, pb.CAUSE_THROTTLED)
    recording.close_batch().note("the VM was paused", at=SECOND // 2).write("a.vprof")
    lines = words(virtprof("report", "a.vprof", env={"TZ": "UTC"}).stdout)
    assert "Stacks 25.0% cut short" in lines
    assert "Lost 7 samples, because the agent fell behind the kernel" in lines
    assert "Note 2025-03-01 14:30:01: the VM was paused" in lines
    report = report_json("a.vprof")
    assert (report["samples"], report["lost"], report["truncated_share"]) == (4, 9, 0.25)
    assert "lost" in virtprof("report", "a.vprof", "--format", "folded").stderr


def test_the_static_agent_reports_the_same(fleet):
    assert run(AGENT, "report", *fleet).stdout == virtprof("report", *fleet).stdout


def test_folded_stacks_mark_the_kernel_cuts_and_nameless_functions():
    recording = Run().add("main;write;vfs_write_[k]", 2).add("[truncated];deep", 3)
    for address in 0x1204, 0x1210:
        recording.add(["main", Frame("", "/usr/lib/libz.so", address, address - 0x1200)])
    assert report_stacks(recording.write("a.vprof")) == {
        ("app", "main", "write", "vfs_write_[k]"): 2,
        ("app", "[truncated]", "deep"): 3,
        ("app", "main", "libz.so+0x1200"): 2}


@pytest.mark.parametrize("raw, shown", [
    ("_ZN5cache4findEPKc", "cache::find(char const*)"),
    ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
    ("_RNvCs1234_7mycrate5parse", "mycrate::parse"),
    ("_Znot_mangled", "_Znot_mangled")])
def test_names_are_demangled_and_can_be_filtered_as_shown(raw, shown):
    Run().add([raw]).add("other").write("a.vprof")
    assert report_stacks("a.vprof", "--function", shown.split("(")[0]) == {("app", shown): 1}


def test_a_recursive_function_counts_once_in_its_total():
    Run().add("main;walk;walk;visit;walk", 3).add("main").write("a.vprof")
    rows = {row["function"]: row for row in report_json("a.vprof")["rows"]}
    assert (rows["walk"]["share"], rows["walk"]["total_share"]) == (0.75, 0.75)


@pytest.mark.parametrize("key, column, expected", [
    ("function", "function", {"memcpy": 140, "vfs_write": 30, "expire": 20, "parse": 10}),
    ("module", "module", {"libc.so.6": 140, "[kernel]": 30, "redis": 20, "nginx": 10}),
    ("process", "process", {"nginx": 100, "postgres": 80, "redis": 20}),
    ("thread", "thread", {"postgres": 80, "nginx": 70, "io": 30, "redis": 20}),
    ("guest", "guest", {"web-1": 120, "db-1": 80}),
    ("label:role", "label", {"web": 120, "db": 80}),
    ("label:missing", "label", {None: 200})])
def test_each_key_ranks_its_rows(fleet, key, column, expected):
    rows = report_json(*fleet, "--by", key)["rows"]
    assert [(row[column], row["samples"]) for row in rows if row["samples"]] == [*expected.items()]
    text = virtprof("report", *fleet, "--by", key).stdout
    assert all((name or "(none)") in text for name in expected)


@pytest.mark.parametrize("filters, samples", [
    ("--guest db-1", 80), ("--guest *-1", 200), ("--guest db-1 --guest web-1", 200),
    ("--pid 812", 180), ("--pid 812,900 --guest web-1", 120), ("--name red*", 20),
    ("--module libc.so.6", 140), ("--module /usr/lib/*", 140), ("--module [kernel]", 30),
    ("--function parse", 70), ("--label role=db", 80), ("--label zone=a --label role=web", 120),
    ("--label role=db --label role=web", 200),
    ("--since 2025-03-01T14:30:01Z", 30), ("--until 2025-03-01T15:30:01+01:00", 170),
    ("--since 2025-03-01T09:30:01", 30), ("--since 2025-03-01 --until 09:30:01", 170)])
def test_filters_keep_what_they_name(fleet, filters, samples):
    report = virtprof("report", *fleet, *filters.split(), "--format=json", env={"TZ": "EST5"})
    assert f'"samples": {samples},' in report.stdout.splitlines()[1]


def test_times_can_be_relative_or_a_time_of_day():
    now = int(time.time())
    recording = Run(start=(now - 3600) * SECOND, interval=3000 * SECOND)
    recording.add("old").close_batch().add("new").write("a.vprof")
    for since in "20m", time.strftime("%H:%M", time.localtime(now - 1200)):
        assert report_stacks("a.vprof", "--since", since) == {("app", "new"): 1}


@pytest.mark.parametrize("filters, reason", [
    ("--guest web-2", "no guest matches --guest; the guests are db-1, web-1"),
    ("--label role=cache", "the labels are role="),
    ("--pid 5", "those that ran are nginx (812)"),
    ("--module libssl*", "the others are [kernel], libc.so.6, nginx"),
    ("--function pars", "write '*part*'"),
    ("--since 2026-01-01", "the data runs from 2025-0")])
def test_an_empty_report_says_why(fleet, filters, reason):
    done = virtprof("report", *fleet, *filters.split())
    assert reason in done.stdout and reason in done.stderr


def test_idleness_differs_from_silence(fleet):
    assert "idle" in report_json(Run().close_batch().write("idle.vprof"))["why_empty"]
    covered = {guest["name"]: guest["covered_ns"] for guest in report_json(*fleet)["guests"]}
    assert covered == {"web-1": 2 * SECOND, "db-1": SECOND}
    assert re.search(r"db-1 +50\.0% +1\.00 s +80", virtprof("report", *fleet).stdout)


def test_samplers_merge_by_cpu_time_and_unlike_events_never_do():
    Run("a").add("f", 10).write("a.vprof")
    Run("b", sampler="hardware", event="cycles", period=10 * MILLISECOND).add("g", 3).write("b")
    Run("c", event="page-faults", unit=pb.UNIT_EVENTS, period=50).add("h", 99).write("c")
    report = report_json("a.vprof", "b", "c", "--by", "function")
    assert (report["sampler"], report["samples"]) == ("mixed", 13)
    assert [(row["function"], row["share"]) for row in report["rows"]] == [("g", .75), ("f", .25)]
    assert "--event page-faults" in report["notes"][0]["text"]
    assert report_json("a.vprof", "c", "--event", "page-faults")["events"] == 99 * 50


def test_waits_are_apart_from_cpu_time_and_from_each_other():
    recording = Run(off_cpu=True).add("main;work", 5)
    recording.add("main;nap;schedule_[k]", kind=BLOCKED, weight=750 * MILLISECOND)
    recording.add("main;work", kind=RUNNABLE, weight=250 * MILLISECOND).write("a.vprof")
    assert report_stacks("a.vprof") == {("app", "main", "work"): 5}
    assert report_stacks("a.vprof", "--off-cpu") == {
        ("app", "main", "nap", "schedule_[k]"): 750_000,
        ("app", "main", "work", "[runnable]"): 250_000}
    lines = words(virtprof("report", "a.vprof", "--off-cpu").stdout)
    assert "75.0% 75.0% 750 ms - nap app" in lines and "25.0% 25.0% - 250 ms work app" in lines


def test_waits_that_were_not_recorded_are_not_shown_as_none(fleet):
    assert "record --off-cpu" in virtprof("report", *fleet, "--off-cpu", status=1).stderr
    Run(off_cpu=True).add("work").write("busy.vprof")
    assert "never waited" in report_json("busy.vprof", "--off-cpu")["why_empty"]


def test_joined_and_repeated_recordings_count_each_batch_once(fleet):
    pathlib.Path("both").write_bytes(b"".join(pathlib.Path(path).read_bytes() for path in fleet))
    with open("both") as both:
        done = virtprof("report", "-", *fleet, "--format=folded", stdin=both)
    assert done.stdout == virtprof("report", *fleet, "--format=folded").stdout and not done.stderr


@pytest.mark.parametrize("arguments, message", [
    ("--by colour", "takes one of: function, line"), ("--format xml", "takes one of: text"),
    ("--since soon", "'soon' is not a time"), ("--since 5m --until 10m", "is not before"),
    ("--limit 0", "--limit all"), ("--by guest --format folded", "does not apply"),
    ("--tree --callers f", "cannot be combined"), ("--base x --format pprof", "does not apply")])
def test_wrong_usage_is_explained(fleet, arguments, message):
    assert message in virtprof("report", *fleet, *arguments.split(), status=2).stderr


def test_a_failure_leaves_the_output_file_as_it_was(fleet):
    def allow_only_small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    earlier = pathlib.Path("out")
    earlier.write_text("earlier")
    virtprof("report", "missing.vprof", "-o", earlier, status=1)
    failed = virtprof("report", *fleet, "-o", earlier, status=1, preexec_fn=allow_only_small_files)
    assert "cannot write out" in failed.stderr
    assert earlier.read_text() == "earlier" and sorted(os.listdir()) == sorted([*fleet, "out"])
    assert not virtprof("report", *fleet, "-o", earlier).stdout and "nginx" in earlier.read_text()


def test_a_report_is_never_written_over_a_recording(fleet):
    for path in fleet:
        assert "is a recording" in virtprof("report", fleet[0], "-o", path, status=1).stderr
    assert report_json(*fleet)["samples"] == 200
