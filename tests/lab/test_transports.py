"""Streams from real guests: serial ports, vsock, wrong clocks, and snapshots."""

import json
import pathlib
import random
import re
import shutil
import signal
import time

import pytest

from support.link import Collector, Relay, connect_unix, delivered, losing
from support.programs import VIRTPROF, run, wait_until

from . import parts
from .guest import machine_arguments, reconnect_option
from .initramfs import kernel_command_line, write_initramfs

pytestmark = pytest.mark.usefixtures("scratch")

STREAM = "virtprof-agent stream --interval 200ms"
BUSY = "-- sh -c 'while :; do :; done'"
STOPPED = 128 + signal.SIGTERM  # the busy command's status, which the agent passes on


def serial_port(path):
    return ["-chardev", f"socket,id=port,path={path},{reconnect_option()}",
            "-device", "virtio-serial-pci",
            "-device", "virtserialport,chardev=port,name=org.virtprof.0"]


def test_a_serial_port_loses_no_sample_to_lost_bytes_a_killed_collector_or_a_jumping_clock(
        start, boot):
    collector = Collector(start, "--listen", "serial:./web-1.sock")
    with Relay("tap", "web-1.sock") as tap:
        guest = boot(qemu=serial_port("tap"))
        guest.run("date -s 1999-01-01")
        began = time.time_ns()
        agent = guest.start(f"{STREAM} --to serial {BUSY}")
        collector.wait_for_more(2)

        tap.upward = losing(random.Random(2), one_in=6)
        wait_until(lambda: collector.status().health.broken_conversations >= 3, "bytes are lost")
        tap.upward = lambda data: data
        guest.run("date -s 2037-01-01")
        collector.wait_for_more(2)

        collector.kill()
        collector.start()
        collector.wait_for_more(2)
        collector.check_has_once(agent.finish(signal.SIGTERM, status=STOPPED))

    assert [described["name"] for described in collector.report()["guests"]] == ["web-1"]
    (first, last), = collector.query("SELECT min(start), max(start) FROM batches")
    assert began < first < last < time.time_ns()


def test_a_guest_without_the_port_is_told_how_to_get_one(x86_guest):
    with x86_guest.start(f"{STREAM} --to serial {BUSY}") as agent:
        agent.wait_to_say("virtprof guests --prepare")


def lend_collector(guest):
    """Returns the command that runs this machine's virtprof in the guest."""
    folder = guest.shared / "host"
    folder.mkdir()
    libraries = re.findall(r"(/\S+) \(0x", run("ldd", VIRTPROF).stdout)
    for file in (VIRTPROF, *libraries):
        shutil.copy(file, folder)
    loader, = folder.glob("ld-linux*")
    return f"/shared/host/{loader.name} --library-path /shared/host /shared/host/virtprof"


def test_vsock_names_a_guest_by_its_cid_and_a_group_token_by_its_firmware(boot):
    """Both ends are inside the guest, so that no vsock is opened on this machine."""
    guest = boot(modules=["vsock_loopback"], smbios=["type=2,asset=i-0123456789abcdef0"],
                 files={"/etc/hosts": "127.0.0.1 collector\n"})
    virtprof = lend_collector(guest)
    over_vsock = guest.start(f"{STREAM} --to vsock:1:7878 {BUSY}")
    over_vsock.wait_to_say("samples are kept for later")
    guest.run(f"mkdir store && {virtprof} token --group web --store store > token")
    guest.start(f"{virtprof} collect --store store --listen vsock:7878 "
                "--listen tls:127.0.0.1:7878").wait_to_say("listening on tls")
    over_tls = guest.start(f"{STREAM} --to tls:collector:7878 --token-file token {BUSY}")
    over_tls.wait_to_say("connected")
    over_tls.wait_to_say("sampling ")
    for agent in (over_vsock, over_tls):
        agent.finish(signal.SIGTERM, status=STOPPED)

    report = json.loads(guest.run(f"{virtprof} report --store store --format json").stdout)
    # QEMU gives an arm64 guest that boots without firmware no DMI tables.
    member = "web/i-0123456789abcdef0" if guest.arch == "x86_64" else "web/lab"
    assert {described["name"]: described["samples"] for described in report["guests"]} == {
        "cid-1": delivered(over_vsock), member: delivered(over_tls)}


class Machine:
    """A guest that only streams. It shares no folder, so that its memory can be saved."""

    def __init__(self, start, name, *arguments):
        kernel = parts.Kernel(parts.NATIVE)
        if not pathlib.Path("initramfs").exists():
            write_initramfs(pathlib.Path("initramfs"), parts.NATIVE, f"{STREAM} --to serial {BUSY}",
                            kernel=kernel)
        self.qemu = start(
            *machine_arguments(parts.NATIVE, None, False, False), "-accel", "tcg", "-m", 256,
            "-nodefaults", "-display", "none", "-serial", "stdio", "-kernel", kernel.image,
            "-initrd", "initramfs", "-append", kernel_command_line(parts.NATIVE),
            "-qmp", "unix:monitor,server=on,wait=off", *serial_port(f"{name}.sock"), *arguments)

    def save(self, path):
        with connect_unix("monitor") as connection, connection.makefile("rw") as monitor:
            def execute(command, **arguments):
                print(json.dumps({"execute": command, "arguments": arguments}), file=monitor,
                      flush=True)
                return next(answer["return"] for answer in map(json.loads, monitor)
                            if "event" not in answer and "QMP" not in answer)

            execute("qmp_capabilities")
            execute("migrate-set-parameters", **{"max-bandwidth": 1 << 40})
            execute("migrate", uri=f"exec:cat > {path}")
            wait_until(lambda: execute("query-migrate")["status"] == "completed", "it is saved")
            execute("cont")


def test_a_guest_that_is_reverted_or_cloned_loses_no_new_samples(start):
    collector = Collector(start, "--listen", "serial:./db.sock", "--listen", "serial:./clone.sock")
    original = Machine(start, "db")
    collector.wait_for_more(2)
    original.save("snapshot")
    collector.wait_for_more(10)
    original.qemu.kill()

    def latest_batches(name):
        return collector.query(
            "SELECT number, start FROM batches WHERE run = (SELECT max(runs.id) FROM runs, guests"
            f" WHERE guest = guests.id AND name = '{name}') ORDER BY number")

    last_of_original, _ = latest_batches("db")[-1]
    for name, run_count in (("db", 2), ("clone", 3)):
        restored_at = time.time_ns()
        restored = Machine(start, name, "-incoming", "exec:cat snapshot")
        wait_until(lambda: len(collector.runs()) == run_count, "a new run has begun")
        collector.wait_for_more(5)
        # Those that the snapshot held back keep the time at which they were made.
        wait_until(lambda: latest_batches(name)[-1][1] > restored_at, "a batch is dated anew")
        restored.qemu.kill()

        numbers, starts = zip(*latest_batches(name))
        assert numbers[0] <= last_of_original, "it went on from the snapshot"
        assert numbers == tuple(range(numbers[0], numbers[-1] + 1))
        assert restored_at < starts[-1] < time.time_ns()
