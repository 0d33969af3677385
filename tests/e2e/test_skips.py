"""CI fails on a skip whose reason is not listed."""

import os
import shutil
import sys

import pytest

from support.programs import ROOT, run


@pytest.mark.parametrize("reason, status", [("needs two CPUs", 0), ("needs node", 1)])
def test_only_a_listed_reason_passes(scratch, reason, status):
    for name in "conftest.py", "allowed_skips.txt":
        shutil.copy(ROOT / "tests" / name, scratch)
    (scratch / "test_it.py").write_text(f"import pytest\ndef test(): pytest.skip('{reason}')")
    run(sys.executable, "-m", "pytest", status=status,
        env={**os.environ, "VIRTPROF_STRICT_SKIPS": "1", "PYTHONPATH": str(ROOT / "tests")})
