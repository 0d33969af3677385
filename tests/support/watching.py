"""Recording a process that runs already, for as long as a test needs rather than for a time."""

import signal

from .profiles import report_stacks
from .programs import VIRTPROF, cpu_seconds, wait_until


def let_run(pid, seconds=0.1):
    until = cpu_seconds(pid) + seconds
    wait_until(lambda: cpu_seconds(pid) >= until, f"process {pid} has run for {seconds} s")


class Watch:
    """Starts at once. `command` is how to run virtprof; `start` is the fixture."""

    def __init__(self, start, pid, command=(VIRTPROF,), **options):
        self.pid = pid
        self.recorder = start(*command, "record", "-p", pid, "-o", f"{pid}.vprof", **options)
        self.recorder.wait_to_say("sampling")

    def stacks(self):
        """Lets the process run a little more, and ends the recording."""
        let_run(self.pid)
        self.recorder.finish(signal.SIGINT)
        return report_stacks(f"{self.pid}.vprof", "--no-inline")
