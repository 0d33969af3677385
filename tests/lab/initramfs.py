"""The first, and usually the only, root file system of a guest."""

import pathlib
import stat

from . import parts

HERE = pathlib.Path(__file__).parent
USER_ID = 1000

PASSWD = f"""root:x:0:0::/root:/bin/sh
user:x:{USER_ID}:{USER_ID}::/home/user:/bin/sh
nobody:x:65534:65534::/:/bin/false
"""
GROUP = f"root:x:0:\nuser:x:{USER_ID}:\nnogroup:x:65534:\n"


def cpio_entry(inode, name, mode, contents=b""):
    """In the "newc" format, which the kernel unpacks."""
    name = name.encode() + b"\0"
    fields = (inode, mode, 0, 0, 1, 0, len(contents), 0, 0, 0, 0, len(name), 0)
    header = b"070701" + b"".join(b"%08x" % field for field in fields) + name
    return header + bytes(-len(header) % 4) + contents + bytes(-len(contents) % 4)


def cpio_archive(files):
    """A value is a file to copy, with its mode, or the contents of one; scripts are executable."""
    entries = {}
    for name, source in files.items():
        path = pathlib.PurePosixPath(name.lstrip("/"))
        for folder in reversed(list(path.parents)[:-1]):
            entries[str(folder)] = (stat.S_IFDIR | 0o755, b"")
        if isinstance(source, pathlib.Path):
            contents, executable = source.read_bytes(), source.stat().st_mode & stat.S_IXUSR
        else:
            contents = source.encode() if isinstance(source, str) else source
            executable = contents.startswith(b"#!")
        entries[str(path)] = (stat.S_IFREG | (0o755 if executable else 0o644), contents)
    entries["TRAILER!!!"] = (0, b"")
    return b"".join(cpio_entry(inode, name, *entry)
                    for inode, (name, entry) in enumerate(entries.items(), 1))


def write_initramfs(path, arch, script, *, kernel=None, modules=(), files=None):
    """Writes an initramfs that loads `modules`, runs the shell `script`, and then powers off.

    It holds BusyBox, the C and C++ libraries, the agent and `files`, {path in the guest: source}.
    The virtio-serial driver is always loaded. Returns the kernel image to boot it with.
    """
    kernel = kernel or parts.Kernel(arch)
    loaded = kernel.modules(("virtio_pci", "virtio_console", *modules))
    path.write_bytes(cpio_archive({
        "/init": HERE / "init.sh",
        "/script": script,
        "/bin/busybox": parts.unpacked("root", arch, "busybox-static") / "bin/busybox",
        "/etc/passwd": PASSWD,
        "/etc/group": GROUP,
        "/usr/local/bin/virtprof-agent": parts.agent(arch),
        **parts.runtime_libraries(arch),
        **{f"/modules/{index:02}-{name}.ko": loaded[name] for index, name in enumerate(loaded)},
        **(files or {}),
    }))
    return kernel.image


def kernel_command_line(arch):
    # The check of the timer fails at random when the host is busy.
    console = "console=ttyAMA0" if arch == "arm64" else "console=ttyS0 no_timer_check"
    return f"{console} quiet panic=-1 cryptomgr.notests"
