"""What the page shows, what its address says and what it exports are one thing."""

import json
import os
import pathlib
import time

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from support.link import Collector
from support.programs import VIRTPROF, virtprof, wait_until
from support.streams import MILLISECOND, SECOND, START, Run
from support.web import Web

from .test_page import column, open_file, web_service

pytestmark = pytest.mark.usefixtures("scratch")


def serve(page, start, *sources, fragment="", **options):
    web = Web(start(VIRTPROF, "serve", *sources, "--web", 0, **options))
    page.open(f"{web.link}#{fragment}")
    return web


def settle(page):
    wait_until(lambda: page.texts(".stat") and not page.texts("[aria-busy=true]"), "it has loaded")


def stat(page, title, side="current"):
    settle(page)
    return dict(zip(page.texts(f".{side} .stat dt"), page.texts(f".{side} .stat dd"))).get(title)


def export(page, name):
    """The bytes of a download."""
    folder = pathlib.Path(f"downloads-{time.monotonic_ns()}").resolve()
    page.driver.execute_cdp_cmd("Browser.setDownloadBehavior",
                                {"behavior": "allow", "downloadPath": str(folder)})
    settle(page)
    page.click("header button", "Export")
    page.click("dialog a", name)
    [saved] = wait_until(lambda: [path for path in folder.glob(f"*.{name}") if path.stat().st_size],
                         f"the {name} is saved")
    page.wait_for(".exported[aria-busy=false]")
    assert page.texts(".exported .warning") == []
    page.click("dialog [aria-label=Close]")
    return saved.read_bytes()


def seconds(first, last):
    return f"{START // MILLISECOND + 1000 * first}-{START // MILLISECOND + 1000 * last}"


def early_and_late():
    """`early` runs in the first four seconds of ten, and is renamed; `late` runs in the others."""
    recording = Run("web-1")
    for second in range(10):
        who = ({"process": "early", "pid": 1, "thread": "old" if second < 2 else "new"}
               if second < 4 else {"process": "la*te", "pid": 2})
        recording.add(f"main;step{second}", 100, at=500 * MILLISECOND, **who).close_batch()
    return recording


def test_times_are_shown_and_read_in_the_servers_zone(page, start):
    page.driver.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Tokyo"})
    serve(page, start, early_and_late().write("a.vprof"),
          env={**os.environ, "TZ": "EST5EDT,M3.2.0,M11.1.0"})
    assert stat(page, "Time") == "2025-03-01 09:30:00 – 09:30:10 EST"
    page.wait_for("[name=since]").send_keys("2025-03-01 09:30:02", Keys.ENTER)
    assert stat(page, "Samples") == "800"
    page.wait_for("[name=until]").send_keys("09:30:05 EST", Keys.ENTER)
    assert stat(page, "Samples") == "300"
    page.driver.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": ""})


def test_a_lane_stays_chosen_where_it_is_empty_and_a_zoom_has_a_way_out(page, start):
    serve(page, start, early_and_late().write("a.vprof"),
          fragment=f"lane=web-1*early.1&range={seconds(6, 9)}")
    page.click("button", "Zoom in")
    assert stat(page, "Samples") == "0" and page.texts(".chip") == ["early 1"]
    page.wait_for("h2", "No samples in this selection")
    page.click("button", "Zoom out")
    assert stat(page, "Samples") == "400" and "Zoom out" not in page.texts("button")
    page.click("[aria-label='Inside early']")
    assert page.texts(".depth-3 .name") == ["new 1"]


def test_a_search_speaks_of_the_zoomed_frame_and_finds_steal_time(page):
    open_file(page, web_service()).press("/", "[stolen]")
    assert page.texts(".found") == ["2.50 s stolen matched"]
    assert column(page, "Stolen")["render"] == "2.50 s"
    page.press(Keys.ESCAPE)
    page.point_at_frame(3, 0.1).click().perform()
    page.press("/", "vfs_write")
    assert page.texts(".found") == ["No match in this frame, but some outside it"]


def test_back_undoes_a_whole_search_or_a_run_of_arrow_keys_and_no_more(page):
    open_file(page, web_service()).wait_for(".flame")
    page.press("/", "pars")
    page.drag("current", 0.1, 0.4)
    dragged = page.driver.current_url
    page.press(*[Keys.RIGHT] * 5)
    assert page.driver.current_url != dragged and "search=pars&" in page.driver.current_url
    page.driver.back()
    assert page.driver.current_url == dragged
    page.driver.back()
    assert page.driver.current_url.endswith("#search=pars")
    page.driver.back()
    assert page.driver.current_url.endswith("it.html")
    page.wait_for(".hotspots td", "render")


def test_the_time_range_and_the_graph_are_a_few_tabs_away_however_many_lanes_there_are(page, start):
    recording = Run()
    for pid in range(1, 40):
        recording.add("main", 100 - pid, pid=pid)
    serve(page, start, recording.write("a.vprof"))
    settle(page)
    stops = []
    while "flame" not in stops and len(stops) < 30:
        page.press(Keys.TAB)
        stops.append(page.driver.switch_to.active_element.get_attribute("class"))
    assert stops.index("overlay") < 15 and "flame" in stops
    page.press("s", Keys.TAB, Keys.DOWN, Keys.DOWN, Keys.ENTER)
    assert page.texts(".chip") == ["app 2"]


def overlap(*boxes):
    return all(max(box[low] for box in boxes) + 1 < min(box[high] for box in boxes)
               for low, high in (("left", "right"), ("top", "bottom")))


@pytest.mark.parametrize("width", [1024, 375])
def test_a_narrow_window_hides_nothing_and_does_not_overflow(page, start, width):
    web = serve(page, start, web_service().write("a.vprof"))
    settle(page)
    page.resize(width, 900)
    try:
        for view in "", "wall=1", f"view=compare&base.range={seconds(0, 4)}":
            page.open(f"{web.url}/#{view}&lane=web-1&range={seconds(5, 9)}&name=app")
            assert page.wait_for(".hotspots th:has([data-key=name])").rect["width"] >= 150
            boxes = page.driver.execute_script("""
                return [...document.querySelectorAll(
                    'header button, .field, .chips > *, .toolbar > *, .stat, .hotspots th')]
                    .filter((found) => found.checkVisibility())
                    .map((found) => [found.textContent, found.getBoundingClientRect()])""")
            for number, (text, box) in enumerate(boxes):
                assert box["right"] <= width, text
                assert not [other for other, beside in boxes[:number] if overlap(box, beside)]
    finally:
        page.resize(1440, 900)


def test_a_comparison_shows_each_sides_name_filters_totals_and_warnings(page):
    Run("web-1").add("main;parse", 30).write("before.vprof", end=False)
    open_file(page, web_service(), "--base", "before.vprof", "--name", "app", "--exclude", "flush")
    assert (stat(page, "Samples", "base"), stat(page, "CPU used")) == ("30", "4.00 s")
    assert [Select(page.wait_for(f".{side} select")).first_selected_option.text
            for side in ("base", "current")] == ["before.vprof (base)", "it.vprof (current)"]
    assert page.texts(".origin") == ["Filtered by --name app --exclude ..."] * 2
    page.wait_for(".base .banner", "cut short")
    page.click("button", "Off CPU")
    page.wait_for("h2", "The base has no waits")


def test_a_spike_is_compared_with_the_time_before_it_and_exported_with_that_base(page, start):
    serve(page, start, web_service().write("a.vprof"), fragment="since=%2B5s")
    page.click(".finding button", "Compare with before")
    page.wait_for(".hotspots td", "▲")
    settle(page)
    assert column(page, "Self")["render"] == "▲ +0.200 (+200.0%)"
    exported = json.loads(export(page, "json"))
    assert (exported["base"]["samples"], exported["samples"]) == (2500, 5000)
    assert (exported["rows"][0]["function"], exported["rows"][0]["gain"]) == ("render", 0.2)
    shown = column(page, "Self")
    pathlib.Path("sent.html").write_bytes(export(page, "html"))
    assert column(page.open(pathlib.Path("sent.html").resolve().as_uri()), "Self") == shown


def test_an_export_holds_the_chosen_lane_and_range_and_a_failed_one_says_so(page, start):
    other = Run("secret-1").add("main;hidden", 5).write("b.vprof")
    web = serve(page, start, early_and_late().write("a.vprof"), other,
                fragment=f"range={seconds(3, 6)}")
    page.click("[aria-label='Inside web-1']")
    page.click(".name", "la*te")
    assert export(page, "folded") == b"la*te;main;step4 100\nla*te;main;step5 100\n"
    assert b"secret" not in export(page, "html")
    web.background.kill()
    page.press("e")
    page.click("dialog a", "svg")
    page.wait_for("dialog .warning", "profile.svg could not be made. The server does not answer.")


def test_off_cpu_does_not_outlast_a_switch_to_a_recording_without_waits(page, start):
    serve(page, start, web_service().write("a.vprof"), Run().add("main", 7).write("b.vprof"),
          fragment="source=1&off-cpu=1")
    page.wait_for(".hotspots td", "nap")
    Select(page.wait_for("[aria-label=Source]")).select_by_value("2")
    assert export(page, "folded") == b"app;main 7\n" and "off-cpu" not in page.driver.current_url


def test_a_live_stores_export_holds_what_was_loaded_whatever_came_since(page, start):
    """The guests' batches of a second start at different times, and straddle the steps."""
    def send(name, first, count):
        stream = Run(name, start=began + int(first * SECOND))
        for number in range(count):
            stream.add(f"main;at{first + number}", 10).close_batch()
        for message in stream.messages:
            message.host_start_ns = message.batch.start_wall_ns
        collector.take(stream)

    collector, began = Collector(start, "--web", "127.0.0.1:0"), (int(time.time()) - 60) * SECOND
    web = Web(collector.background)
    send("web-1", 0.3, 10)
    send("web-2", 0.7, 8)
    page.open(web.url).wait_for("[type=password]").send_keys(web.token, Keys.ENTER)
    page.wait_for(".hotspots td")
    send("web-2", 9.7, 5)
    for narrow in (lambda: None, lambda: page.drag("current", 0.3, 0.6)):
        narrow()
        exported = json.loads(export(page, "json"))
        assert {row["function"] for row in exported["rows"]} == set(column(page, "Self"))
        assert f"{exported['samples']}" == stat(page, "Samples")

    send("web-3", 3, 2)
    page.press("e")
    page.wait_for(".exported .warning", "The source now has")


def test_a_steady_load_is_steady_however_a_stores_batches_fall_into_the_ranges(page, start):
    """Steps of two seconds have one batch or two."""
    recording = Run(interval=1500 * MILLISECOND)
    for _ in range(8):
        recording.add("main;work", 750)
        recording.batch.guest_clocks.busy_ns.append(750 * MILLISECOND)
        recording.close_batch()
    virtprof("import", recording.write("a.vprof"), "--store", "store")
    serve(page, start, "--store", "store",
          fragment=f"view=compare&base.range={seconds(0, 2)}&range={seconds(2, 4)}")
    assert (stat(page, "Samples", "base"), stat(page, "Samples")) == ("750", "1,500")
    page.wait_for(".headline", "0.500 → 0.500 cores")


def test_a_link_to_a_range_outlasts_a_stores_latest_minutes(page, start):
    later = Run("web-1", start=START + 3600 * SECOND).add("main;later", 5).write("b.vprof")
    virtprof("import", early_and_late().write("a.vprof"), later, "--store", "store")
    serve(page, start, "--store", "store", fragment=f"range={seconds(2, 4)}")
    assert set(column(page, "Self")) == {"main", "step2", "step3"}
