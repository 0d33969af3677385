"""A libvirtd of the test's own, run by an ordinary user, and its domains."""

import os
import pathlib
import shutil
import signal
import socket
import subprocess
import tempfile

from support.programs import AS_NOBODY, NOBODY, VIRTPROF, run, wait_until

from . import parts
from .initramfs import kernel_command_line, write_initramfs

AS_OWNER = AS_NOBODY if os.geteuid() == 0 else {}
CHANNEL = "<channel type='unix'><target type='virtio' name='org.virtprof.0'/></channel>"
CONTROLLER = "<controller type='virtio-serial'/>"

# QEMU leaves libvirtd's process group, so a guest must end by itself if the test run is killed.
SCRIPT = """(sleep 1500; poweroff -f) &
hostname impostor
echo "the guest has booted"
while read -r line; do eval "$line"; done </dev/console
"""

MACHINES = {
    "x86_64": "<type arch='x86_64' machine='pc'>hvm</type>",
    "arm64": "<type arch='aarch64' machine='virt'>hvm</type>",
}
CPUS = {"x86_64": "", "arm64": "<cpu mode='custom'><model>neoverse-n1</model></cpu>"}


class Domain:
    """Defined at once. Its console is a root shell, and the guest calls itself "impostor"."""

    def __init__(self, daemon, name, devices, vcpus, cpu):
        self.daemon, self.name = daemon, name
        self.console_socket = daemon.folder / f"{name}.console"
        self.console_log = daemon.folder / f"{name}.log"
        pinning = "" if cpu is None else f"cpuset='{cpu}'"
        daemon.virsh("define", daemon.file(f"{name}.xml", f"""
            <domain type='qemu'>
              <name>{name}</name>
              <memory unit='MiB'>256</memory>
              <vcpu {pinning}>{vcpus}</vcpu>
              <os>
                {MACHINES[parts.NATIVE]}
                <kernel>{daemon.folder}/kernel</kernel>
                <initrd>{daemon.folder}/initramfs</initrd>
                <cmdline>{kernel_command_line(parts.NATIVE)}</cmdline>
              </os>
              {CPUS[parts.NATIVE]}
              {"<features><acpi/></features>" if parts.NATIVE == "x86_64" else ""}
              <devices>
                <serial type='unix'>
                  <source mode='bind' path='{self.console_socket}'/>
                  <log file='{self.console_log}' append='on'/>
                </serial>
                <controller type='usb' model='none'/>
                <memballoon model='none'/>
                {devices}
              </devices>
            </domain>"""))

    @property
    def console(self):
        return self.console_log.read_text(errors="replace") if self.console_log.exists() else ""

    def wait_to_say(self, text, times=1):
        try:
            wait_until(lambda: self.console.count(text) >= times, f"{self.name} says {text!r}")
        except AssertionError as failure:
            raise AssertionError(f"{failure}\n--- console ---\n{self.console[-4000:]}") from None

    def wait_to_boot(self, times=1):
        self.wait_to_say("the guest has booted", times)
        return self

    def virsh(self, command, *arguments):
        return self.daemon.virsh(command, self.name, *arguments)

    def type(self, line):
        """Types a line for the guest's shell, and waits until that has reached it."""
        number = len(self.console)
        with socket.socket(socket.AF_UNIX) as console:
            console.connect(str(self.console_socket))
            # The quotes keep the terminal's echo from passing for the answer.
            console.sendall(f"echo 'typed' {number}.; {line}\n".encode())
            self.wait_to_say(f"typed {number}.")

    @property
    def pid(self):
        return int((self.daemon.folder / f"run/libvirt/qemu/run/{self.name}.pid").read_text())

    def vcpu_threads(self):
        return [int(task.name) for task in pathlib.Path(f"/proc/{self.pid}/task").iterdir()
                if (task / "comm").exists() and "CPU" in (task / "comm").read_text()]

    def schedstat(self):
        """Nanoseconds that its vCPU threads have run, and have waited for a CPU."""
        lines = [pathlib.Path(f"/proc/{self.pid}/task/{tid}/schedstat").read_text().split()
                 for tid in self.vcpu_threads()]
        return sum(int(line[0]) for line in lines), sum(int(line[1]) for line in lines)


class Libvirtd:
    """Starts at once. close(), or the end of a `with`, also ends its domains.

    `files` are put in each guest, as by write_initramfs().
    """

    def __init__(self, files=None):
        self.process = None
        self.folder = pathlib.Path(tempfile.mkdtemp(prefix="virtd-"))
        for name in ("run", "config/libvirt", "cache"):
            (self.folder / name).mkdir(0o700, parents=True)
        self.file("config/libvirt/qemu.conf", 'stdio_handler = "file"\nmax_core = 0\n')
        image = write_initramfs(self.folder / "initramfs", parts.NATIVE, SCRIPT, files=files)
        shutil.copy(image, self.folder / "kernel")
        # The build folder may be closed to other users.
        self.virtprof = shutil.copy(VIRTPROF, self.folder)
        for path in (self.folder, *self.folder.rglob("*")) if AS_OWNER else ():
            os.chown(path, NOBODY, NOBODY)

        self.uri = "qemu:///session"
        self.options = {**AS_OWNER, "cwd": self.folder, "env": {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(self.folder),
            "XDG_RUNTIME_DIR": f"{self.folder}/run", "XDG_CONFIG_HOME": f"{self.folder}/config",
            "XDG_CACHE_HOME": f"{self.folder}/cache", "LIBVIRT_AUTOSTART": "0",
            "VIRTPROF_STORE": f"{self.folder}/store"}}
        self.start()

    def file(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def start(self):
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(["setpriv", "--pdeathsig", "KILL", "libvirtd"],
                                            stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                                            **self.options)

        def answers():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            return self.virsh("list", status=None).returncode == 0

        wait_until(answers, "libvirtd answers")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def virsh(self, *arguments, **options):
        return run("virsh", "-c", self.uri, *arguments, **self.options, **options)

    def run(self, *arguments, **options):
        """Runs virtprof as the daemon's user, with a store of the daemon's own."""
        return run(self.virtprof, *arguments, **self.options, **options)

    def define(self, name, devices=CHANNEL, vcpus=1, cpu=None):
        """`cpu` is the host's CPU to which the domain is tied."""
        return Domain(self, name, devices, vcpus, cpu)

    def close(self):
        self.stop()
        for pid_file in self.folder.glob("run/libvirt/qemu/run/*.pid"):
            process = pathlib.Path("/proc", pid_file.read_text().strip())
            try:
                if os.fsencode(self.folder / "kernel") in (process / "cmdline").read_bytes():
                    os.kill(int(process.name), signal.SIGKILL)
            except (FileNotFoundError, ProcessLookupError):
                pass
        shutil.rmtree(self.folder)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
