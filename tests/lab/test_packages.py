"""make deb and make dist, and what they make, installed in a guest that has no checkout."""

import json
import os
import re
import struct
import tarfile

import pytest

from support.programs import BUILD, ROOT, VIRTPROF, Background, run, virtprof, wait_until

from .guest import reconnect_option
from .parts import LONG_PATIENCE, NATIVE
from .server import Server

ELF_MACHINES = {"x86_64": 62, "arm64": 183}
STORE = "/var/lib/virtprof"
FIRST_RELEASE = "bbc270e"  # the commit of 0.1.0

# Stands for the network, which the guest's own collector is reached through.
NETWORK = """[Unit]
Before=network.target
Wants=network.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/bin/busybox ip link set lo up
ExecStop=/usr/bin/busybox ip link set lo down
"""


@pytest.fixture(scope="module")
def debs():
    run("make", "deb", "dist", f"BUILD={os.path.relpath(BUILD, ROOT)}", cwd=ROOT,
        timeout=LONG_PATIENCE)
    return debs_in(BUILD)


@pytest.fixture
def first_debs():
    tree = BUILD / "releases" / FIRST_RELEASE
    if not debs_in(tree / "build"):
        tree.mkdir(parents=True, exist_ok=True)
        run("git", "archive", "-o", tree / "source.tar", FIRST_RELEASE, cwd=ROOT)
        run("tar", "xf", "source.tar", cwd=tree)
        run("make", "deb", "BUILD=build", cwd=tree, timeout=LONG_PATIENCE)
    return debs_in(tree / "build")


def debs_in(build):
    return {path.name.split("_")[0]: path for path in (build / "deb").glob("*.deb")}


def tarball(arch):
    [path] = (BUILD / "dist").glob(f"*-{arch}.tar.gz")
    return path


@pytest.fixture(scope="module")
def host_store(tmp_path_factory):
    """Of a collector on this machine, at the other end of the guest's virtio port."""
    folder = tmp_path_factory.mktemp("host")
    collector = Background([VIRTPROF, "collect", "--store", folder / "store", "--listen",
                            f"unix:{folder}/port"], folder / "collector")
    wait_until((folder / "port").exists, "the collector listens")
    yield folder / "store"
    collector.kill()


def boot_for(debs, **options):
    """Has what the packages depend on unpacked, though its dpkg does not know."""
    needs = re.findall(r"(?:^|, )([-+.\w]+)", run("dpkg-deb", "-f", debs["virtprof"],
                                                  "Depends").stdout)
    return Server(packages=("dpkg", "diffutils", "libc-bin", "init-system-helpers", "udev",
                            "passwd", *needs),
                  files={"/etc/systemd/system/lab-network.service": NETWORK}, **options)


def install(guest, debs):
    files = " ".join(guest.put(path, f"/tmp/{path.name}") for path in debs.values())
    guest.run("systemctl start systemd-udevd lab-network && touch /var/lib/dpkg/status && "
              f"dpkg --force-depends,unsafe-io,confold -i {files}")


@pytest.fixture(scope="module")
def guest(debs, host_store):
    port = ["-device", "virtio-serial",
            "-chardev", f"socket,id=port,path={host_store.parent}/port,{reconnect_option()}",
            "-device", "virtserialport,chardev=port,name=org.virtprof.0"]
    with boot_for(debs, qemu=port) as guest:
        install(guest, debs)
        yield guest


def work_a_while(guest):
    """As another user, with a program that only that user may read."""
    guest.run(f"install -D -m 700 {guest.workload('shares.c')} ~/private/shares && "
              "chmod 700 ~/private", user=True)
    guest.run("timeout 3 ~/private/shares", user=True, status=124)


def configure(guest, service, options):
    variable = f"VIRTPROF_{service.upper()}_OPTIONS"
    guest.run(f"echo '{variable}=\"{options}\"' >/etc/default/virtprof-{service} && "
              f"systemctl restart virtprof-{service}")


def wait_until_streaming(guest):
    with guest.start("id=$(systemctl show -P InvocationID virtprof-agent); journalctl -f "
                     "_SYSTEMD_INVOCATION_ID=$id + INVOCATION_ID=$id >&2") as log:
        guest.wait_until(lambda: "Failed with" in log.stderr or log.returncode is not None
                         or "connected to" in log.stderr and "sampling cpu-clock" in log.stderr,
                         "the agent streams")
        assert "connected to" in log.stderr and "Failed with" not in log.stderr, log.stderr


def stream_to_own_collector(guest, interval):
    configure(guest, "collector", "--listen tls:127.0.0.1:7878")
    guest.run("umask 077; virtprof token web-1 >/etc/virtprof-token")
    configure(guest, "agent", f"--name shares --interval {interval} --to tls:127.0.0.1:7878 "
                              "--token-file /etc/virtprof-token")
    wait_until_streaming(guest)


def test_the_packages_are_clean_under_lintian(debs):
    assert debs.keys() == {"virtprof", "virtprof-agent"}
    assert run("lintian", "--fail-on", "error,warning", *debs.values(),
               timeout=LONG_PATIENCE).stdout == ""


@pytest.mark.parametrize("arch", ELF_MACHINES)
def test_a_tarball_has_its_agent_its_checksums_and_its_libraries_licences(debs, arch, tmp_path):
    run("sha256sum", "-c", "SHA256SUMS", cwd=BUILD / "dist")
    with tarfile.open(tarball(arch)) as archive:
        archive.extractall(tmp_path)
    [folder] = tmp_path.iterdir()
    run("sha256sum", "-c", "SHA256SUMS", cwd=folder)
    assert struct.unpack_from("<H", (folder / "virtprof-agent").read_bytes(), 18) == (
        ELF_MACHINES[arch],)
    assert {"glibc.txt", "elfutils.txt", "openssl.txt", "utf8proc.txt", "libseccomp.txt",
            "LGPL-2.1"} <= set(os.listdir(folder / "licenses"))


def test_installing_starts_nothing_and_gives_ssh_both_agents(guest):
    assert guest.run("systemctl is-active virtprof-agent virtprof-collector",
                     status=None).stdout.split() == ["inactive", "inactive"]
    assert guest.run("ls /usr/libexec/virtprof").stdout.split() == ["arm64", "x86_64"]


def test_the_agents_service_streams_everything_to_its_port_without_root(guest, host_store):
    assert guest.run("cat /proc/sys/kernel/perf_event_paranoid").stdout == "3\n"
    guest.run("udevadm settle && systemctl start virtprof-agent")
    wait_until_streaming(guest)
    status = guest.run("cat /proc/$(systemctl show -P MainPID virtprof-agent)/status").stdout
    assert not re.search(r"^Uid:\t0\t", status, re.MULTILINE) and "Seccomp:\t2" in status
    work_a_while(guest)

    def has_the_work():
        stacks = virtprof("report", "--store", host_store, "--format", "folded", status=None).stdout
        return re.search(r"^shares;.*;main;", stacks, re.M) and re.search(r";\w+_\[k\]", stacks)

    guest.wait_until(has_the_work, "the store has the work, with the kernel's frames")
    guest.run("systemctl stop virtprof-agent; ! systemctl is-failed virtprof-agent")


def test_the_last_samples_reach_the_collectors_service_before_the_network_stops(guest):
    stream_to_own_collector(guest, "10m")
    work_a_while(guest)
    # Each is queued in turn, and waits only for stops that are queued already.
    guest.run("systemctl stop virtprof-agent network.target lab-network; "
              "systemctl start lab-network; ! systemctl is-failed virtprof-agent")

    report = guest.run(f"virtprof report --store {STORE} --guest web-1 --format json").stdout
    assert json.loads(report)["samples"] > 0
    assert guest.run(f"stat -c '%U %a' {STORE}").stdout == "virtprof 700\n"


@pytest.mark.parametrize("service", ["agent", "collector"])
@pytest.mark.parametrize("lead", ["export ", r"\357\273\277"])
def test_a_line_that_systemd_skips_keeps_the_service_from_starting(guest, service, lead):
    name, variable = f"virtprof-{service}", f"VIRTPROF_{service.upper()}_OPTIONS"
    guest.run(f"printf '{variable}=--version\\n{lead}{variable}=--help\\n' >/etc/default/{name}; "
              f"chmod 600 /etc/default/{name}; systemctl reset-failed; ! systemctl restart {name}")
    guest.run(f"systemctl stop {name}; journalctl --sync")
    assert f"line 2 of /etc/default/{name} does not" in guest.run("journalctl -n 20").stdout


@pytest.mark.slow
def test_the_tarballs_installer_takes_over_from_the_package_and_undoes_itself(guest):
    guest.run("dpkg --remove virtprof-agent && rm /etc/default/virtprof-agent && "
              "userdel virtprof-agent")
    guest.run(f"tar xf {guest.put(tarball(NATIVE), '/tmp/agent.tar.gz')}")
    guest.run("virtprof-agent-*/install.sh && udevadm settle && systemctl start virtprof-agent")
    wait_until_streaming(guest)

    guest.run("virtprof-agent-*/install.sh --uninstall")
    assert guest.run("find /etc /usr/local -name '*virtprof-agent*' ! -type d").stdout == (
        "/etc/default/virtprof-agent\n")
    damaged = guest.run("cd virtprof-agent-*/ && echo >>virtprof-agent && ./install.sh", status=1)
    assert "damaged" in damaged.stderr


@pytest.mark.slow
def test_running_services_are_upgraded_from_the_first_release_with_their_store_whole(first_debs,
                                                                                     debs):
    def stacks(*span):
        return sorted(guest.run(f"virtprof report --store {STORE} --format folded "
                                + " ".join(span)).stdout.splitlines())

    with boot_for(debs) as guest:
        install(guest, first_debs)
        assert guest.run("virtprof --version").stdout.split()[1] == "0.1.0"
        stream_to_own_collector(guest, "1s")
        work_a_while(guest)
        guest.run("systemctl restart virtprof-agent")  # which delivers all that it has
        stored, upgraded_at = stacks(), int(guest.run("sleep 2; date +%s").stdout)
        assert any(";work;sixty" in stack for stack in stored)

        install(guest, debs)
        for service in "agent", "collector":
            running = guest.run(f"/proc/$(systemctl show -P MainPID virtprof-{service})/exe "
                                "--version")
            assert running.stdout.split()[1] == virtprof("--version").stdout.split()[1]
        wait_until_streaming(guest)
        assert stacks() == stored
        work_a_while(guest)
        guest.run("systemctl stop virtprof-agent")
        assert stacks(f"--until @{upgraded_at}") == stored
        assert any(";work;sixty" in stack for stack in stacks(f"--since @{upgraded_at}"))
