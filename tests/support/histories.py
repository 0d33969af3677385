"""Some hours of a made-up fleet, with all that a store can be given, and thinning them."""

import contextlib
import os
import re
import time

from .link import Collector
from .programs import wait_until
from .streams import (BLOCKED, MILLISECOND, RUNNABLE, SECOND, START, STOLEN, USED, Frame, Run, pb)

MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
EVENING = START + 450 * MINUTE  # 22:00, so that a history has two days

FRAMES = [
    *(Frame(f"f{i}", "/usr/bin/app", 0x1000 * i + at) for i in range(1, 7) for at in (0, 8)),
    *(Frame("", "/usr/bin/bare", 0x2000 + at, at % 64, build_id=b"\0id") for at in (0, 5, 64, 70)),
    *(Frame("Cart.total", "[python]", 0, 0, pb.MODULE_KIND_JIT, b"", pb.FRAME_KIND_PYTHON, file,
            line) for file in ("a.py", "b.py") for line in (0, 7, 8)),
    Frame("shop.Cart.add", "[java]", 0, 0, pb.MODULE_KIND_JIT, b"", pb.FRAME_KIND_JAVA,
          "Cart.java", 3),
    Frame("_PyEval_EvalFrame", "/usr/bin/python3", 0x40, frame_kind=pb.FRAME_KIND_RUNTIME),
    Frame("[guess]", "", 0, frame_kind=pb.FRAME_KIND_GUESS),
    "libc.so.6!memcpy", "_ZN3foo3barEv", "schedule_[k]",
]
PROCESSES = [
    {"pid": 1, "process": "nginx", "labels": {"user": "www", "unit": "nginx.service"}},
    {"pid": 2, "process": "nginx", "labels": {"user": "www", "unit": "nginx.service"}},
    {"pid": 3, "process": "java", "labels": {"user": "root", "container": "cart", "pod": "a/b"}},
    {"pid": 4, "process": "java", "labels": {"user": "root", "unit": "search.service"}},
    {"pid": 5, "process": "sh"},
]
UNDERSAMPLED = 2
TRACEPOINTS = [{"event": f"syscalls:sys_enter_{call}", "unit": pb.UNIT_EVENTS, "period": 7}
               for call in ("read", "write")]
EXITS = [{"event": "vm-exits", "unit": unit, "period": 1}
         for unit in (pb.UNIT_EVENTS, pb.UNIT_NANOSECONDS)]


def when(moment):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment // SECOND))


def new_run(chance, guest, start, interval, **options):
    made = Run(guest, start=start, interval=interval, run_id=chance.randbytes(16), **options)
    made.monotonic = start - START
    return made


def random_stack(chance):
    is_cut = chance.random() < 0.1
    return ["[truncated]"] * is_cut + chance.choices(FRAMES, k=chance.randint(0, 4))


def add_samples(chance, made):
    sampled = dict.fromkeys(range(len(PROCESSES)), 0)
    for which in [UNDERSAMPLED, *chance.choices(range(len(PROCESSES)), k=chance.randint(0, 11))]:
        count = chance.randint(1, 40)
        kind = chance.choice([USED] * 4 + [STOLEN, BLOCKED, RUNNABLE, None])
        tid = PROCESSES[which]["pid"] * 10 + chance.randint(0, 2)
        more = {"kind": kind} if kind is not None else {"event": chance.randint(1, 2)}
        if kind == BLOCKED:
            futex, waker_tid = chance.choice([("contended", tid), ("queue", 99)])
            more |= {"weight": chance.randint(1, MILLISECOND), "at": SECOND,
                     "waker": chance.choice([None, "f1;f2"]),
                     "attributes": {"futex": futex, "waker": "worker", "waker_tid": waker_tid}}
        made.add(random_stack(chance), count, tid=tid, thread=f"t{tid % 10}", **PROCESSES[which],
                 **more)
        sampled[which] += count * made.sampling.period // 1000 * (kind in (USED, STOLEN))
    for which, spent in sampled.items():
        process = PROCESSES[which]
        made.batch.cpu_times.processes.add(
            pid=process["pid"], process_start=1, name=process["process"].encode(),
            sampled_us=spent, user_us=spent + made.interval // 20000 * (which == UNDERSAMPLED))


def agent_run(chance, guest, start, length, labels, interval=None):
    interval = interval or chance.choice([150, 170, 420]) * SECOND
    made = new_run(chance, guest, start, interval, labels=labels,
                   sees_stolen=True, off_cpu=True, other_types=TRACEPOINTS, period=10 * MILLISECOND)
    while made.time < start + length:
        made.start_segment()
        if chance.random() < 0.05:
            made.sampling.period = chance.choice([10, 20]) * MILLISECOND
        add_samples(chance, made)
        if chance.random() < 0.2:
            made.lose(chance.randint(1, 9), chance.choice([1, 2])).note("the ring was full")
        made.batch.guest_clocks.busy_ns.extend(chance.randint(0, 9 * SECOND) for _ in range(2))
        made.batch.guest_clocks.steal_ns.extend(chance.randint(0, SECOND) for _ in range(2))
        made.batch.guest_clocks.knows_waiting = True
        made.batch.guest_clocks.waiting_ns = chance.randint(0, SECOND)
        made.batch.next_duration_ns = made.interval
        made.close_batch()
    if chance.random() < 0.7:
        made.messages[-1].batch.is_last, made.messages[-1].batch.next_duration_ns = True, 0
    return made


def host_clocks_run(chance, guest, start, length):
    made = new_run(chance, guest, start, 300 * SECOND, event="")
    while made.time < start + length:
        made.host(chance.randint(1, 9 * SECOND), chance.randint(0, SECOND),
                  chance.randint(0, SECOND), [{"name": "db-9", "run_ns": SECOND, "cpus": [1]}])
        made.close_batch()
    return made


def exits_run(chance, guest, start, length):
    made = new_run(chance, guest, start, 300 * SECOND, sampler="host", other_types=EXITS)
    while made.time < start + length:
        for vcpu in range(2):
            thread = {"process": "qemu", "pid": 900, "tid": 901 + vcpu,
                      "labels": {"domain": guest, "vcpu": vcpu}}
            attributes = {"reason": chance.choice(["hlt", "io", "msr_write"]),
                          "operand": chance.choice(["0x3f8", "0x6e0"])}
            made.add("main;kvm_cpu_exec", chance.randint(1, 9), **thread)
            for event in 1, 2:
                made.add("", event=event, weight=chance.randint(1, 10**(3 * event)),
                         attributes=attributes, **thread)
        made.close_batch()
    return made


def imported_run(chance, guest, start):
    made = new_run(chance, guest, start, 30 * SECOND, sampler="pprof", is_imported=True,
                   is_untimed=True)
    for _ in range(2):
        made.time, made.monotonic = start, 0
        made.add(random_stack(chance), chance.randint(1, 99), pid=0, process="tool").close_batch()
    return made


def random_history(chance, overlaps_in_step=False):
    """Runs from EVENING to three hours later, of which some lack a batch, and two overlap."""
    def some_time(limit):
        return chance.randrange(limit // MILLISECOND) * MILLISECOND

    runs = []
    for guest, role in ("web-1", "web"), ("web-2", "web"), ("db-1", "db"):
        start = EVENING + some_time(50 * MINUTE)
        runs.append(agent_run(chance, guest, start, 100 * MINUTE, {"role": role}))
        runs.append(agent_run(chance, guest, runs[-1].time + some_time(5 * MINUTE), 15 * MINUTE,
                              {"role": role, "zone": "b"}))
        if chance.random() < 0.5:
            del runs[-2].messages[chance.randint(1, 9)]
    overlap, interval = EVENING + 75 * MINUTE, None
    if overlaps_in_step:
        interval = runs[0].interval
        overlap -= (overlap - runs[0].time) % interval
    return runs + [
        agent_run(chance, "web-1", overlap, 10 * MINUTE, {"role": "web"}, interval),
        host_clocks_run(chance, "web-1", EVENING + some_time(HOUR), 2 * HOUR),
        exits_run(chance, chance.choice(["db-1", "bare-1"]), EVENING + some_time(HOUR), 2 * HOUR),
        imported_run(chance, "laptop", EVENING + some_time(2 * HOUR)),
    ]


def write_all(runs, prefix="run"):
    return [made.write(f"{prefix}-{i}.vprof", end=False) for i, made in enumerate(runs)]


def thin_after(hour):
    """The option that thins what starts before this whole hour."""
    return "--thin-after", f"{(time.time_ns() - hour - 30 * MINUTE) // SECOND}s"


def thinned_count(collector):
    return sum(map(int, re.findall(r"thinned (\d+) batch", collector.background.stderr)))


@contextlib.contextmanager
def thinning(start, hour, *arguments, store=None):
    """A collector that thins what starts before the hour. It is stopped afterwards."""
    collector = Collector(start, "--state", "state", *thin_after(hour), *arguments,
                          store=store or os.environ["VIRTPROF_STORE"])
    yield collector
    collector.stop()
    assert "not thinned" not in collector.background.stderr


def thin(start, runs, hour=EVENING + 4 * HOUR, *arguments, store=None):
    """`runs` have all the batches that are not yet thinned."""
    due = sum(message.batch.start_wall_ns < hour and not message.dictionary_only
              for made in runs for message in made.messages)
    with thinning(start, hour, *arguments, store=store) as collector:
        wait_until(lambda: thinned_count(collector) >= due, f"{due} batches are thinned")
    assert thinned_count(collector) == due
