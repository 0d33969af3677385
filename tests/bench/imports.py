"""The time that `import` takes for a million samples in each format, which should be under 2 s.

The samples are a real recording of perf's, and the other files are made from it. Folded stacks and
pprof come as their tools write them, in sums, and also with each sample on its own. SAMPLES sets
the size.
"""

import gzip
import os
import pathlib
import shutil
import time

from support.foreign import pprof_profile
from support.profiles import report_json, report_stacks
from support.programs import VIRTPROF, run, virtprof
from support.workloads import workload

from .measure import ROUNDS, cpu_of, print_table, scratch_folder, spread

SAMPLES = int(os.environ.get("SAMPLES", 1_000_000))
RATE = 19_997
GOAL = 2


def row(name, path):
    cpu, elapsed = [], []
    for _ in range(ROUNDS):
        shutil.rmtree("store", ignore_errors=True)
        began = time.monotonic()
        cpu.append(cpu_of(VIRTPROF, "import", path, "--store", "store"))
        elapsed.append(time.monotonic() - began)
    samples = report_json("--store", "store", "--by", "guest")["samples"]
    # A late tick weighs several periods, and in folded stacks that is several samples.
    assert samples in (taken, len(singles)), f"{name}: stored {samples} of {taken} samples"
    return (name, f"{os.path.getsize(path) / 2**20:.1f}", spread(cpu), spread(elapsed),
            "yes" if min(elapsed) * 1e6 / samples < GOAL else "NO")


with scratch_folder():
    run("perf", "record", "-N", "-e", "cpu-clock", "-F", RATE, "-g", "-o", "data", "--",
        workload("many_stacks.c", "-g", "-fno-omit-frame-pointer"), SAMPLES / RATE, timeout=None)
    run("sh", "-c", "perf script -i data --no-inline >text", timeout=None)
    for form in "vprof", "folded", "pprof":
        virtprof("report", "text", "--format", form, "-o", form)
    stacks = {";".join(stack): count for stack, count in report_stacks("vprof").items()}
    taken = int(run("grep", "-c", " cpu-clock:", "text").stdout)
    singles = [stack for stack, count in stacks.items() for _ in range(count)]
    pathlib.Path("single.folded").write_text("".join(f"{stack} 1\n" for stack in singles))
    pathlib.Path("single.pprof").write_bytes(gzip.compress(pprof_profile(
        ["samples/count", "cpu/nanoseconds"],
        [(stack.replace("+", "_"), [1, 10**9 // RATE]) for stack in singles]), 1))
    print_table(
        f"Importing {taken} samples of {len(stacks)} different stacks into SQLite",
        ["", "MiB", "CPU seconds", "elapsed", f"a million in under {GOAL} s"],
        [row("a recording", "vprof"), row("folded", "folded"),
         row("folded, a line for each", "single.folded"), row("pprof", "pprof"),
         row("pprof, an entry for each", "single.pprof"), row("perf script", "text"),
         row("perf.data, through perf", "data")])
