"""A host's view of its domains in reports and stores. tests/lab/test_kvm.py has the real KVM."""

import pytest

from support.profiles import report_json
from support.programs import virtprof
from support.streams import RUNNABLE, Frame, Run, pb

pytestmark = pytest.mark.usefixtures("scratch")

USER = Frame("[guest user]", "[guest user]", frame_kind=pb.FRAME_KIND_GUEST_USER)
HIDDEN = Frame("[protected guest]", "[guest]", frame_kind=pb.FRAME_KIND_GUEST)
VCPU = {"process": "qemu", "tid": 101, "labels": {"domain": "web-1", "vcpu": "0"}}


def in_kernel(*names):
    return ["ioctl", *(Frame(name, "[kvm]", frame_kind=pb.FRAME_KIND_KERNEL) for name in names)]


def test_a_vcpus_time_divides_into_its_parts_and_its_waits_are_no_off_cpu_profile():
    made = Run("host").add([USER], 500, **VCPU).add([HIDDEN], 7, **VCPU).add("emulate", 40, **VCPU)
    made.add(in_kernel("kvm_vcpu_ioctl"), 100, **VCPU).add("wait", 300, kind=RUNNABLE, **VCPU)
    made.add(in_kernel("kvm_vcpu_ioctl", "kvm_vcpu_halt", "ktime_get"), 60, **VCPU)
    made.add("read_disk", 20, process="qemu", labels={"domain": "web-1"}).write("virtprof.vprof")
    domain, = report_json()["domains"]
    assert domain.pop("name") == "web-1"
    assert {key: time // 10**6 for key, time in domain.items()} == {
        "guest_user_ns": 500, "guest_kernel_ns": 0, "guest_hidden_ns": 7, "kvm_ns": 100,
        "vmm_ns": 40, "halt_polling_ns": 60, "waiting_ns": 300, "other_threads_ns": 20}
    assert "no waits were recorded" in virtprof("report", "--off-cpu", status=1).stderr
    assert "--exits" in virtprof("report", "--exits", status=1).stderr


def test_a_domain_that_matches_nothing_is_told_of_beside_one_that_does():
    Run("host").add([USER], 5, **VCPU).write("virtprof.vprof")
    note, = report_json("--domain", "web-1", "--domain", "wbe-2")["notes"]
    assert note["text"] == "nothing in this report matches --domain 'wbe-2'"


def with_exits(reason, operand, count):
    made = Run("host", other_types=[
        pb.SampleType(event="vm-exits", unit=unit, period=1)
        for unit in (pb.UNIT_EVENTS, pb.UNIT_NANOSECONDS)]).add([USER], 100, **VCPU)
    attributes = {"reason": reason, **({"operand": operand} if operand else {})}
    for event, weight in (1, count), (2, 1000 * count):
        made.add([Frame("work", "shop", frame_kind=pb.FRAME_KIND_GUEST_USER)], event=event,
                 weight=weight, attributes=attributes, **VCPU)
    return made.write("virtprof.vprof")


@pytest.mark.parametrize("reason, operand, kind", [
    ("cpuid", None, "cpuid"), ("port I/O", "0x608 (ACPI timer)", "clock"),
    ("MMIO", "0xfed00000 (HPET)", "clock"), ("MSR write", "0x830 (IPI)", "timer-ipi"),
    ("port I/O", "0x1f7 (IDE)", "device"), ("page fault", None, "page-fault"),
    ("spinning", None, "spinning"), ("host interrupt", None, None)])
def test_each_storm_has_its_remedy(reason, operand, kind):
    with_exits(reason, operand, 50000)
    kinds = [found["kind"] for found in report_json("--exits")["exit_findings"]]
    assert kinds == ([kind] if kind else [])


def test_exits_are_the_same_in_a_store_and_never_part_of_cpu_time():
    virtprof("import", with_exits("cpuid", None, 900), "--store", "store")
    for source in ["virtprof.vprof"], ["--store", "store"]:
        report = report_json(*source, "--by", "reason")
        assert [(row["exits"], row["exit_ns"]) for row in report["rows"]] == [(900, 900000)]
        assert not report["exit_findings"] and report_json(*source)["used_ns"] == 10**8
        assert virtprof("report", *source, "--exits", "--format=folded").stdout == (
            "qemu;work_[g] 900\n")


def test_a_guests_time_counts_once_though_its_host_saw_it_too():
    for name in "web-1", "db-2":
        Run(name, sampler="host", architecture="").add(
            [USER], 400, process="qemu", pid=7, labels={"domain": name}).write(f"of-{name}")
    Run("web-1").add("serve", 390).write("agent")
    Run("host").add([USER], 400, **VCPU).write("on-host")
    files = ["of-web-1", "of-db-2", "agent"]

    def functions(*filters):
        return {(row["guest"], row["function"])
                for row in report_json(*files, "--by", "guest,function", *filters)["rows"]}

    assert functions() == {("web-1", "serve"), ("db-2", "[guest user]")}
    assert functions("on-host", "--domain", "web-1") == {("web-1", "[guest user]")}
