"""The store in ClickHouse on three replicas, with ZooKeeper."""

import pytest

from support import clickhouse
from support.programs import virtprof
from support.store_suite import load, steady_run, stored_samples

pytestmark = pytest.mark.skipif(not clickhouse.PROGRAM, reason=clickhouse.WHY_MISSING)


@pytest.fixture
def store(scratch, monkeypatch):
    with clickhouse.zookeeper(scratch) as keeper, clickhouse.cluster(scratch, 3, keeper) as servers:
        made = clickhouse.Store(servers, clickhouse.MIRRORS)
        monkeypatch.setenv("VIRTPROF_STORE", made.location)
        yield made


def test_a_replica_that_stops_in_mid_stream_loses_and_repeats_nothing(start, store):
    first, second, third = store.servers
    fleet = clickhouse.StreamingFleet(start, store)
    fleet.wait_for_more()
    first.kill()  # the one that the collectors were writing to
    sent = fleet.finish_and_check()
    load(steady_run("late").write("late.vprof"))

    second.kill()
    done = load(steady_run("refused").write("refused.vprof"), status=1)
    assert "most of each shard's replicas must be up" in done.stderr

    # It comes back behind the others, and must not answer until it has caught up.
    first.start()
    done = virtprof("import", "refused.vprof")
    for server in first, third:
        assert stored_samples("--store", clickhouse.location([server], store.database)) == sent + 60
