"""Measures the store in ClickHouse with an hour of a fleet."""

import pathlib
import tempfile

from .store import MINUTE_SAMPLES, fleet_stream, make_parser, measure, real_minutes, show

from support import clickhouse
from support.programs import cpu_seconds

DATABASE = "bench"
ZSTD = "<compression><case><method>zstd</method></case></compression>"
TOP = "--by", "function"
RAGGED = "--since", "2025-03-01T14:35Z", "--until", "2025-03-01T15:25Z"


def measure_both(server, *arguments, **options):
    """The seconds by the clock, of virtprof's CPU, and of the server's."""
    before = cpu_seconds(server.process.pid)
    cpu, clock = measure(*arguments, "--store", clickhouse.location([server], DATABASE), **options)
    return clock, cpu, cpu_seconds(server.process.pid) - before


def measure_writing(server, minutes, guests):
    _, own, servers = measure_both(server, "import", "-", feed=fleet_stream(minutes, guests, 60))
    samples = guests * 60 * MINUTE_SAMPLES
    show(f"writing an hour of {guests:,} guests", f"{samples / own:,.0f} samples a CPU second")
    show("  in the server, with merges and rollups", f"{samples / servers:,.0f}")


def measure_report(what, server, *filters):
    clock, own, servers = sorted(measure_both(server, "report", *filters) for _ in range(3))[1]
    show(what, f"{clock:.2f} s; of CPU, {own:.2f} s here and {servers:.2f} s in the server")


def measure_disk(server, guests):
    def size(test):
        return int(server.ask("SELECT sum(bytes_on_disk) FROM system.parts WHERE active"
                              f" AND database = '{DATABASE}'"
                              f" AND table {test} ('stacks', 'symbols')"))

    stacks = int(server.ask("SELECT uniqExact(key) FROM stacks", DATABASE))
    show("disk for a guest's day, without stacks", f"{size('NOT IN') * 24 / guests / 1e6:.1f} MB")
    show(f"disk for {stacks:,} stacks, each day", f"{size('IN') / 1e6:.1f} MB")


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--guests", type=int, default=30, help="default: 30")
    parser.add_argument("--zstd", action="store_true", help="have the server compress with zstd")
    options = parser.parse_args()
    if not clickhouse.PROGRAM:
        print("skipped: needs clickhouse-server")
        return

    with tempfile.TemporaryDirectory(prefix="virtprof-bench-") as temporary:
        folder = pathlib.Path(temporary)
        minutes = real_minutes(options, folder)
        with clickhouse.cluster(folder, 1, ZSTD * options.zstd) as (server,):
            measure_writing(server, minutes, options.guests)
            for table in "batches", "sums", "stacks":
                server.ask(f"OPTIMIZE TABLE {table} FINAL", DATABASE)
            measure_report("the fleet's top functions in the hour", server, *TOP)
            measure_report("  in 50 minutes that cut through rollups", server, *TOP, *RAGGED)
            measure_report("one guest's hour", server, "--guest", "guest-0")
            measure_disk(server, options.guests)


if __name__ == "__main__":
    main()
