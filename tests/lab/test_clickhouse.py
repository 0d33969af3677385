"""The store in ClickHouse: on one server, and where that makes a difference, on two shards."""

import contextlib
import json
import os
import random
import re
import time

import pytest

from support import clickhouse, histories, saved, store_suite, thinning_suite
from support.clickhouse import Store
from support.histories import EVENING, HOUR, MINUTE, when
from support.link import Collector, Scripted, ask, batches, bulky, greeted
from support.profiles import report_json
from support.programs import VIRTPROF, assert_ends_at_once, stopped, virtprof, wait_until
from support.store_suite import VIEWS, load, random_run, said, steady_run, stored_samples
from support.streams import SECOND, Run
from support.wall_clock import WallClock
from support.web import Web

pytestmark = pytest.mark.skipif(not clickhouse.PROGRAM, reason=clickhouse.WHY_MISSING)

globals().update(store_suite.TESTS | thinning_suite.TESTS)

DAY = 86400 * SECOND
DAILY_TABLES = "batch_sums", "dictionaries", "rollup_sums", "pooled_sums"
DEBUGGING = {"VIRTPROF_DEBUG": "1"}

on_two_shards = pytest.mark.parametrize("store", [2], ids=["shards"], indirect=True)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with clickhouse.cluster(tmp_path_factory.mktemp("clickhouse"), 2) as started:
        yield started


@pytest.fixture(autouse=True)
def store(request, servers, scratch, monkeypatch):
    made = Store(servers[:getattr(request, "param", 1)])
    monkeypatch.setenv("VIRTPROF_STORE", made.location)
    yield made
    made.drop()


def tables_read(*view):
    """Those from which a report takes samples."""
    log = virtprof("report", *view, env=os.environ | DEBUGGING).stderr
    return {table for table, statement in [("batch_sums", "guest, run, slot, thinned, number"),
                                           ("rollup_sums", "id, outline, used"),
                                           ("pooled_sums", "id, used")]
            if f"SELECT {statement}" in log}


def hour_of(hostname):
    """From 14:30 to 15:30."""
    made = steady_run(hostname, batches=0)
    for i in range(360):
        made.add("main;parse", 6).add(f"main;f{i % 7}", 4, pid=100 + i % 2).close_batch()
    return made


def calm_history(chance):
    """As histories.random_history(), but with ordinary batches, whose headers can be summed."""
    runs = histories.random_history(chance)
    for guest in "calm-1", "calm-2", "calm-3":
        for start in EVENING + chance.randrange(10 * SECOND), EVENING + 70 * MINUTE:
            made = histories.new_run(chance, guest, start, 100 * SECOND, sees_stolen=True,
                                     off_cpu=True, other_types=histories.TRACEPOINTS,
                                     labels={"role": guest[-1]})
            for _ in range(40):
                histories.add_samples(chance, made)
                made.batch.guest_clocks.busy_ns.append(chance.randint(0, 9 * SECOND))
                made.batch.guest_clocks.steal_ns.append(chance.randint(0, SECOND))
                made.batch.next_duration_ns = made.interval
                made.close_batch()
                made.time += chance.randint(-999, 999) * 1000
            runs.append(made)
    return runs


@on_two_shards
def test_rollups_give_the_reports_that_a_folder_does():
    files = histories.write_all(calm_history(random.Random(5)))
    load(*files)
    load(*files, "--store", "folder")
    ragged = f"--since {when(EVENING + 17 * MINUTE)} --until {when(EVENING + 111 * MINUTE)}"
    sides = f"--since {when(EVENING + HOUR)} --base-since {when(EVENING)} --guest calm*"
    views = ["", "--by function", f"--by function {ragged}", "--by unit", "--by thread",
             "--by function --label role=2", "--by process --function f1", "--by guest --off-cpu",
             "--by service,function --exclude f2", "--by function --unit nginx.service",
             "--by function --event syscalls:*", "--exits", "--by function --domain *", "--tree",
             "--by line --guest calm*", f"--by function {sides}", f"--by service {sides}"]
    for view in views:
        # Where runs overlap, each store cuts a batch in the order of its own ids.
        view = *view.split(), *["--guest", "[!w]*"] * ("--guest" not in view), "-n", "all"
        assert report_json(*view) == report_json(*view, "--store", "folder"), view


@pytest.mark.parametrize("since, until", [("14:40", "15:20"), ("14:00", "16:00")])
def test_long_range_is_read_from_rollups(since, until):
    files = [hour_of(name).write(name) for name in ("web-1", "web-2")]
    view = "--since", f"2025-03-01T{since}Z", "--until", f"2025-03-01T{until}Z"
    load(*files)
    assert said(*view) == said(*files, *view)
    assert tables_read(*view) == {"rollup_sums"}
    assert tables_read(*view, "--by", "function") == {"pooled_sums"}
    assert tables_read(*view, "--by", "thread,function") == {"batch_sums"}


def test_range_that_cuts_through_rollups_is_exact():
    file = hour_of("web-1").write("a.vprof")
    view = "--since", "2025-03-01T14:33:20Z", "--until", "2025-03-01T15:21:10Z"
    load(file)
    assert said(*view) == said(file, *view) and stored_samples(*view) == 2870


def test_batch_that_comes_after_its_rollup_counts(store):
    whole = hour_of("web-1")
    whole.write("whole.vprof")
    del whole.messages[200:]
    load(whole.write("early.vprof", end=False))
    store.ask("RENAME TABLE rollup_sums TO stale")
    store.ask("CREATE TABLE rollup_sums AS stale")
    load("whole.vprof")
    store.ask("DROP TABLE rollup_sums")
    store.ask("RENAME TABLE stale TO rollup_sums")
    assert stored_samples() == 3600 and tables_read() == {"batch_sums", "rollup_sums"}


def test_a_collector_makes_its_rollups_when_it_stops_or_else_when_it_starts(start, store):
    earlier = time.time_ns() - 2 * HOUR
    for name, end in ("stopped", Collector.stop), ("killed", Collector.kill):
        collector = store.collect(start, "kvm-1")
        collector.take(steady_run(name), host_start_ns=earlier)
        end(collector)
    assert store.ask("SELECT count() FROM rollup_sums") == "2"
    store.collect(start, "kvm-1")
    wait_until(lambda: tables_read() == {"rollup_sums"}, "every batch is in a rollup")


@on_two_shards
def test_batches_that_two_writers_both_inserted_count_once(store):
    chance = random.Random(1)
    files = [random_run(chance, f"guest-{i}").write(f"{i}.vprof") for i in range(3)]
    other = Store(store.servers)
    load(*files)
    load(*files, "--store", other.location)
    for table in *DAILY_TABLES, "run_days":
        # On each shard by itself: a Distributed table would pass the rows on only later.
        for server in store.servers:
            server.ask(f"INSERT INTO {table}_local SELECT * FROM {other.database}.{table}_local",
                       store.database)
    other.drop()
    assert store.ask("SELECT count() / uniqExact(guest, run, number) FROM batch_sums") == "2"
    for view in VIEWS[:6]:
        assert said(*view) == said(*files, *view)


@contextlib.contextmanager
def failing_inserts(store, table):
    store.ask(f"RENAME TABLE {table} TO aside")
    store.ask(f"CREATE TABLE {table} AS aside")
    store.ask(f"ALTER TABLE {table} ADD COLUMN obstacle Int64 MATERIALIZED intDiv(1, day - day)")
    yield
    store.ask(f"DROP TABLE {table}")
    store.ask(f"RENAME TABLE aside TO {table}")


@pytest.mark.parametrize("table", ["dictionaries", "run_days", "batch_sums"])
def test_commit_that_stopped_halfway_can_be_made_again(store, table):
    load(steady_run("first").write("first.vprof"))
    with failing_inserts(store, table):
        load(steady_run().add("new", 5).write("a.vprof"), status=1)
    assert stored_samples() == 30
    load("a.vprof")
    assert said() == said("first.vprof", "a.vprof")


@on_two_shards
def test_each_guest_is_on_one_shard_and_any_server_answers(store):
    load(*(steady_run(f"web-{i}").write(f"{i}.vprof") for i in range(8)))
    first, second = (set(server.ask("SELECT guest FROM batch_sums_local", store.database).split())
                     for server in store.servers)
    assert first and second and not first & second
    assert stored_samples("--store", clickhouse.location(store.servers[1:], store.database)) == 240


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


def test_lost_stacks_are_reported_and_their_samples_kept(store):
    load(steady_run(start=86400 * SECOND).write("a.vprof"))
    store.ask("ALTER TABLE dictionaries DROP PARTITION ID '1-0'")
    assert "lost some frames" in said() and report_json()["samples"] == 30


def health(host):
    return ask(host, question="QUESTION_STATUS").status.health


@on_two_shards
def test_two_collectors_lose_and_repeat_nothing_while_shards_are_killed(start, store):
    fleet = clickhouse.StreamingFleet(start, store)
    for shard in reversed(store.servers):
        fleet.wait_for_more()
        failures = {host: health(host).failed_commits for host in fleet.hosts}
        shard.kill()
        wait_until(lambda: all(health(host).failed_commits > failures[host] for host in failures),
                   "a commit of each collector has failed")
        shard.start()
    fleet.finish_and_check()


@on_two_shards
def test_batches_sent_to_two_collectors_at_once_count_once(start, store):
    run = steady_run(batches=5, start=time.time_ns() - 60 * SECOND)
    first, second = (store.collect(start, host) for host in ("kvm-1", "kvm-2"))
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
    """From the start of that day, so that all of the run lies in it."""
    made = steady_run(name, start=(time.time_ns() // DAY - days) * DAY)
    return load(made.write(f"{name}.vprof"), *arguments, **options)


@on_two_shards
def test_retention_drops_whole_days(start, store):
    load_aged("old", 9)
    load_aged("new", 1)
    collector = store.collect(start, "kvm-1", "--retain", "5d")
    collector.background.wait_to_say("pruned 3 batches for --retain")
    wait_until(lambda: health("kvm-1").pruned_batches == 3, "the collector has counted them")

    assert stored_samples() == 30 and "lost some frames" not in said()
    assert "were pruned" in said("--guest", "old")
    assert "3 batches that the store has pruned" in load("old.vprof").stderr
    assert "older than the store's retention" in load_aged("late", 7, status=1).stderr
    for table in DAILY_TABLES:
        assert store.ask(f"SELECT count() FROM {table}"
                         f" WHERE day < {time.time_ns() // DAY - 5}") == "0"


@pytest.mark.parametrize("limits", [(), ("--retain", "30d"), ("--max-size", "1G")])
def test_one_collectors_retention_does_not_prune_the_fleet(start, store, limits):
    store.collect(start, "kvm-2", *limits).stop()
    load_aged("theirs", 9, "--host", "kvm-2")
    hasty = store.collect(start, "kvm-1", "--retain", "5d")
    hasty.background.wait_to_say("no collector of the host kvm-2 has let them go")
    load_aged("late", 7)
    assert stored_samples() == 60

    store.collect(start, "kvm-2", "--retain", "8d").background.wait_to_say("pruned 3 batches")
    assert stored_samples() == stored_samples("--guest", "late") == 30


def test_days_stay_for_a_host_whose_collector_has_not_registered(start, store):
    load_aged("ours", 12, "--host", "kvm-1")
    load_aged("theirs", 9, "--host", "kvm-2")
    assert stored_samples() == 60
    collector = store.collect(start, "kvm-1", "--retain", "5d")
    collector.background.wait_to_say("no collector of the host kvm-2 has let them go")
    assert stored_samples() == stored_samples("--guest", "theirs") == 30


def test_a_collector_whose_clock_is_ahead_drops_no_day(start, store):
    load_aged("new", 1)
    store.collect(start, "kvm-1", "--retain", "5d", prefix=WallClock("+365d").prefix).stop()
    load_aged("newer", 0)
    assert stored_samples() == 60


def test_size_cap_drops_the_oldest_days(start, store):
    load(*(bulky(f"day-{i}", 20, start=i * DAY).write(f"{i}.vprof") for i in (1, 2, 3)))
    size = store.ask(f"SELECT sum(bytes_on_disk) FROM system.parts WHERE active"
                     f" AND database = '{store.database}'")
    collector = store.collect(start, "kvm-1", "--max-size", int(size) * 5 // 6)
    collector.background.wait_to_say("pruned 20 batches for --max-size")
    assert stored_samples() == stored_samples("--guest", "day-[23]") == 40


def collect_with_two_shares(start, store):
    """Shares begin anew at midnight, so for this collector it is noon."""
    load_aged("quiet", 1)
    load_aged("flood", 0)
    noon = WallClock(f"{(DAY // 2 - time.time_ns() % DAY) // SECOND:+}")
    collector = store.collect(start, "kvm-1", "--max-size", "1M", prefix=noon.prefix)
    wait_until(lambda: health("kvm-1").store_bytes, "the collector has measured the store")
    return collector


def test_a_flood_is_refused_before_it_evicts_a_quiet_guest(start, store):
    collector = collect_with_two_shares(start, store)
    collector.take(bulky("flood", 40))
    collector.background.wait_to_say("flood has stored its share of --max-size for today")
    collector.take(steady_run("quiet"))
    assert stored_samples("--guest", "quiet") == 60
    assert 30 + 5 < stored_samples("--guest", "flood") < 30 + 15  # of 50 KB, in half of 1M


def test_a_commit_that_fails_does_not_use_up_a_guests_share(start, store):
    collector = collect_with_two_shares(start, store)
    large = Run("quiet").add([os.urandom(1000).hex() for _ in range(300)]).close_batch()
    with failing_inserts(store, "batch_sums"), contextlib.closing(
            greeted(large, collector.socket_path)) as agent:
        agent.say(large.messages[0]).refusal()
    collector.take(large)
    assert stored_samples("--guest", "quiet") == 31


def test_a_commit_that_thinning_overtakes_is_kept(store):
    load(steady_run("other", start=DAY).write("other.vprof"))
    # So in the middle of the next commit, its day turns out to have been closed long ago.
    store.ask("CREATE MATERIALIZED VIEW closing TO closed_days AS"
              " SELECT toUInt32(day + 1) AS until, toUInt32(1) AS closed_at FROM dictionaries")
    load(steady_run(start=2 * DAY, batches=2).write("a.vprof"))
    for table in "dictionaries", "batch_sums":
        store.ask(f"ALTER TABLE {table} DROP PARTITION ID '2-0'")
        assert said("--guest", "web-1") == said("a.vprof")


def test_batches_that_lack_frames_are_not_thinned_and_hold_up_no_others(start, store):
    later = steady_run("later")
    load(steady_run(start=DAY).write("a.vprof"), later.write("later.vprof"))
    store.ask("ALTER TABLE dictionaries DROP PARTITION ID '1-0'")
    histories.thin(start, [later])
    assert "lost some frames" in said() and stored_samples() == 60


@on_two_shards
def test_a_thinned_day_gives_its_room_back_and_keeps_late_batches(start, store):
    whole = thinning_suite.hours_of()
    early = thinning_suite.part_of(whole, *range(1, 21))
    thinning_suite.load_all(early)
    store.ask(f"INSERT INTO closed_days_local VALUES ({EVENING // DAY + 1}, 1)")  # long ago
    thinning_suite.load_all(whole)
    with histories.thinning(start, EVENING + 2 * HOUR):
        wait_until(lambda: store.ask("SELECT min(is_archived) FROM batch_sums") == "1",
                   "the batches are dropped")
    assert stored_samples() == 240 and "lost some frames" not in said()
    assert store.ask("SELECT countIf(thinned = 0) FROM batch_sums") == "4"


def test_a_stopped_server_is_reported_and_given_up(store, start):
    virtprof("import", batches().write("a.vprof"))
    with stopped(store.servers[0].process.pid):
        for waiting in [start(VIRTPROF, *command)
                        for command in (["report"], ["top", "--plain"], ["import", "a.vprof"])]:
            waiting.finish(status=1)
            assert "still waiting for ClickHouse at" in waiting.stderr
            assert "does not answer" in waiting.stderr


def test_a_collector_serves_and_stops_while_its_server_is_stopped(store, start):
    collector = Collector(start, "--state", "state", "--web", "0", store=store.location)
    web = Web(collector.background)
    agent = greeted(batches())
    with stopped(store.servers[0].process.pid):
        agent.say(agent.run.messages[0])
        collector.background.wait_to_say("still waiting for ClickHouse at")
        assert b"virtprof_store_readable 0" in web.ask("/metrics").body
        assert_ends_at_once(collector.background)


def test_a_collector_starts_while_its_server_is_down(store, start):
    store.servers[0].kill()
    collector = Collector(start, "--state", "state", store=store.location)
    assert "cannot be reached" in collector.background.stderr
    store.servers[0].start()
    collector.background.wait_to_say("the store takes batches again")
    collector.take(batches())
    assert report_json()["samples"] == 30


def test_the_api_reads_the_store_as_a_report_does(store, start):
    def groupings(log):
        return set(re.findall(r"bytes: (SELECT .*)", log))

    virtprof("import", batches().write("a.vprof"))
    debugging = {"env": os.environ | DEBUGGING}
    web = Web(start(VIRTPROF, "serve", "--web", "0", **debugging))
    done = virtprof("report", "--by", "function", "--format", "json", **debugging)
    assert web.ask("/api/report", by="function").json()["rows"] == json.loads(done.stdout)["rows"]
    assert groupings(done.stderr) <= groupings(web.background.stderr)
