"""Runs each fuzzer: for FUZZ_SECONDS if that is set, and otherwise a short pass from a fixed seed.

An input that once failed is kept in found/NAME, and is tried in every run.
"""

import os
import pathlib

import pytest

from support.programs import BUILD, run
from support.runtimes import unpack_traces

from .seeds import SEEDS

HERE = pathlib.Path(__file__).parent
SECONDS = int(os.environ.get("FUZZ_SECONDS") or 0)


@pytest.mark.parametrize("name", sorted(path.stem for path in HERE.glob("*.c")))
def test_no_input_breaks(name, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("scratch")))
    if name == "runtime":
        unpack_traces(traces := tmp_path_factory.mktemp("traces"))
        monkeypatch.setenv("RUNTIME_TRACES", f"{traces}/*")
    kept = BUILD / "corpus" / name
    kept.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[name]()):
        (tmp_path / str(number)).write_bytes(seed)
    length = [f"-max_total_time={SECONDS}", kept] if SECONDS else ["-seed=1", "-runs=3000"]

    done = run(BUILD / "tests/fuzz" / name, *length, tmp_path, *HERE.glob(f"found/{name}"),
               "-timeout=20", "-rss_limit_mb=2000", "-malloc_limit_mb=256", "-max_len=32768",
               f"-artifact_prefix={BUILD}/{name}-", status=None, timeout=SECONDS + 300)
    assert done.returncode == 0, done.stderr[-6000:]
    print(next(line for line in done.stderr.splitlines() if "DONE" in line))
