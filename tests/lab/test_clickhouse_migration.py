"""A ClickHouse store of an earlier release, made again from a dump of its tables."""

import re

import pytest

from support import clickhouse
from support.profiles import report_json
from support.programs import virtprof
from support.released import VERSIONS, assert_whole
from support.streams import Run

pytestmark = [pytest.mark.usefixtures("scratch"),
              pytest.mark.skipif(not clickhouse.PROGRAM, reason=clickhouse.WHY_MISSING)]

ADDED = ["symbols ADD COLUMN frame_kind UInt32", "symbols ADD COLUMN file String",
         "stacks ADD COLUMN line UInt32", "sums ADD COLUMN labels String",
         "sums ADD COLUMN attributes String"]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with clickhouse.cluster(tmp_path_factory.mktemp("clickhouse"), 2) as started:
        yield started


def restore(version, servers):
    """On a cluster, the first shard gets every row."""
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


def migration(servers):
    """A writer's statements, in its order."""
    yield servers[0], "INSERT INTO virtprof VALUES (2, 0)"
    for suffix in ["_local", ""][len(servers) == 1:]:
        for server in servers:
            yield from ((server, "ALTER TABLE " + added.replace(" ", suffix + " ", 1))
                        for added in ADDED)


@pytest.mark.parametrize("size", [1, 2], ids=["server", "shards"])
@pytest.mark.parametrize("version", VERSIONS, ids=lambda folder: folder.name)
def test_a_store_is_whole_wherever_its_migration_stopped(servers, version, size):
    servers = servers[:size]
    store = ("--store", clickhouse.location(servers, "old"))
    steps = list(migration(servers))
    new = Run("new").add("f", 3, labels={"user": "www"}).write("new.vprof")
    for done in range(0, len(steps) + 1, size):
        restore(version, servers)
        for server, statement in steps[:done]:
            server.ask(statement, "old")
        assert_whole(version, *store)
        assert "nothing new" in virtprof("import", version / "recording.vprof", *store).stdout
        assert_whole(version, *store)
        virtprof("import", new, *store)
        assert report_json(*store, "--guest", "new", "--by", "user")["rows"][0]["user"] == "www"
        assert servers[0].ask("SELECT max(version) FROM virtprof", "old") == "2"


@pytest.mark.parametrize("version", VERSIONS, ids=lambda folder: folder.name)
def test_a_reader_that_may_not_write_changes_nothing(servers, version, monkeypatch):
    restore(version, servers[:1])
    monkeypatch.setenv("VIRTPROF_CLICKHOUSE_USER", "reader")
    assert_whole(version, "--store", clickhouse.location(servers[:1], "old"))
    assert servers[0].ask("SELECT max(version) FROM virtprof", "old") == version.name
