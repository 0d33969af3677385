"""How many stacks of real programs are complete, and whether they are right.

It fails if a program falls short of the aim, or a stack contradicts eu-stack's.
"""

import collections
import functools
import os
import pathlib
import re
import struct
import sys

from bench.measure import scratch_folder
from support import streams
from support.programs import run, virtprof

from . import peer
from .programs import PROGRAMS, make_inputs

AIM = 0.995
INDEX_HEADER_SIZE = 12
MOST_DISASSEMBLED = 1 << 20
SECONDS = float(os.environ.get("SECONDS_EACH", 2))
STOPS = int(os.environ.get("STOPS", 10))
VERDICTS = ("same", "longer", "truncated", "unchecked", "different")
ROW = "{:16}{:>8}{:>10}{:>9}{:>9}{:>8}" + "{:>11}" * len(VERDICTS)


def describe(frames):
    return " < ".join(f"{frame.name[:40] or os.path.basename(frame.module)}@{frame.address:x}"
                      for frame in frames)


@functools.cache
def listed_starts(path):
    """Functions of the file: by the linker's index of its unwind table, and by objdump's calls."""
    if not os.path.isfile(path):
        return set()
    content = pathlib.Path(path).read_bytes()
    code = run("objdump", "-d", path).stdout if len(content) < MOST_DISASSEMBLED else ""
    starts = {int(target, 16) for target in re.findall(r"\t(?:call|bl)\s+(?:0x)?([0-9a-f]+)", code)}
    for index in re.findall(r"GNU_EH_FRAME +(\w+) (\w+) \w+ (\w+)",
                            run("readelf", "-lW", path).stdout):
        offset, address, size = (int(number, 16) for number in index)
        pairs = content[offset + INDEX_HEADER_SIZE:offset + size]
        starts |= {address + start for start, _ in struct.iter_unpack("<ii", pairs)}
    return starts


def measure(samples):
    """The shares of complete and of guessed stacks, and of known and of named leaves."""
    leaves = [peer.user_frames(sample)[0] for sample in samples]
    # A depth of 0 is also that of a first instruction, as the table or the rest of it may show.
    starts = {(frame.module, frame.address - frame.depth)
              for sample in samples for frame in sample.frames if frame.depth}
    counts = (sum(not sample.is_cut for sample in samples),
              sum(any(frame.frame_kind == peer.GUESS for frame in sample.frames)
                  for sample in samples),
              sum(bool(leaf.name) or (leaf.module, leaf.address - leaf.depth) in starts
                  or leaf.address in listed_starts(leaf.module)
                  for leaf in leaves),
              sum(bool(leaf.name) for leaf in leaves))
    return [part / len(samples) for part in counts]


def survey(name):
    with PROGRAMS[name]() as pid:
        virtprof("record", "-p", pid, "-F", 2999, "-d", SECONDS, "-o", "survey.vprof")
        verdicts = peer.compare(pid, STOPS) if STOPS else {}
    samples = [sample for sample in streams.read_samples("survey.vprof")
               if sample.kind == streams.USED and peer.user_frames(sample)]
    complete, _, known, _ = shares = measure(samples)
    print(ROW.format(name, len(samples), *(f"{share:.2%}" for share in shares),
                     *(len(verdicts.get(verdict, ())) for verdict in VERDICTS)), flush=True)

    ends = collections.Counter(describe(peer.user_frames(sample)[-2:])
                               for sample in samples if sample.is_cut)
    for end, times in ends.most_common(3 if complete < AIM else 0):
        print(f"    {times} are truncated after {end}")
    for frames, theirs in verdicts.get("different", ()):
        print(f"    ours   {describe(frames)}\n    theirs {' < '.join(map(hex, theirs))}")
    return min(complete, known) >= AIM and not verdicts.get("different")


def main(names):
    if os.geteuid():
        sys.exit("The survey samples the kernel and runs servers as nobody: run it as root.")
    if unknown := [name for name in names if name not in PROGRAMS]:
        sys.exit(f"The survey has no {unknown[0]}. It has: {' '.join(PROGRAMS)}")
    print(ROW.format("", "samples", "complete", "guessed", "known", "named", *VERDICTS))
    with scratch_folder():
        make_inputs()
        short = [name for name in names or PROGRAMS if not survey(name)]
    if short:
        sys.exit(f"These fall short: {' '.join(short)}")


main(sys.argv[1:])
