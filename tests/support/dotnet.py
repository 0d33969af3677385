"""Building C# with the compiler alone, which needs no network, and reading .NET's own perf map."""

import json
import os
import pathlib
import re
import shutil

from .programs import BUILD, ROOT, run
from .workloads import SOURCES

BUILT_SHOP = ROOT / "tests/replay/dotnet-shop.tar.xz"  # for where there is no compiler
SETTINGS = ("DOTNET_CLI_TELEMETRY_OPTOUT=1", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1")
# The calls of Shop's mode `features`.
FEATURES = ("*.ThreadPoolWorkQueue.Dispatch ... Shop.fetch<T> "
            "Shop.Shelf<TItem>.Row<TKey>.find<TResult> Shop.fetch.<lambda> "
            "... System.Linq.Enumerable.Sum* Shop.produce Shop.produce.local ... "
            "Shop.produce.local Shop.reserve Shop.spin")
PERF_MAP_LINE = re.compile(r"^(?:0x)?([0-9A-Fa-f]+) ([0-9A-Fa-f]+) .*?\[[\w.]+\] (\S+?)::(.+?)\(.*"
                           r"\[\w+\]$", re.MULTILINE)


def compiler(dotnet):
    """The command, with all of the framework to refer to."""
    home = pathlib.Path(dotnet).resolve().parent
    return [dotnet, next(home.glob("sdk/*/Roslyn/bincore/csc.dll")), "-nologo", "-optimize",
            *(f"-r:{library}" for library in home.glob("packs/Microsoft.*.Ref/*/ref/*/*.dll"))]


def build(dotnet, name, debug="portable", *options):
    """Into the current folder. Gives the assembly."""
    framework = "AspNetCore" if name == "Storefront" else "NETCore"
    shutil.copy(SOURCES / f"{name}.cs", ".")
    run("env", *SETTINGS, *compiler(dotnet), f"-debug:{debug}", f"-pathmap:{os.getcwd()}=/src",
        f"{name}.cs", f"-out:{name}.dll", *options)
    pathlib.Path(f"{name}.runtimeconfig.json").write_text(json.dumps({"runtimeOptions": {
        "rollForward": "Major",
        "framework": {"name": f"Microsoft.{framework}.App", "version": "8.0.0"}}}))
    return f"{name}.dll"


def words_of(name):
    """What a name says however it is written: without generics, or what the compiler has added."""
    name = re.sub(r"<>c(__\w+)?|(?<=>)[bd]__[\d_]+|(?<=>)d\b|(?<=>)g__|\|[\d_]+|`\d+|<lambda>", " ",
                  name)
    return re.findall(r"[^\W_]+", re.sub(r"(?<=\w)<[\w,]+>(?=\.|$)", "", name))


def compare_with_perf_map(pid):
    """Each method in the map of a living process, as .NET and as virtprof name it, if they differ
    in more than form; and how many there are."""
    methods = PERF_MAP_LINE.findall(pathlib.Path(f"/tmp/perf-{pid}.map").read_text())
    addresses = "".join(f"{int(start, 16) + int(size, 16) // 2:x}\n" for start, size, *_ in methods)
    run(BUILD / "tests/replay", "name-code", pid, "names", input=addresses)
    different = []
    for (_, _, owner, method), ours in zip(methods, pathlib.Path("names").read_text().splitlines(),
                                           strict=True):
        owner = owner.partition("[")[0].replace("dynamicClass", "").replace("ILStubClass", "")
        if method == "MoveNext" and re.search(r">d(__\d+)?(`\d+)?$", owner):
            method = ""
        is_freed = not owner and ours == "[unknown]"  # the map keeps dynamic methods for ever
        if not is_freed and words_of(ours) != words_of(f"{owner}.{method}"):
            different.append((f"{owner}::{method}", ours))
    return different, len(methods)


def remove_perf_map(pid):
    for name in f"perf-{pid}.map", f"perfinfo-{pid}.map":
        pathlib.Path("/tmp", name).unlink(missing_ok=True)
