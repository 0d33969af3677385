"""What a collector deletes from its folder, and what it does when the disk or the clock fails."""

import contextlib
import os
import pathlib
import re
import shutil
import time

import pytest

from support.link import Collector, Scripted, batches, bulky, connect_tls, greeted
from support.profiles import report_json
from support.programs import virtprof, wait_until
from support.streams import SECOND
from support.wall_clock import WallClock

pytestmark = pytest.mark.usefixtures("scratch")

HOUR = 3600 * SECOND
DAY = 24 * HOUR
MIB = 1 << 20


def ago(age):
    return time.time_ns() - age


def load(made, *arguments, store="store", **options):
    return virtprof("import", made.write("run.vprof"), "--store", store, *arguments, **options)


def samples_by_guest(store="store"):
    return {guest["name"]: guest["samples"] for guest in report_json("--store", store)["guests"]}


def folder_size(folder):
    return sum(file.stat().st_size for file in pathlib.Path(folder).iterdir())


@pytest.mark.parametrize("option, value", [
    ("--retain", "14"), ("--retain", "1209600"), ("--retain", "3M"), ("--retain", "3m"),
    ("--retain", "14s"), ("--max-size", "20"), ("--max-size", "20K"), ("--max-size", "20B"),
    ("--thin-after", "14"), ("--thin-after", "3M"), ("--thin-after", "3m"),
])
def test_a_limit_that_cannot_be_meant_is_refused_before_the_store_is_touched(option, value):
    said = virtprof("collect", "--store", "store", "--listen", "unix:in", option, value, status=2)
    assert option in said.stderr and f"'{value}'" in said.stderr
    assert not os.path.exists("store")


def test_thinning_what_would_be_gone_is_refused():
    said = virtprof("collect", "--store", "store", "--listen", "unix:in", "--thin-after", "14d",
                    "--retain", "7d", status=2)
    assert "make --retain the longer" in said.stderr and not os.path.exists("store")


def test_only_hours_that_are_old_enough_are_thinned_and_they_are_pruned_in_turn(start):
    old = batches("old", start=ago(5 * DAY))
    for made in old, batches("recent", start=ago(DAY - HOUR)):
        load(made)
    Collector(start, "--retain", "14d").stop()
    assert not report_json("--store", "store")["thinned_until"]

    collector = Collector(start, "--thin-after", "1d", "--retain", "14d")
    collector.background.wait_to_say("thinned 3 batches for --thin-after")
    collector.stop()
    assert not report_json("--store", "store", "--guest", "recent")["thinned_until"]

    Collector(start, "--retain", "2d").stop()
    assert "3 batches that the store has pruned" in load(old).stderr
    assert samples_by_guest() == {"recent": 30}


def test_a_clock_that_is_ahead_thins_only_what_is_old(start):
    load(batches("recent", start=ago(13 * DAY)))
    load(batches("old", start=ago(15 * DAY)))
    collector = Collector(start, "--thin-after", "14d", prefix=WallClock("+365d").prefix)
    collector.background.wait_to_say("thinned 3 batches")
    collector.stop()
    assert not report_json("--store", "store", "--guest", "recent")["thinned_until"]


def test_old_samples_are_pruned_and_each_is_logged(start):
    collector = Collector(start, "--retain", "1h")
    collector.take(batches("old", count=1), host_start_ns=ago(2 * HOUR))
    collector.background.wait_to_say("pruned 1 batch for --retain")
    collector.take(batches("older"), host_start_ns=ago(3 * HOUR))
    collector.take(batches("new"))
    collector.stop()
    assert samples_by_guest() == {"new": 30}
    assert "pruned 3 batches for --retain" in collector.background.stderr


def test_a_clock_that_jumps_ahead_prunes_only_what_is_old(start):
    clock = WallClock()
    collector = Collector(start, "--retain", "14d", prefix=clock.prefix)
    collector.take(batches("recent"), host_start_ns=ago(13 * DAY))
    clock.set("+365d")
    collector.background.wait_to_say("the clock has jumped ahead")
    collector.stop()
    collector.start()
    collector.background.wait_to_say("the clock has jumped ahead")

    clock.set("+0")
    collector.take(batches("old"), host_start_ns=ago(15 * DAY))
    collector.stop()
    assert samples_by_guest() == {"recent": 30}


def test_a_clock_that_is_ahead_at_the_first_start_prunes_only_what_is_old(start):
    load(batches("recent", start=ago(13 * DAY)))
    load(batches("old", start=ago(15 * DAY)))
    Collector(start, "--retain", "14d", prefix=WallClock("+365d").prefix).stop()
    assert samples_by_guest() == {"recent": 30}


def test_an_import_older_than_the_retention_fails_and_says_why(start):
    Collector(start, "--retain", "14d", "--state", "state").stop()
    made = batches("guest", start=ago(14 * DAY + 36 * HOUR), interval=DAY)
    said = load(made, status=1)
    assert "stored 20 samples in 2 batches" in said.stdout
    assert "1 batches of run.vprof: they are older than the store's retention" in said.stderr

    Collector(start).stop()
    load(made)
    assert samples_by_guest() == {"guest": 30}


def test_a_flood_evicts_only_itself(start):
    collector = Collector(start, "--max-size", "2M")
    collector.take(batches("modest"), host_start_ns=ago(HOUR))
    collector.take(bulky("greedy", 100))
    collector.stop()
    assert folder_size("store") <= 2 * MIB
    kept = samples_by_guest()
    assert kept["modest"] == 30
    logged = re.findall(r"pruned (\d+) batch\w* for --max-size", collector.background.stderr)
    assert sum(map(int, logged)) == 100 - kept["greedy"]


@pytest.mark.parametrize("group", ["", "web/"])
def test_departed_guests_give_way_to_a_live_one(start, group):
    files = []
    for number in range(180):
        made = batches(f"{group}gone-{number}", count=0, start=ago((200 - number) * 60 * SECOND))
        files.append(made.add(os.urandom(1500).hex()).close_batch().write(f"{number}.vprof"))
    virtprof("import", *files, "--store", "store")
    load(bulky(f"{group}live", 4, start=ago(60 * SECOND)))
    Collector(start, "--max-size", "1M").stop()

    kept = samples_by_guest()
    assert kept.pop(f"{group}live") == 4
    assert 0 < len(kept) < 180
    assert set(kept) == {f"{group}gone-{number}" for number in range(180 - len(kept), 180)}


def test_a_cap_takes_little_more_than_it_must_from_guests_that_lie_side_by_side(start):
    """Each guest loses its oldest batches, so no page of the file is emptied."""
    began = ago(HOUR)
    virtprof("import", "--store", "store", *(
        batches(f"old-{number}", count=40, start=began).write(f"{number}.vprof")
        for number in range(300)))
    before = folder_size("store")
    Collector(start, "--max-size", "2M").stop()
    assert folder_size("store") <= 2 * MIB < before
    assert sum(samples_by_guest().values()) / (300 * 40 * 10) > MIB / before


def member(collector, token, made):
    agent = Scripted(connect_tls(collector.tls_address), made)
    return agent, agent.hello(token=token)


def make_token(*arguments):
    return virtprof("token", *arguments, "--store", "store").stdout.strip()


def test_a_group_has_one_share_however_many_names_it_takes(start):
    collector = Collector(start, "--listen", "tls:127.0.0.1:0", "--max-size", "2M")
    collector.take(bulky("db", 4), host_start_ns=ago(HOUR))
    token = make_token("--group", "web")
    for number in range(60):
        member(collector, token, bulky(f"name-{number}", 1))[0].deliver().close()
    collector.stop()
    kept = samples_by_guest()
    assert kept["db"] == 4 and "web/name-59" in kept and "web/name-0" not in kept


def test_a_group_leaves_connections_for_others(start):
    collector = Collector(start, "--listen", "tls:127.0.0.1:0", prefix=("prlimit", "--nofile=80"))
    token = make_token("--group", "web")
    members = [member(collector, token, batches(f"name-{number}")) for number in range(21)]
    assert all(answer.HasField("greeting") for _, answer in members[:20])
    assert "the group web already has 20 connections" in members[20][1].refusal.reason
    assert member(collector, make_token("db"), batches())[1].HasField("greeting")


def replace_folder():
    shutil.copytree("store", "copy", ignore=shutil.ignore_patterns("control"))
    os.rename("store", "former")
    os.rename("copy", "store")


@pytest.mark.parametrize("mishap", [
    lambda: shutil.rmtree("store"), replace_folder, lambda: os.unlink("store/samples.db"),
    lambda: os.unlink("store/samples.db-wal"),
], ids=["removed", "replaced", "file", "log"])
def test_nothing_is_acknowledged_once_the_store_is_gone(start, mishap):
    collector = Collector(start)
    agent = greeted(batches())
    agent.deliver(agent.run.messages[0])
    mishap()
    with contextlib.suppress(ConnectionError):
        answer = agent.say(agent.run.messages[1]).hear()
        assert not answer or answer.HasField("refusal")
    assert "was removed or replaced" in collector.background.finish(status=1).stderr


class Disk:
    """A small file system, in a mount namespace of its own."""

    def __init__(self, start, size):
        os.mkdir("disk")
        holder = start("unshare", "--mount", "sh", "-c", f"mount -t tmpfs -o size={size} none disk"
                       " && echo mounted && exec sleep infinity")
        holder.wait_to_say("mounted")
        self.start, self.path = start, pathlib.Path(f"/proc/{holder.pid}/cwd/disk")
        self.prefix = "nsenter", "--mount", "--wd", "--target", holder.pid

    def collect(self, *arguments):
        collector = Collector(self.start, *arguments, store="disk/store", prefix=self.prefix)
        collector.store = self.path / "store"
        return collector

    def fill(self):
        with contextlib.suppress(OSError), open(self.path / "filler", "ab", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 16))

    @property
    def free(self):
        return shutil.disk_usage(self.path).free


@pytest.mark.root
def test_a_full_disk_stops_acknowledgements_until_there_is_room(start):
    disk = Disk(start, "12m")
    collector = disk.collect()
    disk.fill()

    agent = greeted(bulky("guest", 20))
    assert "disk is full" in agent.say(agent.run.messages[0]).hear().refusal.reason
    collector.background.wait_to_say("nothing is being acknowledged")
    assert "full" in collector.status().health.store_trouble

    (disk.path / "filler").unlink()
    collector.take(agent.run)
    collector.background.wait_to_say("takes batches again")
    health = collector.status().health
    assert (health.stored_batches, health.store_trouble) == (20, "")


@pytest.mark.root
@pytest.mark.parametrize("options, reserve", [((), 2 * MIB), (("--min-free", "6M"), 6 * MIB)])
def test_the_collector_leaves_a_reserve_and_deletes_nothing_for_it(start, options, reserve):
    disk = Disk(start, "20m")
    (disk.path / "filler").write_bytes(bytes(10 * MIB))
    collector = disk.collect(*options)
    agent = greeted(bulky("guest", 200))
    for message in agent.run.messages:
        answer = agent.say(message).hear()
        assert disk.free >= reserve
        if answer.HasField("refusal"):
            break
    assert "disk is full" in answer.refusal.reason and disk.free < reserve + MIB
    collector.background.wait_to_say(f"{reserve / MIB} MiB are to stay free")

    (disk.path / "filler").unlink()
    again = greeted(agent.run)
    for message in agent.run.messages[:message.batch.number + 1]:
        again.deliver(message)
    health = collector.status().health
    assert (health.stored_batches, health.pruned_batches) == (message.batch.number, 0)


@pytest.mark.root
@pytest.mark.parametrize("stop", [Collector.stop, Collector.kill])
@pytest.mark.parametrize("limit", [("--retain", "1h"), ("--max-size", "3M")])
def test_pruning_makes_room_on_a_full_disk(start, limit, stop):
    disk = Disk(start, "64m")
    collector = disk.collect()
    collector.take(bulky("old", 100), host_start_ns=ago(2 * HOUR))
    collector.take(bulky("new", 10))
    stop(collector)
    disk.fill()

    collector = disk.collect(*limit)
    collector.background.wait_to_say(f"for {limit[0]}")
    assert "old batches stay" not in collector.background.stderr
    assert disk.free > 2 * MIB and folder_size(collector.store) <= 3 * MIB
    wait_until(lambda: collector.status().health.pruned_batches, "the pruning is counted")
    assert 0 < collector.status().health.pruned_batches <= 100
    collector.stop()
    shutil.copytree(collector.store, "store", ignore=shutil.ignore_patterns("control"))
    assert samples_by_guest()["new"] == 10


@pytest.mark.root
def test_a_store_without_ballast_loses_nothing_until_pruning_has_room(start):
    disk = Disk(start, "64m")
    collector = disk.collect()
    collector.take(bulky("guest", 100))
    collector.stop()
    (collector.store / "ballast").rename(disk.path / "spare")
    disk.fill()

    collector = disk.collect("--max-size", "4M")
    collector.background.wait_to_say("pruning needs a little room")
    assert collector.status().health.pruned_batches == 0
    (disk.path / "spare").unlink()
    wait_until(lambda: collector.status().health.store_bytes, "a pruning has succeeded")
    assert 3 * MIB < folder_size(collector.store) <= 4 * MIB
