import re

import pytest

from support.demo import FILES, check_demo
from support.programs import VIRTPROF, run

from . import parts


@pytest.mark.slow
def test_demo_works_for_an_ordinary_user_with_paranoid_3_and_ptrace_scope_1(server):
    libraries = re.findall(r"=> (/\S+)", run("ldd", VIRTPROF).stdout)
    for file in (*FILES, *libraries, parts.workload(server.arch, "shares.c")):
        server.put(file, f"/opt/demo/{str(file).split('/')[-1]}")
    assert server.run("sysctl -n kernel.perf_event_paranoid").stdout == "3\n"

    scope = server.run("sysctl -n kernel.yama.ptrace_scope").stdout
    server.run("sysctl kernel.yama.ptrace_scope=1")
    try:
        done = server.run("cd /opt/demo && LD_LIBRARY_PATH=. ./demo.sh . ./shares", user=True)
    finally:
        server.run(f"rm -r /opt/demo; sysctl kernel.yama.ptrace_scope={scope}")
    check_demo(done.stdout)
    assert "--sampler ptrace" in done.stdout
