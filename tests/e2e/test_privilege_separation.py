"""What the parts that parse can reach, tried from inside them, and what their failure costs."""

import os
import pathlib
import re
import resource
import shutil
import signal
import subprocess

import pytest

from support.link import Collector, batches, bulky
from support.profiles import assert_matches_cpu_time, report_json, report_stacks, share_in
from support.programs import AGENT, BUILD, IS_SANITIZED, VIRTPROF, helpers, run, wait_until
from support.recordings import freeze, let_run, pids, thaw
from support.streams import Frame, Run
from support.web import Web
from support.workloads import workload

pytestmark = [pytest.mark.usefixtures("scratch"),
              pytest.mark.skipif(IS_SANITIZED, reason="a sanitized build has no sandbox")]

INTRUDER = BUILD / "tests/intruder"


def intrusion(kind, trigger, other=None):
    pathlib.Path("secret").write_text("a secret")
    pathlib.Path("secret.core").write_bytes(b"\x7fELF\2\1\1".ljust(16, b"\0") + b"\4\0" * 99)
    return {"env": os.environ | {"INTRUSION": kind, "TRIGGER": trigger, "OTHER": str(other),
                                 "SECRET": os.path.abspath("secret")}}


def allowed(log):
    attempts = dict(re.findall(r"intruder: (.*): (allowed|refused)", log))
    assert len(attempts) >= 10, log
    return {name for name, outcome in attempts.items() if outcome == "allowed"}


def status_of(task):
    return dict(line.split(":\t", 1) for line in (task / "status").read_text().splitlines())


def unnamed_recording(program):
    """Of one sample in `sixty`, which only the program's own file can name."""
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", program).stdout)[1]
    address = int(re.search(r"(\w+) t sixty", run("nm", program).stdout)[1], 16)
    frame = Frame("", str(program), address=address, build_id=bytes.fromhex(build_id))
    return Run().add([frame]).write("a.vprof")


@pytest.mark.parametrize("sampler", ["timer", "ptrace"])
def test_a_worker_reaches_its_targets_and_nothing_else(account, sampler):
    other = account.start(shutil.which("sleep"), 1000)
    shutil.copy(workload("shares.c"), ".")
    recorder = account.start(INTRUDER, "record", "--sampler", sampler, "--", "./shares",
                             **intrusion("escape", "sixty", other.pid))
    recorder.wait_to_say("the supervisor's request")  # its last attempt
    said = recorder.finish(signal.SIGTERM, status=None).stderr
    assert allowed(said) == {"a target's maps", "a target's memory"}


def test_no_thread_of_a_worker_has_a_privilege(account):
    recorder = account.record("-p", account.start(workload("shares.c")).pid)
    for task in pathlib.Path(f"/proc/{helpers(recorder.pid)['worker']}/task").iterdir():
        status = status_of(task)
        assert {int(status[f"Cap{kind}"], 16) for kind in ("Prm", "Eff", "Inh", "Amb")} == {0}
        assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
        assert "0" not in status["Uid"].split()


def test_without_seccomp_a_worker_still_drops_the_rest(me):
    target = me.start(workload("shares.c"))
    recorder = me.start(workload("refuse.c"), "seccomp=ENOSYS,prctl=EINVAL", AGENT, "record", "-p",
                        target.pid)
    recorder.wait_to_say("sampling")
    children = run("pgrep", "-P", recorder.pid).stdout.split()
    assert any(int(status_of(pathlib.Path(f"/proc/{child}"))["CapEff"], 16) == 0
               for child in children)
    let_run(0.3, target)
    recorder.finish(signal.SIGINT)
    assert share_in(report_stacks(), "sixty") > 0


def test_the_parser_of_debug_files_reaches_nothing():
    done = run(INTRUDER, "report", unnamed_recording(workload("shares.c")),
               **intrusion("escape", "sixty", os.getpid()))
    assert allowed(done.stderr) == set() and "sixty" in done.stdout


def test_the_demangler_reaches_nothing():
    made = Run().add("_Z5outerv").write("a.vprof")
    done = run(INTRUDER, "report", made, **intrusion("escape", "_Z5outer", os.getpid()))
    assert allowed(done.stderr) == set() and "outer()" in done.stdout


def test_a_debug_file_that_crashes_its_parser_costs_only_its_names():
    shares = workload("shares.c")
    made = [unnamed_recording(shares), Run("other").add("_Z5outerv").write("b.vprof")]
    done = run(INTRUDER, "report", *made, **intrusion("crash", "sixty"))
    assert f"crashed (illegal instruction) while reading {shares}" in done.stderr.replace(
        "trace/breakpoint trap", "illegal instruction")
    assert "shares+0x" in done.stdout and "outer()" in done.stdout


@pytest.mark.parametrize("failure", ["crash", "hang"])
def test_a_file_that_fails_the_worker_costs_one_batch_and_its_names(account, failure):
    hostile = account.start(workload("shares.c"))
    healthy = account.start(workload("stacks.c"), "plain", 1000)
    recorder = account.start(INTRUDER, "record", "-p", pids(hostile, healthy),
                             **intrusion(failure, "sixty"))
    recorder.wait_to_say("shares, which is left unread from now on")
    let_run(1.5, hostile, healthy)
    recorder.finish(signal.SIGINT, may_crash=True)

    report, stacks = report_json(), report_stacks()
    assert recorder.stderr.count("its open batch is lost") == 1
    assert report["lost"] == report["lost_by_cause"]["worker_failed"] > 0
    assert any("left unread" in note["text"] for note in report["notes"])
    assert not report["may_lack_samples"] and len(report["guests"][0]["coverage"]) == 1
    assert any(stack[0] == "shares" for stack in stacks) and share_in(stacks, "sixty") == 0
    assert any(stack[0] == "stacks" and "main" in stack for stack in stacks)


def test_a_worker_that_is_killed_is_replaced_and_its_samples_counted(account):
    target = account.start(workload("shares.c"))
    let_run(0.1, target)
    before = freeze(target)[target.pid]
    recorder = account.record("-p", target.pid)
    thaw(target)
    let_run(1.3, target)
    os.kill(helpers(recorder.pid)["worker"], signal.SIGKILL)
    recorder.wait_to_say("the agent's worker was killed")
    let_run(1.5, target)
    used = freeze(target)[target.pid] - before
    recorder.finish(signal.SIGINT)
    assert_matches_cpu_time(report_json(), used)
    assert report_json("--by", "process")["rows"][0]["share"] == 1


def test_a_run_whose_broker_is_killed_keeps_what_it_has(me):
    target = me.start(workload("shares.c"))
    recorder = me.record("-p", target.pid)
    let_run(0.3, target)
    os.kill(helpers(recorder.pid)["broker"], signal.SIGKILL)
    assert "broker has ended" in recorder.finish(status=1).stderr
    assert report_json()["samples"] > 0


def test_a_killed_agent_leaves_no_process(me):
    recorder = me.record("-p", me.start(workload("shares.c")).pid)
    children = helpers(recorder.pid).values()
    recorder.finish(signal.SIGKILL, status=-signal.SIGKILL)
    wait_until(lambda: not run("ps", "-o", "state=", "-p", ",".join(map(str, children)),
                               status=None).stdout.replace("Z", "").strip(), "they have ended")


def test_a_daemon_is_a_target_although_its_parent_has_gone(account):
    pathlib.Path("private").mkdir(0o700)
    shutil.copy(workload("shares.c"), "private")
    if account.options:
        run("chown", "-R", "nobody", "private")
    account.record("--", "sh", "-c", "(setsid sh -c 'sleep 0.2; private/shares 1; touch done' &);"
                   " until [ -e done ]; do sleep 0.1; done").finish()
    assert share_in(report_stacks("--name", "shares"), "sixty") > 0.4


@pytest.mark.root
def test_a_script_is_followed_into_its_interpreter(me):
    pathlib.Path("job").write_text(f"#!/bin/sh\nexec {workload('shares.c')} 1\n")
    os.chmod("job", 0o755)
    recorder = me.record("--name", "job", "-d", 1000)
    subprocess.run("./job", check=True)
    recorder.finish(signal.SIGINT)
    assert_matches_cpu_time(report_json(), 1)


def test_a_query_that_runs_out_of_memory_ends_no_ingest(start):
    collector = Collector(start, "--web", "0")
    web = Web(collector.background)
    collector.take(bulky("large", 300))
    launcher = helpers(collector.background.pid)["fork"]
    mapped = int(status_of(pathlib.Path(f"/proc/{launcher}"))["VmData"].split()[0]) * 1024
    resource.prlimit(launcher, resource.RLIMIT_DATA, (mapped + (8 << 20), resource.RLIM_INFINITY))

    assert "memory" in web.ask("/api/report", format="folded").json(500)["error"]
    collector.take(batches("small"))
    assert web.ask("/api/report", guest="small").json()["samples"] == 30


def test_a_collector_raises_its_limit_on_open_files(start):
    collector = start("prlimit", "--nofile=64:1000", VIRTPROF, "collect", "--store", "store",
                      "--libvirt", "test:///default")
    collector.wait_to_say("following the domains")
    assert resource.prlimit(collector.pid, resource.RLIMIT_NOFILE) == (1000, 1000)
