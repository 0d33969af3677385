"""Sound inputs for each fuzzer to start from."""

import base64
import gzip
import importlib
import pathlib
import struct
import tarfile
import tempfile

import zstandard

from support import dotnet, foreign, streams
from support.programs import run
from support.runtimes import TRACES
from support.streams import pb
from support.workloads import SOURCES, workload

control = importlib.import_module("proto.control_pb2")  # which streams has generated

CONTEXT_KERNEL, CONTEXT_USER = 2**64 - 128, 2**64 - 512
WITH_RAW_AND_REGISTERS = 1 << 10 | 1 << 12


def messages():
    run = streams.Run(run_id=bytes(16), labels={"k": "v"}, sees_stolen=True, off_cpu=True)
    for kind in (streams.USED, streams.STOLEN, streams.BLOCKED, streams.RUNNABLE):
        run.add("main;_ZN3app3runEv;leaf", 30, kind=kind).add("[truncated];leaf", pid=7, kind=kind)
    run.lose(3).note("a note").batch.guest_clocks.CopyFrom(pb.GuestClocks(
        busy_ns=[9], steal_ns=[4], knows_waiting=True, waiting_ns=5, throttled_ns=6))
    run.close_batch()
    run.add("main;other", weight=77).start_segment()
    run.host(10**9, 10**9, 1, [{"name": "neighbour", "run_ns": 10**9, "cpus": [1]}]).close_batch()
    return [*run.messages, run.end_message()]


def joined(listed):
    packed = (message.SerializeToString() for message in listed)
    return b"".join(struct.pack("<H", len(one)) + one for one in packed)


def conversation():
    listed = [pb.Message(run_id=bytes(16), hello={"hostname": "guest"}), *messages()]
    for sequence, message in enumerate(listed):
        message.sequence = sequence
    return joined(listed)


def ring_record(kind, body):
    return struct.pack("<QIHH", WITH_RAW_AND_REGISTERS, kind, 0, 8 + len(body)) + body


def ring_records():
    identity = struct.pack("<IIQQ", 1, 2, 3, 4)
    chain = struct.pack("<6Q", 5, CONTEXT_KERNEL, 1, 2, CONTEXT_USER, 3)
    delays = struct.pack("<I4QI", 36, 0, 5, 6, 1, 0)
    stack = struct.pack("<Q64xQ", 64, 40)
    samples = [ring_record(9, identity + chain + delays + struct.pack(f"<Q{8 * count}x", 2) + stack)
               for count in (17, 33)]  # each architecture's registers
    return [*samples, ring_record(10, bytes(64) + b"/a/file\0" + identity),
            ring_record(3, bytes(8) + b"a name\0\0" + identity)]


def cpuid(*leaves):
    line = "   0x{:08x} 0x00: eax=0x{:08x} ebx=0x{:08x} ecx=0x{:08x} edx=0x{:08x}\n"
    return "".join(line.format(*leaf) for leaf in leaves)


def captures():
    leaves = cpuid((0, 13, *struct.unpack("<3I", b"GenuntelineI")), (1, 0x50654, 0, 1 << 31, 0),
                   (10, 0x404, 0, 0, 0),
                   (1 << 30, 1 << 30 | 1, *struct.unpack("<3I", b"KVMKVMKVM\0\0\0")))
    return [f"{leaves}\0{vendor}\0{product}\0".encode() + b"1\0" * 24 for vendor, product in (
        ("Amazon EC2", "c5.large"), ("Microsoft Corporation", "Virtual Machine"), ("Google", ""))]


def frames():
    packed = messages()[0].SerializeToString()
    return [streams.preamble() + streams.frame(messages()[0]),
            struct.pack("<I", len(packed)) + zstandard.compress(packed)]


def stored_rows():
    """A RowDetails of a batch and one thread, and a group with a sum of each form."""
    batch = messages()[0].batch
    batch.ClearField("dictionary")
    batch.ClearField("tracks")
    packed = batch.SerializeToString()
    details = bytes([0x0a, len(packed) & 0x7f | 0x80, len(packed) >> 7]) + packed + b"\x12\2\x08\7"
    return [struct.pack("<H", len(details)) + details + bytes([0, kind, 6, 8, 5, 3, 6, 2, 99])
            for kind in range(4)]


def clickhouse_rows():
    """Two stacks with sums of each form, and a dictionary of two parts."""
    def sized(*pieces):
        return b"".join(bytes([len(piece)]) + piece for piece in pieces)

    texts = sized(b"", b"/bin/app", b"_ZN3app3runEv", b"unit=a.service\n")
    first = sized(texts, bytes(16) + bytes([0, 1, 0, 2, 0, 0]), bytes([0, 16, 0, 0, 0, 20, 4, 7]),
                  bytes([1, 2, 0, 1]), bytes([7, 9, 2, 3, 0]), bytes([8, 2]))
    second = sized(b"", b"", b"", bytes([1, 1, 0]), b"", b"")
    sums = bytes([0, 0, 0, 2, 4, 4, 0b1111, 0, 0, 2, 3, 15, 99, 5, 0, 1, 9, 0, 2, 90])
    return [struct.pack("<H", len(sums)) + sums + sized(first, second)]


def programs():
    return [workload("waits.c", *flags).read_bytes()
            for flags in ((), ("-s",), ("-g", "-fno-asynchronous-unwind-tables", "-no-pie"))]


def debug_files():
    program = workload("plugin.c", "-shared", "-nostdlib", "-g", "-Wl,--build-id,-N,-Ttext=0x200")
    with tempfile.TemporaryDirectory() as folder:
        run("objcopy", "--compress-debug-sections=zstd", program, f"{folder}/zstd")
        run("cc", "-O2", "-gdwarf-4", "-gsplit-dwarf", "-shared", "-nostdlib", "-o", "split",
            f"-fdebug-prefix-map={folder}=.", "-Wl,--build-id,-N,-Ttext=0x200",
            SOURCES / "plugin.c", cwd=folder)
        run("dwp", "-e", "split", cwd=folder)
        zstd, split, package = (pathlib.Path(folder, name).read_bytes()
                                for name in ("zstd", "split", "split.dwp"))
    return [struct.pack("<H", len(first)) + first + second
            for first, second in ((zstd, b""), (split, package))]


def jitdump():
    def record(kind, body):
        return struct.pack("<IIQ", kind, 16 + len(body), 0) + body

    common = struct.pack("<II", 20, 0) + b"\1zR\0\1\x78\x10\1\x1b\x0c\7\x08\x90\1\0\0"
    table = common + struct.pack("<IIiI", 16, 28, -96, 64) + b"\0\x44\x0e\x10" + bytes(4)
    return b"".join((
        struct.pack("<6I2Q", 0x4a695444, 1, 40, 62, 0, 1, 0, 0),
        record(2, struct.pack("<3Q2I", 0x1000, 1, 0x1000, 7, 0) + b"a.js\0"),
        record(4, struct.pack("<3Q", len(table) + 4, 4, 0) + table + bytes(4)),
        record(0, struct.pack("<2I4Q", 1, 1, 0x1000, 0x1000, 64, 0) + b"name\0" + bytes(64)),
        record(1, struct.pack("<2I5Q", 1, 1, 0, 0x1000, 0x2000, 64, 0))))


def assemblies():
    with tarfile.open(dotnet.BUILT_SHOP) as archive:
        assembly, pdb = (archive.extractfile(member).read() for member in archive)
    return [struct.pack("<H", len(assembly)) + assembly + pdb]


SEEDS = {
    "assembly": assemblies,
    "capture": captures,
    "clickhouse_row": clickhouse_rows,
    "dwarf": debug_files,
    "elf_file": programs,
    "embedded_image": lambda: [program[:8192] for program in programs()],
    "frames": frames,
    "import_pprof": lambda: [foreign.CPU_PROFILE, foreign.HEAP_PROFILE],
    "import_text": lambda: [foreign.FOLDED.encode(), foreign.PERF_SCRIPT.encode(),
                            foreign.PERF_SCRIPT_FLAT.encode(), foreign.PERF_SCRIPT_OLD.encode(),
                            gzip.compress(foreign.FOLDED.encode())],
    "go_table": lambda: [struct.pack("<IHBB8Q64x", magic, 0, 1, 8, 1, 1, 512, 72, 80, 88, 96, 104)
                         for magic in (0xfffffff0, 0xfffffff1, 0xfffffffa, 0xfffffffb)],
    "http_request": lambda: [b"since=10m&name=a%20b&pid=1,2&format=json&by=label:k&duration=5s\0"
                             b"localhost:80\0http://localhost:80\0same-origin\0Bearer x\0a=b\0"],
    "jit_map": lambda: [b"1000 20 first name\n0x1010 0x40 second\n"],
    "jitdump": lambda: [jitdump()],
    "long_name": lambda: [b"_ZN1aE" * 40, base64.b64encode(zstandard.compress(b"_Z1f" * 2000))],
    "mini_debug_info": programs,
    "order": lambda: [control.Order(pids=[1], names=["a*"], units=["u"], cgroups=["/c"],
                                    event=event, frequency=99, duration_ns=9).SerializeToString()
                      for event in ("", "cycles:u", "r1a8")],
    "recording": lambda: [bytes([choice, choice]) + joined(messages()) for choice in range(10)],
    "relay": lambda: [b"".join(struct.pack("<BI", kind, len(body)) + body for kind in range(12))
                      for body in (b"", b"x", b"name\0contents")],
    "ring_record": ring_records,
    "runtime": lambda: [bytes([trace, 1, 9, 0, 0, 1, 1, 1])
                        for trace, _ in enumerate(TRACES.glob("*.xz"))],
    "stored_row": stored_rows,
    "stream": lambda: [conversation()],
    "token": lambda: [bytes(72) + b"\1web-1\0"],
    "typed_value": lambda: [b"1.5s", b"1, 2", b"2025-03-01T14:30:00+01:00", b"tls:[::1]:80",
                            b"vsock:3:9", b"clickhouse://a:1,b/c?cluster=d",
                            b"1 2 0:3 / /a rw - cgroup x rw,cpu\n4:cpu:/b\n0::/a.service\n"],
    "unwind": lambda: [bytes(range(256)) * 2],
}
