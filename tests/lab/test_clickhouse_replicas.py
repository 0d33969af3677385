"""The store in ClickHouse on three replicas, with ZooKeeper."""

import json
import os
import re

import pytest

from support import clickhouse
from support.programs import VIRTPROF, virtprof, wait_until
from support.store_suite import load, steady_run

pytestmark = pytest.mark.skipif(not clickhouse.PROGRAM, reason=clickhouse.WHY_MISSING)


@pytest.fixture
def store(scratch, monkeypatch):
    with clickhouse.zookeeper(scratch) as keeper, clickhouse.cluster(scratch, 3, keeper) as servers:
        made = clickhouse.Store(servers, clickhouse.MIRRORS)
        monkeypatch.setenv("VIRTPROF_STORE", made.location)
        yield made


def samples_on(server, store):
    report = "report", "--format=json", "--store", clickhouse.location([server], store.database)
    answer = wait_until(lambda: virtprof(*report, status=None).stdout, "the replica answers")
    return json.loads(answer)["samples"]


def test_a_replica_that_stops_in_mid_stream_loses_and_repeats_nothing(start, store):
    first, second, third = store.servers
    fleet = clickhouse.StreamingFleet(start, store)
    fleet.wait_for_more()
    first.kill()  # the one that the collectors were writing to
    sent = fleet.finish_and_check()
    load(steady_run("late").write("late.vprof"))  # a writer can begin without it, too

    second.kill()
    done = load(steady_run("refused").write("refused.vprof"), status=1)
    assert "most of each shard's replicas must be up" in done.stderr

    # It comes back behind the others, and must not answer until it has caught up.
    first.start()
    wait_until(lambda: load("refused.vprof", status=None).returncode == 0, "the store takes it")
    for server in first, third:
        assert samples_on(server, store) == sent + 60


def test_a_replica_that_has_only_the_latest_insert_does_not_answer(start, store):
    first, *others = store.servers
    load(steady_run("a").write("a.vprof"))
    first.ask(f"SYSTEM STOP FETCHES {store.database}.batch_sums_local")
    load(steady_run("b").write("b.vprof"), "--store",
         clickhouse.location([*others, first], store.database, clickhouse.MIRRORS))
    wait_until(lambda: int(first.ask("SELECT absolute_delay FROM system.replicas"
                                     " WHERE table = 'batch_sums_local'")) > 1, "it is behind")
    load(steady_run("c").write("c.vprof"))
    assert samples_on(first, store) == 90

    for server in others:
        server.kill()
    alone = start(VIRTPROF, "report", "--store", clickhouse.location([first], store.database),
                  env=os.environ | {"VIRTPROF_DEBUG": "1"})
    wait_until(lambda: re.search(r"(bytes: SELECT .*\n).*\1", alone.stderr),
               "a statement has been refused, and is sent again")
