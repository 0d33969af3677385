"""Measures the store in ClickHouse: an hour of a fleet, and a week of a service."""

import argparse
import contextlib
import pathlib
import resource
import tempfile

from . import services
from .store import MINUTE_SAMPLES, measure, record, record_processes, show

from support import clickhouse
from support.programs import VIRTPROF, cpu_seconds, run

LOADER = pathlib.Path(VIRTPROF).parent / "tests/fleet_loader"
HOUR_SAMPLES = 60 * MINUTE_SAMPLES
RECORDED_SAMPLES = HOUR_SAMPLES * 1.05
GUESTS_A_HOST = 50
TOP = "--by", "function"
RAGGED = "--since", "2025-03-01T14:05Z", "--until", "2025-03-01T14:55Z"


def record_models(folder):
    """An hour's samples of each kind of guest, all different, unless the folder has them."""
    native, java = folder / "native.vprof", folder / "jetty.vprof"
    if not native.exists():
        record(native, RECORDED_SAMPLES)
    if not java.exists():
        services.copy_sources()
        with services.jetty() as server:
            record_processes(java, RECORDED_SAMPLES, [server.pid])
    return {"Python and SQLite": native, "Jetty": java}


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def load(server, models, hosts, guests, hours):
    """Returns the store, and the CPU seconds of the loader and of the server."""
    store = clickhouse.Store([server])
    before = children_seconds(), cpu_seconds(server.process.pid)
    run(LOADER, store.location, hosts, guests, hours, *models, timeout=None)
    return store, children_seconds() - before[0], cpu_seconds(server.process.pid) - before[1]


def show_disk(what, store, guest_hours):
    rows = store.ask("SELECT table, sum(bytes_on_disk) FROM system.parts WHERE active"
                     f" AND database = '{store.database}' GROUP BY table ORDER BY table")
    sizes = {table: int(size) * 24 / guest_hours / 1e6
             for table, size in map(str.split, rows.splitlines())}
    parts = ", ".join(f"{table} {size:.1f}" for table, size in sizes.items() if size >= 0.05)
    show(what, f"{sum(sizes.values()):.1f} MB: {parts}")


def measure_report(what, store, *filters):
    def once():
        before = cpu_seconds(server)
        own, clock = measure("report", "--store", store.location, *filters)
        return clock, own, cpu_seconds(server) - before

    server = store.servers[0].process.pid
    clock, own, servers = sorted(once() for _ in range(3))[1]
    show(what, f"{clock:.2f} s; of CPU, {own:.2f} s here and {servers:.2f} s in the server")


def measure_fleet(server, models, hosts):
    guests = hosts * GUESTS_A_HOST
    store, own, servers = load(server, models, hosts, GUESTS_A_HOST, 1)
    show(f"storing an hour of {guests:,} guests",
         f"{guests * HOUR_SAMPLES / own:,.0f} samples a CPU second")
    show("  in the server", f"{guests * HOUR_SAMPLES / servers:,.0f}")
    show_disk("disk for a guest's day in that fleet", store, guests)
    measure_report("the fleet's top functions in the hour", store, *TOP)
    measure_report("  by unit", store, "--by", "unit")
    measure_report("  of one unit", store, *TOP, "--unit", "shop-1.service")
    measure_report("  in 50 minutes that cut through rollups", store, *TOP, *RAGGED)
    for guest in 0, 1:
        measure_report(f"the hour of guest-{guest}", store, "--guest", f"guest-{guest}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=20,
                        help=f"each with {GUESTS_A_HOST} guests (default: 20)")
    parser.add_argument("--service-guests", type=int, default=2,
                        help="of the service whose week is written (default: 2)")
    parser.add_argument("--recordings", type=lambda path: pathlib.Path(path).resolve(),
                        help="keep them in this folder, and use them again")
    options = parser.parse_args()
    if not clickhouse.PROGRAM:
        print("skipped: needs clickhouse-server")
        return

    with (tempfile.TemporaryDirectory(prefix="virtprof-bench-") as temporary,
          contextlib.chdir(temporary)):
        folder = pathlib.Path(temporary)
        models = record_models(options.recordings or folder)
        with clickhouse.cluster(folder, 1) as (server,):
            # No stack is shared with another guest or hour, so a day can take no more.
            for name, model in models.items():
                show_disk(f"disk for a day of {name}, alone", load(server, [model], 1, 1, 1)[0], 1)
            measure_fleet(server, models.values(), options.hosts)
            store, _, _ = load(server, [models["Jetty"]], 1, options.service_guests, 7 * 24)
            measure_report(f"a week of a service on {options.service_guests} guests", store,
                           "--service", "shop-*")


if __name__ == "__main__":
    main()
