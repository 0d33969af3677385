"""Measures a collector on one core, with many agents."""

import argparse
import contextlib
import itertools
import os
import pathlib
import re
import resource
import tempfile
import time

from .store import MINUTE_SAMPLES, cut_into_minutes, record, show
from support import streams
from support.link import Collector, Scripted, connect_tls
from support.programs import Background, cpu_seconds, virtprof

# A run belongs to its guest, so all agents can use one id, and send frames that are made once.
RUN_ID = bytes(16)


def replay(minutes, first, count):
    """The frames of a conversation that begins at the `first` of these minutes."""
    frames = []
    for minute in range(first, first + count):
        segment_start = len(frames) + 1
        for message in minutes[minute % len(minutes)]:
            message.run_id, message.conversation = RUN_ID, 1
            message.sequence = message.batch.number = len(frames) + 1
            message.batch.segment_start = segment_start
            frames.append(streams.frame(message))
    return frames


def connect(collector, token, number):
    place = connect_tls(collector.tls_address) if token else collector.socket_path
    agent = Scripted(place, streams.Run(f"guest-{number}", run_id=RUN_ID))
    assert agent.hello(token=token).HasField("greeting")
    return agent


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", pathlib.Path(f"/proc/{pid}/status").read_text())[1])


def measure(transport, replays, agent_count):
    def start(*command):
        return Background(command, pathlib.Path(transport))

    store, core = f"store-{transport}", max(os.sched_getaffinity(0))
    os.makedirs(store, exist_ok=True)
    token = virtprof("token", "--group", "all", "--store", store).stdout.strip()
    collector = Collector(start, "--listen", "tls:127.0.0.1:0", store=store,
                          prefix=("taskset", "--cpu-list", core))
    with contextlib.ExitStack() as stack:
        stack.callback(collector.stop)
        agents = [stack.enter_context(contextlib.closing(
            connect(collector, token if transport == "tls" else "", number)))
            for number in range(agent_count)]

        pid, batch_count = collector.background.pid, len(replays[0])
        cpu, began = cpu_seconds(pid), time.monotonic()
        for number in range(batch_count):
            for agent, frames in zip(agents, itertools.cycle(replays)):
                agent.connection.sendall(frames[number])
        for agent in agents:
            agent.wait_for(batch_count)
        cpu, clock = cpu_seconds(pid) - cpu, time.monotonic() - began

        status = collector.status()
        assert len(status.peers) == agent_count
        assert status.health.stored_batches == agent_count * batch_count
        samples = status.health.stored_samples
        show(f"{agent_count:,} agents over {transport}",
             f"{samples / clock:,.0f} samples a second, {samples / cpu:,.0f} a CPU second, "
             f"{peak_memory(pid) * 1024 / 1e6:.0f} MB at most")


def option_parser(description, different, agents):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--recording", type=os.path.abspath,
                        help="take the samples from this, and record none")
    parser.add_argument("--different", type=int, default=different,
                        help="record enough for so many different minutes (default: %(default)s)")
    parser.add_argument("--agents", type=int, default=agents)
    parser.add_argument("--minutes", type=int, default=3, help="that each agent sends (default: 3)")
    return parser


def make_replays(options):
    """One that begins at each of the different minutes."""
    recording = options.recording or record(pathlib.Path("source.vprof"),
                                            options.different * MINUTE_SAMPLES)
    minutes = cut_into_minutes(streams.read_samples(recording))
    assert minutes, f"a minute takes {MINUTE_SAMPLES} samples, and the recording has fewer"
    return [replay(minutes, first, options.minutes) for first in range(len(minutes))]


def main():
    options = option_parser(__doc__, different=20, agents=1000).parse_args()

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory(prefix="virtprof-bench-") as folder:
        os.chdir(folder)
        replays = make_replays(options)
        minute_size = sum(map(len, itertools.chain(*replays))) / len(replays) / options.minutes
        show("different minutes of real samples", len(replays))
        show("backlog for an hour of a busy 2-vCPU guest", f"{minute_size * 60 / 1e6:.1f} MB")
        for transport in ("unix", "tls"):
            measure(transport, replays, options.agents)


if __name__ == "__main__":
    main()
