"""TLS and tokens."""

import os
import pathlib
import shutil
import signal
import ssl

import pytest

from support.link import Collector, Scripted, connect_tls, needs_to_stream
from support.programs import AGENT, run, virtprof, wait_until
from support.streams import Run
from support.workloads import workload

pytestmark = [pytest.mark.usefixtures("scratch"), needs_to_stream]

LOOPBACK = ("--listen", "tls:127.0.0.1:0")


@pytest.fixture
def collector(start):
    return Collector(start, *LOOPBACK)


@pytest.fixture
def stream(start):
    busy = start(workload("shares.c"))

    def start_one(address, token, prefix=()):
        return start(*prefix, AGENT, "stream", "--to", address, "-p", busy.pid, "-F", 999,
                     "--interval", "50ms", env={**os.environ, "VIRTPROF_TOKEN": token})

    return start_one


def make_token(*arguments, store="store"):
    os.makedirs(store, exist_ok=True)
    return virtprof("token", *arguments, "--store", store).stdout.strip()


def scripted(collector, made):
    return Scripted(connect_tls(collector.tls_address), made)


def test_a_token_made_before_the_first_start_names_its_guest(start):
    pathlib.Path("token").write_text(make_token("db-1") + "\n")
    collector = Collector(start, *LOOPBACK)
    address = collector.tls_address.replace("127.0.0.1", "localhost")
    agent = run(AGENT, "stream", "--to", address, "--token-file", "token", "--",
                workload("shares.c"), 0.2)
    collector.check_has_once(agent)
    assert [guest["name"] for guest in collector.report()["guests"]] == ["db-1"]


def test_members_of_a_group_are_named_and_labelled_inside_it(collector):
    token = make_token("--group", "web")
    for hello in ({"instance_id": "i-0abc"}, {}):
        made = Run("../db-1", labels={"group": "db", "zone": "a"}, architecture="arm64",
                   instance_type="c7g.large")
        agent = scripted(collector, made.add("main"))
        agent.hello(token=token, **hello)
        agent.deliver()
    assert collector.wait_for_peer("web/.._db-1").identity == "group"
    labels = {"group": "web", "architecture": "arm64", "instance-type": "c7g.large", "zone": "a"}
    assert {guest["name"]: guest["labels"] for guest in collector.report()["guests"]} == {
        "web/i-0abc": labels, "web/.._db-1": labels}


def test_another_collectors_certificate_is_refused_and_both_ends_say_why(collector, stream):
    agent = stream(collector.tls_address, make_token("db-1", store="other")).finish(status=1)
    assert "certificate is not the one that the token pins" in agent.stderr
    collector.background.wait_to_say("its token pins another certificate")


def test_a_forged_token_is_refused_and_both_ends_say_why(collector, stream):
    shutil.copytree("store/keys", "forger/keys")
    pathlib.Path("forger/keys/secret").write_bytes(bytes(32))
    agent = stream(collector.tls_address, make_token("db-1", store="forger")).finish(status=1)
    for said in (agent.stderr, collector.background.stderr):
        assert "not made with this collector's keys" in said
    assert not collector.runs()


def test_a_mistyped_token_is_refused_before_connecting_and_is_not_shown(stream):
    token = make_token("db-1")[:-8]
    agent = stream("tls:127.0.0.1:1", token).finish(status=1)
    assert "cut short or mistyped" in agent.stderr and token[20:] not in agent.stderr


def test_a_revocation_ends_a_stream_and_spares_later_tokens(collector, stream):
    old, other = make_token("db-1"), make_token("--group", "web")
    agent = stream(collector.tls_address, old)
    collector.wait_for_more()
    make_token("--revoke", "db-1")
    assert "the token for db-1 was revoked" in agent.finish(status=1).stderr
    assert [line.split()[1::2] for line in make_token("--list").splitlines()[1:]] == [
        ["revoked", "db-1"], ["valid", "web"]]

    new = make_token("db-1")
    collector.stop()
    collector.start()
    answers = [scripted(collector, Run()).hello(token=token) for token in (old, new, other, "")]
    assert [answer.HasField("greeting") for answer in answers] == [False, True, True, False]


def test_collectors_that_share_keys_take_the_same_tokens(start, stream):
    token = make_token("db-1", store="elsewhere")
    shutil.copytree("elsewhere/keys", "store/keys")
    stream(Collector(start, *LOOPBACK).tls_address, token).wait_to_say("as db-1")


def test_the_operators_certificate_is_served_and_pinned(start, stream):
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-384",
        "-nodes", "-subj", "/CN=ours", "-keyout", "key.pem", "-out", "certificate.pem")
    collector = Collector(start, *LOOPBACK, "--certificate", "certificate.pem", "--key", "key.pem")
    served = scripted(collector, Run()).connection.getpeercert(binary_form=True)
    assert served == ssl.PEM_cert_to_DER_cert(pathlib.Path("certificate.pem").read_text())
    stream(collector.tls_address, make_token("db-1")).wait_to_say("as db-1")


@pytest.mark.parametrize("web", [(), ("--web", "127.0.0.1:0")])
def test_a_certificate_that_nothing_would_serve_is_refused(web):
    refused = virtprof("collect", "--store", "s", "--listen", "unix:in", *web,
                       "--certificate", "certificate.pem", status=2)
    assert "--certificate needs --listen tls:" in refused.stderr


def test_one_token_holds_a_limited_number_of_connections(collector):
    token, agents = make_token("db-1"), [scripted(collector, Run()) for _ in range(17)]
    *taken, refused = [agent.hello(token=token) for agent in agents]
    assert all(answer.HasField("greeting") for answer in taken)
    assert "--group" in refused.refusal.remedy and not refused.refusal.is_final


@pytest.mark.parametrize("arguments, status, complaint", [
    ("", 2, "give one of"),
    ("web/1", 2, "cannot be the name"),
    ("--revoke nobody", 1, "no token was made for 'nobody'"),
    ("list", 2, "virtprof token --list"),
    ("revoke db-1", 2, "virtprof token --revoke NAME"),
])
def test_wrong_use_of_token_is_named(arguments, status, complaint):
    os.mkdir("s")
    assert complaint in virtprof("token", *arguments.split(), "--store", "s", status=status).stderr
    assert not os.listdir("s")


def test_a_guest_can_be_named_like_a_subcommand():
    os.mkdir("store")
    virtprof("token", "--store", "store", "--", "list")
    assert make_token("--list").split()[-1] == "list"


@pytest.mark.parametrize("action", ["db-1", "--list"])
@pytest.mark.parametrize("store, complaint", [("stroe", "does not exist"), (".", "no collector's")])
def test_a_mistyped_store_gets_no_keys(action, store, complaint):
    make_token("db-1")
    assert complaint in virtprof("token", action, "--store", store, status=1).stderr
    assert [str(path) for path in pathlib.Path().rglob("secret")] == ["store/keys/secret"]


@pytest.mark.root
def test_a_partition_between_network_namespaces_loses_nothing(start, stream):
    def namespace():
        holder = start("unshare", "--net", "sh", "-c", "echo ready; exec sleep infinity")
        holder.wait_to_say("ready")
        return holder.pid, ("nsenter", "--net", "--target", holder.pid)

    def ip(inside, *commands):
        run(*inside, "ip", "-batch", "-", input="\n".join(commands))

    (host_pid, host), (guest_pid, guest), (_, switch) = namespace(), namespace(), namespace()
    ip(switch, "link add bridge type bridge", "link set bridge up",
       f"link add to-host type veth peer name eth0 netns {host_pid}",
       f"link add to-guest type veth peer name eth0 netns {guest_pid}",
       "link set to-host master bridge up", "link set to-guest master bridge up")
    ip(host, "address add 10.0.0.1/24 dev eth0", "link set eth0 up")
    ip(guest, "address add 10.0.0.2/24 dev eth0", "link set eth0 up")

    collector = Collector(start, "--listen", "tls:10.0.0.1:7878", prefix=host)
    agent = stream("tls:10.0.0.1:7878", make_token("db-1"), prefix=guest)
    collector.wait_for_more(3)
    ip(switch, "link set to-guest nomaster")  # both ends keep their carrier, and hear nothing
    agent.wait_to_say("does not answer")
    ip(switch, "link set to-guest master bridge")
    wait_until(lambda: collector.background.stderr.count("db-1 connected") > 1, "it is back")
    collector.check_has_once(agent.finish(signal.SIGTERM))
    assert len(collector.report()["guests"][0]["coverage"]) == 1
