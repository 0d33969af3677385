"""The CPU time of `report` on a real recording of a million samples, beside `perf report`.

The workload has frame pointers, so that perf also has its stacks ready-made. SAMPLES sets the size.
"""

import os
import re
import shutil

from support.profiles import report_json, report_stacks
from support.programs import VIRTPROF, run, virtprof
from support.workloads import workload

from .measure import ROUNDS, cpu_of, print_table, scratch_folder, spread

SAMPLES = int(os.environ.get("SAMPLES", 1_000_000))
RATE = 19_997
VIEWS = ["--format=text", "--tree", "--callers=one", "--by=line", "--base=virtprof.vprof",
         "--format=json", "--format=folded", "--format=pprof", "--format=perf-script"]
PERF_VIEWS = ["--children -g none", "--no-children -g none", "--children -g graph"]


def row(name, samples, *command):
    seconds = [cpu_of(*command) for _ in range(ROUNDS)]
    return name, samples, spread(seconds), spread(1e6 * each / samples for each in seconds)


with scratch_folder():
    target = workload("many_stacks.c", "-g", "-fno-omit-frame-pointer"), SAMPLES / RATE
    virtprof("record", "--sampler", "timer", "-F", RATE, "--", *target, timeout=None)
    taken = report_json("--by", "guest")["samples"]
    rows = [row(f"virtprof report {view}", taken, VIRTPROF, "report", view) for view in VIEWS]

    if shutil.which("perf"):
        run("perf", "record", "-N", "-e", "cpu-clock", "-F", RATE, "-g", "-o", "data", "--",
            *target, timeout=None)
        perf_report = "perf", "report", "-i", "data", "--stdio", "--no-inline"
        taken = int(re.search(r"SAMPLE events: +(\d+)", run(*perf_report, "--stats").stdout)[1])
        rows += [row(f"perf report {view}", taken, *perf_report, *view.split())
                 for view in PERF_VIEWS]
    else:
        print("perf is left out: it is not installed")
    print_table(f"Reports on {len(report_stacks())} different stacks",
                ["", "samples", "CPU seconds", "us a sample"], rows)
