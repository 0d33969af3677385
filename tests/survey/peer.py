"""Checks stacks against eu-stack's.

A process is stopped again and again. Each of its threads then leaves its CPU, which gives a sample
by the ordinary path, and stays as it is while eu-stack unwinds it.
"""

import collections
import contextlib
import os
import pathlib
import re
import signal
import time

from bench.measure import running
from support import streams
from support.programs import VIRTPROF, run, stopped, wait_until

PAGE = 4096  # addresses are compared within it, which loading does not change
GUESS = streams.pb.FRAME_KIND_GUESS

Stop = collections.namedtuple("Stop", "start end stacks failed")


def read(path):
    with contextlib.suppress(OSError):
        return pathlib.Path(path).read_text()
    return ""


def states_of(pid):
    return {read(path).rpartition(") ")[2][:1]
            for path in pathlib.Path(f"/proc/{pid}/task").glob("*/stat")}


def family_of(pid):
    children = (int(child) for path in pathlib.Path(f"/proc/{pid}/task").glob("*/children")
                for child in read(path).split())
    return [pid, *(member for child in children for member in family_of(child))]


def stop_one(root):
    """Returns what eu-stack says of some running process."""
    def find_running():
        return next((pid for pid in reversed(family_of(root)) if "R" in states_of(pid)), None)

    pid, start = wait_until(find_running, "the program runs"), time.time_ns()
    with stopped(pid):
        wait_until(lambda: states_of(pid) <= {"T", "Z", "X", ""}, "it has stopped")
        done = run("eu-stack", "-q", "-n", 0, "-p", pid, status=None,
                   env={**os.environ, "DEBUGINFOD_URLS": ""})
        end = time.time_ns()
    stacks = {int(tid): [int(pc, 16) for pc in re.findall(r"0x(\w+)", frames)]
              for tid, frames in re.findall(r"TID (\d+):\n((?:#.*\n)+)", done.stdout)}
    return Stop(start, end, stacks, set(map(int, re.findall(r"tid (\d+)", done.stderr))))


def user_frames(sample):
    """Innermost first."""
    return [frame for frame in reversed(sample.frames)
            if frame.kind != streams.pb.MODULE_KIND_KERNEL and frame.frame_kind != GUESS]


def is_at(frame, pc):
    return (pc - frame.address) % PAGE <= 1  # our callers are just before their return addresses


def judge(frames, is_cut, theirs, has_failed):
    if len(frames) == len(theirs) and all(map(is_at, frames, theirs)):
        return "same"
    if is_cut and len(frames) < len(theirs) and all(map(is_at, frames, theirs)):
        return "truncated"
    left = iter(frames)
    if all(any(is_at(frame, pc) for frame in left) for pc in theirs):
        return "longer"
    return "unchecked" if has_failed else "different"


def compare(root, stop_count):
    """{verdict: [(our frames, their addresses)]}, for each distinct stack."""
    stops = []
    with running(VIRTPROF, "record", "-p", root, "-e", "context-switches", "-c", 1,
                 "-o", "stops.vprof") as recorder:
        wait_until(lambda: any("perf_event" in read(f"/proc/{pid}/maps")
                               for pid in family_of(recorder.pid)), "it records")
        while len(stops) < stop_count:
            time.sleep(0.03)
            with contextlib.suppress(OSError):  # it has ended
                stops.append(stop_one(root))
        recorder.send_signal(signal.SIGINT)
        recorder.wait()

    verdicts, seen = collections.defaultdict(list), set()
    for sample in streams.read_samples("stops.vprof"):
        if not any(frame.name == "do_signal_stop" for frame in sample.frames):
            continue
        stop = next((stop for stop in stops if stop.start <= sample.time <= stop.end), None)
        theirs, frames = stop and stop.stacks.get(sample.tid), user_frames(sample)
        # A runtime's frames have no addresses to compare.
        if theirs and tuple(frames) not in seen and not any(frame.line for frame in frames):
            seen.add(tuple(frames))
            verdict = judge(frames, sample.is_cut, theirs, sample.tid in stop.failed)
            verdicts[verdict].append((frames, theirs))
    return verdicts
