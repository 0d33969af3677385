"""stat on the kernel's real PMU driver, and where there is none."""

import json
import re
import signal

import pytest

INSTRUCTIONS = 200_000_000
# QEMU has seven counters, and few events. These are all instructions, under several names.
CROWD = [f"r{'0' * zeros}8:u" for zeros in range(12)]


def stat(guest, arguments, **options):
    return json.loads(guest.run(f"virtprof-agent stat --json {arguments}", **options).stdout)


def test_three_processes_at_once_get_their_instruction_counts_within_1_percent(arm_pmu_guest):
    guest, program = arm_pmu_guest, arm_pmu_guest.workload("counted.c")
    workers = {size * INSTRUCTIONS: guest.start(f"{program} pause=1 "
                                                f"instructions={size * INSTRUCTIONS}")
               for size in (1, 2, 3)}
    pids = " ".join(str(worker.pid) for worker in workers.values())
    guest.run(f"for pid in {pids}; do until grep -q ') T ' /proc/$pid/stat; do :; done; done")
    counting = guest.start(f"virtprof-agent stat --json -e cycles:u,instructions:u -p {pids}")
    counting.wait_to_say("counting 3 processes")
    guest.run(f"kill -{int(signal.SIGCONT)} {pids}")
    rows = {row["pid"]: row for row in json.loads(counting.finish().stdout)["processes"]}
    for known, worker in workers.items():
        row = rows[worker.pid]
        assert row["counts"]["instructions:u"] == pytest.approx(known, rel=0.01)
        assert row["ipc"] == pytest.approx(0.25, rel=0.01)  # each takes 4 ns, at 1 GHz
        assert row["scaled"] == {}


def test_multiplexed_events_are_scaled_and_said_to_be(arm_pmu_guest):
    work = f"-e {','.join(CROWD)} -- {arm_pmu_guest.workload('counted.c')} instructions=500000000"
    total = stat(arm_pmu_guest, work)["total"]
    for event in CROWD:
        assert total["scaled"][event] < 0.7
        assert total["counts"][event] == pytest.approx(500_000_000, rel=0.03)
    text = arm_pmu_guest.run(f"virtprof-agent stat {work}").stdout
    assert len(re.findall(r"~\d{3},\d{3},\d{3}", text)) == len(CROWD) and "multiplexed" in text


def test_events_that_open_but_count_nothing_are_unavailable(arm_pmu_guest):
    result = stat(arm_pmu_guest, "-e cycles,stalled-cycles-frontend,r03,cache-misses true")
    reasons = {event["name"]: event["reason"] for event in result["events"]}
    assert result["total"]["counts"].pop("cycles") > 0
    assert set(result["total"]["counts"].values()) == {None}
    assert "opens, but" in reasons["stalled-cycles-frontend"] and "opens, but" in reasons["r03"]
    assert "ENOENT" in reasons["cache-misses"]


def test_the_probe_lists_only_events_that_really_count(arm_pmu_guest):
    listed = json.loads(arm_pmu_guest.run("virtprof-agent probe --events --json").stdout)["events"]
    assert {"cycles", "instructions", "page-faults"} <= set(listed)
    assert not {"stalled-cycles-frontend", "cache-misses"} & set(listed)


def test_the_cpus_own_event_names_are_known_and_suggested(arm_pmu_guest):
    assert stat(arm_pmu_guest, "-e INST_RETIRED true")["total"]["counts"]["INST_RETIRED"] > 0
    done = arm_pmu_guest.run("virtprof-agent stat -e INST_RETIRD true", status=2)
    assert "did you mean INST_RETIRED" in done.stderr


def test_topdown_names_the_events_that_are_dead(arm_pmu_guest):
    result = stat(arm_pmu_guest, "--topdown true")
    assert result["total"]["topdown"] is None
    assert "Neoverse N1 is missing STALL_FRONTEND, STALL_BACKEND:" in result["topdown"]["reason"]


@pytest.mark.parametrize("user, source", [(False, "perf"), (True, "proc")])
def test_without_a_pmu_there_are_software_counts_even_at_paranoid_3(arm_guest, user, source):
    result = stat(arm_guest, f"-- {arm_guest.workload('counted.c')} faults=3000", user=user)
    assert 3000 <= result["total"]["counts"]["page-faults"] < 3300
    assert result["total"]["counts"]["instructions"] is None
    assert {event["source"] for event in result["events"]} == {source, None}


def test_all_counts_every_process_and_those_that_they_start(x86_guest):
    program = x86_guest.workload("counted.c")
    counting = x86_guest.start("virtprof-agent stat --json --all")
    counting.wait_to_say("counting")
    x86_guest.run(f"{program} faults=20000")
    result = json.loads(counting.finish(signal.SIGINT).stdout)
    assert {"kthreadd", "lab-runner"} <= {process["name"] for process in result["processes"]}
    assert 20000 <= result["total"]["counts"]["page-faults"] < 23000
