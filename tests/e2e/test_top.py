"""`top` in a real terminal and in a pipe. tests/lab has it with real domains."""

import os
import re
import signal
import time

import pytest

from support.programs import VIRTPROF, run, virtprof, wait_until
from support.streams import SECOND, STOLEN, Run
from support.terminal import Terminal
from support.workloads import workload

HELP = "q quit"
HOSTILE = "\x1b]0;owned\x07\x1b[2Jevil\nname"


@pytest.fixture(autouse=True)
def no_default_store(monkeypatch):
    monkeypatch.delenv("VIRTPROF_STORE", raising=False)


def store_runs(folder, *runs):
    for number, each in enumerate(runs):
        virtprof("import", each.write(folder / f"{number}.vprof"), "--store", folder / "store")
    return folder / "store"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A minute, just past. web-1 loses a third of its time to batch-7, which has no agent."""
    options = {"start": time.time_ns() - 60 * SECOND, "interval": 10 * SECOND}
    web, database, hostile = (Run(name, sees_stolen=True, **options)
                              for name in ("web-1", "db-2", "zz"))
    web_host, batch_host = Run("web-1", **options), Run("batch-7", **options)
    neighbour = {"name": "batch-7", "is_domain": True, "run_ns": 2 * SECOND, "cpus": [1]}
    for _ in range(6):
        web.add("main;accept", 3000, process="nginx", pid=10)
        web.add("main;parse_request", 800, process="php", pid=20, tid=21, thread="worker")
        web.add("main;parse_request", 2000, process="php", pid=20, tid=21, thread="worker",
                kind=STOLEN)
        web.add("main;log_line", 200, process="php", pid=20, tid=22, thread="logger")
        database.add("main;scan_table", 9000, process="postgres")
        hostile.add(["main", HOSTILE], 100, process=HOSTILE)
        web_host.host(4 * SECOND, 2 * SECOND, neighbours=[neighbour])
        batch_host.host(7 * SECOND, 0)
        for each in web, database, hostile, web_host, batch_host:
            each.close_batch()
    return store_runs(tmp_path_factory.mktemp("top"), web, database, hostile, web_host, batch_host)


def table(page, title):
    """The rows under the line that has this title, each as a list of cells."""
    lines = page[page.index(title):].split("\n\n")[0].splitlines()[1:]
    return [re.split(r"\s{2,}", line.strip()) for line in lines]


def names(page, title):
    return [row[0 if title == "Guest" else 1] for row in table(page, f"  {title}  ")]


@pytest.fixture
def watching(scratch, store):
    with Terminal(scratch, VIRTPROF, "top", "--store", store, "-w", "1h") as terminal:
        terminal.wait_to_show("web-1", HELP)
        yield terminal


def test_a_pipe_gets_one_page_with_each_guests_figures_and_the_finding(store):
    page = virtprof("top", "--store", store, "-w", "1h").stdout

    assert "web-1 lost 33% of its CPU time to the host" in page
    assert "Most affected: parse_request" in page
    assert table(page, "  Guest  ")[:3] == [
        ["db-2", "90.0%", "0.0%", "-", "-", "scan_table"],
        ["batch-7", "-", "-", "70.0%", "0.0%"],
        ["web-1", "40.0%", "20.0%", "40.0%", "20.0%", "accept", "batch-7, which shares CPU 1"]]
    assert page.count("Hottest function") == 1
    assert "\x1b" not in page and "\x07" not in page


@pytest.mark.parametrize("window", ["22s", "28s"])
def test_rates_hold_when_the_window_cuts_a_batch(scratch, window):
    steady = Run("steady", start=time.time_ns() - 60 * SECOND, interval=10 * SECOND)
    for _ in range(30):
        steady.add("main;work", 5000).close_batch()
    page = virtprof("top", "--store", store_runs(scratch, steady), "-w", window).stdout
    assert table(page, "  Guest  ") == [["steady", "50.0%", "-", "work"]]


def test_keys_sort_the_guests(watching):
    assert names(watching.screen, "Guest") == ["db-2", "batch-7", "web-1", "zz"]
    assert names(watching.press("s").wait_to_show("by time lost"), "Guest")[0] == "web-1"
    assert names(watching.press("n").wait_to_show("by name"), "Guest")[:2] == ["batch-7", "db-2"]
    watching.press("q").wait_to_show("status 0")


def test_keys_drill_down_to_a_threads_functions_and_back(watching):
    screen = watching.press("Down", "Down", "Enter").wait_to_show("guests > web-1,")
    assert names(screen, "Process") == ["nginx", "php"]
    screen = watching.press("Down", "Enter").wait_to_show("guests > web-1 > php (20),")
    assert names(screen, "Thread") == ["worker", "logger"]
    screen = watching.press("Enter").wait_to_show("> worker > functions")
    assert table(screen, "Self")[0] == ["100.0%", "100.0%", "8.0%", "20.0%", "parse_request", "php"]

    # Each level is left with the same row chosen, so its functions show below.
    screen = watching.press("Left", "Left", "Left").wait_to_show("guests, by CPU")
    assert [row[4] for row in table(screen, "Self")][:2] == ["accept", "parse_request"]


def test_a_guests_names_cannot_drive_the_terminal(watching):
    screen = watching.press("End", "Enter").wait_to_show("guests > zz")
    assert r"\x1b]0;owned\x07" in screen
    assert "owned" not in watching.tmux("display-message", "-p", "#{pane_title}")


def test_the_screen_follows_the_terminals_size(watching):
    def fits(screen, height):
        lines = screen.splitlines()
        return len(lines) == height and lines[-1].startswith(HELP[:3])

    for width, height in (50, 12), (3, 2), (140, 40):
        watching.resize(width, height).wait_until(lambda screen: fits(screen, height), "it fits")
    watching.wait_to_show("batch-7, which shares CPU 1", "scan_table")


def test_a_long_list_scrolls(scratch):
    crowd = Run("crowd", start=time.time_ns() - SECOND)
    for pid in range(1, 101):
        crowd.add("main;work", 101 - pid, process=f"task-{pid}", pid=pid)
    store = store_runs(scratch, crowd)
    with Terminal(scratch, VIRTPROF, "top", "--store", store, "-w", "1h") as top:
        top.wait_to_show("crowd")
        assert "task-100" not in top.press("Enter").wait_to_show("task-1 ")
        assert "task-1 " not in top.press("End").wait_to_show("task-100")


def test_running_processes_are_sampled_live(scratch, start):
    busy = start(workload("shares.c"))
    with Terminal(scratch, VIRTPROF, "top", "-p", busy.pid, "-I", "200ms") as top:
        screen = top.wait_to_show(f"{busy.pid}  shares", "sixty", "thirty")
        assert names(screen, "Process") == ["shares"]
        top.press("C-c").wait_to_show("status 0")
    assert busy.process.poll() is None


def test_a_command_is_watched_to_its_end_and_gives_its_status():
    script = f"{workload('shares.c')} 0.5; exit 7"
    pages = virtprof("top", "-I", "200ms", "--", "sh", "-c", script, status=7).stdout
    assert "sixty" in pages


def test_a_script_can_ask_for_several_pages():
    pages = virtprof("top", "-c", "test:///default", "-I", "100ms", "-n", "3").stdout
    assert pages.count("Likely cause") == 3
    assert table(pages, "  Guest  ") == [["test", "-", "-"]]


def test_a_run_shorter_than_its_interval_gets_its_page_at_once(start):
    busy = start(workload("shares.c"))
    assert "shares" in virtprof("top", "-p", busy.pid, "-I", "10m", "-d", "100ms").stdout


def test_a_log_under_nohup_outlasts_the_terminal(start):
    top = start("nohup", VIRTPROF, "top", "-c", "test:///default", "-I", "100ms", "-d", "1h")
    top.wait_to_say("Likely cause")
    top.process.send_signal(signal.SIGHUP)
    pages = top.stdout.count("Likely cause")
    wait_until(lambda: top.stdout.count("Likely cause") > pages + 2, "more pages come")
    top.finish(signal.SIGTERM)


@pytest.mark.root
def test_with_no_source_it_watches_the_packaged_store_if_there_is_one(store):
    if run("unshare", "--mount", "mount", "-t", "tmpfs", "none", ".", status=None).returncode:
        pytest.skip("cannot mount a tmpfs")
    script = """mount -t tmpfs none /var/lib; "$0" top || echo "status $?"
        cp -r "$1" /var/lib/virtprof; "$0" top -w 1h"""
    done = run("unshare", "--mount", "sh", "-ec", script, VIRTPROF, store)
    assert "there is nothing to watch" in done.stderr and "status 2" in done.stdout
    assert "web-1" in done.stdout


def test_a_silent_store_says_so(scratch):
    old = Run("old").add("main", 10)
    assert "No guest has been heard" in virtprof("top", "--store", store_runs(scratch, old)).stdout


def test_an_unknown_terminal_is_explained(scratch):
    with Terminal(scratch, "env", "TERM=nonesuch", VIRTPROF, "top", "-c", "test:///default") as top:
        top.wait_to_show("'nonesuch'", "--plain", "status 1")


@pytest.mark.parametrize("arguments, status, complaint", [
    (["-p", os.getpid(), "-c", "test:///default"], 2, "only one of"),
    (["--store", "store", "-F", "99"], 2, "only with targets"),
    (["--store", "store", "-I", "1ms"], 2, "at least 100ms"),
    (["--store", "missing"], 1, "missing"),
    (["-c", "test:///missing.xml"], 1, "cannot connect to libvirt at test:///missing.xml"),
], ids=["two sources", "rate", "interval", "no store", "no libvirt"])
def test_a_mistake_is_explained(scratch, arguments, status, complaint):
    assert complaint in virtprof("top", *arguments, status=status).stderr
