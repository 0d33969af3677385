"""svg, otlp and vprof, the choice of a format by name, and what other tools make of an export."""

import collections
import os
import pathlib
import re
from xml.etree import ElementTree

import pytest

from support.exports import parse_perf_script, pprof
from support.profiles import report_json, report_stacks
from support.programs import run, virtprof
from support.receivers import decode, read_otlp
from support.streams import BLOCKED, MILLISECOND, SECOND, START, STOLEN, Frame, Run, pb

pytestmark = pytest.mark.usefixtures("scratch")

SVG = "{http://www.w3.org/2000/svg}"


@pytest.mark.parametrize("path, name", [
    ("a.svg", "svg"), ("A.SVG", "svg"), ("a.html", "html"), ("a.json", "json"), ("a.csv", "csv"),
    ("a.folded", "folded"), ("a.pb.gz", "pprof"), ("default.pgo", "pprof"), ("a.otlp", "otlp"),
    ("a.perf", "perf-script"), ("a.txt", "text"), ("svg", "text")])
def test_the_extension_chooses_the_format(path, name):
    Run().add("main;parse", 3).write("in.vprof")
    virtprof("report", "in.vprof", "-o", path)
    virtprof("report", "in.vprof", "-o", "named.png", "--format", name)
    assert pathlib.Path(path).read_bytes() == pathlib.Path("named.png").read_bytes()


def test_a_name_that_no_format_fits_is_refused_and_a_recording_is_never_replaced():
    kept = pathlib.Path(Run().add("f").write("kept.vprof")).read_bytes()
    Run().add("g").write("in.vprof")
    assert "flame.svg" in virtprof("report", "in.vprof", "-o", "flame.png", status=2).stderr
    assert "is a recording" in virtprof("report", "in.vprof", "-o", "kept.vprof", status=1).stderr
    assert sorted(os.listdir()) == ["in.vprof", "kept.vprof"]
    assert pathlib.Path("kept.vprof").read_bytes() == kept


def graphs(*arguments):
    """For each graph: {name: (start, width, colour, tooltip)}."""
    root = ElementTree.fromstring(virtprof("report", *arguments, "--format=svg").stdout)
    assert len(root.findall(f".//{SVG}script")) == 1
    return [{box.find(f"{SVG}text").text: (float(box.get("x")[:-1]), float(box.get("width")[:-1]),
                                           box.find(f"{SVG}rect").get("fill"),
                                           box.find(f"{SVG}title").text) for box in graph}
            for graph in root.iter(f"{SVG}g")]


def test_a_flame_graph_has_the_reports_shares_and_names_stay_text():
    odd = "</text><script>&]]>\ufffe\x1b"
    made = Run(odd, sees_stolen=True).add("main;parse", 50).add(["main", odd], 25)
    (boxes,) = graphs(made.add("main;parse", 25, kind=STOLEN).write("a.vprof"))
    assert {name: box[:2] for name, box in boxes.items() if not name.startswith("app")} == {
        "main": (0, 100), "parse": (0, 75), "[stolen]": (50, 25),
        r"</text><script>&]]>\xef\xbf\xbe\x1b": (75, 25)}
    assert boxes["parse"][3] == "parse\n66.7%, 50.0 ms, and 25.0 ms stolen; in app"
    assert graphs("a.vprof", "--pid", 1) == [{}]


def test_a_compared_flame_graph_shows_what_grew_and_what_has_gone():
    Run().add("main;parse", 1000).add("main;gone", 1000).add("main;same", 500).write("a.vprof")
    Run().add("main;parse", 2000).add("main;same", 502).write("b.vprof")
    now, base = graphs("b.vprof", "--base", "a.vprof")
    assert "gone" not in now and base["gone"][1] == 40 and base["gone"][2].startswith("hsl(210,")
    assert now["parse"][2].startswith("hsl(7,") and "+100.0%" in now["parse"][3]
    assert "(noise)" in now["same"][3] and now["same"][2] == now["main"][2]


def test_otlp_has_resources_threads_kinds_of_frame_and_a_type_for_steal_time():
    python = Frame("total", "[python]", 0, frame_kind=pb.FRAME_KIND_PYTHON, file="cart.py", line=7)
    library = Frame("_Z5parsev", "/lib/a.so", build_id=b"\xab\x01")
    made = Run("web-1", labels={"role": "web"}, sees_stolen=True)
    made.add([python, library], 3, tid=101, thread="io", labels={"pod": "shop/cart-1"})
    made.add("[truncated];f", 2, kind=STOLEN).add("", 1).write("a.vprof")
    virtprof("report", "a.vprof", "-o", "a.otlp")
    written = pathlib.Path("a.otlp").read_bytes()
    samples = read_otlp(written)
    assert sorted((sample.type, sample.frames, sample.weight) for sample in samples) == [
        ("cpu:nanoseconds", ("[unknown]",), MILLISECOND),
        ("cpu:nanoseconds", ("total", "parse()"), 3 * MILLISECOND),
        ("stolen:nanoseconds", ("[truncated]", "f"), 2 * MILLISECOND)]
    assert samples[0].time == START and samples[0].labels == {
        "service.name": "shop/cart-1", "host.name": "web-1", "k8s.namespace.name": "shop",
        "k8s.pod.name": "cart-1", "process.executable.name": "app", "process.pid": 100,
        "role": "web", "thread.name": "io", "thread.id": 101}
    attributes = decode("ProfilesData", written).dictionary.attribute[1:]
    assert {"cpython", "native", "ab01"} <= {entry.value.string_value for entry in attributes}


@pytest.fixture
def store():
    """Two guests for six seconds. web-1 loses half of its time to db-1."""
    python = Frame("total", "[python]", 0, frame_kind=pb.FRAME_KIND_PYTHON, file="cart.py", line=7)
    runtime = Frame("list_sort", "/bin/python", frame_kind=pb.FRAME_KIND_RUNTIME)
    web = Run("web-1", labels={"role": "web"}, sees_stolen=True, off_cpu=True, other_types=[
        {"event": "page-faults", "unit": pb.UNIT_EVENTS, "period": 10},
        {"event": "vm-exits", "unit": pb.UNIT_EVENTS, "period": 1},
        {"event": "vm-exits", "period": 1}])
    host, other = Run("web-1"), Run("db-1")
    for second in range(6):
        web.add("main;parse;read_[k]", 300 + second, labels={"unit": "shop.service"})
        web.add([python, runtime], 150, process="python", pid=7, weight=MILLISECOND + 1)
        web.add(["[truncated]", Frame("", "/bin/x", 0x99, 9)], 50, tid=101, thread="io")
        web.add("main;parse", 500, kind=STOLEN).add("main;load", 4, event=1)
        web.add("main", event=2, weight=9, attributes={"reason": "halt"})
        web.add("main", event=3, weight=900, attributes={"reason": "halt"})
        web.add("main;wait", 2, kind=BLOCKED, attributes={"futex": "lock"}).lose(second)
        web.note(f"note {second}").close_batch()
        host.host(SECOND // 2, SECOND // 2, neighbours=[
            {"name": "db-1", "is_domain": True, "run_ns": SECOND // 2, "cpus": [1]}]).close_batch()
        other.add("main;scan", 100).close_batch()
    virtprof("import", web.write("w.vprof"), host.write("h.vprof"), other.write("o.vprof"),
             "--store", "store")
    return ["--store", "store"]


@pytest.mark.parametrize("chosen", ["", "--since 2025-03-01T14:30:02Z --until 2025-03-01T14:30:05Z",
                                    "--label role=web --function parse"])
def test_a_part_of_a_store_as_a_recording_gives_the_same_reports(store, chosen):
    virtprof("report", *store, *chosen.split(), "-o", "part.vprof")
    views = ["--by=guest,unit,thread,line", "--native", "--by=lock", "--event=page-faults"]
    for view in views[:1] if "--function" in chosen else views:
        part, whole = report_json("part.vprof", view), report_json(*store, *chosen.split(), view)
        keys = ["samples", "lost", "rows", "start", "end", "host_delay_ns", "samplings"]
        keys += [] if "--label" in chosen else ["findings", "notes"]
        assert {key: part[key] for key in keys} == {key: whole[key] for key in keys}
        assert part["samples"] and not part["may_lack_samples"]


def test_exits_and_recordings_can_be_cut_too(store):
    virtprof("report", *store, "--exits", "-o", "exits.vprof")
    assert report_json("exits.vprof", "--exits")["rows"] == report_json(*store, "--exits")["rows"]
    chosen = ["w.vprof", "o.vprof", "--since", "2025-03-01T14:30:02.5Z", "--name", "app"]
    virtprof("report", *chosen, "-o", "part.vprof")
    assert report_stacks("part.vprof") == report_stacks(*chosen)


def test_a_part_that_is_larger_than_a_batch_may_be_is_split():
    Run().add("main;parse", 140_000).write("a.vprof")
    virtprof("report", "a.vprof", "-o", "b.vprof")
    assert report_stacks("b.vprof") == report_stacks("a.vprof")


def test_perf_script_from_a_store_has_the_right_shares_when_weighed_by_gaps():
    """As speedscope does. It also skips a frame with a space in its module."""
    made = Run()
    for _ in range(3):
        made.add([Frame("parse", "/opt/my app/app")], 600).add("load", 200)
        made.add("render", 100, weight=2 * MILLISECOND).add("idle", 5, tid=101).close_batch()
    virtprof("import", made.write("a.vprof"), "--store", "store")
    entries = parse_perf_script(virtprof("report", "--store=store", "--format=perf-script").stdout)
    assert [entry.time for entry in entries] == sorted(entry.time for entry in entries)
    entries = [entry for entry in entries if entry.tid == 100]
    times, seconds = [float(entry.time) for entry in entries], collections.Counter()
    for entry, before, after in zip(entries, times[:1] + times, times[1:] + times[-1:]):
        seconds[entry.frames[0]] += (after - before) / 2
    expected = {("parse", "/opt/my_app/app"): 1.8, ("load", "/usr/bin/app"): 0.6,
                ("render", "/usr/bin/app"): 0.6}
    assert seconds == pytest.approx(expected, abs=0.005)


def test_pprof_says_where_each_function_starts():
    pathlib.Path("a.c").write_text("volatile int sink;\n"
                                   "static inline void inner(void)\n{ sink++; }\n\n"
                                   "int main(void)\n{ inner(); }\n")
    run("cc", "-O2", "-g", "-Wl,--build-id=0x" + "ab" * 20, "-o", "a", "a.c")
    address = int(re.search(r"(\w+) T main", run("nm", "a").stdout)[1], 16)
    main = Frame("main", os.path.abspath("a"), address, build_id=b"\xab" * 20)
    virtprof("report", Run().add([main]).write("a.vprof"), "-o", "a.pprof")
    assert re.search(r"inner \S+:3 s=2\s+main \S+:6 s=5", pprof("a.pprof", "-raw"))
