"""Call trees, and how text meets a terminal."""

import re
import unicodedata

import pytest

from support.exports import report_on_terminal
from support.profiles import report_json
from support.programs import VIRTPROF, run, virtprof
from support.streams import STOLEN, Run

pytestmark = pytest.mark.usefixtures("scratch")

COLOR = re.compile("\x1b\\[[0-9;]*m")


@pytest.fixture
def calls(scratch):
    recording = Run().add("main;serve;parse;alloc", 40).add("main;serve;parse", 10)
    recording.add("main;serve;reply;alloc;grow", 30).add("main;serve;reply;alloc;grow;alloc", 5)
    return recording.add("[truncated];alloc", 15).write("a.vprof")


def branches(*arguments):
    return [(row["depth"], row["function"], row["total_samples"])
            for row in report_json(*arguments)["rows"]]


def test_the_tree_indents_only_where_it_forks(calls):
    table = virtprof("report", calls, "--tree").stdout.split("\n\n")[-1]
    assert table == """\
   Total    Self  CPU time  Function       Module
  100.0%    0.0%    100 ms  app (100)
   85.0%    0.0%   85.0 ms  |-main         app
   85.0%    0.0%   85.0 ms  | serve        app
   50.0%   10.0%   50.0 ms  | |-parse      app
   40.0%   40.0%   40.0 ms  | | alloc      app
   35.0%    0.0%   35.0 ms  | `-reply      app
   35.0%    0.0%   35.0 ms  |   alloc      app
   35.0%   30.0%   35.0 ms  |   grow       app
    5.0%    5.0%   5.00 ms  |   alloc      app
   15.0%    0.0%   15.0 ms  `-[truncated]
   15.0%   15.0%   15.0 ms    alloc        app
"""


def test_a_limit_keeps_the_largest_branches(calls):
    assert branches(calls, "--tree", "-n", "4") == [
        (0, "app (100)", 100), (1, "main", 85), (2, "serve", 85), (3, "parse", 50)]
    assert "and 7 smaller" in virtprof("report", calls, "--tree", "-n", "4").stdout


def test_callers_and_callees_count_each_sample_once(calls):
    assert [row for row in branches(calls, "--callers", "alloc") if row[0] < 2] == [
        (0, "alloc", 90), (1, "parse", 40), (1, "reply", 30), (1, "[truncated]", 15),
        (1, "grow", 5)]
    assert branches(calls, "--callees", "alloc") == [
        (0, "alloc", 90), (1, "grow", 35), (2, "alloc", 5)]
    assert "matches 'aloc'" in virtprof("report", calls, "--callers", "aloc", status=1).stderr


def test_the_deepest_stack_has_every_view():
    Run().add([f"f{depth % 50}" for depth in range(8192)]).write("a.vprof")
    assert branches("a.vprof", "--tree")[-1][0] == 8192
    assert branches("a.vprof", "--callees", "f1")[-1][0] == 8190
    assert branches("a.vprof", "--callers", "f1")[1] == (1, "f0", 1)


def recorded(path, counts, **options):
    recording = Run()
    for function, count in counts.items():
        recording.add(["main", function], count, **options)
    return recording.write(path)


@pytest.mark.parametrize("columns", [50, 80, 132])
@pytest.mark.parametrize("view", ["", "--tree", "--by=thread", "--by=guest", "--base=a.vprof"])
def test_text_fits_the_terminal(columns, view):
    recording = Run("a-guest-with-a-long-name" * 3, sees_stolen=True)
    for name in "std::map<std::vector<" + "int, " * 40 + "int>>::find(int)", "漢字" * 60:
        recording.add(["main", "lib" * 30 + "!" + name], 90).add([name], 70, kind=STOLEN)
    shown = report_on_terminal(recording.write("a.vprof"), *view.split(), columns=columns)
    for line in COLOR.sub("", shown).splitlines():
        assert sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line) <= columns, line


@pytest.mark.parametrize("name, width", [("e\u0301" * 5, 5), ("\u26a1" * 5, 10), ("\uff76" * 5, 5)])
def test_columns_line_up_after_any_characters_in_any_locale(name, width):
    path = Run().add(["one!" + name], 60).add(["two!" + "x" * width], 40).write("a.vprof")
    shown = COLOR.sub("", report_on_terminal(path, columns=120, LANG="C"))
    rows = [line for line in shown.replace(name, "x" * width).splitlines() if "x" * width in line]
    assert rows[0].index("one") == rows[1].index("two") and "\u2588" in rows[0]


def test_a_long_name_loses_its_arguments_before_its_end():
    recording = Run().add(["std::map<std::vector<" + "int, " * 40 + "int>>::find(int)"])
    shown = report_on_terminal(recording.add(["deep::" * 30 + "insert"]).write("a.vprof"),
                               columns=88)
    assert "std::map<std::vector<...>>::find(int)" in shown
    assert re.search(r"deep::\S*\.\.\.\S*::insert", shown)


def test_colour_is_only_for_terminals_that_want_it(calls):
    assert COLOR.search(report_on_terminal(calls))
    assert "\x1b" not in report_on_terminal(calls, NO_COLOR="1")
    assert "\x1b" not in report_on_terminal(calls, TERM="dumb")
    assert "\x1b" not in virtprof("report", calls).stdout
    assert "-o FILE" in report_on_terminal(calls, "--format=pprof", status=2)


@pytest.mark.parametrize("form", ["text -n all", "json", "csv", "folded", "perf-script"])
def test_a_reader_that_leaves_early_is_no_failure(form):
    recorded("a.vprof", {f"{'function' * 20}{number}": 1 for number in range(1000)})
    done = run("bash", "-o", "pipefail", "-c", f'"$0" report a.vprof --format {form} | head -1',
               VIRTPROF)
    assert done.stdout.count("\n") == 1 and not done.stderr
