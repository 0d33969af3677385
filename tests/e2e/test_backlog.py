"""What an agent could not deliver stays on disk, and the next one delivers it, once."""

import contextlib
import os
import pathlib
import random
import re
import shutil
import signal
import socket
import subprocess
import time

import pytest

from support import streams
from support.link import Collector, Relay, delivered, needs_to_stream
from support.profiles import report_json
from support.programs import AGENT, AS_NOBODY, NOBODY, PATIENCE, VIRTPROF, run, virtprof, wait_until
from support.workloads import workload

pytestmark = [pytest.mark.usefixtures("scratch"), needs_to_stream]

QUICKLY = ("-F", 999, "--interval", "20ms")


@pytest.fixture
def busy(start):
    return start(workload("shares.c"))


@pytest.fixture
def stream(start, busy):
    def start_one(*arguments, to="unix:in", prefix=(), target=busy, **options):
        return start(*prefix, AGENT, "stream", "--to", to, "-p", target.pid, *QUICKLY, *arguments,
                     **options)

    return start_one


def on_disk(spool):
    """The samples of each whole batch in the folder, by run and number."""
    batches = {}
    for path in spool.glob("*/*.vprof"):
        with contextlib.suppress(FileNotFoundError):
            for payload in streams.split_payloads(path.read_bytes())[0]:
                message = streams.pb.Message.FromString(payload)
                batches[message.run_id, message.batch.number] = sum(
                    len(track.stacks) for track in message.batch.tracks)
    return batches


def samples_in(spool):
    return sum(on_disk(spool).values())


def wait_for_more(spool, samples=50):
    enough = samples_in(spool) + samples
    wait_until(lambda: samples_in(spool) >= enough, "more samples are on disk")


def kill_with_backlog(agent, spool):
    """Returns the number of samples on disk."""
    wait_for_more(spool)
    agent.kill()
    return samples_in(spool)


def restart(stream, *arguments, **options):
    agent = stream(*arguments, **options)
    agent.wait_to_say("connected to")
    return agent.finish(signal.SIGTERM)


def test_the_next_agent_delivers_what_a_killed_one_left(start, stream, spool):
    began = time.time_ns()
    left = kill_with_backlog(stream("--label", "life=first"), spool)
    killed = time.time_ns()
    assert all(path.stat().st_mode & 0o077 == 0 for path in [spool, *spool.rglob("*")])

    collector = Collector(start)
    agents = [restart(stream, to=address) for address in ("unix:./in", "unix:in")]
    assert f"delivered an earlier agent's {left} samples" in agents[0].stderr
    assert collector.report("--label", "life=first")["samples"] == left
    assert collector.report()["samples"] == left + sum(map(delivered, agents))
    assert began < collector.query("SELECT min(start) FROM batches")[0][0] < killed
    assert not list(spool.iterdir())


def test_kills_at_any_moment_lose_and_repeat_no_batch(start, stream, spool):
    moments, made = random.Random(3), {}
    collector = Collector(start)
    for round_number in range(20):
        agents = [stream(), stream()]
        agents[0].wait_to_say("sampling")
        time.sleep(moments.uniform(0, 0.1))
        if round_number % 4 == 0:
            collector.kill()
        time.sleep(moments.uniform(0, 0.05))
        for agent in agents:
            agent.kill()
        made.update(on_disk(spool))
        if round_number % 4 == 2:
            collector.start()
    restart(stream)

    stored = set(collector.query(
        "SELECT run_id, number FROM batches JOIN runs ON runs.id = batches.run"))
    assert made and set(made) <= stored
    assert all(numbers == list(range(1, len(numbers) + 1)) for numbers in collector.runs())
    assert not collector.query("SELECT 1 FROM batches GROUP BY fingerprint HAVING count(*) > 1")
    assert not on_disk(spool)


def test_batches_that_were_stored_but_not_acknowledged_count_once(start, stream, spool):
    collector = Collector(start)
    with Relay("tap", "in") as tap:
        agent = stream("--label", "life=first", to="unix:tap")
        collector.wait_for_more(3)
        tap.downward = lambda data: b""
        collector.wait_for_more(3)
        tap.is_stalled = True
        left = kill_with_backlog(agent, spool)
        tap.cut()
        tap.downward, tap.is_stalled = (lambda data: data), False
        restart(stream, to="unix:tap")
    assert collector.report("--label", "life=first")["samples"] == left
    assert len(collector.runs()) == 2


def test_a_running_agents_backlog_is_not_taken(start, stream, spool):
    first = stream(target=start(workload("shares.c")))
    wait_for_more(spool)
    first.process.send_signal(signal.SIGSTOP)
    collector = Collector(start)
    second = restart(stream)
    assert "earlier" not in second.stderr and len(collector.runs()) == 1
    first.process.send_signal(signal.SIGCONT)
    collector.check_has_once(first.finish(signal.SIGTERM), second)


def test_a_file_that_was_cut_gives_its_whole_batches(start, stream, spool):
    kill_with_backlog(stream("--label", "life=first"), spool)
    last = max(spool.glob("*/*.vprof"), key=lambda path: int(path.stem))
    os.truncate(last, last.stat().st_size - 7)
    left = samples_in(spool)
    collector = Collector(start)
    restart(stream)
    assert collector.report("--label", "life=first")["samples"] == left


def test_a_backlog_goes_to_no_other_address(start, stream, spool):
    left = kill_with_backlog(stream(), spool)
    other = Collector(start, socket_path="other")
    other.check_has_once(restart(stream, to="unix:other"))
    assert samples_in(spool) == left


def leave_backlog_after_greeting(collector, agent, spool):
    collector.wait_for_more()
    collector.stop()
    return kill_with_backlog(agent, spool)


@pytest.mark.root
@pytest.mark.parametrize("was_greeted", [True, False])
def test_a_backlog_goes_under_no_other_name(start, stream, spool, was_greeted):
    if was_greeted:
        left = leave_backlog_after_greeting(Collector(start), stream(), spool)
    else:
        left = kill_with_backlog(stream(), spool)
    collector = Collector(start)
    clone = restart(stream, prefix=("unshare", "--uts", "sh", "-c",
                                    'hostname clone && exec "$@"', "sh"))
    assert collector.report("--guest", "clone")["samples"] == delivered(clone)
    restart(stream, "--label", "life=second")
    second = collector.report("--label", "life=second")["samples"]
    assert collector.report("--guest", socket.gethostname())["samples"] == left + second


def test_over_tls_a_backlog_follows_the_key_and_the_tokens_name(start, stream, spool):
    collector = Collector(start, "--listen", "tls:127.0.0.1:0")
    for name in "one", "two":
        pathlib.Path(name).write_text(virtprof("token", name, "--store", "store").stdout)
    agent = stream("--token-file", "one", "--label", "life=first", to=collector.tls_address)
    left = leave_backlog_after_greeting(collector, agent, spool)
    collector.start()
    other = restart(stream, "--token-file", "two", to=collector.tls_address)
    restart(stream, "--token-file", "one", to=collector.tls_address)
    assert collector.report("--guest", "two")["samples"] == delivered(other)
    assert collector.report("--guest", "one", "--label", "life=first")["samples"] == left


def test_earlier_runs_give_way_under_the_cap_and_are_counted(start, stream, spool):
    left = kill_with_backlog(stream(), spool)
    folder, = spool.iterdir()
    agent = stream("--backlog", "1K")
    wait_until(lambda: not folder.exists(), "the earlier run is dropped")
    collector = Collector(start)
    agent.finish(signal.SIGTERM, status=1)
    assert collector.report()["lost_by_cause"]["backlog_full"] == left


def give_up(agent):
    """Ctrl-C cuts the last wait short."""
    def is_over():
        agent.process.send_signal(signal.SIGINT)
        return agent.process.poll() is not None

    wait_until(is_over, "the agent gives up")
    return agent.finish(status=1)


def test_samples_that_were_imported_are_not_stored_again(start, stream, spool):
    agent = stream("--label", "life=first")
    wait_for_more(spool)
    give_up(agent)
    saved, = pathlib.Path().glob("*.vprof")
    virtprof("import", saved, "--store", "store")
    collector = Collector(start)
    restart(stream)
    assert collector.report("--label", "life=first")["samples"] == report_json(saved)["samples"]
    assert not list(spool.iterdir())


def test_a_service_that_is_stopped_leaves_only_its_backlog(start, stream, scratch, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(scratch))
    agent = stream("--label", "life=first")
    wait_for_more(scratch / "backlog")
    left = int(re.search(r"(\d+) samples wait in", give_up(agent).stderr)[1])
    assert not list(scratch.glob("*.vprof"))
    collector = Collector(start)
    restart(stream)
    assert collector.report("--label", "life=first")["samples"] == left


@pytest.mark.root
def test_a_plain_user_keeps_the_backlog_at_home(start, scratch):
    home = scratch / "home"
    home.mkdir()
    os.chown(home, NOBODY, NOBODY)
    busy = start(shutil.copy(workload("shares.c"), scratch), **AS_NOBODY)
    agent = start(shutil.copy(AGENT, scratch), "stream", "--to", "unix:in", "-p", busy.pid,
                  *QUICKLY, env={"HOME": str(home)}, **AS_NOBODY)
    assert kill_with_backlog(agent, home / ".local/state/virtprof/backlog") > 0


@pytest.mark.root
def test_a_nearly_full_disk_is_left_alone_until_it_has_room(start, stream, scratch, monkeypatch):
    disk = scratch / "disk"
    disk.mkdir()
    monkeypatch.setenv("XDG_STATE_HOME", str(disk))
    agent = stream(prefix=("unshare", "--mount", "sh", "-c",
                           "mount -t tmpfs -o size=10m none disk && "
                           'fallocate -l 9800K disk/filler && exec "$@"', "sh"))
    agent.wait_to_say("is nearly full")
    seen = pathlib.Path(f"/proc/{agent.pid}/root{disk}")
    assert not list((seen / "virtprof/backlog").iterdir())
    (seen / "filler").unlink()
    agent.wait_to_say("on disk again")
    assert min(number for _, number in on_disk(seen / "virtprof/backlog")) == 1


def test_a_backlog_whose_folder_is_removed_is_written_anew(stream, spool):
    agent = stream()
    wait_for_more(spool)
    agent.process.send_signal(signal.SIGSTOP)
    before = on_disk(spool)
    shutil.rmtree(*spool.iterdir())
    agent.process.send_signal(signal.SIGCONT)
    wait_until(lambda: before.items() <= on_disk(spool).items(), "the backlog is back")


@pytest.fixture(params=["broken pipe", "closed"])
def without_output(request):
    """Starts a command whose standard output and error take nothing."""
    started = []

    def start_one(*command):
        reader, writer = os.pipe()
        os.close(reader)
        closing = ">&- 2>&-" if request.param == "closed" else ""
        started.append(subprocess.Popen(
            ["sh", "-c", f'exec "$@" {closing}', "sh", *map(str, command)],
            stdin=subprocess.DEVNULL, stdout=writer, stderr=writer))
        os.close(writer)
        return started[-1]

    yield start_one
    for process in started:
        process.kill()
        process.wait()


def test_collect_and_stream_need_nobody_to_read_their_log(without_output, busy):
    collector = without_output(VIRTPROF, "collect", "--store", "store", "--listen", "unix:in")
    wait_until(pathlib.Path("in").exists, "the collector listens")
    agent = without_output(AGENT, "stream", "--to", "unix:in", "-p", busy.pid, "-F", 999, "-d", 1)
    assert agent.wait(PATIENCE) == 0
    collector.terminate()
    assert collector.wait(PATIENCE) == 0
    assert ", none lost" in virtprof("report", "--store", "store").stdout


def test_record_needs_nobody_to_read_its_log(without_output, busy):
    recorder = without_output(VIRTPROF, "record", "-p", busy.pid, "-d", "500ms")
    assert recorder.wait(PATIENCE) >= 0
    report = virtprof("report").stdout
    assert ", none lost" in report and "Warning" not in report


def test_a_command_still_dies_of_a_broken_pipe():
    status = run(AGENT, "record", "-o", "/dev/null", "--", "cat", "/proc/self/status").stdout
    assert not int(re.search(r"SigIgn:\s*(\w+)", status)[1], 16) >> (signal.SIGPIPE - 1) & 1
