"""Kinds of frame, labels, sample types and attributes, from a stream or an agent to a report."""

import os
import pathlib
import pwd
import signal

import pytest

from support.link import Collector, greeted
from support.profiles import report_json
from support.programs import NOBODY, VIRTPROF, virtprof
from support.recordings import let_run
from support.streams import BLOCKED, Frame, Run, pb
from support.web import Web
from support.workloads import workload

pytestmark = pytest.mark.usefixtures("scratch")

READS = {"event": "syscalls:sys_enter_read", "unit": pb.UNIT_EVENTS, "period": 5}


def rows(source, key, *columns):
    return [tuple(row[column] for column in columns)
            for row in report_json(*source, "--by", key)["rows"] if row["samples"]]


def python_frame(line):
    return Frame("Cart.total", "[python]", 0, 0, pb.MODULE_KIND_JIT, b"", pb.FRAME_KIND_PYTHON,
                 "/srv/cart.py", line)


def test_a_frame_brings_its_kind_file_and_line():
    made = Run().add([python_frame(7)], 5).add([python_frame(9)], 4).add("main", 3)
    made.add("write_[k]", 2).add([Frame("stub", "[jit]", kind=pb.MODULE_KIND_JIT)])
    source = [made.write("a.vprof")]
    assert rows(source, "function", "function", "kind", "samples") == [
        ("Cart.total", "python", 9), ("main", "native", 3), ("write", "kernel", 2),
        ("stub", "jit", 1)]
    assert rows(source, "line", "file", "line", "samples")[:2] == [
        ("/srv/cart.py", 7, 5), ("/srv/cart.py", 9, 4)]


def test_a_process_that_changes_its_labels_is_one_process(start):
    made = Run(labels={"user": "a guest's"}).add("f", 1, labels={"user": "root", "cgroup": "/a"})
    made.add("f", 4, labels={"user": "www", "cgroup": "/a"}).add("f", 2, pid=7)
    source = [made.write("a.vprof")]
    assert rows(source, "user", "user", "samples") == [("www", 4), (None, 2), ("root", 1)]
    assert rows(source, "cgroup", "cgroup", "share") == [
        ("/a", pytest.approx(5 / 7, abs=1e-5)), (None, pytest.approx(2 / 7, abs=1e-5))]
    assert rows(source, "thread", "tid", "samples") == [(100, 5), (7, 2)]
    assert rows(source, "label:user", "label", "samples") == [("a guest's", 7)]
    served = Web(start(VIRTPROF, "serve", *source, "--web", 0)).ask("/api/report", by="user")
    assert served.json()["rows"] == report_json(*source, "--by", "user")["rows"]


def test_a_samples_attributes_may_be_texts_or_a_stack():
    made = Run(off_cpu=True).add("wait", 3, kind=BLOCKED, attributes={"lock": "0x10"})
    made.add("wait", 2, kind=BLOCKED, attributes={"lock": "0x20"}, waker="main;unlock")
    source = [made.write("a.vprof"), "--off-cpu"]
    assert rows(source, "label:lock", "label", "samples") == [("0x10", 3), ("0x20", 2)]
    assert rows(source, "label:waker_stack", "label", "samples") == [
        (None, 3), ("app`main;app`unlock", 2)]


def test_attributes_count_towards_a_batchs_size_for_each_thread_that_has_them():
    made = Run(off_cpu=True)
    for tid in range(1, 20_000):
        made.add("wait", kind=BLOCKED, tid=tid, attributes={"lock": "x" * 4000})
    said = virtprof("import", made.write("a.vprof"), "--store", "store", status=1).stderr
    assert "too large to store" in said


def test_another_sample_type_is_never_added_to_cpu_time():
    Run(other_types=[READS]).add("work", 3).add("read", 20, event=1).write("a.vprof")
    report = report_json("a.vprof")
    assert (report["samples"], report["used_ns"]) == (3, 3_000_000)
    assert f"--event {READS['event']}" in report["notes"][0]["text"]
    reads = report_json("a.vprof", "--event", READS["event"])
    assert (reads["events"], reads["rows"][0]["function"]) == (100, "read")


def test_what_a_newer_agent_sends_is_stored_and_counted(start):
    collector = Collector(start)
    made = Run().add("work", 3).add("new", 4, kind=77).flush()
    made.messages[0].batch.dictionary.threads[0].MergeFromString(b"\xf8\x07\x01")  # field 127
    greeted(made).say().deliver()
    health = collector.status().health
    assert (health.unknown_messages, health.unknown_fields, health.unknown_samples) == (1, 1, 4)
    assert "upgrade the collector" in collector.background.stderr
    report = collector.report()
    assert report["samples"] == 3 and "left out 4 samples of a kind" in report["notes"][0]["text"]


def own_cgroup():
    paths = dict(line.split(":", 2)[1:]
                 for line in pathlib.Path("/proc/self/cgroup").read_text().splitlines())
    preferred = [paths.get("name=systemd", "/"), paths.get("", "/"), *paths.values()]
    return next((path for path in preferred if path != "/"), "/")


def test_an_agent_labels_its_targets(account):
    target = account.start(workload("shares.c"))
    recorder = account.record("-p", target.pid)
    let_run(0.1, target)
    recorder.finish(signal.SIGINT)
    user = pwd.getpwuid(NOBODY if account.options else os.geteuid()).pw_name
    assert rows([], "user", "user", "share") == [(user, 1)]
    assert rows([], "cgroup", "cgroup", "share") == [(own_cgroup(), 1)]


@pytest.mark.root
def test_a_process_is_its_new_users_once_it_has_dropped_root(me, start):
    script = f"import os\ninput()\nos.setuid({NOBODY})\nwhile True: pass"
    reader, writer = os.pipe()
    target = start("/usr/bin/python3", "-c", script, stdin=reader)
    recorder = me.record("-p", target.pid)
    os.write(writer, b"\n")
    let_run(1, target)
    recorder.finish(signal.SIGINT)
    assert rows([], "user", "user")[0] == (pwd.getpwuid(NOBODY).pw_name,)
    assert "User" in virtprof("report", "--by", "user").stdout


def test_children_that_end_before_they_are_seen_have_their_parents_labels(me):
    me.record("--", "sh", "-c", "for i in $(seq 500); do /bin/true; done").finish()
    assert rows([], "cgroup", "cgroup", "share") == [(own_cgroup(), 1)]
