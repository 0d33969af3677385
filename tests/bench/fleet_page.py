"""How soon the fleet's page answers, with 1,000 agents connected and their samples in the store."""

import contextlib
import pathlib
import resource
import time

from support.browser import Browser
from support.fleets import open_fleet
from support.link import Collector, greeted
from support.programs import Background
from support.streams import SECOND, Run
from support.web import Web

from .measure import ROUNDS, print_table, scratch_folder, spread
from .page import AFTER_PAINT
from .store import MINUTE_SAMPLES, fleet_stream, make_parser, measure, real_minutes

GUESTS = 1000

# Each step's action, and what is on the page once it is done.
STEPS = {
    "every guest's health": ("location.hash = 'view=fleet'", ".status"),
    "  and then their figures": ("", ".fleet[aria-busy=false]"),
    "a search": ("type('.fleet [type=search]', 'guest-99', 'input')", ".guests"),
    "clearing it": ("type('.fleet [type=search]', '', 'input')", ".guests"),
    "a sort": ("find('[data-key=cpus]').click()", ".guests"),
    "grouping by process": ("type('[name=\"fleet.by\"]', 'name', 'change')", ".groups td"),
    "one guest's profile": ("location.hash = 'guest=guest-7'", ".hotspots td"),
}
TIME_STEP = AFTER_PAINT + """
    const [awaited, done, began] = [...arguments, performance.now()];
    const find = (selector) => document.querySelector(selector);
    const type = (selector, value, event) =>
        Object.assign(find(selector), {value}).dispatchEvent(new Event(event));
    const check = () => (find(awaited) ? done(performance.now() - began) : afterPaint(check));
    ACTION;
    afterPaint(check);"""


def time_steps(browser, web, agents):
    for agent in agents:
        agent.say(keep_alive={})
    browser.open(f"{web.url}/#guest=none").wait_for(".side[aria-busy=false]")
    return [browser.driver.execute_async_script(TIME_STEP.replace("ACTION", action), awaited)
            for action, awaited in STEPS.values()]


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--stored", type=int, default=15,
                        help="minutes of each guest in the store (default: 15)")
    parser.set_defaults(minutes=5)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)

    with scratch_folder(), contextlib.ExitStack() as stack:
        minutes = real_minutes(options, pathlib.Path.cwd())
        # They lie ahead, so that none leaves the page's last 15 minutes while it is measured.
        measure("import", "-", "--store", "store",
                feed=fleet_stream(minutes, GUESTS, options.stored, int(time.time()) * SECOND))
        collector = Collector(lambda *command: Background(command, pathlib.Path("collector")),
                              "--web", "127.0.0.1:0")
        stack.callback(collector.kill)
        web, browser = Web(collector.background), stack.enter_context(Browser())
        agents = [greeted(Run(f"guest-{number}")) for number in range(GUESTS)]
        browser.driver.set_script_timeout(600)
        assert f"Connected {GUESTS:,}" in open_fleet(browser, web).texts(".stat")
        assert browser.texts(".cell-cpus")[0] != "–"
        rounds = [time_steps(browser, web, agents) for _ in range(ROUNDS)]
    print_table(f"The fleet's page: {GUESTS:,} guests, with "
                f"{GUESTS * options.stored * MINUTE_SAMPLES:,} samples; drawn without a GPU",
                ["", "ms to be on screen"],
                [[step, spread(times, ".0f")] for step, times in zip(STEPS, zip(*rounds))])


if __name__ == "__main__":
    main()
