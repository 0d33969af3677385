"""The fleet, its recordings and the login, in Chromium and Firefox. test_libvirt.py has domains."""

import contextlib
import datetime
import pathlib
import re
import threading
import zoneinfo

import pytest
from selenium.webdriver import ActionChains, Keys

from support import clickhouse
from support.browser import Firefox
from support.fleets import (choose, deliver, enter, expect, expect_functions, open_fleet, recent,
                            shop)
from support.link import Collector, Relay, greeted
from support.programs import AGENT, VIRTPROF, stopped, virtprof, wait_until
from support.streams import MILLISECOND, pb
from support.web import Web
from support.workloads import workload

pytestmark = pytest.mark.usefixtures("scratch")

NAMES, HEALTH = ".cell-guest > * > :first-child .link", ".status"


@pytest.fixture
def collector(start):
    running = Collector(start, "--web", "127.0.0.1:0")
    running.web = Web(running.background)
    return running


@pytest.fixture
def connect():
    """Connects scripted agents, which go on speaking however slow the test is."""
    def keep_alive():
        while not is_over.wait(1):
            for agent in agents:
                with contextlib.suppress(OSError):
                    agent.say(keep_alive={})

    def connect_one(run, **hello):
        agents.append(deliver(greeted(run, **hello)))
        return agents[-1]

    agents, is_over, speaker = [], threading.Event(), threading.Thread(target=keep_alive)
    speaker.start()
    yield connect_one
    is_over.set()
    speaker.join()
    for agent in agents:
        agent.close()


def serve(start, guests, store="store", **options):
    pathlib.Path("all.vprof").write_bytes(b"".join(guest.to_bytes() for guest in guests))
    virtprof("import", "all.vprof", "--store", store)
    return Web(start(VIRTPROF, "serve", "--store", store, "--web", 0, **options))


@contextlib.contextmanager
def failing(page, path):
    page.driver.execute_cdp_cmd("Network.enable", {})
    page.driver.execute_cdp_cmd("Network.setBlockedURLs", {"urls": [f"*/{path}*"]})
    try:
        yield
    finally:
        page.driver.execute_cdp_cmd("Network.setBlockedURLs", {"urls": []})


def walk_through_groups(page):
    choose(page, "fleet.by", "Unit")
    expect(page, ".cell-group", "nginx.service", "none", "postgresql.service")
    assert page.texts(".cell-share") == ["50.0%", "40.0%", "10.0%"]
    page.click(".groups button", "nginx.service")
    expect_functions(page, "accept")
    page.driver.back()
    page.click("[aria-label='Guests with nginx.service']")
    expect(page, NAMES, "web-10", "web-2")
    assert page.texts(".cell-cpus") == ["0.30", "0.20"]
    page.click(NAMES, "web-2")
    expect_functions(page, "accept")

    page.click("nav button", "Fleet")
    enter(page, "[name='fleet.unit']", "")
    enter(page, "[name='fleet.pod']", "shop")
    expect(page, NAMES, "web-2")
    choose(page, "fleet.by", "Container")
    expect(page, ".cell-group", "cart*", "carton")
    page.click(".groups button", "cart*")
    expect_functions(page, "serve_7")

    page.click("nav button", "Fleet")
    enter(page, "[name='fleet.pod']", "")
    choose(page, "fleet.by", "Label role")
    expect(page, ".cell-group", "web", "db")
    page.click(".groups button", "db")
    expect_functions(page, "query", "loop")

    page.click("nav button", "Fleet")
    enter(page, "[name='fleet.label']", "zone=b")
    expect(page, ".cell-used", "300 ms")
    page.click("[aria-label='Guests with web']")
    expect(page, NAMES, "web-10")
    choose(page, "fleet.by", "Service")
    page.click(".groups button", "nginx.service")
    expect_functions(page, "accept")
    assert "Samples 300" in page.texts(".stat")


@pytest.mark.skipif(not clickhouse.PROGRAM, reason=clickhouse.WHY_MISSING)
def test_groups_of_a_clickhouse_store_lead_to_their_guests_and_profiles(page, start, scratch):
    with clickhouse.cluster(scratch, 1) as servers:
        guests = [*shop(), recent("bare").host(run=MILLISECOND, delay=0)]
        open_fleet(page, serve(start, guests, clickhouse.location(servers, "shop")))
        assert page.texts(NAMES) == ["bare", "db-1", "web-2", "web-10"]
        expect(page, ".banner")
        walk_through_groups(page)


def test_firefox_in_another_zone_than_the_server_shows_the_same(start, monkeypatch):
    monkeypatch.setenv("TZ", "America/Los_Angeles")
    guests = shop()
    began = min(guest.time for guest in guests) // 10**9
    web = serve(start, guests)
    with Firefox("Asia/Tokyo") as page:
        open_fleet(page, web)
        local = datetime.datetime.fromtimestamp(began, zoneinfo.ZoneInfo("America/Los_Angeles"))
        shown = page.wait_for(".stat", "Figures from").get_property("title")
        assert f"{local:%H:%M:%S}" in shown and local.tzname() in shown
        choose(page, "fleet.period", "6h")
        page.wait_for(".fleet[aria-busy=false]")
        walk_through_groups(page)
        page.point_at_frame(3, 0.1).click().perform()
        page.wait_for("button", "Reset zoom")
        page.click(".tables button", "Groups")
        page.wait_for(".tables .groups td", "%")
        assert page.errors() == []


def test_guests_are_found_and_sorted_and_fit_narrow_windows(page, collector, connect):
    web_2, web_10, db_1 = shop()
    connect(web_2)
    connect(db_1)
    deliver(greeted(web_10)).close()
    open_fleet(page, collector.web, "&name=sh&label=role%3Ddb&since=%2B1s&until=soon")
    expect(page, HEALTH, "Connected", "Connected", "Not connected")
    assert page.texts(".cell-cpus") == ["0.20", "0.50", "0.30"]
    assert "lacks --allow-control" in page.texts(".cell-record")[0]
    for heading, first in ("Guest", "web-10"), ("Guest", "db-1"), ("Health", "web-10"):
        page.click("th button", heading)
        expect(page, f"tr:first-child {NAMES}", first)
    for typed, found in (("role=web", ["web-10", "web-2"]), (' Role = "DB" ', ["db-1"]),
                         ("web not connected", ["web-10"]), ("", ["web-10", "db-1", "web-2"])):
        enter(page, ".fleet [type=search]", typed)
        expect(page, NAMES, *found)
    try:
        for width in 1024, 901, 375:
            page.resize(width, 800)
            assert page.driver.execute_script("""
                return [...document.querySelectorAll('.fleet *')]
                    .filter((part) => part.getBoundingClientRect().right > arguments[0])
                    .map((part) => part.outerHTML)""", width) == []
    finally:
        page.resize(1440, 900)


def test_a_refresh_keeps_the_readers_place_in_a_long_list(page, collector, connect):
    for number in range(60):
        collector.take(recent(f"web-{number}").add("main"))
    open_fleet(page, collector.web).all_rows("guests")
    last = page.wait_for(NAMES, "web-59")
    last.send_keys(Keys.SHIFT)
    connect(recent("web-59").add("main"))
    page.wait_for(".status.good")
    assert page.driver.switch_to.active_element == last
    assert page.wait_for(".guests").get_property("scrollTop") > 2000


def skip_an_hour(page):
    page.driver.execute_script("const {now} = Date; Date.now = () => now() + 3600e3")


def test_health_that_is_out_of_date_is_unknown_and_polling_goes_on(page, start, collector, connect):
    connect(recent("web-1").add("main"))
    web = Web(start(VIRTPROF, "serve", "--store", "store", "--web", 0))
    expect(open_fleet(page, web), HEALTH, "Connected")
    with failing(page, "api/fleet"):
        page.press("r")
        expect(page, HEALTH, "Unknown")
        page.wait_for(".banner", "does not answer")
    expect(page, HEALTH, "Connected")

    page.click("nav button", "Profile")
    with stopped(web.background.pid):
        skip_an_hour(page)
        page.click("nav button", "Fleet")
        assert page.texts(HEALTH) == ["Unknown"] and page.texts(".stale-figures .cell-cpus")
        skip_an_hour(page)  # while a request is under way
    expect(page, HEALTH, "Connected")

    collector.stop()
    page.wait_for(".banner", "collector has stopped")
    assert page.texts(".status.good") == []


def test_a_second_agent_takes_nothing_away_and_a_frozen_one_shows(page, collector, connect):
    first, second = recent("web-1", labels={"role": "web"}), recent("web-1", ago=10)
    second.add("main").batch.next_duration_ns = 100 * MILLISECOND
    connect(first.add("main"), allows_control=True)
    with contextlib.closing(deliver(greeted(second))):
        expect(open_fleet(page, collector.web), ".status.warning", "1 silent")
        assert page.texts(".cell-guest") == ["web-1 role=web"]
        assert page.wait_for("button", "Record…").is_enabled()


def test_a_guest_without_an_agent_has_the_hosts_figures(page, start):
    bare, watched = recent("bare"), recent("sampled", sampler="host").add("[guest user]", 250)
    for _ in range(2):
        bare.host(run=600 * MILLISECOND, delay=200 * MILLISECOND).close_batch()
    open_fleet(page, serve(start, [bare, watched, recent("web-1").add("main", 100)]))
    expect(page, "tr:not(:last-child) .cell-health", *["No agent seen from the host"] * 2)
    expect(page, ".banner")
    assert page.texts(".cell-cpus") == ["0.60", "0.25", "0.10"]
    assert page.texts(".cell-stolen")[0] == "25.0% by the host"
    page.click(NAMES, "sampled")
    expect_functions(page, "[guest user]")


def test_a_guest_that_went_long_ago_is_found_by_label_and_opens_its_last_minutes(page, collector):
    deliver(greeted(recent("old", ago=7200, labels={"role": "web"}).add("main;before"))).close()
    deliver(greeted(recent("new").add("main;now"))).close()
    expect(open_fleet(page, collector.web, "&fleet.search=role%3Dweb"), NAMES, "old")
    assert page.texts(".cell-cpus") == ["–"]
    page.click(NAMES, "old")
    expect_functions(page, "before")


def test_a_guest_with_an_agent_leads_to_the_hosts_view_and_its_exits(page, start):
    vcpu = {"process": "qemu", "pid": 4000, "labels": {"domain": "web-1"}}
    exits = [pb.SampleType(event="vm-exits", unit=unit, period=1)
             for unit in (pb.UNIT_EVENTS, pb.UNIT_NANOSECONDS)]
    outside = recent("web-1", sampler="host", other_types=exits).add("emulate", 100, **vcpu)
    for event in 1, 2:
        outside.add("ask", event=event, weight=1000, attributes={"reason": "cpuid"}, **vcpu)
    clocks = recent("web-1").host(run=MILLISECOND, delay=0)
    open_fleet(page, serve(start, [recent("web-1").add("work", 100), outside, clocks]))
    for link, function in ("web-1", "work"), ("Host’s view", "emulate"), ("Exits", "ask"):
        page.click(".cell-guest button", link)
        expect_functions(page, function)
        page.driver.back()


def tick(page, process):
    enter(page, "dialog [type=search]", str(process.pid))
    page.click(f"dialog [value='{process.pid}']")


def ordered(web):
    return [each for each in web.ask("/api/sources").json()["sources"] if each["kind"] == "ordered"]


def wait_for_samples(web):
    source, = wait_until(lambda: ordered(web), "it has begun")
    wait_until(lambda: b"sixty" in web.ask("/api/report", source=source["id"]).body, "samples come")


def test_one_recording_starts_outlasts_its_dialog_and_does_not_stick(page, start, collector):
    busy, brief = start(workload("shares.c")), start("sleep", "1000")
    deliver(greeted(recent("db-1").add("main;query"))).close()
    start(AGENT, "stream", "--to", "unix:in", "--allow-control")
    open_fleet(page, collector.web).click("button:enabled", "Record…")
    tick(page, busy)
    tick(page, brief)
    page.wait_for("dialog [name=duration]").send_keys(Keys.CONTROL, "a", Keys.NULL, "600")
    page.wait_for("dialog [type=search]").send_keys(Keys.ENTER)
    assert "Child processes are recorded" in page.texts(".choice")[0]
    brief.kill()
    page.click("button:enabled", "Start recording")
    page.wait_for("[role=alert]", f"no longer ticked: sleep ({brief.pid})")
    assert ordered(collector.web) == []

    with failing(page, "api/sources"):
        ActionChains(page.driver).double_click(page.wait_for(".primary:enabled")).perform()
        page.wait_for("dialog .warning", "progress is unknown")
    page.wait_for("dialog progress")
    page.press(Keys.ESCAPE)
    wait_for_samples(collector.web)
    page.click(".banner button", "Finish now")
    page.click(".banner button", "Open")
    page.wait_for(".hotspots td", "sixty")
    assert [re.fullmatch(r"\d{8}-\d{6}Z-.*", each["id"]) and each["state"]
            for each in ordered(collector.web)] == ["ready"]

    page.press("3")
    page.click(NAMES, "db-1")
    expect_functions(page, "query")
    page.press("3")
    deliver(greeted(recent("db-1", ago=5).add("main;vacuum"))).close()
    page.click(NAMES, "db-1")
    expect_functions(page, "query", "vacuum")


def test_a_recording_whose_link_broke_can_be_opened(page, start, collector):
    busy = start(workload("shares.c"))
    with Relay("relay", "in") as relay:
        agent = start(AGENT, "stream", "--to", "unix:relay", "--allow-control")
        open_fleet(page, collector.web).click("button:enabled", "Record…")
        tick(page, busy)
        enter(page, "dialog [name=duration]", "600")
        wait_for_samples(collector.web)
        relay.cut()
        page.wait_for("dialog", "broke")
        page.click("button", "Open what was recorded")
        page.wait_for(".hotspots td", "sixty")
        page.wait_for(".banner", "cut short")
        agent.kill()
    page.press("3")
    page.wait_for("h2", "No guests yet")


def test_the_login_names_what_went_wrong(page, start):
    web = serve(start, shop())
    link = web.link
    assert web.send(link).status == 303
    page.open(f"{link}#view=fleet").wait_for("h2", "link has been used")
    page.wait_for("code", "web-token")
    for typed in "wrong", "‘curly’":
        enter(page, "[type=password]", typed)
        page.wait_for("[role=alert]", "not this server")
    with failing(page, "api/login"):
        enter(page, "[type=password]", web.token)
        page.wait_for("[role=alert]", "does not answer")
    enter(page, "[type=password]", f' "{web.token}" ')
    expect(page, NAMES, "db-1", "web-2", "web-10")
    assert "code=" not in page.driver.current_url
    for wrong_key in "0" * 32, "%E2%82%AC":
        page.open(f"{web.url}/?key={wrong_key}#view=fleet")
        expect(page, NAMES, "db-1", "web-2", "web-10")
