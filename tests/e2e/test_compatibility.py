"""What an earlier release stored must open, whole, and its programs must understand this one's."""

import contextlib
import fcntl
import itertools
import os
import pathlib
import shutil
import signal
import sqlite3

import pytest
from google.protobuf import descriptor_pb2

from support.link import Collector, greeted
from support.profiles import report_json, report_stacks
from support.programs import AS_NOBODY, ROOT, VIRTPROF, run, virtprof
from support.released import VERSIONS, assert_whole
from support.streams import Frame, Run, pb, read_messages

STORE = ("--store", "store")


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def version(request, scratch):
    shutil.copytree(request.param, scratch, dirs_exist_ok=True)
    scratch.chmod(0o777)
    return request.param


def schema_version():
    with contextlib.closing(sqlite3.connect("store/samples.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        return database.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize("source", [["recording.vprof"], STORE])
def test_it_opens_with_the_same_stacks_and_totals(version, source):
    assert_whole(version, *source)
    assert schema_version() == int(version.name)


@pytest.mark.root
def test_its_store_opens_for_a_reader_that_may_not_write(version):
    virtprof("report", *STORE)  # this leaves SQLite's log and its index, as every writer does
    run("chmod", "-R", "a=rX", "store")
    said = run(shutil.copy(VIRTPROF, "."), "report", *STORE, "--format", "folded", **AS_NOBODY)
    assert said.stdout == (version / "used.folded").read_text()


def test_its_store_is_migrated_knows_its_batches_and_takes_new_ones(version):
    virtprof("import", "store", "--store", "copy")
    assert_whole(version, "--store", "copy")
    assert "nothing new" in virtprof("import", "recording.vprof", *STORE).stdout
    assert schema_version() == 2
    assert_whole(version, *STORE)
    virtprof("import", Run("new").add("f", 3, labels={"user": "www"}).write("new.vprof"), *STORE)
    assert_whole(version, *STORE, "--guest", report_json("recording.vprof")["guests"][0]["name"])
    assert report_json(*STORE, "--guest", "new", "--by", "user")["rows"][0]["user"] == "www"


def test_its_store_is_thinned_and_still_knows_its_batches(version, start):
    with contextlib.closing(sqlite3.connect("store/samples.db", isolation_level=None)) as database:
        database.execute("UPDATE batches SET start = start - ?", [10**18])  # whatever today is
    before = report_stacks(*STORE)
    collector = Collector(start, "--thin-after", "1h")
    collector.background.wait_to_say("for --thin-after")
    collector.stop()
    assert "nothing new" in virtprof("import", "recording.vprof", *STORE).stdout
    assert report_stacks(*STORE) == before


def test_its_store_is_not_migrated_under_its_running_collector(version):
    folder = os.open("store", os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)  # as a collector of any version does
    said = virtprof("import", "recording.vprof", *STORE, status=1).stderr
    os.close(folder)
    assert "older virtprof" in said and schema_version() == int(version.name)


def test_a_batch_that_was_stored_without_its_frames_kinds_and_lines_is_the_same_batch(scratch):
    made = Run().add([Frame("total", "app", file="a.py", line=7, frame_kind=pb.FRAME_KIND_PYTHON)])
    made.flush().write("new.vprof")
    for field in "frame_kinds", "frame_files", "frame_lines":  # which version 1 does not read
        made.messages[0].batch.dictionary.ClearField(field)
    virtprof("import", made.write("old.vprof"), *STORE)
    assert "nothing new" in virtprof("import", "new.vprof", *STORE).stdout


@pytest.mark.parametrize("call", ["pwrite64", "fdatasync"])
def test_a_migration_can_be_killed_at_any_write(version, call):
    versions = set()
    for count in itertools.count(1):
        shutil.rmtree("store")
        shutil.copytree(version / "store", "store")
        done = run("strace", "-fo", "/dev/null", "-e", f"inject={call}:signal=KILL:when={count}",
                   "-E", "ASAN_OPTIONS=detect_leaks=0",  # that check needs to trace the program
                   VIRTPROF, "import", "recording.vprof", *STORE, status=None)
        if done.returncode != -signal.SIGKILL:
            assert done.returncode == 0, done.stderr
            break
        assert_whole(version, *STORE)
        versions.add(schema_version())
        virtprof("import", "recording.vprof", *STORE)
        assert_whole(version, *STORE)
    assert versions == {int(version.name), 2}


def test_a_collector_stores_what_its_agent_sent(version, start):
    shutil.rmtree("store")
    Collector(start)
    made = Run()
    made.messages = [sent for sent in read_messages("recording.vprof") if sent.HasField("batch")]
    made.run_id = made.messages[0].run_id
    greeted(made).deliver()
    for view in [], ["--off-cpu"]:
        assert report_stacks(*STORE, *view) == report_stacks("recording.vprof", *view)


def wire_format(root):
    """All that decides how a message is read: each field's type, and each value of an enum."""
    run("protoc", f"--proto_path={root}", "--include_imports", "-o", "set", "proto/virtprof.proto")
    files = descriptor_pb2.FileDescriptorSet.FromString(pathlib.Path("set").read_bytes()).file
    messages = {f".virtprof.{kind.name}": kind for file in files for kind in file.message_type}
    enums = {f".virtprof.{kind.name}": kind for file in files for kind in file.enum_type}

    def walk(name, path):
        for field in messages[name].field:
            at = (*path, field.number)
            yield at, field.type, field.label
            if field.type_name in messages:
                yield from walk(field.type_name, at)
            if field.type_name in enums:
                yield from ((at, each.name, each.number) for each in enums[field.type_name].value)

    return set(walk(".virtprof.Message", ()))


def test_the_stream_has_only_gained_fields(version):
    assert len(wire_format(version)) > 100 and wire_format(version) <= wire_format(ROOT)
