"""How soon the page shows 1,000,000 samples of 50,000 stacks, and how fast it zooms.

SAMPLES and STACKS, in the environment, set other sizes.
"""

import os
import pathlib
import random

from support.browser import FLAME_ROW_HEIGHT, Browser
from support.programs import VIRTPROF, Background, virtprof, wait_until
from support.streams import USED, Run, pb
from support.web import Web

from .measure import ROUNDS, print_table, scratch_folder, spread

SAMPLES = int(os.environ.get("SAMPLES", 1_000_000))
STACKS = int(os.environ.get("STACKS", 50_000))
THREADS, RATE, FUNCTIONS, DEEPEST = 8, 1000, 5000, 40

# A timer that is set in an animation frame fires once that frame has been painted.
AFTER_PAINT = "const afterPaint = (then) => requestAnimationFrame(() => setTimeout(then));"

WATCH_LOADING = AFTER_PAINT + """
    new MutationObserver((_, observer) => {
        if (!document.querySelector('.hotspots td')) return;
        observer.disconnect();
        afterPaint(() => (window.shownAt = performance.now()));
    }).observe(document, {childList: true, subtree: true});"""

TIME_CLICK = AFTER_PAINT + """
    const [across, down, done] = arguments;
    const flame = document.querySelector('.flame');
    const {x, y, width} = flame.firstChild.getBoundingClientRect();
    const [before, began] = [location.hash, performance.now()];
    flame.dispatchEvent(new MouseEvent('click', {clientX: x + across * width, clientY: y + down}));
    afterPaint(() => done(location.hash === before ? null : performance.now() - began));"""


def write_recording(path):
    """Each stack branches off an earlier one. All are sampled, and some far more than others."""
    chance, made, paths = random.Random(1), Run(), {("main",): None}
    known = list(paths)
    while len(paths) < STACKS:
        trunk = chance.choice(known)[:chance.randrange(1, DEEPEST - 5)]
        grown = trunk + tuple(f"lib{number % 7}.so!function_{number}" for number in
                              chance.sample(range(FUNCTIONS), chance.randint(1, 5)))
        paths[grown] = None
        known.append(grown)
    stacks = [made.add_stack(names, "app") for names in paths]
    drawn = stacks + chance.choices(stacks, [(1 + rank) ** -0.7 for rank in range(STACKS)],
                                    k=SAMPLES - STACKS)
    chance.shuffle(drawn)
    for turn, first in enumerate(range(0, SAMPLES, RATE)):
        cpu, second = turn % THREADS, drawn[first:first + RATE]
        made.batch.tracks.append(pb.Track(
            kind=USED, cpu=cpu, stacks=second, time_steps_us=[10**6 // RATE - 1] * len(second),
            threads=[made.add_thread(100, 100 + cpu, "app", "worker", 1)] * len(second)))
        if cpu == THREADS - 1:
            made.close_batch()
    made.write(path)


def measure(browser, url):
    """Milliseconds to the first paint, and for each zoom, inwards and then out again."""
    driver = browser.open(url).driver
    shown = wait_until(lambda: driver.execute_script("return window.shownAt"), "it is on screen")
    assert f"{SAMPLES:,}" in browser.texts(".stats")[0]
    zooms = [driver.execute_async_script(TIME_CLICK, 0.001, (depth + 0.5) * FLAME_ROW_HEIGHT)
             for depth in (2, 3, 4, 6, 8, 5, 1, 0)]
    assert None not in zooms and not browser.errors()
    return shown, zooms


def main():
    with scratch_folder(), Browser() as browser:
        write_recording("large.vprof")
        virtprof("report", "large.vprof", "--format", "html", "-o", "large.html")
        server = Background([VIRTPROF, "serve", "large.vprof", "--web", 0], pathlib.Path("serve"))
        try:
            web = Web(server)
            browser.open(web.link).wait_for(".hotspots td")
            browser.driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument",
                                           {"source": WATCH_LOADING})
            urls = {"file": pathlib.Path("large.html").resolve().as_uri(), "serve": web.url}
            results = {name: [measure(browser, url) for _ in range(ROUNDS)]
                       for name, url in urls.items()}
        finally:
            server.kill()
        print_table(
            f"The page: {SAMPLES:,} samples of {STACKS:,} stacks, "
            f"in a file of {os.path.getsize('large.html') / 1e6:.1f} MB; drawn without a GPU",
            ["", "ms to be on screen", "ms to zoom"],
            [[name, spread((shown for shown, _ in rounds), ".0f"),
              spread((zoom for _, zooms in rounds for zoom in zooms), ".0f")]
             for name, rounds in results.items()])


if __name__ == "__main__":
    main()
