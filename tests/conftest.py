import os
import pathlib
import shutil
import signal
import tempfile

import pytest

from support.programs import Background
from support.recordings import Account

pytest.register_assert_rewrite("support.store_suite", "support.thinning_suite")

# These start first, so that no other worker is left waiting for one of them at the end.
LONGEST_FILES = {"test_kvm", "test_packages", "test_runtimes", "test_unsampled", "test_containers",
                 "test_stuck_peers", "test_clickhouse", "test_stacks"}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem not in LONGEST_FILES)


def pytest_sessionstart():
    """Under nohup, or in a script's background, the programs would inherit these as ignored."""
    for number in signal.SIGHUP, signal.SIGINT:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def is_allowed_skip(reason):
    lines = pathlib.Path(__file__).with_name("allowed_skips.txt").read_text().splitlines()
    return any(line in reason for line in lines if line and not line.startswith("#"))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """CI installs all that the tests need, so there a skip must have a reason that is listed."""
    report = (yield).get_result()
    if report.skipped and os.environ.get("VIRTPROF_STRICT_SKIPS"):
        reason = report.longrepr[2]
        if not is_allowed_skip(reason):
            report.outcome = "failed"
            report.longrepr = f"{reason}, which tests/allowed_skips.txt does not list"


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        pytest.skip("needs root")


@pytest.fixture(autouse=True)
def spool(monkeypatch, tmp_path):
    """Where this test's agents keep their backlogs."""
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state/virtprof/backlog"


@pytest.fixture
def scratch(monkeypatch):
    """An empty current folder that any user can write, with a path short enough for sockets."""
    folder = pathlib.Path(tempfile.mkdtemp(prefix="virtprof-"))
    folder.chmod(0o777)
    monkeypatch.chdir(folder)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def start(tmp_path, scratch):
    """Starts commands in the background, and ends them after the test."""
    started = []

    def start_one(*command, **options):
        started.append(Background(command, tmp_path / f"process-{len(started)}", **options))
        return started[-1]

    yield start_one
    for background in reversed(started):
        background.kill()


@pytest.fixture(params=[pytest.param("root", marks=pytest.mark.root), "user"])
def account(request, scratch, start):
    """Runs a test as root, who gets per-CPU events, and as a user, who gets per-thread ones."""
    return Account(start, is_ordinary=request.param == "user")


@pytest.fixture
def me(scratch, start):
    return Account(start, is_ordinary=False)
