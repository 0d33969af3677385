"""stat, against known amounts of work and the kernel's own accounting."""

import json
import pathlib
import re
import resource
import shutil
import signal
import uuid

import pytest

from support.programs import AGENT, AS_NOBODY, VIRTPROF, cpu_seconds, run, virtprof, wait_until
from support.workloads import workload

# Starting a process or a thread takes some faults of its own.
START_UP = 300


@pytest.fixture
def counted(scratch):
    """The workload, under a name that nothing else on this machine has."""
    return shutil.copy(workload("counted.c"), scratch / f"c{uuid.uuid4().hex[:10]}")


def stat(*arguments, **options):
    return json.loads(virtprof("stat", "--json", *arguments, **options).stdout)


def by_pid(result):
    return {process["pid"]: process["counts"] for process in result["processes"]}


def accounted(pid):
    """What the kernel says of a process with one thread, under stat's names."""
    fields = pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    status = pathlib.Path(f"/proc/{pid}/status").read_text()
    return {"task-clock": cpu_seconds(pid) * 1e9, "page-faults": int(fields[7]) + int(fields[9]),
            "context-switches": sum(map(int, re.findall(r"ctxt_switches:\s*(\d+)", status)))}


def stolen_ticks():
    return int(pathlib.Path("/proc/stat").read_text().split()[8])


def wait_until_stopped(process):
    path = pathlib.Path(f"/proc/{process.pid}/stat")
    wait_until(lambda: ") T " in path.read_text(), "the workload has stopped")


def test_twenty_processes_at_once_agree_with_the_kernels_accounting(start, counted):
    workers = [start(counted, "pause=1", f"faults={500 * size}", f"naps={10 * size}",
                     f"instructions={10**7 * size}", "say=done", "pause=1")
               for size in range(1, 21)]
    for worker in workers:
        wait_until_stopped(worker)
    before = {worker.pid: accounted(worker.pid) for worker in workers}
    stolen_before = stolen_ticks()
    counting = start(VIRTPROF, "stat", "--json", "-p", *before)
    counting.wait_to_say("counting 20 processes")
    for worker in workers:
        worker.process.send_signal(signal.SIGCONT)
    for worker in workers:
        worker.wait_to_say("done")
        wait_until_stopped(worker)
    result = json.loads(counting.finish(signal.SIGINT).stdout)
    stolen = (stolen_ticks() - stolen_before + 1) * 1e7

    assert by_pid(result).keys() == before.keys()
    for pid, counts in by_pid(result).items():
        truth = {name: count - before[pid][name] for name, count in accounted(pid).items()}
        assert counts["page-faults"] == pytest.approx(truth["page-faults"], abs=5)
        assert counts["context-switches"] == pytest.approx(truth["context-switches"], abs=2)
        # The scheduler's clock differs a little at each switch, and leaves out stolen time.
        slack = 0.1 * truth["task-clock"] + 1e5 * truth["context-switches"]
        assert -slack < counts["task-clock"] - truth["task-clock"] < slack + stolen
    assert result["total"]["counts"]["page-faults"] == sum(
        counts["page-faults"] for counts in by_pid(result).values())


@pytest.mark.parametrize("helpers", ["threads=4", "children=4"])
def test_a_command_is_counted_with_all_that_it_starts(counted, helpers):
    [process] = stat("--", counted, helpers, "faults=5000")["processes"]
    assert process["name"] == counted.name and process["ended"]
    assert 20000 <= process["counts"]["page-faults"] < 20000 + 4 * START_UP


def test_threads_that_exist_already_are_counted_until_the_target_ends(start, counted):
    worker = start(counted, "threads=3", "say=ready", "until=go", "faults=2000")
    wait_until(lambda: worker.stdout.count("ready") == 3, "the threads have started")
    counting = start(VIRTPROF, "stat", "--json", "-p", worker.pid)
    counting.wait_to_say("counting")
    pathlib.Path("go").touch()
    faults = by_pid(json.loads(counting.finish().stdout))[worker.pid]["page-faults"]
    assert 6000 <= faults < 6000 + START_UP


def test_a_name_takes_in_later_processes_and_counts_an_orphan_once(start, counted):
    first = start(counted, "say=ready", "until=fork", "orphan=end", "until=go", "faults=3000",
                  "say=done")
    first.wait_to_say("ready")
    counting = start(VIRTPROF, "stat", "--json", "-I", "50ms", "--name", counted.name)
    counting.wait_to_say("counting")
    pathlib.Path("fork").touch()
    late = start(counted, "until=go", "faults=1000", "say=done", "until=end")
    counting.wait_to_say(f'"pid": {late.pid},')
    pathlib.Path("go").touch()
    for worker in (first, late):
        worker.wait_to_say("done")
    result = json.loads(counting.finish(signal.SIGTERM).stdout.splitlines()[-1])
    assert 1000 <= by_pid(result)[late.pid]["page-faults"] < 1000 + START_UP
    assert 4000 <= result["total"]["counts"]["page-faults"] < 4000 + 2 * START_UP


def test_intervals_follow_each_other_and_add_up_to_the_summary(start, counted):
    counting = start(VIRTPROF, "stat", "--json", "-I", "20ms", "--", counted, "faults=1000",
                     "until=go", "faults=1000")
    wait_until(lambda: counting.stdout.count("\n") >= 3, "three intervals are printed")
    pathlib.Path("go").touch()
    *intervals, summary = map(json.loads, counting.finish().stdout.splitlines())
    assert {interval["type"] for interval in intervals} == {"interval"}
    assert sum(interval["seconds"] for interval in intervals) == pytest.approx(summary["seconds"])
    for event in ("page-faults", "task-clock"):
        assert summary["total"]["counts"][event] == sum(
            interval["total"]["counts"][event] for interval in intervals)


def test_an_event_that_does_not_count_is_unavailable_and_never_zero(counted):
    words = ("stat", "-e", "cs:u,page-faults", "--", counted, "faults=2000")
    assert re.search(r"page-faults\n.* 2,\d\d\d\n(.|\n)*cs:u: unavailable: .*kernel",
                     virtprof(*words).stdout)
    result = stat(*words[1:])
    assert result["total"]["counts"]["cs:u"] is None
    assert [event["status"] for event in result["events"]] == ["unavailable", "counted"]


@pytest.mark.parametrize("refusing", ["perf_event_open", "perf_event_open=KILL"])
def test_with_perf_refused_the_software_counters_come_from_proc(counted, refusing):
    result = json.loads(run(workload("refuse.c"), refusing, AGENT, "stat", "--json",
                            "--", counted, "children=2", "faults=5000", "naps=50").stdout)
    counts = result["total"]["counts"]
    assert 10000 <= counts["page-faults"] < 10000 + 3 * START_UP
    assert counts["context-switches"] >= 100 and counts["task-clock"] > 0
    assert counts["cycles"] is None and result["total"]["ipc"] is None
    assert {event["source"] for event in result["events"]} == {"proc", None}


@pytest.mark.root
def test_a_command_that_perf_cannot_follow_is_not_shown_as_zeros(start, counted, scratch):
    counted.chmod(0o711)
    counting = start(shutil.copy(AGENT, scratch), "stat", "--json", "-I", "20ms", "--", counted,
                     "until=go", "faults=5000", **AS_NOBODY)
    counting.wait_to_say("interval")
    pathlib.Path("go").touch()
    counts = json.loads(counting.finish().stdout.splitlines()[-1])["total"]["counts"]
    assert counts["page-faults"] >= 5000 and 0 not in (counts["task-clock"], counts["cycles"])


def test_topdown_without_counters_says_what_is_missing():
    done = run(workload("refuse.c"), "perf_event_open=ENOENT", AGENT, "stat", "--topdown", "true")
    assert re.search(r"top-down: unavailable: (the formula for .* is missing \w+.*no PMU"
                     r"|there is no formula for this CPU \(\w+-)", done.stdout)


@pytest.mark.parametrize("typed, advice", [
    ("cyclse", "did you mean cycles?"), ("page-fault", "did you mean page-faults"),
    ("task-clock,instructons", "did you mean instructions?"), ("cycles:x", ":u for user mode"),
    ("zzzzzzzzzzzz", "virtprof list"), ("cycles,", "1 to 127 characters")])
def test_a_wrong_event_gets_advice_and_runs_nothing(scratch, typed, advice):
    assert advice in virtprof("stat", "-e", typed, "--", "touch", "ran", status=2).stderr
    assert not (scratch / "ran").exists()


def test_every_event_that_the_probe_lists_can_be_counted():
    listed = json.loads(virtprof("probe", "--events", "--json").stdout)["events"]
    names = [event for event in listed if "-clock" in event or "faults" in event]
    assert "page-faults" in names
    assert None not in stat("-e", ",".join(names), "true")["total"]["counts"].values()


def test_the_commands_status_is_passed_on_unless_the_time_was_up():
    assert "elapsed" in virtprof("stat", "--", "sh", "-c", "exit 7", status=7).stdout
    assert 0.1 <= stat("-d", "100ms", "--", "sleep", "1000")["seconds"]


def test_output_file_is_apart_from_the_commands_and_survives_a_failure(scratch):
    assert virtprof("stat", "--json", "-o", "counts", "--", "echo", "hello").stdout == "hello\n"
    virtprof("stat", "-o", "counts", "--", "/no/such/program", status=1)
    assert json.loads((scratch / "counts").read_text())["processes"][0]["name"] == "echo"


def test_a_process_name_cannot_drive_the_terminal(scratch):
    done = virtprof("stat", "--", shutil.copy("/bin/true", scratch / "a\033[2Jb"))
    assert "a\\x1b[2Jb" in done.stdout


def test_too_few_descriptors_is_an_error_that_names_the_limit(start, counted):
    worker = start(counted, "threads=40", "say=ready", "until=never")
    wait_until(lambda: worker.stdout.count("ready") == 40, "the threads have started")
    done = virtprof("stat", "-p", worker.pid, status=1,
                    preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32)))
    assert "RLIMIT_NOFILE" in done.stderr


@pytest.mark.root
def test_another_users_process_is_refused_and_the_rest_are_counted(start, scratch):
    if int(pathlib.Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
        pytest.skip("perf is closed to ordinary users here")
    theirs, ours = start("sleep", 1000), start("sleep", 1000, **AS_NOBODY)
    done = run(shutil.copy(AGENT, scratch), "stat", "--json", "-d", "50ms", "-p", theirs.pid,
               ours.pid, **AS_NOBODY)
    assert list(by_pid(json.loads(done.stdout))) == [ours.pid]
    assert f"{theirs.pid} (sleep)" in done.stderr and "root" in done.stderr
