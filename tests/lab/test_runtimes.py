"""Debian's own runtimes on arm64, and eBPF's capture of frames on other kernels."""

import os
import shutil
import signal

import pytest

from support.profiles import report_json, report_stacks, share_in, whole_share
from support.runtimes import CALLERS, SOURCE_OF, TIERS, WITHOUT_LINES, java_classes, line_of
from support.stack_cases import assert_calls
from support.workloads import SOURCES

from . import parts
from .guest import MOUNT_9P, Guest, folder_arguments

PACKAGES = "python3", "default-jre-headless", "nodejs", "php-cli", "ruby"
COMMANDS = {"python": "/usr/bin/python3 {} /work/shop.py",
            "java": "/usr/lib/jvm/default-java/bin/java -Xshare:off {} -cp /work Shop",
            "javascript": "/usr/bin/node {} /work/shop.js",
            "php": "/usr/bin/php8.2 {} /work/shop.php",
            "ruby": "/usr/bin/ruby --disable-gems {} /work/shop.rb"}
# The tiers under the names that every version of Node.js knows.
FLAGS = {"python": TIERS["python"], "java": TIERS["java"],
         "javascript": {"interpreted": ("--no-opt", "--no-sparkplug"), "optimized": (),
                        "baseline": ("--no-opt", "--sparkplug", "--always-sparkplug")},
         "php": {"interpreted": (),
                 "tracing": ("-dzend_extension=opcache", *TIERS["php"]["tracing"])},
         "ruby": {"interpreted": ()}}  # its YJIT came to arm64 in 3.2


def boot_debian(arch, packages, **options):
    """/debian is a root with those packages, and its /work has the workloads."""
    root = parts.unpacked("root", arch, *packages)
    for folder in "proc", "dev", "sys", "tmp", "work":
        (root / folder).mkdir(exist_ok=True)
    guest = Guest(arch, vcpus=2, megabytes=1536, qemu=folder_arguments("debian", root), **options)
    for file in *java_classes().iterdir(), *SOURCES.glob("shop.*"):
        shutil.copy(file, guest.shared)
    guest.run(f"mkdir /debian && {MOUNT_9P},ro,cache=loose debian /debian && "
              "for folder in proc dev sys; do mount --bind /$folder /debian/$folder; done && "
              "mount -t tmpfs work /debian/work && mount -t tmpfs tmp /debian/tmp && "
              "cp /shared/[Ss]hop* /debian/work")
    return guest


@pytest.fixture(scope="module")
def arm_debian():
    with boot_debian("arm64", PACKAGES) as guest:
        yield guest


def record_shop(guest, language, flags="", targets="-p {}", options="", mode="shares"):
    command = COMMANDS[language].format(flags)
    with guest.start(f"exec env LC_ALL=C.UTF-8 chroot /debian {command} {mode}") as target:
        target.wait_to_say("ready")
        guest.run("sleep 3")
        guest.run(f"virtprof-agent record -F 199 -d 4 -o /tmp/shop {targets.format(target.pid)} "
                  f"{options}")
        target.finish(signal.SIGKILL, status=None)
    return guest.fetch("/tmp/shop")


def assert_is_named(recording, language, tier="interpreted"):
    spin = "Shop.spin" if language in ("java", "ruby") else "spin"
    stacks = report_stacks(recording)
    assert_calls(stacks, f"{CALLERS[language]} * {spin}", least=0.95, of_all=0.3)
    assert whole_share(stacks) > 0.95
    hottest = report_json(recording, "--by", "line", "--function", spin)["rows"][0]
    assert (os.path.basename(hottest["file"]), hottest["line"]) == (
        SOURCE_OF[language],
        None if tier in WITHOUT_LINES else line_of(language, "the hottest line"))


@pytest.mark.parametrize("language, tier", [
    pytest.param(language, tier, marks=[pytest.mark.slow][:tier in ("c1", "baseline")])
    for language, tiers in FLAGS.items() for tier in tiers])
def test_each_tier_is_named_on_arm64(arm_debian, language, tier):
    recording = record_shop(arm_debian, language, " ".join(FLAGS[language][tier]))
    assert_is_named(recording, language, tier)


def test_rubys_collector_is_found_on_arm64(arm_debian):
    stacks = report_stacks(record_shop(arm_debian, "ruby", mode="garbage"))
    assert share_in(stacks, "[garbage collection]") > 0.7


def test_python_is_named_through_ptrace_on_arm64(arm_debian):
    assert_is_named(record_shop(arm_debian, "python", options="--sampler ptrace"), "python")


def test_python_is_named_among_all_processes_on_linux_5_10(old_kernel):
    with boot_debian("x86_64", PACKAGES[:1], kernel=old_kernel) as guest:
        assert_is_named(record_shop(guest, "python", targets="--all"), "python")
