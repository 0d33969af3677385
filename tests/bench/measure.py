"""What the benchmarks share: running each profiler under measurement, and printing the results."""

import contextlib
import dataclasses
import gzip
import json
import os
import pathlib
import re
import shutil
import signal
import statistics
import subprocess
import tempfile
import time

from support.profiles import report_json
from support.programs import AGENT, AS_NOBODY, family, run, wait_until
from support.workloads import workload

ROUNDS = int(os.environ.get("ROUNDS", 3))
BASELINE = os.environ.get("BASELINE")  # another build's agent, to take turns with this one
QUIET = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@contextlib.contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory(prefix="virtprof-bench-") as folder:
        os.chmod(folder, 0o777)
        os.chdir(folder)
        shutil.copy(AGENT, "agent")  # where any user can reach it
        yield


@contextlib.contextmanager
def running(*command, **options):
    """In our session: the kernel shares the CPU among sessions first, whatever their niceness."""
    process = subprocess.Popen([str(word) for word in command], preexec_fn=os.setpgrp,
                               **{**QUIET, **options})
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def redis_server(**options):
    with running("redis-server", "--port", 0, "--unixsocket", "redis", "--save", "",
                 **options) as server:
        wait_until(lambda: os.path.exists("redis"), "Redis listens")
        yield server
    os.remove("redis")


def memory_of(pid):
    """Bytes now and at the peak, with its helpers. What they share counts once, and a ring counts
    in full, also where the kernel's RSS omits it."""
    members, now, peak = family(pid), 0, 0
    for member in members:
        maps, status = (pathlib.Path(f"/proc/{member}/{name}").read_text()
                        for name in ("smaps", "status"))
        rings = sum(int(size) - int(resident) for size, resident in re.findall(
            r"\[perf_event\]\nSize: +(\d+) kB\n(?:.*\n)*?Rss: +(\d+) kB", maps))
        resident, most = (int(re.search(rf"{key}:\s+(\d+)", status)[1])
                          for key in ("VmRSS", "VmHWM"))
        own = sum(map(int, re.findall(r"\nPss: +(\d+)", maps))) if members[1:] else resident
        now += own + rings
        peak += own + rings + most - resident
    return 1024 * now, 1024 * peak


@dataclasses.dataclass
class Result:
    cpu: float = 0  # seconds, user and system, from start to exit
    memory: int = 0
    size: int = 0
    samples: int = 0
    lost: int = None
    whole: float = None


def cpu_to_the_end(process):
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in (0, -signal.SIGINT), f"{process.args}: {process.returncode}"
    return usage.ru_utime + usage.ru_stime


def cpu_of(*command):
    return cpu_to_the_end(subprocess.Popen([str(word) for word in command], **QUIET))


class Profiler:
    options = {}

    def why_not(self):
        return None if shutil.which(self.name.split()[0]) else "it is not installed"

    @contextlib.contextmanager
    def attached(self, pids, rate):
        """Gives a Result, which is filled when the block ends."""
        result, file = Result(), pathlib.Path("profile.gz")
        command = self.command(",".join(map(str, pids)), rate, file)
        with running(*command, **self.options) as process:
            yield result
            result.memory = memory_of(process.pid)[1]
            process.send_signal(signal.SIGINT)
            result.cpu = cpu_to_the_end(process)
        result.size = file.stat().st_size
        self.read(file, result)
        file.unlink()


class Nothing(Profiler):
    name = "none"

    def why_not(self):
        return None

    def attached(self, pids, rate):
        return contextlib.nullcontext(Result())


class Floor(Profiler):
    """The least that any profiler does: tests/workloads/baseline.c. Both kinds need root."""
    NAMES = {"timer": "a timer that records nothing", "reader": "a reader that only drains"}

    def __init__(self, kind):
        self.kind, self.name, self.program = kind, self.NAMES[kind], workload("baseline.c")

    def why_not(self):
        return os.geteuid() and "it needs root"

    def command(self, pids, rate, file):
        return [self.program, self.kind, pids, rate, file]

    def read(self, file, result):
        result.samples, result.size = int(file.read_text()), 0


class Virtprof(Profiler):
    def __init__(self, name="virtprof", *arguments, as_user=False, agent="./agent"):
        self.name, self.arguments, self.agent = name, arguments, agent
        self.options = AS_NOBODY if as_user and os.geteuid() == 0 else {}

    def why_not(self):
        return None if self.agent else "BASELINE names no agent"

    def command(self, pids, rate, file):
        return [self.agent, "record", "-p", pids, "-F", rate, "-o", file, *self.arguments]

    def read(self, file, result):
        report = report_json(file)
        result.samples, result.lost = report["samples"], report["lost"]
        result.whole = 1 - (report["truncated_share"] or 0)


EARLIER = Virtprof("the other build", agent=BASELINE)


class Perf(Profiler):
    """With `unwinds`, the cost of `perf script` is added: only then are there stacks and names."""

    def __init__(self, unwinds=True, *script_options):
        self.unwinds, self.script_options = unwinds, script_options
        self.name = " ".join(("perf", *script_options))

    def command(self, pids, rate, file):
        return ["perf", "record", "-N", "-e", "cpu-clock", "-F", rate, "--call-graph", "dwarf",
                "-p", pids, "-o", file]

    def read(self, file, result):
        if self.unwinds:
            result.cpu += cpu_of("perf", "script", *self.script_options, "-i", file)
        counts = run("perf", "report", "--stats", "-i", file).stdout
        result.samples = int(re.search(r"SAMPLE events: +(\d+)", counts)[1])


class Samply(Profiler):
    """It leaves names for its viewer to find."""
    name = "samply"

    def why_not(self):
        paranoid = int(pathlib.Path("/proc/sys/kernel/perf_event_paranoid").read_text())
        return super().why_not() or (paranoid > 1 and "it needs kernel.perf_event_paranoid=1")

    def command(self, pids, rate, file):
        return ["samply", "record", "--save-only", "-r", rate, "-p", pids, "-o", file]

    def read(self, file, result):
        threads = json.loads(gzip.decompress(file.read_bytes()))["threads"]
        result.samples = sum(thread["samples"]["length"] for thread in threads)


def available(*profilers):
    for profiler in profilers:
        if profiler.why_not():
            print(f"{profiler.name} is left out: {profiler.why_not()}")
    return [profiler for profiler in profilers if not profiler.why_not()]


def interleaved(profilers, measure, rounds=ROUNDS):
    """{name: [what measure(profiler) gave in each round]}"""
    results = {profiler.name: [] for profiler in profilers}
    for _ in range(rounds):
        for profiler in profilers:
            results[profiler.name].append(measure(profiler))
    return results


def profile_for(seconds, profiler, pids, rate):
    with profiler.attached(pids, rate) as result:
        time.sleep(seconds)
    return result


def spread(values, form=".3g"):
    """The median, and the range."""
    values = [value for value in values if value is not None]
    if not values:
        return "-"
    low, middle, high = (format(pick(values), form) for pick in (min, statistics.median, max))
    return middle if low == high else f"{middle} ({low}-{high})"


def print_table(title, header, rows):
    rows = [header, *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*rows)]
    print(f"\n{title}")
    for row in rows:
        print("  " + "  ".join(map(str.ljust, row, widths)).rstrip(), flush=True)


def print_costs(title, results):
    """`results` are from interleaved(). The ratio is to the first profiler, round by round."""
    def per_sample(result):
        return 1e6 * result.cpu / result.samples

    first = next(iter(results.values()))
    print_table(
        title,
        ["", "us a sample", "ratio", "bytes a sample", "peak MB", "samples", "lost", "whole"],
        [[name, spread(map(per_sample, runs)),
          spread(per_sample(one) / per_sample(base) for one, base in zip(runs, first)),
          spread((one.size / one.samples for one in runs), ".1f"),
          spread((one.memory / 1e6 for one in runs), ".1f"),
          spread((one.samples for one in runs), ".0f"), spread((one.lost for one in runs), ".0f"),
          spread((one.whole for one in runs), ".2%")] for name, runs in results.items()])
