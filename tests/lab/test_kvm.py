"""Guests as their KVM host sees them, under Linux's own KVM."""

import contextlib
import json
import math
import re
import signal

import pytest

from support.profiles import count, report_json, report_stacks
from support.programs import virtprof

from . import parts
from .kvm_host import ARCH, KvmHost

SPIN = "while :; do :; done"
# With two listeners each, a third patches no code, which could crash the other emulated CPU.
HOLD_TRACEPOINTS = """cd /sys/kernel/tracing/instances; for name in a b; do
    mkdir $name; echo 0 >$name/tracing_on
    echo kvm_exit kvm_entry kvm_msr kvm_pio kvm_mmio sched_switch >$name/set_event
done"""
CPUIDS, CALLS = 12000, 8000

needs_virtprof = pytest.mark.skipif(parts.NATIVE != ARCH,
                                    reason="on arm64, virtprof is not built for the KVM host")


@pytest.fixture(scope="module")
def host():
    with KvmHost() as booted:
        booted.run(HOLD_TRACEPOINTS)
        yield booted


@pytest.fixture(scope="module")
def domains(host):
    """Both are on the host's second CPU."""
    started = [host.start_domain(name) for name in ("web-1", "batch-7")]
    return [domain.wait_to_boot() for domain in started]


@pytest.fixture
def web(domains):
    return domains[0]


@contextlib.contextmanager
def running(domain, command):
    pid = domain.run(f"({command}) >/tmp/log 2>&1 & echo $!").split()[0]
    try:
        yield
    finally:
        domain.run(f"kill {pid}; wait {pid}")


@contextlib.contextmanager
def collecting(host, store, options=""):
    collector = host.start(f"exec taskset 1 virtprof collect --store {store} {options} "
                           "--libvirt qemu:///system --listen vsock:7878")
    try:
        collector.wait_to_say("attached to web-1")
        yield collector
    finally:
        collector.finish(signal.SIGTERM)


def record(host, arguments, program="virtprof-agent"):
    done = host.run(f"rm -f it; taskset 1 {program} record -F 199 -o it {arguments}")
    return host.fetch("/work/it"), done.stderr


def ask_store(host, store, arguments):
    done = host.run(f"taskset 1 virtprof report --store {store} --format json {arguments}")
    return json.loads(done.stdout)


def test_the_probe_knows_kvm_and_its_steal_clock(web):
    found = json.loads(web.run("virtprof-agent probe --json"))
    assert (found["hypervisor"], found["steal_clock"], found["sampler"]) == ("kvm", True, "timer")


def test_a_tick_in_guest_mode_is_the_guests_and_a_vcpus_time_adds_up(host, domains):
    web, batch = domains
    with running(web, SPIN), running(batch, SPIN):
        path, _ = record(host, f"-p {web.pid} -d 4")
    stacks = report_stacks(path)
    assert count(stacks, lambda stack: stack[1:2] == ("[guest user]_[g]",)) > 0.5 * count(stacks)
    assert not count(stacks, lambda stack: stack[-1] == "ioctl")

    domain, = report_json(path)["domains"]
    assert domain.pop("name") == "web-1" and domain["guest_kernel_ns"] < domain["guest_user_ns"] / 2
    assert domain["waiting_ns"] == pytest.approx(2e9, rel=0.25) and domain["kvm_ns"]
    assert sum(domain.values()) + report_json(path)["stolen_ns"] == pytest.approx(4e9, rel=0.15)


def test_a_kernel_is_named_from_its_own_table_and_never_from_another_boots(host, domains):
    web, batch = domains
    own, other = web.copy_kallsyms(), batch.copy_kallsyms()
    if host.run(f"grep -hw _stext {own} {other} | uniq -d").stdout:  # one chance in 500
        host.run(f"sed -i s/^ffffffff./ffffffff7/ {other}")
    with running(web, "exec dd if=/dev/urandom of=/dev/null bs=64k"):
        path, _ = record(host, f"--domain 'web-*' --domain batch-7 --guest-kallsyms {own} -d 2")
        rows = report_json(path, "--domain", "web-1", "--by", "function")["rows"]
        assert any(row["function"].startswith("chacha_") and row["kind"] == "guest_kernel"
                   for row in rows[:6])

        path, said = record(host, f"--domain web-1 --exits --guest-kallsyms {other} -d 2")
    assert "of another boot" in said
    assert {stack[1] for stack in report_stacks(path) if stack[1].endswith("_[g]")} <= {
        "[guest kernel]_[g]", "[guest user]_[g]"}


def exits_by(path, keys, *filters):
    rows = report_json(path, "--exits", "--by", keys, *filters)["rows"]
    return {tuple(row[key] for key in keys.split(",")): row for row in rows}


def wait_for_the_agent(domain):
    """It connects long before it has loaded its programs."""
    domain.host.wait_until(lambda: "sampling " in domain.run("cat /tmp/log"),
                           "the guest is sampling")


@needs_virtprof
def test_known_exits_are_counted_each_under_its_function_as_the_agent_names_it(host, web):
    with collecting(host, "joined") as collector, running(
            web, "exec virtprof-agent stream --to serial --allow-control"):
        collector.wait_to_say("web-1 connected over serial")
        recorder = host.start("exec taskset 1 virtprof record --domain web-1 --exits -F 99 "
                              "--libvirt qemu:///system --store joined -o exits")
        recorder.wait_to_say("sampling ")
        wait_for_the_agent(web)
        web.run(f"exits {CPUIDS} {CALLS}; sleep 2")
        recorder.finish(signal.SIGINT)
    path = host.fetch("/work/exits")
    rows = exits_by(path, "reason,guest_process,function")
    assert rows["cpuid", "exits", "ask_cpuid"]["exits"] == pytest.approx(CPUIDS, rel=0.02)
    assert rows["hypercall", "exits", "call_hypervisor"]["exits"] == pytest.approx(CALLS, rel=0.02)
    assert rows["halt", None, "[halt]"]["exit_ns"] == 0
    assert [key[2] for key in rows if key[0] == "host interrupt"] == ["[interrupted]"]
    assert ("0x6e0 (TSC deadline)", "native_write_msr") in exits_by(path, "operand,function")
    assert set(exits_by(path, "domain,vcpu")) == {("web-1", "0")}

    text = virtprof("report", path, "--exits", "-n", "all").stdout
    assert re.search(r"for CPUID.* ask_cpuid of exits caused .*\nCPUID always exits", text)
    folded = report_stacks(path, "--exits")
    assert count(folded, lambda stack: stack[-1] == "ask_cpuid_[g]") == pytest.approx(
        rows["cpuid", "exits", "ask_cpuid"]["exit_ns"] / 1000, rel=0.02)


def test_a_guest_of_any_vmm_is_found_and_cannot_fill_the_table_with_its_addresses(host):
    host.run(f"cp {host.workload('small_vmm.c')} /work/firecracker")
    with host.start("exec taskset 2 ./firecracker --id lambda-9") as vmm:
        vmm.wait_to_say("ready")
        recorder = host.start("exec taskset 1 virtprof-agent record --domain lambda-9 --exits "
                              "-F 19 -o small")
        recorder.wait_to_say("sampling ")
        host.run(f"kill -STOP -{recorder.pid}; kill -USR1 {vmm.pid}")  # all between two drains
        vmm.wait_to_say("halted")
        host.run(f"kill -CONT -{recorder.pid}")
        recorder.finish(signal.SIGINT)
    rows = exits_by(host.fetch("/work/small"), "domain,reason,function")
    exits = {key[2]: row["exits"] for key, row in rows.items() if key[:2] == ("lambda-9", "cpuid")}
    assert sum(exits.values()) == 2048
    assert exits.pop("[too many addresses]") and 500 <= len(exits) <= 512


@needs_virtprof
def test_steal_time_over_vsock_agrees_with_the_hosts_scheduler_and_names_the_neighbour(
        host, domains):
    web, batch = domains
    with running(web, SPIN), running(batch, SPIN), collecting(host, "robbed") as collector:
        with running(web, "exec virtprof-agent stream --all --to vsock:7878 --interval 2s"):
            collector.wait_to_say("web-1 connected over vsock")
            wait_for_the_agent(web)
            host.run("sleep 3")  # so that the range lacks the first batch
            before = web.schedstat()
            since, until = host.run("date +%s; sleep 20; date +%s").stdout.split()
            ran, waited = (now - then for now, then in zip(web.schedstat(), before))
    report = ask_store(host, "robbed", f"--guest web-1 --since {since} --until {until}")
    guest, = report["guests"]
    truth = waited / (ran + waited)
    assert truth > 0.4 and guest["host_delay_share"] == pytest.approx(truth, abs=0.02)
    assert report["steal_clock_ns"] / guest["covered_ns"] == pytest.approx(truth, abs=0.02)

    report = ask_store(host, "robbed", "--guest web-1")
    print("by", report["samples"], "ticks", report["stolen_share"], "by the scheduler", truth)
    # Unlike the clocks, ticks are a sample. They also show what the KVM host itself lost.
    noise = 4 * math.sqrt(truth * (1 - truth) / report["samples"])
    assert report["samples"] > 100 and report["stolen_share"] > truth - noise
    assert report["findings"][0]["likely_cause"]["name"] == "batch-7"


@needs_virtprof
def test_the_collector_keeps_profiles_and_exits_of_domains_without_agents(host, web):
    def metrics():
        return host.run("taskset 1 busybox wget -qO- --header \"Authorization: Bearer "
                        "$(cat kept/web-token)\" http://127.0.0.1:8377/metrics").stdout

    with running(web, "exec exits 1000000000 0"), collecting(
            host, "kept", "--domain '*' --exits --web 8377"):
        host.wait_until(lambda: host.run("sleep 3") and re.search(
            r'guest_exits_per_second{guest="web-1",reason="cpuid"} \d{3}', metrics()),
            "the metrics have the exits")
        top = host.run("virtprof top --store kept --exits --by reason").stdout
    assert "cpuid" in top
    assert ask_store(host, "kept", "--guest web-1")["domains"][0]["guest_user_ns"]
    report = ask_store(host, "kept", "--exits --by guest,reason")
    assert (report["rows"][0]["guest"], report["rows"][0]["reason"]) == ("web-1", "cpuid")
    assert not report["may_lack_samples"] and report["exit_findings"][0]["kind"] == "cpuid"


@needs_virtprof
def test_a_collector_that_may_only_read_libvirt_still_measures_the_domains(host, web):
    host.run("chmod 700 /run/libvirt/libvirt-sock")
    collector = host.start("exec virtprof collect --store /tmp/read-only --libvirt qemu:///system",
                           user=True)
    collector.wait_to_say("following the domains")
    host.run("sleep 3")
    collector.finish(signal.SIGTERM)
    assert "going on read-only" in collector.stderr
    assert ask_store(host, "/tmp/read-only", "--guest web-1")["host_run_ns"] is not None


def test_what_is_missing_is_named_with_its_remedy(host, web, x86_guest):
    def refusal(guest, arguments, wrapper="", **options):
        return guest.run(f"{wrapper} virtprof-agent record -o /tmp/no {arguments}", status=1,
                         **options).stderr

    assert "virsh list" in refusal(host, "--domain nobody")
    assert "as root" in refusal(host, "--exits -- true", user=True)
    assert "modprobe kvm_intel" in refusal(x86_guest, "--exits --all")
    host.run("sed 's/^[0-9a-f]*/0/' /proc/kallsyms | head -n 3000 >zeros")
    assert "as root" in refusal(host, "--domain web-1 --guest-kallsyms zeros")


def test_the_programs_attach_to_arm64s_tracepoints(boot):
    guest = boot("arm64")
    guest.run("mount -t tracefs none /sys/kernel/tracing; "
              "virtprof-agent record --exits --all -F 19 -d 0.5 -o it")
    assert report_json(guest.fetch("/work/it"))["has_exits"]
