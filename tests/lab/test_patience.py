"""Limits on time that take too long for the end-to-end tests. They need no guest."""

import pathlib
import signal
import time

import pytest

from support.link import Collector, Talker, connect_tls, needs_to_stream
from support.profiles import report_json
from support.programs import AGENT
from support.workloads import workload

pytestmark = [pytest.mark.usefixtures("scratch"), needs_to_stream]


def test_an_agent_waits_fifteen_seconds_for_a_collector_which_waits_ten_for_a_hello(start):
    collector = Collector(start, "--listen", "tls:127.0.0.1:0")
    agent = start(AGENT, "stream", "--to", "unix:nowhere", "-d", "300ms", "-F", 999,
                  "-p", start(workload("shares.c")).pid)
    began = time.monotonic()

    stranger = Talker(connect_tls(collector.tls_address))
    assert "silent for too long" in stranger.hear().refusal.reason
    assert stranger.hear() is None and time.monotonic() - began >= 10

    agent.finish(signal.SIGTERM, status=1)
    assert time.monotonic() - began >= 15
    saved, = pathlib.Path().glob("*.vprof")
    assert f"saved the {report_json(saved)['samples']} samples" in agent.stderr
