"""A storm of system calls, recorded by virtprof and by perf."""

import re

from support.profiles import report_json
from support.programs import run
from support.workloads import workload

from .measure import ROUNDS, cpu_of, interleaved, print_table, scratch_folder, spread

EVENT = "syscalls:sys_enter_getppid"
CALLS = 2_000_000
STORM = workload("syscalls.c"), CALLS // 4
# perf mounts tracefs, and leaves it so.
PERF = "unshare", "--mount", "perf"


class Tracer:
    def __init__(self, name, command=(), count=lambda: 0):
        self.name, self.command, self.count = name, command, count


def count_of_perf():
    said = run(*PERF, "report", "--stats", "-i", "out.data").stdout
    return int(re.search(r"SAMPLE events: +(\d+)", said)[1])


def measure(tracer):
    return cpu_of(*tracer.command, *STORM), tracer.count()


with scratch_folder():
    results = interleaved([
        Tracer("none"),
        Tracer("virtprof", ("./agent", "record", "-e", EVENT, "--"),
               lambda: report_json()["events"]),
        Tracer("perf record -g", (*PERF, "record", "-g", "-e", EVENT, "-o", "out.data", "--"),
               count_of_perf)], measure, ROUNDS)
    print_table(f"{CALLS:,} calls of getppid",
                ["", "CPU s, with the target's", "% of calls counted"],
                [[name, spread(cpu for cpu, _ in runs),
                  spread(100 * counted / CALLS for _, counted in runs)]
                 for name, runs in results.items()])
