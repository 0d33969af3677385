"""The stream, written and read from virtprof.proto alone, with none of the programs' code.

    run = Run("web-1", labels={"role": "web"})
    run.add("main;parse;libc.so.6!memcpy", 60, process="nginx", pid=812)
    run.add("main;write;vfs_write_[k]", 40, process="nginx", pid=812).close_batch()
    run.write("web.vprof")
"""

import collections
import hashlib
import importlib
import itertools
import os
import pathlib
import shutil
import struct
import sys
import tempfile
import zlib

import zstandard

from .programs import BUILD, ROOT, run as run_program


def load_messages():
    sources = sorted((ROOT / "proto").glob("*.proto"))
    recipe = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    folder = BUILD / "python" / recipe.hexdigest()[:12]
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        unfinished = pathlib.Path(tempfile.mkdtemp(dir=folder.parent))
        run_program("protoc", f"--proto_path={ROOT}", f"--python_out={unfinished}", *sources)
        (unfinished / "proto" / "__init__.py").touch()
        unfinished.chmod(0o755)
        try:
            unfinished.rename(folder)
        except OSError:  # another run of the tests got there first
            shutil.rmtree(unfinished)
    sys.path.insert(0, str(folder))
    return importlib.import_module("proto.virtprof_pb2")


pb = load_messages()

USED, STOLEN, BLOCKED, RUNNABLE = pb.KIND_USED, pb.KIND_STOLEN, pb.KIND_BLOCKED, pb.KIND_RUNNABLE
MILLISECOND = 10**6
SECOND = 10**9
START = 1_740_839_400 * SECOND  # 2025-03-01T14:30:00Z

PREAMBLE_MARK, FRAME_MARK = b"VIRTPROF", b"\xf5VPF"
PREAMBLE_SIZE, HEADER_SIZE = 16, 20


def checksummed(header):
    return header + struct.pack("<I", zlib.crc32(header))


def preamble(version=1):
    return checksummed(PREAMBLE_MARK + struct.pack("<I", version))


def raw_frame(payload, unpacked_size):
    sizes = struct.pack("<III", len(payload), unpacked_size, zlib.crc32(payload))
    return checksummed(FRAME_MARK + sizes) + payload


def frame(message):
    """A Message, or any bytes in its place, as one frame."""
    packed = message if isinstance(message, bytes) else message.SerializeToString()
    return raw_frame(zstandard.compress(packed), len(packed))


def split_payloads(data):
    """The unpacked payloads of the whole frames at the start of `data`, and the bytes left."""
    payloads, at = [], 0
    while True:
        if data.startswith(preamble(), at):
            at += PREAMBLE_SIZE
            continue
        header = data[at:at + HEADER_SIZE]
        if len(header) < HEADER_SIZE:
            return payloads, data[at:]
        assert header.startswith(FRAME_MARK) and header == checksummed(header[:-4]), f"byte {at}"
        size, unpacked_size, checksum = struct.unpack_from("<III", header, len(FRAME_MARK))
        payload = data[at + HEADER_SIZE:at + HEADER_SIZE + size]
        if len(payload) < size:
            return payloads, data[at:]
        assert zlib.crc32(payload) == checksum, f"byte {at}"
        payloads.append(zstandard.decompress(payload, max_output_size=unpacked_size))
        assert len(payloads[-1]) == unpacked_size
        at += HEADER_SIZE + size


def read_messages(source):
    """Every Message of an undamaged stream, given as bytes or as a path."""
    data = source if isinstance(source, bytes) else pathlib.Path(source).read_bytes()
    assert data.startswith(preamble())
    payloads, rest = split_payloads(data)
    assert not rest, "the stream stops inside a frame"
    return [pb.Message.FromString(payload) for payload in payloads]


def read_batches(source):
    return [message.batch for message in read_messages(source) if message.HasField("batch")]


# A name of "" is a function without one, which starts `depth` bytes before the address.
Frame = collections.namedtuple(
    "Frame", "name module address depth kind build_id frame_kind file line",
    defaults=(0x1000, 0, pb.MODULE_KIND_FILE, b"", pb.FRAME_KIND_OF_MODULE, "", 0))
# `frames` go from the outermost to the innermost.
Sample = collections.namedtuple(
    "Sample", "time cpu kind weight pid tid process thread frames is_cut batch labels")


def label_set(labels):
    return "".join(f"{key}={value}\n" for key, value in (labels or {}).items())


class Dictionaries:
    """A segment's tables, as a reader keeps them."""

    def __init__(self):
        self.strings, self.modules, self.threads, self.frames = [""], [], [], []
        self.stacks = [((), False), ((), True)]

    def extend(self, added):
        self.strings += map(os.fsdecode, added.strings)
        self.modules += added.modules
        self.threads += added.threads
        for number, address, name, depth, kind, file, line in itertools.zip_longest(
                added.frame_modules, added.frame_addresses, added.frame_names, added.frame_depths,
                added.frame_kinds, added.frame_files, added.frame_lines, fillvalue=0):
            module = self.modules[number]
            self.frames.append(Frame(self.strings[name], self.strings[module.path], address, depth,
                                     module.kind, module.build_id, kind, self.strings[file], line))
        for number, step in zip(added.stack_frames, added.stack_caller_steps):
            callers, is_cut = self.stacks[-step]
            self.stacks.append((callers + (self.frames[number],), is_cut))

    def samples(self, batch, track):
        time = batch.start_wall_ns
        weights = track.weights or [batch.sampling.period] * len(track.stacks)
        for step, number, stack, weight in zip(track.time_steps_us, track.threads, track.stacks,
                                               weights):
            time += step * 1000
            thread = self.threads[number]
            yield Sample(time, track.cpu, track.kind, weight, thread.pid, thread.tid,
                         self.strings[thread.process_name], self.strings[thread.thread_name],
                         *self.stacks[stack], batch, self.strings[thread.labels])


def read_samples(source):
    """Every Sample of an undamaged stream, given as bytes or as a path."""
    samples, segments = [], {}
    for message in read_messages(source):
        if not message.HasField("batch"):
            continue
        batch = message.batch
        if batch.number == batch.segment_start:
            segments[message.run_id] = Dictionaries()
        segments[message.run_id].extend(batch.dictionary)
        for track in batch.tracks:
            samples += segments[message.run_id].samples(batch, track)
    return samples


def named_frame(name, program):
    """"name" is in the program, "libc.so.6!name" in that library, and "name_[k]" in the kernel."""
    if isinstance(name, Frame):
        return name
    if name.endswith("_[k]"):
        return Frame(name[:-4], "[kernel]", 0x10, kind=pb.MODULE_KIND_KERNEL)
    library, _, name = name.rpartition("!")
    return Frame(name, f"/usr/lib/{library}" if library else f"/usr/bin/{program}",
                 zlib.crc32(os.fsencode(name)) % 0x100000)


class Run:
    """Builds one run from named stacks.

    `machine`, `sampling` and the open `batch` are messages that a test may change. So are those in
    `messages`, which holds the closed batches.
    """

    def __init__(self, hostname="guest", *, labels=None, start=START, interval=SECOND,
                 run_id=None, architecture="x86_64", instance_type="", **sampling):
        self.run_id = run_id or os.urandom(16)
        self.machine = pb.Machine(
            hostname=hostname, platform="KVM guest, Intel, 2 vCPUs, Linux 6.1", hypervisor="kvm",
            architecture=architecture, instance_type=instance_type, cpu_count=2,
            labels=[pb.Label(key=key, value=value) for key, value in (labels or {}).items()])
        self.sampling = pb.Sampling(**{"sampler": "timer", "reason": "there is no vPMU",
                                       "event": "cpu-clock", "period": MILLISECOND, **sampling})
        self.time, self.monotonic, self.interval = start, 100 * SECOND, interval
        self.messages, self.batch, self.tracks = [], pb.Batch(), {}
        self.start_segment()

    def start_segment(self):
        """Closes the open batch, if it holds anything, and empties the dictionaries."""
        self.flush()
        self.segment_start = len(self.messages) + 1
        self.strings, self.modules, self.threads, self.frames = {b"": 0}, {}, {}, {}
        self.stacks = {"whole": 0, "cut": 1}
        return self

    def add(self, stack, count=1, *, process="app", pid=100, tid=None, thread=None,
            process_start=1, kind=USED, weight=None, cpu=0, at=None, labels=None,
            attributes=None, waker=None, event=None):
        """Adds `count` samples, `at` nanoseconds into the batch or else with the one before.

        A stack is "outer;inner", or a list of such names and Frames. It may start "[truncated]".
        `waker` is another, as an attribute. `event` is the number of another sample type.
        """
        track = self.tracks.setdefault(
            (kind, cpu, event, bool(attributes), bool(waker)),
            pb.Track(kind=pb.KIND_OTHER if event else kind, cpu=cpu, sample_type=event))
        step = 0 if at is None else at // 1000 - sum(track.time_steps_us)
        number = self.add_thread(pid, tid or pid, process, thread or process, process_start,
                                 label_set(labels))
        if attributes:
            track.attributes.extend([self.add_string(label_set(attributes))] * count)
        if waker:
            track.stack_attribute_key = self.add_string("waker_stack")
            track.stack_attributes.extend([self.add_stack(waker, process)] * count)
        track.time_steps_us.extend(([step] + [0] * count)[:count])
        track.threads.extend([number] * count)
        track.stacks.extend([self.add_stack(stack, process)] * count)
        track.weights.extend([self.period_of(track) if weight is None else weight] * count)
        return self

    def period_of(self, track):
        return [self.sampling, *self.sampling.other_types][track.sample_type].period

    def lose(self, count, cause=pb.CAUSE_RING_FULL):
        self.batch.losses.add(cause=cause, count=count)
        return self

    def note(self, text, at=0):
        self.batch.notes.add(text=text, time_us=at // 1000)
        return self

    def host(self, run, delay, throttled=0, neighbours=()):
        """Makes the open batch one that a collector wrote. A neighbour is a dict of its fields."""
        self.sampling.sampler = "host"
        self.batch.host_clocks.CopyFrom(pb.HostClocks(
            run_ns=run, delay_ns=delay, throttled_ns=throttled, neighbours=neighbours))
        return self

    def close_batch(self):
        """Ends the open batch, even an empty one, and moves the clocks on by the interval."""
        batch = self.batch
        batch.number, batch.segment_start = len(self.messages) + 1, self.segment_start
        batch.start_wall_ns, batch.start_monotonic_ns = self.time, self.monotonic
        batch.duration_ns = self.interval
        batch.sampling.CopyFrom(self.sampling)
        if batch.number == batch.segment_start:
            batch.machine.CopyFrom(self.machine)
        for column in "frame_kinds", "frame_files", "frame_lines":
            if not any(getattr(batch.dictionary, column)):
                batch.dictionary.ClearField(column)
        for track in self.tracks.values():
            if set(track.weights) == {self.period_of(track)}:
                track.ClearField("weights")
            batch.tracks.append(track)
        self.messages.append(pb.Message(run_id=self.run_id, batch=batch))
        self.batch, self.tracks = pb.Batch(), {}
        self.time += self.interval
        self.monotonic += self.interval
        return self

    def flush(self):
        return self.close_batch() if self.tracks or self.batch.ByteSize() else self

    def end_message(self):
        return pb.Message(run_id=self.run_id, end=pb.End(last_batch=len(self.messages)))

    def to_frames(self, end=True):
        self.flush()
        return [frame(message) for message in self.messages + [self.end_message()] * end]

    def to_bytes(self, end=True):
        return preamble() + b"".join(self.to_frames(end))

    def write(self, path, end=True):
        pathlib.Path(path).write_bytes(self.to_bytes(end))
        return path

    def add_string(self, text):
        data = os.fsencode(text)
        if data not in self.strings:
            self.batch.dictionary.strings.append(data)
        return self.strings.setdefault(data, len(self.strings))

    def add_thread(self, pid, tid, process, thread, start, labels=""):
        key = pid, tid, process, thread, start, labels
        if key not in self.threads:
            self.batch.dictionary.threads.add(
                pid=pid, tid=tid, process_name=self.add_string(process),
                thread_name=self.add_string(thread), process_start=start,
                labels=self.add_string(labels))
        return self.threads.setdefault(key, len(self.threads))

    def add_module(self, path, kind, build_id):
        if (path, kind, build_id) not in self.modules:
            self.batch.dictionary.modules.add(kind=kind, path=self.add_string(path),
                                              build_id=build_id)
        return self.modules.setdefault((path, kind, build_id), len(self.modules))

    def add_frame(self, added):
        if added not in self.frames:
            table = self.batch.dictionary
            table.frame_modules.append(self.add_module(added.module, added.kind, added.build_id))
            table.frame_addresses.append(added.address)
            table.frame_names.append(self.add_string(added.name))
            table.frame_depths.append(added.depth)
            table.frame_kinds.append(added.frame_kind)
            table.frame_files.append(self.add_string(added.file))
            table.frame_lines.append(added.line)
        return self.frames.setdefault(added, len(self.frames))

    def add_stack(self, stack, program):
        names = list(filter(None, stack.split(";")) if isinstance(stack, str) else stack)
        number = int(names[:1] == ["[truncated]"])
        for name in names[number:]:
            key = self.add_frame(named_frame(name, program)), number
            if key not in self.stacks:
                self.batch.dictionary.stack_frames.append(key[0])
                self.batch.dictionary.stack_caller_steps.append(len(self.stacks) - number)
            number = self.stacks.setdefault(key, len(self.stacks))
        return number
