"""Theft as the guest alone sees it, against the host's account of the vCPU thread.

The guest is emulated, so it has no steal clock. The thief is a process on its vCPU's core.
"""

import contextlib
import os
import pathlib
import re
import signal
import socket
import subprocess
import sys
import time

import pytest

from support.profiles import count, report_json, report_stacks
from support.programs import virtprof

from .guest import Guest

CORES = sorted(os.sched_getaffinity(0))
pytestmark = [pytest.mark.alone,
              pytest.mark.skipif(len(CORES) < 2, reason="needs a core besides the contended one")]


class Victim(Guest):
    """Its one vCPU has the last core, when no one else wants it. The rest of QEMU keeps off."""

    def __init__(self, monitor, *arguments, **options):
        super().__init__(*arguments, qemu=["-monitor", f"unix:{monitor},server,nowait"], **options)
        self.monitor = monitor
        for task in pathlib.Path(f"/proc/{self.process.pid}/task").iterdir():
            is_vcpu = "CPU" in (task / "comm").read_text()
            os.sched_setaffinity(int(task.name), CORES[-1:] if is_vcpu else CORES[:-1])
            if is_vcpu:
                os.sched_setscheduler(int(task.name), os.SCHED_IDLE, os.sched_param(0))
                self.schedstat = task / "schedstat"

    def clocks(self):
        """The vCPU's seconds on its core, and waiting for it."""
        return [int(word) / 1e9 for word in self.schedstat.read_text().split()[:2]]

    def spend(self, seconds):
        """Lets that much time pass, and returns how far the clocks advanced."""
        before = self.clocks()
        time.sleep(seconds)
        return [after - earlier for after, earlier in zip(self.clocks(), before)]

    def record(self, arguments, output="/work/recording", user=False):
        recorder = self.start(f"virtprof-agent record -o {output} {arguments}", user=user)
        recorder.wait_to_say("sampling ")
        return recorder

    def tell_monitor(self, command):
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.connect(str(self.monitor))
            monitor.sendall(f"{command}\n".encode())
            said = b""
            while said.count(b"(qemu)") < 2:
                said += monitor.recv(4096)


@pytest.fixture(scope="module")
def victim(tmp_path_factory):
    with Victim(tmp_path_factory.mktemp("victim") / "monitor") as guest:
        yield guest


# It works and rests by a schedule of its own. Plain busy loops would not do: QEMU's vCPU sleeps on
# a lock for an instant at each interrupt, and loses its core to them just when a tick is due.
THIEF = """
import random, sys, time
share = float(sys.argv[1])
while True:
    cycle = random.uniform(0.008, 0.024)
    until = time.monotonic() + share * cycle
    while time.monotonic() < until:
        pass
    time.sleep((1 - share) * cycle)
"""


@contextlib.contextmanager
def stealing(share):
    with subprocess.Popen([sys.executable, "-c", THIEF if share else "", str(share)],
                          preexec_fn=lambda: os.sched_setaffinity(0, CORES[-1:])) as thief:
        try:
            yield
        finally:
            thief.kill()


MOST_UNSEEN = 0.03


def taken_from_this_machine():
    """Seconds, on the cores that QEMU uses. The guest loses those too, unseen by schedstat."""
    return int(pathlib.Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def when_quiet(measure):
    """Repeats a measurement until this machine itself lost little during it."""
    for _ in range(3):
        began, taken = time.monotonic(), taken_from_this_machine()
        result = measure()
        if taken_from_this_machine() - taken <= MOST_UNSEEN * (time.monotonic() - began):
            return result
    pytest.skip("this machine's own hypervisor takes too much")


def between(began, ended):
    """Filters for a span of the host's time. The guest's is within half a second of it."""
    def stamp(moment):
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))

    return ["--since", stamp(began + 1.5), "--until", stamp(ended)]


# At 99 Hz, the 16 s that count give a standard error of at most 1.3 points.
@pytest.mark.parametrize("share, seconds", [(0, 6), (0.5, 18), (0.67, 18)])
def test_the_guest_alone_reports_the_share_that_was_taken(victim, share, seconds):
    def measure():
        with victim.start(victim.workload("shares.c")) as target:
            recorders = [victim.record(f"-p {target.pid} -F {rate}", f"/work/{rate}")
                         for rate in (99, 999)]
            with stealing(share):
                began = time.time()
                clocks, span = victim.spend(seconds), between(began, time.time() - 1)
            for recorder in recorders:
                recorder.finish(signal.SIGINT)
        return clocks, span

    (run, delay), span = when_quiet(measure)
    for rate in 99, 999:
        report = report_json(victim.fetch(f"/work/{rate}"), *span)
        print(f"{rate} Hz: {report['stolen_share']:.3f}, and the host {delay / (run + delay):.3f}")
        assert report["stolen_source"] == "ticks"
        assert -0.05 <= report["stolen_share"] - delay / (run + delay) <= 0.05 + MOST_UNSEEN


def test_the_oldest_kernel_has_the_filter_and_finds_steal_time(old_kernel, tmp_path):
    def measure():
        recorder = guest.record(f"-p {target.pid}")
        with stealing(0.5):
            clocks = guest.spend(5)
            recorder.finish(signal.SIGINT)
        return clocks

    with Victim(tmp_path / "monitor", "x86_64", kernel=old_kernel) as guest:
        assert "filtered by BPF" in guest.run("virtprof-agent probe").stdout
        with guest.start(guest.workload("shares.c")) as target:
            run, delay = when_quiet(measure)
        report = report_json(guest.fetch("/work/recording"))
    assert report["stolen_source"] == "ticks" and report["unsampled_ns"] == 0
    assert report["stolen_share"] == pytest.approx(delay / (run + delay), abs=0.1)


def test_steal_time_is_charged_to_the_function_that_suffered_it(victim):
    def measure():
        truth = {"first": [0, 0], "second": [0, 0]}
        with victim.start(victim.workload("alternate.c")) as target:
            recorder = victim.record(f"-p {target.pid}")
            for function, share in (("first", 0), ("second", 0.5)) * 2:
                before = victim.clocks()
                with stealing(share):
                    victim.spend(2.5)
                victim.run(f"kill -USR1 {target.pid}")
                truth[function] = [sum_ + after - earlier for sum_, after, earlier
                                   in zip(truth[function], victim.clocks(), before)]
            recorder.finish(signal.SIGINT)
        return truth

    truth = when_quiet(measure)
    stacks = report_stacks(victim.fetch("/work/recording"))
    for kind, is_stolen in enumerate((False, True)):
        weights = {name: count(stacks, lambda stack: name in stack and
                               (stack[-1] == "[stolen]") == is_stolen) for name in truth}
        total = truth["first"][kind] + truth["second"][kind]
        assert weights["second"] / sum(weights.values()) == pytest.approx(
            truth["second"][kind] / total, abs=0.05 + 2 * MOST_UNSEEN)

    finding = victim.run("virtprof-agent report /work/recording").stdout.split("\n\n")[0]
    assert re.match(r"lab lost \d+% of its CPU time to the host", finding)
    assert "Most affected: second" in finding
    assert virtprof("report", victim.fetch("/work/recording")).stdout.startswith(finding)


@pytest.mark.parametrize("source, arguments, is_busy", [
    ("shares.c", "0 8", True), ("waits.c", "", False)], ids=["overloaded", "mostly idle"])
def test_a_guest_that_nobody_robs_is_not_reported_as_robbed(victim, source, arguments, is_busy):
    with victim.start(f"{victim.workload(source)} {arguments}"):
        for _ in range(5):
            recorder = victim.record("--all -d 3")
            before = victim.clocks()[1] + taken_from_this_machine()
            recorder.finish()
            taken = victim.clocks()[1] + taken_from_this_machine() - before
            if taken < 0.1:  # the least that makes a finding
                break
        else:
            pytest.skip(f"this machine, or its own host, did rob it, at last of {taken:.2f} s")

    report = report_json(victim.fetch("/work/recording"))
    assert report["findings"] == []
    assert (report["waiting_ns"] > 3 * report["duration_ns"]) == is_busy


def test_without_ticks_or_a_steal_clock_the_answer_is_unknown(victim):
    victim.run(f"virtprof-agent record --sampler ptrace -o /work/recording -d 0.5 "
               f"{victim.workload('shares.c')}")
    assert report_json(victim.fetch("/work/recording"))["stolen_share"] is None
    assert "unknown" in victim.run("virtprof-agent report /work/recording").stdout


def test_throttling_by_a_quota_in_the_guest_is_kept_apart(victim):
    """The group outweighs the agent, for which it would otherwise truly wait."""
    group = "/sys/fs/cgroup/limited"
    victim.run(f"echo +cpu >/sys/fs/cgroup/cgroup.subtree_control && mkdir {group} && "
               f"echo 25000 100000 >{group}/cpu.max && echo 10000 >{group}/cpu.weight")
    with victim.start(f"echo $$ >{group}/cgroup.procs && exec {victim.workload('shares.c')}"):
        victim.record(f"--cgroup {group} -d 3").finish()

    report = report_json(victim.fetch("/work/recording"))
    ran = report["used_ns"] + report["stolen_ns"]
    assert report["throttled_ns"] == pytest.approx(report["duration_ns"] - ran, rel=0.15)
    assert report["waiting_ns"] < 0.2 * report["throttled_ns"]


def test_a_pause_is_noted_and_the_run_goes_on(victim):
    with victim.start(victim.workload("shares.c")) as target:
        recorder = victim.record(f"-p {target.pid}")
        victim.tell_monitor("stop")
        time.sleep(3.5)
        victim.tell_monitor("cont")
        recorder.wait_to_say("probed again")
        victim.spend(0.5)
        recorder.finish(signal.SIGINT)

    report = report_json(victim.fetch("/work/recording"))
    [note] = [note for note in report["notes"] if "pause" in note["text"]]
    assert report_json(victim.fetch("/work/recording"), "--since", note["time"])["samples"] > 100
    assert report["stolen_ns"] < 2e9
