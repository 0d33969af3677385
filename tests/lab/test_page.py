"""The page, in headless Chromium: from a file, and from a real collector."""

import json
import pathlib
import time

import pytest
from selenium.webdriver import ActionChains, Keys

from support.link import Collector
from support.programs import AGENT, VIRTPROF, run, virtprof, wait_until
from support.streams import BLOCKED, MILLISECOND, SECOND, START, STOLEN, Frame, Run, pb
from support.web import Web
from support.workloads import workload

pytestmark = pytest.mark.usefixtures("scratch")

HOSTILE = "</script><script>alert(1)</script><img src=x onerror=alert(2)>"


def web_service(hostname="web-1", start=START):
    """For five seconds `parse` has 60%, and for five more 20%, while the host takes half."""
    recording = Run(hostname, start=start, sees_stolen=True, off_cpu=True)
    for second in range(10):
        parsing = 300 if second < 5 else 100
        at = {"at": 900 * MILLISECOND}
        recording.add("main;handle;parse", parsing, **at)
        recording.add("main;handle;render", 400 - parsing, **at)
        recording.add("main;flush;vfs_write_[k]", 90, tid=101, thread="writer", **at)
        recording.add("[truncated];walk;walk", 10, process="cron", pid=7, **at)
        recording.add("main;nap", kind=BLOCKED, weight=900 * MILLISECOND, process="cron", pid=7,
                      **at)
        if second >= 5:
            recording.add("main;handle;render", 500, kind=STOLEN, **at)
        recording.close_batch()
    return recording


def open_file(page, recording, *options, fragment=""):
    recording.write("it.vprof")
    run(AGENT, "report", "it.vprof", "--format", "html", "-o", "it.html", *options)
    return page.open(pathlib.Path("it.html").resolve().as_uri() + fragment)


def column(page, key, table="hotspots"):
    page.wait_for(f".{table} th")
    return {row["Function" if table == "hotspots" else table.title()]: row[key]
            for row in page.rows(table)}


def tooltip_at(page, depth, across):
    page.point_at_frame(depth, across).perform()
    return page.texts(".tooltip")[0]


def test_a_files_fleet_leads_to_a_guest_whatever_its_name(page):
    open_file(page, web_service("load-50%*2"), fragment="#view=fleet")
    page.click(".link", "load-50%*2")
    assert column(page, "Self")["parse"] == "40.0%"


def test_a_collectors_page_is_logged_in_to_zoomed_searched_narrowed_and_compared(page, start):
    collector = Collector(start, "--web", "127.0.0.1:0")
    web = Web(collector.background)
    page.open(web.url).wait_for("h2", "Log in")
    page.wait_for("[type=password]").send_keys(web.token, Keys.ENTER)
    page.wait_for("h2", "No samples")

    stream = web_service(start=(int(time.time()) - 20) * SECOND)
    for message in stream.messages:
        message.host_start_ns = message.batch.start_wall_ns
    collector.take(stream)
    page.click("button", "Refresh")
    assert column(page, "Self")["parse"] == "40.0%"

    page.point_at_frame(3, 0.1).click().perform()
    assert set(column(page, "Self")) == {"main", "handle", "parse", "render"}
    assert tooltip_at(page, 3, 0.99).startswith("handle")
    page.press("/", "pars")
    assert page.texts(".found") == ["40.0% matched"] and list(column(page, "Self")) == ["parse"]
    page.press(Keys.ESCAPE, Keys.ESCAPE)

    page.drag("current", 0.55, 0.95)
    assert column(page, "Self")["parse"] == "20.0%" and "Stolen 50.0% 2.50 s" in page.texts(".stat")

    page.click("nav button", "Compare")
    page.drag("base", 0.05, 0.45)
    changes = column(page, "Self")
    assert (changes["parse"], changes["render"]) == ("▼ −0.200 (−66.7%)", "▲ +0.200 (+200.0%)")
    assert changes["vfs_write"] == "0 noise"

    page.open(page.driver.current_url)
    assert column(page, "Self") == changes

    page.click(".current button", "Zoom in")
    wait_until(lambda: page.texts(".current .window") == [], "the range fills the timeline")
    page.wait_for(".current[aria-busy=false]")
    assert column(page, "Self") == changes

    collector.stop()
    page.press("r")
    page.wait_for(".failed", "The server does not answer")


def test_a_recording_is_started_from_the_fleet_and_shown(page, start):
    collector, busy = Collector(start, "--web", "127.0.0.1:0"), start(workload("shares.c"))
    web = Web(collector.background)
    page.open(f"{web.url}/#view=fleet").wait_for("[type=password]").send_keys(web.token, Keys.ENTER)
    page.wait_for("h2", "No guests yet")
    start(AGENT, "stream", "--to", "unix:in", "--allow-control")
    wait_until(lambda: collector.status().peers, "the agent has connected")
    page.press("r")
    page.wait_for(".status", "Connected")

    page.click("button", "Record…")
    page.wait_for("dialog [type=search]").send_keys(str(busy.pid))
    page.click(f"dialog [value='{busy.pid}']")
    seconds = page.wait_for("dialog [name=duration]")
    seconds.clear()
    seconds.send_keys("1", Keys.ENTER)
    page.wait_for(".hotspots td", "sixty")
    assert page.texts(".depth-2 .name") == [f"shares {busy.pid}"]


def test_the_fleet_has_each_guests_sampler_steal_time_and_advice(page, start):
    calm = Run("db-1", sampler="ptrace", reason="perf is refused").add("main;query", 500)
    virtprof("import", web_service().write("a.vprof"), calm.write("b.vprof"), "--store", "store")
    web = Web(start(VIRTPROF, "serve", "--store", "store", "--web", 0))

    page.open(f"{web.url}/#view=fleet").wait_for("[type=password]").send_keys("wrong", Keys.ENTER)
    page.wait_for("[role=alert]", "not this server")
    page.wait_for("[type=password]").clear()
    page.wait_for("[type=password]").send_keys(web.token, Keys.ENTER)
    page.wait_for(".guests td")
    database, contended = page.rows("guests")
    assert database["Sampler"] == "ptrace because perf is refused"
    assert database["Stolen"] == "unknown" and "virtprof probe" in database["Advice"]
    assert contended["Stolen"] == "33.3%" and "web-1 lost 50%" in contended["Advice"]

    page.click(".guests button", "db-1")
    assert column(page, "Self") == {"query": "100.0%", "main": "0.0%"}
    page.wait_for("[name=since]").send_keys("soon", Keys.ENTER)
    page.wait_for(".failed", "soon")


def test_one_guests_ticks_do_not_make_anothers_steal_time_none(page):
    unchecked = Run("db-1").add("main;query", 500).write("db.vprof")
    open_file(page, web_service(), unchecked, fragment="#lane=db-1").wait_for(".stat")
    assert "Stolen unknown" in page.texts(".stat")


def test_the_steal_clock_gives_the_steal_share_beside_counted_events(page):
    recording = Run(event="page-faults", unit=pb.UNIT_EVENTS, period=100).add("main;load", 30)
    recording.batch.guest_clocks.CopyFrom(pb.GuestClocks(busy_ns=[990 * MILLISECOND],
                                                         steal_ns=[10 * MILLISECOND]))
    open_file(page, recording).wait_for(".stat")
    assert "Stolen 1.0% by the steal clock" in page.texts(".stat")


def test_each_export_is_downloaded_as_the_report_writes_it(page, start):
    downloads = pathlib.Path("downloads").resolve()
    web = Web(start(VIRTPROF, "serve", web_service().write("it.vprof"), "--web", 0))
    page.driver.execute_cdp_cmd("Browser.setDownloadBehavior",
                                {"behavior": "allow", "downloadPath": str(downloads)})
    page.open(f"{web.link}#name=cron").wait_for(".hotspots td", "walk")
    page.click("button", "Export")
    for name, extension in (("html", "html"), ("pprof", "pb.gz"), ("perf-script", "txt"),
                            ("svg", "svg"), ("otlp", "otlp"),
                            ("folded", "folded"), ("csv", "csv"), ("json", "json")):
        saved = downloads / f"profile.{extension}"
        page.click("dialog a", name)
        wait_until(lambda: saved.exists() and saved.stat().st_size, f"{saved.name} is saved")
        virtprof("report", "it.vprof", "--name", "cron", "--format", name, "-o", "expected")
        assert saved.read_bytes() == pathlib.Path("expected").read_bytes()

    (downloads / "profile.json").unlink()
    page.open(page.wait_for("dialog a", "json").get_attribute("href"))  # as in a new tab
    page.wait_for("dialog [role=status]", "profile.json was downloaded")
    wait_until(lambda: saved.exists() and saved.stat().st_size, "it is saved again")
    assert saved.read_bytes() == pathlib.Path("expected").read_bytes()
    assert page.driver.current_url == f"{web.url}/#name=cron"


def test_an_exported_flame_graph_zooms_and_searches(page):
    Run().add("main;parse;lex", 20).add("main;parse", 20).add("main;draw;lex", 60).write("a.vprof")
    virtprof("report", "a.vprof", "-o", "a.svg")

    def widths():
        return page.driver.execute_script("""
            return [...document.querySelectorAll('.frame:not([display=none])')].slice(1).map(
                (box) => [box.lastChild.textContent,
                          Math.round(parseFloat(box.getAttribute('width')))])
            """)

    page.open(pathlib.Path("a.svg").resolve().as_uri())
    whole = widths()
    page.driver.find_elements("css selector", ".frame text")[4].click()
    assert widths() == [["main", 100], ["parse", 100], ["lex", 50]]
    page.press("/")
    page.driver.switch_to.alert.send_keys("LEX")
    page.driver.switch_to.alert.accept()
    assert "80.0%" in page.driver.find_element("id", "status").text
    page.press(Keys.ESCAPE)
    assert widths() == whole


def test_counted_events_are_shown_as_counts_and_not_compared_with_time(page, start):
    recording = Run(event="page-faults", unit=pb.UNIT_EVENTS, period=100, sees_stolen=True)
    recording.add("main;load", 30, at=500 * MILLISECOND).add("main;copy", 10)
    recording.add("main;copy", 10, kind=STOLEN, weight=10 * MILLISECOND)
    web = Web(start(VIRTPROF, "serve", recording.write("a.vprof"), web_service().write("b.vprof"),
                    "--web", 0))
    page.open(f"{web.link}#source=1")
    assert column(page, "page-faults")["load"] == "3,000"
    assert (column(page, "Self")["load"], column(page, "Stolen")["copy"]) == ("75.0%", "100 ms")
    assert "page-faults 4,000" in page.texts(".stat")
    page.open(f"{web.url}/#view=compare&source=1&base.source=2")
    page.wait_for("h2", "These cannot be compared")


def test_the_event_of_exits_shows_their_time_and_their_finding(page, start):
    kinds = [pb.SampleType(event="vm-exits", unit=unit, period=1)
             for unit in (pb.UNIT_EVENTS, pb.UNIT_NANOSECONDS)]
    recording = Run(other_types=kinds).add("busy", 100)
    for event, weight in (1, 50000), (2, 50 * MILLISECOND):
        recording.add("ask", event=event, weight=weight, attributes={"reason": "cpuid"},
                      labels={"domain": "web-1"})
    web = Web(start(VIRTPROF, "serve", recording.write("a.vprof"), "--web", 0))
    page.open(f"{web.link}#event=vm-exits")
    assert column(page, "Self") == {"ask": "100.0%"}
    assert {"Exits 50,000", "Exit time 50.0 ms"} <= set(page.texts(".stat"))
    page.wait_for(".finding", "CPUID always exits")


def test_the_file_shows_names_as_typed_and_loads_nothing(page):
    recording = Run(HOSTILE).note(HOSTILE).add([Frame(HOSTILE, "/<b>")], 5, process=HOSTILE)
    open_file(page, recording)
    assert column(page, "Module") == {HOSTILE: "<b>"}
    assert tooltip_at(page, 2, 0.5).startswith(HOSTILE)
    assert page.texts(".name span") == [HOSTILE, HOSTILE]
    assert page.driver.execute_script(
        "return [document.images.length, performance.getEntriesByType('resource')]") == [0, []]


def test_the_table_agrees_with_the_report_and_sorts(page):
    open_file(page, web_service())
    rows = json.loads(virtprof("report", "it.vprof", "--by", "function", "--format", "json").stdout)
    for key, name in ("Self", "share"), ("Total", "total_share"):
        shown = column(page, key)
        assert all(shown[row["function"]] == f"{row[name]:.1%}" for row in rows["rows"])
    assert column(page, "Stolen")["render"] == "2.50 s"

    page.click("th button", "Function")
    assert list(column(page, "Self")) == sorted(shown)
    page.click(".hotspots td", "handle")
    assert column(page, "Total", "callers") == {"main": "80.0%"}
    assert column(page, "Total", "callees") == {"parse": "40.0%", "render": "40.0%"}
    page.click(".callers td", "main")
    assert column(page, "Total", "callees") == {"handle": "80.0%", "flush": "18.0%"}


def test_series_findings_and_waits_narrow_the_views_and_back_undoes_it(page):
    open_file(page, web_service()).click(".finding button")
    assert column(page, "Self")["parse"] == "20.0%"
    page.driver.back()
    page.click("[aria-label='Inside app']")
    page.click(".name", "writer")
    assert column(page, "Self") == {"vfs_write": "100.0%", "main": "0.0%", "flush": "0.0%"}
    page.press("w")
    page.click(".placeholder button", "Select everything")
    assert column(page, "Blocked")["nap"] == "9.00 s"


def test_the_timeline_shows_how_many_threads_ran_at_once_and_when_none_was_sampled(page):
    recording = Run()
    for tid in 1, 2, 3:
        recording.add("main", 1000, tid=tid, cpu=tid, at=999 * MILLISECOND)
    recording.close_batch().time += SECOND
    open_file(page, recording.close_batch()).wait_for(".series canvas")
    for across, expected in (0.15, "used 3.00 threads"), (0.5, "not sampled"), (0.85, "idle"):
        page.point(".series-list canvas", across, 10).perform()
        assert page.texts(".tooltip")[0].endswith(expected)


def test_the_keyboard_is_enough(page):
    open_file(page, web_service()).wait_for(".flame").send_keys(*[Keys.DOWN] * 3, Keys.RIGHT)
    assert page.texts(".tooltip strong") == ["flush"]
    page.press(Keys.ENTER)
    assert set(column(page, "Self")) == {"main", "flush", "vfs_write"}
    page.press("i", Keys.DOWN)
    assert page.texts(".tooltip strong") == ["[stolen]"]

    page.wait_for(".overlay").send_keys(Keys.SHIFT, *[Keys.LEFT] * 20)
    assert column(page, "Self")["parse"] == "60.0%"
    ActionChains(page.driver).send_keys(Keys.RIGHT * 20, "?").perform()
    assert column(page, "Self")["parse"] == "20.0%" and page.texts("dialog h2") == ["Keys"]


def test_kinds_of_frame_differ_in_texture_in_both_themes(page):
    open_file(page, web_service()).wait_for(".toolbar .swatch")
    backgrounds = set()
    for _ in range(2):
        textures = page.driver.execute_script("""
            return [...document.querySelectorAll('.toolbar .swatch')].map((canvas) => {
                const {data} = canvas.getContext('2d').getImageData(0, 0, 14, 12);
                return [...new Uint32Array(data.buffer)].map((pixel, _, all) => +(pixel === all[0]))
                    .join('');
            })""")
        assert len(set(textures)) == 4
        backgrounds.add(page.wait_for("body").value_of_css_property("background-color"))
        page.press("t")
    assert len(backgrounds) == 2


def test_a_file_with_a_base_calls_noise_what_the_report_does(page):
    before, after = Run(), Run()
    for number in range(20):
        before.add(f"main;step{number}", 100)
        after.add(f"main;step{number}", 5 + 10 * number)
    before.add("main;gone", 600).write("before.vprof")
    open_file(page, after, "--base", "before.vprof")
    rows = json.loads(virtprof("report", "it.vprof", "--base", "before.vprof", "--format",
                               "json").stdout)["rows"]
    expected = {row["function"]: row["gain_is_noise"] for row in rows}
    shown = column(page, "Self")
    assert {name: "noise" in shown[name] for name in expected} == expected
    assert set(expected.values()) == {True, False}
    assert tooltip_at(page, 3, 0.01).startswith("gone")


def test_an_empty_file_says_why_and_an_invalid_address_is_harmless(page):
    open_file(page, web_service(), "--name", "nginx").wait_for(".placeholder", "filters of this")
    open_file(page, web_service(),
              fragment="#range=x-&zoom=no.such&by=constructor&table=x&compare=y&sort=%22&view=what")
    assert column(page, "Self")["parse"] == "40.0%"
    page.press("/", "/(/")
    assert page.texts(".found") == ["No match"]
