"""Measures what --push adds to the CPU time of a collector on one core."""

import contextlib
import multiprocessing
import os
import pathlib
import shutil
import statistics
import tempfile
import time

from .collector import connect, make_replays, option_parser
from .store import show
from support.link import Collector
from support.programs import Background, cpu_seconds, family, wait_until
from support.receivers import Receiver


class Sink(Receiver):
    """Decoding each request would take far longer than making it."""

    def read(self, request, body):
        return []


@contextlib.contextmanager
def sink(protocol):
    """In a process of its own, so that it does not wait for the script that plays the agents."""
    def serve():
        with Sink(protocol) as server:
            theirs.send(server.destination)
            theirs.recv()

    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=serve, daemon=True)
    process.start()
    yield ours.recv()
    ours.send(None)
    process.join()


def start_collector(stack, name, options):
    def start(*command):
        return Background(command, pathlib.Path(name))

    collector = Collector(start, *options, store=f"{name}-store", socket_path=f"{name}-in",
                          prefix=("taskset", "--cpu-list", max(os.sched_getaffinity(0))))
    stack.callback(shutil.rmtree, collector.store)
    stack.callback(collector.stop)
    return collector


def cpu_time(collector):
    return sum(map(cpu_seconds, family(collector.background.pid)))


def has_delivered(collector):
    time.sleep(0.5)  # the answer lists every agent, which is work that pushing does not cause
    status = collector.status()
    return all(push.delivered_samples == status.health.stored_samples for push in status.pushes)


def measure(replays, agent_count, variants):
    """CPU seconds for a batch. The collectors run side by side, so noise slows them alike."""
    with contextlib.ExitStack() as stack:
        collectors = [start_collector(stack, *variant) for variant in variants.items()]
        agents = [(stack.enter_context(contextlib.closing(connect(collector, "", number))),
                   replays[number % len(replays)])
                  for number in range(agent_count) for collector in collectors]
        before, batch_count = list(map(cpu_time, collectors)), len(replays[0])
        for number in range(batch_count):
            for agent, frames in agents:
                agent.connection.sendall(frames[number])
            for agent, _ in agents:
                agent.wait_for(number + 1)
        wait_until(lambda: all(map(has_delivered, collectors)), "all is delivered")
        return [(cpu_time(collector) - used) / (agent_count * batch_count)
                for collector, used in zip(collectors, before)]


def main():
    parser = option_parser(__doc__, different=5, agents=50)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    with (tempfile.TemporaryDirectory(prefix="virtprof-bench-") as folder,
          sink("pyroscope") as pyroscope, sink("otlp") as otlp):
        os.chdir(folder)
        replays = make_replays(options)
        variants = {"alone": [], "pyroscope": ["--push", pyroscope], "otlp": ["--push", otlp]}
        rounds = [measure(replays, options.agents, variants) for _ in range(options.rounds)]

    show("CPU time for a batch, without --push",
         f"{statistics.median(alone for alone, *_ in rounds) * 1e3:.2f} ms")
    for which, name in enumerate(("pyroscope", "otlp"), 1):
        added = sorted(times[which] / times[0] - 1 for times in rounds)
        show(f"added by --push {name}, where the aim is under 25%",
             f"{statistics.median(added):.1%} ({added[0]:.1%} to {added[-1]:.1%})")


if __name__ == "__main__":
    main()
