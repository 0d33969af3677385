"""The choice of sampler and event, and what happens when one fails."""

import errno
import json
import os
import re

import pytest

from support.profiles import assert_matches_cpu_time, count, report_json, report_stacks, share_in
from support.programs import ROOT, VIRTPROF, run, virtprof
from support.workloads import workload

FILE = "virtprof.vprof"


@pytest.fixture(scope="module")
def here():
    return json.loads(virtprof("probe", "--json").stdout)


@pytest.fixture(autouse=True)
def perf_works(here, scratch):
    if not here["samplers"]["timer"]["works"]:
        pytest.skip("perf_event_open is refused here")


def elsewhere(**oddities):
    """The environment for tests/workloads/odd_perf.c."""
    return {**os.environ, "LD_PRELOAD": str(workload("odd_perf.c", "-shared", "-fPIC")),
            **{f"ODD_{name.upper()}": str(value) for name, value in oddities.items()}}


def record(*arguments, refusing=None, **options):
    wrapper = [workload("refuse.c"), refusing] if refusing else []
    return run(*wrapper, VIRTPROF, "record", *arguments, "--", workload("shares.c"), 0.1, **options)


def assert_profiled_by(sampler):
    assert report_json(FILE)["sampler"] == sampler
    stacks = report_stacks(FILE)
    assert share_in(stacks, "main") > 0.8 and count(stacks) > 50


@pytest.mark.parametrize("code", ["EBUSY", "EINVAL", "ENOSPC", "EIO"])
def test_hardware_that_fails_after_its_trial_gives_way_to_the_timer(code, here):
    if here["guest"] and here["cpu_vendor"] in ("amd", "hygon"):
        pytest.skip("an AMD guest starts with the timer")
    done = record(env=elsewhere(cycles=1, fail="cycles", errno=getattr(errno, code)))
    assert "timer, because the hardware sampler failed" in done.stderr
    assert_profiled_by("timer")


@pytest.mark.parametrize("fail", ["all", "attach"])
@pytest.mark.parametrize("code", ["EACCES", "ENOMEM", "EIO"])
def test_a_timer_that_fails_after_its_trial_ends_with_an_offer_of_ptrace(fail, code):
    done = record(env=elsewhere(fail=fail, errno=getattr(errno, code)), status=1)
    assert "record --sampler ptrace -- " in done.stderr and not os.listdir()


@pytest.mark.parametrize("code", ["EINVAL", "EMFILE", "ENODEV", "ENOENT", "ENOSYS"])
def test_any_error_from_perf_ends_with_an_offer_of_ptrace(code):
    done = record(refusing=f"perf_event_open={code}", status=1)
    assert "record --sampler ptrace -- " in done.stderr and not os.listdir()


@pytest.mark.parametrize("named", [("--sampler", "timer"), ("-e", "cpu-clock"), ("-e", "cycles"),
                                   ("--sampler", "hardware"), ("-e", "page-faults")])
def test_what_was_named_never_falls_back(named):
    assert "seccomp" in record(*named, refusing="perf_event_open", status=1).stderr
    record(*named, env=elsewhere(cycles=1, fail="all", errno=errno.EIO), status=1)
    record(*named, env=elsewhere(cycles=1, fail="attach", errno=errno.EIO), status=1)
    assert not os.listdir()


@pytest.mark.parametrize("refusing", ["chdir", "perf_event_open", "ptrace"])
@pytest.mark.parametrize("sampler", ["auto", "hardware", "timer", "ptrace"])
def test_require_is_met_exactly_when_that_sampler_works(sampler, refusing):
    asked = run(workload("refuse.c"), refusing, VIRTPROF, "probe", "--require", sampler,
                status=None)
    tried = record("--sampler", sampler, refusing=refusing, status=None)
    assert (asked.returncode, tried.returncode) in ((0, 0), (3, 1))


@pytest.mark.parametrize("call", ["bpf", "clone3", "getrandom", "memfd_create", "openat2",
                                  "pidfd_open", "process_vm_readv", "renameat2", "statx"])
def test_a_newer_system_call_is_done_without(call):
    record("--sampler", "timer", refusing=f"{call}=ENOSYS")
    assert_profiled_by("timer")


@pytest.mark.parametrize("version", [510, 400, 315, 310])
def test_newer_features_of_perf_are_done_without(version):
    record("--sampler", "timer", env=elsewhere(linux=version),
           refusing="bpf=ENOSYS,pidfd_open=ENOSYS,getrandom=ENOSYS")
    assert_profiled_by("timer")


def test_page_faults_are_sampled_at_a_period():
    virtprof("record", "-e", "page-faults", "-c", 37, "--", workload("faults.c"), 30000)
    report, stacks = report_json(FILE), report_stacks(FILE)
    assert report["event"] == "page-faults"
    assert report["samples"] + report["lost"] == pytest.approx(40000 / 37, rel=0.02)
    assert share_in(stacks, "fault_often") == pytest.approx(0.75, abs=0.03)


def test_page_faults_are_sampled_at_a_frequency():
    virtprof("record", "-e", "faults", "-F", 2000, "--", workload("faults.c"), 300000)
    stacks = report_stacks(FILE)
    assert share_in(stacks, "fault_often") > share_in(stacks, "fault_seldom") > 0
    assert report_json(FILE)["samples"] < 100000


def test_a_wrong_event_gets_suggestions():
    assert "page-faults" in record("-e", "pagefault", status=2).stderr


@pytest.mark.parametrize("guests", ["lent", "blind"])
def test_cycles_leave_guests_out_where_the_pmu_can(guests):
    record("--sampler", "hardware", env=elsewhere(cycles=1, guests=guests))
    assert_profiled_by("hardware")


@pytest.mark.parametrize("speed", [60, 150])
def test_cycles_weigh_what_they_took_although_the_clock_speed_has_changed(speed):
    run(VIRTPROF, "record", "--sampler", "hardware", "--", workload("shares.c"), 2.5,
        env=elsewhere(cycles=1, speed=speed))
    assert_matches_cpu_time(report_json(FILE), 2.5)
    assert report_json(FILE)["unsampled_ns"] == 0


def test_threads_start_where_a_unit_refuses_clone3_as_the_packaged_ones_do():
    for unit in (ROOT / "packaging/systemd").glob("*.service"):
        error = re.search(r"SystemCallErrorNumber=(\w+)", unit.read_text())[1]
        record("--sampler", "ptrace", refusing=f"clone3={error}")
        assert_profiled_by("ptrace")
