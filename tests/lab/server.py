"""A guest like a small Debian server: systemd is its first process, and sshd answers."""

import os
import pathlib
import shlex
import shutil
import socket
import tempfile

from support.programs import run

from . import parts
from .guest import PATIENCE, Guest, folder_arguments
from .initramfs import HERE

PACKAGES = ("base-files", "systemd", "dbus", "openssh-server", "bash", "coreutils", "dash",
            "findutils", "grep", "gzip", "mawk", "perl-base", "procps", "sed", "sudo", "tar",
            "tcsh", "util-linux")

SETTINGS = {
    "/etc/passwd": "sshd:x:100:65534::/run/sshd:/bin/false\n"
                   "messagebus:x:101:101::/:/bin/false\n",
    "/etc/group": "messagebus:x:101:\n",
    "/etc/machine-id": "1ab" * 10 + "00\n",
    "/etc/hostname": "lab\n",
    "/etc/systemd/system.conf": f"[Manager]\nDefaultTimeoutStartSec={PATIENCE}\n",
    "/etc/systemd/system/lab.target": """\
[Unit]
Wants=lab-runner.service lab-sshd.service dbus.socket
""",
    "/etc/systemd/system/lab-sshd.service": """\
[Service]
Type=notify
RuntimeDirectory=sshd
ExecStart=/usr/sbin/sshd -D -e -h /etc/ssh/host_key -f /etc/ssh/lab_config
StandardError=journal+console
""",
    "/etc/systemd/system/lab-runner.service": """\
[Unit]
After=lab-sshd.service
[Service]
ExecStart=/usr/local/bin/lab-runner
StandardInput=tty
TasksMax=infinity
""",
    "/etc/ssh/lab_config": """\
AuthorizedKeysFile /etc/ssh/authorized_keys
AuthenticationMethods publickey
LogLevel ERROR
Subsystem sftp internal-sftp
""",
}

CLIENT_SETTINGS = """\
Host lab
  HostName 127.0.0.1
  Port {port}
  User root
  IdentityFile {keys}/client_key
  IdentitiesOnly yes
  IdentityAgent none
  HostKeyAlias lab
  UserKnownHostsFile {keys}/known_hosts
  KexAlgorithms curve25519-sha256
  BatchMode yes
"""


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def make_key(path):
    """Returns the public half."""
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", path)
    return path.with_suffix(".pub").read_text()


class Server(Guest):
    """Takes Guest's arguments, and more Debian `packages` to unpack in it.

    With `ssh_environment` as their environment, `ssh` and `scp` know it as `lab` (for root) and
    `user@lab`. Its root is those packages alone, and its network reaches nothing.
    """

    script = ". /become_server.sh"

    def __init__(self, arch=parts.NATIVE, *, packages=(), vcpus=2, modules=(), files=None, qemu=(),
                 **options):
        root = parts.unpacked("root", arch, *PACKAGES, *packages)
        port = free_port()
        self.keys = tempfile.TemporaryDirectory(prefix="virtprof-keys-")
        settings = {**SETTINGS, **self._prepare_ssh(pathlib.Path(self.keys.name), port),
                    **(files or {})}
        super().__init__(
            arch, vcpus=vcpus, modules=("overlay", "virtio_net", *modules),
            files={"/become_server.sh": HERE / "become_server.sh",
                   **{f"/server{path}": source for path, source in settings.items()}},
            qemu=["-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22",
                  "-device", "virtio-net-pci,netdev=net,romfile=",
                  *folder_arguments("root", root, "readonly=on"), *qemu],
            **options)

    def _prepare_ssh(self, keys, port):
        """Sets up the client, and returns the server's files."""
        (keys / "known_hosts").write_text("lab " + make_key(keys / "host_key"))
        (keys / "config").write_text(CLIENT_SETTINGS.format(port=port, keys=keys))
        for name in ("ssh", "scp"):
            command = shlex.join([shutil.which(name), "-F", str(keys / "config")])
            (keys / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (keys / name).chmod(0o755)
        self.ssh_environment = {**os.environ, "PATH": f"{keys}:{os.environ['PATH']}"}
        return {"/etc/ssh/host_key": keys / "host_key",
                "/etc/ssh/authorized_keys": make_key(keys / "client_key")}

    def close(self):
        super().close()
        self.keys.cleanup()
