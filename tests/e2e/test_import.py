"""Other profilers' files, as sources of report, serve and import."""

import collections
import gzip
import os
import pathlib
import re
import subprocess

import pytest

from support import foreign
from support.exports import pprof_totals
from support.profiles import parse_folded, report_json, report_stacks
from support.programs import AGENT, BUILD, VIRTPROF, run, virtprof
from support.streams import BLOCKED, STOLEN, Run
from support.web import Web
from support.workloads import SOURCES, workload

pytestmark = pytest.mark.usefixtures("scratch")

FILES = {
    "folded": (foreign.FOLDED.encode(), foreign.FOLDED_STACKS),
    "perf": (foreign.PERF_SCRIPT.encode(), foreign.PERF_SCRIPT_STACKS),
    "pprof": (foreign.CPU_PROFILE, foreign.CPU_STACKS),
}
each_format = pytest.mark.parametrize("name", FILES)


def saved(data, name="file"):
    pathlib.Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    return name


def piped(path, *arguments, **options):
    return run("sh", "-c", 'cat "$0" | "$@"', path, VIRTPROF, *arguments, **options)


def refusal(data):
    done = virtprof("report", saved(data), status=1)
    assert not done.stdout
    return done.stderr


def rows_by(key, *source, value="samples"):
    return {row[key]: row[value] for row in report_json(*source, "--by", key)["rows"] if row[value]}


@each_format
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_format_is_told_by_its_contents_in_a_file_or_a_pipe(name, pack):
    data, stacks = FILES[name]
    path = saved(pack(data), "misleading.vprof")
    assert parse_folded(run(AGENT, "report", path, "--format=folded").stdout) == stacks
    assert parse_folded(piped(path, "report", "-", "--format=folded").stdout) == stacks
    assert report_json(path)["sampler"] == name
    assert "none lost" not in virtprof("report", path).stdout


@each_format
def test_a_store_gives_the_same_stacks_and_takes_them_only_once(name):
    data, stacks = FILES[name]
    assert "stored" in virtprof("import", saved(data), "--store=store", "--guest=web").stdout
    assert "nothing new" in piped("file", "import", "-", "--store=store").stdout
    assert report_stacks("--store=store") == stacks
    assert report_json("--store=store")["samples"] == sum(stacks.values())


@each_format
def test_it_can_be_saved_as_a_recording(name):
    data, stacks = FILES[name]
    virtprof("report", saved(data), "-o", "saved.vprof")
    assert report_stacks("saved.vprof") == stacks


def test_serve_shows_files_and_a_pipe(start):
    with subprocess.Popen(["cat", saved(foreign.FOLDED, "folded")], stdout=subprocess.PIPE) as cat:
        web = Web(start(VIRTPROF, "serve", saved(foreign.CPU_PROFILE), "-", "--web=127.0.0.1:0",
                        stdin=cat.stdout))
    assert web.ask("/api/sources").json()["sources"][2]["name"] == "standard input"
    for source, stacks in ("1", foreign.CPU_STACKS), ("2", foreign.FOLDED_STACKS):
        assert parse_folded(web.ask("/api/report", source=source, format="folded").body.decode()) \
            == stacks
        assert web.ask("/api/profile", source=source).json()["step_count"] == 1
        assert report_stacks(saved(web.ask("/api/recording", source=source).body)) == stacks


@pytest.mark.parametrize("name", ["folded", "perf"])
@pytest.mark.parametrize("change", [
    lambda text: text.replace(b"\n", b"\r\n"), lambda text: text.replace(b"\n", b"\r"),
    lambda text: b"\n" + text.replace(b"\n", b" \n\n"), lambda text: b"\xef\xbb\xbf" + text,
    lambda text: text.rstrip(), lambda text: text.expandtabs(4),
    lambda text: gzip.compress(text[:50]) + gzip.compress(text[50:])])
def test_text_reads_the_same_however_it_was_saved(name, change):
    data, stacks = FILES[name]
    assert report_stacks(saved(change(data))) == stacks


def test_a_line_end_may_fall_between_two_reads():
    assert "line 100001 " in refusal(b"a 1\r\n" * 100_000 + b"no count\r\n")


def test_files_that_were_saved_at_one_moment_are_added_up():
    for name, text in ("one", "main;a 2\n"), ("other", "main;a 3\n"):
        os.utime(saved(text, name), (1740839400, 1740839400))
    assert report_stacks("one", "other") == {("main", "a"): 5}
    assert "count once" not in virtprof("report", "one", "other").stdout


def test_files_with_the_same_samples_count_once_and_that_is_told():
    os.utime(saved("main;a 2\n", "one"), (1740839400, 1740839400))
    assert report_stacks("one", saved("main;a 2\n", "other")) == {("main", "a"): 2}
    assert "other has the same samples" in virtprof("report", "one", "other").stdout


def test_a_large_count_is_one_entry():
    assert report_json(saved("main 200000000000000\n"))["samples"] == 2 * 10**14
    script = virtprof("report", "file", "--format=perf-script").stdout
    assert sum(map(int, re.findall(r"(\d+) samples:", script))) == 2 * 10**14


def test_more_names_than_a_batch_holds_all_arrive():
    stacks = {("main", f"{number:0400}"): 1 for number in range(20_000)}
    path = saved("".join(f"{';'.join(stack)} 1\n" for stack in stacks))
    assert report_stacks(path) == stacks


def test_py_spy_frames_have_their_files_and_lines():
    row = next(row for row in report_json(saved(foreign.FOLDED), "--by=line")["rows"]
               if row["function"] == "total")
    assert (row["file"], row["line"], row["samples"]) == ("shop/cart.py", 12, 4)


def test_perf_script_keeps_threads_times_losses_lines_and_events():
    path = saved(foreign.PERF_SCRIPT)
    report = report_json(path)
    assert (report["used_ns"], report["lost"], report["guests"][0]["name"]) == (2e6, 7, "web-1")
    assert report["start"] == "2025-03-01T14:30:01.000Z"
    assert {(row["thread"], row["tid"], row["process"], row["pid"])
            for row in report_json(path, "--by=thread")["rows"]} \
        == {("GC Thread 2", 813, "app", 812), ("app", 812, "app", 812)}
    assert rows_by("function", path, "--since=+2s") == {"vfs_read": 1}
    assert rows_by("function", path, "--event=page-faults", value="events") == {"main": 3}
    assert {(row["function"], row["module"], row["line"])
            for row in report_json(path, "--by=line")["rows"]} \
        >= {("inner", "app", None), ("main", "app", 12)}


def test_perf_script_without_call_graphs_times_or_periods():
    assert report_stacks(saved(foreign.PERF_SCRIPT_FLAT)) == {("app", "add"): 5000}
    assert report_stacks("file", "--event=sched:*") == {("app", "[unknown]"): 1}
    assert report_stacks(saved(foreign.PERF_SCRIPT_OLD)) == {("worker 2", "RegExp: a+", "leaf"): 1}


def test_pprof_keeps_its_date_labels_and_sample_types():
    report = report_json(saved(foreign.CPU_PROFILE))
    assert (report["used_ns"], report["duration_ns"]) == (50e6, 2e9)
    assert report["start"] == "2025-03-01T14:30:00.000Z"
    assert re.search(r"60.0%.*/cart", virtprof("report", "file", "--by=label:route").stdout)
    assert report_json(saved(foreign.HEAP_PROFILE))["events"] == 1024
    assert report_json("file", "--event=alloc_space")["events"] == 4160
    named = foreign.pprof_profile(["a/count", "b/count"], [("f", [1, 2])], default="a")
    assert report_json(saved(named))["event"] == "a"


def test_totals_agree_with_go_tool_pprof_on_gos_own_profiles():
    run("go", "run", SOURCES / "profiles_itself.go",
        env={**os.environ, "GOCACHE": str(BUILD / "go-cache"), "CGO_ENABLED": "0"})
    report = report_json("cpu.pprof")
    assert {"samples": report["samples"], "cpu": report["used_ns"]} == pprof_totals("cpu.pprof")
    for event, total in pprof_totals("heap.pprof").items():
        assert report_json("heap.pprof", "--event", event)["events"] == total > 0


@pytest.mark.root
@pytest.mark.parametrize("options", [[], ["-g"], ["--per-thread"]])
def test_totals_agree_with_perf_report(options):
    run("perf", "record", "-N", "-e", "cpu-clock", *options, "-o", "data", "--",
        workload("many_stacks.c", "-g", "-fno-omit-frame-pointer"), 0.1)
    table = run("perf", "report", "-i", "data", "--stdio", "--no-children", "-g", "none", "-q",
                "--no-inline", "-F", "period,sym").stdout
    periods = collections.Counter()
    for period, name in re.findall(r"(\d+) +\[.] (\S+)", table):
        periods[name] += int(period)
    saved(run("perf", "script", "--no-inline", "-i", "data").stdout, "text")
    for source in "data", "text":
        rows = rows_by("function", source, value="used_ns")
        assert sum(rows.values()) == sum(periods.values()) > 0
        assert all(rows.get(name, 0) == periods[name] for name in ("one", "two", "six"))
    assert parse_folded(piped("data", "report", "-", "--format=folded").stdout) \
        == report_stacks("data")
    if not options:
        assert "while (rounds--)" in virtprof("report", "data", "--annotate=two", "--source-dir",
                                              SOURCES).stdout
    assert "perf says" in refusal(pathlib.Path("data").read_bytes()[:200])
    assert "install perf" in virtprof("report", "data", status=1, env={"PATH": "/none"}).stderr


@pytest.mark.parametrize("form", ["pprof", "perf-script"])
@pytest.mark.parametrize("view", [[], ["--off-cpu"]])
def test_our_own_exports_read_back_whole(form, view):
    recording = Run(sees_stolen=True, off_cpu=True).add("main;a", 3).add("[truncated];b", 2)
    recording.add("main;a", kind=STOLEN).add("main;wait", kind=BLOCKED, weight=5000).write("run")
    virtprof("report", "run", *view, "--format", form, "-o", "export")
    assert report_stacks("export", *view) == report_stacks("run", *view)


def test_folded_stacks_are_compared_with_a_recording_by_shares():
    current = Run().add("main;a", 900).add("main;b", 100).write("now")
    base = "--base", saved("main;a 50\nmain;b 50\n")
    gains = {row["function"]: row["gain"] for row in report_json(current, *base)["rows"]}
    assert gains == pytest.approx({"a": 0.4, "b": -0.4, "main": 0})
    assert "only shares" in virtprof("report", current, *base, "--fail-above=5", status=1).stderr
    assert "cannot compare" in virtprof("report", current, "--base", saved(foreign.HEAP_PROFILE),
                                        status=1).stderr


def test_a_stored_profile_of_several_batches_counts_whole_and_once():
    samples = [(f"main;f{number}", [1]) for number in range(20_000)]
    saved(foreign.pprof_profile(["samples/count"], samples, start=1740839400 * 10**9,
                                duration=60 * 10**9))
    assert "2 batches" in virtprof("import", "file", "--store=store").stdout
    report = report_json("--store=store", "--since=2025-03-01T14:30:50Z", "--by=guest")
    assert (report["samples"], report["widened"], report["duration_ns"]) == (20_000, True, 60e9)


def test_a_limit_on_folded_stacks_needs_to_know_that_they_are_runs():
    sides = saved("main;a 3000\n", "now"), "--base", saved("main;a 1000\n"), "--fail-above=10"
    assert "--compare time" in virtprof("report", *sides, status=1).stderr
    virtprof("report", *sides, "--compare=time", status=3)


@pytest.mark.parametrize("time", ["--since=+1s", "--until=2025-03-01T14:30:01Z"])
def test_sums_are_not_passed_off_as_a_range_of_time(time):
    assert "no times" in virtprof("report", saved(foreign.CPU_PROFILE), time, status=2).stderr


BAD_FILES = {
    "line 2 does not end in a space and a count: 'a;c'": "a;b 1\na;c\n",
    "line 1 has a count that is not a plain whole number: 'a 1,234'": "a 1,234\n",
    "line 2 has a count": "a 1\nb 1.000\n",
    "line 3 has a count": "a 1\n\nb -4\n",
    "remove what comes before line 2": "My profile\na;b 1\n",
    "difference of profiles": "a;b 1 2\na;c 3 4\n",
    "line 17 is neither a sample of perf's": foreign.PERF_SCRIPT + "Warning: chunks lost\n",
    "UTF-16": "a;b 1\n".encode("utf-16"),
    "has no samples": "# nothing\n",
    "legacy format": "goroutine profile: total 7\n",
    "cut short": gzip.compress(foreign.CPU_PROFILE)[:-9],
    "cut short or damaged": foreign.CPU_PROFILE[:-3],
    "joined with cat": foreign.CPU_PROFILE * 2,
    "negative values": foreign.pprof_profile(["cpu/nanoseconds"], [("f", [-1])]),
    "one value for each type": foreign.pprof_profile(["a/count"], [("f", [1, 2])]),
    "MiB of stacks and names": foreign.pprof_profile(
        ["a/count"], [("+".join("f" * 8000), [1])] * 3000),
    "line 1: a stack has over 8192 frames": "f;" * 8193 + " 1\n",
    "line 1: a value is over": f"f {2**48 + 1}\n",
    "line 2 is longer than 2 MiB": gzip.compress(b"a 1\n" + b"x" * 2**22),
    "over 1024 events": "".join(f"a 1 1.0: e{number}:\n" for number in range(1025)),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_refused_with_the_cause_and_stores_nothing(message):
    assert message in refusal(BAD_FILES[message])
    virtprof("import", "file", "--store=store", status=1)
    assert not os.path.exists("store")


def test_a_small_file_cannot_ask_for_the_same_names_without_end():
    halves = ["+".join(f"{half}{number:04000}" for number in range(263)) for half in "ab"]
    samples = [(halves[turn % 2], [1]) for turn in range(120)]
    assert "too many long names" in refusal(foreign.pprof_profile(["a/count"], samples))


def test_input_at_the_limits_is_whole():
    events = "".join(f"a 1 1.0: {number} e{number}:\n" for number in range(1, 1025))
    assert report_json(saved(events), "--event=e1024")["events"] == 1024
    assert report_stacks(saved("f;" * 8192 + " 1\n")) == {("f",) * 8192: 1}
