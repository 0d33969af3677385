"""Real services in each runtime: what a sample costs, how many stacks are whole and named,
and whether the top functions agree with each runtime's usual profiler. It needs root.

py-spy, rbspy and dotnet are used if on the PATH. VIRTPROF_RUNTIMES is not: set PATH to try other
versions.
"""

import collections
import contextlib
import glob
import json
import pathlib
import re
import shutil
import signal
import time

from support import dotnet, streams
from support.profiles import parse_folded
from support.programs import VIRTPROF, cpu_seconds, family, run
from support.workloads import SOURCES

from .measure import (ROUNDS, Profiler, Virtprof, available, interleaved, memory_of, print_costs,
                      print_table, profile_for, running, scratch_folder, spread)
from .services import (DOTNET, PYTHON, SECONDS, asp_net, copy_sources, express, gunicorn, jetty,
                       php_fpm, puma, redis_under_load)

RATE = 999
TYPESCRIPT = "/usr/share/nodejs/typescript/lib"
LANGUAGES = {streams.pb.FRAME_KIND_PYTHON, streams.pb.FRAME_KIND_JAVA,
             streams.pb.FRAME_KIND_JAVASCRIPT, streams.pb.FRAME_KIND_PHP,
             streams.pb.FRAME_KIND_RUBY, streams.pb.FRAME_KIND_DOTNET}
NUMPY = """import numpy
data = numpy.random.rand(300, 300)
while True:
    numpy.linalg.solve(data, numpy.sort(data)); numpy.percentile(data, 90); numpy.fft.fft2(data)
"""


class PySpy(Profiler):
    def __init__(self, *options):
        self.name, self.more = " ".join(("py-spy", *options)), options

    def command(self, pids, rate, file):
        return ["py-spy", "record", "-r", rate, "-p", pids, "-f", "raw", "-o", file, *self.more]

    def read(self, file, result):
        result.samples = sum(map(int, re.findall(r" (\d+)\n", file.read_text())))


class RbSpy(PySpy):
    def __init__(self, *options):
        self.name, self.more = " ".join(("rbspy", *options)), options

    def command(self, pids, rate, file):
        return ["rbspy", "record", "--silent", "-r", rate, "-p", pids, "-o", "collapsed", "-f",
                file, "--raw-file", "raw.gz", *self.more]


def record(*target):
    run("./agent", "record", "-F", RATE, "-o", "profile", *target)
    return [sample for sample in streams.read_samples("profile") if sample.frames]


def quality(samples):
    frames = [frame for sample in samples for frame in sample.frames
              if frame.frame_kind in LANGUAGES or frame.module == "[jit]"]
    named = sum(frame.name not in ("", "[unknown]") for frame in frames) / len(frames)
    return [len(samples), f"{1 - sum(sample.is_cut for sample in samples) / len(samples):.2%}",
            f"{named:.2%}"]


def shares(leaves):
    counts = collections.Counter(filter(None, leaves))
    return {name: number / counts.total() for name, number in counts.most_common()}


def short(name):
    return re.split(r"[.#]", re.sub(r"\(anonymous.*|^$", "(anonymous)", name))[-1].split(" in ")[-1]


def ours(samples, takes=lambda sample: True):
    """The shares of the innermost functions of the language."""
    return shares(next((short(frame.name) for frame in reversed(sample.frames)
                        if frame.frame_kind in LANGUAGES and frame.file), None)
                  for sample in samples if takes(sample))


def is_in_java(sample):
    """JFR's execution samples are of Java code only."""
    return sample.frames[-1].frame_kind == streams.pb.FRAME_KIND_JAVA


def of_jfr(file):
    said = run("jfr", "print", "--events", "jdk.ExecutionSample", "--stack-depth", 1, file).stdout
    return shares(map(short, re.findall(r"stackTrace = \[\n\s+([^(]+)", said)))


def of_cpu_prof(file):
    """It shows a builtin or a binding as a frame, which virtprof counts as its caller's time."""
    profile = json.loads(pathlib.Path(file).read_text())
    nodes = {node["id"]: node for node in profile["nodes"]}
    parents = {child: node for node in nodes.values() for child in node.get("children", ())}

    def leaf(node):
        while node and not node["callFrame"]["url"]:
            node = parents.get(node["id"])
        return node and short(node["callFrame"]["functionName"])

    return shares(leaf(nodes[number]) for number in profile["samples"])


def of_py_spy(pid):
    run("py-spy", "record", "-r", 199, "-d", SECONDS, "-p", pid, "-f", "raw", "-o", "spied")
    stacks = parse_folded(pathlib.Path("spied").read_text())
    return shares(stack[-1].split(" (")[0] for stack, n in stacks.items() for _ in range(n))


def of_rbspy(pid):
    """Its innermost frames that are in Ruby. It has no classes for them."""
    run(*RbSpy("--on-cpu").command(pid, 199, "spied"), "-d", SECONDS)
    stacks = parse_folded(pathlib.Path("spied").read_text())
    return shares(next((short(frame.split(" - ")[0]) for frame in reversed(stack)
                        if "[c function]" not in frame), None)
                  for stack, n in stacks.items() for _ in range(n))


def agreement(mine, theirs):
    """How many of their top ten are in our top twenty, and the greatest difference in those."""
    top = list(theirs)[:10]
    worst = max(top, key=lambda name: abs(theirs[name] - mine.get(name, 0)))
    return [f"{len(set(top) & set(list(mine)[:20]))} of {len(top)}",
            f"{worst}: {mine.get(worst, 0):.1%} and {theirs[worst]:.1%}"]


def jfr_flag(file):
    pathlib.Path("fine.jfc").write_text(
        '<configuration version="2.0"><event name="jdk.ExecutionSample"><setting name="enabled">'
        'true</setting><setting name="period">1 ms</setting></event></configuration>')
    return f"-XX:StartFlightRecording=settings=fine.jfc,filename={file}"


def java_rows():
    with jetty(jfr_flag("jetty.jfr") + f",delay={SECONDS}s") as server:
        samples = record("-p", server.pid, "-d", SECONDS)
        server.terminate()
        server.wait()
    yield ["Jetty", *quality(samples), "JFR",
           *agreement(ours(samples, is_in_java), of_jfr("jetty.jfr"))]
    for number in range(400):
        pathlib.Path(f"Copy{number}.java").write_text(
            (SOURCES / "Shop.java").read_text().replace("Shop", f"Copy{number}"))
    samples = record("--", "javac", "-J" + jfr_flag("javac.jfr"), "-encoding", "UTF-8", "-d", "out",
                     *glob.glob("Copy*.java"))
    yield ["javac", *quality(samples), "JFR",
           *agreement(ours(samples, is_in_java), of_jfr("javac.jfr"))]


def python_rows():
    for name, service in ("Flask", gunicorn()), ("NumPy", running(PYTHON, "-c", NUMPY)):
        with service as server:
            time.sleep(1)
            samples = record("-p", server.pid, "-d", SECONDS)
            spied = shutil.which("py-spy") and of_py_spy(samples[len(samples) // 2].pid)
            yield [name, *quality(samples), "py-spy",
                   *(agreement(ours(samples), spied) if spied else ["-", "-"])]


def node_rows():
    profiling = "--cpu-prof", "--cpu-prof-name=node.json"
    with express(*profiling) as server:
        samples = record("-p", server.pid, "-d", SECONDS)
        server.send_signal(signal.SIGUSR2)
        server.wait()
    yield ["Express", *quality(samples), "--cpu-prof",
           *agreement(ours(samples), of_cpu_prof("node.json"))]
    samples = record("--", "node", *profiling, f"{TYPESCRIPT}/tsc.js", "--noEmit", "--lib",
                     "esnext,dom", f"{TYPESCRIPT}/tsserverlibrary.d.ts")
    yield ["tsc", *quality(samples), "--cpu-prof",
           *agreement(ours(samples), of_cpu_prof("node.json"))]


def php_rows():
    for name, flags in (("Twig", ()), ("Twig, no opcache", ("-dopcache.enable=0",)),
                        ("Twig, JIT", ("-dopcache.jit=tracing", "-dopcache.jit_buffer_size=32M"))):
        with php_fpm(*flags) as server:
            yield [name, *quality(record("-p", server.pid, "-d", SECONDS)), "-", "-", "-"]


def ruby_rows():
    for name, flags in ("Sinatra", ()), ("Sinatra, YJIT", ("--yjit",)):
        with puma(*flags) as server:
            samples = record("-p", server.pid, "-d", SECONDS)
            spied = shutil.which("rbspy") and of_rbspy(server.pid)
            yield [name, *quality(samples), "rbspy",
                   *(agreement(ours(samples), spied) if spied else ["-", "-"])]


def dotnet_rows():
    with asp_net("DOTNET_PerfMapEnabled=3") as server:
        samples = record("-p", server.pid, "-d", SECONDS)
        different, compared = dotnet.compare_with_perf_map(server.pid)
    dotnet.remove_perf_map(server.pid)
    yield ["ASP.NET Core", *quality(samples), "perf map",
           f"{compared - len(different)} of all {compared} names", "-"]
    for number in range(400):
        pathlib.Path(f"Copy{number}.cs").write_text(
            (SOURCES / "Shop.cs").read_text().replace("Shop", f"Copy{number}"))
    samples = record("--", "env", *dotnet.SETTINGS, *dotnet.compiler(DOTNET), "-target:library",
                     *glob.glob("Copy*.cs"))
    yield ["csc", *quality(samples), "-", "-", "-"]


def warm_cost(pid):
    """Microseconds of the agent's CPU for a sample, once warm; and its peak memory."""
    def cpu():
        return sum(time.clock_gettime((~member << 3) | 2) for member in family(agent.pid))

    with running("./agent", "record", "-F", RATE, "-p", pid, "-o", "profile") as agent:
        time.sleep(SECONDS)
        began, before = time.time_ns(), cpu()
        time.sleep(SECONDS / 2)
        used, ended, memory = cpu() - before, time.time_ns(), memory_of(agent.pid)[1]
        agent.send_signal(signal.SIGINT)
        agent.wait()
    samples = streams.read_samples("profile")
    named = next((sample for sample in samples if any(frame.line for frame in sample.frames)), None)
    return (1e6 * used / sum(began <= sample.time < ended for sample in samples), memory / 1e6,
            named and (named.time - min(sample.time for sample in samples)) / 1e6)


def print_warm_costs(services):
    services = {"Redis": redis_under_load, **services}
    results = {}
    for name, service in services.items():
        with service() as server:
            results[name] = [warm_cost(server.pid) for _ in range(ROUNDS)]
    print_table(f"Once warm, {RATE} Hz", ["", "us a sample", "ratio", "peak MB", "ms to a name"], [
        [name, spread(cost for cost, _, _ in runs),
         spread(one[0] / base[0] for one, base in zip(runs, results["Redis"])),
         spread(memory for _, memory, _ in runs), spread(delay for _, _, delay in runs)]
        for name, runs in results.items()])


def print_cost_of_one_stream(services):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(service()) for service in services.values()]
        stack.enter_context(running(VIRTPROF, "collect", "--store", "store", "--listen", "unix:in"))
        agent = stack.enter_context(running("./agent", "stream", "--to", "unix:in",
                                            *(f"-p{server.pid}" for server in servers)))
        rows, cpu = [], 0
        for minute in 1, 2:
            time.sleep(60)
            before, cpu = cpu, sum(map(cpu_seconds, family(agent.pid)))
            rows.append([minute, f"{(cpu - before) / 60:.3%}",
                         *(f"{size / 1e6:.1f}" for size in memory_of(agent.pid))])
    print_table(f"One stream of {', '.join(services)}", ["minute", "of one core", "MB", "peak MB"],
                rows)


SERVICES = {"Jetty": jetty, "Flask": gunicorn, "Express": express, "Twig": php_fpm, "Sinatra": puma}
if DOTNET:
    SERVICES["ASP.NET Core"] = asp_net

with scratch_folder():
    copy_sources()
    print_table("Real programs", ["", "samples", "whole", "named", "against", "top ten in our top "
                                  "twenty", "greatest difference: ours and theirs"],
                [*java_rows(), *python_rows(), *node_rows(), *php_rows(), *ruby_rows(),
                 *(dotnet_rows() if DOTNET else ())])
    print_warm_costs(SERVICES)
    with gunicorn() as server:
        worker = int(pathlib.Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text())
        print_costs(f"Flask under gunicorn, {RATE} Hz, from start to exit", interleaved(
            available(Virtprof(), PySpy(), PySpy("--nonblocking"), PySpy("--native")),
            lambda profiler: profile_for(SECONDS, profiler, [worker], RATE)))
    with puma() as server:
        print_costs(f"Sinatra under Puma, {RATE} Hz, from start to exit", interleaved(
            available(Virtprof(), RbSpy(), RbSpy("--nonblocking")),
            lambda profiler: profile_for(SECONDS, profiler, [server.pid], RATE)))
    print_cost_of_one_stream(SERVICES)
