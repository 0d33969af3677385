"""`collect --push`, to the strict stand-ins of support/receivers.py."""

import base64
import collections
import contextlib
import gzip
import os
import pathlib
import re
import signal
import sqlite3
import threading
import time

import pytest

from support.histories import HOUR
from support.link import Collector, batches, bulky, greeted
from support.profiles import report_stacks
from support.programs import PATIENCE, assert_ends_at_once, run, virtprof, wait_until
from support.receivers import CUT, Answer, Receiver
from support.streams import BLOCKED, MILLISECOND, STOLEN, Frame, Run, pb
from support.web import Web

pytestmark = pytest.mark.usefixtures("scratch")


@pytest.fixture
def pyroscope():
    with Receiver("pyroscope") as made:
        yield made


@pytest.fixture
def otlp():
    with Receiver("otlp") as made:
        yield made


@pytest.fixture(params=["pyroscope", "otlp"])
def receiver(request):
    return request.getfixturevalue(request.param)


def pushing(start, *receivers, options=(), **variables):
    return Collector(start, *(f"--push={to.destination}" for to in receivers), *options,
                     env={**os.environ, **variables})


def settled(collector, which=0):
    """A destination's figures, once they account for all that this collector has stored."""
    def figures():
        status = collector.status()
        push = status.pushes[which]
        done = (push.delivered_samples + push.partly_rejected_samples + push.rejected_samples
                + push.dropped_samples)
        return done >= status.health.stored_samples and not push.waiting_samples and push

    return wait_until(figures, "all is pushed")


def answers(*script):
    left = list(script)
    return lambda *_: left.pop(0) if left else None


def test_both_kinds_of_server_get_the_reports_stacks_totals_and_labels(start, pyroscope, otlp):
    python = Frame("total", "[python]", 0, frame_kind=pb.FRAME_KIND_PYTHON, file="cart.py", line=7)
    runtime = Frame("list_sort", "/bin/python", frame_kind=pb.FRAME_KIND_RUNTIME)
    pod = {"pod": "shop/cart-1", "container": "app", "container_id": "c0ffee"}
    made = Run("web-1", labels={"my-role": "web"}, sees_stolen=True, off_cpu=True, other_types=[
        {"event": "sched:sched_switch", "unit": pb.UNIT_EVENTS, "period": 10}])
    for _ in range(3):
        made.add("main;_Z5parsev", 30, labels={"unit": "shop.service"})
        made.add([python, runtime], 20, pid=7, labels=pod).add("main", 4, kind=STOLEN)
        made.add(["[truncated]", Frame("", "/bin/x", 0x99, 9)], 5).add("", 1)
        made.add("main", 2, kind=BLOCKED, weight=777).add("main", 3, event=1).close_batch()
    collector = pushing(start, pyroscope, otlp, options=["--host=kvm-7", "--web=127.0.0.1:0"])
    collector.take(made)
    assert [settled(collector, which).delivered_samples for which in (0, 1)] == [195, 195]

    report, expected = collector.report(), report_stacks("--store", "store")
    for to in pyroscope, otlp:
        assert (to.total(), to.total("stolen")) == (report["used_ns"], report["stolen_ns"])
        assert (to.total("blocked"), to.total("sched_sched_switch")) == (6 * 777, 90)
        stacks = collections.Counter()
        for sample in to.samples:
            if "cpu:nanoseconds" in sample.type:
                stacks[("app", *sample.frames)] += sample.weight // MILLISECOND
        assert stacks == {stack: count for stack, count in expected.items()
                          if stack[-1] != "[stolen]"}
    assert {sample.type for sample in pyroscope.samples} >= {
        "process_cpu:cpu:nanoseconds:cpu:nanoseconds",
        "steal_time:stolen:nanoseconds:stolen:nanoseconds"}
    assert {sample.labels["service_name"] for sample in pyroscope.samples} == {
        "shop.service", "shop/cart-1", "app"}
    assert [next(sample.labels for sample in to.samples if sample.frames == ("total",))
            for to in (pyroscope, otlp)] == [
        {"service_name": "shop/cart-1", "guest": "web-1", "host": "kvm-7", "container": "app",
         "pod": "cart-1", "namespace": "shop", "my_role": "web"},
        {"service.name": "shop/cart-1", "host.name": "web-1", "virtprof.host": "kvm-7",
         "container.name": "app", "container.id": "c0ffee", "k8s.pod.name": "cart-1",
         "k8s.namespace.name": "shop", "my-role": "web"}]
    metrics = Web(collector.background).ask("/metrics").body.decode()
    assert f'_push_delivered_samples_total{{destination="{otlp.destination}"}} 195' in metrics


def test_a_guest_cannot_pass_the_servers_limits_or_choose_the_collectors_labels(start, receiver):
    labels = {"__name__": "x", "guest": "db", "host.name": "db", "9": "\x1b" * 1000,
              **{f"label {number}": "x" for number in range(26)}}
    made = Run("web-1", labels=labels).add([f"f{depth}" for depth in range(1500)])
    made.add(["\udcff"], process="\udcfe")
    for number in range(17000):
        made.add(f"a{number // 150};b{number % 150}")
    for number in range(600):
        made.add(f"{number:04000}")
    collector = pushing(start, receiver)
    collector.take(made)
    receiver.wait_for(17602 * MILLISECOND)
    deep = max((sample.frames for sample in receiver.samples), key=len)
    assert (len(deep), deep[0], deep[-1]) == (1000, "[truncated]", "f1499")
    guest = {"pyroscope": "guest", "otlp": "host.name"}[receiver.protocol]
    assert {sample.labels[guest] for sample in receiver.samples} == {"web-1"}


def test_one_stack_that_no_request_can_hold_costs_only_itself(start, pyroscope):
    made = Run().add("main", 5).add([f"{depth:04000}" for depth in range(600)], 2).add("other", 3)
    collector = pushing(start, pyroscope)
    collector.take(made)
    push = settled(collector)
    assert (push.delivered_samples, push.dropped_samples) == (8, 2)
    assert "more than a request may hold" in collector.background.stderr


def test_requests_are_halved_for_a_server_with_a_lower_limit(start, otlp):
    otlp.script = lambda _, body: Answer(413) if len(gzip.decompress(body)) > 20_000 else None
    made = Run()
    for number in range(100):
        made.add(f"{number:01000}")
    collector = pushing(start, otlp)
    collector.take(made.add([f"{depth:01001}" for depth in range(30)]))
    assert settled(collector).rejected_samples == 1 and otlp.total() == 100 * MILLISECOND


def test_what_may_be_retried_is_and_only_a_lost_answer_repeats(start, receiver):
    receiver.script = answers(Answer(503), Answer(429, headers={"Retry-After": 1}), CUT)
    collector = pushing(start, receiver)
    collector.take(batches(count=5))
    push = settled(collector)
    assert (push.delivered_samples, push.rejected_samples, push.is_failing) == (50, 0, False)
    assert receiver.total() == 60 * MILLISECOND
    assert receiver.requests[2][0] - receiver.requests[1][0] >= 1
    assert collector.background.stderr.count("samples wait in the outbox: status 503") == 1
    assert "answers again" in collector.background.stderr


def test_what_may_not_be_retried_is_counted_and_told(start, pyroscope, otlp):
    pyroscope.script = answers(Answer(400, b'{"message": "too\x1b old"}'), Answer(500))
    otlp.script = answers(Answer(200, b"\x0a\x0a\x08\x01\x12\x06no map"), Answer(500))
    collector = pushing(start, pyroscope, otlp)
    collector.take(batches())
    assert [(push.delivered_samples, push.partly_rejected_samples, push.rejected_samples,
             push.requests) for push in (settled(collector, 0), settled(collector, 1))] == [
        (20, 0, 10, 4), (10, 10, 10, 3)]
    collector.stop()
    for words in (r'rejected 10 samples, which stay in the store: status 400: {"message": "too\x1b',
                  "rejected some of 10 samples, which stay in the store: status 200: no map",
                  f"in all, 10 samples did not reach {otlp.destination}"):
        assert words in collector.background.stderr


@pytest.mark.parametrize("answer, remedy", [
    (Answer(401), "VIRTPROF_OTLP_TOKEN_FILE"), (Answer(404), "takes profiles at"),
    (Answer(200, b"<html>", {"Content-Type": "text/html"}), "takes profiles at")])
def test_nothing_is_lost_to_a_wrong_secret_or_url(start, otlp, answer, remedy):
    with Receiver("otlp") as wrong:
        wrong.script = lambda *_: answer
        collector = pushing(start, wrong)
        collector.take(batches())
        collector.background.wait_to_say(remedy)
        collector.stop()
    assert "30 samples wait in the outbox" in collector.background.stderr
    pushing(start, otlp)
    otlp.wait_for(30 * MILLISECOND)


def test_a_server_that_hangs_holds_up_nothing_and_a_restart_skips_nothing(start, pyroscope, otlp):
    release = threading.Event()
    pyroscope.script = lambda *_: release.wait(PATIENCE) and Answer(503)
    collector = pushing(start, pyroscope, otlp)
    collector.take(batches(count=100))
    assert settled(collector, 1).delivered_samples == 1000
    collector.kill()
    collector.start()
    collector.take(batches("other"))
    assert settled(collector, 1).delivered_samples == 30
    assert_ends_at_once(collector.background)
    pyroscope.script = answers()
    release.set()
    collector.start()
    pyroscope.wait_for(1030 * MILLISECOND)
    collector.stop()
    assert pyroscope.total() == otlp.total() == collector.report()["used_ns"]


def test_a_restart_goes_on_in_the_middle_of_a_batch(start, pyroscope):
    pyroscope.script = lambda samples, _: samples[0].frames == ("f2",) and Answer(503)
    made = Run()
    for number in range(5):
        made.add(f"f{number}", process=f"service-{number}", pid=number + 1)
    collector = pushing(start, pyroscope)
    collector.take(made.close_batch().add("later"))
    wait_until(lambda: collector.status().pushes[0].waiting_samples == 3 and pyroscope.total()
               == 3 * MILLISECOND, "all that can be is delivered")
    collector.stop()
    pyroscope.script = answers()
    collector.start()
    pyroscope.wait_for(6 * MILLISECOND)
    collector.stop()
    assert sorted(sample.frames[0] for sample in pyroscope.samples) == [
        "f0", "f1", "f2", "f3", "f4", "later"]


def log_files():
    return sorted(pathlib.Path("store/outbox").glob("0*"))


def cut_commit_short(collector, made, once_it_says=""):
    """Returns the outbox as the collector left it, and starts that again."""
    with contextlib.closing(greeted(made)) as agent:
        with contextlib.closing(sqlite3.connect("store/samples.db", timeout=PATIENCE)) as database:
            database.execute("BEGIN IMMEDIATE")
            agent.say(made.messages[0])
            collector.background.wait_to_say(once_it_says)
            wait_until(lambda: kill_with_record(collector), "the outbox has the batch")
    unsettled = log_files()[0].read_bytes()
    collector.start()
    wait_until(lambda: not log_files()[0].stat().st_size, "the store is asked")
    return unsettled


def test_a_batch_whose_commit_was_cut_short_is_pushed_if_the_store_has_it(start, otlp):
    collector, made = pushing(start, otlp), batches(count=1)
    unsettled = cut_commit_short(collector, made, "nothing is being acknowledged")
    collector.stop()
    assert not otlp.samples

    log_files()[0].write_bytes(unsettled + b"a torn record")
    virtprof("import", made.write("a.vprof"), "--store", "store")
    collector.start()
    otlp.wait_for(10 * MILLISECOND)
    collector.take(made)
    collector.take(batches("other", count=1))
    otlp.wait_for(20 * MILLISECOND)
    collector.stop()
    assert otlp.total() == collector.report()["used_ns"]
    assert "the last 13 bytes in" in collector.background.stderr


def test_a_batch_that_the_store_denied_and_then_calls_a_repeat_is_pushed_once(start, otlp):
    """As ClickHouse does after half a commit."""
    collector, made = pushing(start, otlp), batches(count=1)
    cut_commit_short(collector, made)
    virtprof("import", made.write("a.vprof"), "--store", "store")
    collector.take(made)
    collector.take(made)
    collector.take(batches("other", count=1, samples=7))
    otlp.wait_for(17 * MILLISECOND)
    assert collector.status().health.repeated_batches == 2


def test_thinning_makes_it_neither_skip_nor_repeat(start, otlp):
    collector = pushing(start, otlp, options=["--thin-after", "1h"])
    made = batches(count=4, start=time.time_ns() - 3 * HOUR)
    for message in made.messages:
        message.host_start_ns = message.batch.start_wall_ns
    with contextlib.closing(greeted(made)) as agent:
        agent.deliver(*made.messages[:3])
    collector.background.wait_to_say("for --thin-after")
    collector.take(made)
    assert settled(collector).delivered_samples == 40
    assert collector.status().health.repeated_batches == 3 and otlp.total() == 40 * MILLISECOND


def test_a_repeat_in_a_commit_that_fails_is_not_pushed_again(start, otlp):
    collector, made = pushing(start, otlp), batches(count=1)
    collector.take(made)
    with contextlib.closing(greeted(made)) as agent:
        with contextlib.closing(sqlite3.connect("store/samples.db", timeout=PATIENCE)) as database:
            database.execute("BEGIN IMMEDIATE")
            agent.say(made.messages[0])
            collector.background.wait_to_say("nothing is being acknowledged")
    collector.take(batches("other", count=1, samples=7))
    otlp.wait_for(17 * MILLISECOND)
    assert settled(collector).delivered_samples == 17


def kill_with_record(collector):
    """It takes the record back and writes it anew at each try."""
    os.kill(collector.background.pid, signal.SIGSTOP)
    os.waitpid(collector.background.pid, os.WUNTRACED)
    has_record = log_files()[0].stat().st_size
    collector.kill() if has_record else os.kill(collector.background.pid, signal.SIGCONT)
    return has_record


def test_a_full_outbox_drops_the_oldest_and_counts_it(start, otlp):
    otlp.script = lambda *_: Answer(503, headers={"Retry-After": 600})
    collector = pushing(start, otlp, options=["--outbox-size=1M"])
    made = bulky("web-1", 40)
    with contextlib.closing(greeted(made)) as agent:
        for message in made.messages:
            agent.deliver(message)
    assert 800_000 < sum(path.stat().st_size for path in log_files()) <= 1 << 20
    collector.background.wait_to_say("the outbox is full")
    collector.stop()
    waiting, dropped = (int(re.search(pattern, collector.background.stderr)[1])
                        for pattern in (r"(\d+) samples wait", r"in all, (\d+) samples"))
    assert waiting + dropped == 40
    otlp.script = answers()
    collector.start()
    wait_until(lambda: (push := collector.status().pushes[0]).dropped_samples
               + push.delivered_samples == waiting, "the rest is delivered")
    assert otlp.total() >= 17 * MILLISECOND
    wait_until(lambda: len(log_files()) == 1, "what was delivered is deleted")


def test_damage_in_the_outbox_is_counted_and_passed(start, otlp):
    otlp.script = lambda *_: Answer(503, headers={"Retry-After": 600})
    collector = pushing(start, otlp, options=["--outbox-size=1M"])
    for name in "abcdef":
        collector.take(bulky(name, 1))
    collector.stop()
    with open(log_files()[1], "r+b") as file:
        file.write(bytes(100))
    otlp.script = answers()
    collector.start()
    otlp.wait_for(4 * MILLISECOND)
    assert collector.status().pushes[0].dropped_samples == 2
    assert "outbox is damaged" in collector.background.stderr


def test_tls_secrets_and_tenants(start):
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
        "-keyout", "both.pem", "-out", "ca.pem", "-subj", "/CN=test", "-addext",
        "subjectAltName=IP:127.0.0.1")
    run("sh", "-c", "cat ca.pem >>both.pem")
    pathlib.Path("password").write_bytes(b"\xef\xbb\xbfp:ss w\r\n")
    pathlib.Path("token").write_text("old\n")
    with (Receiver("pyroscope", "/behind/proxy", "both.pem") as cloud,
          Receiver("otlp", certificate="both.pem") as unknown, Receiver("otlp") as local):
        local.script = lambda *_: not local.requests and (
            pathlib.Path("token").write_text("new\n") and Answer(401))
        collector = pushing(
            start, cloud, unknown, local, VIRTPROF_PYROSCOPE_CA_FILE='"ca.pem"',
            VIRTPROF_PYROSCOPE_USER="123", VIRTPROF_PYROSCOPE_PASSWORD_FILE="password",
            VIRTPROF_PYROSCOPE_TENANT="team-a\r", VIRTPROF_OTLP_TOKEN="hunter2",
            VIRTPROF_OTLP_2_TOKEN_FILE="token")
        collector.take(batches(count=1))
        cloud.wait_for(10 * MILLISECOND)
        local.wait_for(10 * MILLISECOND)
        collector.background.wait_to_say("authority in VIRTPROF_OTLP_CA_FILE")
    assert [(headers["Authorization"], headers["X-Scope-OrgID"])
            for _, headers, _ in cloud.requests + unknown.requests + local.requests] == [
        (f"Basic {base64.b64encode(b'123:p:ss w').decode()}", "team-a"),
        ("Bearer old", None), ("Bearer new", None)]
    assert "hunter2" not in collector.background.stderr


@pytest.mark.parametrize("arguments, variables, status, words", [
    ("--push http://localhost:4040", {}, 2, "like pyroscope:http://localhost:4040 or otlp:"),
    ("--push pyroscope:localhost:4040", {}, 2, "must start with http:// or https://"),
    ("--push otlp:http://localhost:99999", {}, 2, "malformed"),
    ("--push otlp:http://me:hunter2@localhost", {}, 2, "VIRTPROF_OTLP_PASSWORD_FILE"),
    ("--push otlp:http://localhost/?key=hunter2", {}, 2, "no query"),
    ("--push otlp:http://localhost/ --push OTLP:http://localhost/v1development/profiles", {}, 2,
     "named twice"),
    ("--outbox-size 1G", {}, 2, "needs --push"),
    ("--push otlp:http://0.0.0.0", {"TOKEN": "hunter2"}, 2, "secret unencrypted"),
    ("--push otlp:http://localhost", {"TOKEN": "hunter2", "USER": "me"}, 2, "it is the password"),
    ("--push otlp:http://localhost", {"TENANT": "a\nb: c"}, 2, "no HTTP header"),
    ("--push otlp:http://localhost", {"TOKEN_FILE": "none"}, 1, "VIRTPROF_OTLP_TOKEN_FILE")])
def test_a_bad_destination_is_refused_before_anything_is_sent(arguments, variables, status, words):
    said = virtprof("collect", "--store=store", "--listen=unix:in", *arguments.split(),
                    status=status,
                    env={f"VIRTPROF_OTLP_{key}": value for key, value in variables.items()}).stderr
    assert words in said and "hunter2" not in said
