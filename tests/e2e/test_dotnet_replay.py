"""Debian has no .NET, so these read traces of its memory, and change that as a process would."""

import lzma
import pathlib
import platform
import re
import struct

import pytest

from support.dotnet import FEATURES
from support.programs import BUILD, run
from support.runtimes import TRACES, line_of
from support.stack_cases import has_calls

pytestmark = [pytest.mark.usefixtures("scratch"), pytest.mark.parametrize("version", [8, 9, 10]),
              pytest.mark.skipif(platform.machine() != "x86_64", reason="no traces on arm64")]

MEMORY, STACK, STEP = 2, 4, 5  # as in tests/replay/runtime_trace.h
HEADER = struct.Struct("<IIQ")
BLOCK = 256


def records_of(version, mode):
    records = []
    with lzma.open(TRACES / f"dotnet-{version}-{mode}.xz") as trace:
        while header := trace.read(HEADER.size):
            kind, size, number = HEADER.unpack(header)
            records.append((kind, number, trace.read(size)))
    return records


def replay(records):
    """Each frame's name, file and line, innermost first."""
    pathlib.Path("trace").write_bytes(b"".join(
        HEADER.pack(kind, len(body), number) + body for kind, number, body in records))
    lines = run(BUILD / "tests/replay", "runtime", "trace").stdout.splitlines()
    return [tuple(line.split("\t")) for line in lines[1:]]


def changed(records, pattern, replacement):
    assert any(re.search(pattern, body) for _, _, body in records)
    return [(kind, number, re.sub(pattern, replacement, body)) for kind, number, body in records]


def collection(records, version, times):
    """The block of the collector's counters, after so many more."""
    blocks = {number: body for kind, number, body in records if kind == MEMORY}

    def word(address):
        return struct.unpack_from("<Q", blocks[address - address % BLOCK], address % BLOCK)[0]

    table = next(number for kind, number, body in records if body == b"g_dacTable\0")
    counter = word(word(word(table + 8 * (19 if version == 10 else 20))) + 40)
    block = bytearray(blocks[counter - counter % BLOCK])
    struct.pack_into("<Q", block, counter % BLOCK, word(counter) + times)
    return MEMORY, counter - counter % BLOCK, bytes(block)


def test_async_generic_precompiled_and_nested_methods_have_source_names_and_lines(version):
    frames = replay(records_of(version, "features"))
    assert has_calls(["dotnet", *(name for name, _, _ in reversed(frames))], FEATURES)
    for name, text in (("Shop.fetch<T>", "after await"), ("Shop.fetch.<lambda>", "after await"),
                       ("Shop.produce", "in an iterator"), ("Shop.produce.local", "in a handler")):
        assert (name, "/src/Shop.cs", str(line_of("dotnet", text))) in frames
    assert ("System.Threading.ThreadPoolWorkQueue.Dispatch", "System.Private.CoreLib.dll",
            "0") in frames


def test_a_pdb_of_another_build_gives_no_lines(version):
    records = records_of(version, "lasting")
    assert replay(records)[0][:2] == ("Shop.spin", "/src/Shop.cs")
    assert replay(changed(records, rb"(?s)(?<=RSDS).{16}", bytes(16)))[0] == (
        "Shop.spin", "Shop.dll", "0")


def test_dynamic_methods_are_named_under_the_server_collector(version):
    assert replay(records_of(version, "server"))[1][0] == "Made_to_last"


def test_without_a_descriptor_the_same_is_read(version):
    records = records_of(version, "lasting")
    assert replay(changed(records, b"DotNetRuntimeContract", b"")) == replay(records)


def test_an_unknown_version_is_not_read(version):
    assert not replay(changed(records_of(version, "lasting"), rb"(?<=#\)Version )...", b"11."))


@pytest.mark.parametrize("story, names", [
    ("sample read", "last"),
    ("sample collect read", "[unknown]"),
    ("sample read sample collect replace read sample read", "last [unknown] next"),
    ("sample read collect replace sample read sample read", "last [unknown] next"),
    # It has been found the same after three collections.
    ("sample read" + " sample collect read" * 4, "last [unknown] [unknown] last last"),
    # But not at an address that has been used again.
    ("sample read replace" + " sample collect read" * 5, "last" + " [unknown]" * 5)])
def test_code_that_may_have_been_freed_since_the_sample_is_not_named(version, story, names):
    records = records_of(version, "lasting")
    told = [record for record in records if record[0] not in (STACK, STEP)]
    for number, event in enumerate(story.split()):
        if event == "collect":
            told.append(collection(records, version, number))
        elif event == "replace":
            told += changed([record for record in records if b"Made_to_last\0" in record[2]],
                            b"Made_to_last", b"Made_to_next")
        else:
            told += [record for record in records
                     if record[0] == {"sample": STACK, "read": STEP}[event]]
    found = [name for name, _, _ in replay(told)]
    assert [found[at + 1].removeprefix("Made_to_") for at, name in enumerate(found)
            if name == "Shop.spin"] == names.split()
