"""For how long a sample of a real server is in the eBPF program, by the kernel's own statistics.

That includes writing the sample, so it is nearly all that virtprof adds to a timer's interrupt. It
needs root.
"""

import ctypes
import os
import platform
import re
import signal
import time

from support.profiles import report_json
from support.programs import helpers, run
from survey.programs import postgresql, redis

from .measure import (EARLIER, Virtprof, available, interleaved, print_table, running,
                      scratch_folder, spread)
from .services import copy_sources, express, gunicorn, jetty, puma

RATE, SECONDS = 2999, 1.5
SYS_BPF, BPF_ENABLE_STATS = {"x86_64": 321, "aarch64": 280}[platform.machine()], 32
SERVERS = {"Redis": redis, "PostgreSQL": postgresql, "Jetty": jetty, "Flask": gunicorn,
           "Express": express, "Sinatra": puma}


def enable_statistics():
    """Until this process ends."""
    if ctypes.CDLL(None, use_errno=True).syscall(SYS_BPF, BPF_ENABLE_STATS, bytes(4), 4) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def nanoseconds_in_programs(pid):
    """Of its busiest one. Other descriptors come and go meanwhile."""
    details = run("grep", "-rhs", "run_time_ns", f"/proc/{pid}/fdinfo", status=None).stdout
    return max(map(int, re.findall(r"run_time_ns:\s+(\d+)", details)))


def measure(profiler, pid):
    with running(*profiler.command(pid, RATE, "profile")) as agent:
        time.sleep(SECONDS)
        spent = nanoseconds_in_programs(helpers(agent.pid)["worker"])
        agent.send_signal(signal.SIGINT)
        agent.wait()
    report = report_json("profile")
    return (spent / 1e3 / report["samples"], 1 - (report["truncated_share"] or 0),
            report["guessed_share"] or 0, report["lost"])


def rows_of(name, profilers):
    with SERVERS[name]() as server:
        pid = getattr(server, "pid", server)
        results = interleaved(profilers, lambda profiler: measure(profiler, pid))
    first = next(iter(results.values()))
    for profiler, runs in results.items():
        times, whole, guessed, lost = zip(*runs)
        yield [name, profiler, spread(times),
               spread(one[0] / base[0] for one, base in zip(runs, first)), spread(whole, ".2%"),
               spread(guessed, ".2%"), sum(lost)]


with scratch_folder():
    enable_statistics()
    copy_sources()
    builds = available(Virtprof(), EARLIER)
    print_table(f"Servers under load, {RATE:,} Hz",
                ["", "", "us in eBPF", "ratio", "whole", "guessed", "lost"],
                [row for name in SERVERS for row in rows_of(name, builds)])
