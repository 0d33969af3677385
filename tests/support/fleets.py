"""Made-up fleets, and their page."""

import time

from selenium.webdriver import Keys

from .programs import wait_until
from .streams import SECOND, Run


def recent(name, ago=30, **options):
    return Run(name, start=(int(time.time()) - ago) * SECOND, **options)


def deliver(agent):
    """Has a Scripted agent send the batches of its run, to be stored at their own times."""
    for message in agent.run.flush().messages:
        message.host_start_ns = message.batch.start_wall_ns
    return agent.deliver()


def shop():
    """Of all CPU time, nginx has half, the containers 30%, postgres 10%, and a shell the rest."""
    guests = [recent(name, labels={"role": name.split("-")[0]})
              for name in ("web-2", "web-10", "db-1")]
    guests[1].machine.labels.add(key="zone", value="b")
    for guest, count in zip(guests, (200, 300)):
        guest.add("main;accept", count, process="nginx", labels={"unit": "nginx.service"})
    for pid, container, count in (7, "cart*", 200), (8, "carton", 100):
        guests[0].add(f"main;serve_{pid}", count, process="node", pid=pid,
                      labels={"container": container, "pod": "prod/shop"})
    guests[2].add("main;query", 100, process="postgres", labels={"unit": "postgresql.service"})
    guests[2].add("main;loop", 100, process="sh", pid=9)
    return guests


def open_fleet(page, web, keys=""):
    page.open(f"{web.url}/#view=fleet{keys}")
    page.wait_for("[type=password]").send_keys(web.token, Keys.ENTER)
    page.wait_for(".fleet[aria-busy=false]")
    return page


def expect(page, selector, *texts):
    """Waits until just these are on show."""
    try:
        wait_until(lambda: page.texts(selector) == list(texts), f"{selector} is {texts}")
    except AssertionError as failure:
        raise AssertionError(f"{failure}, and not {page.texts(selector)}") from None


def expect_functions(page, *names):
    """Waits for the profile in which just these functions have samples of their own."""
    def shown():
        return {row["Function"] for row in page.rows("hotspots") if row["Self"] != "0.0%"}

    try:
        wait_until(lambda: shown() == set(names), f"the profile has {names}")
    except AssertionError as failure:
        raise AssertionError(f"{failure}, at {page.driver.current_url}: "
                             f"{page.texts('main')}") from None


def choose(page, name, text):
    wait_until(lambda: page.driver.execute_script(
        "return [...document.getElementsByName(arguments[0])[0].options]"
        ".find((option) => option.text === arguments[1])", name, text), text).click()


def enter(page, selector, text):
    field = page.wait_for(selector)
    field.send_keys(Keys.CONTROL, "a")
    field.send_keys(Keys.BACKSPACE, text, Keys.ENTER)
