"""The web server as a script meets it. tests/lab/test_page.py has the page in a browser."""

import gzip
import http.client
import json
import os
import pathlib
import re
import signal
import socket
import ssl

import pytest
import zstandard

from support import streams
from support.link import Collector, Scripted
from support.programs import AGENT, PATIENCE, VIRTPROF, run, virtprof, wait_until
from support.streams import MILLISECOND, SECOND, STOLEN, Run
from support.terminal import Terminal
from support.web import Web
from support.workloads import workload

pytestmark = pytest.mark.usefixtures("scratch")

HOSTILE = "</script><script>alert(1)</script><!--"


def two_phases(hostname="web-1", **options):
    made = Run(hostname, sees_stolen=True, **options)
    made.add("main;parse", 300, at=100 * MILLISECOND).close_batch()
    made.add("main;render;vfs_write_[k]", 100, process="other", pid=7, at=500 * MILLISECOND)
    return made.add("main;parse", 20, kind=STOLEN, at=600 * MILLISECOND).close_batch()


@pytest.fixture
def serve(start):
    two_phases().write("web.vprof")

    def serve_one(*arguments, **options):
        return Web(start(VIRTPROF, "serve", *(arguments or ["web.vprof"]), "--web", 0, **options))

    return serve_one


@pytest.fixture
def collector(start):
    return Collector(start, "--web", "127.0.0.1:0")


def unpack(profile):
    """{(process, stack, kind, milliseconds from the origin): count}, as the API's page has it."""
    stacks, rows = profile["stacks"], {}

    def names(stack):
        if stack < 2:
            return []
        return [*names(stacks["caller"][stack]),
                profile["functions"]["name"][stacks["function"][stack]]]

    for track in profile["tracks"]:
        step = 0
        for more, stack, count in zip(track["steps"], track["stacks"], track["counts"]):
            step += more
            rows[track["process"], ";".join(names(stack)), track["kind"],
                 step * profile["step_ms"]] = count
    return rows


def test_nothing_is_given_without_a_login(serve):
    web = serve()
    for path in "/", "/api/sources", "/api/profile", "/api/report", "/metrics", "/unknown":
        for headers in ({}, {"Authorization": "Bearer "}, {"Authorization": "Bearer " + "0" * 32},
                        {"Cookie": f"virtprof-{web.address.port}="}):
            answer = web.send(path, headers=headers)
            assert answer.status == 401 and b"web-1" not in answer.body
    assert web.send("/api/login", "POST").status == 401


def test_the_link_sets_a_cookie_once_and_another_is_printed(serve):
    web = serve()
    link = web.link
    answer = web.send(link)
    cookie, *attributes = answer.headers["Set-Cookie"].split("; ")
    assert answer.status == 303 and {"HttpOnly", "SameSite=Strict"} <= set(attributes)
    assert web.send("/api/sources", headers={"Cookie": f"other=1; {cookie}"}).status == 200
    assert web.send(link).status == 401 and web.send("/login?code=").status == 401
    assert web.link != link and web.send(web.link).status == 303


def test_a_browsers_cookie_is_of_no_use_to_a_server_on_another_port(serve):
    web = serve()
    answer = web.send(web.link, headers={"Sec-Fetch-Site": "none"})
    seen = {"Cookie": answer.headers["Set-Cookie"].partition(";")[0]}
    key = answer.headers["Location"].removeprefix("./?key=")
    assert web.send("/api/sources", headers={**seen, "Virtprof-Page-Key": key}).status == 200
    assert web.send("/api/sources", headers={"Virtprof-Page-Key": key}).status == 401
    for sent in seen, {**seen, "Sec-Fetch-Site": "same-origin"}:
        assert web.send("/api/sources", headers=sent).status == 401
        assert web.send("/api/login", "POST", sent).status == 401
        for path in "/", "/login?code=":
            answer = web.send(path, headers=sent)
            assert "Set-Cookie" not in answer.headers and key not in str(answer.headers)
            assert key.encode() not in answer.body


def test_a_collectors_log_has_nothing_that_logs_in(collector):
    web = Web(collector.background)
    assert web.send("/login?code=").status == 401
    assert web.ask("/api/login", "POST").headers["Set-Cookie"]
    assert not re.search("code=|[0-9a-f]{32}", collector.background.stderr)


def test_a_collector_on_a_terminal_prints_a_link(scratch):
    with Terminal(scratch, VIRTPROF, "collect", "--store", "store", "--listen", "unix:in",
                  "--web", "127.0.0.1:0", width=200) as terminal:
        port, target = re.search(r":(\d+)(/login\S+)", terminal.wait_to_show("code=")).groups()
        connection = http.client.HTTPConnection("127.0.0.1", int(port), PATIENCE)
        connection.request("GET", target)
        assert connection.getresponse().status == 303


def test_serve_as_a_service_keeps_its_secrets_out_of_the_journal(start):
    service = ("sh", "-c", 'JOURNAL_STREAM=$(stat -Lc %d:%i /dev/stderr) exec "$@"', "sh",
               VIRTPROF, "serve", two_phases().write("web.vprof"), "--web", 0)
    assert "--web-token-file" in start(*service).finish(status=2).stderr
    web = Web(start(*service, "--web-token-file", "token"))
    assert web.ask("/api/summary").json()["samples"] == 420
    assert not re.search("code=|[0-9a-f]{32}", web.background.stderr)


def test_it_listens_on_loopback_by_default_and_says_how_to_tunnel(start):
    server = start(VIRTPROF, "serve", two_phases().write("web.vprof"))
    address = Web(server).address
    assert (address.scheme, address.hostname) == ("http", "127.0.0.1")
    assert f"ssh -L {address.port}:127.0.0.1:{address.port} " in server.stderr
    server.finish(signal.SIGINT)


def test_other_origins_and_unknown_host_names_are_refused(serve):
    web = serve("web.vprof", "--web-name", "prof.example.com")
    expected = [
        (200, {"Origin": web.url, "Sec-Fetch-Site": "same-origin"}),
        (200, {"Host": "localhost:9"}),
        (200, {"Host": "PROF.example.com"}),
        (403, {"Origin": "http://127.0.0.1:1"}),
        (403, {"Origin": "null"}),
        (403, {"Sec-Fetch-Site": "same-site"}),
        (403, {"Host": "localhost.example.com"}),
        (403, {"Host": ""}),
    ]
    for status, sent in expected:
        assert web.ask("/api/sources", headers=sent).status == status, sent
    refusal = web.send(web.link, headers={"Host": "ec2.example.com"}).json(403)
    assert "--web-name ec2.example.com" in refusal["remedy"]
    assert web.send(web.link, headers={"Sec-Fetch-Site": "cross-site"}).status == 303


@pytest.mark.root
def test_off_loopback_it_is_https_with_the_certificate_that_it_names(start, scratch):
    two_phases().write("web.vprof")
    server = start("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", VIRTPROF,
                   "serve", "web.vprof", "--web", "0.0.0.0:8443", "--web-name", "prof.example.com",
                   env={**os.environ, "HOME": str(scratch)})
    web = Web(server)
    assert web.url == "https://prof.example.com:8443" and "ssh -L" not in server.stderr

    request = f"GET {web.link.removeprefix(web.url)} HTTP/1.0\r\nHost: prof.example.com\r\n\r\n"
    heard = run("nsenter", f"--net=/proc/{server.pid}/ns/net", "openssl", "s_client", "-ign_eof",
                "-connect", "127.0.0.1:8443", input=request, status=None).stdout
    assert re.search(r"Set-Cookie: __Host-.*; Secure", heard)
    fingerprint = run("openssl", "x509", "-noout", "-sha256", "-fingerprint", input=heard).stdout
    assert fingerprint.strip().partition("=")[2] in server.stderr


def test_the_operators_certificate_is_used(serve):
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
        "-subj", "/CN=localhost", "-keyout", "key.pem", "-out", "certificate.pem")
    web = serve("web.vprof", "--web-certificate", "certificate.pem", "--web-key", "key.pem")
    secure = http.client.HTTPSConnection(
        "localhost", web.address.port, context=ssl.create_default_context(cafile="certificate.pem"))
    assert web.ask("/api/sources", connection=secure).status == 200
    with pytest.raises((http.client.HTTPException, ConnectionError)):
        web.ask("/api/sources")


def test_a_collectors_token_is_private_and_outlasts_it(collector):
    token = Web(collector.background).token
    assert token not in collector.background.stderr
    assert os.stat("store/web-token").st_mode & 0o077 == 0
    collector.stop()
    collector.start()
    assert Web(collector.background).token == token


@pytest.mark.parametrize("arguments, status, words", [
    (["missing.vprof"], 1, "missing.vprof"),
    (["-"], 1, "standard input is empty"),
    (["web.vprof", "--web", "nowhere"], 2, "is not HOST:PORT"),
    (["web.vprof", "--web-name", "https://x"], 2, "bare name"),
    (["web.vprof", "--web", "0", "--web-token-file", "short"], 1, "fewer than 16"),
])
def test_a_mistake_is_told_at_the_start(arguments, status, words):
    two_phases().write("web.vprof")
    pathlib.Path("short").write_text("secret\n")
    assert words in virtprof("serve", *arguments, status=status).stderr


def test_a_profile_has_every_sample_at_its_time(serve):
    web = serve()
    profile = web.ask("/api/profile").json()
    assert profile["origin_ms"] == streams.START // MILLISECOND
    assert unpack(profile) == {("app", "main;parse", 0, 100): 300,
                               ("other", "main;render;vfs_write", 0, 1500): 100,
                               ("app", "main;parse", 1, 1600): 20}
    assert profile["summary"] == web.ask("/api/summary").json()
    assert profile["summary"]["guests"][0]["used_ns"] == 400 * MILLISECOND


def test_what_a_filter_leaves_out_is_not_sent(serve):
    answer = serve().ask("/api/profile", name="other")
    assert list(unpack(answer.json()).values()) == [100]
    assert b"parse" not in answer.body and b'"app"' not in answer.body


def test_a_stores_steps_are_no_shorter_than_its_batches(serve):
    virtprof("import", two_phases(interval=10 * SECOND).write("slow.vprof"), "--store", "store")
    web = serve("--store", "store")
    assert web.ask("/api/profile").json()["step_ms"] == 10_000
    assert web.ask("/api/summary", latest="10s").json()["samples"] == 120


def test_clocks_stand_in_for_the_samples_of_a_domain_without_an_agent(serve):
    Run("bare").host(run=600 * MILLISECOND, delay=300 * MILLISECOND).write("host.vprof")
    clocks = serve("host.vprof").ask("/api/profile").json()["clocks"]
    assert {clock["kind"]: sum(clock["weights"]) for clock in clocks} == pytest.approx(
        {streams.USED: 600 * MILLISECOND, STOLEN: 300 * MILLISECOND}, rel=1e-3)


def test_reports_are_those_of_the_command(serve):
    web = serve()
    for format_name in "json", "csv", "folded", "perf-script":
        assert web.ask("/api/report", format=format_name, pid=100).body.decode() == virtprof(
            "report", "web.vprof", "--format", format_name, "--pid", 100).stdout
    assert b"vfs_write" in gzip.decompress(web.ask("/api/report", format="pprof").body)

    packed = web.ask("/api/report", format="html", headers={"Accept-Encoding": "gzip, zstd"})
    assert zstandard.decompress(packed.body).decode() == run(
        AGENT, "report", "web.vprof", "--format", "html").stdout


def test_a_bad_request_is_told_why(serve):
    web = serve()
    for method, target, status, words in [
        ("GET", "/api/profile?gust=x", 400, "takes source, guest"),
        ("GET", "/api/profile?pid=x", 400, "not a PID"),
        ("GET", "/api/profile?since=soon", 400, "soon"),
        ("GET", "/api/profile?name=a%00b", 400, "NUL"),
        ("GET", "/api/profile?" + "name=a&" * 300, 400, "more than 256"),
        ("GET", "/api/report?format=%ff%1b", 400, r"\xff\x1b"),
        ("GET", "/api/recording?source=../web", 404, "no recording"),
        ("GET", "/api/record", 405, "takes POST"),
        ("POST", "/api/record?guest=a&all", 503, "no collector"),
    ]:
        assert words in " ".join(filter(None, web.ask(target, method).json(status).values()))


def test_an_answer_too_large_to_hold_is_refused(serve):
    web = serve(Run().add(["x" * 4000] * 100, 2000).write("deep.vprof"))
    assert "over 512 MiB" in web.ask("/api/report", format="perf-script").json(500)["error"]
    assert web.ask("/api/report").json()["samples"] == 2000


def test_no_name_can_end_its_element_in_the_html_file():
    Run(HOSTILE).add(["main", streams.Frame(HOSTILE, HOSTILE)], process=HOSTILE).write("bad.vprof")
    page = run(AGENT, "report", "bad.vprof", "--format", "html").stdout
    data, = re.findall(r'<script [^>]*data-source[^>]*>([^<]*)</script>', page)
    assert list(unpack(json.loads(data))) == [(HOSTILE, f"main;{HOSTILE}", 0, 0)]
    assert page.count("</script") == 3 and "default-src 'none'" in page


def test_queries_that_hang_hold_up_neither_ingest_nor_health_nor_the_exit(collector):
    os.mkdir("store/recordings")
    os.mkfifo("store/recordings/1.vprof")  # nothing writes to it, so opening it never ends
    collector.stop()
    collector.start()
    web = Web(collector.background)
    waiting = [web.connect() for _ in range(40)]
    for connection in waiting:
        connection.request("GET", "/api/profile?source=1",
                           headers={"Authorization": f"Bearer {web.token}"})
    assert waiting[-1].getresponse().status == 503
    waiting[0].send(b"GET / HTTP/1.1\r\n\r\n")
    waiting[1].close()
    collector.take(two_phases())
    assert b"virtprof_collector_stored_samples_total 420\n" in web.ask("/metrics").body
    collector.stop()


def test_a_client_that_leaves_or_babbles_harms_no_other(serve):
    web = serve()
    request = f"GET /api/profile HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {web.token}"
    for sent in [request + "\r\n\r\n"] * 10 + [request, "\0\xff" * 99, "GET /" + "a" * 40_000]:
        with socket.create_connection(("127.0.0.1", web.address.port), PATIENCE) as connection:
            connection.sendall(sent.encode())
    assert web.ask("/api/summary").json()["samples"] == 420
    web.background.finish(signal.SIGTERM)


def test_promtool_accepts_the_metrics_whatever_guests_are_called(collector):
    agents = [Scripted("in", two_phases(name)) for name in ('a"b\\c{}', "web-1", "web-1")]
    for agent in agents:
        agent.hello()
        agent.deliver()
    text = Web(collector.background).ask("/metrics").body.decode()
    run("promtool", "check", "metrics", input=text)
    series = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    values = {name: float(value) for name, value in series}
    assert len(values) == len(series)
    assert values["virtprof_collector_agents"] == 3
    assert values["virtprof_collector_stored_samples_total"] == 3 * 420
    assert values['virtprof_guest_agents{guest="web-1"}'] == 2


def test_the_metrics_have_each_guests_recent_theft(collector):
    collector.take(two_phases())
    collector.query("ALTER TABLE symbols RENAME name TO unread")  # a scrape needs no stacks
    text = Web(collector.background).ask("/metrics").body.decode()
    share = re.search(r'^virtprof_guest_stolen_ratio\{guest="web-1"\} (.*)', text, re.M)[1]
    assert float(share) == pytest.approx(20 / 420)


def test_a_recording_that_would_be_refused_is_not_started(collector):
    agent, web = Scripted("in", two_phases()), Web(collector.background)
    agent.hello()
    refusal = web.ask("/api/record", "POST", guest="web-1", all=1).json(403)
    assert "--allow-control" in refusal["remedy"]
    assert "nobody" in web.ask("/api/record", "POST", guest="nobody", all=1).json(404)["error"]
    assert len(web.ask("/api/sources").json()["sources"]) == 1


def test_a_script_has_an_agent_record_and_the_recording_is_kept(start, collector):
    busy = start(workload("shares.c"))
    start(AGENT, "stream", "--to", "unix:in", "--allow-control")
    web = Web(collector.background)
    agent, = wait_until(lambda: web.ask("/api/fleet").json()["agents"], "the agent has connected")
    listed = web.ask("/api/processes", guest=agent["name"]).json()["processes"]
    assert busy.pid in [process["pid"] for process in listed]

    def place(**order):
        return web.ask("/api/record", "POST", **order).json()["id"]

    def ended(source):
        return wait_until(lambda: [
            each for each in web.ask("/api/sources").json()["sources"]
            if each["id"] == source and each["state"] != "recording"], "it has ended")[0]

    source = place(guest=agent["name"], pid=busy.pid, duration="10m")
    wait_until(lambda: b"sixty" in web.ask("/api/report", source=source).body, "samples come")
    web.ask("/api/finish", "POST", source=source).json()
    assert ended(source)["state"] == "ready"
    for _ in range(34):
        assert ended(place(guest=agent["name"], pid=4194303))["state"] == "failed"
    states = [each.get("state") for each in web.ask("/api/sources").json()["sources"]]
    assert states.count("failed") == 32
    assert [path.stem for path in pathlib.Path().glob("**/recordings/*")] == [source]

    collector.stop()
    collector.start()
    kept = Web(collector.background).ask("/api/recording", source=source).body
    assert streams.read_messages(kept)[-1].HasField("end")
