"""The distribution's own servers, under load and found by name, on this machine."""

import glob
import os
import secrets
import shutil
import socket

import pytest

from support import streams
from support.profiles import count, report_json, report_stacks, share_in, whole_share
from support.programs import AS_NOBODY, run, virtprof, wait_until
from support.stack_cases import needs

pytestmark = pytest.mark.root

POSTGRES = max(glob.glob("/usr/lib/postgresql/*/bin"), default=None)
NGINX = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")


@pytest.fixture
def alias(scratch):
    """A path for a link to the server, with a name that no other process has."""
    return scratch / f"postgres-{secrets.token_hex(3)}"


def record_by_name(alias):
    virtprof("record", "--name", alias.name, "-F", 1999, "-d", 3)
    stacks = report_stacks("virtprof.vprof")
    assert count(stacks) >= 300
    return stacks


@pytest.fixture
def pgbench(start, scratch, alias):
    """Starts that, with more arguments, on a server of its own."""
    if not POSTGRES:
        pytest.skip("needs PostgreSQL")
    alias.symlink_to(f"{POSTGRES}/postgres")
    run(f"{POSTGRES}/initdb", "--no-sync", "--auth=trust", "-U", "tester", "data", **AS_NOBODY)
    server = start(alias, "-D", "data", "-F", "-k", scratch, "-c", "listen_addresses=", **AS_NOBODY)
    server.wait_to_say("ready to accept")
    command = (f"{POSTGRES}/pgbench", "-h", scratch, "-U", "tester", "postgres")
    try:
        run(*command, "--initialize")
        yield lambda *more: start(*command, "--client=4", "--time=600", "--progress=1",
                                  *more).wait_to_say("progress")
    finally:
        server.finish(3, status=None)  # its children have sessions of their own


def test_nearly_every_stack_is_whole_in_postgresql_under_pgbench(pgbench, alias):
    pgbench()
    stacks = record_by_name(alias)
    assert whole_share(stacks) >= 0.99
    assert share_in(stacks, "PostgresMain") >= 0.8


def test_a_backend_for_each_transaction_fits_a_screen_and_leaves_no_title(pgbench, alias):
    pgbench("--connect")
    record_by_name(alias)
    assert len(report_json("--by", "process")["rows"]) > 20
    text = virtprof("report").stdout
    assert len(text[text.index("Guest "):].splitlines()) <= 50  # steal findings may come before
    assert not any("tester" in sample.labels or "UPDATE" in sample.labels
                   for sample in streams.read_samples("virtprof.vprof"))


def test_a_hot_row_heads_the_locks_though_it_is_waited_for_in_epoll(pgbench, alias, scratch):
    (scratch / "hot.sql").write_text("""BEGIN; UPDATE pgbench_branches SET bbalance = 1;
                                        SELECT pg_sleep(0.005); END;""")
    pgbench("--file", "hot.sql")
    virtprof("record", "--name", alias.name, "--off-cpu", "-d", 2)
    lock = report_json("--by", "lock")["rows"][0]
    assert lock["contention"] and "ProcSleep" in lock["waiters"][0]["stack"]
    assert "ProcLockWakeup" in lock["wakers"][0]["stack"]
    assert "checkpointer" in {row["role"] for row in report_json("--off-cpu", "--by=role")["rows"]}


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
