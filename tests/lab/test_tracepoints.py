"""Tracepoints of a whole machine, and on the oldest kernel. One vCPU, as they patch its code."""

import pytest

from support.profiles import count, report_stacks

GETPPID = "syscalls:sys_enter_getppid"
READS = 200


def test_block_requests_have_their_stacks_and_those_that_end_on_an_idle_cpu_count(boot):
    guest = boot("x86_64", modules=["virtio_blk"], qemu=[
        "-blockdev", "driver=null-co,node-name=slow,latency-ns=5000000,read-zeroes=on",
        "-device", "virtio-blk-pci,drive=slow"])
    guest.run("virtprof-agent record -a -e 'block:*_queue,block:*_rq_complete' -o /tmp/all -- "
              f"dd if=/dev/vda of=/dev/null bs=4096 count={READS} iflag=direct")
    recording = guest.fetch("/tmp/all")
    queued = report_stacks(recording, "--event", "block:block_bio_queue")
    assert count(queued, lambda stack: stack[0] == "dd" and "vfs_read_[k]" in stack) == READS
    completed = report_stacks(recording, "--event", "block:block_rq_complete")
    assert count(completed) == READS and count(completed, lambda stack: stack[0] == "swapper")
    assert "tracefs" not in guest.run("cat /proc/mounts").stdout


@pytest.mark.parametrize("is_old", [False, True], ids=["arm64", "without_bpf_cookies"])
def test_system_calls_are_told_apart_and_have_their_stacks(boot, request, is_old):
    kernel = request.getfixturevalue("old_kernel") if is_old else None
    guest = boot("x86_64" if is_old else "arm64", kernel=kernel)
    done = guest.run(f"virtprof-agent record -e {GETPPID},syscalls:sys_enter_getpgid -o /tmp/calls "
                     f"-- {guest.workload('syscalls.c')} 10")
    assert ("cannot thin" in done.stderr) == is_old
    stacks = report_stacks(guest.fetch("/tmp/calls"), "--event", GETPPID)
    assert (count(stacks), count(stacks, lambda stack: "often" in stack)) == (40, 30)
