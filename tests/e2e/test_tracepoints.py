"""Tracepoints and several events in one run, against known counts and against perf."""

import json
import os
import re
import signal
import sys

import pytest

from support.link import Collector
from support.profiles import count, report_json, report_stacks, share_in
from support.programs import AGENT, AS_NOBODY, VIRTPROF, run, virtprof, wait_until
from support.recordings import STARTED
from support.workloads import workload

pytestmark = [pytest.mark.root, pytest.mark.usefixtures("scratch")]

GETPPID, GETPGID = "syscalls:sys_enter_getppid", "syscalls:sys_enter_getpgid"
SWITCH = "sched:sched_switch"


def in_own_mounts(script):
    """A prefix for a command that changes no mount of the machine's, as perf would."""
    return "unshare", "--mount", "sh", "-c", f'{script}; exec "$@"', "-"


UNMOUNT = "umount -q /sys/kernel/tracing; umount -qR /sys/kernel/debug"
WITHOUT_TRACEFS = in_own_mounts(UNMOUNT)
WITH_TRACEFS = in_own_mounts(f"{UNMOUNT}; mount -t tracefs none /sys/kernel/tracing")
WITH_DEBUGFS = in_own_mounts(f"{UNMOUNT}; mount -t debugfs none /sys/kernel/debug")


def record(*arguments, before=()):
    return run(*before, VIRTPROF, "record", *arguments)


def totals(*source):
    return {row["event"]: row.get("events") for row in report_json(*source)["event_totals"]}


def fields_by_event(text):
    return {line.split(",")[2]: line.split(",") for line in text.splitlines()}


def test_each_occurrence_has_its_stack_and_tracefs_stays_unmounted():
    script = '"$@" && ! grep tracefs /proc/mounts'
    record("-e", GETPPID, "-e", SWITCH, "--", workload("syscalls.c"), 100,
           before=(*WITH_DEBUGFS, "sh", "-c", script, "-"))
    stacks = report_stacks("--event", GETPPID)
    assert {stack[-2]: number for stack, number in stacks.items()} == {"often": 300, "seldom": 100}
    switches = report_stacks("--event", SWITCH)
    assert count(switches, lambda stack: "nap" in stack and stack[-1].endswith("_[k]")) >= 1


def test_the_summary_names_what_entered_the_kernel():
    summary = record("-e", SWITCH, "--", workload("syscalls.c"), 0).stdout
    assert "nanosleep" in summary


def test_record_and_stat_count_what_perf_counts():
    events = "syscalls:sys_enter_get*,syscalls:sys_enter_new*,syscalls:sys_exit_execve," \
        "syscalls:sys_enter_execve,raw_syscalls:sys_enter,sched:sched_process_exit"
    # To align a library, the loader makes more or fewer calls, by where it happens to be mapped.
    command = "--", workload("syscalls.c", "-static"), 25
    theirs = fields_by_event(run(*WITH_TRACEFS, "perf", "stat", "-x,", "-e", events,
                                 *command).stderr)
    counted = fields_by_event(virtprof("stat", "-x,", "-e", events, *command).stdout)
    assert {name: fields[:3] for name, fields in counted.items()} == \
        {name: fields[:3] for name, fields in theirs.items()}
    assert counted[GETPPID][0] == "100" and len(counted[GETPPID]) == len(theirs[GETPPID])
    record("-e", events, *command)
    assert totals() == {name: int(fields[0]) for name, fields in theirs.items() if fields[0] != "0"}


def test_a_storm_is_thinned_with_true_weights_and_spares_rare_events():
    record("-e", "syscalls:sys_enter_*", "--", workload("syscalls.c"), 250_000)
    storm = report_json("--event", GETPPID)
    assert storm["samples"] < 100_000 and "thinned" in str(storm["notes"])
    if not storm["lost"]:  # or the ring may have been full to the end
        assert storm["events"] == pytest.approx(1_000_000, rel=0.004)
        assert totals()[GETPGID] == 7
        # The last blocks are the longest, and weigh as 500 samples or more would.
        assert share_in(report_stacks("--event", GETPPID), "often") == pytest.approx(0.75, abs=0.1)
    assert 0 < storm["events"] <= 1_004_000


def test_occurrences_that_the_kernel_keeps_from_bpf_are_told_of():
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 7):
        pytest.skip("counts skipped eBPF programs from Linux 6.7")
    record("-e", "kmem:kmalloc", "--", workload("map_updates.c"), 500)
    counts = re.findall(r"up to (\d+) occurrences", str(report_json()["notes"]))
    assert max(map(int, counts)) >= 500


def test_a_period_takes_one_in_so_many():
    record("-e", GETPPID, "-c", 10, "--", workload("syscalls.c"), 250)
    report = report_json()
    assert (report["samples"], report["events"]) == (100, 1000)


def test_a_pattern_sums_its_tracepoints_in_a_recording_and_in_a_store():
    summary = record("-e", "syscalls:*", "--", workload("syscalls.c"), 10).stdout
    assert re.search(rf"^ +40 +40 +{GETPPID}$", summary, re.MULTILINE)
    virtprof("import", "virtprof.vprof", "--store", "store")
    for source in [], ["--store", "store"]:
        assert totals(*source)["syscalls:sys_exit_getpgid"] == 7
        assert report_json(*source, "--event", "syscalls:sys_enter_getp[pg]id")["events"] == 47


def test_cpu_time_and_other_events_share_a_recording_and_are_not_added():
    record("-e", f"{GETPPID},minor-faults", "-e", "cpu-clock", "--", workload("syscalls.c"), 50)
    assert report_json("--event", "cpu-clock")["event"] == "cpu-clock"
    assert report_json("--event", GETPPID)["events"] == 200
    assert 20 < report_json("--event", "minor-faults")["events"] < 1000


def test_a_user_records_several_events(account):
    account.record("-e", "page-faults:u,minor-faults:u", "-c", 5, "--", sys.executable, "-c",
                   "pass").finish()
    if not report_json()["lost"]:
        assert totals()["minor-faults:u"] == pytest.approx(totals()["page-faults:u"], rel=0.2)
    assert report_json("--event", "minor-faults:u")["events"] >= 5


def test_without_bpf_each_thread_has_its_own_events():
    done = record("-e", f"{GETPPID},{GETPGID}", "--", workload("syscalls.c"), 5, 3,
                  before=(workload("refuse.c"), "bpf"))
    assert "cannot thin" in done.stderr
    assert totals() == {GETPPID: 60, GETPGID: 21}
    assert share_in(report_stacks(), "often") == 0.75


WAITING_PYTHON = """
import os, time
def ask():
    for _ in range(50):
        os.getppid()
print("ready", flush=True)
while not os.path.exists("go"):
    time.sleep(0.01)
ask()
print("asked", flush=True)
time.sleep(1000)
"""


def test_only_targets_count_with_their_runtime_frames_and_perf_is_not_disturbed(start):
    target = start(sys.executable, "-c", WAITING_PYTHON)
    target.wait_to_say("ready")
    recorder = start(VIRTPROF, "record", "-e", GETPPID, "-p", target.pid)
    recorder.wait_to_say(STARTED)
    other = run(*WITH_TRACEFS, "perf", "stat", "-x,", "-e", "raw_syscalls:sys_enter", "--",
                workload("syscalls.c"), 100)
    assert int(other.stderr.split(",")[0]) > 400
    open("go", "w").close()
    target.wait_to_say("asked")
    recorder.finish(signal.SIGINT)
    stacks = report_stacks()
    assert count(stacks) == count(stacks, lambda stack: "ask" in stack) == 50


def test_a_stream_has_them_too(start):
    collector = Collector(start)
    start(AGENT, "stream", "--to", "unix://./in", "-e", f"{GETPGID},{GETPPID}", "--",
          workload("syscalls.c"), 10).finish()
    wait_until(lambda: collector.status().health.stored_samples == 47, "all are stored")
    assert collector.report()["events"] == 40


def test_stat_gives_many_tracepoints_a_line_each():
    command = "-e", "syscalls:sys_enter_*", "-e", "task-clock", "--", workload("syscalls.c"), 10
    text = virtprof("stat", *command).stdout
    assert re.search(rf" 40  {GETPPID}\n", text) and "sys_enter_reboot" not in text
    assert re.search(r"\d+ of the tracepoints counted 0", text)


def test_stat_counts_threads_and_repeats():
    done = virtprof("stat", "--json", "-r", 2, "-e", GETPPID, workload("syscalls.c"), 10, 4)
    assert json.loads(done.stdout)["total"]["counts"] == {GETPPID: 160}


@pytest.mark.parametrize("typed, advice", [
    ("sched:sched_swich", f"did you mean {SWITCH}"), ("sched_switch", f"did you mean {SWITCH}"),
    (f"{SWITCH}:u", "takes no modifier"), ("*:*", "at most 1000 events"),
    ("../../x:id", "no tracepoint of this kernel"), (f"{SWITCH},", "1 to 127 characters")])
def test_a_wrong_name_gets_advice_and_runs_nothing(typed, advice):
    assert advice in virtprof("record", "-e", typed, "--", "touch", "ran", status=2).stderr
    assert os.listdir() == []


@pytest.mark.parametrize("mounts", [WITH_TRACEFS, WITHOUT_TRACEFS], ids=["mounted", "unmounted"])
def test_an_ordinary_user_is_told_to_be_root(mounts):
    run("cp", AGENT, ".")
    as_user = "setpriv", f"--reuid={AS_NOBODY['user']}"
    done = run(*mounts, *as_user, "./virtprof-agent", "record", "-e", SWITCH, "true", status=1)
    assert "tracefs" in done.stderr and "run as root" in done.stderr


def test_list_finds_events_by_pattern_part_or_kind():
    def listed(*words):
        return dict(line.split() for line in virtprof("list", *words).stdout.splitlines())

    assert listed("sched:*switch")[SWITCH] == "tracepoint"
    assert {"page-faults", "major-faults"} <= listed("fault").keys()
    assert set(listed("sw").values()) == {"software"}
    assert "none of the events" in virtprof("list", "zzzz", status=1).stderr
