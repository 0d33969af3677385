"""The page shows the figures that `report` prints, in the same order, for generated profiles."""

import datetime
import pathlib
import random
import re
import urllib.parse

import pytest
from selenium.webdriver.support.select import Select

from support.profiles import report_json
from support.programs import VIRTPROF, virtprof
from support.streams import BLOCKED, MILLISECOND, RUNNABLE, SECOND, START, STOLEN, USED, Run
from support.web import Web

pytestmark = pytest.mark.usefixtures("scratch")

SECONDS = 8
FUNCTIONS = ["parse", "render", "walk", "libc.so.6!memcpy", "libz.so.1!deflate", "Zone", "hash"]
SYSTEM_CALLS = ["libc.so.6!clock_nanosleep;do_nanosleep_[k]", "libc.so.6!read;vfs_read_[k]"]
THREADS = [{"process": "app", "pid": 100}, {"process": "app", "pid": 100, "tid": 101},
           {"process": "cron", "pid": 7}]
VIEWS = {"on-cpu": ({}, []), "off-cpu": ({"off-cpu": 1}, ["--off-cpu"])}
WALL = {"wall": 1}, ["--wall"]
EACH_VIEW = pytest.mark.parametrize("keys, view", VIEWS.values(), ids=VIEWS)


def random_stack(chance, kind):
    """Some recur, some are truncated, and some have no frames or none outside the kernel."""
    frames = chance.choices(FUNCTIONS, range(len(FUNCTIONS), 0, -1), k=chance.randrange(4))
    frames = [chance.choice(["main"] * 5 + ["[truncated]"]), *frames]
    frames = chance.choice([frames] * 12 + [[], ["kthread_[k]"]])
    if kind in (BLOCKED, RUNNABLE) and frames:
        frames += [chance.choice(SYSTEM_CALLS)] * (kind == BLOCKED) + ["__schedule_[k]"]
    return ";".join(frames)


def add_random_samples(chance, run, kind, cpu):
    stack = random_stack(chance, kind)
    place = {"kind": kind, "cpu": cpu, "at": chance.randrange(1, 999) * MILLISECOND,
             **chance.choice(THREADS)}
    if kind in (USED, STOLEN):
        run.add(stack, chance.choice([1, 1, 2, 40]), **place)
    else:
        for _ in range(chance.choice([1, 1, 12])):
            run.add(stack, weight=int(chance.lognormvariate(14, 1.2)), **place)


def generate(path, seed):
    """Three guests. web-1 has stolen samples, web-2 only a steal clock, and db-1 neither."""
    chance = random.Random(seed)
    runs = [Run("web-1", labels={"role": "web"}, sees_stolen=True, off_cpu=True),
            Run("web-2", labels={"role": "web"}, off_cpu=True, period=4 * MILLISECOND),
            Run("db-1", off_cpu=True, window_samples=16)]
    for run in runs:
        kinds = [USED] * 3 + [STOLEN] * run.sampling.sees_stolen + [BLOCKED, BLOCKED, RUNNABLE]
        for _ in range(SECONDS):
            for cpu in range(40):
                add_random_samples(chance, run, chance.choice(kinds), cpu)
            if run.machine.hostname != "db-1":
                run.batch.guest_clocks.busy_ns.append(chance.randrange(SECOND // 2))
                run.batch.guest_clocks.steal_ns.append(chance.randrange(SECOND // 4))
            run.close_batch()
    pathlib.Path(path).write_bytes(b"".join(run.to_bytes() for run in runs))
    return path


def time_text(seconds):
    return datetime.datetime.fromtimestamp(START / SECOND + seconds, datetime.timezone.utc) \
        .isoformat().replace("+00:00", "Z")


def time_range(first, last, side=""):
    """As the keys of the page's address, and as options of `report`."""
    start, end = (round(START // MILLISECOND + 1000 * seconds) for seconds in (first, last))
    option = f"--{side}-" if side else "--"
    return ({f"{side}.range" if side else "range": f"{start}-{end}"},
            [f"{option}since", time_text(first), f"{option}until", time_text(last)])


SELECTIONS = [
    ({}, []),
    time_range(2, 5),
    time_range(0.5, 1.75),
    ({"lane": "web-1"}, ["--guest", "web-1"]),
    ({"lane": "db-1"}, ["--guest", "db-1"]),
    ({"lane": "web-2*cron.7", **time_range(3, 7)[0]},
     ["--guest", "web-2", "--pid", 7, *time_range(3, 7)[1]]),
]


def write_html(*arguments):
    virtprof("report", *arguments, "--format", "html", "-o", "it.html")
    return pathlib.Path("it.html").resolve().as_uri()


def visit(page, url, *keys):
    merged = {key: value for some in keys for key, value in some.items()}
    page.open(f"{url}#{urllib.parse.urlencode(merged)}").wait_for(".hotspots td")


def report_text(*arguments):
    return virtprof("report", *arguments, "--limit", "all").stdout


def last_table(text):
    """The cells of each line, the headings first."""
    lines = text.rstrip().split("\n\n")[-1].splitlines()
    return [re.split(r"\s{2,}", line.strip()) for line in lines if line.startswith(" ")]


def assert_same_table(page, *arguments):
    text = report_text(*arguments, "--by", "function")
    headings, *lines = last_table(text)
    printed = [dict(zip(headings, line)) for line in lines]
    shown = page.all_rows("hotspots")
    assert len(printed) > 3
    for row in printed:
        row["Used"] = row.pop("CPU time", row.get("Used", "-"))
    for key in "Function Module Self Total Used Stolen Blocked Runnable".split():
        assert ([row.get(key, "-").replace("–", "-") for row in shown]
                == [row.get(key, "-") for row in printed]), (key, arguments)
    if "--wall" not in arguments:
        assert_same_header(page, text)


def assert_same_header(page, text):
    def printed(pattern):
        found = re.search(pattern, text, re.MULTILINE)
        return found and found[1]

    stats = dict(zip(page.texts(".stat dt"), page.texts(".stat dd")))
    assert stats["Samples"] == printed(r"^Samples +([\d,]*\d)")
    assert stats.get("Cut short") == printed(r"^Stacks +(\S+%)")
    if printed(r"(blocked), and"):
        assert stats["Blocked"] == printed(r": (\S+ \S+) blocked")
        assert stats["Runnable"] == printed(r"and (\S+ \S+) runnable")
    else:
        assert stats["CPU used"] == printed(r": (\S+ \S+) of CPU time")
        assert stats["Stolen"].split()[0] == printed(r"^Stolen .*?(\S+%|none|unknown)")


def assert_same_changes(page, *arguments):
    """Returns how many are noise, and how many are not."""
    arguments += ("--compare", "shares")
    shown = page.all_rows("hotspots")
    rows = report_json(*arguments, "--by", "function")["rows"]
    assert ([(row["Function"], row["Module"], "noise" in row["Self"]) for row in shown]
            == [(row["function"], row["module"], row["noise"]) for row in rows]), arguments

    by_name = {(row["Function"], row["Module"]): row for row in shown}
    by_self_time = report_text(*arguments, "--by", "function").partition("\nBy total time")[0]
    for line in last_table(by_self_time)[1:]:
        change, base, current = [cell for cell in line if cell != "noise"][:3]
        row = by_name[line[-2], line[-1]]
        assert row["Self"].strip("▲▼ noise").replace("−", "-") == change
        assert (row["Base"], row["Current"]) == (base, current)
    return [sum(row["noise"] == is_noise for row in rows) for is_noise in (True, False)]


@pytest.mark.parametrize("keys, view", [*VIEWS.values(), WALL], ids=[*VIEWS, "wall"])
def test_the_table_and_the_totals_of_each_range_guest_and_process(page, keys, view):
    url = write_html(generate("a.vprof", 1))
    for selected, options in SELECTIONS:
        visit(page, url, keys, selected)
        assert_same_table(page, "a.vprof", *view, *options)


@EACH_VIEW
@pytest.mark.parametrize("is_stored", [False, True], ids=["recording", "store"])
def test_a_servers_filters_and_zoomed_ranges(page, start, is_stored, keys, view):
    source = [generate("a.vprof", 3)]
    if is_stored:
        virtprof("import", *source, "--store", "store")
        source = ["--store", "store"]
    web = Web(start(VIRTPROF, "serve", *source, "--web", 0))
    page.open(web.link).wait_for(".hotspots td")
    for filters in ({"name": "cron"}, {"label": "role=web"}, {"guest": "web-2", "name": "app"},
                    {"since": time_text(2.5), "until": time_text(6.25)}):
        visit(page, f"{web.url}/", keys, filters)
        options = [part for key, value in filters.items() for part in (f"--{key}", value)]
        assert_same_table(page, *source, *view, *options)


@EACH_VIEW
def test_callers_and_callees(page, keys, view):
    url = write_html(generate("a.vprof", 4))
    selected, options = time_range(1, 6)
    options += ["--guest", "web-1", "--pid", 100]
    for function in "parse", "main", "memcpy", "__schedule" if view else "kthread":
        visit(page, url, keys, selected, {"lane": "web-1*app.100", "search": function})
        page.click(".hotspots td", function)
        for table in "callers", "callees":
            arguments = ["a.vprof", *view, *options, f"--{table}", function]
            rows = report_json(*arguments)["rows"]
            lines = last_table(report_text(*arguments))[1:]
            assert ([(row[table.title()], row["Total"]) for row in page.all_rows(table)]
                    == [(row["function"], line[0]) for row, line in zip(rows, lines)
                        if row["depth"] == 1]), arguments


@EACH_VIEW
def test_the_flame_graph_is_the_call_tree(page, keys, view):
    visit(page, write_html(generate("a.vprof", 5)), keys, {"lane": "web-1*app.100"})
    arguments = ["a.vprof", *view, "--guest", "web-1", "--pid", 100, "--tree"]
    branches = list(zip(report_json(*arguments)["rows"], last_table(report_text(*arguments))[1:]))
    for depth in 1, 2:
        # Stolen and runnable time have a frame of their own there, and a column here.
        shown = {(name, *figures) for name, figures in page.frames(depth + 1)
                 if name not in ("[stolen]", "[runnable]")}
        printed = {(row["function"], line[0], f"{row['total_samples']:,}"): row["total_share"]
                   for row, line in branches if row["depth"] == depth}
        assert {key for key, share in printed.items() if share > 0.002} <= shown <= set(printed)


def assert_same_gains(page, *arguments):
    """By `report`'s default measure. Returns how many are noise, and how many are not."""
    shown = page.all_rows("hotspots")
    report = report_json(*arguments, "--by", "function")
    assert ([(row["Function"], "noise" in row["Self"], "noise" in row["Total"]) for row in shown]
            == [(row["function"], row["gain_is_noise"], row["total_gain_is_noise"])
                for row in report["rows"]]), arguments
    for row, printed in zip(shown, report["rows"]):
        for key, name in ("Base", "base_value"), ("Current", "value"):
            number, _, unit = row[key].partition(" ")
            value = float(number) * {"": 1, "s": 1, "ms": 1e-3}[unit]
            assert value == pytest.approx(printed[name], rel=0.005 if unit else 0, abs=0.00051)
    return [sum(row["gain_is_noise"] == is_noise for row in report["rows"])
            for is_noise in (True, False)]


@EACH_VIEW
def test_comparisons_of_recordings_guests_and_ranges(page, keys, view):
    url = write_html(generate("a.vprof", 6), "--base", generate("b.vprof", 7))
    files, counts = {"view": "compare", "base.source": "base"}, []
    for selected, options in (
            (files, ["--base", "b.vprof"]),
            ({**files, "lane": "web-1", "base.lane": "web-1"},
             ["--base", "b.vprof", "--guest", "web-1"]),
            ({"view": "compare", **time_range(4, 8)[0], **time_range(1, 4, "base")[0]},
             time_range(4, 8)[1] + time_range(1, 4, "base")[1])):
        visit(page, url, keys, selected)
        assert_same_gains(page, "a.vprof", *view, *options)
        Select(page.wait_for("[aria-label='What to compare']")).select_by_value("shares")
        counts.append(assert_same_changes(page, "a.vprof", *view, *options))
    assert all(map(any, zip(*counts))), "there should be both noise and real changes"


def test_repeats_of_a_command_are_compared_in_time_and_with_their_spread(page, start):
    """`erratic` grew by far more than sampling explains, but its runs differ by as much."""
    for path, steady, erratic in (("b.vprof", 500, [100, 1500, 200]),
                                  ("a.vprof", 1500, [2500, 200, 1200])):
        runs = [Run(start=START + 10 * number * SECOND).add("main;steady", steady + number)
                .add("main;erratic", count) for number, count in enumerate(erratic)]
        for run in runs:
            run.batch.is_last = run.batch.ends_command = True
        pathlib.Path(path).write_bytes(b"".join(run.to_bytes() for run in runs))
    web = Web(start(VIRTPROF, "serve", "a.vprof", "b.vprof", "--web", 0))
    for url, keys in ((write_html("a.vprof", "--base", "b.vprof"), {}),
                      (web.link, {"view": "compare", "source": 1, "base.source": 2})):
        visit(page, url, keys)
        assert assert_same_gains(page, "a.vprof", "--base", "b.vprof") == [2, 1]
        page.wait_for(".headline", "includes the spread between runs")


def test_a_server_compares_two_builds_by_the_names_that_the_report_gives(page, start):
    for path, clone, library, count in ("b.vprof", 0, "1.2", 100), ("a.vprof", 3, "1.3", 400):
        Run().add(f"main;parse.isra.{clone}", count).add(f"main;libz.so.{library}!deflate", 200) \
            .write(path)
    web = Web(start(VIRTPROF, "serve", "a.vprof", "b.vprof", "--web", 0))
    visit(page, web.link, {"view": "compare", "source": 1, "base.source": 2})
    assert assert_same_gains(page, "a.vprof", "--base", "b.vprof") == [2, 1]


def test_a_wait_belongs_to_the_function_that_entered_the_kernel(page):
    recording = Run(off_cpu=True).add(f"main;{SYSTEM_CALLS[0]};__schedule_[k]", kind=BLOCKED)
    visit(page, write_html(recording.write("a.vprof"), "--off-cpu"))
    first = page.rows("hotspots")[0]
    assert (first["Function"], first["Self"]) == ("clock_nanosleep", "100.0%")


def test_one_long_wait_among_many_short_ones_is_noise(page):
    for path, seconds in ("a.vprof", 3), ("b.vprof", 1):
        Run(off_cpu=True).add("main;poll", 2000, kind=BLOCKED) \
            .add("main;sleep", kind=BLOCKED, weight=seconds * SECOND).write(path)
    visit(page, write_html("a.vprof", "--base", "b.vprof", "--off-cpu", "--compare", "shares"))
    assert assert_same_changes(page, "a.vprof", "--base", "b.vprof", "--off-cpu") == [3, 0]


def test_figures_are_rounded_as_the_report_rounds_them(page):
    recording = Run().add("main;sixteenth", weight=1125 * MILLISECOND)
    recording.add("main;rest", weight=16875 * MILLISECOND - 850_000).add("least", weight=850_000)
    visit(page, write_html(recording.write("a.vprof")))
    assert_same_table(page, "a.vprof")
    assert [page.rows("hotspots")[1][key] for key in ("Self", "Used")] == ["6.2%", "1.12 s"]
