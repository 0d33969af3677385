"""What the host says of domains that wait for a CPU, against their vCPU threads' own schedstat."""

import contextlib
import json
import os
import pathlib
import shlex
import signal

import pytest

from support.programs import wait_until

from .virtd import Libvirtd

SECOND = 10**9
# The kernel adds up a running thread's time at each tick.
TICKS = SECOND // 20

# Its vCPUs outrank all else, and would leave the guests of another test a tenth of a CPU.
pytestmark = pytest.mark.alone


@pytest.fixture(scope="module")
def cpus():
    allowed = sorted(os.sched_getaffinity(0))
    if len(allowed) < 2:
        pytest.skip("needs two CPUs")
    return allowed[-1], allowed[0]


@pytest.fixture(scope="module")
def libvirtd():
    with Libvirtd() as daemon:
        yield daemon


@pytest.fixture(scope="module")
def domains(libvirtd, cpus):
    """Three that are busy and have no agent. Only the first two share a CPU."""
    shared, apart = cpus
    started = {name: libvirtd.define(name, devices="", cpu=cpu)
               for name, cpu in (("web-1", shared), ("batch-7", shared), ("bystander", apart))}
    for domain in started.values():
        domain.virsh("start")
    for domain in started.values():
        domain.wait_to_boot()
    for domain in started.values():
        domain.type("while :; do :; done &")
        outrank_other_work(*domain.vcpu_threads())
    return started


def outrank_other_work(tid):
    """Other work on this machine would be a neighbour too, and might rightly be the one named."""
    with contextlib.suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, tid, -12)
        autogroup = pathlib.Path(f"/proc/{tid}/autogroup")
        if autogroup.exists():
            autogroup.write_text("-12")


@contextlib.contextmanager
def paused(domain):
    domain.virsh("suspend")
    yield
    domain.virsh("resume")


def top(libvirtd, uri=None):
    """{domain: the other words of its line}, in the order shown."""
    page = libvirtd.run("top", "-c", uri or libvirtd.uri, "-I", "2s").stdout
    table = page[page.index("  Guest "):].split("\n\n")[0].splitlines()[1:]
    return {name: " ".join(rest) for name, *rest in map(str.split, table)}


def test_the_report_names_the_neighbour_and_agrees_with_schedstat(libvirtd, domains, cpus, start):
    victim = domains["web-1"]
    before_start = victim.schedstat()
    collector = start(libvirtd.virtprof, "collect", "--libvirt", libvirtd.uri, **libvirtd.options)
    collector.wait_to_say("following the domains")
    after_start = victim.schedstat()
    wait_until(lambda: victim.schedstat()[1] - after_start[1] > 4 * SECOND, "web-1 has waited")
    before_stop = victim.schedstat()
    collector.finish(signal.SIGTERM)
    after_stop = victim.schedstat()

    report = json.loads(libvirtd.run("report", "--format", "json").stdout)
    guests = {guest["name"]: guest for guest in report["guests"]}
    assert set(guests) == set(domains)
    for column, key in enumerate(("host_run_ns", "host_delay_ns")):
        least = before_stop[column] - after_start[column]
        most = after_stop[column] - before_start[column]
        assert least - TICKS <= guests["web-1"][key] <= most + TICKS, key

    causes = {finding["guest"]: finding["likely_cause"] or {} for finding in report["findings"]}
    assert causes["web-1"] == {"kind": "domain", "name": "batch-7", "cpus": [cpus[0]]}
    assert causes["batch-7"]["name"] == "web-1"
    assert causes.get("bystander", {}).get("kind") != "domain"

    text = libvirtd.run("report", "--guest", "web-1").stdout
    assert f"Most likely taken by batch-7, which shares CPU {cpus[0]}" in " ".join(text.split())
    assert "bystander" not in text


def test_top_ranks_domains_by_delay_with_no_collector(libvirtd, domains, cpus):
    shown = top(libvirtd)
    assert list(shown)[2] == "bystander"
    assert shown["web-1"].endswith(f"batch-7, which shares CPU {cpus[0]}")
    assert "web-1" not in shown["bystander"] and "batch-7" not in shown["bystander"]


def test_top_names_a_process_of_the_host(libvirtd, domains, cpus, start):
    hog = start("taskset", "-c", cpus[1], "sha256sum", "/dev/zero")
    outrank_other_work(hog.pid)
    assert "the host's process sha256sum" in top(libvirtd)["bystander"]


def test_a_paused_domain_is_neither_neighbour_nor_victim(libvirtd, domains):
    with paused(domains["batch-7"]):
        shown = top(libvirtd)
    assert shown["batch-7"] == "0.0% 0.0%"
    assert "batch-7" not in shown["web-1"]


def test_another_machines_domains_get_libvirts_figures_and_no_cause(libvirtd, domains):
    # The "ext" transport runs a command in place of ssh, here one that leads to our own daemon.
    settings = shlex.join(map("=".join, libvirtd.options["env"].items()))
    bridge = libvirtd.file("bridge", f"#!/bin/sh\nenv {settings} virt-ssh-helper {libvirtd.uri}\n")
    bridge.chmod(0o755)
    run, delay, cause = top(libvirtd, f"qemu+ext://far/session?command={bridge}")["web-1"].split()
    assert cause == "unknown"
    # A thread that never sleeps is always either running or waiting.
    assert float(delay[:-1]) > 30 and 75 < float(run[:-1]) + float(delay[:-1]) < 125


@pytest.fixture
def quota():
    """A function that holds a process to a quarter of a CPU, as <global_quota> would."""
    root = pathlib.Path("/sys/fs/cgroup")
    # With the highest weight, other work on this machine does not keep it from reaching the quota.
    settings = {"cpu.max": "25000 100000", "cpu.weight": "10000"}
    if (root / "cpu").exists():
        root, settings = root / "cpu", {"cpu.cfs_quota_us": "25000", "cpu.shares": "262144"}
    group = root / f"virtprof-test-qemu-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as failure:
        pytest.skip(f"cannot make a cgroup: {failure}")
    try:
        for file, value in settings.items():
            if not (group / file).exists():
                pytest.skip("new cgroups have no CPU controller")
            (group / file).write_text(value)
        yield lambda pid: (group / "cgroup.procs").write_text(str(pid))
    finally:
        wait_until(lambda: not (group / "cgroup.procs").read_text(), "the cgroup is empty")
        group.rmdir()


@pytest.mark.root
def test_a_domain_that_its_quota_holds_back_blames_no_other(libvirtd, domains, quota):
    quota(domains["bystander"].pid)
    try:
        assert top(libvirtd)["bystander"].endswith("its own CPU quota")
    finally:
        domains["bystander"].virsh("destroy")
