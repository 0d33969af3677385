"""Files that people edit or save: tokens, certificates, the ledger and the services' settings."""

import os
import pathlib
import signal
import textwrap
import time

import pytest

from support.link import Collector, Scripted, connect_tls, needs_to_stream
from support.programs import AGENT, ROOT, run, virtprof
from support.saved import FORMS, NOT_UTF_8, VALUE_FORMS
from support.streams import Run
from support.web import Web

pytestmark = pytest.mark.usefixtures("scratch")

LOOPBACK = ("--listen", "tls:127.0.0.1:0")
LEDGER = pathlib.Path("store/keys/ledger")
SAVED = pathlib.Path("saved")


@pytest.fixture
def collector(start):
    return Collector(start, *LOOPBACK)


def token(*arguments, **options):
    return virtprof("token", *arguments, "--store", "store", **options)


def connects(collector, made):
    agent = Scripted(connect_tls(collector.tls_address), Run())
    return agent.hello(token=made.stdout.strip()).HasField("greeting")


@needs_to_stream
def test_an_agent_connects_however_its_token_was_saved(start, collector):
    line = token("db-1").stdout
    wrapped = textwrap.fill(line, 72).encode()
    for saved in [wrapped, *(save(line) for save in VALUE_FORMS.values())]:
        SAVED.write_bytes(saved)
        agent = start(AGENT, "stream", "--to", collector.tls_address, "--token-file", SAVED,
                      "-p", os.getpid())
        agent.wait_to_say("as db-1")
        agent.finish(signal.SIGTERM)


@pytest.mark.parametrize("form", VALUE_FORMS)
def test_the_web_token_works_however_it_was_saved(start, form):
    SAVED.write_bytes(VALUE_FORMS[form]("0123456789abcdef\n"))
    collector = Collector(start, *LOOPBACK, "--web", "127.0.0.1:0", "--web-token-file", SAVED)
    web = Web(collector.background)
    web.token = "0123456789abcdef"
    assert web.ask("/metrics").status == 200


def test_a_comment_is_not_taken_for_the_web_token():
    SAVED.write_text("# the token for the web page\n0123456789abcdef\n")
    assert "more than one line" in virtprof("collect", "--store", "store", *LOOPBACK, "--web", "0",
                                            "--web-token-file", SAVED, status=1).stderr


@pytest.mark.parametrize("form", FORMS)
def test_a_certificate_and_its_chain_are_served_however_they_were_saved(start, form):
    pems = [run("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", f"/CN={name}",
                "-keyout", "-").stdout for name in ("own", "chain")]
    SAVED.write_bytes(FORMS[form]("".join(pems)))
    address = Collector(start, *LOOPBACK, "--certificate", SAVED).tls_address
    shown = run("openssl", "s_client", "-connect", address.removeprefix("tls:")).stdout
    assert "0s:CN=own" in shown.replace(" ", "") and "1s:CN=chain" in shown.replace(" ", "")


@pytest.mark.parametrize("form", NOT_UTF_8)
@pytest.mark.parametrize("command", [
    "stream --to tls:127.0.0.1:1 --token-file saved -- true",
    "collect --store store --listen unix:in --web 0 --web-token-file saved",
    "collect --store store --listen tls:127.0.0.1:0 --certificate saved",
    "token --store store --list",
    "report --store clickhouse://127.0.0.1:1/profiles",
    "check-environment saved HOME",
])
def test_another_encoding_is_refused_with_the_way_to_convert_it(command, form):
    LEDGER.parent.mkdir(parents=True)
    path = LEDGER if command.startswith("token") else SAVED
    path.write_bytes(NOT_UTF_8[form]("guest 1 db-1\n"))
    said = virtprof(*command.split(), status=1,
                    env={**os.environ, "VIRTPROF_CLICKHOUSE_PASSWORD_FILE": "saved"}).stderr
    assert "is not UTF-8" in said and "iconv" in said


LEDGER_FORMS = FORMS | {
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "aligned": lambda text: text.replace(" ", "   ").encode(),
    "comments": lambda text: ("# ours\n" + text.rstrip() + " # left in May").encode(),
}


@pytest.mark.parametrize("form", LEDGER_FORMS)
def test_revocations_hold_before_and_after_an_edit_of_the_ledger(start, form):
    os.mkdir("store")
    made = [token(name) for name in ("before", "after", "kept")]
    token("--revoke", "before")
    LEDGER.write_bytes(LEDGER_FORMS[form](LEDGER.read_text()))
    token("--revoke", "after")
    collector = Collector(start, *LOOPBACK)
    assert [connects(collector, each) for each in made] == [False, False, True]


@pytest.mark.parametrize("line, complaint", [
    ("guest 1 web-1revoke {now} db-1", "not of the form"),
    ("revoke db-1", "not of the form"),
    ('revoke {now} "db-1"', "cannot be the name"),
    ("revoke 1767000000 db-1", "not in nanoseconds"),
    ("\0\nrevoke {now} db-1", "not UTF-8"),
])
def test_a_revocation_that_is_not_understood_lets_nobody_in(collector, line, complaint):
    made = token("db-1")
    LEDGER.write_text(LEDGER.read_text() + line.format(now=time.time_ns()) + "\n")
    assert not connects(collector, made)
    said = token("--revoke", "db-1", status=1).stderr
    assert "line 2" in said and complaint in said


def test_a_ledger_that_is_being_rewritten_lets_no_revoked_token_in(collector):
    made = token("db-1")
    token("--revoke", "db-1")
    assert not connects(collector, made)
    LEDGER.write_text("")
    assert not connects(collector, made)


OPTIONS = "VIRTPROF_AGENT_OPTIONS"
PACKAGED = (ROOT / "packaging/systemd/virtprof-agent.default").read_text()


# The second of each pair is what systemd makes of the first. tests/lab checks with systemd itself.
@pytest.mark.parametrize("text, given, complaint", [
    (PACKAGED, "--all --to serial", None),
    ("\ufeff" + PACKAGED.replace("\n", "\r\n"), "--all --to serial", None),
    (PACKAGED + f"{OPTIONS} = --unit 'a b'", "--unit 'a b'", None),
    (f'{OPTIONS}="\n  --unit a \\\n  --label ROLE=web"\n', "\n  --unit a   --label ROLE=web", None),
    (None, "--unit a", None),
    (None, "", "is not set"),
    ('OPTIONS="--unit a"\n', "", "is not set"),
    (f'\ufeff{OPTIONS}="--unit a"\n', "", "line 1 of"),
    (f'{OPTIONS}=--all\nexport {OPTIONS}="--unit a"\n', "--all", "line 2 of"),
    (f'{OPTIONS}=--all\nexport {OPTIONS}="\n--unit a"\n', "--all", "line 2 of"),
    (f'{OPTIONS}=--all\n\ufeff{OPTIONS}="--unit a"\n', "--all", "line 2 of"),
    (f'{OPTIONS}=--all\n{OPTIONS} "--unit a"\n', "--all", "line 2 of"),
    (f'{OPTIONS}=--all\nVIRTPROF_AGENT_OPTS="--unit a"\n', "--all", "line 2 of"),
    (f"{OPTIONS}=--all\nexport VIRTPROF_TOKEN=hidden\n", "--all", "line 2 of"),
])
def test_a_service_starts_only_with_what_its_settings_say(text, given, complaint):
    if text:
        SAVED.write_bytes(text.encode())
    done = run(AGENT, "check-environment", SAVED, OPTIONS, status=1 if complaint else 0,
               env={OPTIONS: given, "VIRTPROF_AGENT_OPTS": "--unit a"})
    assert (complaint or "") in done.stderr and "hidden" not in done.stderr
