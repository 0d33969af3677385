"""`go build -pgo` with an exported profile, by the compiler's own account of what it inlined."""

import os
import re
import shutil

from support.programs import run, virtprof
from support.workloads import SOURCES


def inlined(profile):
    said = run(os.environ["VIRTPROF_GO"], "build", f"-pgo={profile}", "-gcflags=-m", "hot_call.go",
               env={**os.environ, "CGO_ENABLED": "0", "GOTOOLCHAIN": "local"}, timeout=900).stderr
    return set(re.findall(r"inlining call to (hot|cold)", said))


def test_the_hot_call_is_inlined_and_the_cold_one_is_not(scratch):
    shutil.copy(SOURCES / "hot_call.go", ".")
    assert inlined("off") == set()
    virtprof("record", "--", "./hot_call")
    virtprof("report", "-o", "default.pgo")
    assert inlined("default.pgo") == {"hot"}
