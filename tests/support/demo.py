"""What the demo consists of, and what it must show."""

import re

from .programs import AGENT, ROOT, VIRTPROF

FILES = (VIRTPROF, AGENT, ROOT / "tests/demo/demo.sh", ROOT / "tests/demo/workloads.sh")


def check_demo(output):
    report = output.split("== The report")[1]
    # Bash's profile is flat, so chance decides which of these are among the few rows shown.
    for function in ("sixty", "thirty", r"Perl_\w+", r"(execute|expand)_\w+|\w*(malloc|free)"):
        assert re.search(rf"%.* ({function})\b", report), output
    assert "record -p" in report
