"""Ten times the processes, threads, libraries, stacks or duration: how do time and memory grow?"""

import contextlib
import shutil
import time

from support.workloads import workload

from .measure import Virtprof, print_table, profile_for, running, scratch_folder

BASE = {"processes": 2, "threads": 1, "libraries": 0, "stacks": 1, "seconds": 3}
STEPS = {"processes": 30, "threads": 50, "libraries": 50, "stacks": 500, "seconds": 3}


def measure(processes, threads, libraries, stacks, seconds):
    paths = [shutil.copy(workload("wide.c", "-shared", "-fPIC", "-DLIBRARY"), f"./{number}.so")
             for number in range(libraries)]
    with contextlib.ExitStack() as stack:
        pids = [stack.enter_context(running(workload("wide.c"), threads, stacks, *paths)).pid
                for _ in range(processes)]
        time.sleep(1)
        return profile_for(seconds, Virtprof(), pids, 999)


with scratch_folder():
    rows = []
    for what, step in STEPS.items():
        small, large = (measure(**{**BASE, what: amount}) for amount in (step, 10 * step))
        rows.append([f"{step} to {10 * step} {what}",
                     f"{1e3 * small.cpu:.0f} to {1e3 * large.cpu:.0f}",
                     f"{large.cpu / small.cpu:.1f}",
                     f"{small.memory / 1e6:.1f} to {large.memory / 1e6:.1f}",
                     f"{large.memory / small.memory:.1f}", large.lost, f"{large.whole:.2%}"])
    print_table("Ten times the work, 999 Hz",
                ["", "CPU ms", "ratio", "peak MB", "ratio", "lost", "whole"], rows)
