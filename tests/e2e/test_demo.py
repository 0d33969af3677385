import pathlib
import re
import shutil

import pytest

from support.demo import FILES, check_demo
from support.programs import AS_NOBODY, run
from support.workloads import workload


@pytest.fixture
def demo(scratch):
    """The demo's command, from copies that any user can reach."""
    for file in (*FILES, workload("shares.c"), workload("refuse.c")):
        shutil.copy(file, scratch)
    return ("./demo.sh", ".", "./shares", 1)


def test_demo_shows_three_programs_and_leaves_nothing_behind(demo):
    output = run(*demo).stdout
    check_demo(output)
    assert not pathlib.Path(re.search(r"--store (\S+)/store", output)[1]).exists()


@pytest.mark.root
def test_demo_works_for_an_ordinary_user_with_perf_refused(demo):
    output = run("./refuse", "perf_event_open", *demo, **AS_NOBODY).stdout
    check_demo(output)
    assert "--sampler ptrace" in output
