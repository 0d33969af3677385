"""Programs in each runtime are read as they run, with no flags."""

import itertools
import json
import os
import pathlib
import re
import shutil
import signal
import struct

import pytest

from support import streams
from support.profiles import (count, report_json, report_stacks, samples_needed, share, share_in,
                              whole_share)
from support.programs import AGENT, AS_NOBODY, helpers, run, stopped, virtprof, wait_until
from support.recordings import Account, durations, let_run, let_wait
from support.runtimes import CALLERS, CAPTURED, PARTS, SOURCE_OF, WITHOUT_LINES, Runtime, line_of
from support.shop import (ALL, FILE, JAVA, NODE, PYTHON, RATE, SYSTEMS, WARM_UP,
                          assert_shop_is_named, count_right_names, for_each,
                          let_descendants_run, marks_of, record, samples_of, stacks_of,
                          stacks_of_two_threads, start_shop)
from support.stack_cases import assert_calls, commonest, has_calls
from support.workloads import workload

pytestmark = pytest.mark.usefixtures("scratch")

HEXVERSION = "import sys; print(sys.hexversion)"
FILE_CHURN = """
def even(kind): exec(compile("for _ in range(999999): pass", f"made_{kind}.py", "exec"))
def odds(kind): exec(compile("for _ in range(999999): pass", f"made_{kind}.py", "exec"))
print("ready", flush=True)
while True: even("even"); odds("odds")
"""
TOO_DEEP = """
import sys; sys.setrecursionlimit(9999)
def f(depth):
    f(depth - 1) if depth else print("ready", flush=True)
    while True: pass
f(1500)
"""


@pytest.mark.parametrize("runtime, tier", [
    pytest.param(runtime, tier, id=f"{runtime}-{tier}", marks=marks_of(runtime))
    for runtime in ALL for tier in runtime.tiers])
def test_known_shares_come_out_within_three_points_with_the_true_hottest_line(me, start, runtime,
                                                                              tier):
    stacks = stacks_of(me, start, runtime, "shares", *runtime.tiers[tier],
                       samples=samples_needed(0.03))
    assert_shop_is_named(runtime, stacks)
    parts = [count(stacks, lambda stack: part in stack and stack[-1] != "[stolen]")
             for part in PARTS[runtime.language]]
    assert [part / sum(parts) for part in parts] == pytest.approx([0.5, 0.3, 0.2], abs=0.03)

    hottest = report_json(FILE, "--by", "line")["rows"][0]
    assert (hottest["function"], hottest["kind"]) == (runtime.function("spin"), runtime.language)
    assert os.path.basename(hottest["file"]) == SOURCE_OF[runtime.language]
    assert hottest["line"] == (None if tier in WITHOUT_LINES
                               else line_of(runtime.language, "the hottest line"))


@for_each(ALL)
def test_native_frames_stand_between_a_caller_and_its_callback(me, start, runtime):
    calls = {"python": "repeat *<lambda> ... ffi_call ... qsort* ... compare spin",
             "java": "Shop.throughC Java_Shop_throughC Shop.calledBack Shop.spin",
             "javascript": "repeat (anonymous:*) through_c calledBack spin",
             "dotnet": "Shop.throughC ... qsort* ... Shop.calledBack Shop.spin",
             "php": "repeat {closure*} xml_parse ... xmlParseChunk ... opened spin",
             "ruby": "Fiddle::Function#call ... ffi_call ... qsort* ... Object#compare Shop.spin"}
    assert_calls(stacks_of(me, start, runtime, "callbacks"), calls[runtime.language])


@for_each(ALL)
def test_recursion_keeps_every_frame(me, start, runtime):
    stacks = stacks_of(me, start, runtime, "recursion")
    in_spin = {stack: n for stack, n in stacks.items() if stack[-1] == runtime.function("spin")}
    assert share(in_spin, lambda stack: stack.count(runtime.function("descend")) == 101) > 0.95
    assert whole_share(stacks) > 0.99


@for_each(ALL)
def test_garbage_collection_is_shown_as_such(me, start, runtime):
    stacks = stacks_of(me, start, runtime, "garbage")
    assert share_in(stacks, "[garbage collection]") > 0.7, commonest(stacks)


@for_each(ALL, "java", "javascript")
def test_compilation_is_shown_as_such(me, start, runtime):
    assert count(stacks_of(me, start, runtime, "churn"), lambda stack: "[compilation]" in stack) > 0


@for_each([runtime for runtime in ALL if runtime.language != "php"])  # it frees only with a request
def test_under_churn_a_name_may_be_missing_but_is_never_wrong(me, start, runtime):
    """While the worker is stopped, what its waiting samples ran is freed, and other code comes."""
    target = start_shop(start, runtime, "churn")
    for seconds in durations(0.05):
        recorder = me.record("-p", target.pid, "-F", RATE)
        worker = helpers(recorder.pid)["worker"]
        for _ in range(10):
            with stopped(worker):
                let_run(0.12, target)
            let_run(seconds, target)
        recorder.finish(signal.SIGINT)
        if count_right_names(report_stacks(FILE)) > 100:
            break


@for_each(ALL, "python")
def test_code_that_differs_only_in_its_file_keeps_that(me, start, runtime):
    target = start(runtime.program, "-c", FILE_CHURN)
    target.wait_to_say("ready")
    record(me, target, samples=2000)
    pairs = [(caller.name, frame.file) for sample in streams.read_samples(FILE)
             for caller, frame in itertools.pairwise(frame for frame in sample.frames if frame.line)
             if frame.file.startswith("made")]
    assert set(pairs) == {("even", "made_even.py"), ("odds", "made_odds.py")}


@for_each(ALL, "python")
def test_a_stack_too_deep_to_capture_is_cut_and_marked(me, start, runtime):
    target = start(runtime.program, "-c", TOO_DEEP)
    target.wait_to_say("ready")
    record(me, target, samples=50, rate=199)
    assert_calls(report_stacks(FILE), "[[]truncated] f f f", is_whole=False)


@for_each([PYTHON])
def test_frames_stay_outside_a_library_whose_own_reach_beyond_the_copy(me, start, runtime):
    library = workload("large_frame.c", "-shared", "-fPIC", "-fno-omit-frame-pointer")
    target = start(runtime.program, "-c", f"import ctypes; print('ready', flush=True)\n"
                                          f"while True: ctypes.CDLL('{library}').outer()")
    target.wait_to_say("ready")
    record(me, target, samples=400)
    stacks = report_stacks(FILE)
    assert share(stacks, lambda stack: has_calls(stack, "<module> ... outer ... inner")) > 0.5
    assert not count(stacks, lambda stack: has_calls(stack, "large ... <module>"))


@for_each(ALL)
def test_waits_are_charged_to_the_languages_function(me, start, runtime):
    target = start_shop(start, runtime, "waits")

    def find_napper():
        groups = json.loads(virtprof("dump", "-p", target.pid, "--json").stdout)["groups"]
        return next((group["threads"][0]["tid"] for group in groups
                     if any(frame["function"].endswith("nap") for frame in group["frames"])), None)

    napper = wait_until(find_napper, "a thread naps")
    recorder = me.record("-p", target.pid, "--off-cpu")
    let_wait(30, target.pid, napper)
    recorder.finish(signal.SIGINT)
    stacks = report_stacks(FILE, "--off-cpu")
    napping = count(stacks, lambda stack: has_calls(stack, "*repeat ... *nap")
                    and "[truncated]" not in stack)
    least = 0.5 * 30 * 20000
    assert napping > least, commonest(stacks)
    if runtime.language == "python":  # its first thread never wakes, so only a poll finds it
        assert count(stacks, lambda stack: has_calls(stack, "waits repeat Event.wait")) > least


@for_each(ALL, "python")
@pytest.mark.parametrize("mode, calls", [
    ("generators", "generators repeat produce spin"),
    ("coroutines", "coroutines run ... serve fetch spin")])
def test_pythons_ways_of_running(me, start, runtime, mode, calls):
    assert_calls(stacks_of(me, start, runtime, mode), calls)


@for_each(ALL, "python")
def test_a_thread_that_runs_without_the_gil_has_its_own_frames(me, start, runtime):
    with_gil, without = stacks_of_two_threads(me, start, runtime)
    assert_calls(with_gil, "threads repeat Cart.price spin")
    in_zlib = " ... deflate" if share_in(without, "deflate") else ""  # it may be part of Python
    assert_calls(without, "Thread.run repeat compress" + in_zlib)


@for_each(ALL, "python")
def test_forked_workers_are_named_from_their_first_sample(me, start, runtime):
    target = start_shop(start, runtime, "forks")
    record(me, target, samples=2000, let=let_descendants_run)
    stacks = report_stacks(FILE)
    assert_calls(stacks, "<module> forks Cart.price spin", least=0.9)
    assert share_in(stacks, "_PyEval_EvalFrameDefault") < 0.05


@for_each(ALL, "java")
@pytest.mark.parametrize("collector", ["-XX:+UseParallelGC", "-XX:+UseZGC"])
def test_java_under_other_collectors(me, start, runtime, collector):
    flags = "-XX:+UnlockExperimentalVMOptions", collector
    if run(runtime.program, *flags, "-version", status=None).returncode:
        pytest.skip("this JDK has no such collector")
    assert_calls(stacks_of(me, start, runtime, "shares", *flags),
                 CALLERS["java"] + " Shop$Cart.*")


@for_each([runtime for runtime in ALL if runtime.name in ("openjdk-21", "openjdk-25")] or [JAVA])
def test_virtual_threads_give_their_own_frames(me, start, runtime):
    if runtime is JAVA:
        pytest.skip("needs JDK 21 or later")
    stacks = stacks_of(me, start, runtime, "virtual")
    assert share(stacks, lambda stack: has_calls(stack, "Shop$Cart.parse Shop.spin")) > 0.5


@for_each(SYSTEMS)
def test_the_frames_reach_a_store_and_each_export_and_native_adds_the_runtimes_own(me, start,
                                                                                   runtime):
    own = {"python": "_PyEval_EvalFrameDefault", "java": "call_stub",
           "javascript": "v8::internal::Execution::Call*", "php": "execute_ex",
           "ruby": "ruby_run_node"}[runtime.language]
    stacks, native = stacks_of(me, start, runtime, "shares"), report_stacks(FILE, "--native")
    assert not share(stacks, lambda stack: has_calls(stack, own))
    assert_calls(native, f"{own} ... {runtime.function('spin')}")

    virtprof("import", FILE, "--store", "store")
    assert report_stacks("--store", "store") == stacks
    assert report_stacks("--store", "store", "--native") == native
    for form in "text", "csv", "perf-script", "html":
        assert runtime.function("spin") in virtprof("report", FILE, "--format", form).stdout


@pytest.mark.root
@for_each(SYSTEMS)
def test_a_service_of_another_user_in_namespaces_of_its_own(me, start, runtime):
    contained = ("unshare", "--pid", "--mount-proc", "--kill-child", "setpriv", "--reuid=65534",
                 "--regid=65534", "--clear-groups", "--pdeathsig=KILL")
    target = start_shop(start, runtime, "shares", before=contained)
    let_descendants_run(WARM_UP.get(runtime.language, 0), target)
    record(me, target, let=let_descendants_run)
    assert_shop_is_named(runtime, report_stacks(FILE), least=0.95)


@for_each(SYSTEMS)
def test_a_process_that_starts_later_has_names_within_a_second(me, start, runtime):
    os.mkfifo("go")
    for seconds in durations(0.8):
        shell = start("sh", "-c", 'read word <go; "$@"; true', "-", *runtime.command("shares"))
        recorder = me.record("-p", shell.pid, "-F", 1999)
        pathlib.Path("go").write_text("\n")
        shell.wait_to_say("ready")
        let_descendants_run(seconds, shell)
        recorder.finish(signal.SIGINT)
        shell.kill()
        if samples_of(recorder) > 1500:
            break
    samples = [sample for sample in streams.read_samples(FILE) if sample.process != "sh"]
    named = [sample for sample in samples if any(frame.line for frame in sample.frames)]
    assert len(named) > 0.5 * len(samples)
    assert_shop_is_named(runtime, report_stacks(FILE), least=0.95, of_all=0.3)


@pytest.fixture
def user(start, scratch):
    return Account(start, is_ordinary=True)


def start_as_user(user, start, runtime):
    with open("/proc/sys/kernel/yama/ptrace_scope" if os.path.exists("/proc/sys/kernel/yama")
              else os.devnull) as scope:
        if int(scope.read() or 0):
            pytest.skip("Yama keeps ordinary users from reading")
    return start_shop(start, runtime, "shares", **user.options)


@for_each([JAVA, NODE])
def test_without_bpf_java_and_node_need_only_the_right_to_read(user, start, runtime):
    record(user, start_as_user(user, start, runtime), samples=2500)
    assert_shop_is_named(runtime, report_stacks(FILE), least=0.95, of_all=0.3)


def test_without_bpf_python_keeps_its_native_frames_and_says_why_once(user, start):
    target = start_as_user(user, start, PYTHON)
    said = record(user, target).stderr
    assert said.count("Python functions get no names") == 1 and "--sampler ptrace" in said
    assert_calls(report_stacks(FILE), "Py_BytesMain ... _PyEval_EvalFrameDefault")
    assert "Python functions get no names" in virtprof("report", FILE).stdout

    probed = user.start(AGENT, "probe", "-p", target.pid, "--json").finish()
    assert [(found["name"], found["named"]) for found
            in json.loads(probed.stdout)["processes"][0]["runtimes"]] == [("CPython", False)]


@pytest.mark.parametrize("runtime", SYSTEMS, ids=str)
def test_ptrace_gives_exact_frames(user, start, runtime):
    target = start_as_user(user, start, runtime)
    let_run(0.3, target)
    record(user, target, "--sampler", "ptrace", samples=400, rate=999)
    assert_shop_is_named(runtime, report_stacks(FILE), least=0.95)


@for_each(ALL)
def test_the_probe_says_which_runtime_it_found_and_what_will_be_named(start, runtime):
    target = start_shop(start, runtime, "waits")
    said = " ".join(virtprof("probe", "-p", target.pid).stdout.split())
    assert re.search(r"- (CPython 3\.\d+|HotSpot \d|V8 1\d\.\d|\.NET \d+\.0|PHP [78]\.\d|"
                     r"Ruby [34]\.\d)[^:]*: [\w.]+ functions are named, with file and line", said)
    assert "- all names" not in said and (runtime.language in CAPTURED or "perf map" not in said)


@pytest.mark.root
def test_an_unknown_version_keeps_its_native_frames_and_says_why(me, start):
    program = shutil.copy(os.path.realpath(PYTHON.program), "python3")
    image = pathlib.Path(program).read_bytes()
    version = struct.pack("<Q", int(run(f"./{program}", "-c", HEXVERSION).stdout))
    pathlib.Path(program).write_bytes(image.replace(version, version[:2] + b"\x63" + version[3:]))
    target = start_shop(start, Runtime("future", "python", "./python3"), "shares")
    assert "CPython 3.99" in record(me, target).stderr
    assert_calls(report_stacks(FILE), "Py_BytesMain ... _PyEval_EvalFrameDefault")


@pytest.mark.root
def test_flask_under_gunicorn(me, start, scratch):
    (scratch / "app.py").write_text(
        "import flask\napp = flask.Flask('app')\ntext = '{{ range(99) | sum }}'\n"
        "page = app.jinja_env.from_string(text)\n@app.route('/')\n"
        "def home(): return app.jinja_env.compile(text, raw=True) + flask.render_template(page)\n"
        "print('loaded', flush=True)\n")
    server = start(PYTHON.program, "-m", "gunicorn", "-w", 2, "-b", "unix:socket", "app:app",
                   **AS_NOBODY)
    # A module's own code is freed as soon as it is imported, and may lose its name.
    wait_until(lambda: server.stdout.count("loaded") == 2, "both workers have imported it all")
    client = ("import socket\nfor _ in range({}):\n with socket.socket(socket.AF_UNIX) as peer:\n"
              "  peer.connect('socket'); peer.send(b'GET / HTTP/1.0\\r\\n\\r\\n')\n"
              "  while peer.recv(999): pass")
    run(PYTHON.program, "-c", client.format(50))
    start(PYTHON.program, "-c", client.format(10 ** 9))
    record(me, server, samples=3000, let=let_descendants_run)

    stacks = report_stacks(FILE)
    assert_calls(stacks, "SyncWorker.handle_request ... Flask.dispatch_request home", of_all=0.2)
    assert whole_share(stacks) > 0.99 and share_in(stacks, "[unknown]") < 0.02
