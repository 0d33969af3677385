"""A ClickHouse store of an earlier release, made again from a dump of its tables."""

import re

import pytest

from support import clickhouse
from support.link import Collector
from support.profiles import report_json
from support.programs import virtprof
from support.released import VERSIONS, assert_whole
from support.store_suite import said
from support.streams import Run

pytestmark = [pytest.mark.usefixtures("scratch"),
              pytest.mark.skipif(not clickhouse.PROGRAM, reason=clickhouse.WHY_MISSING)]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with clickhouse.cluster(tmp_path_factory.mktemp("clickhouse"), 2) as started:
        yield started


def restore(version, servers):
    """Returns the option that names it. On a cluster, the first shard gets every row."""
    local = "_local" * (len(servers) > 1)
    for server in servers:
        server.ask("DROP DATABASE IF EXISTS old")
        server.ask("CREATE DATABASE old")
    for statement in (version / "clickhouse/tables.sql").read_text().splitlines():
        table, rest = re.fullmatch(r"CREATE TABLE (\w+) (.*)", statement).groups()
        for server in servers:
            server.ask(f"CREATE TABLE {table}{local} {rest}", "old")
            if local:
                server.ask(f"CREATE TABLE {table} AS {table}_local ENGINE = Distributed("
                           f"{clickhouse.CLUSTER}, old, {table}_local, 0)", "old")
        servers[0].ask(f"INSERT INTO {table}{local} FORMAT RowBinary\n", "old",
                       (version / f"clickhouse/{table}.rowbinary").read_bytes())
    return "--store", clickhouse.location(servers, "old")


def migrate(store, **options):
    return virtprof("import", store[1], *store, **options)


def assert_migrated(version, servers, store):
    assert_whole(version, *store)
    assert "migrated" not in said(*store)
    for server in servers:
        assert not {"batches", "sums", "runs_local"} & set(server.ask("SHOW TABLES", "old").split())
    assert "nothing new" in virtprof("import", version / "recording.vprof", *store).stdout


@pytest.mark.parametrize("version", VERSIONS, ids=lambda folder: folder.name)
def test_an_import_migrates_a_cluster_whole(servers, version):
    store = restore(version, servers)
    new = Run("new").add("f", 3, labels={"user": "www"}).write("new.vprof")
    assert "1 day left" in migrate(store).stderr
    assert_migrated(version, servers, store)
    virtprof("import", new, *store)
    assert report_json(*store, "--guest", "new", "--by", "user")["rows"][0]["user"] == "www"


@pytest.mark.parametrize("version", VERSIONS, ids=lambda folder: folder.name)
def test_a_server_that_joined_the_cluster_does_not_cost_the_old_batches(servers, version):
    store = restore(version, servers)
    count = servers[0].ask("SELECT count() FROM batches_local", "old")
    servers[1].ask("DROP DATABASE old")
    mirrors = "--store", clickhouse.location(servers, "old", clickhouse.MIRRORS)
    assert "was made without replicas" in migrate(mirrors, status=1).stderr
    assert "a server of the cluster lacks its old tables" in migrate(store, status=1).stderr
    assert servers[0].ask("SELECT count() FROM batches_local", "old") == count != "0"


@pytest.mark.parametrize("version", VERSIONS, ids=lambda folder: folder.name)
def test_collectors_migrate_a_store_together(servers, version, start):
    store = restore(version, servers[:1])
    collectors = [Collector(start, "--state", name, store=store[1], socket_path=f"{name}.socket")
                  for name in "ab"]
    collectors[0].background.wait_to_say("the store has been migrated")
    assert_migrated(version, servers[:1], store)


@pytest.mark.parametrize("version", VERSIONS, ids=lambda folder: folder.name)
def test_a_migration_goes_on_wherever_it_stopped(servers, version):
    server, store = servers[0], restore(version, servers[:1])
    server.ask("RENAME TABLE stacks TO hidden", "old")
    migrate(store, status=1)
    assert "still being migrated" in said(*store)
    server.ask("RENAME TABLE hidden TO stacks", "old")
    migrate(store)

    # As if it was killed with some batches written, then with all, and between two tables.
    for stage in "number > 1", "0", "dropped":
        server.ask("DROP DATABASE IF EXISTS done")
        server.ask("CREATE DATABASE done")
        names = server.ask("SHOW TABLES", "old").split()
        for name in names:
            server.ask(f"RENAME TABLE old.{name} TO done.{name}")
        restore(version, servers[:1])
        for name in set(names) - {"virtprof"}:
            server.ask(f"CREATE TABLE old.{name} AS done.{name}")
            kept = f"WHERE NOT ({stage})" if name == "batch_sums" and stage != "dropped" else ""
            server.ask(f"INSERT INTO old.{name} SELECT * FROM done.{name} {kept}")
        if stage == "dropped":
            server.ask("DROP TABLE old.batches")
        migrate(store)
        assert_migrated(version, servers[:1], store)
        assert server.ask("SELECT count() = uniqExact(run, number) FROM batch_sums", "old") == "1"


@pytest.mark.parametrize("version", VERSIONS, ids=lambda folder: folder.name)
def test_a_reader_says_how_to_migrate_and_changes_nothing(servers, version):
    store = restore(version, servers[:1])
    assert "virtprof import STORE --store STORE" in virtprof("report", *store, status=1).stderr
    assert servers[0].ask("SELECT max(version) FROM virtprof", "old") == version.name
