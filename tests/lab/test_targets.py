"""Targets that only a machine of our own may offer: everything, units, cgroups and CPUs."""

import re
import signal

import pytest

from support import streams
from support.profiles import count, report_json, report_stacks, share_in, whole_share
from support.programs import virtprof, wait_until

from .checks import sysctl

RECORDING = "/work/recording"


def record(guest, arguments, wrapper=""):
    recorder = guest.start(
        f"rm -f {RECORDING}; "
        f"exec {wrapper} virtprof-agent record -F 199 -o {RECORDING} {arguments}")
    recorder.wait_to_say("sampling ")
    return recorder


def let_run(guest, pid, seconds):
    """Waits until the process has had that much more CPU time."""
    guest.run(f"""ran() {{ cut -d' ' -f1 /proc/{pid}/schedstat; }}
                  goal=$(($(ran) + {int(seconds * 1e9)}))
                  while [ $(ran) -lt $goal ]; do sleep 0.1; done""")


def samples_in(guest):
    """Those of `shares`, in order of time. The recording may be unfinished, or not yet begun."""
    data = (guest.run(f"cat {RECORDING}", status=None).folder / "stdout").read_bytes()
    _, unfinished = streams.split_payloads(data)
    samples = streams.read_samples(data.removesuffix(unfinished) or streams.preamble())
    return sorted((sample for sample in samples if sample.process == "shares"),
                  key=lambda sample: sample.time)


def pids_in(guest):
    return {sample.pid for sample in samples_in(guest)}


def wait_for_samples(guest, *pids):
    """Of processes that the agent finds by its periodic search, which a slow guest delays."""
    guest.wait_until(lambda: guest.run("sleep 0.3") and set(pids) <= pids_in(guest),
                     f"{pids} have samples")


def test_all_takes_present_and_future_processes_and_the_kernels_threads(each_guest):
    program = each_guest.workload("shares.c")
    with each_guest.start(program, user=True) as present:
        recorder = record(each_guest, "--all")
        with each_guest.start(program) as future:
            let_run(each_guest, future.pid, 0.5)
        # A kernel thread takes each network namespace down.
        each_guest.run("for i in $(seq 30); do unshare -n true; done")
        recorder.finish(signal.SIGINT)

    assert pids_in(each_guest) == {present.pid, future.pid}
    stacks = report_stacks(each_guest.fetch(RECORDING))
    assert count(stacks, lambda stack: "kthread_[k]" in stack and "[truncated]" not in stack)
    assert whole_share(report_stacks(each_guest.fetch(RECORDING), "--name", "shares")) > 0.98
    assert not any(stack[0].startswith("swapper") for stack in stacks)


def test_a_unit_under_its_own_account_is_followed_across_a_restart(server):
    program = server.workload("shares.c")

    def main_pid():
        return int(server.run("systemctl show -P MainPID worker").stdout)

    server.run(f"systemd-run --unit worker -p User=user -p PrivateTmp=yes -p Type=exec {program}")
    try:
        with server.start(program):
            first = main_pid()
            recorder = record(server, "--unit worker")
            let_run(server, first, 0.3)
            server.run("systemctl restart worker")
            second = main_pid()
            let_run(server, second, 0.3)
            recorder.finish(signal.SIGINT)
    finally:
        server.run("systemctl stop worker")

    assert pids_in(server) == {first, second} and first != second
    stacks = report_stacks(server.fetch(RECORDING), "--pid", second)
    after_exec = {stack: weight for stack, weight in stacks.items() if stack[0] == "shares"}
    assert share_in(after_exec, "work") > 0.7


@pytest.mark.parametrize("mount", ["-t cgroup2", "-t cgroup -o none,name=lab"])
def test_a_cgroup_takes_what_starts_in_it_below_it_or_is_moved_to_it(x86_guest, mount):
    guest, program = x86_guest, x86_guest.workload("shares.c")
    guest.run(f"mkdir /work/groups && mount {mount} none /work/groups && "
              "mkdir -p /work/groups/box/inner /work/groups/boxer")

    def start_in(group):
        return guest.start(f"echo $$ >/work/groups/{group}/cgroup.procs && exec {program}")

    with start_in("box") as present, start_in("boxer"), guest.start(program) as moved:
        let_run(guest, present.pid, 0.05)
        recorder = record(guest, "--cgroup /work/groups/box/")
        guest.run(f"echo {moved.pid} >/work/groups/box/cgroup.procs")
        with start_in("box/inner") as future:
            wait_for_samples(guest, moved.pid, future.pid)
        recorder.finish(signal.SIGINT)
    guest.run("cd /work/groups && rmdir box/inner box boxer && cd .. && "
              "umount groups && rmdir groups")
    assert pids_in(guest) == {present.pid, moved.pid, future.pid}


def test_without_bpf_other_processes_still_stay_out(x86_guest):
    program, refuse = x86_guest.workload("shares.c"), x86_guest.workload("refuse.c")
    with x86_guest.start(program) as target, x86_guest.start(program):
        recorder = record(x86_guest, f"-p {target.pid}", f"{refuse} bpf")
        let_run(x86_guest, target.pid, 0.5)
        recorder.finish(signal.SIGINT)
    samples = streams.read_samples(x86_guest.fetch(RECORDING))
    assert {sample.pid for sample in samples} == {target.pid}


@pytest.mark.parametrize("is_online_at_first", [True, False])
def test_a_cpu_may_go_offline_and_come_back(x86_guest, is_online_at_first):
    def cpus():
        return [sample.cpu for sample in samples_in(guest)]

    guest, switch = x86_guest, "/sys/devices/system/cpu/cpu1/online"
    guest.run(f"echo {int(is_online_at_first)} >{switch}")
    with guest.start(guest.workload("shares.c")) as target:
        recorder = record(guest, f"-p {target.pid}")
        guest.run(f"echo 0 >{switch}")
        let_run(guest, target.pid, 0.3)
        guest.run(f"echo 1 >{switch} && taskset -p 2 {target.pid}")
        let_run(guest, target.pid, 2)
        guest.wait_until(lambda: cpus()[-50:] == [1] * 50, "the CPU that came back is sampled")
        recorder.finish(signal.SIGINT)

    assert 0 in cpus() and set(cpus()[-50:]) == {1}
    report = report_json(guest.fetch(RECORDING))
    assert report["used_ns"] + report["unsampled_ns"] + (report["stolen_ns"] or 0) > 0.9 * 2.3e9


@pytest.fixture(params=["x86_64", "arm64"])
def lone_guest(request, boot):
    """With one vCPU: of two emulated ones, one can crash in code that the other is patching."""
    return boot(request.param)


def start_at_high_priority(guest, source, arguments=""):
    """Waiting for the one vCPU, behind the agent, would change the workload's true shares."""
    return guest.start(f"renice -n -20 -p $$; exec {guest.workload(source)} {arguments}")


def test_waits_are_found_on_each_architecture(lone_guest):
    with start_at_high_priority(lone_guest, "waits.c") as target:
        lone_guest.run(f"until [ $(ls /proc/{target.pid}/task | wc -l) = 2 ]; do sleep 0.1; done")
        record(lone_guest, f"-p {target.pid} --off-cpu -d 4").finish()

    stacks = report_stacks(lone_guest.fetch(RECORDING), "--off-cpu")
    assert count(stacks, lambda stack: "finish_task_switch.isra.0_[k]" in stack or
                 "__schedule_[k]" in stack), "BPF reported no wait"
    for function, share in (("endless_wait", 1 / 2), ("long_wait", 3 / 8), ("short_wait", 1 / 8)):
        assert share_in(stacks, function) == pytest.approx(share, abs=0.05)


def test_a_locks_holder_is_found_on_each_architecture(lone_guest):
    with start_at_high_priority(lone_guest, "locks.c", "mutex") as target:
        lone_guest.wait_until(lambda: "ready" in target.stdout, "the threads have started")
        record(lone_guest, f"-p {target.pid} --off-cpu -d 4").finish()
    lock = report_json(lone_guest.fetch(RECORDING), "--by", "lock")["rows"][0]
    assert (lock["lock"], lock["holders"][0]["holder"]) == ("table_lock", "holder in hold_table")


@pytest.mark.parametrize("lone_guest", ["x86_64"], indirect=True)
def test_a_killed_agent_leaves_nothing_in_the_kernel(lone_guest):
    def programs():
        return lone_guest.run("grep -cF [bpf] /proc/kallsyms", status=None).stdout

    assert programs() == "0\n"
    recorder = record(lone_guest, "--all --off-cpu")
    assert programs() != "0\n"
    recorder.finish(signal.SIGKILL, status=-signal.SIGKILL)
    lone_guest.wait_until(lambda: programs() == "0\n", "the agent's programs are gone")


def test_under_yama_the_children_of_a_users_command_can_be_read(x86_guest):
    """Without root, waits are found by polls, which a slow machine makes rare."""
    def has_the_childs_wait():
        folded = virtprof("report", x86_guest.fetch("/tmp/yama.vprof"), "--off-cpu", "--name",
                          "cat", "--format", "folded", status=None).stdout
        return re.search(r"[^]] \d+$", folded, re.MULTILINE)

    x86_guest.run("mkfifo /tmp/yama.fifo", user=True)
    with sysctl(x86_guest, "kernel.yama.ptrace_scope", 1), sysctl(
            x86_guest, "kernel.perf_event_paranoid", 2):
        recorder = x86_guest.start("virtprof-agent record --off-cpu -o /tmp/yama.vprof"
                                   " -- sh -c 'cat /tmp/yama.fifo; true'", user=True)
        x86_guest.run("until test -e /tmp/yama.vprof; do sleep 0.2; done")
        wait_until(has_the_childs_wait, "the child's wait has a named function")
        x86_guest.run(": >/tmp/yama.fifo", user=True)
        assert "cannot see where" not in recorder.finish().stderr
