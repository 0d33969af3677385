"""What is particular to Ruby. test_runtimes.py has what all runtimes share."""

import json
import os
import pathlib
import re
import shutil
import signal

import pytest

from support import streams
from support.profiles import report_json, report_stacks, share_in
from support.programs import run
from support.recordings import let_run
from support.shop import (ALL, FILE, RUBY, assert_shop_is_named, for_each, let_descendants_run,
                          record, stacks_of, stacks_of_two_threads, start_shop)
from support.stack_cases import assert_calls

pytestmark = pytest.mark.usefixtures("scratch")

# The long method reaches past the positions whose ranks are stored whole, and past one block.
BACKTRACE = """require "json"
module Shop
  module Totals
    def total(&block) = [1].zip([2]) { block.call }
  end
  class Cart
    include Totals
    class << self
      def check_out
""" + "        $count = 1 + 2 * 3\n" * 150 + """
        new.total { ->{ Class.new { def wait = yield }.new.wait { yield } }.call }
      end
    end
  end
end
Shop::Cart.check_out do
  puts caller_locations(0).map(&:lineno).reverse.to_json, "ready"; $stdout.flush; 1 while true
end
"""
LOCKS = """mutex = Mutex.new
def charge(mutex) = mutex.synchronize { sleep 0.01 }
def idle = Queue.new.pop
def work = (1 while true)
def reap = Process.wait(spawn("cat", in: ($pipe = IO.pipe)[0]))
def rest = Thread.stop
def collect = Ractor.receive
def doze = IO.select(nil, nil, nil, 9999)
idlers = %i[idle reap rest collect doze].map { |name| Thread.new { send(name) } }
Thread.pass until idlers.all?(&:stop?)
3.times { Thread.new { loop { charge(mutex) } } }
2.times { Thread.new { work } }
puts "ready"; $stdout.flush; sleep
"""


def library_of(runtime):
    maps = run(runtime.program, "-e", "print File.read('/proc/self/maps')").stdout
    return re.search(r"/\S*libruby\S*", maps)[0]


@for_each(ALL, "ruby")
def test_frames_have_their_class_and_the_lines_of_rubys_own_backtrace(me, start, runtime):
    pathlib.Path("app.rb").write_text(BACKTRACE)
    target = start(runtime.program, "app.rb")
    target.wait_to_say("ready")
    let_run(0.01, target)  # out of the call that said so
    record(me, target, samples=200)
    lines = json.loads(target.stdout.splitlines()[0])
    names = ["<main>", "Shop::Cart.check_out", "Shop::Totals#total", "Array#zip",
             "block in Shop::Totals#total", "block in Shop::Cart.check_out",
             "block (2 levels) in Shop::Cart.check_out", "wait",
             "block (3 levels) in Shop::Cart.check_out", "block in <main>"]
    lines[names.index("Array#zip")] = 0  # Ruby gives a C function its caller's

    assert {tuple((frame.name, frame.line) for frame in sample.frames
                  if frame.frame_kind == streams.pb.FRAME_KIND_RUBY)
            for sample in streams.read_samples(FILE)} == {tuple(zip(names, lines, strict=True))}


@for_each(ALL, "ruby")
@pytest.mark.parametrize("mode, calls", [
    ("blocks", "Array#each block?(2?levels)?in?Object#blocks Array#map "
               "block?(3?levels)?in?Object#blocks Cart.price Shop.spin"),
    ("fibers", "block?in?Object#fibers Object#produce Shop.spin"),
    ("ractors", "block?in?Object#ractors Cart.price Shop.spin")])
def test_rubys_ways_of_running(me, start, runtime, mode, calls):
    assert_calls(stacks_of(me, start, runtime, mode), calls)


@for_each(ALL, "ruby")
def test_a_thread_that_runs_without_rubys_lock_has_its_own_frames(me, start, runtime):
    with_lock, without = stacks_of_two_threads(me, start, runtime)
    assert_calls(with_lock, "Object#threads Object#repeat * Cart.price Shop.spin")
    assert_calls(without,
                 "* Object#deadlock Fiddle::Function#call ... ffi_call ... pthread_spin_lock")


@for_each(ALL, "ruby")
def test_forked_ruby_workers_are_named_from_their_first_sample(me, start, runtime):
    target = start_shop(start, runtime, "forks")
    record(me, target, samples=2000, let=let_descendants_run)
    stacks = report_stacks(FILE)
    assert_calls(stacks, "Object#forks ... Integer#times * Cart.price Shop.spin", least=0.9)
    assert share_in(stacks, "ruby_run_node") < 0.05


@for_each(ALL, "ruby")
def test_waits_for_a_mutex_and_the_gil_are_contention_of_the_programs_methods(me, start, runtime):
    pathlib.Path("app.rb").write_text(LOCKS)
    target = start(runtime.program, "app.rb")
    target.wait_to_say("ready")
    recorder = me.record("-p", target.pid, "--off-cpu")
    let_run(0.6, target)
    recorder.finish(signal.SIGINT)
    rows = report_json(FILE, "--off-cpu", "--by", "waiter")["rows"]
    assert {("Object#charge", "lock", True), ("Object#work", "GIL", True),
            ("Object#idle", "queue", False), ("Object#reap", "sleep", False),
            ("Object#rest", "sleep", False), ("Object#collect", "queue", False),
            ("Object#doze", "I/O", False)} <= {
                (row["waiter"], row["kind"], row["contention"]) for row in rows}


@for_each(ALL, "ruby")
def test_a_stripped_library_is_read_too(me, start, runtime):
    library = library_of(runtime)
    run("strip", "-o", os.path.basename(library), library)
    target = start_shop(start, runtime, "shares", "--disable-gems",
                        before=("env", f"LD_PRELOAD=./{os.path.basename(library)}"))
    record(me, target)
    assert library not in pathlib.Path(f"/proc/{target.pid}/maps").read_text()
    assert_shop_is_named(runtime, report_stacks(FILE))


@pytest.mark.root
def test_an_unknown_version_of_ruby_keeps_its_native_frames_and_says_why(me, start):
    library = pathlib.Path(shutil.copy(library_of(RUBY), "."))
    version = run("ruby", "-e", "print RUBY_VERSION").stdout.encode()
    library.write_bytes(library.read_bytes().replace(b"\0" + version + b"\0",
                                                     b"\0009" + version[1:] + b"\0"))
    target = start_shop(start, RUBY, "shares", "--disable-gems",
                        before=("env", f"LD_PRELOAD=./{library.name}"))
    assert "Ruby functions get no names, because only" in record(me, target).stderr
    assert share_in(report_stacks(FILE), "ruby_run_node") > 0.9
