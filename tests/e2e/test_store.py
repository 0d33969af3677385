"""`import`, and `report` on a store."""

import contextlib
import os
import random
import shutil
import sqlite3
import stat
import subprocess

import pytest

from support.profiles import count, parse_folded, report_json, report_stacks
from support.programs import AS_NOBODY, NOBODY, VIRTPROF, run, virtprof
from support.streams import SECOND, START, STOLEN, USED, Frame, Run, preamble

pytestmark = pytest.mark.usefixtures("scratch")

STORE = ("--store", "store")
IN_UTC = {"env": {**os.environ, "TZ": "UTC"}}


def steady_run(hostname="web-1", batches=3, **options):
    """Ten samples in each batch of ten seconds."""
    made = Run(hostname, interval=10 * SECOND, **options)
    for _ in range(batches):
        made.add("main;parse", 6).add("main;write;vfs_write_[k]", 4).close_batch()
    return made


def random_run(chance, hostname):
    frames = [f"f{i}" for i in range(12)] + ["libc.so.6!memcpy", "_ZN3foo3barEv", "schedule_[k]"]
    frames += [Frame("", "/usr/bin/bare", 0x2000 + i, i, build_id=b"\0id") for i in range(3)]
    made = Run(hostname, labels={"role": chance.choice(["web", "db"])})
    for _ in range(chance.randint(3, 8)):
        if chance.random() < 0.3:
            made.start_segment()
            made.sampling.period = chance.choice([1, 2, 10]) * 10**6
        for _ in range(chance.randint(0, 60)):
            pid = chance.randint(1, 3)
            stack = ["[truncated]"] * (chance.random() < 0.1)
            made.add(stack + chance.choices(frames, k=chance.randint(0, 5)), chance.randint(1, 200),
                     process=f"app{pid}", pid=pid, tid=pid * 10 + chance.randint(0, 2),
                     kind=chance.choice([USED, USED, USED, STOLEN]), cpu=chance.randint(0, 1),
                     weight=chance.choice([None, None, chance.randint(1, 10**9)]))
        if chance.random() < 0.3:
            made.lose(chance.randint(1, 9)).note("the sampler changed")
        made.close_batch()
    return made


def load(*arguments, **options):
    return virtprof("import", *arguments, *STORE, **options)


def stored_samples(*filters):
    return report_json(*STORE, *filters)["samples"]


def said(*arguments):
    done = virtprof("report", *STORE, *arguments, status=None, **IN_UTC)
    return " ".join((done.stdout + done.stderr).split())


@contextlib.contextmanager
def database():
    with contextlib.closing(sqlite3.connect("store/samples.db", isolation_level=None)) as opened:
        yield opened


def contents():
    with database() as opened:
        return list(opened.iterdump())


VIEWS = [
    [], ["--format", "json"], ["--format", "folded"], ["--by", "guest"], ["--by", "thread"],
    ["--by", "module", "--label", "role=web"], ["--by", "label:role", "--function", "f3"],
    ["--guest", "guest-1", "--pid", "2"], ["--name", "app[12]", "--module", "libc*"],
]


@pytest.mark.parametrize("seed", range(6))
def test_recordings_and_their_import_give_identical_reports(seed):
    chance = random.Random(seed)
    files = [random_run(chance, f"guest-{i}").write(f"{i}.vprof") for i in range(3)]
    load(*chance.sample(files, len(files)))
    for view in VIEWS:
        assert virtprof("report", *STORE, *view).stdout == virtprof("report", *files, *view).stdout


def test_importing_again_changes_nothing():
    steady_run().write("a.vprof")
    assert "stored 30 samples in 3 batches for web-1" in load("a.vprof").stdout
    before = contents()
    assert "nothing new" in load("a.vprof", "a.vprof").stdout
    assert contents() == before


def test_rest_of_a_run_joins_it_under_the_name_and_clock_that_the_store_knows():
    whole = steady_run("localhost", batches=5, start=5 * SECOND)
    whole.write("whole.vprof")
    del whole.messages[2:]
    for i, message in enumerate(whole.messages):
        message.host_start_ns = START + i * whole.interval
    load(whole.write("streamed.vprof", end=False), "--guest", "web-1")

    assert "30 samples in 3 batches for web-1" in load("whole.vprof").stdout
    assert stored_samples() == stored_samples("--guest", "web-1", "--since", "2025-01-01") == 50


def test_batch_that_is_there_only_for_its_dictionary_is_not_stored():
    saved = steady_run()
    saved.messages[0].dictionary_only = True
    saved.messages[0].batch.ClearField("tracks")
    assert "2 batches" in load(saved.write("rest.vprof")).stdout
    assert report_stacks(*STORE)["app", "main", "parse"] == 12


def test_guest_that_claims_a_run_id_does_not_suppress_its_import():
    honest = steady_run()
    liar = Run("web-1", run_id=honest.run_id)
    for _ in honest.messages:
        liar.add("nothing").close_batch()
    load(liar.write("liar.vprof"), "--guest", "liar")

    assert "--guest" in load(honest.write("honest.vprof"), status=1).stderr
    assert "also has this run under liar" in load("honest.vprof", "--guest", "web").stderr
    assert stored_samples("--guest", "web") == 30
    assert "say whose it is" in load("honest.vprof", status=1).stderr


def test_adjacent_time_ranges_split_the_samples_exactly():
    load(steady_run(batches=6).write("a.vprof"))
    for second, before in [(14, 10), (16, 20), (30, 30)]:
        moment = f"2025-03-01T14:30:{second}Z"
        assert stored_samples("--until", moment) == before
        assert stored_samples("--since", moment) == 60 - before


def test_empty_report_says_why():
    idle = Run("idle-1", interval=10 * SECOND).close_batch()
    load(steady_run().write("web.vprof"), idle.write("idle.vprof"))
    assert "no guest is named 'wbe-1'; the store has idle-1, web-1" in said("--guest", "wbe-1")
    assert "web-1 was disconnected then, last heard at 2025-03-01 14:30:30" in said("--since", "1h")
    assert "first heard at 2025-03-01 14:30:00" in said("--until", "2020-01-01")
    assert "idle" in said("--guest", "idle-1").replace("idle-1", "")


def test_report_names_the_guests_that_were_silent():
    load(steady_run().write("web.vprof"), steady_run("db-1", batches=1).write("db.vprof"))
    text = said("--since", "2025-03-01T14:30:20Z")
    assert "parse" in text and "db-1 was disconnected then" in text


def test_text_from_guests_stays_data():
    name = "x'); DROP TABLE batches; --\x1b[2J"
    done = load(Run(name).add([name.replace(";", "")], 5, process=name).write("a.vprof"))
    assert "\x1b" not in done.stdout + said("--guest", "other")
    assert stored_samples("--guest", name) == 5


def test_readers_see_only_whole_batches_while_two_imports_write(start):
    load(steady_run("first", batches=1).write("first.vprof"))
    for name in "ab":
        for i in range(60):
            steady_run(f"{name}{i}", batches=1).write(f"{name}{i}.vprof")
    writers = [start(VIRTPROF, "import", *STORE, *(f"{name}{i}.vprof" for i in range(60)))
               for name in "ab"]
    seen = [stored_samples()]
    while any(writer.process.poll() is None for writer in writers):
        seen.append(stored_samples())
    for writer in writers:
        writer.finish()
    assert seen == sorted(seen) and all(samples % 10 == 0 for samples in seen)
    assert stored_samples() == 1210


def test_reader_does_not_wait_for_a_writer():
    load(steady_run().write("a.vprof"))
    with database() as writer:
        writer.executescript("BEGIN IMMEDIATE; DELETE FROM batches")
        assert stored_samples() == 30


def test_imports_that_start_together_make_one_store(start):
    files = [steady_run(f"web-{i}").write(f"{i}.vprof") for i in range(6)]
    for started in [start(VIRTPROF, "import", file, *STORE) for file in files]:
        started.finish()
    assert stored_samples() == 180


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


def test_damaged_recording_gives_its_readable_batches(scratch):
    made = steady_run().start_segment().add("main;other", 7)
    frames = made.to_frames()
    frames[1] = frames[1][:-1] + bytes([frames[1][-1] ^ 1])
    (scratch / "a.vprof").write_bytes(preamble() + b"".join(frames))
    warnings = load("a.vprof").stderr
    assert "damaged" in warnings and "left out 1 batch" in warnings
    assert stored_samples() == report_json("a.vprof")["samples"] == 17


def test_small_batch_that_would_make_a_huge_row_is_refused():
    made = Run()
    for first in range(0, 20000, 5000):
        made.add([Frame(f"f{i}", "/" + "p" * 4000) for i in range(first, first + 5000)])
    assert "too large to store" in load(made.write("a.vprof"), status=1).stderr


@pytest.mark.parametrize("change, complaint", [
    ("PRAGMA user_version = 2", "from a newer virtprof"),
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


@pytest.mark.parametrize("store, complaint", [
    ("missing", "no such file"), (".", "not a virtprof store"), ("a.vprof", "a store is a folder"),
])
def test_report_on_what_is_no_store_makes_none(scratch, store, complaint):
    steady_run().write("a.vprof")
    assert complaint in virtprof("report", "--store", store, status=1).stderr
    assert [path.name for path in scratch.iterdir()] == ["a.vprof"]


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
