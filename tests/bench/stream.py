"""`stream` at its defaults, with 100 processes that keep every core busy. MINUTES sets how long."""

import contextlib
import os
import signal
import time

from support.profiles import report_json, report_stacks, share_in
from support.programs import VIRTPROF, cpu_seconds, family, run
from support.workloads import workload

from .measure import (EARLIER, Virtprof, available, memory_of, print_table, running,
                      scratch_folder)

MINUTES = int(os.environ.get("MINUTES", 2))
PERL = 'while (1) { my %n; $n{int rand 5000}++ for 1 .. 20000; my @keys = sort keys %n }'
PARTS = {"reading records": "ring_peek", "unwinding": "stack_walk", "batching": "batcher_add",
         "labels, within that": "process_labels_refresh", "names": "batcher_close",
         "CPU times": "worker_read_cpu_times", "waking": "ppoll"}

with scratch_folder(), contextlib.ExitStack() as stack:
    def start(*command):
        return stack.enter_context(running(*command))

    builds = available(Virtprof(), EARLIER)  # side by side, each with a collector
    for number in range(len(builds)):
        start(VIRTPROF, "collect", "--store", f"store{number}", "--listen", f"unix:in{number}")
    targets = [start(*command) for command in [(workload("shares.c"),), ("perl", "-e", PERL)] * 50]
    agents = {build.name: start(build.agent, "stream", "--to", f"unix:in{number}",
                                *(f"-p{one.pid}" for one in targets))
              for number, build in enumerate(builds)}
    agent = agents["virtprof"]

    rows, cpu = [], dict.fromkeys(agents, 0)
    for minute in range(1, MINUTES + 1):
        time.sleep(60)
        for name, one in agents.items():
            before, cpu[name] = cpu[name], sum(map(cpu_seconds, family(one.pid)))
            if minute <= 2 or minute % 10 == 0:
                rows.append([minute, name, f"{(cpu[name] - before) / 60:.3%}",
                             *(f"{size / 1e6:.1f}" for size in memory_of(one.pid))])
    print_table("stream, 99 Hz, 100 busy processes; the first minute has the start-up",
                ["minute", "", "of one core", "MB", "peak MB"], rows)
    run("./agent", "record", "-p", agent.pid, "-F", 9999, "-d", 30, "-o", "itself", timeout=120)
    agent.send_signal(signal.SIGTERM)
    agent.wait()
    report = report_json("--store", "store0")
    print(f"  {report['samples']} samples, {report['lost']} lost, "
          f"{1 - report['truncated_share']:.2%} whole")
    own = report_stacks("itself")
    print("  of a profile of the agent:",
          ", ".join(f"{part} {share_in(own, function):.0%}" for part, function in PARTS.items()))
