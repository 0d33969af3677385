"""What is particular to PHP. test_runtimes.py has what all runtimes share."""

import json
import os
import pathlib
import shutil
import signal
import socket
import struct

import pytest

from support import streams
from support.profiles import report_stacks, share_in, whole_share
from support.programs import run, wait_until
from support.recordings import durations
from support.runtimes import Runtime
from support.shop import (ALL, FILE, RATE, count_right_names, for_each, record, samples_of,
                          stacks_of, start_shop)
from support.stack_cases import assert_calls
from support.workloads import SOURCES

pytestmark = pytest.mark.usefixtures("scratch")

# PHP gives step_as and step_c1 the same hash, also with more text before and after.
BACKTRACE = r"""<?php
namespace App;
trait Totals { function total($next) { return array_map($next, [1]); } }
class Cart { use Totals; function __call($name, $values) { return $this->total($values[0]); } }
function wait() {
    $calls = debug_backtrace();
    echo json_encode($calls), "\nready\n"; while (true);
}
function step_as() { step_c1(); }
function step_c1() { LONG_as_LONG(); }
function LONG_as_LONG() { LONG_c1_LONG(); }
function LONG_c1_LONG() { wait(); }
(new Cart)->anything(function () {
    (new class { function run() { step_as(); } })->run();
});
""".replace("LONG", "long" * 100)


def ask(address, script, query):
    """One FastCGI request."""
    def packet(kind, body=b""):
        return struct.pack(">BBHHH", 1, kind, 1, len(body), 0) + body

    values = {"REQUEST_METHOD": "GET", "SCRIPT_FILENAME": script, "QUERY_STRING": query}
    pairs = b"".join(struct.pack(">BI", len(name), len(value) | 1 << 31) + (name + value).encode()
                     for name, value in values.items())
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        server.sendall(packet(1, struct.pack(">H6x", 1)) + packet(4, pairs) + packet(4) + packet(5))
        while server.recv(4096):
            pass


@pytest.mark.root
@pytest.mark.parametrize("opcache", [0, 1])
def test_php_fpm_frees_functions_with_each_request_and_no_name_is_wrong(me, start, opcache):
    pathlib.Path("fpm.conf").write_text(
        f"[global]\nerror_log={os.getcwd()}/log\n[www]\nlisten={os.getcwd()}/socket\n"
        "user=nobody\ngroup=nogroup\npm=static\npm.max_children=2\n")
    program, = pathlib.Path("/usr/sbin").glob("php-fpm*")
    server = start(program, "-F", "-y", "fpm.conf", f"-dopcache.enable={opcache}",
                   "-dopcache.file_update_protection=0")
    script = os.path.abspath(shutil.copy(SOURCES / "shop.php", "."))
    log = pathlib.Path("log")
    wait_until(lambda: log.exists() and "ready to handle" in log.read_text(), "php-fpm listens")
    ask("socket", script, "number=0")
    for requests in durations(300):
        recorder = me.record("-p", server.pid, "-F", RATE)
        for number in range(requests):
            ask("socket", script, f"number={number}")
        recorder.finish(signal.SIGINT)
        stacks = report_stacks(FILE)
        if count_right_names(stacks) > 100 and samples_of(recorder) > 1000:
            break
    server.finish(signal.SIGTERM)

    assert_calls(stacks, "{main} request *_caller * spin", least=0.9)
    assert whole_share(stacks) > 0.99


@for_each(ALL, "php")
def test_frames_are_those_of_debug_backtrace(me, start, runtime):
    pathlib.Path("app.php").write_text(BACKTRACE)
    target = start(runtime.program, "app.php")
    target.wait_to_say("ready")
    record(me, target, samples=200)
    calls = json.loads(target.stdout.splitlines()[0])[::-1]
    names = ["::".join(call[key].split("\0")[0] for key in ("class", "function") if key in call)
             for call in calls]
    lines = [call.get("line", 0) for call in calls]

    for sample in streams.read_samples(FILE):
        assert [(frame.name, frame.line) for frame in sample.frames
                if frame.frame_kind == streams.pb.FRAME_KIND_PHP] == list(
                    zip(["{main}", *names], [*lines, 7]))
    assert share_in(report_stacks(FILE), "App\\wait") == 1


@for_each(ALL, "php")
def test_a_generator_stands_beneath_what_resumed_it(me, start, runtime):
    assert_calls(stacks_of(me, start, runtime, "generators"), "repeat Generator::next produce spin")


@for_each([runtime for runtime in ALL if runtime.name not in ("php-7.4", "php-8.0")], "php")
def test_a_fiber_has_a_whole_stack_of_its_own(me, start, runtime):
    assert_calls(stacks_of(me, start, runtime, "fibers"), "serve spin")


@pytest.mark.root
def test_an_unknown_version_of_php_keeps_its_native_frames_and_says_why(me, start):
    program = pathlib.Path(shutil.copy(os.path.realpath(shutil.which("php")), "php"))
    api = struct.pack("<I", int(run("php", "-r", "echo basename(PHP_EXTENSION_DIR);").stdout))
    program.write_bytes(program.read_bytes().replace(api, struct.pack("<I", 20990101)))
    target = start_shop(start, Runtime("future", "php", "./php"), "shares", "-n")
    assert "PHP functions get no names, because only 7.4" in record(me, target).stderr
    assert_calls(report_stacks(FILE), "php_execute_script ... execute_ex")
