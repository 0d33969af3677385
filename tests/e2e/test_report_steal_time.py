"""What reports make of stolen ticks, and of the guest's and the host's clocks."""

import random
import re

import pytest

from support.profiles import report_json, report_stacks
from support.programs import AGENT, VIRTPROF, run, virtprof
from support.streams import MILLISECOND, SECOND, STOLEN, Run, pb
from support.web import Web

pytestmark = pytest.mark.usefixtures("scratch")

BATCH_7 = {"name": "batch-7", "is_domain": True, "run_ns": SECOND // 2, "cpus": [1]}


def ticking(stolen_by_second, name="web-1", busy=100, **options):
    """A guest at 100 Hz that wants `busy` ticks a second, and loses so many of them."""
    guest = Run(name, period=10 * MILLISECOND, sees_stolen=True, **options)
    for stolen in stolen_by_second:
        guest.add("main;render", busy - stolen)
        guest.add("main;parse", stolen - stolen // 4, kind=STOLEN)
        guest.add("main;render", stolen // 4, kind=STOLEN).close_batch()
    return guest.write(f"{name}.vprof")


def hosted(delay_by_second, name="web-1", **clocks):
    """What the host saw of a busy domain that was delayed for so many percent of each second."""
    host = Run(name)
    for percent in delay_by_second:
        host.host(SECOND * (100 - percent) // 100, SECOND * percent // 100, **clocks).close_batch()
    return host.write(f"{name}.host")


def clocked(**clocks):
    guest = Run("web-1")
    for _ in range(5):
        guest.batch.guest_clocks.CopyFrom(pb.GuestClocks(**clocks))
        guest.add("main", 1000).close_batch()
    return guest.write("clocked.vprof")


def text_of(*arguments):
    return virtprof("report", *arguments, env={"TZ": "UTC"}).stdout


def test_the_finding_comes_first_and_says_when_for_whom_and_from_what():
    source = (ticking([1] * 10 + [48] * 30 + [1] * 20),
              hosted([0] * 10 + [50] * 30 + [0] * 20, neighbours=[BATCH_7]))
    assert text_of(*source).splitlines()[:2] == [
        "web-1 lost 48% of its CPU time to the host between 14:30:10 and 14:30:40"
        " (the host measured 50%).",
        "Most likely taken by batch-7, which shares CPU 1 (an estimate)."
        " Most affected: parse (76%)."]
    finding, = report_json(*source)["findings"]
    assert finding["likely_cause"] == {"kind": "domain", "name": "batch-7", "cpus": [1]}
    assert (finding["share"], finding["start"]) == (0.48, "2025-03-01T14:30:10.000Z")


def test_the_agent_finds_it_in_a_recording_alone():
    assert run(AGENT, "report", ticking([48] * 3), env={"TZ": "UTC"}).stdout.splitlines()[:2] == [
        "web-1 lost 48% of its CPU time to the host between 14:30:00 and 14:30:03.",
        "Most affected: parse (75%)."]


def test_a_store_gives_the_same_findings_also_by_label_and_across_guests():
    source = (ticking([0, 0, 60, 60, 0], labels={"role": "web"}), ticking([20] * 5, "web-2"),
              hosted([0, 0, 60, 60, 0], neighbours=[BATCH_7]))
    virtprof("import", *source, "--store", "store")
    for view in [], ["--by", "function"], ["--by", "guest"], ["--label", "role=web"]:
        findings = report_json("--store", "store", *view)["findings"]
        assert findings == report_json(*source, *view)["findings"]
        assert (findings[0]["guest"], findings[0]["host_delay_share"]) == ("web-1", 0.6)


def test_shares_come_from_used_time_and_stolen_time_is_a_column_and_a_frame():
    source = ticking([40])
    report = report_json(source)
    assert (report["stolen_share"], report["stolen_source"]) == (0.4, "ticks")
    assert [(row["function"], row["share"], row["used_ns"], row["stolen_ns"])
            for row in report["rows"] if row["samples"]] == [
        ("render", 1, 600 * MILLISECOND, 100 * MILLISECOND), ("parse", 0, 0, 300 * MILLISECOND)]
    assert re.search(r"Used +Stolen .*\n.* 600 ms +100 ms +\S+ +render", text_of(source))
    assert report_stacks(source) == {("app", "main", "render"): 60,
                                     ("app", "main", "render", "[stolen]"): 10,
                                     ("app", "main", "parse", "[stolen]"): 30}


def test_unknown_is_not_zero():
    unchecked = clocked(busy_ns=[SECOND, 0])
    report = report_json(unchecked)
    assert report["stolen_share"] is None and report["rows"][0]["stolen_ns"] is None
    assert "Stolen    unknown" in text_of(unchecked)
    assert report_json(ticking([0]))["stolen_share"] == 0


def test_one_guests_ticks_do_not_make_anothers_stolen_time_zero():
    source = ticking([40], "checked"), clocked(busy_ns=[SECOND])
    for view in [], ["--by", "process"]:
        assert {(row["guest"], row["stolen_ns"] is None)
                for row in report_json(*source, *view)["rows"]} == {
            ("checked", False), ("web-1", True)}


def test_the_steal_clock_gives_the_total_where_ticks_were_not_checked():
    source = clocked(busy_ns=[500 * MILLISECOND, 200 * MILLISECOND], steal_ns=[3 * 10**8, 0])
    report = report_json(source)
    assert (report["stolen_share"], report["stolen_source"]) == (0.3, "steal_clock")
    assert report["rows"][0]["stolen_ns"] is None
    assert "lost 30% of its CPU time" in text_of(source)


def test_an_overloaded_or_throttled_guest_is_not_robbed():
    source = clocked(busy_ns=[SECOND], steal_ns=[0], knows_waiting=True, waiting_ns=3 * SECOND,
                     throttled_ns=SECOND // 5)
    report = report_json(source)
    assert (report["stolen_share"], report["findings"]) == (0, [])
    assert (report["waiting_ns"], report["throttled_ns"]) == (15 * SECOND, SECOND)
    assert re.search("Waiting +15.0 s .*\nThrottled 1.00 s", text_of(source))


def two_percent_by_chance():
    chance = random.Random(1)
    return ticking(sum(chance.random() < 0.02 for _ in range(100)) for _ in range(3600))


@pytest.mark.parametrize("record", [
    two_percent_by_chance,
    lambda: ticking([4], busy=6),
    lambda: ticking([2] * 60, busy=4),
    lambda: ticking([0] * 300 + [50] + [0] * 300),
    lambda: Run(sees_stolen=True).add("f", 500).add("f", 2, kind=STOLEN, weight=SECOND).write("a"),
], ids=["steady noise", "few samples", "mostly idle", "one blip", "two late ticks"])
def test_noise_gives_no_finding(record):
    assert report_json(record())["findings"] == []


def test_a_sharp_loss_is_not_diluted_by_a_steady_small_one():
    finding, = report_json(ticking([7] * 100 + [60] * 20 + [7] * 100))["findings"]
    assert (finding["share"], finding["start"]) == (0.6, "2025-03-01T14:31:40.000Z")


def test_the_most_affected_function_is_that_of_the_findings_range(start):
    guest = Run("web-1", period=10 * MILLISECOND, sees_stolen=True)
    for function, stolen in [("steady", 4)] * 200 + [("struck", 60)] * 10:
        guest.add(function, 100 - stolen).add(function, stolen, kind=STOLEN).close_batch()
    virtprof("import", guest.write("a.vprof"), "--store", "store")
    for source in ["a.vprof"], ["--store", "store"]:
        assert "Most affected: struck (100%)." in text_of(*source)
        web = Web(start(VIRTPROF, "serve", *source, "--web", 0))
        for answer in (web.ask("/api/summary").json(), web.ask("/api/report").json(),
                       web.ask("/api/profile").json()["summary"]):
            assert [finding["function"] for finding in answer["findings"]] == ["struck"]
    with open("a.vprof", "rb") as once:
        assert "Most affected overall: steady (57%)." in virtprof("report", "-", stdin=once).stdout


def test_ticks_that_saw_nothing_outweigh_the_host():
    assert report_json(ticking([0] * 10), hosted([20] * 10))["findings"] == []


def test_a_time_filter_narrows_the_finding():
    source = ticking([50] * 5 + [0] * 5), hosted([50] * 5 + [0] * 5)
    report = report_json(*source, "--since", "2025-03-01T14:30:05Z")
    assert (report["findings"], report["stolen_share"], report["host_delay_ns"]) == ([], 0, 0)


@pytest.mark.parametrize("clocks, cause", [
    ({"throttled": SECOND * 2 // 5, "neighbours": [BATCH_7]}, "held back by its own CPU quota"),
    ({"neighbours": [{**BATCH_7, "run_ns": SECOND // 10},
                     {"name": "gzip", "run_ns": SECOND // 3, "cpus": [0, 2, 3]}]},
     "taken by the host's process gzip, which shares CPUs 0, 2 and 3"),
    ({"neighbours": [{**BATCH_7, "run_ns": MILLISECOND}]}, None)])
def test_the_likely_cause_is_the_one_that_explains_the_delay(clocks, cause):
    named = re.search(r"Most likely (.*) \(an estimate", text_of(hosted([50] * 5, **clocks)))
    assert (named and named[1]) == cause


def test_a_domain_without_an_agent_is_listed_with_what_the_host_measured():
    source = ticking([0] * 4), hosted([25] * 4, "dark", neighbours=[BATCH_7])
    report = report_json(*source, "--by", "guest")
    dark = report["rows"][1]
    assert report["sampler"] == "timer"
    assert (dark["guest"], dark["samples"], dark["covered_ns"]) == ("dark", 0, 0)
    assert (dark["stolen_ns"], dark["stolen_share"]) == (None, None)
    assert (dark["host_run_ns"], dark["host_delay_share"]) == (3 * SECOND, 0.25)
    for shown in source, source[1:]:
        assert re.search(r"dark .*3\.00 s +25\.0% +batch-7", text_of(*shown, "--by", "guest"))
    assert "no agent was sampling" in report_json(source[1])["why_empty"]
