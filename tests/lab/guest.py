"""A guest under QEMU's software emulation, in which tests run shell commands.

Commands, their output and files pass through a 9p folder, /shared in the guest. The console's
input only tells the guest's runner which command to start, so the guest needs no network.
"""

import itertools
import pathlib
import shlex
import shutil
import subprocess
import tempfile

from support.programs import wait_until

from . import parts
from .initramfs import HERE, USER_ID, kernel_command_line, write_initramfs

# Emulation is some twenty times slower than the machine.
PATIENCE = 400

MOUNT_9P = "mount -t 9p -o trans=virtio,version=9p2000.L,msize=262144,access=any"


def machine_arguments(arch, cpu, pmu, pauth):
    if arch == "x86_64":
        assert not pmu and not pauth, "QEMU emulates these for arm64 only"
        return ["qemu-system-x86_64", "-cpu", cpu or "qemu64"]
    # The architected algorithm for pointer authentication is very slow to emulate.
    cpu = cpu or ("max,pauth-impdef=on,sve=off" if pauth else "neoverse-n1")
    # Instructions are counted only when each takes a fixed time.
    counting = ["-icount", "shift=2", "-rtc", "clock=vm"] if pmu else []
    return ["qemu-system-aarch64", "-M", "virt", "-cpu", f"{cpu},pmu={'on' if pmu else 'off'}",
            *counting]


def reconnect_option():
    """For a socket. QEMU 9.2 brought the one, and 10.2 removed the other."""
    said = subprocess.check_output(["qemu-system-x86_64", "--version"], text=True)
    version = tuple(map(int, said.split()[3].split(".")[:2]))
    return "reconnect-ms=1000" if version >= (9, 2) else "reconnect=1"


def folder_arguments(tag, path, *options):
    return ["-virtfs", ",".join((f"local,path={str(path).replace(',', ',,')},mount_tag={tag}",
                                 "security_model=none,multidevs=remap", *options))]


class Job:
    """A shell command running in a guest, in the manner of support.programs.Background."""

    def __init__(self, guest, folder, command):
        self.guest, self.folder, self.command = guest, folder, command
        folder.mkdir()
        (folder / "command").write_text(command)
        for name in ("pid", "stdout", "stderr", "status"):
            (folder / name).touch()

    def _read(self, name):
        return (self.folder / name).read_text(errors="surrogateescape")

    def _number(self, name):
        text = self._read(name)
        return int(text) if text.endswith("\n") else None

    @property
    def pid(self):
        """The command's own if it is a simple one, and otherwise its shell's."""
        return self.guest.wait_until(lambda: self._number("pid"), f"{self.command!r} starts")

    @property
    def stdout(self):
        return self._read("stdout")

    @property
    def stderr(self):
        return self._read("stderr")

    @property
    def returncode(self):
        """None while it runs; negative if a signal ended it."""
        return self._number("status")

    def wait_to_say(self, text):
        def said():
            ended = self.returncode is not None
            found = text in self.stderr or text in self.stdout
            assert found or not ended, f"ended without saying {text!r}:\n{self.stderr}"
            return found

        self.guest.wait_until(said, f"{self.command!r} says {text!r}")

    def finish(self, signal=None, status=0):
        """Waits for the end, after sending `signal` if there is one."""
        if signal:
            self.guest.run(f"kill -{int(signal)} {self.pid}")
        self.guest.wait_until(lambda: self.returncode is not None, f"{self.command!r} ends")
        assert status is None or self.returncode == status, (
            f"{self.command!r} exited with {self.returncode}:\n{self.stderr}")
        return self

    def kill(self):
        """Ends it, and what it started."""
        self.guest.run(f"kill -9 -{self.pid}", status=None)
        self.finish(status=None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Guest:
    """Boots at once, and is destroyed by close() or at the end of a `with`.

    cpu      QEMU's model and its properties: "EPYC,vendor=AuthenticAMD"
    smbios   QEMU's -smbios values: ["type=1,manufacturer=Amazon EC2,product=c5.large"]
    pmu      arm64: an emulated PMU; the guest's clocks then follow its instruction count
    pauth    arm64: pointer authentication
    kernel   a parts.Kernel; `append` adds to its command line
    modules  kernel modules to load
    files    {path in the guest: a pathlib.Path, or contents}
    qemu     more arguments for QEMU
    """

    running = []
    script = "/usr/local/bin/lab-runner"

    def __init__(self, arch=parts.NATIVE, *, cpu=None, smbios=(), vcpus=1, megabytes=768, pmu=False,
                 pauth=False, kernel=None, append="", modules=(), files=None, qemu=()):
        self.arch = arch
        self.process = None
        self.names = itertools.count()
        self.folder = pathlib.Path(tempfile.mkdtemp(prefix="virtprof-lab-"))
        self.shared = self.folder / "shared"
        self.shared.mkdir()
        Guest.running.append(self)
        try:
            self._boot([
                *machine_arguments(arch, cpu, pmu, pauth), "-smp", vcpus, "-m", megabytes,
                *(word for strings in smbios for word in ("-smbios", strings)),
                *self._image_arguments(kernel, modules, files or {}),
                "-append", f"{kernel_command_line(arch)} {append}", *qemu])
        except BaseException:
            self.close()
            raise

    def _image_arguments(self, kernel, modules, files):
        initramfs = self.folder / "initramfs"
        runner = parts.workload(self.arch, HERE / "runner.c", "-static")
        script = f"mkdir /shared && {MOUNT_9P} shared /shared && {self.script}"
        image = write_initramfs(initramfs, self.arch, script, kernel=kernel,
                                modules=("9pnet_virtio", "9p", *modules),
                                files={"/usr/local/bin/lab-runner": runner, **files})
        return ["-kernel", image, "-initrd", initramfs]

    def _boot(self, command):
        command += ["-accel", "tcg", "-nodefaults", "-display", "none", "-no-reboot",
                    "-name", "lab,debug-threads=on", "-serial", "stdio",
                    *folder_arguments("shared", self.shared)]
        # A guest must not outlive a test run that is killed.
        command = ["setpriv", "--pdeathsig", "KILL", *map(str, command)]
        with open(self.folder / "console", "wb") as console:
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=console,
                                            stderr=console, bufsize=0)
        self.wait_until(lambda: "the runner is ready" in self.console, "the guest has booted")

    @property
    def console(self):
        return (self.folder / "console").read_text(errors="replace")

    def wait_until(self, condition, what):
        """Like support.programs.wait_until(), but gives up at once if the guest dies."""
        def met():
            assert self.process.poll() is None, f"the guest died before {what}"
            return condition()

        try:
            return wait_until(met, what, PATIENCE)
        except AssertionError as failure:
            raise AssertionError(f"{failure}\n--- console ---\n{self.console[-4000:]}") from None

    def start(self, command, user=False):
        """Starts a shell command in /work, as root or as the ordinary user `user`."""
        job = Job(self, self.shared / str(next(self.names)), command)
        self.process.stdin.write(f"/shared/{job.folder.name} {USER_ID if user else 0}\n".encode())
        return job

    def run(self, command, user=False, status=0):
        """Runs a shell command to its end and checks its exit status, unless `status` is None."""
        return self.start(command, user).finish(status=status)

    def put(self, file, path):
        """Copies a file of this machine into the guest, and returns `path`."""
        name = str(next(self.names))
        shutil.copy(file, self.shared / name)
        quoted = shlex.quote(path)
        self.run(f'mkdir -p "$(dirname {quoted})" && cp -f /shared/{name} {quoted}')
        return path

    def fetch(self, path):
        """The path of a copy, on this machine, of a file in the guest. It lasts until close()."""
        return self.run(f"cat {shlex.quote(path)}").folder / "stdout"

    def workload(self, source, *flags):
        """Builds a program of tests/workloads, puts it in the guest, and returns its path there."""
        program = parts.workload(self.arch, source, *flags)
        path = f"/workloads/{program.parent.name}/{program.name}"
        if self.run(f"test -e {path}", status=None).returncode != 0:
            self.put(program, path)
        return path

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process.stdin.close()
        shutil.rmtree(self.folder)
        Guest.running.remove(self)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
