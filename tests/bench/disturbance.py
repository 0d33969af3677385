"""What being profiled costs the target: for each context switch, and for each sample."""

import shutil
import statistics
import subprocess
import time

from support.workloads import workload

from .measure import (EARLIER, ROUNDS, Floor, Nothing, Perf, Samply, Virtprof, available,
                      interleaved, print_table, running, scratch_folder, spread)

AS_USER = Virtprof("virtprof, as a user", as_user=True)


def timings(source, work, profilers, rate, rounds):
    """Each is the median of a few turns. They are short, since a shared host's speed wanders."""
    with running(shutil.copy(workload(source), "."), work, stdin=subprocess.PIPE,
                 stdout=subprocess.PIPE, bufsize=0, **AS_USER.options) as target:
        def turn():
            target.stdin.write(b"\n")
            return float(target.stdout.readline())

        def measure(profiler):
            children = open(f"/proc/{target.pid}/task/{target.pid}/children").read().split()
            with profiler.attached([target.pid, *children], rate):
                time.sleep(0.25)
                return statistics.median(turn() for _ in range(3))

        turn()
        return interleaved(available(*profilers), measure, rounds)


def ratios(runs, bases):
    """A loop that had too little of a CPU answers with 0."""
    return spread((one / base for one, base in zip(runs, bases) if one and base), ".3f")


def measure_switches(profilers, rounds):
    results = timings("ping_pong.c", 10000, (Nothing(), *profilers), 999, rounds)
    # The host only ever slows a turn down, so the fastest vary least.
    fastest = {name: statistics.quantiles(runs, method="inclusive")[0]
               for name, runs in results.items()}
    print_table("Two processes passing a byte back and forth, 999 Hz",
                ["", "time, against none", "by lower quartiles"],
                [[name, ratios(runs, results["none"]), f"{fastest[name] / fastest['none']:.3f}"]
                 for name, runs in results.items()])


def measure_stops(profilers, rounds):
    results = timings("steady.c", 4999, profilers, 4999, rounds)
    first = next(iter(results.values()))
    print_table("A loop that watches the clock, 4,999 Hz",
                ["", "us that a sample stops it", "ratio"],
                [[name, spread(1e6 * one for one in runs), ratios(runs, first)]
                 for name, runs in results.items()])


with scratch_folder():
    # These differ little, so they take many rounds.
    measure_stops((Floor("timer"), Virtprof(), EARLIER, Floor("reader")), 7 * ROUNDS)
    measure_switches((Virtprof(), Floor("timer"), EARLIER), 10 * ROUNDS)
    measure_stops((Floor("timer"), AS_USER, Virtprof("--sampler ptrace", "--sampler", "ptrace"),
                   Perf(unwinds=False), Samply()), 2 * ROUNDS)
    measure_switches((AS_USER, Virtprof("--off-cpu", "--off-cpu"), Perf(False)), 2 * ROUNDS)
