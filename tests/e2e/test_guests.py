"""`guests`, on libvirt's test driver. tests/lab has it with a real libvirtd."""

import json
import xml.etree.ElementTree

import pytest

from support.programs import VIRTPROF, virtprof, wait_until
from support.workloads import workload

CHANNEL = "<channel type='unix'><target type='virtio' name='org.virtprof.0'/></channel>"
PASSTHROUGH = "<cpu mode='host-passthrough'/>"
SHUT_OFF = ("<test:runstate xmlns:test='http://libvirt.org/schemas/domain/test/1.0'>5"
            "</test:runstate>")


def domain(name, settings="", devices=""):
    return (f"<domain type='test'><name>{name}</name><memory>8192</memory>"
            f"<os><type arch='i686'>hvm</type></os>{settings}<devices>"
            f"<controller type='virtio-serial'/>{devices}</devices></domain>")


@pytest.fixture
def uri(scratch, monkeypatch):
    """Also makes sure that no default leads to this machine's own libvirt or collector."""
    monkeypatch.setenv("VIRTPROF_STORE", str(scratch / "store"))
    monkeypatch.setenv("LIBVIRT_DEFAULT_URI", f"test://{scratch}/missing.xml")
    (scratch / "host.xml").write_text("<node>" + "".join((
        domain("ready", PASSTHROUGH, CHANNEL),
        domain("mute", PASSTHROUGH),
        domain("bare", f"<features><pmu state='off'/></features>{SHUT_OFF}"),
        domain("$(odd) name", PASSTHROUGH),
    )) + "</node>")
    return f"test://{scratch}/host.xml"


def listed(*arguments):
    guests = json.loads(virtprof("guests", "--json", *arguments).stdout)
    return {guest["name"]: guest for guest in guests}


def own_lacks(guest):
    return [lack for lack in guest["lacks"] if not lack.startswith("host-")]


def test_each_lack_is_given_by_itself_with_its_xml(uri):
    guests = listed("-c", uri)

    assert own_lacks(guests["ready"]) == [] and guests["ready"]["state"] == "running"
    assert own_lacks(guests["mute"]) == ["channel"]
    assert own_lacks(guests["bare"]) == ["channel", "pmu-off", "cpu-mode"]
    assert guests["bare"]["state"] == "shut off"
    pasted = [remedy[remedy.rindex(": <") + 2:] for remedy in guests["bare"]["remedies"][:3]]
    assert pasted == [CHANNEL, "<pmu state='on'/>", "<pmu state='on'/>"]
    assert [xml.etree.ElementTree.fromstring(each).tag for each in pasted] == [
        "channel", "pmu", "pmu"]


def test_the_host_lacks_a_pmu_if_the_probe_finds_none(uri):
    if json.loads(virtprof("probe", "--json").stdout)["vpmu"] != "absent":
        pytest.skip("this machine may have a PMU")
    assert listed("-c", uri)["ready"]["lacks"] == ["host-pmu"]


def test_the_text_gives_each_remedy_once_and_no_name_that_a_shell_would_run(uri):
    text = virtprof("guests", "-c", uri).stdout

    assert "$(odd) name, bare, mute: no channel" in text
    assert "--prepare NAME bare mute" in text
    assert text.count(CHANNEL) == 1


def test_agents_are_listed_where_there_is_no_libvirt(uri, start):
    start(VIRTPROF, "collect", "--listen", "unix:in")
    start(VIRTPROF, "stream", "--to", "unix:in", "--interval", "200ms", "--", workload("shares.c"))

    def heard():
        done = virtprof("guests", "--json", status=None)
        return [guest for guest in json.loads(done.stdout or "[]") if guest["sampler"]]

    [guest] = wait_until(heard, "the agent is listed")
    assert (guest["state"], guest["agent"]["transport"]) == ("connected", "unix")
    assert guest["last_heard"] and guest["remedies"] == []
    assert set(listed("-c", uri)) >= {"ready", guest["name"]}


def test_prepare_shows_the_change_and_asks_first(uri):
    for answer, remedy in ("n\n", ""), ("", "add --yes"):
        done = virtprof("guests", "-c", uri, "--prepare", "bare", input=answer, status=1)
        assert CHANNEL in done.stdout and "will have the channel" not in done.stdout
        assert "nothing was changed" in done.stderr and remedy in done.stderr

    done = virtprof("guests", "-c", uri, "--prepare", "bare", input="y\n")
    assert "bare will have the channel when it starts" in done.stdout
    assert "Not changed" in done.stdout and PASSTHROUGH in done.stdout


def test_prepare_says_which_domains_need_a_restart(uri):
    said = virtprof("guests", "-c", uri, "--prepare", "ready", "mute", "--yes").stdout
    assert "ready has the channel already" in said
    assert "mute needs a restart" in said


@pytest.mark.parametrize("arguments, status, complaint", [
    (["--prepare"], 2, "needs the name of a domain"),
    (["mute"], 2, "only with --prepare"),
    (["--prepare", "bare", "mutt", "--yes"], 1, "did you mean mute?"),
])
def test_a_mistake_is_explained_and_changes_nothing(uri, arguments, status, complaint):
    done = virtprof("guests", "-c", uri, *arguments, status=status)
    assert complaint in done.stderr and not done.stdout


@pytest.mark.parametrize("command, option", [("guests", "-c"), ("collect", "--libvirt")])
def test_a_libvirt_that_does_not_answer_is_explained(uri, scratch, command, option):
    dead = f"qemu+unix:///system?socket={scratch}/none"
    complaint = virtprof(command, option, dead, status=1).stderr
    assert f"cannot connect to libvirt at {dead}" in complaint and "start libvirtd" in complaint
