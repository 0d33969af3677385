"""The page's views beyond functions: services, kinds of frame, source, locks and the host's."""

import pathlib

import pytest
from selenium.webdriver.support.select import Select

from support.profiles import report_json
from support.programs import virtprof
from support.streams import BLOCKED, MILLISECOND, Frame, Run, pb

from .test_page import column, open_file
from .test_page_state import seconds, serve, settle, stat

pytestmark = pytest.mark.usefixtures("scratch")

SOURCE = "def total(cart):\n    price = sum(cart)\n    return price  # <b>\n"


def python_frame(name, line):
    return Frame(name, "[python]", line, kind=pb.MODULE_KIND_JIT, frame_kind=pb.FRAME_KIND_PYTHON,
                 file="/srv/shop/cart.py", line=line)


def shop(hostname, zone):
    recording = Run(hostname, labels={"zone": zone})
    in_pod = {"process": "python3", "labels": {"unit": "cri-1.scope", "pod": "prod/shop"}}
    recording.add([python_frame("total", 2)], 60, **in_pod)
    recording.add([python_frame("total", 3), "vfs_write_[k]"], 10, **in_pod)
    recording.add("main;accept", 20, process="nginx", pid=5, labels={"unit": "nginx.service"})
    return recording.add("main;tick", 10, process="cron", pid=6).write(f"{hostname}.vprof")


def group_by(page, key):
    Select(page.wait_for("[aria-label='Group by']")).select_by_value(key)
    return {row["By"]: row["Share"] for row in page.rows("groups")}


def test_from_the_services_of_a_fleet_down_to_a_line(page, start):
    pathlib.Path("src/shop").mkdir(parents=True)
    pathlib.Path("src/shop/cart.py").write_text(SOURCE)
    virtprof("import", shop("web-1", "a"), shop("web-2", "b"), "--store", "store")
    serve(page, start, "--store", "store", "--source-dir", "src")
    page.click(".tables button", "Groups")
    for key, name in ("unit", "unit"), ("pod", "pod"), ("label:zone", "label"):
        rows = report_json("--store", "store", "--by", key)["rows"]
        assert group_by(page, key) == {row[name] or f"(no {key})": f"{row['share']:.1%}"
                                       for row in rows}
    page.click(".groups td:last-child", "b")
    assert stat(page, "Samples") == "100"
    page.click(".tables button", "Groups")
    assert group_by(page, "service") == {"prod/shop": "70.0%", "nginx.service": "20.0%",
                                         "cron": "10.0%"}
    page.click(".groups td", "prod/shop")
    assert stat(page, "Samples") == "70"
    page.click(".hotspots td", "total")
    page.click(".tables button", "Source")
    page.wait_for(".lines pre", "sum(cart)")
    assert [(row["Line"], row["Self"], row["Total"], row["Source"])
            for row in page.rows("lines")[-2:]] == [
        ("2", "85.7%", "85.7%", "price = sum(cart)"), ("3", "", "14.3%", "return price # <b>")]


def test_kinds_of_frame_have_a_legend_and_switches(page, start):
    guest = Frame("vm", "[guest]", frame_kind=pb.FRAME_KIND_GUEST_KERNEL)
    own = Frame("eval", "/usr/bin/python3", frame_kind=pb.FRAME_KIND_RUNTIME)
    recording = Run().add(["main", own, python_frame("total", 2), "vfs_write_[k]"], 10)
    serve(page, start, recording.add([guest], 10).write("a.vprof"))
    assert "eval" not in column(page, "Self")
    assert page.texts(".toolbar .legend span") == ["guest", "kernel", "native", "runtime"]
    assert len(set(page.driver.execute_script("""
        return [...document.querySelectorAll('.toolbar .swatch')].map((canvas) =>
            `${canvas.getContext('2d').getImageData(7, 11, 1, 1).data}`)"""))) == 4
    page.click("[name=native]")
    page.wait_for(".hotspots td", "eval")
    page.click("[name=no-kernel]")
    settle(page)
    assert column(page, "Self")["total"] == "50.0%" and "vfs_write" not in column(page, "Self")


def test_locks_and_wakers_are_the_reports_for_the_chosen_range(page, start):
    recording = Run(off_cpu=True)
    for address in "0x10", "0x20":
        recording.add("main;update;libc.so.6!pthread_mutex_lock", kind=BLOCKED, tid=101,
                      weight=400 * MILLISECOND, at=900 * MILLISECOND, waker="main;refresh",
                      attributes={"futex": address, "waker": "cache", "waker_process": "app",
                                  "waker_tid": 102}).close_batch()
    serve(page, start, recording.write("a.vprof"), fragment=f"off-cpu=1&range={seconds(1, 2)}")
    for by, title in ("lock", "Lock"), ("waker", "Waker"):
        [row] = report_json("a.vprof", "--by", by, "--since", "+1s")["rows"]
        page.click(".tables button", f"{title}s")
        page.wait_for(f".{by}s td")
        assert [(shown[title], shown["Blocked"]) for shown in page.rows(f"{by}s")] == [
            (row[by], "400 ms")]
        page.wait_for(".parties p", row["wakers"][0]["waker"])


def test_unsampled_time_is_a_frame_of_its_own_and_not_used_time(page):
    recording = Run().add("main;work", 1000)
    recording.batch.cpu_times.processes.add(pid=100, process_start=1, name=b"app",
                                            user_us=4 * 10**6, sampled_us=10**6)
    open_file(page, recording)
    assert (stat(page, "CPU used"), stat(page, "Unsampled")) == ("1.00 s", "75.0% 3.00 s")
    assert column(page, "Self")["[unsampled: cause unknown]"] == "75.0%"
    assert "unsampled" in page.texts(".toolbar .legend span")


def test_a_domain_has_its_hosts_parts_of_time_and_its_exits_by_reason(page, start):
    kinds = [pb.SampleType(event="vm-exits", unit=unit, period=1)
             for unit in (pb.UNIT_EVENTS, pb.UNIT_NANOSECONDS)]
    vcpu = {"labels": {"vcpu": "0", "domain": "web-1"}}
    recording = Run(other_types=kinds)
    recording.add([Frame("spin", "[guest]", frame_kind=pb.FRAME_KIND_GUEST_KERNEL)], 100, **vcpu)
    for reason, count in ("cpuid", 30), ("hlt", 10):
        for event, weight in (1, count), (2, count * MILLISECOND):
            recording.add("ask", event=event, weight=weight, attributes={"reason": reason}, **vcpu)
    serve(page, start, recording.write("a.vprof"), fragment="table=domains")
    page.wait_for(".domains td")
    assert page.texts(".domains tr") == ["Domain Guest kernel", "web-1 100 ms"]
    page.click("button", "VM exits")
    assert stat(page, "Exits") == "40"
    page.click(".tables button", "Groups")
    assert group_by(page, "reason") == {"cpuid": "75.0%", "hlt": "25.0%"}


def test_a_guest_without_an_agent_has_what_its_host_measured(page):
    recording = Run("batch-7").host(600 * MILLISECOND, 200 * MILLISECOND).close_batch()
    open_file(page, recording.host(500 * MILLISECOND, 0), fragment=f"#range={seconds(0, 1)}")
    assert (stat(page, "Ran on the host"), stat(page, "Host delay")) == ("600 ms", "25.0% 200 ms")
    page.wait_for(".placeholder", "No agent sampled it")
