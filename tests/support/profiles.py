"""Reading reports back, and judging shares."""

import json
import math

from .programs import virtprof


def report_json(*source):
    return json.loads(virtprof("report", *source, "--format", "json").stdout)


def parse_folded(text):
    """{(process, outermost, ..., innermost): count}"""
    lines = (line.rsplit(" ", 1) for line in text.splitlines())
    return {tuple(stack.split(";")): int(count) for stack, count in lines}


def report_stacks(*source):
    return parse_folded(virtprof("report", *source, "--format", "folded").stdout)


def count(stacks, test=lambda stack: True):
    return sum(weight for stack, weight in stacks.items() if test(stack))


def share(stacks, test):
    return count(stacks, test) / count(stacks)


def share_in(stacks, function):
    return share(stacks, lambda stack: function in stack[1:])


def whole_share(stacks):
    return 1 - share_in(stacks, "[truncated]")


def assert_matches_cpu_time(report, seconds):
    """Within 10% of the kernel's figure, which may or may not count what the host took."""
    period = report["samplings"][0]["longest_period"]
    unmarked = 0 if report["stolen_source"] == "ticks" else report["steal_clock_ns"] or 0
    sampled = report["used_ns"] + report["lost"] * period
    stolen = report["stolen_ns"] or 0
    assert 0.9 * (sampled - unmarked) <= seconds * 1e9 <= 1.1 * (sampled + stolen)


def samples_needed(tolerance):
    """So many that chance moves a share by `tolerance` less than once in 10,000 runs."""
    return math.ceil((4 * 0.5 / tolerance) ** 2)
