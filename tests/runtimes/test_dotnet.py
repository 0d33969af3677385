"""What is particular to .NET, live. Debian has none, so only `make test-runtimes` runs these."""

import collections
import json
import lzma
import os
import pathlib
import re
import shutil
import signal
import socket
import tarfile

import pytest

from support import dotnet, streams
from support.profiles import count, report_stacks, share_in, whole_share
from support.programs import BUILD, run, virtprof, wait_until
from support.recordings import let_run
from support.runtimes import TRACES, installed, line_of
from support.stack_cases import assert_calls, has_calls

pytestmark = [pytest.mark.usefixtures("scratch"), pytest.mark.parametrize(
    "runtime", [runtime for runtime in installed() if runtime.language == "dotnet"], ids=str)]

FILE = "virtprof.vprof"
AS_BUILT = "DOTNET_TC_CallCounting=0"  # so that precompiled code stays, and nothing is inlined
SERVER = "DOTNET_gcServer=1"
writes_traces = pytest.mark.skipif(not os.environ.get("WRITES_TRACES"),
                                   reason="only for make runtime-traces")
each_collector = pytest.mark.parametrize("collector", ["DOTNET_gcServer=0", SERVER])


def start_shop(start, runtime, mode, *flags, change=lambda: None):
    command = runtime.command(mode, *flags)
    change()
    target = start(*command)
    target.wait_to_say("ready")
    return target


def record(me, target, seconds=0.5):
    recorder = me.record("-p", target.pid, "-F", 1999)
    let_run(seconds, target)
    recorder.finish(signal.SIGINT)
    return recorder


def places_of(name):
    return collections.Counter((frame.file, frame.line) for sample in streams.read_samples(FILE)
                               for frame in sample.frames if frame.name == name)


@pytest.mark.parametrize("setting", [
    "ReadyToRun=1", "ReadyToRun=0", "gcServer=1", "GCName=libclrgc.so", "EnableWriteXorExecute=0",
    "EnableDiagnostics=0", "RichDebugInfo=1"])
def test_what_the_compiler_renames_has_its_source_name(me, start, runtime, setting):
    record(me, start_shop(start, runtime, "features", AS_BUILT, f"DOTNET_{setting}"))
    assert_calls(report_stacks(FILE), dotnet.FEATURES)
    assert set(places_of("Shop.reserve")) >= {("/src/Shop.cs", line_of("dotnet", "spin(3000000)"))}


def test_a_single_file_program(me, start, runtime):
    home = pathlib.Path(runtime.program).parent
    shutil.copy(next(home.glob("sdk/*/Microsoft.NET.HostModel.dll")), ".")
    bundler = dotnet.build(runtime.program, "Bundle", "portable", "-r:Microsoft.NET.HostModel.dll")
    framework = next(home.glob("shared/Microsoft.NETCore.App/*"))
    shop = dotnet.build(runtime.program, "Shop", "embedded")
    pathlib.Path("Shop.runtimeconfig.json").write_text(json.dumps({"runtimeOptions": {
        "includedFrameworks": [{"name": "Microsoft.NETCore.App", "version": framework.name}]}}))
    run("env", *dotnet.SETTINGS, runtime.program, bundler, next(home.rglob("singlefilehost")), shop,
        "Shop.runtimeconfig.json", *framework.glob("*.dll"))
    target = start("env", *dotnet.SETTINGS, AS_BUILT, "bundled/Shop", "features")
    target.wait_to_say("ready")
    record(me, target)
    assert_calls(report_stacks(FILE), dotnet.FEATURES)
    assert places_of("Shop.spin").most_common()[0][0][1] == line_of("dotnet", "the hottest line")


def test_an_embedded_pdb_gives_lines(me, start, runtime):
    def embed():
        os.remove("Shop.pdb")
        dotnet.build(runtime.program, "Shop", "embedded")

    record(me, start_shop(start, runtime, "shares", change=embed))
    assert places_of("Shop.spin").most_common()[0][0][1] == line_of("dotnet", "the hottest line")


def test_precompiled_code_has_the_lines_of_dotnets_own_stack_trace(me, start, runtime):
    home = pathlib.Path(runtime.program).parent
    shutil.copy(next(home.glob("sdk/*/FSharp/FSharp.Core.dll")), ".")
    target = start("env", *dotnet.SETTINGS, runtime.program,
                   dotnet.build(runtime.program, "Precompiled", "portable", "-r:FSharp.Core.dll"))
    target.wait_to_say("ready")
    record(me, target)
    theirs = re.findall(r"^at (.*):(\d+)$", target.stdout.replace("\\", "/"), re.MULTILINE)
    ours = collections.Counter(
        tuple((frame.file, str(frame.line)) for frame in reversed(sample.frames)
              if frame.name.startswith(("Microsoft.FSharp", "<StartupCode$FSharp")))
        for sample in streams.read_samples(FILE))
    assert len(theirs) > 5 and list(ours.most_common()[0][0]) == theirs


@pytest.mark.parametrize("damage", ["missing", "of another build", "cut", "a FIFO"])
def test_without_its_own_pdb_an_assembly_has_names_and_no_lines(me, start, runtime, damage):
    def change():
        pdb = pathlib.Path("Shop.pdb")
        image = pdb.read_bytes()
        pdb.unlink()
        if damage == "of another build":
            dotnet.build(runtime.program, "Storefront")
            pathlib.Path("Storefront.pdb").rename(pdb)
        elif damage == "cut":
            pdb.write_bytes(image[:200])
        elif damage == "a FIFO":
            os.mkfifo(pdb)

    record(me, start_shop(start, runtime, "shares", change=change))
    assert set(places_of("Shop.spin")) == {("Shop.dll", 0)}


@each_collector
@pytest.mark.parametrize("mode", ["churn", "unloading"])
def test_as_code_is_freed_a_name_is_never_wrong(me, start, runtime, mode, collector):
    record(me, start_shop(start, runtime, mode, collector), seconds=3)
    stacks = report_stacks(FILE)

    def calls(caller, callee):
        return count(stacks, lambda stack: has_calls(stack, f"*{caller}Caller *Made_{callee}*"))

    assert calls("even", "odd") == calls("odd", "even") == 0
    assert min(calls("even", "even"), calls("odd", "odd")) > 100


@each_collector
def test_a_dynamic_method_that_lasts_is_named_among_collections(me, start, runtime, collector):
    record(me, start_shop(start, runtime, "lasting", collector), seconds=2)
    assert_calls(report_stacks(FILE), "Shop.evenCaller Made_to_last Shop.spin", least=0.8)


def test_a_dynamic_assembly_is_named_where_the_runtime_saves_its_metadata(me, start, runtime):
    record(me, start_shop(start, runtime, "emitted"))
    name = "[[]dynamic?assembly]" if runtime.name == "dotnet-8" else "Proxy.call"
    assert_calls(report_stacks(FILE), f"Shop.repeat {name} Shop.spin")


def test_dump_names_a_stopped_process_with_its_dynamic_methods(start, runtime):
    target = start_shop(start, runtime, "lasting")

    def is_dumped_in_it():
        let_run(0.02, target)
        os.kill(target.pid, signal.SIGSTOP)
        said = virtprof("dump", "-p", target.pid).stdout
        os.kill(target.pid, signal.SIGCONT)
        assert "[unknown]" not in said
        return re.search(r"Shop\.spin.*Shop\.cs:\d+\)\n.*Made_to_last.*\n.*Shop\.evenCaller", said)

    wait_until(is_dumped_in_it, "a dump is of the dynamic method", patience=20)


def test_an_unknown_version_keeps_its_native_frames_and_says_why(me, start, runtime):
    home = pathlib.Path(runtime.program).parent
    shutil.copytree(home, "future", ignore=shutil.ignore_patterns("sdk*", "packs", "*AspNet*"))
    library = next(pathlib.Path("future").rglob("libcoreclr.so"))
    library.write_bytes(re.sub(rb"(?<=@\(#\)Version )...", b"99.", library.read_bytes()))
    target = start("env", *dotnet.SETTINGS, "future/dotnet", dotnet.build(runtime.program, "Shop"),
                   "shares")
    target.wait_to_say("ready")
    assert re.search(r"runs \.NET 99\..* only \.NET 8 to 10 are known", record(me, target).stderr)
    assert_calls(report_stacks(FILE), "coreclr_execute_assembly")


@pytest.mark.parametrize("flags", [(), ("DOTNET_ReadyToRun=0",)], ids=["default", "all compiled"])
def test_asp_net_core_is_whole_and_agrees_with_its_perf_map(me, start, runtime, flags):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    server = start("env", *dotnet.SETTINGS, *flags, SERVER, "DOTNET_PerfMapEnabled=3",
                   runtime.program, dotnet.build(runtime.program, "Storefront"), port)
    try:
        url = f"http://127.0.0.1:{port}/cart/7"
        wait_until(lambda: run("wrk", "-t1", "-c1", "-d1", url, status=None).returncode == 0,
                   "the server listens")
        start("wrk", "-t1", "-c4", "-d1h", url)
        record(me, server, seconds=4)
        different, compared = dotnet.compare_with_perf_map(server.pid)
    finally:
        dotnet.remove_perf_map(server.pid)
    stacks = report_stacks(FILE)
    assert whole_share(stacks) > 0.99 and share_in(stacks, "[unknown]") < 0.01
    assert share_in(stacks, "Program.Main.<lambda>") > 0.01
    assert not different and compared > 500


@writes_traces
@pytest.mark.parametrize("name, mode, debug, flags", [("features", "features", "embedded", ()),
                                                      ("lasting", "lasting", "portable", ()),
                                                      ("server", "lasting", "portable", (SERVER,))])
def test_a_trace_of_a_running_program_is_written(start, runtime, name, mode, debug, flags):
    target = start_shop(start, runtime, mode, AS_BUILT, *flags,
                        change=lambda: dotnet.build(runtime.program, "Shop", debug))

    def is_traced(tid):
        run(BUILD / "tests/replay", "trace-runtime", target.pid, tid, "trace", status=None)
        return "Shop.spin" in run(BUILD / "tests/replay", "runtime", "trace").stdout

    wait_until(lambda: any(map(is_traced, os.listdir(f"/proc/{target.pid}/task"))), "it spins")
    (TRACES / f"{runtime}-{name}.xz").write_bytes(
        lzma.compress(pathlib.Path("trace").read_bytes(), preset=9))


@writes_traces
def test_the_files_of_a_running_program_are_written_for_the_fuzzer(runtime):
    with tarfile.open(dotnet.BUILT_SHOP, "w:xz") as archive:
        archive.add(dotnet.build(runtime.program, "Shop"))
        archive.add("Shop.pdb")
