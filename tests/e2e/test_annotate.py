"""`report --annotate`: the right times beside the right lines, and never another file."""

import os
import pathlib
import re
import shutil
import socket
import time

import pytest

from support.binaries import build_id
from support.debuginfod import serving
from support.exports import report_csv
from support.profiles import report_json
from support.programs import AGENT, run, virtprof
from support.shop import FILE, PYTHON, record
from support.streams import SECOND, Frame, Run, pb

pytestmark = pytest.mark.usefixtures("scratch")

C_SOURCE = """\
volatile int sink;

static inline __attribute__((always_inline)) void step(int value)
{
\tsink += value;
}

__attribute__((noinline)) void work(int rounds)
{
    sink = 1;
    step(rounds);
    sink = 2;
}

int main(int count, char **words)
{
    work(count);
    return 0;
}
"""

PYTHON_SOURCE = """\
import os

class Cart:
    def total(self, depth):
        price = 1
        if depth:
            return self.total(depth - 1)
        return price

    def other(self):
        pass
"""

SPINNING_SOURCE = """\
def total():
    print("ready", flush=True)
    while True:
        price = 1

total()
"""


def write(path, text):
    path = pathlib.Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def annotated(function, *options, **environment):
    done = virtprof("report", "run", "--annotate", function, *options,
                    env={**os.environ, **environment})
    return done.stdout


def figures(function, *options):
    rows = report_json("run", "--annotate", function, *options)["rows"]
    return {row["line"]: (row["text"], row["samples"], row["total_samples"]) for row in rows}


@pytest.fixture
def program(scratch, request):
    """Has 5 samples on line 10, and 3 in step(), all called from main()."""
    source = write("src/app.c", C_SOURCE)
    compiler = getattr(request, "param", ["gcc", "-g"])
    run(*compiler, "-O1", "-Wl,--build-id", "-o", path := scratch / "app", source)
    listing = run("objdump", "-dl", "--no-show-raw-insn", path).stdout

    def frame(name, line, instruction=""):
        address = re.search(rf"app\.c:{line}\b.*\n(?:.*\n)*? +(\w+):\t{instruction}", listing)[1]
        return Frame(name, str(path), int(address, 16) + bool(instruction),
                     build_id=bytes.fromhex(build_id(path)))

    main = frame("main", 17, r"(?:call|bl)")
    Run().add([main, frame("work", 10)], 5).add([main, frame("work", 5)], 3).write("run")
    return path


def python_run(path, name="Cart.total"):
    """From a guest that claims to be this machine."""
    def at(line):
        return Frame(name, str(path), 0, kind=pb.MODULE_KIND_JIT, frame_kind=pb.FRAME_KIND_PYTHON,
                     file=str(path), line=line)

    recording = Run(socket.gethostname(), start=time.time_ns() + 200 * SECOND)
    recording.add([at(7), at(7), at(5)], 4).add([at(8)], 1).write("run")


def test_each_line_has_its_self_and_total_time(program):
    assert figures("work") == {
        8: ("__attribute__((noinline)) void work(int rounds)", 0, 0), 9: ("{", 0, 0),
        10: ("    sink = 1;", 5, 5), 11: ("    step(rounds);", 0, 3), 12: ("    sink = 2;", 0, 0),
        13: ("}", 0, 0)}
    assert figures("step")[5] == ("    sink += value;", 3, 3)
    assert figures("work", "--no-inline")[11] == ("    step(rounds);", 3, 3)
    assert figures("main")[17] == ("    work(count);", 0, 8)
    text = run(AGENT, "report", "run", "--annotate", "work").stdout
    assert re.search(r"62.5% +62.5% +5.00 ms +5.00 ms +10 +sink = 1;", text)
    assert "Warning" not in text
    assert report_csv("run", "--annotate", "work")[2]["text"] == "    sink = 1;"


def test_instructions_are_objdumps_and_a_call_has_its_callees_time(program):
    rows = report_json("run", "--annotate", "work", "--asm")["rows"]
    printed = run("objdump", "--no-show-raw-insn", "--disassemble=work", program).stdout
    listed = re.findall(r"^ +(\w+):\t(.*)", printed, re.M)
    assert [(row["address"], row["text"].split()) for row in rows] \
        == [(int(address, 16), text.split()) for address, text in listed]
    assert {row["line"]: row["samples"] for row in rows if row["samples"]} == {10: 5, 5: 3}
    [call] = [row for row in report_json("run", "--annotate", "main", "--asm")["rows"]
              if row["total_samples"]]
    assert "<work>" in call["text"] and (call["samples"], call["total_samples"]) == (0, 8)
    assert "install binutils" in annotated("work", "--asm", OBJDUMP="/none")


def test_a_stripped_file_has_instructions_and_another_build_has_none(program):
    run("strip", program)
    rows = report_json("run", "--annotate", "work", "--asm")["rows"]
    assert sum(row["samples"] for row in rows if row["text"]) == 8
    run("cc", "-O0", "-Wl,--build-id", "-o", program, "src/app.c")
    assert "lacks that build" in annotated("work", "--asm")


def test_a_moved_source_is_found_in_the_given_folder(program):
    shutil.move("src", write("checkout/other/app.c", "wrong\n").parents[1])
    assert figures("work") == {10: (None, 5, 5), 11: (None, 0, 3)}
    assert "cannot find" in annotated("work")
    assert figures("work", "--source-dir", "checkout")[10] == ("    sink = 1;", 5, 5)
    os.rename("checkout/src", "checkout/renamed")
    assert "cannot tell whether" in annotated("work", "--source-dir", "checkout")


def test_debuginfod_gives_the_source_and_the_code(program, scratch):
    served = pathlib.Path("served/buildid", build_id(program))
    write(f"{served}/source/{scratch}/src/app.c", C_SOURCE)
    run("objcopy", "--only-keep-debug", program, served / "debuginfo")
    shutil.move(program, served / "executable")
    write("src/app.c", "\n" * 40)
    with serving("served") as environment:
        text = annotated("work", "--asm", **environment, VIRTPROF_DEBUGINFOD="all")
    assert "sink = 1;" in text and re.search(r"\bret\b", text) and "Warning" not in text


@pytest.mark.parametrize("text, keeps_time, words", [
    (C_SOURCE.replace("= 1", "= 9"), False, "newer than the build"),
    (C_SOURCE[:60], True, "line 10 has samples, but no code"),
    ("#include <stdio.h>\n" + C_SOURCE, True, "work was at line 8")])
def test_changed_source_is_flagged(program, text, keeps_time, words):
    changed = program.stat().st_mtime_ns + (-SECOND if keeps_time else 1)
    os.utime(write("src/app.c", text), ns=(changed, changed))
    assert words in annotated("work")
    assert report_json("run", "--annotate", "work")["rows"][0]["source_changed"] is True


@pytest.mark.parametrize("program", [["clang", "-gdwarf-5"], ["clang", "-gdwarf-5", "-gdwarf64"]],
                         indirect=True)
def test_a_checksum_outweighs_the_time_of_a_file(program):
    os.utime("src/app.c", (time.time() + 100,) * 2)
    assert "sink = 1;" in annotated("work") and "Warning" not in annotated("work")
    os.utime(write("src/app.c", C_SOURCE.replace("= 1", "= 9")), (1, 1))
    assert "checksum" in annotated("work")


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_runtimes_function_is_shown_whole_and_recursion_counts_once(line_end):
    python_run(write("cart.py", PYTHON_SOURCE.replace("\n", line_end)))
    assert figures("total") == {
        4: ("    def total(self, depth):", 0, 0), 5: ("        price = 1", 4, 4),
        6: ("        if depth:", 0, 0), 7: ("            return self.total(depth - 1)", 0, 4),
        8: ("        return price", 1, 1)}
    assert "Warning" not in annotated("Cart.total")
    os.utime("cart.py", (time.time() + 150,) * 2)
    assert "newer than the profiled process" in annotated("Cart.total")


def test_a_guests_source_takes_a_folder_or_must_be_in_this_one(tmp_path):
    outside = write(tmp_path / "shop/cart.py", PYTHON_SOURCE)
    os.symlink(outside, "link.py")
    for path in "link.py", os.path.relpath(outside), outside:
        python_run(path)
        assert "price" not in (text := annotated("total")) and "from elsewhere" in text
    assert "price = 1" in annotated("total", "--source-dir", tmp_path)
    python_run(write("cart.py", PYTHON_SOURCE))
    assert "price = 1" in annotated("total")
    assert "price" not in annotated("total", HOME=os.getcwd())


@pytest.mark.root
def test_only_the_file_that_record_wrote_here_leads_to_source_anywhere(me, start, tmp_path):
    def shows(*files):
        return "price = 1" in virtprof("report", *files, "--annotate=total").stdout

    script = write(tmp_path / "cart.py", SPINNING_SOURCE)
    (target := start(PYTHON.program, script)).wait_to_say("ready")
    record(me, target)
    os.rename(FILE, "run")
    assert shows("run")
    shutil.copy2("run", "copy")
    assert os.listxattr("copy") and not shows("copy") and not shows("run", "copy")
    python_run(script)
    assert os.listxattr("run") and not shows("run")


@pytest.mark.parametrize("name", ["secret", "secret.txt", "link.py", "pipe.py", "/dev/zero",
                                  "/proc/self/environ"])
def test_what_is_no_source_file_is_never_shown(name, scratch):
    write("secret", PYTHON_SOURCE)
    os.symlink(write("secret.txt", PYTHON_SOURCE), "link.py")
    os.mkfifo("pipe.py")
    python_run(scratch / name)
    for options in [], ["--source-dir", "."]:
        assert {text for text, _, _ in figures("total", *options).values()} == {None}


@pytest.mark.parametrize("name", ["work", "<module>"])
def test_a_source_file_without_the_function_is_not_shown(name):
    python_run(write("settings.py", PYTHON_SOURCE), name=name)
    assert "will not show" in annotated(name) and "price" not in annotated(name)


def test_no_path_leads_out_of_the_given_folder(tmp_path):
    outside = write(tmp_path / "cart.py", PYTHON_SOURCE)
    write(tmp_path / "src/readme", "").with_name("link.py").symlink_to(outside)
    for path in "../cart.py", "link.py":
        python_run(path)
        assert "price" not in annotated("total", "--source-dir", tmp_path / "src")


def test_source_cannot_drive_the_terminal_and_a_long_function_is_shortened():
    python_run(write("cart.py", PYTHON_SOURCE.replace("= 1", "= '\x1b[2J'").replace(
        "return price\n", "return price\n" + "        more()\n" * 100)))
    assert r"\x1b[2J" in annotated("total") and "\x1b" not in annotated("total")
    assert annotated("total").count("more()") == 4
    assert annotated("total", "--limit=all").count("more()") == 100


@pytest.mark.parametrize("arguments, status, words", [
    (["--annotate=nothing"], 1, "no stack has a function"), (["--asm"], 2, "needs --annotate"),
    (["--annotate=f", "--tree"], 2, "cannot be combined"),
    (["--annotate=f", "--format=folded"], 2, "does not apply"),
    (["--annotate=f", "--source-dir=none"], 1, "cannot look for sources"),
    (["--annotate=f"], 0, "no source lines")])
def test_a_mistake_or_a_lack_is_named(arguments, status, words):
    Run().add("f").write("run")
    assert words in virtprof("report", "run", *arguments, status=status).stderr
