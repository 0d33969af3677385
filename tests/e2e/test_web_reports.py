"""What the page asks of the API to export what it shows, and to show source."""

import json
import pathlib
import re
import shutil
import socket

import pytest

from support.binaries import build_id, functions_in
from support.profiles import report_json
from support.programs import VIRTPROF, virtprof
from support.streams import MILLISECOND, SECOND, START, Frame, Run, pb
from support.web import Web
from support.workloads import workload

pytestmark = pytest.mark.usefixtures("scratch")


def serve(start, *arguments):
    return Web(start(VIRTPROF, "serve", *arguments, "--web", 0))


def test_with_a_debug_dir_every_export_names_the_functions_that_the_page_has(start):
    program, recording = workload("shares.c", "-g", "-Wl,--build-id"), Run()
    pathlib.Path("debug").mkdir()
    shutil.copy(program, "debug")
    identity = bytes.fromhex(build_id(program))
    for symbol, addresses in functions_in(program).items():
        for address in addresses if symbol.startswith("sixty") else []:
            recording.add([Frame("", "/in/the/guest/app", address, build_id=identity)])
    web = serve(start, recording.write("a.vprof"), "--debug-dir", "debug")
    names = set(web.ask("/api/profile").json()["functions"]["name"])
    assert len(names) > 1, "some should be inlined"
    assert {row["function"] for row in web.ask("/api/report").json()["rows"]} == names
    folded = web.ask("/api/report", format="folded").body.decode()
    assert set(re.findall(r";([^; ]+)", folded)) == names
    page = web.ask("/api/report", format="html").body.decode()
    embedded = json.loads(re.search(r'data-source="">(.*?)</script>', page)[1])
    assert set(embedded["functions"]["name"]) == names
    pathlib.Path("cpu.pb.gz").write_bytes(web.ask("/api/report", format="pprof").body)
    assert {row["function"] for row in report_json("cpu.pb.gz", "--no-inline")["rows"]} == names


def test_a_store_shows_source_only_from_the_folders_that_were_named(start):
    """Even for a guest that claims to be this machine."""
    path = pathlib.Path("src/cart.py").absolute()
    path.parent.mkdir()
    path.write_text("def total(cart):\n    return sum(cart)\n")
    frame = Frame("total", "[python]", kind=pb.MODULE_KIND_JIT, frame_kind=pb.FRAME_KIND_PYTHON,
                  file=str(path), line=2)
    virtprof("import", Run(socket.gethostname()).add([frame]).write("a.vprof"), "--store", "store")
    for arguments, text in ((["a.vprof"], "    return sum(cart)"), (["--store", "store"], None),
                            (["--store", "store", "--source-dir", "src"], "    return sum(cart)")):
        answer = serve(start, *arguments).ask("/api/report", annotate="total").json()
        assert (answer["rows"][-1]["line"], answer["rows"][-1]["text"]) == (2, text)
        assert text or "--source-dir" in answer["source_warnings"][0]


def test_a_range_takes_a_stores_batches_by_their_middles_and_a_base_has_its_own_filters(start):
    recording = Run(start=START + 300 * MILLISECOND)
    for second in range(6):
        recording.add(f"at{second}").add("other", process="cron", pid=7).close_batch()
    virtprof("import", recording.write("a.vprof"), "--store", "store")
    web, origin = serve(start, "--store", "store"), START // MILLISECOND

    def functions(**parameters):
        rows = web.ask("/api/report", name="app", **parameters).json()["rows"]
        return {row["function"] for row in rows}

    assert functions(range=f"{origin + 2000}-{origin + 4000}") == {"at2", "at3"}
    assert functions(**{"ended-by": origin + 2000}) == {"at0"}
    assert functions(since=(START + 6 * SECOND) // SECOND, **{"base.pid": 7}) == {"at5", "other"}
    for wrong in ({"range": "5"}, {"range": "9-3"}, {"ended-by": "soon"}, {"base.by": "line"},
                  {"base.pid": 7, "base": "main"}):
        assert web.ask("/api/report", **wrong).status == 400, wrong


def test_the_service_filter_takes_the_rows_of_by_service():
    recording = Run().add("a", 3, labels={"unit": "cri-1.scope", "pod": "prod/shop"})
    recording.add("b", 2, process="nginx", pid=5, labels={"unit": "nginx.service"})
    path = recording.add("c", 1, process="kworker/0:1", pid=6).write("a.vprof")
    rows = report_json(path, "--by", "service")["rows"]
    assert [report_json(path, "--service", row["service"])["samples"] for row in rows] == [3, 2, 1]
    assert "the services are" in report_json(path, "--service", "none")["why_empty"]
