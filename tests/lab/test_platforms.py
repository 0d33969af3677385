"""The probe in real guests."""

import json

import pytest

from support.captures import AZURE_TAG
from support.programs import virtprof

from .checks import assert_profiles, sysctl
from .guest import Guest


def probe(guest, arguments="", before="", **options):
    done = guest.run(f"{before} virtprof-agent probe --json {arguments}", **options)
    return json.loads(done.stdout)


def assert_has(verdict, **expected):
    assert {key: verdict[key] for key in expected} == expected


@pytest.fixture(scope="module")
def ec2_guest():
    """QEMU's own signature is blanked, as it would rightly win over the firmware's strings."""
    with Guest("x86_64", cpu="Skylake-Server,vendor=GenuineIntel,tcg-cpuid=off", smbios=[
            "type=1,manufacturer=Amazon EC2,product=c5.large,serial=ec2-serial-number,"
            "uuid=ec2e1916-9099-7caf-fd21-012345abcdef",
            "type=2,asset=i-0123456789abcdef0", "type=3,asset=private-tag"]) as guest:
        yield guest


def test_an_intel_guest_with_ec2s_firmware_is_told_which_size_to_take(ec2_guest):
    verdict = probe(ec2_guest)
    assert_has(verdict, hypervisor="nitro", cloud="aws", instance_type="c5.large", cpus=1,
               cpu_vendor="intel", advertised_counters=0, vpmu="absent", sampler="timer")
    assert "c5.9xlarge" in verdict["remedies"][0]
    assert "--instance-id i-0123456789abcdef0 " in verdict["remedies"][0]
    assert_profiles(ec2_guest, "timer")


def test_a_guests_capture_is_judged_alike_elsewhere_and_has_no_identifiers(ec2_guest):
    verdict = probe(ec2_guest, "--capture /shared/capture")
    capture = ec2_guest.shared / "capture"
    elsewhere = json.loads(virtprof("probe", "--json", "--from", capture).stdout)
    assert_has(elsewhere, **{key: verdict[key] for key in ("platform", "evidence", "sampler")})
    saved = "".join(file.read_text() for file in capture.rglob("*") if file.is_file())
    assert not [mark for mark in ("serial", "ec2e1916", "i-0123", "private-tag") if mark in saved]


def test_an_amd_guest_with_azures_firmware_takes_the_timer(boot):
    guest = boot("x86_64", cpu="EPYC,vendor=AuthenticAMD,tcg-cpuid=off", smbios=[
        "type=1,manufacturer=Microsoft Corporation,product=Virtual Machine",
        f"type=3,asset={AZURE_TAG}"])
    verdict = probe(guest)
    assert_has(verdict, hypervisor="hyperv", cloud="azure", cpu_vendor="amd", sampler="timer")
    assert "AMD guest" in verdict["reason"] and "Azure" in verdict["remedies"][0]
    assert_profiles(guest, "timer")


def test_an_emulated_guest_without_a_pmu_takes_the_timer(each_guest):
    assert_has(probe(each_guest, "--require hardware", status=3), hypervisor="qemu-tcg", cloud=None,
               cpus=2, vpmu="absent", sampler="timer")


def test_the_oldest_kernel_is_probed_alike(old_guest):
    verdict = probe(old_guest)
    assert_has(verdict, hypervisor="qemu-tcg", vpmu="absent", sampler="timer")
    assert verdict["kernel"].startswith("5.10.")


def test_a_working_pmu_is_measured(arm_pmu_guest):
    verdict = probe(arm_pmu_guest, "--events --require hardware")
    assert_has(verdict, cpu_vendor="arm", vpmu="working", sampler="hardware")
    pmu, = verdict["pmus"]
    assert_has(pmu, counters=7, precise_events=False, branch_records=False)
    assert pmu["instructions_counted"] == pytest.approx(2_000_000, rel=0.01)
    assert {"cycles", "instructions"} <= set(verdict["events"])
    # These open, and then count nothing.
    assert "stalled-cycles-frontend" not in verdict["events"]


def test_at_paranoid_3_an_ordinary_user_is_offered_ptrace_and_the_sysctl(x86_guest):
    verdict = probe(x86_guest, "--require timer", user=True, status=3)
    assert_has(verdict, vpmu="denied", sampler="none")
    assert "--sampler ptrace" in verdict["remedies"][1]
    assert "perf_event_paranoid is 3" in verdict["reason"]
    assert "sudo sysctl kernel.perf_event_paranoid=2" in verdict["remedies"][0]


@pytest.mark.parametrize("level, kernel_stacks, per_cpu", [(2, False, False), (1, True, False),
                                                           (0, True, True)])
def test_each_lower_level_allows_an_ordinary_user_more(x86_guest, level, kernel_stacks, per_cpu):
    with sysctl(x86_guest, "kernel.perf_event_paranoid", level):
        verdict = probe(x86_guest, "--require timer", user=True)
    assert_has(verdict["access"], user="user", kernel_stacks=kernel_stacks, bpf=False,
               per_cpu_events=per_cpu)


def test_hidden_kernel_addresses_are_noticed(x86_guest):
    assert probe(x86_guest)["access"]["kernel_names"]
    with sysctl(x86_guest, "kernel.kptr_restrict", 2):
        verdict = probe(x86_guest)
    assert not verdict["access"]["kernel_names"] and "kptr_restrict" in verdict["remedies"][-1]


def test_ptrace_scope_decides_which_processes_an_ordinary_user_can_profile(x86_guest):
    with x86_guest.start("echo running; exec sleep 1000", user=True) as target:
        target.wait_to_say("running")
        with sysctl(x86_guest, "kernel.yama.ptrace_scope", 0):
            probe(x86_guest, f"-p {target.pid} --require ptrace", user=True)
        with sysctl(x86_guest, "kernel.yama.ptrace_scope", 1):
            verdict = probe(x86_guest, f"-p {target.pid} --require ptrace", user=True, status=3)
        assert verdict["samplers"]["ptrace"]["works"]
        assert "ptrace_scope is 1" in verdict["processes"][0]["samplers"]["ptrace"]["obstacle"]
    with sysctl(x86_guest, "kernel.yama.ptrace_scope", 2):
        assert not probe(x86_guest, user=True)["samplers"]["ptrace"]["works"]


def test_seccomp_is_blamed_where_it_refuses_perf(each_guest):
    verdict = probe(each_guest, before=f"{each_guest.workload('refuse.c')} perf_event_open")
    assert_has(verdict, vpmu="denied", sampler="none")
    assert "seccomp" in verdict["reason"]
