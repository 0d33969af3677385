"""The memory of a stream of Java, Python and native processes that come and go, for MINUTES."""

import os
import shlex
import signal
import time

from support.profiles import report_json
from support.programs import VIRTPROF, family
from support.runtimes import installed
from support.workloads import workload

from .measure import memory_of, print_table, running, scratch_folder

MINUTES = int(os.environ.get("MINUTES", 2))
PAUSE = 10  # seconds between rounds


def descriptors_of(pid):
    return sum(len(os.listdir(f"/proc/{member}/fd")) for member in family(pid))


with scratch_folder(), running(VIRTPROF, "collect", "--store", "store", "--listen", "unix:in"):
    commands = [runtime.command("churn", seconds=0.3) for runtime in installed()
                if runtime.name in ("java", "python")] + [[workload("shares.c"), 0.02]] * 8
    one_round = "; ".join(shlex.join(map(str, command)) for command in commands)
    with running("./agent", "stream", "--to", "unix:in", "-F", 999, "--", "sh", "-c",
                 f"while :; do {one_round}; sleep {PAUSE}; done >/dev/null") as agent:
        rows = []
        for minute in range(1, MINUTES + 1):
            time.sleep(60)
            rows.append([minute, *(f"{size / 1e6:.1f}" for size in memory_of(agent.pid)),
                         descriptors_of(agent.pid)])
        agent.send_signal(signal.SIGTERM)
        agent.wait()
    print_table("stream, 999 Hz, processes that come and go",
                ["minute", "MB", "peak MB", "descriptors"], rows[:2] + rows[4::5])
    report = report_json("--store", "store", "--by", "process", "-n", "all")
    print(f"  {len(report['rows'])} processes, {report['samples']} samples, {report['lost']} lost, "
          f"{1 - report['truncated_share']:.2%} whole")
