"""The runtimes to test, each with the program in tests/workloads whose profile is known.

Those are the system's own, and any in the folder that VIRTPROF_RUNTIMES names:
`make test-runtimes`.
"""

import contextlib
import dataclasses
import hashlib
import lzma
import os
import pathlib
import shutil

from . import dotnet
from .programs import BUILD, ROOT, run
from .workloads import SOURCES, workload

TRACES = ROOT / "tests/replay/runtimes"
SOURCE_OF = {"python": "shop.py", "java": "Shop.java", "javascript": "shop.js",
             "php": "shop.php", "ruby": "shop.rb", "dotnet": "Shop.cs"}
# Their frames are on the heap, and only root's samples carry them.
CAPTURED = "python", "php", "ruby"
# What `shares` calls, for 50%, 30% and 20% of its time, and the calls that lead there.
PARTS = {"python": ("Cart.parse", "Cart.price", "Cart.größe"),
         "java": ("Shop$Cart.parse", "Shop$Cart.price", "Shop$Cart.größe"),
         "dotnet": ("Shop.Cart.parse", "Shop.Cart.price", "Shop.Cart.größe"),
         "javascript": ("parse", "price", "get größe"),
         "php": ("Cart::parse", "Cart::price", "Cart::größe"),
         "ruby": ("Cart#parse", "Cart.price", "Cart#größe")}
CALLERS = {"python": "<module> shares repeat *<lambda>",
           "java": "Shop.shares Shop.repeat Shop$$Lambda.getAsLong Shop.lambda$shares$0",
           "dotnet": "Shop.Main Shop.shares Shop.repeat Shop.shares.<lambda>",
           "javascript": "shares repeat (anonymous:*)",
           "php": "{main} shares repeat {closure*}",
           "ruby": "<main> Object#shares Object#repeat block?in?Object#shares"}
OPCACHE = "-dopcache.enable_cli=1", "-dopcache.file_update_protection=0"
PHP_JIT = *OPCACHE, "-dopcache.jit_buffer_size=16M"
# Each keeps all code in one tier.
TIERS = {"python": {"interpreted": ()},
         "java": {"interpreted": ("-Xint",), "c1": ("-XX:TieredStopAtLevel=1",),
                  "c2": ("-XX:-TieredCompilation",)},
         "dotnet": {"tier0": ("DOTNET_TC_CallCounting=0", "DOTNET_OSR_HitLimit=7fffffff"),
                    "osr": ("DOTNET_TC_CallCounting=0",), "tiered": (),
                    "optimized": ("DOTNET_TieredCompilation=0",)},
         "javascript": {"interpreted": ("--max-opt=0", "--no-sparkplug"),
                        "baseline": ("--max-opt=1", "--sparkplug", "--always-sparkplug"),
                        "optimized": ()},
         "php": {"interpreted": (), "opcache": OPCACHE,
                 "tracing": (*PHP_JIT, "-dopcache.jit=tracing"),
                 "function": (*PHP_JIT, "-dopcache.jit=function")},
         "ruby": {"interpreted": (),
                  "yjit": ("--yjit", "--yjit-call-threshold=1", "--yjit-exec-mem-size=8")}}
# Their code has no table of lines, so the innermost frame has none.
WITHOUT_LINES = "tracing", "function", "yjit"
LACKING = "php-7.4-tracing", "php-7.4-function", "ruby-3.2-yjit"


def line_of(language, text):
    lines = (SOURCES / SOURCE_OF[language]).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def java_classes():
    source = SOURCES / "Shop.java"
    folder = BUILD / "workloads" / hashlib.sha256(source.read_bytes()).hexdigest()[:12]
    if not folder.exists():
        unfinished = folder.with_suffix(f".{os.getpid()}")
        run("javac", "--release", 8, "-encoding", "UTF-8", "-d", unfinished, source)
        with contextlib.suppress(OSError):  # another test has been quicker
            unfinished.rename(folder)
    return folder


@dataclasses.dataclass
class Runtime:
    name: str
    language: str
    program: str

    def __str__(self):
        return self.name

    @property
    def tiers(self):
        return {tier: flags for tier, flags in TIERS[self.language].items()
                if f"{self}-{tier}" not in LACKING}

    def function(self, name):
        if self.language == "ruby":
            return "Shop.spin" if name == "spin" else f"Object#{name}"
        return f"Shop.{name}" if self.language in ("java", "dotnet") else name

    def command(self, mode, *flags, seconds=600):
        """It runs from copies in the current folder, which any user can read."""
        if self.language == "dotnet":  # only its server collector has threads of its own
            return ["env", *dotnet.SETTINGS, f"DOTNET_gcServer={mode == 'garbage':d}", *flags,
                    self.program, dotnet.build(self.program, "Shop"), mode, seconds]
        if self.language == "java":
            for file in java_classes().iterdir():
                shutil.copy(file, ".")
            target = ["-cp", ".", "Shop"]
        else:
            target = [shutil.copy(SOURCES / SOURCE_OF[self.language], ".")]
        if mode == "callbacks" and self.language in ("java", "javascript"):
            library = os.path.abspath("through_c.node")
            shutil.copy(workload("through_c.c", "-shared", "-fPIC"), library)
        if self.language == "javascript":
            version = int(run(self.program, "-v").stdout[1:3])
            flags = ["--no-opt" if version < 20 and "--max-opt" in flag else flag for flag in flags]
            # Maglev does not record what it inlines, so the callers could not be checked.
            flags += ["--expose-gc", *["--no-maglev"][:version >= 24 and mode != "churn"]]
        if OPCACHE[0] in flags and "OPcache" not in run(self.program, "-v").stdout:
            flags = "-dzend_extension=opcache", *flags
        return [self.program, *flags, *target, mode, seconds]


def installed():
    found = [Runtime("python", "python", "/usr/bin/python3"), Runtime("java", "java", "java"),
             Runtime("node", "javascript", "node"), Runtime("php", "php", "php"),
             Runtime("ruby", "ruby", "ruby")]
    folder = pathlib.Path(os.environ.get("VIRTPROF_RUNTIMES", "/nonexistent"))
    for pattern, language in (("python-*/bin/python", "python"), ("openjdk-*/bin/java", "java"),
                              ("nodejs-*/bin/node", "javascript"), ("php-*/bin/php", "php"),
                              ("ruby-*/bin/ruby", "ruby"),
                              ("dotnet-*/lib/dotnet/dotnet", "dotnet")):
        found += [Runtime(program.relative_to(folder).parts[0], language, str(program))
                  for program in sorted(folder.glob(pattern))]
    return found


def unpack_traces(folder):
    for trace in TRACES.glob("*.xz"):
        (folder / trace.stem).write_bytes(lzma.decompress(trace.read_bytes()))
