"""The manual leads only to pages, headings, files and messages that exist."""

import re

import pytest

from support.programs import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
FOLDERS = ("agent", "common", "host", "probe", "proto", "report")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)]


def links(page):
    for target in re.findall(r"\]\(([^)\s]+)\)", page.read_text()):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@each_page
def test_links_lead_to_a_file_and_to_one_of_its_headings(page):
    assert [f"{path}#{anchor}" for path, anchor in links(page)
            if not path.exists() or anchor and anchors(path).count(anchor) != 1] == []


@each_page
def test_source_files_that_a_page_names_exist(page):
    folders = "|".join([*FOLDERS, "tests", "packaging"])
    named = re.findall(rf"`((?:{folders})/[\w./\[\]]*)`", page.read_text())
    assert [path for path in named if "NAME" not in path and not any(ROOT.glob(path))] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert {path for path, _ in links(index)} == set(ROOT.glob("docs/*/*.md"))


def test_troubleshooting_quotes_the_programs_own_messages():
    source = "".join(path.read_text() for folder in FOLDERS
                     for path in (ROOT / folder).glob("**/*.[ch]"))
    quoted = re.findall(r"^\| `([^`]+)`", (ROOT / "docs/guide/troubleshooting.md").read_text(),
                        re.MULTILINE)
    assert quoted and [message for message in quoted if message not in source] == []
