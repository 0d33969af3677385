"""Checks the sources against the table of folders in the architecture page."""

import collections
import graphlib
import pathlib
import re
import sys

PAGE = "docs/internals/architecture.md"
TOP_FOLDERS = "common", "probe", "proto", "report", "agent", "host"


def read_table(root):
    """Each folder's first files to read, and the folders that it names as its includes."""
    rows = re.findall(r"^\| `([\w/]+)/` \|[^|]*\|([^|]*)\|([^|]*)\|$", (root / PAGE).read_text(),
                      re.MULTILINE)
    return ({folder: re.findall(r"`(.+?)`", files) for folder, files, _ in rows},
            {folder: set(re.findall(r"`(.+?)/`", allowed)) for folder, _, allowed in rows})


def cycles(graph, what):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"{what} include each other: {' <- '.join(error.args[1])}"


def reachable(graph, folder):
    found, left = set(), {folder, "common"}
    while left:
        found |= left
        left = set().union(*(graph.get(each, ()) for each in left)) - found
    return found


def repeated_types(sources):
    """A type may repeat in two .c files, where neither can meet the other."""
    places = collections.defaultdict(list)
    for path, text in sources.items():
        for name in set(re.findall(r"^(?:struct|enum|union) (\w+) \{", text, re.MULTILINE)):
            places[name].append(path)
    for name, paths in places.items():
        if len(paths) > 1 and any(path.endswith(".h") for path in paths):
            yield f"{name} is defined in {' and '.join(paths)}"


def faults(root):
    first_files, graph = read_table(root)
    sources = {str(path.relative_to(root)): path.read_text()
               for top in TOP_FOLDERS for path in sorted((root / top).rglob("*.[ch]"))}
    includes = {path: re.findall(r'^#include "(.+?)"', text, re.MULTILINE)
                for path, text in sources.items()}
    for folder, files in first_files.items():
        yield from (f"{PAGE} names {folder}/{name}, which is not there"
                    for name in files if not (root / folder / name).exists())
    for path, headers in includes.items():
        folder = path.rpartition("/")[0]
        if folder not in graph:
            yield f"{path}: its folder has no row in {PAGE}"
        yield from (f"{path} may not include {header}; see {PAGE}" for header in headers
                    if header.rpartition("/")[0] not in reachable(graph, folder))
    yield from cycles(graph, "folders")
    yield from cycles(includes, "headers")
    yield from repeated_types(sources)


if __name__ == "__main__":
    sys.exit("\n".join(faults(pathlib.Path(sys.argv[1]))) or 0)
