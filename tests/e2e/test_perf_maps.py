"""Code made at run time is named from a perf map or a jitdump file, which are not to be trusted."""

import os
import pathlib
import re
import shutil
import subprocess

import pytest

from support.profiles import report_json, report_stacks, share_in, whole_share
from support.programs import AS_NOBODY, NOBODY, VIRTPROF, run, wait_until
from support.stack_cases import ONE_PHASE, assert_calls, build, needs
from support.streams import read_messages
from support.watching import Watch, let_run
from support.workloads import SOURCES, workload

pytestmark = pytest.mark.usefixtures("scratch")

UNNAMED = "outer middle ?jit?+0x*"


@pytest.fixture
def start_jit(start):
    """Like `start`; the result has the path of its map, which is removed after the test."""
    maps = []

    def start_one(*command, **options):
        jit = start(*command, stdin=subprocess.PIPE, **options)
        jit.map = pathlib.Path(f"/tmp/perf-{jit.pid}.map")
        maps.append(jit.map)
        return jit

    yield start_one
    for path in maps:
        path.unlink(missing_ok=True)


def jit_program():
    return shutil.copy(build("jit.c"), ".")


def go_on(jit, name):
    let_run(jit.pid)
    jit.process.stdin.write(b"\n")
    jit.process.stdin.flush()
    jit.wait_to_say(name)


def unnamed_jit(start_jit, **options):
    """A JIT that has written no map, and a line that would name its function."""
    jit = start_jit(jit_program(), "-", **options)
    jit.wait_to_say("-")
    return jit, jit.stdout.split()[0] + " 40 {}\n"


def test_names_are_found_as_the_map_grows(start, start_jit):
    jit = start_jit(jit_program(), "first", "bare_second", "third")
    jit.wait_to_say("first")
    watch = Watch(start, jit.pid)
    go_on(jit, "second")
    go_on(jit, "third")
    stacks = watch.stacks()
    for name in ("first", "bare_second", "third"):
        assert_calls(stacks, f"main outer middle {name}", of_all=ONE_PHASE)


def test_code_that_replaces_other_code_has_its_own_name(start, start_jit):
    jit = start_jit(jit_program(), "first", "overwritten")
    jit.wait_to_say("first")
    watch = Watch(start, jit.pid)
    let_run(jit.pid, 0.5)  # the time between two readings of the map has neither name
    go_on(jit, "overwritten")
    let_run(jit.pid, 0.5)
    stacks = watch.stacks()
    assert_calls(stacks, "middle first", of_all=ONE_PHASE)
    assert_calls(stacks, "middle overwritten", of_all=ONE_PHASE)


@pytest.mark.parametrize("memory", ["data", "a file", "a deleted file"])
def test_code_is_named_when_it_lies_in(start, start_jit, memory):
    jit = start_jit(jit_program(), "elsewhere", env={"JIT_MEMORY": memory})
    jit.wait_to_say("elsewhere")
    if "deleted" in memory:
        os.unlink(memory)
    assert_calls(Watch(start, jit.pid).stacks(), "main outer middle elsewhere")


def test_a_jitdump_gives_names_by_time_with_lines_and_callers(start, start_jit):
    jit = start_jit(jit_program(), "first", "overwritten", env={"JIT_DUMP": "1"})
    jit.wait_to_say("first")
    watch = Watch(start, jit.pid)
    go_on(jit, "overwritten")
    stacks = watch.stacks()
    assert not [stack for stack in stacks if stack[-1].startswith("[jit]")]
    for name in "first", "overwritten":
        assert_calls(stacks, f"main outer middle {name}", of_all=ONE_PHASE)
        assert place_of(name, jit.pid) == ("jit", "made.src", 7)


def test_a_damaged_and_huge_map_keeps_its_good_lines(start, start_jit):
    jit, line = unnamed_jit(start_jit)
    with open(jit.map, "wb") as file:
        file.seek(20 << 30)
        file.write(bytes(range(256)) * 100 + b"\n1 2\nzz 1 x\n" + b"f" * 1000000 + b"\n")
        file.write(b"ffffffffffffffff ffffffffffffffff wraps\n" + line.format("good").encode())
        file.write(line.format("unfinished").encode().rstrip())
    assert_calls(Watch(start, jit.pid).stacks(), "middle good")


def test_an_earlier_processs_map_is_not_believed(start, start_jit):
    jit, line = unnamed_jit(start_jit)
    jit.map.write_text(line.format("stale"))
    os.utime(jit.map, (0, 0))
    assert_calls(Watch(start, jit.pid).stacks(), UNNAMED)


@pytest.mark.root
@pytest.mark.parametrize("trap", ["FIFO", "symbolic link", "hard link", "another user's"])
def test_a_map_is_not_read_if_it_is_a(start, start_jit, scratch, trap):
    jit, line = unnamed_jit(start_jit, **AS_NOBODY)
    secret = scratch / "secret"
    secret.write_text(line.format("secret"))
    # A hard link is a file like any other, which the process's owner must be able to read.
    secret.chmod(0o600 if trap == "hard link" else 0o644)
    if trap == "FIFO":
        os.mkfifo(jit.map)
        os.chown(jit.map, NOBODY, NOBODY)
    elif trap == "symbolic link":
        jit.map.symlink_to(secret)
    elif trap == "hard link":
        os.link(secret, jit.map)
    else:
        jit.map.write_text(line.format("planted"))
        os.chown(jit.map, 12345, 12345)
    assert_calls(Watch(start, jit.pid).stacks(), UNNAMED)


@pytest.mark.root
def test_a_containers_map_is_in_its_own_tmp_under_its_own_pid(start):
    parent = start("unshare", "--mount", "--pid", "--fork", "sh", "-ec",
                   f"mount -t tmpfs none /tmp; exec {jit_program()} contained",
                   stdin=subprocess.PIPE)
    parent.wait_to_say("contained")
    pid = int(pathlib.Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text())
    assert_calls(Watch(start, pid).stacks(), "middle contained")


@pytest.mark.root
def test_a_map_outside_its_root_is_not_that_of_a_process_with_other_pids(start):
    shutil.copy(build("jit.c", "-static"), "jit")
    parent = start("unshare", "--mount", "sh", "-ec",
                   "mount -t tmpfs none /tmp; exec unshare --pid --fork --root=. /jit -",
                   stdin=subprocess.PIPE)
    parent.wait_to_say("-")
    pid = int(pathlib.Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text())
    run("nsenter", "--mount", "--target", pid, "sh", "-c",
        f"echo {parent.stdout.split()[0]} 40 another > /tmp/perf-1.map")
    assert_calls(Watch(start, pid).stacks(), UNNAMED)


def place_of(function, pid):
    rows = report_json(f"{pid}.vprof", "--by", "line")["rows"]
    row = next(row for row in rows if function in row["function"])
    return row["kind"], row["file"], row["line"]


@needs("node")
@pytest.mark.parametrize("options", ["--perf-basic-prof --interpreted-frames-native-stack",
                                     "--perf-prof --perf-prof-unwinding-info"])
def test_node_js_is_read_as_it_is_without(start, start_jit, options):
    node = start_jit("node", *options.split(), "--no-turbo-inlining", SOURCES / "busy.js")
    node.wait_to_say("warm")
    assert_calls(Watch(start, node.pid).stacks(), "outer leaf", least=0.95)
    assert place_of("leaf", node.pid)[:2] == ("javascript", str(SOURCES / "busy.js"))


@needs("node")
def test_the_data_in_nodes_names_stays_out_of_recordings(start, start_jit):
    node = start_jit("node", "--perf-basic-prof", SOURCES / "secretive.js", "hunter2")
    node.wait_to_say("warm")
    assert node.map.read_text().count("hunter2") >= 3
    watch = Watch(start, node.pid)
    let_run(node.pid, 0.3)
    watch.stacks()
    assert share_in(report_stacks(f"{node.pid}.vprof", "--native"), "[regular expression]")
    assert place_of("inline", node.pid)[1] == "data:text/javascript"
    assert place_of("loaded", node.pid)[1] == os.path.abspath("loaded.mjs")
    assert "hunter2" not in str(read_messages(f"{node.pid}.vprof"))

    # The same map, of a process that only that can name.
    jit, line = unnamed_jit(start_jit)
    entry = r"(?m)^\w+ \w+ ((?:JS:.*(?:inline|loaded) |RegExp.*\n).*)"
    for name in re.findall(entry, node.map.read_text())[-3:]:
        jit.map.write_text(line.format(name))
        assert not share_in(Watch(start, jit.pid).stacks(), "[jit]")
        assert "hunter2" not in str(read_messages(f"{jit.pid}.vprof"))


@needs("jcmd")
def test_java_with_a_map_is_read_as_it_is_without(start, start_jit):
    run("javac", "-d", ".", SOURCES / "Busy.java")
    java = start_jit("java", "-XX:+PreserveFramePointer", "-XX:-Inline", "Busy")
    java.wait_to_say("warm")
    run("jcmd", java.pid, "Compiler.perfmap")
    assert_calls(Watch(start, java.pid).stacks(), "Busy.main ... Busy.leaf", least=0.95)


def newer_python():
    """Its real path. What is on the PATH may be a version manager's stand-in, with none behind."""
    for name in filter(shutil.which, (f"python3.{minor}" for minor in range(12, 20))):
        done = run(name, "-X", "perf", "-c", "import sys; print(sys.executable)", status=None,
                   env={**os.environ, "PYENV_VERSION": name.removeprefix("python")})
        if done.returncode == 0:
            return done.stdout.strip()
    return None


@pytest.mark.skipif(not newer_python(), reason="needs Python 3.12 or later")
def test_python_is_named_from_its_map_where_its_frames_cannot_be_captured(start, start_jit):
    script = "def leaf(): sum(range(99999))\ndef outer():\n while True: leaf()\nouter()"
    python = start_jit(newer_python(), "-X", "perf", "-c", script)
    without_bpf = workload("refuse.c"), "bpf", VIRTPROF
    wait_until(lambda: python.map.exists() and "py::leaf" in python.map.read_text(), "leaf runs")
    if os.geteuid() == 0:
        assert_calls(Watch(start, python.pid).stacks(), "<module> outer leaf")
    stacks = Watch(start, python.pid, without_bpf).stacks()
    assert_calls(stacks, "py::<module>:<string> ... py::outer:<string> ... py::leaf:<string>")
    assert share_in(stacks, "py::outer:<string>") >= 0.99 and whole_share(stacks) >= 0.99
    assert place_of("py::leaf", python.pid) == ("python", "<string>", None)
