"""What being profiled costs the target: for each context switch, and for each sample."""

import shutil
import statistics
import subprocess
import time

from support.workloads import workload

from .measure import (ROUNDS, Nothing, Perf, Samply, Virtprof, available, interleaved, print_table,
                      running, scratch_folder, spread)

AS_USER = Virtprof("virtprof, as a user", as_user=True)


def timings(source, work, profilers, rate):
    """Each is the median of several turns of the workload."""
    with running(shutil.copy(workload(source), "."), work, stdin=subprocess.PIPE,
                 stdout=subprocess.PIPE, bufsize=0, **AS_USER.options) as target:
        def turn():
            target.stdin.write(b"\n")
            return float(target.stdout.readline())

        def measure(profiler):
            children = open(f"/proc/{target.pid}/task/{target.pid}/children").read().split()
            with profiler.attached([target.pid, *children], rate):
                time.sleep(0.4)
                return statistics.median(turn() for _ in range(9))

        turn()
        return interleaved(profilers, measure, 3 * ROUNDS)


with scratch_folder():
    profilers = Nothing(), Virtprof(), AS_USER, Virtprof("--off-cpu", "--off-cpu"), Perf(False)
    results = timings("ping_pong.c", 20000, available(*profilers), 999)
    bases = results["none"]
    print_table("Two processes passing a byte back and forth, 999 Hz", ["", "time, against none"],
                [[name, spread((one / base for one, base in zip(runs, bases)), ".3f")]
                 for name, runs in results.items()])

    results = timings("steady.c", 4999, available(
        Virtprof(), AS_USER, Virtprof("--sampler ptrace", "--sampler", "ptrace"),
        Perf(unwinds=False), Samply()), 4999)
    print_table("A loop that watches the clock, 4,999 Hz", ["", "us that a sample stops it"],
                [[name, spread(1e6 * one for one in runs)] for name, runs in results.items()])
