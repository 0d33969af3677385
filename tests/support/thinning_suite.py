"""What every kind of store must do about --thin-after. A test file takes these as store_suite's."""

import copy
import os
import random

import pytest

from .histories import (EVENING, HOUR, MINUTE, random_history, thin, thinned_count, thinning, when,
                        write_all)
from .link import Scripted
from .profiles import report_json, report_stacks
from .programs import VIRTPROF, virtprof, wait_until
from .store_suite import load, said, stored_samples
from .streams import BLOCKED, MILLISECOND, SECOND, Run
from .web import Web

EXACT_VIEWS = [
    "--by function", "--by service,function", "--by guest,name,user --native", "--by module",
    "--by function --unit nginx.service", "--by function --function f3 --exclude f1 --no-kernel",
    "--by service,function --off-cpu", "--by function --wall", "--by lock,waker",
    "--by function --event syscalls:* --guest db-1",
    "--by function --event syscalls:sys_enter_read", "--by guest,reason,operand,vcpu --guest [bd]*",
    "--by vcpu --domain * --guest [bd]*",
    "--by label:zone --label role=web", "--by guest --guest web-1", "--by name --guest laptop",
    f"--by function --since {when(EVENING + 2 * HOUR)} --until {when(EVENING + 3 * HOUR)}",
    f"--by service --until {when(EVENING + HOUR)}",
]


def hours_of(name="web-1", start=EVENING, batches=24, **options):
    """Ten samples in each batch of five minutes."""
    made = Run(name, start=start, interval=5 * MINUTE, **options)
    for i in range(batches):
        made.start_segment().add("main;parse", 6, tid=100 + i).add("main;write", 4).close_batch()
        made.messages[-1].fingerprint = 1000 + i
    return made


def part_of(made, *numbers):
    part = copy.copy(made)
    part.messages = [made.messages[number - 1] for number in numbers]
    return part


def load_all(*runs, store=None):
    return load(*write_all(runs), *["--store", store] * bool(store))


def totals(view):
    """A report, less what thinning may change: when steal time was worst, and who had which PID."""
    report = report_json(*view.split(), "-n", "all")
    for key in "findings", "thinned_until":
        del report[key]
    report["notes"] = sorted(str(note) for note in report["notes"] if "thinned" not in str(note))
    report["unsampled_ns"] = round(report["unsampled_ns"], -4)  # it is kept in microseconds
    for row in report["rows"]:
        for party in "waiters", "wakers", "holders":
            row.pop(party, None)
        if report["unsampled_ns"]:
            row |= {key: round(row[key], -4) for key in row if key.endswith("_ns") and row[key]}
    return report


@pytest.mark.parametrize("seed", range(2))
def test_thinning_keeps_every_total(start, seed):
    runs = random_history(random.Random(seed))
    load_all(*runs)
    before = list(map(totals, EXACT_VIEWS))
    assert all(report["rows"] for report in before) and before[0]["unsampled_ns"]
    thin(start, runs, EVENING + (4 if seed else 2) * HOUR)
    for view, expected in zip(EXACT_VIEWS, before):
        report = totals(view)
        for row, expected_row in zip(report["rows"], expected["rows"]):
            assert row == expected_row, view
        assert report == expected, view
    lines = report_json("--by=line", "--until", when(EVENING + HOUR + 30 * MINUTE), "-n", "all")
    assert {(row["file"], row["line"]) for row in lines["rows"] if row["function"] == "Cart.total"
            } == {("a.py", None), ("b.py", None)}


def test_thinned_hours_say_what_they_lack_and_when_a_range_is_widened(start):
    made = hours_of()
    load_all(made)
    thin(start, [made], EVENING + HOUR)

    inside = {"since": when(EVENING + 10 * MINUTE), "until": when(EVENING + 20 * MINUTE)}
    options = [f"--{key}={value}" for key, value in inside.items()]
    assert stored_samples(*options) == 120 and report_json(*options)["widened"]
    for form in "text", "folded", "json", "html":
        assert "widened to whole hours" in said(*options, "--format", form)
    web = Web(start(VIRTPROF, "serve", "--store", os.environ["VIRTPROF_STORE"], "--web",
                    "127.0.0.1:0"))
    for path in "/api/report", "/api/summary", "/api/profile":
        assert b"widened to whole hours" in web.ask(path, **inside).body
    assert web.ask("/api/profile").json()["step_ms"] == HOUR // MILLISECOND

    assert "widened" not in said("--until", when(EVENING + HOUR))
    assert "[thinned]" in said("--by", "thread") and "no PIDs, threads, lines" in said("--by=line")
    recent = "--since", when(EVENING + HOUR)
    for needs_more in ["--pid", "100"], ["--thread", "app"], ["-o", "out.vprof"]:
        assert "are thinned" in virtprof("report", *needs_more, status=1).stderr
        assert "thinned" not in virtprof("report", *needs_more, *recent).stderr


def test_repeated_and_late_batches_count_once_after_thinning(start):
    whole = hours_of()
    first = part_of(whole, *range(1, 5), *range(8, 20))
    load_all(first)
    thin(start, [first])
    assert "3 of 19 batches never reached" in said()

    assert "stored 80 samples in 8 batches" in load_all(whole).stdout
    assert stored_samples() == 240 and "never reached" not in said()
    thin(start, [part_of(whole, 5, 6, 7, *range(20, 25))])
    assert "nothing new" in load_all(whole).stdout
    assert stored_samples() == 240 and "never reached" not in said()

    clone = Run("web-1", start=EVENING, run_id=whole.run_id).add("other").close_batch()
    assert "other samples" in load(clone.write("clone.vprof"), status=1).stderr


def test_agent_finds_its_batches_in_thinned_hours(start):
    made = hours_of()
    load_all(made)
    with thinning(start, EVENING + 2 * HOUR) as collector:
        wait_until(lambda: thinned_count(collector) == 24, "all are thinned")
        agent = Scripted("in", made)
        greeting = agent.hello(first_batch=11, last_batch=14).greeting
        assert greeting.highest_batch == 24 and greeting.stored_batches == [11, 12, 13, 14]
        assert greeting.stored_fingerprints == [1010, 1011, 1012, 1013]
        agent.deliver(*made.messages[10:14]).close()
    assert stored_samples() == 240


def test_thinned_store_is_imported_once(start):
    whole = hours_of(batches=48)
    load_all(whole, store="old")
    thin(start, [whole], store="old")
    thinned, plain = part_of(whole, 14, 15), part_of(whole, 3, 4, *range(25, 37))
    load_all(thinned)
    thin(start, [thinned])
    load_all(plain)

    assert "stored" in load("old").stdout
    assert report_stacks() == {("app", "main", "parse"): 288, ("app", "main", "write"): 192}
    assert "never reached" not in said()
    assert "thinned" not in said("--since", when(EVENING + 2 * HOUR), "--until",
                                 when(EVENING + 3 * HOUR))
    assert load("old", *write_all([whole])).stdout.count("nothing new") == 2


def test_thinned_rows_that_share_only_some_batches_are_refused(start):
    whole = hours_of()
    ours, theirs = part_of(whole, 1, 2, 3), part_of(whole, 3, 4)
    for part, store in (ours, None), (theirs, "old"):
        load_all(part, store=store)
        thin(start, [part], store=store)
    assert "cannot import 2 batches" in load("old", status=1).stderr
    assert stored_samples() == 30


def test_late_run_that_sampled_the_same_process_counts_once(start):
    first, late = hours_of(start=EVENING + 10 * MINUTE, batches=6), hours_of(batches=6)
    for message in first.messages:
        message.batch.start_monotonic_ns += 10 * MINUTE
    load_all(first)
    thin(start, [first])
    load_all(late)
    assert stored_samples() == 80 and "left out 40 samples" in said()
    thin(start, [late])
    assert stored_samples() == 80 and "left out 40 samples" in said() and "twice" not in said()


def test_parts_of_a_long_wait_keep_the_waker_of_the_last(start):
    made = Run("web-1", start=EVENING, off_cpu=True)
    for part in range(4):
        for tid, waker in (1, "reader"), (2, "writer"):
            made.add("main;wait", tid=tid, kind=BLOCKED, weight=tid * SECOND // 2, at=SECOND - 1,
                     attributes={"wait": 7, **({"waker": waker} if part == 3 else {})})
        made.close_batch()
    load_all(made)
    before = totals("--by waker")
    thin(start, [made])
    assert totals("--by waker") == before and len(before["rows"]) == 2


@pytest.mark.parametrize("last", [150 * SECOND, 2**62 - 1], ids=["back", "ahead"])
def test_monotonic_clock_that_jumps_does_not_spoil_a_thinned_hour(start, last):
    made = hours_of(batches=4)
    made.messages[0].batch.sampling.reason = "so that this one is thinned alone"
    made.messages[-1].batch.start_monotonic_ns = last
    made.messages[-1].batch.duration_ns = SECOND
    load_all(made)
    thin(start, [made])
    assert stored_samples() == 40


TESTS = {name: test for name, test in globals().items() if name.startswith("test_")}
