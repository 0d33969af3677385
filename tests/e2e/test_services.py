"""Which service: keys, filters and grouping by unit, container, pod, user, cgroup and role."""

import re
import time

import pytest

from support.exports import report_csv
from support.link import Collector
from support.profiles import report_json, report_stacks
from support.programs import VIRTPROF, run, virtprof
from support.streams import SECOND, Run
from support.web import Web

pytestmark = pytest.mark.usefixtures("scratch")

ID = "4f0c2a7b" * 8
DATABASE = {"user": "postgres", "unit": "postgresql.service",
            "cgroup": "/system.slice/postgresql.service"}
SHOP = {"user": "root", "unit": f"crio-{ID}.scope", "container": "app", "container_id": ID,
        "pod": "prod/shop-1", "cgroup": f"/kubepods.slice/crio-{ID}.scope"}
HOSTILE = '\x1b]0;owned\x07"\\{,=cmd'


def services(**options):
    made = Run("web-1", **options)
    for pid in range(1000, 1300):
        made.add("main;query;scan", 2, process="postgres", pid=pid, labels=DATABASE)
    made.add("main;sync;write;vfs_write_[k];copy_[k]", 50, process="postgres", pid=7,
             labels={**DATABASE, "role": "checkpointer"})
    made.add("main;render;scan", 200, process="python3", pid=8, labels=SHOP)
    made.add("main;log", 100, process="python3", pid=8, tid=9, thread="logger", labels=SHOP)
    return made.add("kthread_[k];flush_[k]", 50, process="kworker/0:1", pid=3)


@pytest.fixture(params=["recording", "store"])
def source(request, scratch):
    services().write("a.vprof")
    if request.param == "recording":
        return ["a.vprof"]
    virtprof("import", "a.vprof", "--store", "store")
    return ["--store", "store"]


def rows(source, key, *columns):
    return [tuple(row[column] for column in (*(columns or key.split(",")), "samples"))
            for row in report_json(*source, "--by", key)["rows"] if row["samples"]]


def test_each_key_has_its_rows_and_keys_combine(source):
    assert rows(source, "name") == [("postgres", 650), ("python3", 300), ("kworker/0:1", 50)]
    assert rows(source, "service") == [
        ("postgresql.service", 650), ("prod/shop-1", 300), ("kworker", 50)]
    assert rows(source, "container,pod") == [(None, None, 700), ("app", "prod/shop-1", 300)]
    assert rows(source, "user,role")[::2] == [("postgres", None, 600), (None, None, 50)]
    assert rows(source, " Unit, function", "unit", "function")[:2] == [
        ("postgresql.service", "scan", 600), ("postgresql.service", "copy", 50)]
    assert report_csv(*source, "--by", "unit,user")[0]["share"] == "0.650000"
    assert "postgresql.service: 650 ms of CPU time" in virtprof(
        "report", *source, "--by", "unit,function").stdout


@pytest.mark.parametrize("options, samples", [
    ("--unit postgresql", 650), ("--unit postgres*.service", 650), ("--unit system.slice", 650),
    ("--container app", 300), (f"--container {ID[:12]}", 300), (f"--container {ID}", 300),
    ("--pod shop-1", 300), ("--pod prod/*", 300), ("-u postgres --user root", 950),
    ("--cgroup /sys/fs/cgroup/system.slice/", 650), ("--cgroup kubepods.slice", 300),
    ("--cgroup /", 950), ("--role checkpointer", 50), ("--thread logger", 100), ("-t 9", 100),
    ("--exclude scan", 200), ("--exclude query --exclude log --function scan", 200),
    ("--no-kernel --function vfs_write", 50), ("--no-kernel --exclude copy", 950),
    ("--user root --thread python3", 200)])
def test_each_filter_keeps_its_samples(source, options, samples):
    assert report_json(*source, *options.split())["samples"] == samples


@pytest.mark.parametrize("options, listed", [
    ("--unit nginx", "--unit; the units are crio-"),
    ("--container db", "--container; the containers are app"),
    ("--pod test/shop-1", "the pods are prod/shop-1"), ("--cgroup /system", "the cgroups are /ku"),
    ("--user postgres --role walwriter", "the roles are checkpointer"),
    ("--user postgres --container app", "and the other filters"),
    ("--name mysqld", "python3 (8)"), ("--name python3 --thread main", "logger (9)"),
    ("--exclude main --exclude flush", "every stack")])
def test_a_filter_that_matches_nothing_lists_what_is_there(source, options, listed):
    assert listed in report_json(*source, *options.split())["why_empty"]


def test_one_value_that_matches_nothing_is_named(source):
    said = virtprof("report", *source, "--user=root", "--user=rot", "--exclude=scam").stderr
    assert "--user 'rot'" in said and "--exclude 'scam'" in said and "'root'" not in said


def test_without_the_kernel_its_time_is_its_callers(source):
    stacks = report_stacks(*source, "--no-kernel")
    assert stacks["postgres", "main", "sync", "write"] == 50
    assert stacks["kworker/0:1", "kthread_[k]"] == 50


def test_many_processes_fit_a_screen_as_their_operator_knows_them(source):
    text = virtprof("report", *source).stdout
    assert len(text.splitlines()) <= 40
    assert re.search(r"60\.0% +600 ms +postgres \(300 processes\) in postgresql.service", text)
    assert "postgres: checkpointer (7) in postgresql.service" in text
    assert "python3 (8) in prod/shop-1: 300 ms of CPU time" in text
    assert len({row["pid"] for row in report_json(*source)["rows"]}) == 303


def test_a_tree_merges_them_or_starts_from_a_key(source):
    def tops(*options):
        return [(row["function"], row["total_samples"])
                for row in report_json(*source, "--tree", *options)["rows"] if not row["depth"]]

    assert tops()[0] == ("postgres (300 processes) in postgresql.service", 600)
    assert tops("--by", "user") == [("postgres", 650), ("root", 300), ("(no user)", 50)]
    assert len(tops("--by", "process")) == 303


def test_unsampled_time_is_of_the_service_that_is_asked_for():
    made = services()
    made.batch.cpu_times.processes.add(pid=8, process_start=1, name=b"python3", user_us=900_000,
                                       sampled_us=300_000)
    made.write("a.vprof")
    assert report_json("a.vprof", "--pod", "shop-1")["unsampled_ns"] == 0.6 * SECOND
    assert report_json("a.vprof", "--unit", "postgresql")["unsampled_ns"] == 0
    assert report_json("a.vprof", "--thread", "logger")["unsampled_share"] is None


def test_the_api_takes_the_same_keys_and_filters(source, start):
    web = Web(start(VIRTPROF, "serve", *source, "--web", 0))
    for asked in ({"by": "unit,function", "user": "postgres", "no-kernel": 1},
                  {"tree": 1, "container": "app", "exclude": "log"}, {"callers": "scan"}):
        options = [f"--{key}" if value == 1 else f"--{key}={value}" for key, value in asked.items()]
        assert web.ask("/api/report", **asked, native=0).json() == report_json(*source, *options)
    assert web.ask("/api/report", callers="nothing").status == 400


def recent(**labels):
    made = services(start=time.time_ns() - 5 * SECOND)
    return made.add("main", 10, process="sh", pid=99, labels=labels)


def test_top_ranks_a_stores_services_and_filters_them():
    virtprof("import", recent(unit=HOSTILE).write("a.vprof"), "--store", "store")
    page = virtprof("top", "--store", "store", "--by", "unit").stdout
    assert re.search(r"postgresql.service +65\.0% .* scan", page) and "\x1b" not in page
    page = virtprof("top", "--store", "store", "--pod", "shop-1", "--exclude", "scan").stdout
    assert re.search(r"web-1 +10\.0% .* log", page)
    assert "the pods are prod/shop-1" in virtprof("top", "--store", "store", "--pod", "x").stdout


def test_the_metrics_have_cpu_time_by_service_whatever_it_is_called(start):
    collector = Collector(start, "--web", 0)
    collector.take(recent(container=HOSTILE))
    text = Web(collector.background).ask("/metrics").body.decode()
    run("promtool", "check", "metrics", input=text)
    assert 'virtprof_service_cpu_cores{guest="web-1",service="postgresql.service"} 0.65\n' in text
    assert "\x1b" not in text


@pytest.mark.parametrize("view", ["", "--by=container", "--by=container,function", "--tree",
                                  "--container=none", "--by=container --format=csv"])
def test_a_containers_name_is_only_text(view):
    done = virtprof("report", recent(container=HOSTILE).write("a.vprof"), *view.split())
    assert "\\x1b]0;owned" in done.stdout and "\x1b" not in done.stdout + done.stderr
