"""The collector, against agents that the tests play: many at once, mistaken, or hostile."""

import concurrent.futures
import contextlib
import os
import pathlib
import shutil
import signal
import time

import pytest

from support import streams
from support.link import Collector, Scripted, Talker, batches, connect_unix, greeted
from support.profiles import report_stacks
from support.programs import AS_NOBODY, VIRTPROF, virtprof
from support.streams import SECOND, Run

pytestmark = pytest.mark.usefixtures("scratch")

HOUR = 3600 * SECOND


@pytest.fixture
def collector(start):
    return Collector(start, "--listen", "serial:./db-1.sock")


def test_many_agents_stream_at_once(collector):
    agents = [greeted(batches(f"guest-{number}", samples=number + 1)) for number in range(200)]
    assert len(collector.status().peers) == len(agents)
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        list(pool.map(Scripted.deliver, agents))
    stored = {guest["name"]: guest["samples"] for guest in collector.report()["guests"]}
    assert stored == {f"guest-{number}": 3 * (number + 1) for number in range(200)}


def test_stacks_keep_their_names_when_dictionaries_are_shelved_to_save_memory(collector):
    hoarders = [greeted(batches(f"hoarder-{number}", count=1)) for number in range(6)]
    for hoarder in hoarders:
        hoarder.run.messages[0].batch.dictionary.strings.extend([b"x" * 4000] * 3000)
        hoarder.deliver()
    made = Run("guest")
    for number in range(6):
        made.add(f"main;step{number // 2};leaf", 3).add("[truncated];cut", 2).close_batch()
        if number == 3:
            made.start_segment()
    collector.take(made)
    expected = report_stacks(made.write("file"))
    assert report_stacks("--store", "store", "--guest", "guest") == expected


def test_a_batch_is_on_disk_when_it_is_acknowledged_and_is_stored_once(collector):
    made = batches()
    collector.take(made, fingerprint=7)
    collector.kill()
    collector.start()
    agent = Scripted("in", made)
    greeting = agent.hello(first_batch=2, last_batch=3).greeting
    assert (greeting.highest_batch, greeting.stored_batches, greeting.stored_fingerprints) == (
        3, [2, 3], [7, 7])
    agent.deliver(fingerprint=7)
    assert collector.report()["samples"] == 30
    assert collector.status().health.repeated_batches == 3


def test_a_clone_is_not_acknowledged_for_the_batches_of_its_twin(collector):
    made = batches()
    collector.take(made, fingerprint=1)
    twin = greeted(batches(samples=5, run_id=made.run_id))
    assert "another copy" in twin.say(twin.run.messages[0], fingerprint=2).hear().refusal.reason


def test_a_run_that_connects_again_ends_its_earlier_conversation(collector):
    earlier = greeted(batches())
    greeted(earlier.run).deliver()
    assert "connected again" in earlier.refusal().reason


@pytest.mark.parametrize("claimed", [0, SECOND, time.time_ns() + 1000 * HOUR],
                         ids=["zero", "past", "future"])
def test_a_batch_lands_at_the_hosts_time_whatever_the_guests_clock_says(collector, claimed):
    before = time.time_ns()
    collector.take(batches(count=1, start=5 * SECOND), host_start_ns=claimed)
    (start,), = collector.query("SELECT start FROM batches")
    assert before - SECOND <= start <= time.time_ns()


def test_a_serial_port_names_its_guest_and_outlasts_agents_and_noise(collector):
    port = connect_unix("db-1.sock")
    port.sendall(b"login: " + streams.frame(batches().messages[0])[10:])
    for hour in range(2):
        agent = Scripted(port, batches("a liar", start=streams.START + hour * 3600 * 10**9))
        assert agent.hello().greeting.guest == "db-1"
        agent.deliver()
    agent.conversation += 1
    assert "no record" in agent.say(keep_alive={}).refusal().reason
    assert [(guest["name"], guest["samples"]) for guest in collector.report()["guests"]] == [
        ("db-1", 60)]


def test_a_local_agent_cannot_pose_as_a_member_of_a_group(collector):
    assert Scripted("in", Run("web/i-1\x1b[2J")).hello().greeting.guest == "web_i-1__2J"


def changed(change):
    def offend(agent):
        message = agent.run.messages[0]
        change(message.batch)
        agent.say(message)

    return offend


def sending(data):
    return lambda agent: agent.connection.sendall(data)


def huge_dictionary(agent):
    with contextlib.suppress(ConnectionError):
        for message in agent.run.messages:
            message.batch.dictionary.strings.extend([b"x" * 4000] * 3000)
            agent.say(message)


@pytest.mark.parametrize("offend, reason", [
    (sending(streams.raw_frame(b"", 1 << 30)), "over the limits"),
    (sending(streams.frame(b"\xff" * 50)), "no valid message"),
    (sending(streams.preamble(version=9)), "format version 9"),
    (huge_dictionary, "dictionary in batch 3"),
    (changed(lambda batch: batch.tracks[0].stacks.append(99)), "malformed"),
    (changed(lambda batch: setattr(batch.host_clocks, "delay_ns", 1)), "the host's own"),
    (changed(lambda batch: setattr(batch.sampling, "sampler", "host")), "the host's own"),
    (changed(lambda batch: setattr(batch, "duration_ns", 31 * 24 * HOUR)), "over 30 days"),
    (lambda agent: agent.say(agent.run.messages[1]), "lacks the earlier batches"),
    (lambda agent: agent.say(keep_alive={}, run_id=bytes(16)), "another run"),
])
def test_an_offence_ends_only_the_offenders_connection(collector, offend, reason):
    bystander, offender = greeted(batches("bystander")), greeted(batches("offender"))
    offend(offender)
    assert reason in offender.refusal().reason
    assert offender.hear() is None
    assert "refused offender" in collector.background.stderr
    bystander.deliver()
    assert collector.report("--guest", "bystander")["samples"] == 30


@pytest.mark.parametrize("data, reason", [
    (b"GET / HTTP/1.1\r\n\r\n", "not a virtprof stream"),
    (batches().to_bytes(), "did not begin with a hello"),
    (streams.frame(bytes(1 << 20)), "over the limit"),
], ids=["http", "recording", "large"])
def test_a_stranger_is_told_why_it_is_refused(collector, data, reason):
    stranger = Talker(connect_unix("in"))
    stranger.connection.sendall(data)
    assert reason in stranger.hear().refusal.reason
    assert stranger.hear() is None


def test_a_guest_that_sends_too_much_is_slowed_to_the_documented_rate(collector):
    burst, rate = 128, 16  # MiB, and MiB a second
    flooder, began = greeted(Run("flooder")), time.monotonic()
    for _ in range(burst + rate + 1):
        flooder.say(reply={"frame": bytes(1 << 20)})
    collector.take(batches("bystander"))
    assert flooder.say(keep_alive={}).hear().HasField("acknowledgement")
    assert time.monotonic() - began > 1


def test_silent_connections_give_way_to_an_agent(start):
    collector = Collector(start, prefix=("prlimit", "--nofile=100:100"))
    earlier = greeted(batches("earlier"))
    silent = [Talker(connect_unix("in")) for _ in range(120)]
    collector.take(batches("later"))
    earlier.deliver()
    assert silent[0].hear() is None


@pytest.mark.root
def test_it_runs_without_root_and_root_can_make_its_tokens(start):
    shutil.copy(VIRTPROF, ".")
    collector = start("./virtprof", "collect", "--store", "store", "--listen", "unix:in",
                      "--listen", "tls:127.0.0.1:0", **AS_NOBODY)
    collector.wait_to_say("listening")
    greeted(batches()).deliver()
    virtprof("token", "db-1", "--store", "store")
    for path in [pathlib.Path("in"), pathlib.Path("store"), *pathlib.Path("store").rglob("*")]:
        assert (path.stat().st_uid, path.stat().st_mode & 0o077) == (AS_NOBODY["user"], 0), path


@pytest.mark.parametrize("arguments, complaint", [
    ("--store store --listen unix:other", "another collector is already using store"),
    ("--store store --state state --listen unix:other", "another collector is already using store"),
    ("--store other --listen unix:in", "another program is listening there"),
])
def test_a_second_collector_is_refused_and_harms_nothing(collector, arguments, complaint):
    assert complaint in virtprof("collect", *arguments.split(), status=1).stderr
    collector.take(batches())
    assert collector.status().health.stored_samples == 30


def test_a_file_in_the_sockets_place_is_left_alone():
    pathlib.Path("in").write_text("mine")
    refused = virtprof("collect", "--store", "store", "--listen", "unix:in", status=1)
    assert "is not a socket" in refused.stderr and pathlib.Path("in").read_text() == "mine"


def test_a_state_folder_may_have_a_path_too_long_for_a_socket(start):
    state = "long-" * 30
    Collector(start, "--state", state)
    asked = virtprof("record", "--guest", "nobody", "--state", state, "-p", 1, status=1)
    assert "no agent named 'nobody' is connected" in asked.stderr


def test_under_nohup_it_outlives_its_terminal(start):
    collector = Collector(start, prefix=("nohup",))
    collector.background.process.send_signal(signal.SIGHUP)
    collector.take(batches())
    collector.stop()
    assert not os.path.exists("in")
