"""Reading back what `report` writes for other tools, and for terminals."""

import collections
import csv
import fcntl
import io
import os
import pty
import re
import struct
import subprocess
import termios

from .programs import PATIENCE, VIRTPROF, run, virtprof


def report_csv(*arguments):
    return list(csv.DictReader(io.StringIO(virtprof("report", *arguments, "--format=csv").stdout)))


def pprof(path, *options):
    """What Go's own reader makes of an export."""
    return run("go", "tool", "pprof", "-symbolize=none", *options, path).stdout


def pprof_totals(path):
    """{measure: the sum of its values}"""
    measures, body = re.search(r"^Samples:\n(.*?)\n(.*)^Locations", pprof(path, "-raw"),
                               re.M | re.S).groups()
    rows = [map(int, values.split()) for values in re.findall(r"^([\d ]+):", body, re.M)]
    return dict(zip(re.findall(r"(\S+)/", measures), map(sum, zip(*rows))))


# `frames` are (name, module), from the innermost out.
Entry = collections.namedtuple("Entry", "thread pid tid cpu time weight event frames")


def parse_perf_script(text):
    entries = []
    for block in filter(None, text.split("\n\n")):
        head, *frames = block.split("\n")
        thread, pid, tid, cpu, time, weight, event = re.fullmatch(
            r"([^#\s]\S*) (\d+)/(\d+) \[(\d+)\] (\d+\.\d{6}): (\d+) (\S+):", head).groups()
        entries.append(Entry(thread, int(pid), int(tid), int(cpu), time, int(weight), event,
                             [re.fullmatch(r"\t *[0-9a-f]+ (.+) \(([^() ]+)\)", frame).groups()
                              for frame in frames]))
    return entries


def report_on_terminal(*arguments, columns=80, status=0, **environment):
    """All that reaches a terminal of that width."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    process = subprocess.Popen([VIRTPROF, "report", *arguments], stdout=theirs, stderr=theirs,
                               env={"TERM": "xterm", "LANG": "C.UTF-8", **environment})
    os.close(theirs)
    shown = b""
    try:
        while more := os.read(ours, 65536):
            shown += more
    except OSError:  # how a pseudo-terminal tells of the end
        pass
    os.close(ours)
    assert process.wait(PATIENCE) == status, shown
    return shown.decode().replace("\r\n", "\n")
