"""The lab itself: what the other tests here rely on."""

import signal

import pytest

from support.programs import run, virtprof

from .initramfs import kernel_command_line, write_initramfs
from .guest import PATIENCE, machine_arguments
from .parts import NATIVE


def test_static_agent_runs_with_no_installation(each_guest):
    version = virtprof("--version").stdout.split()[-1]
    assert each_guest.run("virtprof-agent --version").stdout.split()[-1] == version


def test_commands_give_back_their_status_and_both_outputs(each_guest):
    done = each_guest.run("id -un; echo trouble >&2; exit 3", user=True, status=None)
    assert (done.returncode, done.stdout, done.stderr) == (3, "user\n", "trouble\n")
    assert each_guest.run("id -un").stdout == "root\n"


def test_files_go_in_and_come_out_whole(x86_guest, tmp_path):
    (tmp_path / "bytes").write_bytes(bytes(range(256)) * 5000)
    x86_guest.put(tmp_path / "bytes", "/tmp/a folder/bytes")
    assert x86_guest.fetch("/tmp/a folder/bytes").read_bytes() == bytes(range(256)) * 5000


def test_workload_runs_in_the_background_until_interrupted(each_guest):
    job = each_guest.start(each_guest.workload("shares.c"))
    each_guest.run(f"until grep -qx shares /proc/{job.pid}/comm; do sleep 0.1; done")
    job.finish(signal.SIGINT, status=-signal.SIGINT)


def test_refused_system_call_fails_with_the_chosen_error(each_guest):
    refuse = each_guest.workload("refuse.c")
    done = each_guest.run(f"{refuse} ptrace,chdir=ENOSYS sh -c 'cd /'", user=True, status=None)
    assert "not implemented" in done.stderr


def test_pmu_is_there_only_when_asked_for(arm_guest, arm_pmu_guest):
    assert "armv8" in arm_pmu_guest.run("ls /sys/bus/event_source/devices").stdout
    assert "armv8" not in arm_guest.run("ls /sys/bus/event_source/devices").stdout


@pytest.mark.slow
def test_guest_shows_the_vendor_firmware_and_modules_it_was_given(boot):
    guest = boot("x86_64", cpu="EPYC,vendor=AuthenticAMD", modules=["overlay"],
                 smbios=["type=1,manufacturer=Amazon EC2,product=c5a.large"])
    assert "AuthenticAMD" in guest.run("cat /proc/cpuinfo").stdout
    assert guest.run("cat /sys/class/dmi/id/sys_vendor").stdout == "Amazon EC2\n"
    assert "overlay" in guest.run("cat /proc/filesystems").stdout


def test_old_guest_runs_an_old_kernel(old_guest):
    assert old_guest.run("uname -r").stdout.startswith("5.10.")


@pytest.mark.slow
def test_bare_initramfs_runs_its_script_and_powers_off(tmp_path):
    image = write_initramfs(tmp_path / "initramfs", NATIVE, "cat /note", files={"/note": "hello"})
    done = run(*machine_arguments(NATIVE, None, False, False), "-accel", "tcg", "-m", 512,
               "-nodefaults", "-display", "none", "-serial", "stdio", "-kernel", image,
               "-initrd", tmp_path / "initramfs", "-append", kernel_command_line(NATIVE),
               timeout=PATIENCE)
    assert "hello" in done.stdout


def test_server_runs_a_service_under_an_account_of_its_own(server):
    server.run("systemd-run --unit=napper --uid=user --service-type=exec sleep 1000")
    pid = server.run("systemctl show -P MainPID napper").stdout.strip()
    assert server.run(f"cat /proc/{pid}/cgroup").stdout == "0::/system.slice/napper.service\n"
    assert server.run(f"stat -c %U /proc/{pid}").stdout == "user\n"
    server.run("systemctl stop napper")


def test_server_answers_ssh_for_root_and_for_a_user(server):
    assert run("ssh", "lab", "id -un", env=server.ssh_environment).stdout == "root\n"
    assert run("ssh", "user@lab", "id -un", env=server.ssh_environment).stdout == "user\n"
