"""The programs under test, and waiting on what they do."""

import contextlib
import os
import pathlib
import re
import signal
import subprocess
import time

ROOT = pathlib.Path(__file__).resolve().parents[2]
BUILD = pathlib.Path(os.environ.get("VIRTPROF_BUILD", ROOT / "build"))
VIRTPROF = BUILD / "virtprof"
AGENT = BUILD / "virtprof-agent"

IS_SANITIZED = BUILD.name in ("asan", "tsan")

# Only a hang should reach this, however busy the machine is.
PATIENCE = 120

NOBODY = 65534
AS_NOBODY = {"user": NOBODY, "group": NOBODY, "extra_groups": []}


def run(*command, status=0, may_crash=False, **options):
    """Runs a command to its end and checks its exit status, unless `status` is None."""
    options.setdefault("timeout", PATIENCE)
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                          errors="surrogateescape", **options)
    assert status is None or done.returncode == status, (
        f"{done.args} exited with {done.returncode}:\n{done.stderr}")
    if not may_crash:
        assert_no_helper_failed(done.stderr)
    return done


def virtprof(*arguments, **options):
    return run(VIRTPROF, *arguments, **options)


def wait_until(condition, what, patience=PATIENCE):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)
    return value


def cpu_seconds(pid):
    """User and system time of a whole process, from the scheduler's own accounting."""
    return time.clock_gettime((~pid << 3) | 2)  # what clock_getcpuclockid() computes


def helpers(pid):
    """The PIDs of a virtprof's own children by their job, such as "worker" and "broker"."""
    found = {}
    for status in pathlib.Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if child := re.match(rf"(\d+) \(virtprof-(\w+)\) [^Z] {pid} ", status.read_text()):
                found[child[2]] = int(child[1])
    return found


def family(pid):
    """The PIDs of a virtprof and of all its helpers."""
    return [pid] + [member for child in helpers(pid).values() for member in family(child)]


def assert_no_helper_failed(log):
    """A worker is replaced when it crashes, and the run succeeds. Few tests mean that to happen."""
    assert not re.search(r"the agent's worker (crashed \(|exited|stopped)|Sanitizer", log), log


class Background:
    """A running process whose output is kept in files."""

    def __init__(self, command, log_stem, **options):
        self.stdout_path = log_stem.with_suffix(".out")
        self.stderr_path = log_stem.with_suffix(".err")
        options.setdefault("stdin", subprocess.DEVNULL)
        with open(self.stdout_path, "wb") as out, open(self.stderr_path, "wb") as err:
            self.process = subprocess.Popen([str(word) for word in command], stdout=out,
                                            stderr=err, start_new_session=True, **options)
        self.pid = self.process.pid

    @property
    def stdout(self):
        return self.stdout_path.read_text(errors="replace")

    @property
    def stderr(self):
        return self.stderr_path.read_text(errors="replace")

    def wait_to_say(self, text):
        def said():
            ended = self.process.poll() is not None
            found = text in self.stderr or text in self.stdout
            assert found or not ended, f"ended without saying {text!r}:\n{self.stderr}"
            return found

        wait_until(said, f"{self.process.args[0]} says {text!r}")

    def finish(self, number=None, status=0, may_crash=False):
        """Waits for the end, after sending the signal `number` if there is one."""
        if number:
            self.process.send_signal(number)
        ended_with = self.process.wait(PATIENCE)
        assert status is None or ended_with == status, f"exited with {ended_with}:\n{self.stderr}"
        if not may_crash:
            assert_no_helper_failed(self.stderr)
        return self

    def kill(self):
        """Ends it, and what it started."""
        try:
            os.killpg(self.pid, 9)
        except ProcessLookupError:
            pass
        self.process.wait()


@contextlib.contextmanager
def stopped(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


def assert_ends_at_once(background, number=signal.SIGTERM, may_crash=False):
    """By its own waits giving up. The thread that exits for it after 4.5 s is a last resort."""
    background.finish(number, status=None, may_crash=may_crash)
    assert "in order to stop" not in background.stderr
