"""Samples and unsampled time add up to what the kernel counted, and no alarm is false."""

import os
import re
import shutil
import signal

import pytest

from support.link import batches
from support.profiles import count, report_json, report_stacks, samples_needed, share_in
from support.programs import AGENT, helpers, run, stopped, virtprof
from support.recordings import Account, freeze, let_run, thaw
from support.streams import MILLISECOND, SECOND, Run, read_batches
from support.workloads import workload

pytestmark = pytest.mark.usefixtures("scratch")

LOOP = "i=0; while [ $i -lt 3000 ]; do /bin/true; i=$((i + 1)); done; times"


def record_elusive(account, kind, seconds, *options, arguments=(), figure=0):
    """Gives one of the figures that it prints. The first is its CPU time."""
    shutil.copy(workload("elusive.c"), ".")
    said = account.record(*options, "--", "./elusive", kind, seconds, *arguments).finish().stdout
    return float(said.split()[figure])


def unsampled_rows(*source):
    return {row["function"]: row for row in report_json(*source, "--by", "function")["rows"]
            if row["module"] == "[unsampled]"}


def assert_adds_up_to(seconds):
    report = report_json()
    stolen = report["stolen_ns"] or report["steal_clock_ns"] or 0
    period = report["samplings"][0]["longest_period"]
    total = report["used_ns"] + report["unsampled_ns"] + report["lost"] * period
    noise = 4 * (seconds * 1e9 * period) ** 0.5
    assert total == pytest.approx(seconds * 1e9, abs=0.06e9 * seconds + stolen + noise)
    assert sum(row["share"] for row in report["rows"]) == pytest.approx(1, abs=0.001)
    assert (report["unsampled_ns"] > 0) == (report["unsampled_share"] > 0.05)


def test_a_loop_of_short_processes_is_all_accounted_for(account):
    said = account.record("--", "/bin/sh", "-c", LOOP).finish().stdout
    assert_adds_up_to(sum(map(float, re.findall(r"0m([\d.]+)s", said))))
    if not report_json()["user_only"]:
        assert not unsampled_rows()


def test_short_threads_are_sampled(account):
    assert_adds_up_to(record_elusive(account, "threads", 2, "-F", 333))  # none lives for a period
    assert share_in(report_stacks(), "live_briefly") > 0.5


def test_threads_that_cannot_be_sampled_stand_in_the_profile(start):
    record_elusive(Account(start, is_ordinary=True), "blinks", 3, "-F", 19)
    if report_json()["user_only"]:
        rows = unsampled_rows()
        assert rows["[unsampled: short-lived threads]"]["share"] > 0.2
        assert sum(row["share"] for row in rows.values()) == pytest.approx(
            report_json()["unsampled_share"], abs=0.001)
        text = virtprof("report").stdout
        assert "Unsampled" in text and "none lost" not in text and "idle" not in text


def test_a_target_that_ends_is_accounted_for_to_nearly_its_end(account):
    target = account.start(workload("elusive.c"), "blinks", 1.8)
    before = freeze(target)[target.pid]
    recorder = account.record("-p", target.pid)
    thaw(target)
    used = float(target.finish().stdout.split()[0]) - before
    recorder.finish()
    report = report_json()
    assert report["used_ns"] + report["unsampled_ns"] > 0.6e9 * used


def test_ptrace_weighs_rare_bursts_in_full(me):
    assert_adds_up_to(record_elusive(me, "bursts", 4, "--sampler", "ptrace", "-F", 99))
    assert report_json()["unsampled_share"] < 0.3 and share_in(report_stacks(), "work_for") > 0.6


@pytest.mark.parametrize("rate", [99, 999, 4999])
def test_a_light_load_raises_no_alarm(account, rate):
    record_elusive(account, "light", 2, "-F", rate)
    assert set(unsampled_rows()) <= {"[unsampled: system time]"}


def test_a_steady_load_has_no_unsampled_time(account):
    account.record("-p", account.start(workload("shares.c")).pid, "-d", 1.5).finish()
    assert report_json()["unsampled_share"] == 0


def test_a_child_that_ran_before_the_recording_is_not_counted_into_it(account):
    shutil.copy(workload("shares.c"), ".")
    shell = account.start("/bin/sh", "-c", "./shares 3; sleep 1000")
    child = int(run("sh", "-c", f"until pgrep -P {shell.pid}; do sleep 0.01; done").stdout)
    let_run(2, type("Child", (), {"pid": child}))
    recorder = account.record("-p", shell.pid)
    run("sh", "-c", f"until pgrep -P {shell.pid} sleep; do sleep 0.05; done")
    recorder.finish(signal.SIGINT)
    assert not unsampled_rows()


def test_system_time_that_a_user_may_not_sample_is_shown_as_that(account):
    account.record("--", "dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=400").finish()
    if report_json()["user_only"]:
        assert unsampled_rows()["[unsampled: system time]"]["share"] > 0.8
        assert share_in(report_stacks(), "[unsampled: system time]") > 0.8
    else:
        assert not unsampled_rows()


def test_counted_losses_are_not_unsampled_and_end_with_the_run(account):
    target = account.start(workload("stacks.c"), "deep", 600, 29)  # few such fill a ring
    # Each ring's loss by the end is an estimate, which supposes that the target kept to its CPU.
    os.sched_setaffinity(target.pid, {min(os.sched_getaffinity(0))})
    recorder = account.record("-p", target.pid, "-F", 4999, "-d", 1)
    with stopped(helpers(recorder.pid)["worker"]):
        let_run(0.1, target)
        recorder.wait_to_say("still waiting for the agent's worker")  # long past the run's end
    recorder.finish()
    report = report_json()
    assert 0 < report["lost"] < 4999 * 1.2 - report["samples"]
    assert report["unsampled_ns"] < 0.5 * SECOND


@pytest.mark.parametrize("sampler, rate", [("timer", 100), ("timer", 1000), ("ptrace", 100)])
def test_a_program_in_step_with_the_rate_has_its_true_shares(account, sampler, rate):
    """A sampler that kept in step would find all of the time in one half of the program's cycle.
    The phase drifts slowly, so these 300 samples are worth about 75 independent ones."""
    truth = record_elusive(account, "clocked", 300 / rate, "-F", rate, "--sampler", sampler,
                           arguments=[rate], figure=1)
    assert share_in(report_stacks(), "first_half") == pytest.approx(truth, abs=0.25)


def test_threads_that_switch_constantly_keep_their_shares(account):
    record_elusive(account, "switching", 2 if account.is_root else 6)  # root needs no windows
    stacks = report_stacks()
    three, one, alone = (count(stacks, lambda stack: stack[-1] == name)
                         for name in ("three_parts", "one_part", "compute"))
    # The samples of one window go together, so the windows are what counts.
    tolerance = 4 * 0.5 / min(three + one + alone, samples_needed(0.12)) ** 0.5
    assert three / (three + one) == pytest.approx(0.75, abs=tolerance)
    assert alone / (three + one + alone) == pytest.approx(0.5, abs=tolerance)


@pytest.mark.root
def test_an_agent_in_a_time_namespace_gets_its_samples():
    if run("unshare", "--time", "true", status=None).returncode:
        pytest.skip("this kernel has no time namespaces")
    for offset in 86400, -1:
        run("unshare", "--time", f"--monotonic={offset}", "--fork", AGENT, "record", "--",
            workload("shares.c"), 0.5)
        assert_adds_up_to(0.5)
        assert not unsampled_rows()


def test_a_name_that_starts_along_with_the_agent_is_found(account):
    shutil.copy(workload("shares.c"), f"early{os.getpid()}")
    for delay in range(0, 24, 4):
        recorder = account.start(AGENT, "record", "--name", f"early{os.getpid()}", "-d", 0.8)
        target = account.start("/bin/sh", "-c", f"sleep {delay / 1000}; exec ./early{os.getpid()}")
        recorder.finish()
        target.kill()
        assert report_json()["samples"] > 0


@pytest.mark.root
def test_stat_says_when_the_kernel_took_its_counters_away(scratch):
    shutil.copy(workload("shares.c"), "setgid")
    os.chown("setgid", 0, 65534)
    os.chmod("setgid", 0o2755)
    if os.statvfs(".").f_flag & os.ST_NOSUID:
        pytest.skip("the folder for temporary files is mounted nosuid")
    assert "set-group-ID" in virtprof("stat", "--", "sh", "-c", "./setgid 0.5; true").stderr
    assert "set-group-ID" not in virtprof("stat", "--", workload("shares.c"), 0.5).stderr


def test_a_range_inside_a_long_wait_has_just_its_part(account):
    target = account.start(shutil.which("sleep"), 1000)
    account.record("-p", target.pid, "--off-cpu", "-d", 3).finish()
    start = read_batches("virtprof.vprof")[0].start_wall_ns + 1600 * MILLISECOND
    report = report_json("--off-cpu", f"--since=@{start / 1e9:.3f}",
                         f"--until=@{start / 1e9 + 0.305:.3f}")
    assert report["blocked_ns"] == pytest.approx(305 * MILLISECOND, rel=0.05)


def made_up(*counted, hides_steal=False, steal=0):
    """Each batch has a second of samples, and so many seconds by the kernel's count."""
    made = Run(period=10 * MILLISECOND)
    for seconds in counted:
        made.add("main;work", 100, pid=100, process="app")
        made.batch.cpu_times.hides_steal = hides_steal
        made.batch.cpu_times.processes.add(pid=100, process_start=1, name=b"app",
                                           user_us=int(seconds * 1e6), sampled_us=10**6)
        if steal:
            made.batch.guest_clocks.busy_ns.append(SECOND)
            made.batch.guest_clocks.steal_ns.append(int(steal * SECOND))
        made.close_batch()
    return made.write("virtprof.vprof")


@pytest.mark.parametrize("counted, share", [([0.7, 1.3] * 20, 0), ([1.2], 0), ([2] * 4, 0.5),
                                            ([1.04] * 900, 0.04 / 1.04)])
def test_the_remainder_is_taken_over_the_whole_range(counted, share):
    made_up(*counted)
    virtprof("import", "virtprof.vprof", "--store", "store")
    for source in ["virtprof.vprof"], ["--store", "store"]:
        assert report_json(*source)["unsampled_share"] == pytest.approx(share, abs=1e-4)
        assert bool(unsampled_rows(*source)) == (share > 0.05)


def test_a_range_has_the_unsampled_time_of_its_own_batches():
    made_up(*[1] * 5, *[3] * 5)
    assert report_json("--until", "2025-03-01T14:30:05Z")["unsampled_share"] == 0
    assert report_json("--since", "2025-03-01T14:30:05Z")["unsampled_ns"] == 10 * SECOND


def test_steal_time_is_not_unsampled():
    assert report_json(made_up(*[2] * 4, steal=1))["unsampled_share"] == 0
    report = report_json(made_up(*[2] * 4, hides_steal=True))
    assert report["unsampled_share"] is None and "hypervisor" in report["notes"][0]["text"]


def test_the_share_is_null_where_it_cannot_be_known():
    assert report_json(made_up(2, 2), "--function", "work")["unsampled_share"] is None
    assert report_json(batches().write("old.vprof"))["unsampled_share"] is None


@pytest.mark.parametrize("samples, margin", [(100, 0.037), (100_000, 0.00106)])
def test_a_share_comes_with_its_margin(samples, margin):
    made = Run().add("rare", samples * 3 // 100).add("usual", samples * 97 // 100).write("a.vprof")
    assert report_json(made)["rows"][1]["margin"] == pytest.approx(margin, rel=0.02)
    assert ("+/-3.7" in virtprof("report", made).stdout) == (samples == 100)
    assert ("Margin" in virtprof("report", made).stdout) == (samples == 100)
