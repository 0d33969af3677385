"""Headless Chromium and Firefox, and the page as a user meets it."""

import os
import re
import shutil

from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.file_detector import UselessFileDetector

from .marionette import Marionette
from .programs import wait_until

FLAGS = ("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update",
         "--disable-dev-shm-usage")
FLAME_ROW_HEIGHT = 18


class Browser:
    def __init__(self, width=1440, height=900):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        options.accept_insecure_certs = True
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        for flag in FLAGS + ("--no-sandbox",) * (os.geteuid() == 0):
            options.add_argument(flag)
        self.driver = webdriver.Chrome(service=Service(shutil.which("chromedriver")),
                                       options=options)
        self.resize(width, height)

    def resize(self, width, height):
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {
            "width": width, "height": height, "deviceScaleFactor": 1, "mobile": False})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.driver.quit()

    def open(self, url):
        """Loads it anew, even if only the fragment differs."""
        self.driver.get("about:blank")
        self.driver.get(url)
        return self

    def errors(self):
        """What scripts, the security policy and failed requests have logged since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def texts(self, selector):
        """Of the elements that are on show, with white space made single."""
        return self.driver.execute_script("""
            return [...document.querySelectorAll(arguments[0])]
                .filter((found) => found.checkVisibility())
                .map((found) => found.innerText.replace(/\\s+/g, ' ').trim())""", selector)

    def rows(self, table):
        """Each row that has been drawn, by the headings' first words."""
        headings, *rows = self.driver.execute_script("""
            return [...document.querySelectorAll(arguments[0])].map((row) => [...row.cells]
                .filter((cell) => cell.checkVisibility())
                .map((cell) => cell.innerText.replace(/\\s+/g, ' ').trim()))
            """, f".{table} tr") or [[]]
        keys = [text.split(" ")[0].strip(",") for text in headings]
        return [dict(zip(keys, cells)) for cells in rows if cells]

    def all_rows(self, table):
        """Scrolls to the table's end, so that every row is drawn."""
        wait_until(lambda: self.driver.execute_script("""
            const table = document.querySelector(arguments[0]);
            const drawn = table.querySelectorAll('tr').length;
            table.scrollTop = table.scrollHeight;
            return drawn === Number(table.firstChild.getAttribute('aria-rowcount'))""",
                                                      f".{table}"), f"all {table} are drawn")
        return self.rows(table)

    def frames(self, depth):
        """Each frame's name, and its total share and samples, from a row of the flame graph."""
        return self.driver.execute_script("""
            const flame = document.querySelector('.flame');
            const {x, y, width} = flame.firstChild.getBoundingClientRect();
            const frames = [];
            for (let at = 0; at < width; at++) {
                flame.dispatchEvent(new PointerEvent('pointermove',
                                                     {clientX: x + at, clientY: y + arguments[0]}));
                if (flame.querySelector('.outline').hidden) continue;
                const tooltip = document.querySelector('.tooltip');
                const cells = [...tooltip.querySelectorAll('tr')[1].cells];
                frames.push([tooltip.querySelector('strong').textContent,
                             [cells[1].textContent, cells.at(-1).textContent]]);
            }
            return frames""", (depth + 0.5) * FLAME_ROW_HEIGHT)

    def wait_for(self, selector, text=""):
        """The first element on show that holds the text."""
        def find():
            return self.driver.execute_script("""
                return [...document.querySelectorAll(arguments[0])].find((found) =>
                    found.checkVisibility() && found.textContent.includes(arguments[1]))""",
                                              selector, text)

        return wait_until(find, f"the page has {selector} with {text!r}")

    def click(self, selector, text=""):
        self.wait_for(selector, text).click()

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def point(self, selector, across, down):
        """Actions that start at a share of an element's width, and some pixels below its top."""
        box = self.driver.find_element(By.CSS_SELECTOR, selector).rect
        actions = ActionChains(self.driver, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(
            round(box["x"] + across * box["width"]), round(box["y"] + down))
        return actions

    def point_at_frame(self, depth, across):
        self.wait_for(".flame canvas")
        return self.point(".flame canvas", across, (depth + 0.5) * FLAME_ROW_HEIGHT)

    def drag(self, side, start, end):
        """Over the timeline of the base or the current side, between two shares of its width."""
        self.wait_for(f".{side} .tick")
        self.point(f".{side} .axis", start, 10).click_and_hold().perform()
        self.point(f".{side} .axis", end, 10).release().perform()


class Firefox(Browser):
    def __init__(self, zone, width=1440, height=900):
        self.marionette, self.seen_errors = Marionette({"TZ": zone}), 0
        self.driver = webdriver.Remote(self.marionette, options=webdriver.FirefoxOptions(),
                                       file_detector=UselessFileDetector())
        self.resize(width, height)

    def resize(self, width, height):
        self.driver.set_window_size(width, height)

    def errors(self):
        """Those of pages, and not of Firefox's own scripts."""
        log = self.marionette.firefox
        logged = re.findall(r"JavaScript error: (?:http|file):.*", log.stdout + log.stderr)
        errors, self.seen_errors = logged[self.seen_errors:], len(logged)
        return errors
