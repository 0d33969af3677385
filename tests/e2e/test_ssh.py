"""--ssh with far sides that the lab lacks. A script stands in for ssh; tests/lab has a real one."""

import os
import platform
import shutil
import signal
import time

import pytest

from support.programs import AGENT, VIRTPROF, run, virtprof, wait_until

READY = rf"virtprof-ssh machine Linux {platform.machine()}\nvirtprof-ssh ready\n"


@pytest.fixture
def far_side(scratch, monkeypatch):
    """Takes the script that runs in place of ssh."""
    def install(script):
        (scratch / "ssh").write_text(f"#!/bin/sh\n{script}\n")
        (scratch / "ssh").chmod(0o755)

    monkeypatch.setenv("PATH", f"{scratch}:{os.environ['PATH']}")
    return install


@pytest.mark.parametrize("words", [
    ["probe", "--ssh", "-oProxyCommand=true"], ["record", "--all", "--ssh=-V"],
    ["stat", "--sudo", "true"], ["probe", "--ssh", "far", "--from", "."]])
def test_wrong_usage_never_starts_ssh(far_side, scratch, words):
    far_side("touch started")
    virtprof(*words, status=2)
    assert not (scratch / "started").exists()


def test_a_missing_ssh_is_named(scratch):
    done = virtprof("probe", "--ssh", "far", status=1, env={"PATH": str(scratch)})
    assert "openssh-client" in done.stderr


def test_another_kind_of_machine_is_named(far_side):
    far_side("echo virtprof-ssh machine FreeBSD amd64; exec cat >/dev/null")
    assert "it is FreeBSD amd64" in virtprof("probe", "--ssh", "far", status=1).stderr


def test_an_agent_of_the_wrong_architecture_is_never_sent(far_side, scratch):
    machine, name = ("aarch64", "arm64") if platform.machine() == "x86_64" else ("x86_64",) * 2
    far_side(f"echo virtprof-ssh machine Linux {machine}; exec cat >/dev/null")
    shutil.copy(AGENT, scratch)
    done = run(shutil.copy(VIRTPROF, scratch), "probe", "--ssh", "far", status=1)
    assert f"make setup agent ARCH={name}" in done.stderr


def test_a_capture_cannot_leave_its_folder(far_side, scratch):
    far_side(rf"printf '{READY}\013\010\0\0\0../out\0x'; exec cat >/dev/null")
    done = virtprof("probe", "--ssh", "far", "--capture", "evidence", status=1)
    assert "refused the file '../out'" in done.stderr and not (scratch / "out").exists()


def test_a_packet_of_gigabytes_is_refused_at_once(far_side):
    far_side(rf"printf '{READY}\010\377\377\377\377'; exec cat >/dev/null")
    assert "not from the agent" in virtprof("probe", "--ssh", "far", status=1).stderr


def test_a_far_side_that_stalls_is_given_up_at_a_later_ctrl_c(far_side, start):
    far_side(rf"printf '{READY}\010\002\0\0\0hi'; exec cat >/dev/null")
    counting = start(VIRTPROF, "stat", "--ssh", "far", "--all")
    counting.wait_to_say("hi")

    def gives_up():
        counting.process.send_signal(signal.SIGINT)
        time.sleep(0.5)  # another, while it is ending, would kill it
        return "gave up" in counting.stderr

    wait_until(gives_up, "it gives up")
    assert "gave up waiting" in counting.finish(status=1).stderr
