"""Measures the store: writing, reports, disk and thinning."""

import argparse
import contextlib
import math
import os
import pathlib
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time

from google.protobuf.internal import decoder, encoder

from support import streams
from support.histories import HOUR, when
from support.programs import VIRTPROF, Background, cpu_seconds, wait_until

HERTZ, VCPUS, BATCH_SECONDS = 99, 2, 10
BATCHES_A_MINUTE = 60 // BATCH_SECONDS
BATCH_SAMPLES = HERTZ * VCPUS * BATCH_SECONDS
MINUTE_SAMPLES = BATCH_SAMPLES * BATCHES_A_MINUTE
RECORDING_HERTZ = 9999
HOURS_LOADED, YEAR = 3, 365 * 24

# Real programs with many different stacks. Each runs until it is ended.
WORKLOADS = [
    [sys.executable, "-c", "import ast, json, re\n"
     "text = open(ast.__file__).read()\n"
     "while True: json.loads(json.dumps(re.findall(r'\\w+', ast.unparse(ast.parse(text)))))"],
    [sys.executable, "-c", "import sqlite3\n"
     "while True: sqlite3.connect('').executescript('''create table t(a, b); with recursive n(i) as"
     " (select 1 union all select i + 1 from n limit 50000) insert into t select random(),"
     " hex(randomblob(40)) from n; create index i on t(b);"
     " select count(*), max(b) from t group by a % 100''')"],
]


def record_processes(path, samples, pids):
    with contextlib.ExitStack() as stack:
        recorder = Background([VIRTPROF, "record", "-p", ",".join(map(str, pids)), "-o", path,
                               "-F", RECORDING_HERTZ], path)
        stack.callback(recorder.kill)
        wait_until(lambda: path.exists() and path.stat().st_size, "the recording has begun")
        enough = sum(map(cpu_seconds, pids)) + samples / RECORDING_HERTZ
        wait_until(lambda: sum(map(cpu_seconds, pids)) > enough, "the workloads have run", math.inf)
        recorder.finish(signal.SIGINT)
    return path


def record(path, samples):
    with contextlib.ExitStack() as stack:
        workloads = [stack.enter_context(subprocess.Popen(command)) for command in WORKLOADS]
        for workload in workloads:
            stack.callback(workload.kill)
        return record_processes(path, samples, [workload.pid for workload in workloads])


def cut_into_minutes(samples):
    """The samples as an agent would send them at the default rate: a list of batches a minute."""
    made = streams.Run(interval=BATCH_SECONDS * streams.SECOND, period=streams.SECOND // HERTZ)
    samples.sort(key=lambda sample: sample.time)
    for i, sample in enumerate(samples[:len(samples) - len(samples) % MINUTE_SAMPLES]):
        if i % MINUTE_SAMPLES == 0:
            made.start_segment()
        made.add(["[truncated]"] * sample.is_cut + list(sample.frames), process=sample.process,
                 pid=sample.pid, tid=sample.tid, thread=sample.thread, cpu=i % VCPUS)
        if (i + 1) % BATCH_SAMPLES == 0:
            for track in made.tracks.values():
                track.time_steps_us[:] = [10**6 // HERTZ] * len(track.stacks)
            made.close_batch()
    return [made.messages[i:i + BATCHES_A_MINUTE]
            for i in range(0, len(made.messages), BATCHES_A_MINUTE)]


def fleet_stream(minutes, guests, minute_count, start=streams.START):
    """Every guest's first minute, then every guest's second. Each starts at another place."""
    yield streams.preamble()
    for minute in range(minute_count):
        for guest in range(guests):
            for i, message in enumerate(minutes[(minute + guest) % len(minutes)]):
                batch, first = message.batch, minute * BATCHES_A_MINUTE
                message.run_id = (guest + 1).to_bytes(16, "little")
                batch.number, batch.segment_start = first + i + 1, first + 1
                batch.start_wall_ns = start + (first + i) * batch.duration_ns
                if i == 0:
                    batch.machine.hostname = f"guest-{guest}"
                yield streams.frame(message)


def measure(*arguments, feed=()):
    """Runs virtprof, and returns its CPU seconds and its seconds by the clock."""
    began = time.monotonic()
    process = subprocess.Popen([VIRTPROF, *arguments], stdin=subprocess.PIPE,
                               stdout=subprocess.DEVNULL)
    with process.stdin:
        process.stdin.writelines(feed)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0
    return usage.ru_utime + usage.ru_stime, time.monotonic() - began


def show(what, figure):
    print(f"{what:<46} {figure}", flush=True)


def measure_writing(store, minutes, guests, minute_count):
    cpu, _ = measure("import", "-", "--store", store,
                     feed=fleet_stream(minutes, guests, minute_count))
    show(f"writing {minute_count} minutes of {guests:,} guests",
         f"{guests * minute_count * MINUTE_SAMPLES / cpu:,.0f} samples a CPU second")


def measure_report(what, store, *filters):
    cpu, clock = sorted(measure("report", "--store", store, *filters) for _ in range(5))[2]
    show(f"report on {what}", f"{cpu * 1000:,.0f} ms of CPU, {clock * 1000:,.0f} ms in all")


def disk_of(store):
    """The bytes of the batches, and the number and the bytes of the stacks that they share."""
    with contextlib.closing(sqlite3.connect(store / "samples.db")) as database:
        sizes = dict(database.execute("SELECT name, sum(pgsize) FROM dbstat GROUP BY name"))
        (stacks,), = database.execute("SELECT count(*) FROM stacks")
    shared = sum(size for name, size in sizes.items() if "stacks" in name or "symbols" in name)
    return sum(sizes.values()) - shared, stacks, shared


def measure_disk(store, guests):
    batches, stacks, shared = disk_of(store)
    show("disk for a guest's day, without stacks", f"{batches * 24 / guests / 1e6:.1f} MB")
    show(f"disk for {stacks:,} stacks and their names", f"{shared / 1e6:.1f} MB")


def show_year(what, store, factor=1):
    batches, stacks, shared = disk_of(store)
    show(f"a guest's year, {what}",
         f"{batches * factor / 1e6:,.0f} MB, and {shared / 1e6:.1f} MB for {stacks:,} stacks")


def longest_wait_to_write(store, is_done):
    waits = [0]
    with contextlib.closing(sqlite3.connect(store / "samples.db", 0)) as database:
        since = time.monotonic()
        while not is_done():
            time.sleep(0.02)
            with contextlib.suppress(sqlite3.OperationalError):
                database.executescript("BEGIN IMMEDIATE; ROLLBACK")
                waits.append(time.monotonic() - since)
                since += waits[-1]
    return max(waits)


def measure_thinning(store):
    collector = Background([VIRTPROF, "collect", "--store", store, "--listen", f"unix:{store}/in",
                            "--thin-after", "1h"], store / "collector")
    with contextlib.ExitStack() as stack:
        stack.callback(collector.kill)
        collector.wait_to_say("listening on")
        longest = longest_wait_to_write(store, lambda: "thinned" in collector.stderr)
        collector.wait_to_say(f"thinned {HOURS_LOADED * 60 * BATCHES_A_MINUTE} batches")
        show("longest wait of another writer meanwhile", f"{longest * 1000:.0f} ms")
        show("thinning a guest's hour", f"{cpu_seconds(collector.pid) / HOURS_LOADED:.2f} s of CPU")
        with contextlib.closing(sqlite3.connect(store / "samples.db", 60)) as database, database:
            database.execute("UPDATE upkeep SET pruned_since_sweep = 1e12")  # as in time it will be
        collector.finish(signal.SIGTERM)


def with_wall_time(details, start):
    """The Batch is the first field of a row's details."""
    size, at = decoder._DecodeVarint(details, 1)
    batch = streams.pb.Batch.FromString(details[at:at + size])
    batch.start_wall_ns = start
    return (details[:1] + encoder._VarintBytes(batch.ByteSize()) + batch.SerializeToString()
            + details[at + size:])


def repeat_for_a_year(store):
    """Copies the thinned rows to later hours, as runs of later boots."""
    with contextlib.closing(sqlite3.connect(store / "samples.db")) as database, database:
        rows = database.execute("SELECT id, start, details FROM batches").fetchall()
        for hour in range(HOURS_LOADED, YEAR, HOURS_LOADED):
            run = database.execute("INSERT INTO runs (run_id, guest) VALUES (?, 1)",
                                   [os.urandom(16)]).lastrowid
            for row, start, details in rows:
                start += hour * HOUR
                database.execute(
                    "INSERT INTO batches SELECT NULL, guest, ?, number, ?, duration,"
                    " fingerprint, digest, size, is_sampled, ?, sums, receipts FROM batches"
                    " WHERE id = ?", [run, start, with_wall_time(details, start), row])


def measure_year(store, minutes):
    """The batches are out of step with the clock, as an agent's are."""
    measure("import", "-", "--store", store,
            feed=fleet_stream(minutes, 1, HOURS_LOADED * 60, streams.START + 1803 * streams.SECOND))
    show_year("not thinned, worked out", store, YEAR / HOURS_LOADED)
    measure_thinning(store)
    repeat_for_a_year(store)
    show_year(f"of copies of {HOURS_LOADED} thinned hours", store)
    for what, days in ("day", 1), ("month", 30), ("year", 366):
        measure_report(f"a thinned {what}, by function", store, "--by", "function",
                       "--until", when(streams.START + days * 24 * HOUR))


def make_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--recording", help="take the samples from this, and record none")
    parser.add_argument("--minutes", type=int, default=60,
                        help="record enough for so many different minutes (default: 60)")
    return parser


def real_minutes(options, folder):
    source = options.recording or record(folder / "source.vprof", options.minutes * MINUTE_SAMPLES)
    minutes = cut_into_minutes(streams.read_samples(source))
    assert minutes, f"a minute takes {MINUTE_SAMPLES} samples, and the recording has fewer"
    show("different minutes of real samples", len(minutes))
    return minutes


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--keep", type=pathlib.Path, help="leave the stores in this new folder")
    parser.add_argument("--year", action="store_true", help="measure only a thinned year")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="virtprof-bench-") as temporary:
        folder = options.keep or pathlib.Path(temporary)
        folder.mkdir(exist_ok=not options.keep)
        minutes = real_minutes(options, folder)
        measure_year(folder / "year", minutes)
        if options.year:
            return
        measure_writing(folder / "wide", minutes, 1000, 2)
        measure_writing(folder / "long", minutes, 100, 60)
        measure_report("one guest's hour", folder / "long", "--guest", "guest-7")
        measure_report("100 guests' hour", folder / "long")
        measure_report("100 guests' hour, by function", folder / "long", "--by", "function")
        measure_disk(folder / "long", 100)


if __name__ == "__main__":
    main()
