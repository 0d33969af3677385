"""What an earlier release stored must open, whole. The files in tests/formats never change."""

import shutil

import pytest

from support.profiles import parse_folded, report_json, report_stacks
from support.programs import ROOT, virtprof

VERSIONS = sorted((ROOT / "tests/formats").iterdir())


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def version(request, scratch):
    shutil.copytree(request.param, scratch, dirs_exist_ok=True)
    return scratch


@pytest.mark.parametrize("source", [["recording.vprof"], ["--store", "store"]])
def test_it_opens_with_the_same_stacks_and_totals(version, source):
    assert report_stacks(*source) == parse_folded((version / "used.folded").read_text())
    waits = parse_folded((version / "waits.folded").read_text())
    assert report_stacks(*source, "--off-cpu") == waits
    report = report_json(*source)
    for line in (version / "totals.txt").read_text().splitlines():
        key, value = line.split()
        assert report[key] == int(value), key


def test_its_store_knows_its_batches_and_takes_new_ones(version):
    before = report_json("--store", "store")["samples"]
    virtprof("import", "recording.vprof", "--store", "store")
    assert report_json("--store", "store")["samples"] == before
    virtprof("import", "recording.vprof", "--store", "store", "--guest", "another")
    assert report_json("--store", "store")["samples"] == 2 * before
