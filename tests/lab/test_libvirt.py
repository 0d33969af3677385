"""A collector beside a real libvirtd, with real guests that stream over virtio-serial."""

import datetime
import json
import os
import pathlib
import re
import signal

import pytest

from support import streams
from support.fleets import open_fleet
from support.programs import assert_ends_at_once, stopped, wait_until
from support.web import Web

from . import parts
from .virtd import CONTROLLER, Libvirtd

STREAM = "virtprof-agent stream --to serial --interval 1s -- /{} >/dev/null 2>&1 &"
# Busy enough to be in each batch, but not so busy that it slows the test.
WORKLOAD = """#!/bin/sh
/shares &
while :; do sleep 0.1; kill -STOP $!; sleep 0.5; kill -CONT $!; done
"""
PORT = "/dev/$(basename $(dirname $(grep -l org.virtprof.0 /sys/class/virtio-ports/*/name)))"


def frames_that_each_get_an_answer():
    strays = (streams.pb.Message(run_id=bytes(16), conversation=number,
                                 keep_alive={}) for number in range(1, 2000))
    return streams.preamble() + b"".join(map(streams.frame, strays))


@pytest.fixture(scope="module")
def libvirtd():
    files = {"/shares": parts.workload(parts.NATIVE, "shares.c"), "/serve": WORKLOAD,
             "/query": WORKLOAD, "/again": WORKLOAD, "/strays": frames_that_each_get_an_answer()}
    with Libvirtd(files) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def web(libvirtd):
    """Runs before any collector does."""
    domain = libvirtd.define("web-1")
    domain.virsh("start")
    domain.wait_to_boot().type(STREAM.format("serve"))
    return domain


@pytest.fixture(scope="module")
def database(libvirtd):
    """Defined, without the channel, and not started."""
    return libvirtd.define("db-2", devices=CONTROLLER)


@pytest.fixture
def collector(libvirtd, web, start):
    collector = start(libvirtd.virtprof, "collect", "--libvirt", libvirtd.uri, **libvirtd.options)
    collector.wait_to_say("attached to web-1")
    yield collector
    collector.finish(signal.SIGTERM)
    assert "does not answer" not in collector.stderr


def now():
    return datetime.datetime.now().astimezone().isoformat()


def report(libvirtd, *filters):
    return json.loads(libvirtd.run("report", "--format", "json", *filters).stdout)


def wait_for_samples(libvirtd, guest, *filters):
    """Waits for samples that are taken from now on."""
    since = now()
    wait_until(lambda: report(libvirtd, "--guest", guest, "--since", since, *filters)["samples"],
               f"{guest} is heard")


def guests(libvirtd):
    listed = json.loads(libvirtd.run("guests", "-c", libvirtd.uri, "--json").stdout)
    return {guest["name"]: guest for guest in listed}


def ensure_streaming(libvirtd, database):
    """Each test can run by itself, though they are quicker in order."""
    if "channel" in guests(libvirtd)["db-2"]["lacks"]:
        libvirtd.run("guests", "-c", libvirtd.uri, "--prepare", "db-2", "--yes")
    if guests(libvirtd)["db-2"]["state"] != "running":
        database.virsh("start")
        database.wait_to_boot().type(STREAM.format("query"))


def test_a_channel_that_is_plugged_in_is_attached_to(libvirtd, collector, database):
    database.virsh("start")
    database.wait_to_boot()
    assert "channel" in guests(libvirtd)["db-2"]["lacks"]

    done = libvirtd.run("guests", "-c", libvirtd.uri, "--prepare", "db-2", "--yes")
    assert "no restart is needed" in done.stdout
    collector.wait_to_say("attached to db-2")
    assert "org.virtprof.0" in database.virsh("dumpxml", "--inactive").stdout
    assert {"channel", "agent"} & set(guests(libvirtd)["db-2"]["lacks"]) == {"agent"}

    database.type(STREAM.format("query"))
    wait_for_samples(libvirtd, "db-2")


def test_the_page_lists_each_domain_with_what_it_lacks(libvirtd, web, start, page):
    def has(name, health):
        rows = {row["Guest"].split()[0]: row for row in page.rows("guests")}
        return rows.get(name, {}).get("Health", "").startswith(health) and rows[name]

    bare = libvirtd.define("bare-3", devices="")
    collector = start(libvirtd.virtprof, "collect", "--libvirt", libvirtd.uri,
                      "--web", "127.0.0.1:0", **libvirtd.options)
    try:
        open_fleet(page, Web(collector))
        assert "guests --prepare bare-3" in wait_until(lambda: has("bare-3", "Shut off"),
                                                       "it is listed")["Advice"]
        bare.virsh("start", "--paused")
        page.press("r")
        wait_until(lambda: has("bare-3", "Paused"), "it is paused")
        bare.virsh("resume")
        page.press("r")
        wait_until(lambda: has("bare-3", "No agent") and has("web-1", "Connected"), "both run")
    finally:
        libvirtd.virsh("destroy", bare.name, status=None)
        bare.virsh("undefine")
    collector.finish(signal.SIGTERM)


def test_guests_appear_under_their_domains_names_whatever_they_claim(libvirtd, collector, database):
    ensure_streaming(libvirtd, database)
    for name, script in ("web-1", "serve"), ("db-2", "query"):
        wait_for_samples(libvirtd, name, "--function", "sixty")
        wait_until(lambda: report(libvirtd, "--guest", name, "--name", script)["samples"],
                   f"{script}, which seldom runs, has a sample")

    rows = report(libvirtd, "--by", "process")["rows"]
    assert {row["guest"] for row in rows} == {"web-1", "db-2"}
    assert {row["guest"] for row in rows if row["process"] == "serve"} == {"web-1"}
    assert {row["guest"] for row in rows if row["process"] == "query"} == {"db-2"}

    listed = guests(libvirtd)
    assert set(listed) == {"web-1", "db-2"}
    for guest in listed.values():
        assert (guest["agent"]["hostname"], guest["agent"]["identity"]) == ("impostor", "libvirt")
        assert guest["sampler"] == "timer" and guest["last_heard"]
        assert not {"channel", "agent", "unheard"} & set(guest["lacks"])


def test_a_guest_is_heard_again_after_a_reboot(libvirtd, collector, database):
    ensure_streaming(libvirtd, database)
    wait_for_samples(libvirtd, "db-2")
    boots = database.console.count("the guest has booted")
    database.type("reboot -f")
    wait_for_samples(libvirtd, "web-1")
    database.wait_to_boot(boots + 1).type(STREAM.format("again"))
    wait_for_samples(libvirtd, "db-2", "--name", "again")


def test_a_guest_is_heard_again_after_a_save_and_restore(libvirtd, collector, web):
    wait_for_samples(libvirtd, "web-1")
    web.virsh("managedsave")
    collector.wait_to_say("detached from web-1")
    saved = guests(libvirtd)["web-1"]
    assert (saved["state"], saved["agent"], saved["sampler"]) == ("saved", None, "timer")
    assert saved["last_heard"]

    web.virsh("start")
    wait_for_samples(libvirtd, "web-1")


def test_no_batch_is_lost_while_libvirtd_restarts(libvirtd, collector):
    wait_for_samples(libvirtd, "web-1")
    since = now()
    libvirtd.stop()
    collector.wait_to_say("lost libvirt")
    libvirtd.start()
    collector.wait_to_say("libvirt is back")
    wait_for_samples(libvirtd, "web-1")

    whole = report(libvirtd, "--guest", "web-1", "--since", since)
    assert len(whole["guests"][0]["coverage"]) == 1 and whole["lost"] == 0


def test_a_hung_qemu_holds_up_no_other_guest(libvirtd, collector, database):
    ensure_streaming(libvirtd, database)
    collector.wait_to_say("attached to db-2")
    os.kill(database.pid, signal.SIGSTOP)
    try:
        since = now()
        wait_for_samples(libvirtd, "web-1")
        wait_until(lambda: report(libvirtd, "--guest", "web-1", "--since", since)
                   ["guests"][0]["host_run_ns"], "the host's figures go on")
        assert guests(libvirtd)["db-2"]["state"] == "running"
    finally:
        os.kill(database.pid, signal.SIGCONT)


def test_collectors_that_start_beside_a_hung_qemu_do_not_hang_libvirtd(libvirtd, database, start):
    def collect():
        started = start(libvirtd.virtprof, "collect", "--libvirt", libvirtd.uri, **libvirtd.options)
        started.wait_to_say("attached to web-1")
        return started

    first = collect()
    ensure_streaming(libvirtd, database)
    first.wait_to_say("attached to db-2")
    os.kill(database.pid, signal.SIGSTOP)
    try:
        first.finish(signal.SIGTERM)
        for _ in range(3):
            collector = collect()
            wait_until(lambda: re.search("attached to db-2|accepts no conn", collector.stderr),
                       "it has tried the hung domain")
            wait_for_samples(libvirtd, "web-1")
            collector.finish(signal.SIGTERM)
        assert "db-2" in libvirtd.virsh("list").stdout
    finally:
        os.kill(database.pid, signal.SIGCONT)


@pytest.mark.parametrize("command", [["collect", "--libvirt"], ["guests", "-c"], ["top", "-c"]])
def test_a_stopped_libvirtd_is_reported_and_holds_up_no_signal(libvirtd, start, command):
    with stopped(libvirtd.process.pid):
        waiting = start(libvirtd.virtprof, *command, libvirtd.uri, **libvirtd.options)
        waiting.wait_to_say("still waiting for libvirt at")
        assert_ends_at_once(waiting)


def kibibytes_held_at_most(pid):
    status = pathlib.Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0])


def test_a_guest_that_floods_and_never_reads_holds_up_no_other(libvirtd, collector, database):
    ensure_streaming(libvirtd, database)
    collector.wait_to_say("attached to db-2")
    wait_for_samples(libvirtd, "web-1")
    before = kibibytes_held_at_most(collector.pid)

    database.type(f"killall -9 virtprof-agent; until command exec 3>{PORT}; do sleep 0.1; done; "
                  "while :; do cat /strays; done >&3 &")
    collector.wait_to_say("db-2 does not read its channel")
    database.type("cat /dev/zero >&3 &")
    for _ in range(3):
        wait_for_samples(libvirtd, "web-1")
    assert kibibytes_held_at_most(collector.pid) - before < 32 * 1024

    database.virsh("destroy")
    collector.wait_to_say("detached from db-2")


def test_a_domain_that_cannot_take_the_channel_now_is_told_to_restart(libvirtd):
    bare = libvirtd.define("bare", devices="")
    bare.virsh("start", "--paused")
    done = libvirtd.run("guests", "-c", libvirtd.uri, "--prepare", "bare", "--yes")
    assert "bare needs a restart" in done.stdout
    assert "restart" in guests(libvirtd)["bare"]["lacks"]

    bare.virsh("destroy")
    bare.virsh("start", "--paused")
    assert not {"restart", "channel"} & set(guests(libvirtd)["bare"]["lacks"])
    bare.virsh("destroy")
    bare.virsh("undefine")
