"""Small captures, put together from what each platform is documented to show."""

import struct

DMI = "sys/class/dmi/id/"
SOURCES = "sys/bus/event_source/devices/"
AZURE_TAG = "7783-7084-3265-9085-8269-3286-77"
KVM, HYPERV, XEN = "KVMKVMKVM", "Microsoft Hv", "XenVMMXenVMM"


def words_of(name):
    return struct.unpack("<3I", name.encode().ljust(12, b"\0"))


def cpuid(vendor="GenuineIntel", *hypervisors, bit=None, leaves=None):
    """cpuid.txt, with a block for each name in `hypervisors`, and `leaves` of four registers."""
    ebx, edx, ecx = words_of(vendor)
    is_guest = bool(hypervisors) if bit is None else bit
    table = {0: (0x16, ebx, ecx, edx), 1: (0x50654, 0, is_guest << 31, 0), 0xa: (0, 0, 0, 0),
             0x80000000: (0x80000022, 0, 0, 0), **(leaves or {})}
    for step, name in enumerate(hypervisors):
        base = 0x40000000 + step * 0x100
        table[base] = (base + 3, *words_of(name))
    lines = ("   0x{:08x} 0x00: eax=0x{:08x} ebx=0x{:08x} ecx=0x{:08x} edx=0x{:08x}\n".format(
        leaf, *table[leaf]) for leaf in sorted(table))
    return {"cpuid.txt": "CPU:\n" + "".join(lines)}


def intel(*hypervisors, **options):
    return cpuid("GenuineIntel", *hypervisors, **options)


def arm():
    return {"proc/cpuinfo": "processor\t: 0\nBogoMIPS\t: 2100.00\nCPU implementer\t: 0x41\n"}


def firmware(vendor, product, **others):
    return {DMI + name: f"{text}\n"
            for name, text in {"sys_vendor": vendor, "product_name": product, **others}.items()}


def ec2(instance_type):
    return firmware("Amazon EC2", instance_type, bios_vendor="Amazon EC2")


def hyperv(tag="0000-0001-0002-0003-0004-0005-06"):
    return firmware("Microsoft Corporation", "Virtual Machine", chassis_asset_tag=tag)


def gce(bios="Google"):
    return firmware("Google", "Google Compute Engine", bios_vendor=bios)


def release(name):
    return {"proc/sys/kernel/osrelease": f"{name}\n"}


def write_capture(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return folder
