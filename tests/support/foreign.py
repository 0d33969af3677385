"""Small files in other profilers' formats, with figures that are known."""

FOLDED = """\
# a comment
main;parse;read_[k] 5
main;operator new(unsigned long) 3
main;drop<[u8; 32]>;com/shop/Cart.total_[j] 2
<module> (app.py:9);total (shop/cart.py:12) 4
main;parse;read_[k] 1
"""
FOLDED_STACKS = {
    ("main", "parse", "read_[k]"): 6, ("main", "operator new(unsigned long)"): 3,
    ("main", "drop<[u8: 32]>", "com/shop/Cart.total"): 2, ("<module>", "total"): 4}

PERF_SCRIPT = """\
# hostname : web-1
# reference time: 2025-03-01 14:30:00.000000 = 1740839400.000000 (TOD) = 100.0 (monotonic)
GC Thread 2   812/813   [001]   125.000000:    1000000 cpu-clock:
\tffffffff81000010 vfs_read+0x10 ([kernel.kallsyms])
\t            1040 inner+0x4 (inlined)
\t            1040 std::map<a, b>::at(a const&) const+0x4 (/opt/my app (v2)/app)
\t    7f0000001000 Lshop/Cart;::total (/tmp/perf-812.map)

app   812/812   [000]   101.000000:    1000000 cpu-clock:
\t            2000 [unknown] (/usr/lib/libc.so.6)
\t            1100 main+0x20 (/opt/my app (v2)/app)
  main.c:12

app   812/812   [000]   101.500000: PERF_RECORD_LOST lost 7
app   812/812   [000]   102.000000:          3 page-faults:
\t            1100 main+0x20 (/opt/my app (v2)/app)
"""
PERF_SCRIPT_STACKS = {
    ("app", "Lshop/Cart:::total", "std::map<a, b>::at(a const&) const", "inner", "vfs_read_[k]"): 1,
    ("app", "main", "libc.so.6+0x2000"): 1}

PERF_SCRIPT_FLAT = """\
             app   812 [000]   101.000000:       2000 cycles:u:      55a1acf892b4 add+0x54 (/app)
             app   812 [000]   101.100000:       3000 cycles:u:      55a1acf892b4 add+0x54 (/app)
             app   812 [000]   101.200000: sched:sched_switch: prev_comm=app prev_pid=812
"""

PERF_SCRIPT_OLD = """\
worker 2 812 cpu-clock:
          400570 leaf (/app)
          400571 RegExp: a+ (/tmp/perf-812.map)
"""


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields):
    """Of (number, value) pairs."""
    return b"".join(varint(number << 3) + varint(value) if isinstance(value, int)
                    else varint(number << 3 | 2) + varint(len(value)) + value
                    for number, value in fields)


def pprof_profile(types, samples, period=None, default=None, start=0, duration=0):
    """A sample is ("outer;inlined+inner", values) and perhaps labels. A type is "name/unit"."""
    strings, functions, locations = {"": 0}, {}, {}

    def string(text):
        return strings.setdefault(text, len(strings))

    def value_type(text):
        return message(*enumerate(map(string, text.split("/")), 1))

    def sample(stack, values, labels=None):
        ids = [locations.setdefault(names, len(locations) + 1) for names in stack.split(";")]
        return message((1, b"".join(map(varint, ids[::-1]))), *((2, value) for value in values),
                       *((3, message((1, string(key)), (2, string(text))))
                         for key, text in (labels or {}).items()))

    def line(name):
        return message((1, functions.setdefault(name, len(functions) + 1)), (2, 7))

    fields = [(1, value_type(each)) for each in types] + [(2, sample(*each)) for each in samples]
    fields += [(3, message((1, 1), (2, 0x400000), (3, 0x500000), (5, string("/srv/app"))))]
    fields += [(4, message((1, number), (2, 1), (3, 0x400000 + number),
                           *((4, line(name)) for name in names.split("+")[::-1])))
               for names, number in locations.items()]
    fields += [(5, message((1, number), (2, string(name)), (4, string("/src/app.go"))))
               for name, number in functions.items()]
    fields += [(9, start), (10, duration), (14, string(default or ""))]
    fields += [(11, value_type("cpu/nanoseconds")), (12, period)] if period else []
    return message(*fields, *((6, text.encode()) for text in strings))


CPU_PROFILE = pprof_profile(
    ["samples/count", "cpu/nanoseconds"],
    [("main;serve+parse", [3, 30_000_000], {"route": "/cart"}), ("main;a b", [2, 20_000_000])],
    period=10_000_000, start=1740839400 * 10**9, duration=2 * 10**9)
CPU_STACKS = {("app", "main", "serve", "parse"): 3, ("app", "main", "a b"): 2}

HEAP_PROFILE = pprof_profile(
    ["alloc_objects/count", "alloc_space/bytes", "inuse_space/bytes"],
    [("main;load", [4, 4096, 1024]), ("main;parse", [1, 64, 0])])
