"""`probe --from`: verdicts on other machines' evidence."""

import json
import os
import pathlib

import pytest

from support.captures import (AZURE_TAG, DMI, HYPERV, KVM, SOURCES, XEN, arm, cpuid, ec2, firmware,
                              gce, hyperv, intel, release, write_capture)
from support.programs import virtprof

MACHINES = os.environ.get("VIRTPROF_MACHINES")
REAL = sorted(pathlib.Path(MACHINES).glob("*/expected.json")) if MACHINES else []

EIGHT_COUNTERS = {0xa: (0x07300805, 0, 0, 0x603)}
ALL_MASKED = {0xa: (0x07300401, 0x7f, 0, 0)}
SIX_AMD_COUNTERS = {0x80000001: (0, 0, 1 << 23, 0)}
ROOT_PARTITION = {0x40000003: (0, 1 << 12, 0, 0)}
QEMU = firmware("QEMU", "Standard PC (Q35 + ICH9, 2009)")

# The evidence, a part of the verdict, and words that the remedies must have (None: no remedy).
PLATFORMS = {
    "nitro": (intel(KVM) | ec2("c5.large"),
              dict(hypervisor="nitro", cloud="aws", instance_type="c5.large", poses_as=None,
                   advertised_counters=0, sampler="timer"), "(c5.9xlarge) or to c7i.large"),
    "nitro, large": (intel(KVM) | ec2("r5.8xlarge"), {}, "Value=r7i.8xlarge"),
    "nitro, of an odd size": (intel(KVM) | ec2("c4.10xlarge"), {}, "Value=c7i.12xlarge"),
    "kvm host": (intel(leaves=EIGHT_COUNTERS) | {"sys/module/kvm_intel/refcnt": "4"},
                 dict(guest=False, sampler="timer"), None),
    "kvm host, idle": (intel(leaves=EIGHT_COUNTERS) | {"sys/module/kvm_intel/refcnt": "0"},
                       dict(sampler="hardware"), None),
    "nitro flex": (intel(KVM) | ec2("m7i-flex.large"), dict(sampler="timer"), "Value=m7i.large"),
    "nitro with counters": (intel(KVM, leaves=EIGHT_COUNTERS) | ec2("c7i.large"),
                            dict(advertised_counters=8, sampler="hardware"), None),
    "nitro on amd": (cpuid("AuthenticAMD", KVM) | ec2("m6a.large"),
                     dict(cpu_vendor="amd", advertised_counters=None), "m6a.24xlarge"),
    "graviton": (arm() | ec2("c7g.large") | {SOURCES + "armv8_pmuv3_0/type": "8"},
                 dict(hypervisor="nitro", cpu_vendor="arm", sampler="hardware"), None),
    "graviton metal": (arm() | ec2("c7g.metal"), dict(hypervisor="none", cloud="aws"), None),
    "ec2 metal": (intel(leaves=EIGHT_COUNTERS) | ec2("c7i.metal-24xl"),
                  dict(hypervisor="none", cloud="aws", guest=False, sampler="hardware"), None),
    "ec2 on xen": (intel(XEN) | firmware("Xen", "HVM domU", bios_version="4.11.amazon"),
                   dict(hypervisor="xen", cloud="aws"), "ENA and NVMe"),
    "kvm": (intel(KVM) | QEMU, dict(hypervisor="kvm", cloud=None), "<pmu state='on'/>"),
    "kvm as hyper-v": (intel(HYPERV, KVM) | QEMU, dict(hypervisor="kvm", poses_as="hyperv"),
                       "host-passthrough"),
    "kvm under any name": (intel("Whatever", KVM), dict(hypervisor="kvm"), "Firecracker"),
    "kvm that hides": (intel(bit=False) | QEMU | {
        "sys/devices/system/clocksource/clocksource0/available_clocksource": "kvm-clock tsc"},
        dict(hypervisor="kvm"), "host-passthrough"),
    "amd guest with counters": (cpuid("AuthenticAMD", KVM, leaves=SIX_AMD_COUNTERS),
                                dict(advertised_counters=6, sampler="timer"), None),
    "hygon guest": (cpuid("HygonGenuine", KVM, leaves=SIX_AMD_COUNTERS),
                    dict(cpu_vendor="hygon", sampler="timer"), None),
    "amd metal": (cpuid("AuthenticAMD", leaves=SIX_AMD_COUNTERS), dict(sampler="hardware"), None),
    "gce": (intel(KVM) | gce(), dict(hypervisor="kvm", cloud="gcp"),
            "--performance-monitoring-unit=standard"),
    "gce on arm": (arm() | gce(), dict(hypervisor="kvm", cloud="gcp"), "C4A"),
    "gce metal": (intel(leaves=EIGHT_COUNTERS) | gce("Google LLC"),
                  dict(hypervisor="none", cloud="gcp"), None),
    "hyper-v": (intel(HYPERV) | hyperv(), dict(hypervisor="hyperv", cloud=None, guest=True),
                "Set-VMProcessor"),
    "hyper-v root": (intel(HYPERV, leaves=ROOT_PARTITION | EIGHT_COUNTERS),
                     dict(hypervisor="hyperv", guest=False), None),
    "azure": (intel(HYPERV) | hyperv(AZURE_TAG), dict(hypervisor="hyperv", cloud="azure"),
              "Azure has no setting"),
    "azure on arm": (arm() | hyperv(AZURE_TAG), dict(hypervisor="hyperv", cloud="azure"), "Azure"),
    "wsl2": (intel(HYPERV) | release("5.15.167.4-microsoft-standard-WSL2"),
             dict(hypervisor="hyperv", container=None), "hardwarePerformanceCounters=true"),
    "wsl2 on arm": (arm() | release("6.6.36.3-microsoft-standard-WSL2"),
                    dict(hypervisor="hyperv"), "no setting"),
    "vmware": (intel("VMwareVMware", leaves=ALL_MASKED),
               dict(hypervisor="vmware", advertised_counters=4, sampler="timer"), "vpmc.enable"),
    "xen as hyper-v": (intel(HYPERV, XEN), dict(hypervisor="xen", poses_as="hyperv"), "vpmu=on"),
    "virtualbox": (intel("VBoxVBoxVBox"), dict(hypervisor="virtualbox"), "no virtual PMU"),
    "virtualbox as kvm": (intel(KVM) | firmware("innotek GmbH", "VirtualBox"),
                          dict(hypervisor="virtualbox", poses_as="kvm"), "no virtual PMU"),
    "parallels": (intel(" lrpepyh  vr"), dict(hypervisor="parallels"), "prlctl"),
    "bhyve": (intel("bhyve bhyve "), dict(hypervisor="bhyve"), "No setting"),
    "emulation": (intel("TCGTCGTCGTCG") | QEMU, dict(hypervisor="qemu-tcg"), "-accel kvm"),
    "unknown hypervisor": (intel("NeverHeardOf"), dict(hypervisor="other", guest=True), "No way"),
    "too little": (arm(), dict(hypervisor="other", guest=None), "No way"),
    "docker on nitro": (intel(KVM) | ec2("t3.micro") | {".dockerenv": ""},
                        dict(hypervisor="nitro", container="docker"), "m7i.large"),
    "kubernetes": (intel(KVM) | gce() | {"proc/1/cgroup": "0::/kubepods/burstable/pod1"},
                   dict(cloud="gcp", container="kubernetes"), "C4"),
    "kubernetes with cgroup v2": (
        intel(KVM) | gce() | {"proc/1/cgroup": "0::/", "dev/termination-log": ""},
        dict(container="kubernetes"), "C4"),
    "gvisor": (intel(KVM) | release("4.19.0-gvisor"),
               dict(hypervisor="kvm", container="gvisor", sampler="none"), "--runtime runc"),
}


def judge(folder):
    return json.loads(virtprof("probe", "--from", folder, "--json").stdout)


def part_of(verdict, keys):
    return {key: verdict[key] for key in keys}


@pytest.mark.skipif(not MACHINES, reason="VIRTPROF_MACHINES names no folder of captures")
@pytest.mark.parametrize("label", REAL or [None], ids=lambda label: label and label.parent.name)
def test_a_real_machine_gets_its_expected_verdict(label):
    assert label, f"{MACHINES} has no captures"
    expected, verdict = json.loads(label.read_text()), judge(label.parent)
    keys = expected.keys() & verdict.keys()
    assert "hypervisor" in keys and part_of(verdict, keys) == part_of(expected, keys)


@pytest.mark.parametrize("name", PLATFORMS)
def test_a_platform_is_named_with_its_evidence_and_remedy(name, tmp_path):
    files, expected, remedy = PLATFORMS[name]
    verdict = judge(write_capture(tmp_path, files))
    assert part_of(verdict, expected) == expected
    assert verdict["evidence"] and verdict["reason"] and verdict["vpmu"] == "untested"
    assert remedy in "".join(verdict["remedies"]) if remedy else not verdict["remedies"]


def test_the_text_gives_each_verdict_with_its_evidence(tmp_path):
    write_capture(tmp_path, intel(KVM) | ec2("c5.large") | release("6.1.0-9-cloud-amd64")
                  | {"sys/devices/system/cpu/online": "0-1\n"})
    text = virtprof("probe", "--from", tmp_path).stdout
    assert text.startswith("Platform  Nitro guest (c5.large), Intel, 2 vCPUs, Linux 6.1\n")
    assert 'sys_vendor is "Amazon EC2"' in text and "CPUID advertises no counters" in text
    assert "\nSampler   timer, because " in text


SPELLINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "blank lines and spaces": lambda text: "\n" + text.replace("\n", "  \n\n"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("name", ["nitro with counters", "azure on arm"])
def test_a_capture_that_passed_through_an_editor_is_judged_alike(name, spelling, tmp_path):
    files = PLATFORMS[name][0]
    edited = {path: SPELLINGS[spelling](text) for path, text in files.items()}
    assert (judge(write_capture(tmp_path / "edited", edited))
            == judge(write_capture(tmp_path / "plain", files)))


def test_of_several_cpus_the_first_is_judged(tmp_path):
    first = intel(KVM, leaves=EIGHT_COUNTERS)["cpuid.txt"].replace("CPU:", "CPU 0:")
    second = intel(KVM)["cpuid.txt"].replace("CPU:", "CPU 1:")
    assert judge(write_capture(tmp_path, {"cpuid.txt": first + second}))["advertised_counters"] == 8


@pytest.mark.parametrize("missing", PLATFORMS["nitro"][0])
def test_any_one_file_may_be_missing(missing, tmp_path):
    files = {path: text for path, text in PLATFORMS["nitro"][0].items() if path != missing}
    assert judge(write_capture(tmp_path, files))["hypervisor"] == "nitro"


def test_a_capture_is_judged_without_anything_of_this_machine(tmp_path):
    verdict = judge(write_capture(tmp_path, {DMI + "sys_vendor": "Amazon EC2\n"}))
    unknown = ("advertised_counters", "cpus", "kernel", "container", "access")
    assert part_of(verdict, unknown) == dict.fromkeys(unknown) and verdict["cpu_vendor"] == "other"
    assert set(verdict["settings"].values()) == {None}


def test_a_link_is_followed_only_within_the_capture(tmp_path):
    capture = write_capture(tmp_path / "capture", {"copy/sys_vendor": "QEMU", "sys/class/x": ""})
    (capture / "sys/class/dmi").mkdir()
    (capture / "sys/class/dmi/id").symlink_to("../../../copy")
    (capture / "proc").symlink_to("/proc")
    (capture / "sys/bus").symlink_to("/sys/bus")
    (tmp_path / "alias").symlink_to(capture)
    plain = write_capture(tmp_path / "plain", {DMI + "sys_vendor": "QEMU"})
    assert judge(tmp_path / "alias") == judge(plain)


@pytest.mark.parametrize("files, message", [
    ({}, "is no capture"),
    ({"notes.txt": "hello"}, "is no capture"),
    ({"cpuid.txt": ""}, "is no capture"),
    ({"cpuid.txt": 'CPU:\n   vendor_id = "GenuineIntel"\n'}, "cpuid -1 -r"),
    ({"cpuid.txt": "CPU:\r\n".encode("utf-16")}, "cpuid.txt: line 1 is not UTF-8"),
    ({DMI + "sys_vendor": "QEMU".encode("utf-16-le"), DMI + "bios_vendor": "x"}, "iconv"),
])
def test_a_folder_without_evidence_is_an_error(files, message, tmp_path):
    done = virtprof("probe", "--from", write_capture(tmp_path, files), status=1)
    assert message in done.stderr and not done.stdout


def test_strings_from_a_capture_stay_text(tmp_path):
    write_capture(tmp_path, ec2("c5.large; reboot") | {DMI + "sys_vendor": "VMware\x1b[2Jé",
                                                       DMI + "bios_vendor": "Amazon EC2"})
    assert "reboot" not in "".join(judge(tmp_path)["remedies"])
    write_capture(tmp_path, {DMI + "bios_vendor": "Phoenix"})
    assert r"VMware\x1b[2Jé" in virtprof("probe", "--from", tmp_path).stdout


def test_require_goes_by_what_a_capture_advertises(tmp_path):
    write_capture(tmp_path, PLATFORMS["nitro"][0])
    virtprof("probe", "--from", tmp_path, "--require", "timer")
    virtprof("probe", "--from", tmp_path, "--require", "hardware", status=3)


def test_no_command_takes_an_instances_gpus_away(tmp_path):
    write_capture(tmp_path, intel(KVM) | ec2("g4dn.12xlarge"))
    said = virtprof("probe", "--from", tmp_path).stdout
    assert "seventh generation" in " ".join(said.split()) and "aws ec2" not in said
