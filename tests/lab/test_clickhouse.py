"""The store in ClickHouse, on one server and on two shards."""

import json
import os
import random
import re
import signal
import time
import uuid

import pytest

from support import clickhouse, saved, store_suite
from support.link import Collector, Scripted, ask, batches, bulky, delivered, greeted
from support.profiles import report_json
from support.programs import AGENT, VIRTPROF, assert_ends_at_once, stopped, virtprof, wait_until
from support.store_suite import VIEWS, load, random_run, said, steady_run, stored_samples
from support.streams import SECOND
from support.wall_clock import WallClock
from support.web import Web
from support.workloads import workload

pytestmark = pytest.mark.skipif(not clickhouse.PROGRAM, reason=clickhouse.WHY_MISSING)

globals().update(store_suite.TESTS)

DAY = 86400 * SECOND

on_one_server = pytest.mark.parametrize("store", [1], ids=["server"], indirect=True)
on_two_shards = pytest.mark.parametrize("store", [2], ids=["shards"], indirect=True)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with clickhouse.cluster(tmp_path_factory.mktemp("clickhouse"), 2) as started:
        yield started


class Store:
    def __init__(self, servers):
        self.servers, self.database = servers, f"test_{uuid.uuid4().hex}"
        self.location = clickhouse.location(servers, self.database)

    def ask(self, sql):
        return self.servers[0].ask(sql, self.database)


@pytest.fixture(autouse=True, params=[1, 2], ids=["server", "shards"])
def store(request, servers, scratch, monkeypatch):
    made = Store(servers[:request.param])
    monkeypatch.setenv("VIRTPROF_STORE", made.location)
    yield made
    for server in made.servers:
        if not server.process:
            server.start()
        server.ask(f"DROP DATABASE IF EXISTS {made.database}")


def keep_only_rollups(store, level):
    """Removes the sums below a level, so that a report that is still whole has read rollups."""
    store.ask("RENAME TABLE sums TO all_sums")
    store.ask("CREATE TABLE sums AS all_sums")
    store.ask(f"INSERT INTO sums SELECT * FROM all_sums WHERE bitShiftRight(slot, 56) >= {level}")


def hour_of(hostname):
    """From 14:30 to 15:30."""
    made = steady_run(hostname, batches=0)
    for i in range(360):
        made.add("main;parse", 6).add(f"main;f{i % 7}", 4, pid=100 + i % 2).close_batch()
    return made


@on_one_server
@pytest.mark.parametrize("level, since, until", [(1, "14:40", "15:20"), (2, "14:00", "16:00")])
def test_long_range_is_read_from_rollups(store, level, since, until):
    file = hour_of("web-1").write("a.vprof")
    view = "--since", f"2025-03-01T{since}Z", "--until", f"2025-03-01T{until}Z"
    load(file)
    keep_only_rollups(store, level)
    assert said(*view) == said(file, *view)
    assert "the store is damaged" in said("--until", "2025-03-01T14:45Z")


def test_range_that_cuts_through_rollups_is_exact():
    file = hour_of("web-1").write("a.vprof")
    view = "--since", "2025-03-01T14:33:20Z", "--until", "2025-03-01T15:21:10Z"
    load(file)
    assert said(*view) == said(file, *view) and stored_samples(*view) == 2870


@on_one_server
def test_batch_that_comes_after_its_rollup_counts(store):
    whole = hour_of("web-1")
    whole.write("whole.vprof")
    del whole.messages[30:]
    load(whole.write("early.vprof", end=False))
    stale = store.ask("SELECT max(piece) FROM rollups")
    load("whole.vprof")
    assert stored_samples() == 3600

    store.ask("RENAME TABLE rollups TO all_rollups")
    store.ask("CREATE TABLE rollups AS all_rollups")
    store.ask(f"INSERT INTO rollups SELECT * FROM all_rollups WHERE piece = {stale}")
    assert stored_samples() == 3600


def test_batches_that_two_writers_both_inserted_count_once(store):
    chance = random.Random(1)
    files = [random_run(chance, f"guest-{i}").write(f"{i}.vprof") for i in range(3)]
    other = Store(store.servers)
    load(*files)
    load(*files, "--store", other.location)
    for table in "sums", "batches", "rollups", "runs", "stacks", "symbols":
        # On each shard by itself: a Distributed table would pass the rows on only later.
        local = table + "_local" * (len(store.servers) > 1)
        for server in store.servers:
            server.ask(f"INSERT INTO {local} SELECT * FROM {other.database}.{local}",
                       store.database)
    assert store.ask("SELECT count() / uniqExact(guest, run, number) FROM batches") == "2"
    for view in VIEWS[:6]:
        assert said(*view) == said(*files, *view)


@on_one_server
@pytest.mark.parametrize("table", ["stacks", "sums", "batches", "runs"])
def test_commit_that_stopped_halfway_can_be_made_again(store, table):
    load(steady_run("first").write("first.vprof"))
    store.ask(f"RENAME TABLE {table} TO aside")
    store.ask(f"CREATE TABLE {table} AS aside")
    store.ask(f"ALTER TABLE {table} ADD COLUMN obstacle Int64 MATERIALIZED intDiv(1, day - day)")
    load(steady_run().add("new", 5).write("a.vprof"), status=1)
    store.ask(f"DROP TABLE {table}")
    store.ask(f"RENAME TABLE aside TO {table}")
    assert stored_samples() == 30
    load("a.vprof")
    assert said() == said("first.vprof", "a.vprof")


@on_two_shards
def test_each_guest_is_on_one_shard_and_any_server_answers(store):
    load(*(steady_run(f"web-{i}").write(f"{i}.vprof") for i in range(8)))
    first, second = (set(server.ask("SELECT guest FROM batches_local", store.database).split())
                     for server in store.servers)
    assert first and second and not first & second
    assert stored_samples("--store", clickhouse.location(store.servers[1:], store.database)) == 240
    assert store.ask("SELECT uniqExact(key) FROM stacks") == "4"


@on_two_shards
def test_report_fails_while_a_shard_is_down(store, monkeypatch):
    load(*(steady_run(f"web-{i}").write(f"{i}.vprof") for i in range(4)))
    monkeypatch.setenv("VIRTPROF_CLICKHOUSE_USER", "reader")  # whose profile skips such shards
    store.servers[1].kill()
    done = virtprof("report", status=1)
    assert "a server of the cluster is down" in done.stderr and not done.stdout
    store.servers[1].start()
    assert stored_samples() == 120


@on_two_shards
def test_writer_must_name_the_whole_cluster(store):
    load(steady_run().write("a.vprof"))
    one = clickhouse.location(store.servers[:1], store.database)
    for location, complaint in [(one, "was made on a cluster"),
                                (f"{one}?cluster={clickhouse.CLUSTER}", "of every server"),
                                (f"{one}?cluster=other", "no such cluster")]:
        assert complaint in load("a.vprof", "--store", location, status=1).stderr


@on_one_server
def test_https_checks_the_certificate_and_sends_credentials(store, scratch):
    server = store.servers[0]
    secure = "--store", f"clickhouses://127.0.0.1:{server.https}/{store.database}"
    (scratch / "password").write_text(clickhouse.PASSWORD + "\n")
    steady_run().write("a.vprof")

    def attempt(status, **variables):
        named = {f"VIRTPROF_CLICKHOUSE_{name}": str(value) for name, value in variables.items()}
        return load("a.vprof", *secure, status=status, env={**os.environ, **named})

    trusting = {"CA_FILE": server.certificate, "USER": clickhouse.USER}
    assert "cannot be verified" in attempt(1).stderr
    assert "set VIRTPROF_CLICKHOUSE_USER" in attempt(1, **trusting, PASSWORD="wrong").stderr
    assert "cannot read" in attempt(1, **trusting, PASSWORD_FILE="missing").stderr
    assert "stored 30" in attempt(0, **trusting, PASSWORD_FILE="password").stdout
    assert "nothing new" in attempt(0, **trusting, PASSWORD=clickhouse.PASSWORD).stdout
    trusting["CA_FILE"] = "authority"
    (scratch / "authority").write_bytes(saved.FORMS["cr"](server.certificate.read_text()))
    for save in saved.VALUE_FORMS.values():
        (scratch / "password").write_bytes(save(clickhouse.PASSWORD + "\n"))
        assert "nothing new" in attempt(0, **trusting, PASSWORD_FILE="password").stdout


@on_one_server
def test_database_that_is_not_ours_to_use_is_refused(store):
    steady_run().write("a.vprof")
    assert "does not exist" in virtprof("report", status=1).stderr
    store.servers[0].ask(f"CREATE DATABASE {store.database}")
    store.ask("CREATE TABLE orders (id UInt8) ENGINE = Memory")
    assert "another program's" in load("a.vprof", status=1).stderr
    store.ask("DROP TABLE orders")

    load("a.vprof")
    store.ask("INSERT INTO virtprof VALUES (3, 0)")
    assert "from a newer virtprof" in virtprof("report", status=1).stderr
    assert "from a newer virtprof" in load("a.vprof", status=1).stderr


@on_one_server
def test_lost_stacks_are_reported_and_their_samples_kept(store):
    load(steady_run(start=86400 * SECOND).write("a.vprof"))
    store.ask("ALTER TABLE stacks DROP PARTITION 1")
    assert "lost some frames" in said() and report_json()["samples"] == 30


def collect(start, store, host, *arguments, **options):
    return Collector(start, "--state", host, "--host", host, *arguments, store=store.location,
                     socket_path=f"{host}.socket", **options)


def health(host):
    return ask(host, question="QUESTION_STATUS").status.health


def wait_for_more(hosts, figure):
    before = {host: getattr(health(host), figure) for host in hosts}
    wait_until(lambda: all(getattr(health(host), figure) > before[host] for host in hosts),
               f"each collector has more {figure}")


@on_two_shards
def test_two_collectors_lose_and_repeat_nothing_while_shards_are_killed(start, store):
    hosts, moments = ["kvm-1", "kvm-2"], random.Random(3)
    collectors = [collect(start, store, host) for host in hosts]
    agents = [start(AGENT, "stream", "--to", collector.address, "-F", 999, "--interval", "200ms",
                    "-p", start(workload("shares.c")).pid) for collector in collectors * 2]
    for shard in reversed(store.servers):
        wait_for_more(hosts, "stored_batches")
        time.sleep(moments.uniform(0, 1))
        shard.kill()
        for collector in collectors:
            collector.background.wait_to_say("nothing is being acknowledged")
        shard.start()
    wait_for_more(hosts, "stored_batches")
    for agent in agents:
        agent.process.send_signal(signal.SIGTERM)

    sent = [delivered(agent.finish()) for agent in agents]
    stored = {row["host"]: row["samples"] for row in report_json("--by", "host")["rows"]}
    assert stored == {"kvm-1": sum(sent[0::2]), "kvm-2": sum(sent[1::2])}
    assert "the store" not in said()


@on_two_shards
def test_batches_sent_to_two_collectors_at_once_count_once(start, store):
    run = steady_run(batches=5, start=time.time_ns() - 60 * SECOND)
    first, second = (collect(start, store, host) for host in ("kvm-1", "kvm-2"))
    agents = [Scripted(collector.socket_path, run) for collector in (first, second)]
    for agent in agents:
        assert agent.hello().greeting.highest_batch == 0
    for message in run.messages:
        for agent in agents:
            agent.say(message, fingerprint=message.batch.number)
    for agent in agents:
        agent.wait_for(5)
    assert stored_samples() == 50

    greeting = agents[1].hello(first_batch=4, last_batch=6).greeting
    assert greeting.highest_batch == 5 and greeting.stored_fingerprints == [4, 5]
    for agent in agents:
        agent.close()


def load_aged(name, days, *arguments, **options):
    made = steady_run(name, start=time.time_ns() - days * DAY)
    return load(made.write(f"{name}.vprof"), *arguments, **options)


def test_retention_drops_whole_days(start, store):
    load_aged("old", 9)
    load_aged("new", 1)
    collector = collect(start, store, "kvm-1", "--retain", "5d")
    collector.background.wait_to_say("pruned 3 batches for --retain")
    wait_until(lambda: health("kvm-1").pruned_batches == 3, "the collector has counted them")

    assert stored_samples() == 30 and "lost some frames" not in said()
    assert "were pruned" in said("--guest", "old")
    assert "3 batches that the store has pruned" in load("old.vprof").stderr
    assert "older than the store's retention" in load_aged("late", 7, status=1).stderr
    for table in "batches", "sums", "rollups", "stacks", "symbols":
        assert store.ask(f"SELECT count() FROM {table}"
                         f" WHERE day < {time.time_ns() // DAY - 5}") == "0"


@pytest.mark.parametrize("limits", [(), ("--retain", "30d"), ("--max-size", "1G")])
def test_one_collectors_retention_does_not_prune_the_fleet(start, store, limits):
    collect(start, store, "kvm-2", *limits).stop()
    load_aged("theirs", 9, "--host", "kvm-2")
    hasty = collect(start, store, "kvm-1", "--retain", "5d")
    hasty.background.wait_to_say("no collector of the host kvm-2 has let them go")
    load_aged("late", 7)
    assert stored_samples() == 60

    collect(start, store, "kvm-2", "--retain", "8d").background.wait_to_say("pruned 3 batches")
    assert stored_samples() == stored_samples("--guest", "late") == 30


@on_one_server
def test_days_stay_for_a_host_whose_collector_has_not_registered(start, store):
    load_aged("ours", 12, "--host", "kvm-1")
    load_aged("theirs", 9, "--host", "kvm-2")
    store.ask("DROP TABLE collectors")  # as 0.1.0 leaves a store
    assert stored_samples() == 60
    collector = collect(start, store, "kvm-1", "--retain", "5d")
    collector.background.wait_to_say("no collector of the host kvm-2 has let them go")
    assert stored_samples() == stored_samples("--guest", "theirs") == 30


@on_one_server
def test_a_collector_whose_clock_is_ahead_drops_no_day(start, store):
    load_aged("new", 1)
    collect(start, store, "kvm-1", "--retain", "5d", prefix=WallClock("+365d").prefix).stop()
    load_aged("newer", 0)
    assert stored_samples() == 60


@on_one_server
def test_size_cap_drops_the_oldest_days(start, store):
    load(*(bulky(f"day-{i}", 20, start=i * DAY).write(f"{i}.vprof") for i in (1, 2, 3)))
    size = store.ask(f"SELECT sum(bytes_on_disk) FROM system.parts WHERE active"
                     f" AND database = '{store.database}'")
    collector = collect(start, store, "kvm-1", "--max-size", int(size) * 5 // 6)
    collector.background.wait_to_say("pruned 20 batches for --max-size")
    assert stored_samples() == stored_samples("--guest", "day-[23]") == 40


@on_one_server
@pytest.mark.parametrize("command", [["report"], ["top", "--plain"], ["import", "a.vprof"]])
def test_a_stopped_server_is_reported_and_given_up(store, command):
    virtprof("import", batches().write("a.vprof"))
    with stopped(store.servers[0].process.pid):
        said = virtprof(*command, status=1).stderr
    assert "still waiting for ClickHouse at" in said and "does not answer" in said


@on_one_server
def test_a_collector_serves_and_stops_while_its_server_is_stopped(store, start):
    collector = Collector(start, "--state", "state", "--web", "0", store=store.location)
    web = Web(collector.background)
    agent = greeted(batches())
    with stopped(store.servers[0].process.pid):
        agent.say(agent.run.messages[0])
        collector.background.wait_to_say("still waiting for ClickHouse at")
        assert b"virtprof_store_readable 0" in web.ask("/metrics").body
        assert_ends_at_once(collector.background)


@on_one_server
def test_a_collector_starts_while_its_server_is_down(store, start):
    store.servers[0].kill()
    collector = Collector(start, "--state", "state", store=store.location)
    assert "cannot be reached" in collector.background.stderr
    store.servers[0].start()
    collector.background.wait_to_say("the store takes batches again")
    collector.take(batches())
    assert report_json()["samples"] == 30


@on_one_server
def test_the_api_has_the_server_sum_as_a_report_does(store, start):
    def groupings(log):
        return set(re.findall(r"bytes: (SELECT .*)", log))

    virtprof("import", batches().write("a.vprof"))
    debugging = {"env": os.environ | {"VIRTPROF_DEBUG": "1"}}
    web = Web(start(VIRTPROF, "serve", "--web", "0", **debugging))
    done = virtprof("report", "--by", "function", "--format", "json", **debugging)
    assert web.ask("/api/report", by="function").json()["rows"] == json.loads(done.stdout)["rows"]
    assert groupings(done.stderr) <= groupings(web.background.stderr)
