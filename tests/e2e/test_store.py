"""The store that is a folder, through `import` and `report`."""

import contextlib
import itertools
import os
import shutil
import sqlite3
import stat
import subprocess

import pytest

from support import store_suite, thinning_suite
from support.histories import EVENING, thin
from support.link import Collector
from support.profiles import count, parse_folded, report_stacks
from support.programs import AS_NOBODY, NOBODY, VIRTPROF, run, virtprof, wait_until
from support.store_suite import load, said, steady_run, stored_samples
from support.streams import SECOND, Frame, Run

STORE = ("--store", "store")

globals().update(store_suite.TESTS | thinning_suite.TESTS)


@pytest.fixture(autouse=True)
def store(scratch, monkeypatch):
    monkeypatch.setenv("VIRTPROF_STORE", "store")


@contextlib.contextmanager
def database():
    with contextlib.closing(sqlite3.connect("store/samples.db", isolation_level=None)) as opened:
        yield opened


def contents():
    with database() as opened:
        return list(opened.iterdump())


def test_import_leaves_out_what_was_pruned_and_says_so(start):
    load(steady_run().write("a.vprof"))
    collector = start(VIRTPROF, "collect", *STORE, "--listen", "unix:in", "--retain", "1h")
    wait_until(lambda: "were pruned" in said(), "the collector has pruned")
    assert "3 batches that the store has pruned" in load("a.vprof").stderr

    load(steady_run("web-2", start=4_000_000_000 * SECOND).write("b.vprof"))
    assert stored_samples() == 30 and collector.process.poll() is None


@pytest.mark.parametrize("call, stride", [("pwrite64", 7), ("fdatasync", 1)])
def test_thinning_can_be_killed_at_any_write(start, call, stride):
    def is_thinned():
        with database() as opened:
            return not opened.execute("SELECT 1 FROM batches WHERE receipts IS NULL").fetchall()

    made = thinning_suite.hours_of(batches=36)
    for i in range(1100):  # so many stacks go in ahead of their row
        made.add(f"main;f{i % 40};f{i // 40}")
    made = made.write("a.vprof")
    load(made)
    before = report_stacks()
    for nth in itertools.count(1, stride):
        collector = start(
            "strace", "-fo", "/dev/null", "-e", f"inject={call}:signal=KILL:when={nth}",
            VIRTPROF, "collect", "--listen", "unix:in", "--thin-after", "1h")
        wait_until(lambda: collector.process.poll() or "thinned" in collector.stderr, "it ends")
        collector.kill()
        assert report_stacks() == before
        if is_thinned():
            break
    assert nth > 1 and "nothing new" in load(made).stdout


def test_hour_with_a_flood_of_threads_is_thinned_in_parts(start):
    made = Run("web-1", start=EVENING)
    for batch in range(24):
        made.start_segment()
        for tid in range(300):
            made.add("main", tid=1 + tid, thread=f"{batch} {tid} ".ljust(4000, "x"))
        made.close_batch()
    load(made.write("a.vprof"))
    thin(start, [made])
    with database() as opened:
        assert 1 < opened.execute("SELECT count(*) FROM batches").fetchone()[0] < 8
    assert report_stacks() == {("app", "main"): 24 * 300}


def test_ids_may_be_far_apart(start):
    load(steady_run().write("a.vprof"))
    with database() as opened:
        opened.execute("INSERT INTO stacks VALUES (?, x'02', 0, 1, 0, 0, 0)", [2**34])
        opened.execute("INSERT INTO symbols VALUES (?, x'02', 0, '', x'', '', 0, '')", [2**34])
    load(Run("web-2").add("main;late", 5).write("b.vprof"))
    assert report_stacks()["app", "main", "late"] == 5
    load("store", "--store", "copy")
    collector = Collector(start, "--thin-after", "1h")
    collector.background.wait_to_say("thinned 4 batches")
    collector.stop()  # which sweeps
    assert report_stacks() == report_stacks("--store", "copy")
    with database() as opened:
        assert not opened.execute("SELECT 1 FROM symbols WHERE id = ?", [2**34]).fetchall()


def test_reader_does_not_wait_for_a_writer():
    load(steady_run().write("a.vprof"))
    with database() as writer:
        writer.executescript("BEGIN IMMEDIATE; DELETE FROM batches")
        assert stored_samples() == 30


def test_store_is_private_to_its_owner(scratch):
    load(steady_run().write("a.vprof"), umask=0)
    for path in [scratch / "store", *(scratch / "store").iterdir()]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


@pytest.mark.root
def test_another_user_reads_once_allowed_without_writing_the_folder(scratch):
    program = shutil.copy(VIRTPROF, scratch)
    load(steady_run().write("a.vprof"))
    assert "permission denied" in run(program, "report", *STORE, status=1, **AS_NOBODY).stderr
    run("chmod", "-R", "a+rX", "store")
    assert "parse" in run(program, "report", *STORE, **AS_NOBODY).stdout
    os.chmod("a.vprof", 0o644)
    assert "permission denied" in run(program, "import", "a.vprof", *STORE, status=1,
                                      **AS_NOBODY).stderr


@pytest.mark.root
def test_root_leaves_a_store_usable_by_its_owner(scratch):
    os.mkdir("store", 0o700)
    os.chown("store", NOBODY, NOBODY)
    load(steady_run().write("a.vprof"))
    os.chmod(steady_run("web-2").write("b.vprof"), 0o644)
    run(shutil.copy(VIRTPROF, scratch), "import", "b.vprof", *STORE, **AS_NOBODY)
    assert stored_samples() == 60


def test_store_comes_from_the_environment_when_none_is_named():
    preset = {"env": {**os.environ, "VIRTPROF_STORE": "deep/er/store"}}
    virtprof("import", steady_run().write("a.vprof"), **preset)
    assert "parse" in virtprof("report", "--guest", "web-1", **preset).stdout


def test_bad_file_makes_no_store_and_does_not_hold_up_others(scratch):
    (scratch / "notes").write_text("not a recording, but long enough to be one")
    assert "not a virtprof recording" in load("notes", status=1).stderr
    assert not (scratch / "store").exists()
    load("notes", "missing", steady_run().write("a.vprof"), status=1)
    assert stored_samples() == 30


def test_small_batch_that_would_make_a_huge_row_is_refused():
    made = Run()
    for first in range(0, 20000, 5000):
        made.add([Frame(f"f{i}", "/" + "p" * 4000) for i in range(first, first + 5000)])
    assert "too large to store" in load(made.write("a.vprof"), status=1).stderr


@pytest.mark.parametrize("change, complaint", [
    ("PRAGMA user_version = 3", "from a newer virtprof"),
    ("PRAGMA application_id = 7", "not a virtprof store"),
    ("DROP TABLE batches", "is damaged"),
])
def test_store_that_is_not_ours_to_use_is_refused_and_left_alone(change, complaint):
    load(steady_run().write("a.vprof"))
    with database() as opened:
        opened.execute(change)
    before = contents()
    assert complaint in virtprof("report", *STORE, status=1).stderr
    assert complaint in load(steady_run("web-2").write("b.vprof"), status=1).stderr
    assert contents() == before


@pytest.mark.parametrize("change", [
    "UPDATE batches SET sums = substr(sums, 1, length(sums) - 1)",
    "UPDATE batches SET sums = x'000002ff7f'",
    "UPDATE batches SET sums = x'09000108'",
    "UPDATE batches SET details = x'ff'",
    "UPDATE batches SET details = x''",
    "UPDATE stacks SET caller = id",
    "UPDATE stacks SET id = 1 << 60 WHERE id = 3",
    "DELETE FROM stacks WHERE id = 2",
    "DELETE FROM symbols",
])
def test_damaged_row_fails_the_report(change):
    load(steady_run().write("a.vprof"))
    with database() as opened:
        opened.execute(change)
    done = virtprof("report", *STORE, status=1)
    assert "the store in store is damaged" in done.stderr and not done.stdout


@pytest.mark.parametrize("damage", [lambda data: data[:len(data) // 2], lambda data: data[::-1]],
                         ids=["cut", "overwritten"])
def test_damaged_file_is_refused(scratch, damage):
    load(steady_run().write("a.vprof"))
    file = scratch / "store" / "samples.db"
    file.write_bytes(damage(file.read_bytes()))
    assert "is damaged" in virtprof("report", *STORE, status=1).stderr
    assert "is damaged" in load("a.vprof", status=1).stderr


@pytest.mark.parametrize("location, complaint", [
    ("missing", "no such file"), (".", "not a virtprof store"), ("a.vprof", "a store is a folder"),
])
def test_report_on_what_is_no_store_makes_none(scratch, location, complaint):
    steady_run().write("a.vprof")
    assert complaint in virtprof("report", "--store", location, status=1).stderr
    assert [path.name for path in scratch.iterdir()] == ["a.vprof"]


def test_report_does_not_overwrite_its_store():
    load(steady_run().write("a.vprof"))
    virtprof("report", "-o", "store/samples.db", status=None)
    assert stored_samples() == 30


@pytest.mark.parametrize("location, complaint", [
    ("postgres://me:secret@127.0.0.1/x", "not a kind of store"),
    ("clickhouse://me:secret@127.0.0.1/x", "VIRTPROF_CLICKHOUSE_PASSWORD"),
    ("clickhouse://127.0.0.1/x?password=secret", "can end only in a cluster"),
    ("clickhouse://127.0.0.1", "needs a database"),
    ("clickhouse://127.0.0.1/x'--", "needs a database"),
    ("clickhouse:///x", "host that is missing"),
    ("clickhouse://127.0.0.1:65536/x", "port that is not"),
    ("clickhouse://127.0.0.1:0/x", "port that is not"),
    ("clickhouse://127.0.0.1,/x?cluster=c", "host that is missing"),
    ("clickhouse://[::1/x", "malformed"),
    ("clickhouse://127.0.0.1/x/y", "needs a database"),
    ("clickhouse://127.0.0.1/x#y", "needs a database"),
    ("clickhouse://127.0.0.1:1,[::1]:2/x", "no cluster"),
    ("clickhouse://127.0.0.1,127.0.0.1:8123/x?cluster=c", "twice"),
])
def test_malformed_address_is_refused_without_quoting_secrets(location, complaint):
    complained = virtprof("report", "--store", location, status=2).stderr
    assert complaint in complained and "secret" not in complained


@pytest.fixture
def small_disk(scratch):
    """Runs commands where `store` is a file system of 1 MiB, which no other process sees."""
    (scratch / "store").mkdir()
    script = "mount -t tmpfs -o size=1m none store && echo mounted && exec cat"
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("cannot mount a tmpfs")
        yield lambda *command, **options: run(
            "nsenter", "--mount", "--wd", "--target", holder.pid, *command, **options)


@pytest.mark.root
def test_full_disk_is_named_and_loses_nothing(small_disk):
    small_disk(VIRTPROF, "import", steady_run().write("a.vprof"), *STORE)
    small_disk("cp", "/dev/zero", "store/filler", status=1)

    again = VIRTPROF, "import", steady_run("web-2").write("b.vprof"), *STORE
    folded = VIRTPROF, "report", *STORE, "--format", "folded"
    assert "the disk is full" in small_disk(*again, status=1).stderr
    assert count(parse_folded(small_disk(*folded).stdout)) == 30

    small_disk("rm", "store/filler")
    small_disk(*again)
    assert count(parse_folded(small_disk(*folded).stdout)) == 60
