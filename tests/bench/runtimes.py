"""Real Java, Python and Node.js services: what a sample costs, how many stacks are whole and named,
and whether the top functions agree with each runtime's usual profiler. It needs root.

py-spy is used if it is on the PATH. VIRTPROF_RUNTIMES is not: set PATH to try other versions.
"""

import collections
import contextlib
import glob
import json
import os
import pathlib
import re
import shutil
import signal
import socket
import time

from support import streams
from support.profiles import parse_folded
from support.programs import family, run, wait_until
from support.workloads import SOURCES

from .measure import (ROUNDS, Profiler, Virtprof, available, interleaved, memory_of, print_costs,
                      print_table, profile_for, redis_server, running, scratch_folder, spread)

RATE = 999
SECONDS = int(os.environ.get("DURATION", 6))
PYTHON = "/usr/bin/python3"
TYPESCRIPT = "/usr/share/nodejs/typescript/lib"
JETTY = ":".join([".", "/usr/share/java/servlet-api.jar", *(
    f"/usr/share/java/jetty9-{part}.jar" for part in ("server", "http", "io", "util"))])
LANGUAGES = {streams.pb.FRAME_KIND_PYTHON, streams.pb.FRAME_KIND_JAVA,
             streams.pb.FRAME_KIND_JAVASCRIPT}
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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serving(*command, warm_up=SECONDS, **options):
    """Under load. PORT in the command stands for its port."""
    port = free_port()
    with running(*(str(word).replace("PORT", str(port)) for word in command), **options) as server:
        wait_until(lambda: answers(port), "the server listens")
        with running("wrk", "-t1", "-c4", "-d1h", f"http://127.0.0.1:{port}/cart/7"):
            time.sleep(warm_up)
            yield server


def jetty(*flags):
    return serving("java", *flags, "-cp", JETTY, "Storefront", "PORT")


def express(*flags):
    return serving("node", *flags, "storefront.js", "PORT",
                   env={**os.environ, "NODE_PATH": "/usr/share/nodejs"})


def gunicorn():
    return serving(PYTHON, "-m", "gunicorn", "-b", "127.0.0.1:PORT", "storefront:app", warm_up=2)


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
    return re.sub(r"\(anonymous.*|^$", "(anonymous)", name).rsplit(".", 1)[-1]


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


def print_warm_costs():
    services = {"Redis": redis_under_load, "Jetty": jetty, "Flask": gunicorn, "Express": express}
    results = {}
    for name, service in services.items():
        with service() as server:
            results[name] = [warm_cost(server.pid) for _ in range(ROUNDS)]
    print_table(f"Once warm, {RATE} Hz", ["", "us a sample", "ratio", "peak MB", "ms to a name"], [
        [name, spread(cost for cost, _, _ in runs),
         spread(one[0] / base[0] for one, base in zip(runs, results["Redis"])),
         spread(memory for _, memory, _ in runs), spread(delay for _, _, delay in runs)]
        for name, runs in results.items()])


@contextlib.contextmanager
def redis_under_load():
    with redis_server() as server, running("redis-benchmark", "-s", "redis", "-l", "-c", 4, "-q"):
        yield server


with scratch_folder():
    for source in SOURCES.glob("[Ss]torefront.*"):
        shutil.copy(source, ".")
    run("javac", "-cp", JETTY, "Storefront.java")
    print_table("Real programs", ["", "samples", "whole", "named", "against", "top ten in our top "
                                  "twenty", "greatest difference: ours and theirs"],
                [*java_rows(), *python_rows(), *node_rows()])
    print_warm_costs()
    with gunicorn() as server:
        worker = int(pathlib.Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text())
        print_costs(f"Flask under gunicorn, {RATE} Hz, from start to exit", interleaved(
            available(Virtprof(), PySpy(), PySpy("--nonblocking"), PySpy("--native")),
            lambda profiler: profile_for(SECONDS, profiler, [worker], RATE)))
