"""What other tools read: their totals must agree, and a guest's names must stay text."""

import collections
import json
import random
import re

import pytest

from support.exports import parse_perf_script, pprof, pprof_totals, report_csv, report_on_terminal
from support.profiles import count, parse_folded, report_json, report_stacks
from support.programs import virtprof
from support.streams import BLOCKED, MILLISECOND, RUNNABLE, STOLEN, USED, Frame, Run, pb

pytestmark = pytest.mark.usefixtures("scratch")


def exported(*arguments):
    virtprof("report", *arguments, "--format", "pprof", "-o", "profile.pb.gz")
    return "profile.pb.gz"


def script_of(*arguments):
    return parse_perf_script(virtprof("report", *arguments, "--format", "perf-script").stdout)


def test_pprof_has_the_functions_mappings_build_ids_and_labels():
    library = Frame("deflate", "/usr/lib/libz.so.1", 0x2345, build_id=bytes(range(20)))
    recording = Run("web-1", labels={"role": "web"}, sees_stolen=True)
    recording.add([library], 30, pid=812, tid=813, thread="io").add("main;_Z5parsev", 70)
    path = exported(recording.add("[truncated];f", 25, kind=STOLEN).write("a.vprof"))
    top = pprof(path, "-top")
    assert "File: app" in top and "100% of 100ms total" in top
    assert re.search(r"70ms +70\.00% .* parse\(\)", top)
    assert re.search(r"25ms +100% .*\[stolen\]", pprof(path, "-top", "-sample_index=stolen"))
    raw = pprof(path, "-raw")
    assert f"/usr/lib/libz.so.1 {bytes(range(20)).hex()}" in raw and "0x2345" in raw
    assert "guest:[web-1] pid:[812] process:[app] role:[web] thread:[io] tid:[813]" in raw
    assert "[truncated]" in raw and "Time: 2025-0" in raw


def test_pprof_counts_events_and_leaves_out_what_is_unknown():
    Run(event="page-faults", unit=pb.UNIT_EVENTS, period=50).add("f", 3).write("a.vprof")
    assert pprof_totals(exported("a.vprof")) == {"samples": 3, "page_faults": 150}


def test_perf_script_keeps_threads_cpus_and_times_in_order():
    recording = Run().add("main;vfs_read_[k]", cpu=1, tid=101, thread="io 1", at=2 * MILLISECOND)
    recording.add("[truncated];f", kind=STOLEN, weight=7, at=MILLISECOND)
    assert script_of(recording.write("a.vprof")) == [
        ("app", 100, 100, 0, "1740839400.001000", 7, "cpu-clock",
         [("[stolen]", "[unknown]"), ("f", "/usr/bin/app"), ("[truncated]", "[unknown]")]),
        ("io_1", 100, 101, 1, "1740839400.002000", MILLISECOND, "cpu-clock",
         [("vfs_read", "[kernel.kallsyms]"), ("main", "/usr/bin/app")])]


def test_csv_has_the_rows_of_json_and_a_heading_even_when_empty():
    Run().add(['say("a, b")'], 3).add("f").write("a.vprof")
    rows = report_json("a.vprof")["rows"]
    assert [(row["function"], float(row["share"])) for row in report_csv("a.vprof")] == [
        (row["function"], row["share"]) for row in rows]
    empty = virtprof("report", "a.vprof", "--pid", "1", "--format", "csv").stdout
    assert empty == ",".join(rows[0]) + "\n"


def random_profile(seed):
    """Writes recordings, and returns their paths and each kind's samples and weight."""
    chance = random.Random(seed)
    names = ["a", "b", "c d", "lib.so!a", "k_[k]", "_Z1fv", Frame("", "/bin/x", 0x99, 9)]
    paths, samples, weights = [], collections.Counter(), collections.Counter()
    for number in range(chance.randint(1, 3)):
        recording = Run(f"guest-{number % 2}", sees_stolen=True, off_cpu=True)
        recording.time += number * 1000 * recording.interval
        for _ in range(chance.randint(20, 200)):
            stack = ["[truncated]"] * (chance.random() < 0.1)
            stack += chance.choices(names, k=chance.randrange(12))
            kind = chance.choice([USED, USED, STOLEN, BLOCKED, RUNNABLE])
            times, pid = chance.randint(1, 9), chance.randint(1, 4)
            weight = chance.choice([MILLISECOND, chance.randrange(1, 20 * MILLISECOND)])
            recording.add(stack, times, kind=kind, weight=weight, cpu=chance.randrange(3), pid=pid,
                          tid=pid + chance.randrange(2), process=f"p{pid % 3}")
            samples[kind] += times
            weights[kind] += times * weight
            if chance.random() < 0.2:
                chance.choice([recording.close_batch, recording.start_segment])()
        paths.append(recording.write(f"{number}.vprof"))
    return paths, samples, weights


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("options, kinds, unit", [
    ([], {USED: "used", STOLEN: "stolen"}, MILLISECOND),
    (["--off-cpu"], {BLOCKED: "blocked", RUNNABLE: "runnable"}, 1000)], ids=["cpu", "waits"])
def test_any_profile_keeps_its_totals_in_every_export(seed, options, kinds, unit):
    source, samples, weights = random_profile(seed)
    if seed % 2:
        virtprof("import", *source, "--store", "store")
        source = ["--store", "store"]
    source += options
    taken, expected = sum(samples[kind] for kind in kinds), [weights[kind] for kind in kinds]
    columns, marker = [f"{name}_ns" for name in kinds.values()], f"[{[*kinds.values()][1]}]"

    report = report_json(*source)
    assert [report[key] for key in ["samples", *columns]] == [taken, *expected]
    for view in "--by=function", "--by=line", "--by=module", "--by=thread", "--by=guest", "--tree":
        rows = report_csv(*source, view)
        assert [sum(int(row[column] or 0) for row in rows) for column in columns] == expected

    assert [*pprof_totals(exported(*source)).values()] == [taken, *expected]

    entries, stacks = script_of(*source), report_stacks(*source)
    assert len(entries) == taken
    for is_marked, weight in enumerate(expected):
        assert weight == sum(entry.weight for entry in entries
                             if (entry.frames[0][0] == marker) == is_marked)
        assert abs(count(stacks, lambda stack: (stack[-1] == marker) == is_marked)
                   - weight / unit) <= 0.5


def hostile(text):
    """A recording with that text wherever a guest or a host can put one."""
    valid = text.encode(errors="replace").decode()
    recording = Run(valid, labels={valid: valid}, sampler=valid, reason=valid, event=valid)
    recording.machine.platform = valid
    stack = [Frame(text, text), Frame("", text)]
    recording.add(stack, 500, process=text).add(stack[:1], 500, process=text, kind=STOLEN)
    recording.note(valid).close_batch().write("a.vprof")
    Run(valid).host(1, 10**9, neighbours=[{"name": valid, "run_ns": 10**9}]).write("host.vprof")
    return "a.vprof", "host.vprof"


CONTROLS = "\x1b]0;title\x07\x1b[2J\r\n\t\x9b\u202e\udcff"
UNSAFE = re.compile("[\0-\x09\x0b-\x1f\x7f-\x9f\u202e\udc80-\udcff]")


@pytest.mark.parametrize("view", ["", "--tree", "--callers=*", "--by=thread", "--by=guest",
                                  "--by=line", "--base=a.vprof", "--name=none", "--format=csv",
                                  "--format=json", "--format=folded"])
def test_a_name_cannot_drive_the_terminal(view):
    shown = report_on_terminal(*hostile(CONTROLS), *view.split(), columns=500, NO_COLOR="1")
    assert "x1b]0" in shown and not UNSAFE.search(shown)


def test_a_name_cannot_break_the_structure_of_an_export():
    source = hostile('# x;y (z) "q" 1\n\n' + CONTROLS)
    stacks = parse_folded(virtprof("report", *source, "--format=folded").stdout)
    assert [len(stack) for stack in stacks] == [3, 3] and count(stacks) == 1000
    assert [len(entry.frames) for entry in script_of(*source)] == [2] * 1000
    assert len(report_csv(*source)) == 2
    assert not UNSAFE.search(pprof(exported(*source), "-raw"))
    assert json.loads(virtprof("report", *source, "--format=json").stdout.encode())


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1"])
def test_a_name_is_never_a_formula_in_a_spreadsheet(text):
    for view in "--by=function", "--by=thread", "--by=guest", "--tree":
        for row in report_csv(*hostile(text), view):
            assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in row.values())
