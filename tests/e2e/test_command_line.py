"""Options and variables as people type them. The unit tests have the forms of times and sizes."""

import os
import shlex

import pytest

from support.link import Collector, needs_to_stream
from support.profiles import report_json
from support.programs import AGENT, VIRTPROF, virtprof, wait_until
from support.streams import Run
from support.web import Web
from support.workloads import workload

pytestmark = pytest.mark.usefixtures("scratch")


@pytest.fixture
def fleet(scratch):
    """web-1 runs from 14:30:00 to 14:30:02 UTC on 1 March 2025, and db-1 for the first second."""
    web = Run("web-1", labels={"role": "web", "zones": "a,b"})
    web.add("f", 1, process="nginx", pid=1).add("f", 2, process="a,b", pid=2).close_batch()
    web.add("f", 4, process="-bash", pid=3)
    database = Run("db-1", labels={"role": "db", "zones": "a,b"}).add("f", 8, process="postgres")
    return web.write("web.vprof"), database.write("db.vprof")


@pytest.mark.parametrize("typed, samples", [
    ("--name -bash", 4), ("--name=nginx --name postgres", 9), ("--name 'nginx\r'", 1),
    ("--since 1740839401", 4), ("--since '2025-03-01 14:30:01 UTC'", 4), ("--since yesterday", 0),
    ("-n 5 --limit=5", 15)])
def test_ordinary_forms_give_the_right_result(fleet, typed, samples):
    assert report_json(*fleet, *shlex.split(typed))["samples"] == samples


@pytest.mark.parametrize("typed, cause", [
    ("record -o -d 1 -- true", "-o needs a value"),
    ("record -o = a -- true", "leave out the ="),
    ("record -output a -- true", "did you mean --output?"),
    ("record -off-cpu -- true", "did you mean --off-cpu?"),
    ("record \N{EN DASH}d 1 -- true", "typographic dash"),
    ("record -d 3M -- true", "minutes or months"),
    ("stream --to tls:127.0.0.1:0 -- true", "port 0"),
    ("stream --to tls:127.0.0.256:1 -- true", "neither a host name nor an IP address"),
    ("stream --to unix:in --backlog 64 -- true", "has no unit"),
    ("stream --to unix:in --label a=1,a=2 -- true", "'a' already has a value"),
    ("stream --to unix:in --label a!=1 -- true", "not of the form KEY=VALUE"),
])
def test_a_doubtful_form_is_refused_before_anything_is_made(typed, cause):
    assert cause in virtprof(*shlex.split(typed), status=2).stderr
    assert os.listdir() == []


@needs_to_stream
@pytest.mark.parametrize("typed, period", [
    ("-F 0.5k", 2_000_000), ("-F 250Hz", 4_000_000), ("-e page-faults -c 1,000", 1000),
    ("-e page-faults -c 2k", 2000)])
def test_rates_and_counts_take_units_and_marks(typed, period):
    virtprof("record", *typed.split(), *(["--sampler=timer"] if "-F" in typed else []), "true")
    assert report_json()["samplings"][0]["longest_period"] == period


def test_short_options_can_be_joined():
    assert "-d: 'soon'" in virtprof("record", "-ad", "soon", status=2).stderr


@pytest.mark.parametrize("line", [
    "record -F 99 -F 999 -- true", "record -o a -o b -- true",
    "report --store a --store b", "report --callers a --callers b",
    "import web.vprof --store a --store b", "token --store . --revoke a --revoke b",
    "collect --store a --listen unix:in --retain 14d --retain 1h",
    "stream --to unix:a --to unix:b -- true"])
def test_a_second_value_never_replaces_the_first(fleet, line):
    assert "given twice" in virtprof(*line.split(), status=2).stderr
    assert sorted(os.listdir()) == sorted(fleet)


def test_the_same_value_may_be_given_again(fleet):
    assert report_json(fleet[0], "--by", "guest", "--by", "guest")["samples"] == 7


def test_a_tilde_that_the_shell_left_alone_is_the_home_folder(fleet):
    os.mkdir("home")
    virtprof("report", *fleet, "--format=JSON", "--output=~/out", env={"HOME": "home"})
    assert os.listdir("home") == ["out"]


@pytest.mark.parametrize("value", ["home/store\r", '"home/store"', " 'home/store' ", "~/store"])
def test_a_variable_is_read_as_a_shell_would_have_left_it(fleet, value):
    virtprof("import", fleet[0], env={"HOME": "home", "VIRTPROF_STORE": value})
    assert report_json("--store", "home/store")["samples"] == 7


@needs_to_stream
def test_labels_are_stored_as_they_were_meant(start):
    collector = Collector(start)
    start(AGENT, "stream", "--to", "unix://./in", "--interval", "20ms", "--label", "a=1,b=2",
          "--label", "c = 3, d='4'", "--label", "e=5,6 f=7", "--label", 'g="h=8,i=9"',
          "--", workload("shares.c"))
    wait_until(lambda: collector.status().health.stored_samples, "there are samples")
    guest, = collector.report()["guests"]
    meant = {"a": "1", "b": "2", "c": "3", "d": "4", "e": "5,6", "f": "7", "g": "h=8,i=9"}
    assert meant.items() <= guest["labels"].items()


def test_the_api_reads_values_as_the_command_line_does(start, fleet):
    web = Web(start(VIRTPROF, "serve", fleet[0], "--web", 0))
    start_time = web.ask("/api/report").json()["start"]
    assert web.ask("/api/report", since=start_time).json()["samples"] == 7
    for since in "1740839401000", "2025-03-01T15:30:01+01:00", "2025-03-01%2014:30:01%20UTC":
        assert web.ask(f"/api/report?since={since}").json()["samples"] == 4
