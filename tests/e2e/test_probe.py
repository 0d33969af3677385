"""`probe` on this machine, whatever it is."""

import json
import os
import pathlib
import platform
import re
import shutil

import pytest

from support.programs import AGENT, AS_NOBODY, VIRTPROF, run, virtprof
from support.workloads import workload

FROM_EVIDENCE = ("platform", "hypervisor", "cloud", "cpu_vendor", "advertised_counters",
                 "container", "evidence", "settings")


def probe(*arguments, refusing=None, **options):
    wrapper = [workload("refuse.c"), refusing] if refusing else []
    return json.loads(run(*wrapper, VIRTPROF, "probe", "--json", *arguments, **options).stdout)


@pytest.fixture(scope="module")
def here():
    return probe()


@pytest.fixture
def perf_works(here):
    if not here["samplers"]["timer"]["works"]:
        pytest.skip("perf_event_open is refused here")


def test_the_json_has_the_documented_keys(here):
    assert here["hypervisor"] in ("none", "kvm", "nitro", "hyperv", "xen", "vmware", "virtualbox",
                                  "parallels", "bhyve", "qemu-tcg", "other")
    assert here["cloud"] in ("aws", "gcp", "azure", None)
    assert here["cpu_vendor"] in ("intel", "amd", "hygon", "arm", "other")
    assert here["vpmu"] in ("working", "counting-only", "broken", "absent", "denied")
    assert here["samplers"][here["sampler"]]["works"] and here["reason"]
    assert here["remedies"] or here["vpmu"] in ("working", "denied")
    assert here["cpus"] == os.sysconf("SC_NPROCESSORS_ONLN")
    assert here["kernel"] == platform.release()


def test_the_text_agrees_with_the_json(here):
    text = run(AGENT, "probe").stdout
    assert text.startswith(f"Platform  {here['platform']}\n")
    assert f"\nSampler   {here['sampler']}, because {here['reason']}\n" in text
    assert all(part in text for part in here["evidence"] + here["remedies"])


def test_a_capture_is_judged_as_its_machine_is(here, tmp_path):
    probe("--capture", tmp_path / "new" / "folder")
    again = probe("--from", tmp_path / "new" / "folder")
    assert [again[key] for key in FROM_EVIDENCE] == [here[key] for key in FROM_EVIDENCE]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has CPUID")
def test_the_leaves_are_those_that_the_cpuid_tool_reads(tmp_path):
    on_one_cpu = ("taskset", "-c", min(os.sched_getaffinity(0)))
    run(*on_one_cpu, VIRTPROF, "probe", "--capture", tmp_path)
    theirs = run(*on_one_cpu, "cpuid", "-1", "-r").stdout
    ours = (tmp_path / "cpuid.txt").read_text().splitlines()
    shared = [line for line in ours if line[:19] in theirs]
    assert len(shared) > 5 and set(shared) <= set(theirs.splitlines())


def test_a_capture_holds_nothing_that_identifies_the_machine(tmp_path):
    probe("--capture", tmp_path)
    for file in filter(pathlib.Path.is_file, tmp_path.rglob("*")):
        assert not re.search("serial|uuid", file.name)
        assert not re.search(r"[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-|[0-9a-f]{32}", file.read_text())


def test_a_capture_leaves_a_folder_that_is_in_use_alone(tmp_path):
    (tmp_path / "cpuid.txt").write_text("mine")
    assert "not empty" in virtprof("probe", "--capture", tmp_path, status=1).stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("arguments, message", [
    (["--require", "fast"], "none of auto, hardware, timer and ptrace"),
    (["--from", ".", "--capture", "x"], "give one of them"),
    (["--from", ".", "-p", os.getpid()], "give one of them"),
])
def test_wrong_usage_is_explained(arguments, message):
    assert message in virtprof("probe", *arguments, status=2).stderr


@pytest.mark.parametrize("error", ["EPERM", "EACCES", "ENOSYS", "KILL"])
def test_seccomp_is_blamed_and_ptrace_is_only_offered(error):
    verdict = probe("--require", "timer", refusing=f"perf_event_open={error}", status=3)
    assert (verdict["vpmu"], verdict["sampler"]) == ("denied", "none")
    assert verdict["samplers"]["ptrace"]["works"] and "--sampler ptrace" in verdict["remedies"][1]
    assert "a seccomp filter refuses perf_event_open" in verdict["reason"]
    assert re.search("PERFMON|perf_event_open", verdict["remedies"][0])


def test_with_every_call_refused_there_is_no_sampler():
    verdict = probe("--require", "auto", refusing="perf_event_open,ptrace", status=3)
    assert verdict["sampler"] == "none" and "refuses ptrace" in verdict["reason"]


@pytest.mark.root
def test_a_refusal_of_bpf_is_noticed(perf_works):
    assert not probe(refusing="bpf")["access"]["bpf"]


def test_events_lists_what_counts(here, perf_works):
    events = probe("--events")["events"]
    assert {"cpu-clock", "page-faults"} <= set(events)
    assert ("cycles" in events) == (here["vpmu"] in ("working", "counting-only"))
    assert probe("--events", refusing="perf_event_open")["events"] == []


def test_each_process_gets_a_verdict_of_its_own(here, perf_works, start):
    living, gone = start("sleep", "1000"), start("true").finish()
    verdict = probe("-p", f"{living.pid},{gone.pid}", "--require", "auto", status=3)
    assert [(process["name"], process["sampler"]) for process in verdict["processes"]] == [
        ("sleep", here["sampler"]), (None, "none")]
    assert "no such process" in virtprof("probe", "-p", gone.pid).stdout
    virtprof("probe", "-p", living.pid, "--require", "timer")


@pytest.mark.parametrize("flags, names, line", [
    ((), "full", "all names: shares"),
    (("-s",), "exported", "only exported names, until debug symbols are installed: shares"),
    (("-s", "-static"), "none", "no names, as the file is stripped or unreadable: shares"),
])
def test_the_quality_of_the_names_is_foretold(flags, names, line, perf_works, start):
    program = workload("shares.c", *flags)
    target = start(program)
    modules = probe("-p", target.pid)["processes"][0]["modules"]
    assert {"path": str(program), "names": names, "unwind_table": True} in modules
    assert line in virtprof("probe", "-p", target.pid).stdout


@pytest.mark.root
def test_anothers_process_is_refused_with_its_owner_and_the_remedy(start, scratch):
    target = start("sleep", "1000")
    text = run(shutil.copy(AGENT, scratch), "probe", "-p", target.pid, **AS_NOBODY).stdout
    assert f"{target.pid} (sleep): it belongs to user root, and you are nobody" in text
    assert f"sudo virtprof-agent record -p {target.pid}" in text
