"""What -o does to what is already there, and what it leaves when a command is cut short."""

import gzip
import os
import pathlib
import shutil
import signal
import stat
import subprocess

import pytest

from support.profiles import report_json
from support.programs import VIRTPROF, run, virtprof, wait_until
from support.streams import SECOND, STOLEN, Run

pytestmark = pytest.mark.usefixtures("scratch")

FORMATS = ["text", "json", "csv", "folded", "pprof", "otlp", "perf-script", "svg", "html"]
WRITERS = {"record": ["record", "--", "true"], "stat": ["stat", "--", "true"],
           "report": ["report", "a.vprof"]}


@pytest.fixture(autouse=True)
def recordings(scratch):
    Run("web-1").add("main;parse", 30).write("a.vprof")
    robbed = Run("web-2", sees_stolen=True, period=SECOND // 100)
    for _ in range(3):
        robbed.add("main;parse", 50).add("main;parse", 50, kind=STOLEN).close_batch()
    robbed.write("robbed.vprof")
    Run("web-3").add("main;render", 30).write("b.vprof")


def write(command, path, **options):
    return virtprof(command[0], "-o", path, *command[1:], **options)


def files():
    return {str(path): path.read_bytes() for path in pathlib.Path().rglob("*") if path.is_file()}


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_no_earlier_recording_is_lost():
    programs = ["true", "pwd", "id", "uname"]
    made = []
    for program in programs:
        done = virtprof("record", "-o", "run", "--", program)
        assert ("kept the earlier run as run.old" in done.stderr) == bool(made)
        made.append(pathlib.Path("run").read_bytes())
    assert [files()[name] for name in ("run.old.1", "run.old.2", "run.old", "run")] == made


@pytest.mark.parametrize("writer", WRITERS)
def test_other_files_are_never_written_over(writer):
    virtprof("import", "a.vprof", "--store", "store")
    pathlib.Path("job.py").write_text("x = 1; y = 2\n")
    pathlib.Path("job").write_text("#!/bin/sh\n")
    pathlib.Path("token").write_text("secret\n")
    os.chmod("token", 0o600)
    pathlib.Path("backup.gz").write_bytes(gzip.compress(b"notes\n"))
    shutil.copy("/bin/true", "a.out")
    os.symlink("job.py", "link.txt")
    os.mkdir("store/keys")
    pathlib.Path("store/keys/secret").write_bytes(os.urandom(32))
    before = files()
    for path in ("job.py", "job", "token", "backup.gz", "a.out", "link.txt", "store/samples.db",
                 "store/samples.db-wal", "store/retain", "store/keys/ledger"):
        assert f"over {path}, which is" in write(WRITERS[writer], path, status=1).stderr
    assert files() == before and report_json("--store", "store")["samples"] == 30


def test_text_that_a_report_may_be_meant_to_replace_is_kept():
    pathlib.Path("notes.txt").write_text("mine")
    write(WRITERS["report"], "notes.txt")
    assert b"parse" in files()["notes.txt"] and files()["notes.txt.old"] == b"mine"


@pytest.mark.parametrize("command", [
    *(f"report a.vprof --format {name}" for name in FORMATS), "report robbed.vprof",
    "report a.vprof b.vprof", "report a.vprof --guest nobody", "report a.vprof --base b.vprof",
    "report a.vprof --base b.vprof --format csv", "report a.vprof --by guest --format csv",
    "stat -- true", "stat --json -- true", "stat -I 10ms -- sleep 0.1",
    "stat --json -I 10ms -- sleep 0.1"])
def test_a_report_is_private_and_replaces_an_earlier_one(command):
    write(command.split(), "latest.any", umask=0)
    assert mode("latest.any") == 0o600
    os.chmod("latest.any", 0o644)
    names = sorted(files())
    write(command.split(), "latest.any", umask=0)
    assert mode("latest.any") == 0o600 and sorted(files()) == names


@pytest.mark.parametrize("writer", WRITERS)
def test_an_empty_file_is_filled_also_through_a_link(writer):
    pathlib.Path("tmp.x7Gq").touch()
    os.symlink("tmp.x7Gq", "link")
    write(WRITERS[writer], "link")
    assert os.path.islink("link") and files()["tmp.x7Gq"] and mode("tmp.x7Gq") == 0o600


def has_opened_its_output(process):
    return "/.virtprof-" in run("ls", "-l", f"/proc/{process.pid}/fd", status=None).stdout


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("path", ["new.vprof", "a.vprof"])
def test_a_recording_that_ends_during_set_up_leaves_no_trace(path, ending):
    """Its first message goes to a pipe that is full, which holds it in its set-up."""
    before = files()
    reader, writer = os.pipe2(os.O_NONBLOCK)
    os.write(writer, bytes(1 << 20))
    os.set_blocking(writer, True)
    with subprocess.Popen([VIRTPROF, "record", "-o", path, "-p", f"4194303,{os.getpid()}"],
                          stderr=writer) as recorder:
        try:
            wait_until(lambda: has_opened_its_output(recorder), "it has opened its output")
            recorder.send_signal(ending)
        finally:
            os.close(reader)
            os.close(writer)
    assert recorder.returncode == -ending and files() == before


def test_counts_that_are_cut_short_leave_no_trace(start):
    os.mkdir("results")
    counting = start(VIRTPROF, "stat", "-I", "10ms", "-o", "results/counts", "-p", os.getpid())
    wait_until(lambda: has_opened_its_output(counting), "it has opened its output")
    counting.kill()
    assert not os.listdir("results")


def test_a_file_that_appears_during_the_run_is_kept():
    virtprof("stat", "-o", "job.py", "--", "sh", "-c", "echo mine >job.py")
    assert files()["job.py.old"] == b"mine\n" and b"task-clock" in files()["job.py"]
