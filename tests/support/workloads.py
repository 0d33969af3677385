"""Builds the small programs in tests/workloads, each way that a test asks for, once."""

import hashlib
import os

from .programs import BUILD, ROOT, run

SOURCES = ROOT / "tests" / "workloads"
DEFAULT_FLAGS = ("-O2", "-fomit-frame-pointer", "-fno-optimize-sibling-calls", "-pthread")


def workload(source, *flags, compiler="cc"):
    """The path of the program made from `source`, which is named after it."""
    path = SOURCES / source
    recipe = hashlib.sha256(repr((compiler, DEFAULT_FLAGS, flags)).encode() + path.read_bytes())
    for header in sorted(SOURCES.glob("*.h")):
        recipe.update(header.read_bytes())
    program = BUILD / "workloads" / recipe.hexdigest()[:12] / path.stem
    if not program.exists():
        program.parent.mkdir(parents=True, exist_ok=True)
        unfinished = program.with_suffix(f".{os.getpid()}")
        run(compiler, "-D_GNU_SOURCE", *DEFAULT_FLAGS, "-o", unfinished, path, *flags)
        unfinished.rename(program)
    return program
