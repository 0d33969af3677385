"""`record` on programs whose behaviour is known."""

import collections
import contextlib
import os
import pathlib
import pty
import re
import signal
import subprocess

import pytest

from support import streams
from support.profiles import (assert_matches_cpu_time, count, report_json, report_stacks,
                              samples_needed, share_in, whole_share)
from support.programs import (AGENT, ROOT, VIRTPROF, cpu_seconds, helpers, run, stopped, virtprof,
                              wait_until)
from support.recordings import freeze, let_run, pids, state_of, thaw
from support.workloads import workload

FILE = "virtprof.vprof"


def pids_in(path):
    return {sample.pid for sample in streams.read_samples(path)}


def test_known_shares_come_out_within_three_points_without_frame_pointers(account):
    target = account.start(workload("shares.c"), 0, 2)
    recorder = account.record("-p", target.pid, "-F", 1999)
    let_run(1.1 * samples_needed(0.03) / 1999, target)
    recorder.finish(signal.SIGINT)

    stacks = report_stacks(FILE)
    for function, expected in (("sixty", 0.6), ("thirty", 0.3), ("ten", 0.1)):
        assert share_in(stacks, function) == pytest.approx(expected, abs=0.03)
    assert whole_share(stacks) >= 0.99


def test_a_stack_with_pages_that_were_never_touched_comes_out_whole(account):
    target = account.start(workload("hollow.c"), "work")
    let_run(0.02, target)
    recorder = account.record("-p", target.pid)
    let_run(1, target)
    recorder.finish(signal.SIGINT)
    assert share_in(report_stacks(FILE), "main") > 0.7


def test_each_pid_has_samples_for_its_cpu_time_and_no_other_process_appears(account):
    *targets, _bystander = [account.start(workload("shares.c"), 0, threads)
                            for threads in (1, 1, 2, 1)]
    before = freeze(*targets)
    recorder = account.record("-p", pids(*targets))
    thaw(*targets)
    let_run(0.5, *targets)
    after = freeze(*targets)
    recorder.finish(signal.SIGINT)

    assert pids_in(FILE) == set(before)
    for pid in before:
        assert_matches_cpu_time(report_json(FILE, "--pid", pid), after[pid] - before[pid])
        assert f"shares ({pid})" in recorder.stdout


def test_a_target_that_exits_does_not_end_the_profile_of_the_others(account):
    first, second = (account.start(workload("shares.c")) for _ in range(2))
    recorder = account.record("-p", pids(first, second))
    let_run(0.1, first)
    first.kill()
    let_run(0.3, second)
    second.kill()
    recorder.finish()

    times = collections.defaultdict(list)
    for sample in streams.read_samples(FILE):
        times[sample.pid].append(sample.time)
    assert sum(time > max(times[first.pid]) for time in times[second.pid]) > 200


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_a_complete_result(me, ending):
    target = me.start(workload("shares.c"))
    recorder = me.record("-p", target.pid)
    let_run(0.2, target)
    assert "sixty" in recorder.finish(ending).stdout
    assert streams.read_messages(FILE)[-1].HasField("end")
    assert report_json(FILE)["samples"] > 150
    assert state_of(target.pid) == "R"


def test_attaching_never_stops_the_target(account):
    target = account.start(workload("shares.c"))
    let_run(0.05, target)

    def voluntary_switches():
        with open(f"/proc/{target.pid}/status") as status:
            return [line for line in status if line.startswith("voluntary")]

    before = voluntary_switches()
    account.record("-p", target.pid, "-d", "200ms").finish()
    assert voluntary_switches() == before


def test_a_command_is_profiled_with_its_children_and_gives_its_exit_status(account):
    program = account.start(workload("shares.c"), 0.001).process.args[0]
    script = f"{program} 0.2 & {program} 0.2; wait; exit 7"
    account.record("--", "sh", "-c", script).finish(status=7)
    samples = streams.read_samples(FILE)
    assert len({sample.pid for sample in samples if sample.process == "shares"}) == 2
    assert not any(sample.process.startswith("virtprof") for sample in samples)


def test_a_command_keeps_its_input_output_limits_and_priority(scratch):
    script = "cat; ulimit -n; nice"
    done = virtprof("record", "--", "sh", "-c", script, input="typed\n")
    assert done.stdout.startswith(run("sh", "-c", script, input="typed\n").stdout)


def test_a_command_that_outlasts_the_duration_is_ended(scratch):
    virtprof("record", "-d", "300ms", "--", workload("shares.c"))
    assert report_json(FILE)["duration_ns"] == 300 * streams.MILLISECOND
    assert not any(os.path.exists(f"/proc/{pid}") for pid in pids_in(FILE))


@pytest.mark.root
def test_root_gets_the_kernel_part_of_stacks(scratch):
    virtprof("record", "--", "dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=100")
    stacks = report_stacks(FILE)
    assert count(stacks, lambda stack: "vfs_read_[k]" in stack and "read" in stack) > (
        0.8 * count(stacks))


def test_several_runs_at_once_can_share_a_pid(account):
    target = account.start(workload("shares.c"))
    before = freeze(target)
    recorders = [account.record("-p", target.pid, "-o", name) for name in "abc"]
    thaw(target)
    let_run(0.4, target)
    used = freeze(target)[target.pid] - before[target.pid]
    for name, recorder in zip("abc", recorders):
        recorder.finish(signal.SIGINT)
        assert_matches_cpu_time(report_json(name), used)


def test_protoc_decodes_the_messages(scratch):
    virtprof("record", "--", workload("shares.c"), 0.1)
    payloads, _ = streams.split_payloads((scratch / FILE).read_bytes())
    text = "".join(subprocess.run(
        ["protoc", f"--proto_path={ROOT}", "--decode=virtprof.Message", "proto/virtprof.proto"],
        input=payload, capture_output=True, check=True).stdout.decode() for payload in payloads)
    assert 'strings: "sixty"' in text and "last_batch:" in text


def test_a_terminal_gets_a_status_line(me):
    target = me.start(workload("shares.c"))
    ours, theirs = pty.openpty()
    with subprocess.Popen([VIRTPROF, "record", "-p", str(target.pid)], stderr=theirs,
                          stdout=subprocess.DEVNULL, env={"TERM": "xterm"}) as recorder:
        os.close(theirs)
        shown = b""
        while b"Ctrl-C" not in shown:
            shown += os.read(ours, 4096)
        recorder.send_signal(signal.SIGINT)
    os.close(ours)
    assert b"1 process," in shown and b" samples" in shown


def test_a_killed_agent_leaves_all_but_the_last_seconds(me):
    target = me.start(workload("shares.c"))
    recorder = me.record("-p", target.pid)
    wait_until(lambda: os.path.exists(FILE) and
               len(streams.split_payloads(open(FILE, "rb").read())[0]) >= 2, "two batches are out")
    recorder.finish(signal.SIGKILL, status=-signal.SIGKILL)

    done = virtprof("report", FILE)
    assert "sixty" in done.stdout and "cut short" in done.stdout + done.stderr
    assert report_json(FILE)["duration_ns"] >= 1.9 * streams.SECOND
    let_run(0.05, target)


def test_samples_that_overflow_the_ring_are_counted(account):
    target = account.start(workload("stacks.c"), "deep", 600, 5)
    before = freeze(target)
    recorder = account.record("-p", target.pid, "-F", 4999)
    with stopped(helpers(recorder.pid)["worker"]):
        thaw(target)
        for _ in range(30):
            run("true")  # its small records fit in a ring that has no more room for samples
            let_run(0.01, target)
        let_run(0.4, target)  # a ring holds 400 samples of 10 KiB, and the target may fill two
        used = freeze(target)[target.pid] - before[target.pid]
    recorder.finish(signal.SIGINT)

    report = report_json(FILE)
    assert report["lost_by_cause"]["ring_full"] > 300
    assert_matches_cpu_time(report, used)
    assert "Lost" in recorder.stdout


@pytest.mark.parametrize("rate", [("-F", 999), ("-c", 50)])
def test_the_weights_of_an_event_add_up_to_the_kernels_count(me, rate):
    pages = 40000
    touch = (f"import mmap\nm = mmap.mmap(-1, {pages} * mmap.PAGESIZE)\n"
             "for at in range(0, len(m), mmap.PAGESIZE): m[at] = 1")
    me.record("-e", "page-faults", *rate, "--", "/usr/bin/python3", "-Sc", touch).finish()
    report = report_json(FILE)
    assert report["lost"] or report["events"] == pytest.approx(pages, rel=0.15)


def bpf_programs(pid):
    ids = set()
    for path in pathlib.Path(f"/proc/{helpers(pid)['worker']}/fdinfo").iterdir():
        with contextlib.suppress(OSError):  # it has closed a file meanwhile
            ids.update(re.findall(r"^prog_id:\s+(\d+)", path.read_text(), re.MULTILINE))
    return ids


@pytest.mark.root
def test_bpf_programs_outlive_a_change_of_rate(start):
    start(VIRTPROF, "collect", "--store", "store", "--listen", "unix:in")
    agent = start(AGENT, "stream", "--to", "unix:in", "-p", start(workload("shares.c")).pid,
                  "-F", 1999, "--max-overhead", 0.02)
    agent.wait_to_say("sampling ")
    loaded = bpf_programs(agent.pid)
    assert "lowered" not in agent.stderr
    agent.wait_to_say("lowered the rate")
    assert loaded and loaded <= bpf_programs(agent.pid)


def test_an_overhead_limit_lowers_the_rate_and_keeps_the_weights_right(me, start):
    collector = start(VIRTPROF, "collect", "--store", "store", "--listen", "unix:in")
    target = me.start(workload("shares.c"))
    before = freeze(target)[target.pid]
    agent = start(AGENT, "stream", "--to", "unix:in", "-p", target.pid, "-F", 1999, "--interval", 1,
                  "--max-overhead", 0.02)
    agent.wait_to_say("sampling ")
    thaw(target)
    agent.wait_to_say("lowered the rate")
    let_run(0.5, target)
    freeze(target)
    agent.finish(signal.SIGTERM)
    collector.finish(signal.SIGTERM)

    report = report_json("--store", "store")
    assert any("lowered the rate from 1999" in note["text"] for note in report["notes"])
    assert report["samplings"][0]["longest_period"] > 2 * report["samplings"][0]["shortest_period"]
    assert (report["used_ns"] + report["stolen_ns"]) / 1e9 == pytest.approx(
        cpu_seconds(target.pid) - before, rel=0.2)
