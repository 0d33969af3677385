"""`stream` at its defaults, with 100 processes that keep every core busy. MINUTES sets how long."""

import contextlib
import os
import signal
import time

from support.profiles import report_json, report_stacks, share_in
from support.programs import VIRTPROF, cpu_seconds, family, run
from support.workloads import workload

from .measure import memory_of, print_table, running, scratch_folder

MINUTES = int(os.environ.get("MINUTES", 2))
PERL = 'while (1) { my %n; $n{int rand 5000}++ for 1 .. 20000; my @keys = sort keys %n }'

with scratch_folder(), contextlib.ExitStack() as stack:
    def start(*command):
        return stack.enter_context(running(*command))

    start(VIRTPROF, "collect", "--store", "store", "--listen", "unix:in")
    targets = [start(*command) for command in [(workload("shares.c"),), ("perl", "-e", PERL)] * 50]
    agent = start("./agent", "stream", "--to", "unix:in", *(f"-p{one.pid}" for one in targets))

    rows, cpu = [], 0
    for minute in range(1, MINUTES + 1):
        time.sleep(60)
        before, cpu = cpu, sum(map(cpu_seconds, family(agent.pid)))
        rows.append([minute, f"{(cpu - before) / 60:.3%}",
                     *(f"{size / 1e6:.1f}" for size in memory_of(agent.pid))])
    run("./agent", "record", "-p", agent.pid, "-F", 9999, "-d", 60, "-o", "itself", timeout=120)
    agent.send_signal(signal.SIGTERM)
    agent.wait()
    print_table("stream, 99 Hz, 100 busy processes; the first minute has the start-up",
                ["minute", "of one core", "MB", "peak MB"], rows[:2] + rows[9::10])
    report = report_json("--store", "store")
    print(f"  {report['samples']} samples, {report['lost']} lost, "
          f"{1 - report['truncated_share']:.2%} whole")
    print(f"  labels are {share_in(report_stacks('itself'), 'process_labels_refresh'):.1%} of a "
          "profile of the agent")
