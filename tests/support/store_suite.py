"""What every kind of store must do.

A test file takes these with `globals().update(store_suite.TESTS)`, and gives each an empty store
in $VIRTPROF_STORE and an empty current folder.
"""

import collections
import itertools
import os
import random
import re
import time

import pytest

from .profiles import report_json, report_stacks
from .programs import VIRTPROF, virtprof
from .streams import BLOCKED, SECOND, START, STOLEN, USED, Frame, Run, pb, preamble
from .web import Web

MINUTE = 60 * SECOND
VIEWS = [
    [], ["--format", "json"], ["--format", "folded"], ["--by", "guest"], ["--by", "thread"],
    ["--by", "function", "--format", "json"], ["--by", "module", "--label", "role=web"],
    ["--by", "label:role", "--function", "f3"], ["--guest", "guest-1", "--pid", "2"],
    ["--name", "app[12]", "--module", "libc*"], ["--name", "app1", "--by", "function"],
    ["--off-cpu"], ["--by", "function", "--function", "foo::bar", "--format", "json"],
    ["--by", "process", "--module", "libc*", "--format", "json"],
    ["--by", "guest", "--function", "f1", "--off-cpu"],
    ["--by", "user"], ["--by", "cgroup", "--function", "f2"], ["--by", "line", "--format", "json"],
    ["--by", "label:lock", "--off-cpu"], ["--by", "label:waker_stack", "--off-cpu"],
    ["--by", "lock", "--format", "csv"], ["--wall", "--by", "function"], ["--tree"],
    ["--by", "user,function", "--no-kernel"], ["--by", "function", "--user", "root"],
    ["--by", "name", "--exclude", "f1", "--thread", "2"],
    ["--event", "syscalls:sys_enter_read"],
]


def steady_run(hostname="web-1", batches=3, **options):
    """Ten samples in each batch of ten seconds."""
    made = Run(hostname, interval=10 * SECOND, **options)
    for _ in range(batches):
        made.add("main;parse", 6).add("main;write;vfs_write_[k]", 4).close_batch()
    return made


def random_run(chance, hostname):
    frames = [f"f{i}" for i in range(12)] + ["libc.so.6!memcpy", "_ZN3foo3barEv", "schedule_[k]"]
    frames += [Frame("", "/usr/bin/bare", 0x2000 + i, i, build_id=b"\0id") for i in range(3)]
    frames += [Frame("Cart.total", "[python]", 0, 0, pb.MODULE_KIND_JIT, b"", pb.FRAME_KIND_PYTHON,
                     file, line) for file in ("a.py", "b.py") for line in (0, 7, 8)]
    made = Run(hostname, labels={"role": chance.choice(["web", "db"])}, sees_stolen=True,
               other_types=[{"event": "syscalls:sys_enter_read", "unit": pb.UNIT_EVENTS,
                             "period": 7}],
               off_cpu=True, interval=chance.choice([1, 10, 150]) * SECOND,
               start=START + 560 * MINUTE)
    for _ in range(chance.randint(3, 12)):
        if chance.random() < 0.3:
            made.start_segment()
            made.sampling.period = chance.choice([1, 2, 10]) * 10**6
        for _ in range(chance.randint(0, 60)):
            pid = chance.randint(1, 3)
            stack = ["[truncated]"] * (chance.random() < 0.1)
            made.add(stack + chance.choices(frames, k=chance.randint(0, 5)), chance.randint(1, 200),
                     process=f"app{pid}", pid=pid, tid=pid * 10 + chance.randint(0, 2),
                     kind=chance.choice([USED] * 4 + [STOLEN, BLOCKED]), cpu=chance.randint(0, 1),
                     weight=chance.choice([None, None, chance.randint(1, 10**9)]),
                     labels=chance.choice([None, {"user": "root"}, {"user": "a", "cgroup": "/b"}]),
                     attributes=chance.choice([None, None, {"lock": chance.choice("xy")}]),
                     waker=chance.choice([None, None, "f1;f2", "f3"]),
                     event=chance.choice([None] * 7 + [1]))
        if chance.random() < 0.3:
            made.lose(chance.randint(1, 9)).note("the sampler changed")
        made.batch.guest_clocks.busy_ns.append(chance.randint(0, SECOND))
        made.batch.guest_clocks.steal_ns.append(chance.randint(0, SECOND))
        made.close_batch()
    return made


def load(*arguments, **options):
    return virtprof("import", *arguments, **options)


def stored_samples(*filters):
    return report_json(*filters)["samples"]


def said(*arguments):
    done = virtprof("report", *arguments, status=None, env={**os.environ, "TZ": "UTC"})
    return " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize("seed", range(3))
def test_recordings_and_their_import_give_identical_reports(seed):
    chance = random.Random(seed)
    files = [random_run(chance, f"guest-{i}").write(f"{i}.vprof") for i in range(3)]
    load(*chance.sample(files, len(files)))
    for view in VIEWS:
        assert virtprof("report", *view).stdout == virtprof("report", *files, *view).stdout


def test_importing_again_changes_nothing():
    steady_run().write("a.vprof")
    assert "stored 30 samples in 3 batches for web-1" in load("a.vprof").stdout
    before = said("--by", "thread")
    assert "nothing new" in load("a.vprof", "a.vprof").stdout
    assert said("--by", "thread") == before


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
    assert report_stacks()["app", "main", "parse"] == 12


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


def at(second):
    return f"2025-03-01T14:30:{second:06.3f}Z"


@pytest.mark.parametrize("since, until, start, end", [
    (4, 6, 0, 10), (0, 4.5, 0, 10), (9, 21, 0, 30), (10, 20, 10, 20), (9.999, 20.001, 10, 20)])
def test_range_is_widened_to_whole_batches_and_shown(since, until, start, end):
    load(steady_run(batches=5).write("a.vprof"))
    asked, is_widened = ("--since", at(since), "--until", at(until)), until - since < end - start
    report = report_json(*asked)
    assert (report["start"], report["end"], report["samples"]) == (at(start), at(end), end - start)
    assert report["widened"] == is_widened
    assert report["guests"][0]["covered_ns"] == report["duration_ns"]
    for view in "text", "folded":
        text = said(*asked, "--format", view)
        assert ("widened" in text and f"14:30:{start:02} to 14:30:{end}" in text) == is_widened


def test_widening_leaves_no_gap_in_the_coverage_of_guests_out_of_step():
    load(steady_run().write("a"), steady_run("db-1", start=START + 4 * SECOND).write("b"))
    assert said("--since", at(15), "--until", at(18)).count("100.0% 10.0 s") == 2


def test_sides_of_a_comparison_never_share_a_batch():
    load(steady_run(batches=6).write("a.vprof"))
    report = report_json("--since", at(34), "--base-since", at(12))
    assert (report["base"]["start"], report["base"]["end"]) == (at(10), report["start"])
    assert (report["base"]["samples"], report["samples"]) == (20, 30)
    assert "cannot split a batch" in said("--since", at(34), "--base-since", at(32))


def watcher(path, second, batches, processes=("app",), kind=USED, **options):
    """A run on web-1 from that second on. Each process has ten samples in each second."""
    made = Run("web-1", start=START + second * SECOND, interval=10 * SECOND, **options)
    made.monotonic += second * SECOND
    for _ in range(batches):
        for process, tenth in itertools.product(processes, range(10)):
            made.add(f"main;f{tenth % 3}", 10, process=process, pid=len(process), kind=kind,
                     cpu=len(process), at=tenth * SECOND)
        made.batch.guest_clocks.busy_ns.append(SECOND)
        made.batch.guest_clocks.steal_ns.append(SECOND // 100)
        made.close_batch()
    return made.write(path)


def samples_by_process(*source):
    rows = report_json(*source, "--by", "process")["rows"]
    return {row["process"]: row["samples"] for row in rows}


def test_runs_that_overlap_count_each_process_once(start):
    files = watcher("a", 0, 3), watcher("b", 13, 3, ["app", "other"]), watcher("c", 20, 1)
    load(*files)
    for source in [], files, files[::-1]:
        assert samples_by_process(*source) == {"app": 430, "other": 300}
        report = report_json(*source)
        assert report["steal_clock_ns"] == pytest.approx(43 * SECOND / 1000)
        assert "left out 270 samples" in report["notes"][0]["text"]
    assert samples_by_process("--name", "app", "--since", at(30)) == {"app": 200}

    store = "--store", os.environ["VIRTPROF_STORE"]
    web = Web(start(VIRTPROF, "serve", *store, "--web", "127.0.0.1:0"))
    assert web.ask("/api/report").json()["samples"] == 730
    assert sum(sum(track["counts"]) for track in web.ask("/api/profile").json()["tracks"]) == 730
    assert web.ask(f"/api/report?since={at(4)}&until={at(6)}").json()["widened"]


def test_top_counts_a_process_once():
    now = (time.time_ns() - START) // SECOND
    command = "top", "--store", os.environ["VIRTPROF_STORE"], "-w", "1h"
    rates = []
    for path in "ab":
        load(watcher(path, now - 60, 3, period=SECOND // 20))
        rates.append(re.search(r"web-1 +([\d.]+)%", virtprof(*command).stdout)[1])
    assert rates[0] == rates[1] and float(rates[0]) == 50


def test_runs_that_measure_different_things_both_count():
    clone = Run("web-1", interval=10 * SECOND).add("main", 5, pid=3)
    clone.monotonic += 60 * SECOND
    files = (watcher("cpu", 0, 1), watcher("waits", 0, 1, kind=BLOCKED, off_cpu=True),
             watcher("faults", 0, 1, event="page-faults", unit=pb.UNIT_EVENTS),
             clone.write("clone"))
    load(*files)
    for source in [], files:
        assert stored_samples(*source) == 105
        assert stored_samples(*source, "--off-cpu") == 100
        assert stored_samples(*source, "--event", "page-faults") == 100


def test_rarely_sampled_process_is_not_doubled():
    runs = {name: Run("web-1", interval=10 * SECOND) for name in "ab"}
    for name in "abababa":
        runs[name].add("main")
        for each in runs.values():
            each.close_batch()
    load(*(made.write(name) for name, made in runs.items()))
    assert stored_samples("a", "b") == 4 and stored_samples() in (4, 5)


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
        for i in range(20):
            steady_run(f"{name}{i}", batches=1).write(f"{name}{i}.vprof")
    writers = [start(VIRTPROF, "import", *(f"{name}{i}.vprof" for i in range(20)))
               for name in "ab"]
    seen = [stored_samples()]
    while any(writer.process.poll() is None for writer in writers):
        seen.append(stored_samples())
    for writer in writers:
        writer.finish()
    assert seen == sorted(seen) and all(samples % 10 == 0 for samples in seen)
    assert stored_samples() == 410


def test_imports_that_start_together_make_one_store(start):
    files = [steady_run(f"web-{i}").write(f"{i}.vprof") for i in range(6)]
    for started in [start(VIRTPROF, "import", file) for file in files]:
        started.finish()
    assert stored_samples() == 180


def test_damaged_recording_gives_its_readable_batches(scratch):
    made = steady_run().start_segment().add("main;other", 7)
    frames = made.to_frames()
    frames[1] = frames[1][:-1] + bytes([frames[1][-1] ^ 1])
    (scratch / "a.vprof").write_bytes(preamble() + b"".join(frames))
    warnings = load("a.vprof").stderr
    assert "damaged" in warnings and "left out 1 batch" in warnings
    assert stored_samples() == report_json("a.vprof")["samples"] == 17


def test_migrated_guest_keeps_one_history_under_two_hosts():
    moved = steady_run(batches=5)
    moved.write("whole.vprof")
    del moved.messages[2:]
    load(moved.write("before.vprof", end=False), "--host", "kvm-1")
    load("whole.vprof", steady_run("db-1", batches=1).write("db.vprof"), "--host", "kvm-2")

    rows = report_json("--by", "host")["rows"]
    assert [(row["host"], row["samples"]) for row in rows] == [("kvm-2", 40), ("kvm-1", 20)]
    assert stored_samples("--guest", "web-1") == 50
    assert stored_samples("--guest", "web-1", "--host", "*2") == 30
    assert "the hosts are kvm-" in said("--host", "xen")


def test_what_the_host_saw_is_kept_but_is_not_coverage():
    seen = Run("web-1", interval=10 * SECOND)
    for _ in range(6):
        seen.host(6 * SECOND, 4 * SECOND, neighbours=[{"name": "noisy", "run_ns": 4 * SECOND}])
        seen.start_segment()
    files = steady_run().write("guest.vprof"), seen.write("host.vprof")
    load(*files)
    assert report_json() == report_json(*files) and "noisy" in said()
    assert "web-1 was disconnected then" in said("--since", "2025-03-01T14:30:40Z")


def test_top_shows_the_last_minutes():
    load(steady_run(start=time.time_ns() - MINUTE).write("a.vprof"))
    page = virtprof("top", "--store", os.environ["VIRTPROF_STORE"], "-w", "1h").stdout
    assert "web-1" in page and "parse" in page


def test_served_timeline_has_each_batch_in_its_step(start):
    interval = 25 * SECOND
    made, counts = Run(interval=interval), [1 + i % 7 for i in range(300)]
    for count in counts:
        made.add("main;parse", count).close_batch()
    load(made.write("a.vprof"))
    web = Web(start(VIRTPROF, "serve", "--store", os.environ["VIRTPROF_STORE"],
                    "--web", "127.0.0.1:0"))
    page = web.ask("/api/profile").json()

    expected, shown = collections.Counter(), collections.Counter()
    for i, count in enumerate(counts):
        middle = (START + i * interval + interval // 2) // 10**6
        expected[(middle - page["origin_ms"]) // page["step_ms"]] += count
    for track in page["tracks"]:
        for step, count in zip(itertools.accumulate(track["steps"]), track["counts"]):
            shown[step] += count
    assert shown == expected and len(shown) < len(counts)


def test_deepest_stack_comes_back_whole():
    frames = [f"f{i}" for i in range(8192)]
    load(Run().add(frames, 2).add(frames[:77]).write("a.vprof"))
    assert report_stacks() == {("app", *frames): 2, ("app", *frames[:77]): 1}


def test_folder_store_is_imported_whole():
    chance = random.Random(7)
    for i in range(3):
        load(random_run(chance, f"guest-{i}").write(f"{i}.vprof"), "--host", f"kvm-{i % 2}",
             "--store", "old")
    assert "stored" in load("old").stdout
    for view in VIEWS + [["--by", "host"]]:
        assert said(*view) == said("--store", "old", *view)
    assert load("old", "1.vprof").stdout.count("nothing new") == 2


def test_a_store_exported_as_a_recording_gives_the_same_rows():
    chance = random.Random(7)
    virtprof("import", *(random_run(chance, f"guest-{i}").write(f"{i}.vprof") for i in range(3)))
    virtprof("report", "--store", os.environ["VIRTPROF_STORE"], "-o", "part.vprof")
    for view in ("--by=guest,user,thread,line", "--by=label:waker_stack --off-cpu",
                 "--event=syscalls:sys_enter_read"):
        rows = report_json("part.vprof", *view.split())["rows"]
        assert rows and rows == report_json("--store", os.environ["VIRTPROF_STORE"],
                                            *view.split())["rows"]


TESTS = {name: test for name, test in globals().items() if name.startswith("test_")}
