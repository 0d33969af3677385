"""What earlier releases wrote. The files in tests/formats never change."""

from .profiles import parse_folded, report_json, report_stacks
from .programs import ROOT

VERSIONS = sorted((ROOT / "tests/formats").iterdir())


def assert_whole(version, *source):
    """The source has the stacks and totals that its release reported."""
    assert report_stacks(*source) == parse_folded((version / "used.folded").read_text())
    waits = parse_folded((version / "waits.folded").read_text())
    assert report_stacks(*source, "--off-cpu") == waits
    report = report_json(*source)
    for line in (version / "totals.txt").read_text().splitlines():
        key, value = line.split()
        assert report[key] == int(value), key
