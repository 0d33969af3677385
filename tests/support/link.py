"""A running collector, and what stands between it and agents, or in their place."""

import contextlib
import os
import pathlib
import re
import select
import signal
import socket
import sqlite3
import ssl
import threading
import time

import pytest

from . import streams
from .profiles import report_json
from .programs import PATIENCE, VIRTPROF, wait_until
from .streams import Run, pb

needs_to_stream = pytest.mark.skipif(
    os.geteuid() != 0
    and int(pathlib.Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2,
    reason="needs root, as this kernel gives other users no perf events")


class Talker:
    """Messages over a connected socket."""

    def __init__(self, connection):
        self.connection, self.unread, self.heard = connection, b"", []
        connection.settimeout(PATIENCE)

    def hear(self):
        """The next Message, or None once the other end has closed."""
        while not self.heard:
            try:
                data = self.connection.recv(1 << 16)
            except ConnectionResetError:
                return None
            if not data:
                return None
            self.heard, self.unread = streams.split_payloads(self.unread + data)
        return pb.Message.FromString(self.heard.pop(0))

    def close(self):
        self.connection.close()


def connect_unix(path):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(path))
    return connection


def connect_tls(address):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    _, host, port = address.split(":")
    connection = socket.create_connection((host, port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return context.wrap_socket(connection)


def ask(state, **request):
    """The first Reply to a Request on the control socket."""
    with contextlib.closing(Talker(connect_unix(f"{state}/control"))) as talker:
        talker.connection.sendall(
            streams.preamble() + streams.frame(pb.Message(run_id=bytes(16), request=request)))
        return talker.hear().reply


class Collector:
    """`virtprof collect` in the current folder, at unix:in and wherever `arguments` add."""

    def __init__(self, start, *arguments, store="store", socket_path="in", prefix=(), **options):
        self.store, self.socket_path, self.address = store, socket_path, f"unix:{socket_path}"
        self.launch = lambda: start(*prefix, VIRTPROF, "collect", "--store", store,
                                    "--listen", self.address, *arguments, **options)
        self.start()

    def start(self):
        self.background = self.launch()
        self.background.wait_to_say(f"listening on {self.address}")

    def stop(self):
        self.background.finish(signal.SIGTERM)

    def kill(self):
        self.background.kill()

    @property
    def tls_address(self):
        self.background.wait_to_say("listening on tls:")
        return re.search(r"listening on (tls:\S+)", self.background.stderr)[1]

    def status(self):
        return ask(self.store, question="QUESTION_STATUS").status

    def wait_for_peer(self, name):
        return wait_until(lambda: [peer for peer in self.status().peers if peer.name == name],
                          f"{name} has connected")[0]

    def wait_for_more(self, batches=1):
        """Until so many more are stored, and not all of them empty."""
        def has_more():
            now = self.status().health
            return (now.stored_batches >= before.stored_batches + batches
                    and now.stored_samples > before.stored_samples)

        before = self.status().health
        wait_until(has_more, "more is stored")

    def report(self, *filters):
        return report_json("--store", self.store, *filters)

    def take(self, run, **fields):
        """Has a scripted agent deliver a streams.Run."""
        with contextlib.closing(Scripted(self.socket_path, run)) as agent:
            assert agent.hello().HasField("greeting")
            agent.deliver(**fields)

    def query(self, statement):
        with contextlib.closing(sqlite3.connect(f"{self.store}/samples.db")) as database:
            return database.execute(statement).fetchall()

    def runs(self):
        """The numbers of the stored batches of each run."""
        rows = self.query("SELECT group_concat(number) FROM batches GROUP BY run")
        return [sorted(map(int, numbers.split(","))) for numbers, in rows]

    def check_has_once(self, *agents):
        """The store has what these ended agents say they delivered, and no run has a gap."""
        assert self.report()["samples"] == sum(map(delivered, agents)) > 0
        assert all(numbers == list(range(1, len(numbers) + 1)) for numbers in self.runs())


def delivered(agent):
    return int(re.search(r"delivered (\d+) samples", agent.stderr)[1])


class Scripted(Talker):
    """Plays an agent's part in a conversation about a streams.Run, as the test dictates."""

    def __init__(self, connection, run):
        super().__init__(connect_unix(connection) if isinstance(connection, str) else connection)
        self.run, self.conversation, self.sequence = run, 0, 0

    def say(self, message=None, **fields):
        sent = pb.Message(**{"run_id": self.run.run_id, "conversation": self.conversation,
                             "sequence": self.sequence, **fields})
        if message:
            sent.MergeFrom(message)
        self.sequence += 1
        self.connection.sendall(streams.frame(sent))
        return self

    def hello(self, **fields):
        """Returns the answer."""
        self.conversation, self.sequence = self.conversation + 1, 0
        self.connection.sendall(streams.preamble())
        return self.say(hello={"hostname": self.run.machine.hostname, **fields}).hear()

    def deliver(self, *messages, **fields):
        """Sends batches, by default all of the run's, and waits until they are acknowledged."""
        messages = messages or self.run.flush().messages
        for message in messages:
            self.say(message, **fields)
        return self.wait_for(messages[-1].batch.number)

    def wait_for(self, number):
        while (answer := self.hear()).acknowledgement.through_batch < number:
            assert answer.HasField("acknowledgement"), answer
        return self

    def refusal(self):
        while not (answer := self.hear()).HasField("refusal"):
            assert answer.HasField("acknowledgement"), answer
        return answer.refusal


def batches(name="guest", count=3, samples=10, **options):
    made = Run(name, **options)
    for _ in range(count):
        made.add("main;work", samples).close_batch()
    return made


def greeted(made, path="in", **hello):
    agent = Scripted(path, made)
    assert agent.hello(**hello).HasField("greeting")
    return agent


def bulky(name, count, **options):
    """Each batch has some 50 KB of names that are its own."""
    made = Run(name, **options)
    for _ in range(count):
        made.start_segment().add([os.urandom(1000).hex() for _ in range(25)]).close_batch()
    return made


class Relay:
    """Passes bytes between agents and a collector, and keeps those that agents sent.

    `upward` and `downward` change the bytes on their way. While `is_stalled`, none move.
    """

    def __init__(self, path, collector_path):
        self.listener = socket.create_server(path, family=socket.AF_UNIX)
        self.collector_path = os.path.abspath(collector_path)
        self.upward = self.downward = lambda data: data
        self.is_stalled = self.should_cut = self.is_over = False
        self.others, self.sent = {}, {}
        self.thread = threading.Thread(target=self.serve)
        self.thread.start()

    def serve(self):
        while not self.is_over:
            if self.should_cut:
                self.drop(*self.others)
                self.should_cut = False
            watched = [] if self.is_stalled else [self.listener, *self.others]
            for ready in select.select(watched, [], [], 0.01)[0]:
                if ready is self.listener:
                    self.accept()
                elif ready in self.others:
                    self.pass_on(ready)
        self.drop(*self.others)

    def accept(self):
        agent, _ = self.listener.accept()
        try:
            collector = connect_unix(self.collector_path)
        except OSError:
            return agent.close()
        self.others.update({agent: collector, collector: agent})
        self.sent[agent] = b""

    def pass_on(self, source):
        with contextlib.suppress(ConnectionError):
            if data := source.recv(1 << 16):
                if source in self.sent:
                    self.sent[source] += data
                change = self.upward if source in self.sent else self.downward
                return self.others[source].sendall(change(data))
        self.drop(source, self.others[source])

    def drop(self, *ends):
        for end in ends:
            del self.others[end]
            end.close()

    def cut(self):
        self.should_cut = True
        while self.should_cut:
            time.sleep(0.005)

    def messages(self):
        return [pb.Message.FromString(payload) for data in list(self.sent.values())
                for payload in streams.split_payloads(data)[0]]

    def batches(self):
        """Every whole batch that an agent sent with its samples, each time that it did."""
        return [message.batch for message in self.messages()
                if message.HasField("batch") and not message.dictionary_only]

    def samples_sent(self):
        return sum({batch.number: sum(len(track.stacks) for track in batch.tracks)
                    for batch in self.batches()}.values())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.is_over = True
        self.thread.join()
        self.listener.close()


def losing(random, one_in):
    """For a Relay: drops a stretch from one piece in so many, and sometimes the whole piece."""
    def change(data):
        if random.randrange(one_in):
            return data
        first, last = sorted(random.randrange(len(data) + 1) for _ in range(2))
        return data[:first] + data[last:] if random.randrange(4) else b""

    return change
