"""Each rung of the ladder in real guests."""

import re
import signal

import pytest

from support.profiles import count, report_json, report_stacks, share_in, whole_share
from support.programs import virtprof

from .checks import assert_profiles, sysctl

KNOWN_SHARES = {"sixty": 0.6, "thirty": 0.3, "ten": 0.1}


def test_a_guest_without_a_pmu_is_profiled_by_the_timer(each_guest):
    assert_profiles(each_guest, "timer")


@pytest.mark.parametrize("user", [False, True])
def test_the_oldest_kernel_is_profiled_by_the_timer(old_guest, user):
    with sysctl(old_guest, "kernel.perf_event_paranoid", 2):
        assert_profiles(old_guest, "timer", user=user)


@pytest.mark.parametrize("name", ["x86_guest", "arm_guest", "old_guest"])
def test_at_paranoid_3_and_ptrace_scope_1_an_ordinary_user_can_profile_a_command(name, request):
    guest = request.getfixturevalue(name)
    with sysctl(guest, "kernel.yama.ptrace_scope", 1):
        assert_profiles(guest, "ptrace", user=True)


def test_with_perf_refused_by_seccomp_root_can_use_ptrace(x86_guest):
    assert_profiles(x86_guest, "ptrace", before=f"{x86_guest.workload('refuse.c')} perf_event_open")


def test_at_ptrace_scope_1_a_running_process_is_refused_with_the_remedy(x86_guest):
    with sysctl(x86_guest, "kernel.yama.ptrace_scope", 1), \
            x86_guest.start("sleep 1000", user=True) as target:
        done = x86_guest.run(f"virtprof-agent record --sampler ptrace -p {target.pid} -o ~/no",
                             user=True, status=1)
    assert "ptrace_scope is 1" in done.stderr and "ptrace -- COMMAND" in done.stderr


def test_ptrace_can_sample_every_process(x86_guest):
    with x86_guest.start(x86_guest.workload("shares.c")):
        done = x86_guest.run("virtprof-agent record --sampler ptrace --all -d 2 -F 99 -o /tmp/all")
    assert "cannot profile" not in done.stderr
    assert share_in(report_stacks(x86_guest.fetch("/tmp/all")), "sixty") > 0.3


@pytest.mark.parametrize("habit", ["polls", "churn"])
def test_on_arm64_too_the_target_of_ptrace_notices_nothing(arm_guest, habit):
    with arm_guest.start(f"{arm_guest.workload('fragile.c')} {habit}") as target:
        target.wait_to_say("started")
        arm_guest.run(f"virtprof-agent record --sampler ptrace -p {target.pid} -d 4 -o /tmp/x")
        assert target.returncode is None, target.stderr
        target.finish(signal.SIGTERM)
    assert report_json(arm_guest.fetch("/tmp/x"))["samples"] > 0


@pytest.mark.parametrize("kilobytes", [0, 24, 516])
def test_short_of_locked_memory_require_still_agrees_with_record(x86_guest, kilobytes):
    agent = "ulimit -l 0; virtprof-agent"
    with sysctl(x86_guest, "kernel.perf_event_paranoid", 2), \
            sysctl(x86_guest, "kernel.perf_event_mlock_kb", kilobytes):
        asked = x86_guest.run(f"{agent} probe --require timer", user=True, status=None)
        tried = x86_guest.run(f"{agent} record --sampler timer -o ~/x true", user=True, status=None)
    assert (asked.returncode, tried.returncode) in ((0, 0), (3, 1)), asked.stderr + tried.stderr
    assert tried.returncode == 0 or "locked memory" in tried.stderr


def test_hardware_sampling_of_three_processes_gives_their_known_shares(arm_pmu_guest):
    guest, program = arm_pmu_guest, arm_pmu_guest.workload("shares.c")
    with guest.start(program) as one, guest.start(program) as two, guest.start(program) as three:
        pids = [one.pid, two.pid, three.pid]
        guest.run(f"virtprof-agent record -p {','.join(map(str, pids))} -d 5 -o /tmp/three")
    file = guest.fetch("/tmp/three")
    assert (report_json(file)["sampler"], report_json(file)["event"]) == ("hardware", "cycles")
    everything = report_stacks(file)
    assert whole_share(everything) > 0.99
    for pid in pids:
        stacks = report_stacks(file, "--pid", pid)
        assert count(stacks) / count(everything) == pytest.approx(1 / 3, abs=0.03)
        for function, known in KNOWN_SHARES.items():
            assert share_in(stacks, function) == pytest.approx(known, abs=0.05)


def test_a_pmu_that_stops_delivering_moves_the_run_to_the_timer(arm_pmu_guest):
    guest, thief = arm_pmu_guest, arm_pmu_guest.workload("take_counters.c")
    program = guest.workload("shares.c")
    script = f"{program} 0.3; {thief} & exec {program}"
    with guest.start(f"virtprof-agent record -o /tmp/moved -d 5 -- sh -c '{script}'") as recorder:
        recorder.finish()
    assert "timer, because the hardware sampler stopped delivering" in recorder.stderr
    file = guest.fetch("/tmp/moved")
    assert report_json(file)["sampler"] == "mixed"
    assert re.search(r"\d\d:\d\d:\d\d.*moved to the timer", virtprof("report", file).stdout)
    assert count(report_stacks(file)) > 1000


def test_a_named_event_that_opens_but_is_dead_is_refused(arm_pmu_guest):
    done = arm_pmu_guest.run("virtprof-agent record -e stalled-cycles-frontend true", status=1)
    assert "counts nothing" in done.stderr


def test_turns_on_the_counters_are_counted_as_loss_and_not_as_a_slower_clock(arm_pmu_guest):
    """Fifteen events share seven counters. The loss is estimated from all the time that the CPU's
    event ran, so it is low if the target did not have all of that. The rest is unsampled."""
    guest = arm_pmu_guest
    script = f"{guest.workload('take_counters.c')} turns & {guest.workload('shares.c')} 2; kill $!"
    guest.run(f"virtprof-agent record -e cycles -o /tmp/turns -- sh -c '{script}'")
    report = report_json(guest.fetch("/tmp/turns"))
    assert 0.2 < report["lost_by_cause"]["multiplexed"] / report["samples"] < 1.15 * 8 / 7
    assert report["used_ns"] / report["samples"] == pytest.approx(1e6, rel=0.1)
    assert report["used_ns"] + report["lost"] * 1e6 + report["unsampled_ns"] == pytest.approx(
        2e9, rel=0.2)


def test_coarse_timers_are_not_taken_for_steal_time(boot):
    guest = boot("x86_64", append="highres=off")
    guest.run(f"virtprof-agent record -o /tmp/coarse {guest.workload('shares.c')} 2")
    assert report_json(guest.fetch("/tmp/coarse"))["stolen_ns"] is None


def test_all_accounts_for_processes_that_nobody_sees_end(x86_guest):
    recorder = x86_guest.start("exec virtprof-agent record --all -F 199 -o /tmp/all")
    recorder.wait_to_say("sampling ")
    x86_guest.run("for i in $(seq 100); do (/bin/true &); done;"
                  f" {x86_guest.workload('shares.c')} 2")
    recorder.finish(signal.SIGINT)
    assert report_json(x86_guest.fetch("/tmp/all"))["unsampled_share"] < 0.05
