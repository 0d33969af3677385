"""Programs with long names, and targets that match nothing."""

import json
import os
import pathlib
import shutil
import signal
import sys
import uuid

import pytest

from support.profiles import report_stacks
from support.programs import AGENT, run, virtprof, wait_until
from support.recordings import freeze, let_run, thaw
from support.workloads import workload

FILE = "virtprof.vprof"


@pytest.fixture
def stem():
    """As long as the kernel's names are, and no other process has it."""
    return f"vp{uuid.uuid4().hex[:13]}"


def install(name, form="file"):
    """Makes a program that runs for as many seconds as its argument says."""
    path = pathlib.Path(name).absolute()
    if form == "script":
        path.write_text(f"#!{sys.executable} -S\nimport sys, time\n"
                        "while time.process_time() < float(sys.argv[1]): pass\n")
        path.chmod(0o755)
    elif form == "link":
        path.symlink_to(shutil.copy(workload("shares.c"), f"./{len(os.listdir())}"))
    else:
        shutil.copy(workload("shares.c"), path)
    return path


def recorded_names():
    return {stack[0] for stack in report_stacks(FILE)}


@pytest.mark.parametrize("form", ["file", "link", "script"])
def test_a_long_name_selects_only_its_program_and_is_recorded_whole(account, stem, form):
    pair = [account.start(install(f"{stem}-{role}", form), 1000) for role in ("reader", "writer")]
    let_run(0.05, *pair)
    for pattern, roles in (f"{stem}-reader", ["reader"]), (f"{stem}*", ["reader", "writer"]):
        recorder = account.record("--name", pattern)
        let_run(0.05, *pair)
        assert "no running process" not in recorder.finish(signal.SIGINT).stderr
        assert recorded_names() == {f"{stem}-{role}" for role in roles}
    counts = json.loads(virtprof("stat", "--json", "--name", f"{stem}-writer", "-d", 0.1).stdout)
    assert [process["name"] for process in counts["processes"]] == [f"{stem}-writer"]


@pytest.mark.parametrize("sampler", ["auto", "ptrace"])
def test_children_are_recorded_under_their_long_names(scratch, stem, sampler):
    script = f"{install(stem + '-a')} 0.2; {install(stem + '-b')} 0.2; {install(stem)} 0.2 1"
    virtprof("record", "--sampler", sampler, "--", "sh", "-c", script)
    assert recorded_names() - {"sh"} == {stem, f"{stem}-a", f"{stem}-b"}


@pytest.mark.root
def test_a_program_that_is_gone_before_the_agent_looks_keeps_its_long_name(me, stem):
    recorder = me.record("--name", f"{stem}-reader", "-F", 199, "-d", 1000)
    freeze(recorder)
    for role in "reader", "writer":
        run(install(f"{stem}-{role}"), 0.05)
    thaw(recorder)
    recorder.finish(signal.SIGINT)
    assert recorded_names() == {f"{stem}-reader"}


def test_stat_shows_a_commands_long_name_in_its_column(scratch, stem):
    virtprof("stat", "-e", "task-clock", "-o", "counts", install(stem + "-reader"), 0.01)
    lines = pathlib.Path("counts").read_text().splitlines()
    header, row = (next(line for line in lines if word in line)
                   for word in ("process", f"{stem}-reader"))
    assert len(header) == len(row)


@pytest.mark.parametrize("option", ["--name", "--unit", "--cgroup"])
@pytest.mark.parametrize("command", ["record", "stat", "top"])
def test_a_target_that_matches_nothing_is_mentioned(me, stem, command, option):
    let_run(0.01, me.start(workload("shares.c"), named=stem))
    done = virtprof(command, "--name", stem, option, f"/{stem}-typo", "-d", 0.2)
    assert f"no running process matches {option} '/{stem}-typo';" in done.stderr
    assert f"no process was found for {option} '/{stem}-typo'\n" in done.stderr
    if command == "record":
        assert f"no process was found for {option}" in virtprof("report", FILE).stdout


def test_a_stream_mentions_the_miss_as_it_starts(me, stem):
    target = me.start(workload("shares.c"))
    stream = me.start(AGENT, "stream", "-p", target.pid, "--name", stem, "--to", "unix:in")
    stream.wait_to_say(f"no running process matches --name '{stem}'")


def test_a_target_that_starts_later_is_no_miss(account, stem):
    recorder = account.record("-p", account.start(workload("shares.c")).pid, "--name", stem)
    late = account.start(workload("shares.c"), named=stem)
    wait_until(lambda: f"{stem} " in virtprof("report", FILE, status=None).stdout,
               f"{late.pid} is recorded")
    assert "no process was found" not in recorder.finish(signal.SIGINT).stderr
