"""The distribution's own servers, under load and found by name, on this machine."""

import glob
import os
import secrets
import shutil
import socket

import pytest

from support.profiles import count, report_stacks, share_in, whole_share
from support.programs import AS_NOBODY, run, virtprof, wait_until
from support.stack_cases import needs

pytestmark = pytest.mark.root

POSTGRES = max(glob.glob("/usr/lib/postgresql/*/bin"), default=None)
NGINX = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")


@pytest.fixture
def alias(scratch):
    """A path for a link to the server, with a name that no other process has."""
    return scratch / f"server-{secrets.token_hex(4)}"


def record_by_name(alias):
    virtprof("record", "--name", alias.name, "-F", 1999, "-d", 3)
    stacks = report_stacks("virtprof.vprof")
    assert count(stacks) >= 300
    return stacks


@pytest.mark.skipif(not POSTGRES, reason="needs PostgreSQL")
def test_nearly_every_stack_is_whole_in_postgresql_under_pgbench(start, scratch, alias):
    alias.symlink_to(f"{POSTGRES}/postgres")
    run(f"{POSTGRES}/initdb", "--no-sync", "--auth=trust", "-U", "tester", "data", **AS_NOBODY)
    server = start(alias, "-D", "data", "-F", "-k", scratch, "-c", "listen_addresses=", **AS_NOBODY)
    server.wait_to_say("ready to accept")
    pgbench = (f"{POSTGRES}/pgbench", "-h", scratch, "-U", "tester", "postgres")
    try:
        run(*pgbench, "--initialize")
        start(*pgbench, "--client=4", "--time=600", "--progress=1").wait_to_say("progress")
        stacks = record_by_name(alias)
    finally:
        server.finish(3, status=None)  # its children have sessions of their own
    assert whole_share(stacks) >= 0.99
    assert share_in(stacks, "PostgresMain") >= 0.8


@needs("wrk")
@pytest.mark.skipif(not NGINX, reason="needs nginx")
def test_nearly_every_stack_is_whole_in_nginx_under_wrk(start, scratch, alias):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    folders = "".join(f"{kind}_temp_path {kind};"
                      for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (scratch / "index.html").write_text("hello " * 1000)
    (scratch / "nginx.conf").write_text(f"""
        daemon off; pid nginx.pid; worker_processes 2; events {{}}
        http {{ {folders} access_log off; gzip on;
                server {{ listen 127.0.0.1:{port}; root .; }} }}""")
    alias.symlink_to(NGINX)
    start(alias, "-p", scratch, "-c", "nginx.conf", "-e", "stderr")
    wait_until((scratch / "nginx.pid").exists, "nginx listens")
    start("wrk", "-t1", "-c8", "-d600", "-H", "Accept-Encoding: gzip", f"http://127.0.0.1:{port}/")
    stacks = record_by_name(alias)
    assert whole_share(stacks) >= 0.99
    assert share_in(stacks, "ngx_process_events_and_timers") >= 0.9
