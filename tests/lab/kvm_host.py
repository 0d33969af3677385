"""A KVM host with libvirt, inside an emulated AMD machine. Only that machine's /dev/kvm is used."""

import itertools
import pathlib
import re
import shlex
import tempfile

from support.programs import VIRTPROF, run

from . import parts
from .initramfs import kernel_command_line, write_initramfs
from .server import Server
from .virtd import CHANNEL

ARCH = "x86_64"
PACKAGES = ("qemu-system-x86", "libvirt-daemon", "libvirt-daemon-driver-qemu", "libvirt-clients",
            "util-linux", "mount")
QEMU_SETTINGS = """user = "root"
group = "root"
security_driver = "none"
stdio_handler = "file"
namespaces = []
cgroup_controllers = []
remember_owner = 0
"""
SCRIPT = """stty -echo
echo "the guest has booted"
while read -r line; do eval "$line"; done </dev/console
"""


def host_program_packages():
    """Those of the libraries that `virtprof` links with."""
    libraries = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", VIRTPROF).stdout)
    owners = run("dpkg", "-S", *(f"*-linux-gnu/{name}" for name in libraries)).stdout
    return sorted({line.split(":")[0] for line in owners.splitlines() if "cross" not in line})


class KvmDomain:
    """Starts at once. Its console is a root shell."""

    def __init__(self, host, name, cid, cpu):
        self.host, self.name, self.numbers = host, name, itertools.count()
        self.log = host.shared / f"{name}.log"
        self.log.touch()
        (host.shared / f"{name}.xml").write_text(f"""
            <domain type='kvm'>
              <name>{name}</name>
              <memory unit='MiB'>320</memory>
              <vcpu cpuset='{cpu}'>1</vcpu>
              <os>
                <type arch='x86_64' machine='pc'>hvm</type>
                <kernel>/inner/kernel</kernel>
                <initrd>/inner/initramfs</initrd>
                <cmdline>{kernel_command_line(ARCH)}</cmdline>
              </os>
              <cpu mode='host-passthrough'/>
              <features><acpi/></features>
              <devices>
                <emulator>/usr/bin/qemu-system-x86_64</emulator>
                <serial type='pipe'><source path='/work/{name}'/></serial>
                <controller type='usb' model='none'/>
                <memballoon model='none'/>
                <vsock model='virtio'><cid auto='no' address='{cid}'/></vsock>
                <channel type='file'>
                  <source path='/work/{name}.data'/><target type='virtio' name='data'/>
                </channel>
                {CHANNEL}
              </devices>
            </domain>""")
        host.run(f"mkfifo {name}.in {name}.out")
        host.start(f"exec cat {name}.out >>/shared/{name}.log")
        host.run(f"virsh create /shared/{name}.xml")

    @property
    def console(self):
        return self.log.read_text(errors="replace").replace("\r", "")

    def wait_to_boot(self):
        self.host.wait_until(lambda: "the guest has booted" in self.console, f"{self.name} boots")
        return self

    def run(self, command):
        """Returns what a line for its shell prints."""
        number = next(self.numbers)
        line = f"echo begun {number}.; eval {shlex.quote(command)} </dev/null; echo ended {number}."
        self.host.run(f"printf '%s\\n' {shlex.quote(line)} >{self.name}.in")
        self.host.wait_until(lambda: f"ended {number}." in self.console, f"{command!r} has ended")
        return self.console.split(f"begun {number}.\n")[1].split(f"ended {number}.")[0]

    def copy_kallsyms(self):
        """Returns the copy's path on the host."""
        self.run("cp /proc/kallsyms /tmp; dd if=/tmp/kallsyms of=$(ls /dev/vport*p1) bs=32k")
        return f"/work/{self.name}.data"

    @property
    def pid(self):
        return int(self.host.run(f"cat /run/libvirt/qemu/{self.name}.pid").stdout)

    def schedstat(self):
        """Nanoseconds that its vCPU has run, and has waited for a CPU."""
        name = f"$(grep -l ^CPU /proc/{self.pid}/task/*/comm)"
        said = self.host.run(f"cat $(dirname {name})/schedstat")
        return tuple(map(int, said.stdout.split()[:2]))


class KvmHost(Server):
    """Has `virtprof` too, if that is built for x86-64."""

    def __init__(self, packages=()):
        has_virtprof = parts.NATIVE == ARCH
        with tempfile.TemporaryDirectory() as folder:
            initramfs = pathlib.Path(folder, "initramfs")
            kernel = write_initramfs(
                initramfs, ARCH, SCRIPT, modules=["vmw_vsock_virtio_transport"],
                files={"/bin/exits": parts.workload(ARCH, "exits.c")})
            super().__init__(
                ARCH, cpu="EPYC,+svm,+npt", megabytes=2048, modules=("kvm_amd", "vhost_vsock"),
                packages=(*PACKAGES, *packages, *(host_program_packages() if has_virtprof else ())),
                files={"/inner/kernel": kernel, "/inner/initramfs": initramfs,
                       "/etc/libvirt/qemu.conf": QEMU_SETTINGS,
                       "/etc/libvirt/libvirtd.conf": 'auth_unix_ro = "none"\n',  # no polkit here
                       **({"/usr/local/bin/virtprof": VIRTPROF} if has_virtprof else {})})
        self.run("""set -e; rm -f /usr/bin/qemu-system-i386 /usr/bin/kvm
                    rm -r /var/run; ln -s /run /var/run
                    echo libvirt-qemu:x:64055:64055::/:/bin/false >>/etc/passwd
                    echo libvirt-qemu:x:64055: >>/etc/group
                    systemd-run --unit virt -p Type=notify /usr/sbin/libvirtd""")
        self.cids = itertools.count(3)

    def start_domain(self, name, cpu=1):
        return KvmDomain(self, name, next(self.cids), cpu)
