"""What a guest is made of: Debian's packages, the agent and workloads, for either architecture."""

import functools
import lzma
import os
import pathlib
import platform
import re

from support import workloads
from support.programs import BUILD, ROOT, run

TRIPLETS = {"x86_64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu"}
NATIVE = platform.machine().replace("aarch64", "arm64")

# Downloading or building everything, on a slow machine.
LONG_PATIENCE = 1200


@functools.cache
def unpacked(kind, arch, *packages):
    done = run(ROOT / "packaging/unpack.sh", kind, arch, *packages, timeout=LONG_PATIENCE)
    return pathlib.Path(done.stdout.strip())


@functools.cache
def agent(arch):
    run("make", "agent", f"ARCH={arch}", f"BUILD={os.path.relpath(BUILD, ROOT)}", cwd=ROOT,
        timeout=LONG_PATIENCE)
    return BUILD / arch / "virtprof-agent"


def workload(arch, source, *flags):
    """Like support.workloads.workload(), for a guest."""
    compiler = "clang++" if str(source).endswith((".cc", ".cpp")) else "clang"
    return workloads.workload(source, f"--target={TRIPLETS[arch]}", "-fuse-ld=lld",
                              f"--sysroot={unpacked('sysroot', arch)}", *flags, compiler=compiler)


def runtime_libraries(arch):
    """{path in a guest: file} for what a dynamically linked workload loads."""
    sysroot = unpacked("sysroot", arch)
    folder = f"lib/{TRIPLETS[arch]}"
    loader = "lib/ld-linux-aarch64.so.1" if arch == "arm64" else "lib64/ld-linux-x86-64.so.2"
    names = ("libc.so.6", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6")
    return {f"/{path}": sysroot / path for path in (loader, *(f"{folder}/{n}" for n in names))}


class Kernel:
    """Debian's usual kernel, of this machine's release or of another; or one named package."""

    def __init__(self, arch, *package, release=None):
        choice = ("--release", release, *package) if release else package
        self.folder = unpacked("kernel", arch, *choice)
        self.image = next(self.folder.glob("boot/vmlinuz-*"))

    def modules(self, names):
        """{name: contents} of these modules and those they need, in the order of loading."""
        files = {path.name.split(".")[0].replace("-", "_"): path
                 for path in self.folder.glob("lib/modules/**/*.ko*")}
        built_in = next(self.folder.glob("lib/modules/*/modules.builtin")).read_text()
        found = {}

        def add(name):
            name = name.replace("-", "_")
            if name in found or f"/{name}.ko" in built_in.replace("-", "_"):
                return
            assert name in files, f"{self.image.name} has no module {name}"
            contents = files[name].read_bytes()
            if files[name].suffix == ".xz":
                contents = lzma.decompress(contents)
            depends = re.search(rb"depends=(.*?)\0", contents)[1].decode()
            for needed in filter(None, depends.split(",")):
                add(needed)
            found[name] = contents

        for name in names:
            add(name)
        return found
