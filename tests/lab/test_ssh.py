"""--ssh, against a real sshd."""

import hashlib
import json
import os
import pty
import signal
import stat
import time

import pytest

from support.programs import AGENT, VIRTPROF, run, virtprof, wait_until
from support.streams import Run

from .guest import PATIENCE

AWKWARD = ["two words", "", "it's", '"$HOME" `id` \\', "new\nline", "!! *", "--ssh", "-o", "\udcff"]

# `picky` has a login shell with other rules of quoting, which prints a greeting, and a password.
ACCOUNTS = """set -e
hash=$(perl -e 'print crypt("open sesame", q($5$salt$))')
echo "picky:$hash:1001:1001::/tmp/picky:/bin/tcsh" >>/etc/passwd
install -d -o picky /tmp/picky
echo 'echo -n Welcome' >/tmp/picky/.cshrc
printf 'Defaults !fqdn, !lecture\\nuser ALL=NOPASSWD: ALL\\npicky ALL=ALL\\n' >/etc/sudoers
printf '%s required %s\\n' auth 'pam_unix.so nodelay' account pam_permit.so session pam_permit.so \
    >/etc/pam.d/sudo
rm /etc/pam.d/other
chown -R 0:0 /usr/bin/sudo /usr/libexec/sudo /etc/sudo*
chmod 4755 /usr/bin/sudo
"""


@pytest.fixture(scope="module")
def lab(server):
    """Arguments for running virtprof so that its ssh knows the guest."""
    server.run(ACCOUNTS)
    yield {"env": server.ssh_environment}
    server.run("sed -i /^picky:/d /etc/passwd; rm -rf /tmp/picky /etc/sudoers")


def samples_in(path):
    """Of a recording that may not be there yet."""
    shown = virtprof("report", path, "--format", "json", status=None).stdout
    return json.loads(shown)["samples"] if shown else 0


def wait_for_samples(recording, path):
    def have_come():
        assert recording.process.poll() is None, recording.stderr
        time.sleep(0.2)
        return samples_in(path)

    wait_until(have_come, "samples have arrived", PATIENCE)


def test_the_agent_is_copied_once_to_a_private_place_and_again_if_damaged(server, lab):
    folder = "/home/user/.cache/virtprof"
    agent = f"{folder}/virtprof-agent-{hashlib.sha256(AGENT.read_bytes()).hexdigest()}"
    server.run(f"rm -rf {folder}")
    first = virtprof("probe", "--json", "--ssh", "user@lab", **lab)
    assert "copying the agent" in first.stderr
    assert json.loads(first.stdout)["hypervisor"] == "qemu-tcg"
    assert server.run(f"stat -c '%U %a' {folder} {agent}").stdout == "user 700\nuser 700\n"

    again = virtprof("probe", "--require", "hardware", "--ssh", "user@lab", status=3, **lab)
    assert "copying" not in again.stderr and "not met" in again.stderr

    server.run(f"printf x | dd of={agent} conv=notrunc")
    assert "copying the agent" in virtprof("probe", "--ssh", "user@lab", **lab).stderr


def test_a_capture_is_brought_back(lab, scratch):
    virtprof("probe", "--ssh", "lab", "--capture", "evidence", **lab)
    assert json.loads(virtprof("probe", "--json", "--from", "evidence").stdout)["hypervisor"] == (
        "qemu-tcg")


def test_arguments_input_outputs_and_status_cross_a_csh_login_unchanged(lab, scratch):
    text = "0123456789\n" * 20000
    done = virtprof("stat", "--ssh", "picky@lab", "--json", "-o", "my counts", "--", "sh", "-c",
                    'printf "<%s>" "$@"; cat; echo trouble >&2; exit 255', "sh", *AWKWARD,
                    input=text, status=255, **lab)
    assert done.stdout == "".join(f"<{word}>" for word in AWKWARD) + text
    assert "Welcome" in done.stderr and done.stderr.endswith("\ntrouble\n")
    assert json.loads((scratch / "my counts").read_text())["processes"][0]["name"] == "sh"


def test_dump_shows_a_far_deadlock(server, lab):
    with server.start(f"exec {server.workload('locks.c')} deadlock", user=True):
        wait_until(lambda: "eadlock" in virtprof("dump", "--ssh", "lab", "--name", "locks",
                                                 status=None, **lab).stdout,
                   "the dump shows the deadlock", PATIENCE)


def test_ctrl_c_brings_back_a_whole_recording_made_with_sudo(server, lab, scratch, start):
    with server.start(server.workload("shares.c"), user=True):
        recording = start(VIRTPROF, "record", "--ssh", "user@lab", "--sudo", "--name", "shares",
                          "-F", 99, "-o", "far.vprof", **lab)
        wait_for_samples(recording, "far.vprof")
        os.killpg(recording.pid, signal.SIGINT)  # as a terminal does, to ssh too
        assert "shares" in recording.finish().stdout
    assert virtprof("report", "far.vprof").stderr == "" and samples_in("far.vprof") > 0
    assert stat.S_IMODE(os.stat("far.vprof").st_mode) == 0o600


def test_ctrl_c_reaches_the_command_and_its_children_but_each_only_once(lab, start):
    script = "trap 'echo interrupted' INT; sh -c 'echo ready; exec sleep 1000'; sleep 1; exit 5"
    counting = start(VIRTPROF, "stat", "--ssh", "lab", "--", "sh", "-c", script, **lab)
    counting.wait_to_say("ready")
    os.killpg(counting.pid, signal.SIGINT)
    assert counting.finish(status=5).stdout.count("interrupted") == 1
    assert "elapsed" in counting.stdout


def test_a_commands_output_stays_out_of_the_recording(lab, scratch):
    (scratch / "virtprof.vprof").write_text("earlier")
    done = virtprof("record", "--ssh", "lab", "--", "sh", "-c", "echo hello; exit 9", status=9,
                    **lab)
    assert done.stdout.startswith("hello\n") and "/proc/" not in done.stderr
    assert "damaged" not in virtprof("report", "virtprof.vprof", status=None).stderr
    assert (scratch / "virtprof.vprof.old").read_text() == "earlier"


@pytest.mark.parametrize("words, cause", [
    (["--ssh", "lab", "-p", 4000000], "no such process"),
    (["--ssh", "stranger@lab", "--all"], "Permission denied"),
    (["--ssh", "picky@lab", "--sudo", "--all"], "sudo wants a password")])
def test_a_failure_is_explained_and_leaves_the_file_as_it_was(lab, scratch, words, cause):
    earlier = Run().add("main").to_bytes()
    (scratch / "kept").write_bytes(earlier)
    assert cause in virtprof("record", "-o", "kept", *words, status=1, start_new_session=True,
                             **lab).stderr
    assert [path.read_bytes() for path in scratch.iterdir()] == [earlier]


def test_sudo_asks_at_the_terminal_and_again_after_a_slip(lab, start):
    keyboard, terminal = pty.openpty()
    counting = start("sh", "-c", f'exec "$@" <{os.ttyname(terminal)}', "sh", VIRTPROF, "stat",
                     "--ssh", "picky@lab", "--sudo", "--", "id", "-un", **lab)
    os.set_blocking(keyboard, False)
    shown = bytearray()

    def prompts():
        try:
            shown.extend(os.read(keyboard, 1000))
        except BlockingIOError:
            assert counting.process.poll() is None, counting.stderr
        return shown.count(b"Password for sudo on picky@lab: ")

    for attempt, password in enumerate([b"open barley\n", b"open sesame\n"], 1):
        wait_until(lambda: prompts() == attempt, "a password is asked for")
        os.write(keyboard, password)
    assert counting.finish().stdout.startswith("root\n")
    assert b"open" not in shown and "open " not in counting.stderr.replace("perf_event_open", "")
    os.close(keyboard)
    os.close(terminal)


def test_a_lost_connection_keeps_what_came_and_ends_the_far_side(server, lab, scratch, start):
    recording = start(VIRTPROF, "record", "--ssh", "lab", "-F", 99, "--",
                      server.workload("shares.c"), **lab)
    wait_for_samples(recording, "virtprof.vprof")
    ssh = run("cat", f"/proc/{recording.pid}/task/{recording.pid}/children").stdout
    os.kill(int(ssh), signal.SIGKILL)
    assert "lost the connection to lab" in recording.finish(status=1).stderr
    assert samples_in("virtprof.vprof") > 0
    server.run("while pgrep '^(shares|virtprof-agent-)$'; do sleep 0.2; done")
