"""What must not be in a file that is sent on, or on the network."""

import gzip
import pathlib
import socket

import pytest

from support.programs import virtprof
from support.streams import SECOND, Run, split_payloads

pytestmark = pytest.mark.usefixtures("scratch")


@pytest.fixture(params=["recordings", "store"])
def fleet(request):
    """All that is not web-1's has "secret" in its name."""
    own, host = Run("web-1", labels={"role": "web"}), Run("web-1")
    other = Run("secret-db", labels={"role": "secret-role"})
    for second in range(6):
        own.add("main;parse", 500).close_batch()
        other.add("main;secret_query", 500, process="secret-app").close_batch()
        neighbour = {"name": "secret-db", "is_domain": True} if second else {"name": "secret-job"}
        host.host(SECOND // 2, SECOND // 2,
                  neighbours=[{**neighbour, "run_ns": SECOND // 2, "cpus": [1]}]).close_batch()
    paths = [own.write("web-1.vprof"), host.write("host.vprof"), other.write("secret-db.vprof")]
    if request.param == "store":
        virtprof("import", *paths, "--store", "store")
        return ["--store", "store"]
    with open("secret-db.vprof", "ab") as file:
        file.write(b"damage" * 10)
    return paths


def export(*arguments):
    pathlib.Path("export").unlink(missing_ok=True)
    virtprof("report", *arguments, "-o", "export")
    written = pathlib.Path("export").read_bytes()
    if "vprof" in arguments:
        return b"".join(split_payloads(written)[0])
    return gzip.decompress(written) if "pprof" in arguments else written


@pytest.mark.parametrize("form", ["html", "folded", "pprof", "otlp", "perf-script", "svg", "vprof"])
def test_an_export_for_one_guest_names_no_other(fleet, form):
    assert b"secret" in export(*fleet, "--format", form)
    for chosen in "--guest web-1", "--label role=web", "--guest web-1 --guest secrte-db":
        written = export(*fleet, "--format", form, *chosen.split())
        assert b"parse" in written and b"secret" not in written
    for missed in ("--guest web-2", "--label role=www", "--guest web-1 --name none",
                   "--guest web-1 --module none"):
        assert b"secret" not in export(*fleet, "--format", form, *missed.split())
    assert b"secret-app" not in export(*fleet, "--format", form, "--name", "none")


def test_a_page_names_a_noisy_neighbour_only_if_it_shows_that_guest_too(fleet):
    alone = export(*fleet, "--format", "html", "--guest", "web-1")
    assert b"taken by other guest #2, which shares CPU 1" in alone
    assert b"taken by secret-db" in export(*fleet, "--format", "html", "--guest", "*")


@pytest.mark.parametrize("variable", ["PASSWORD", "PASSWORD_FILE"])
def test_clickhouses_password_is_not_sent_unencrypted_beyond_loopback(variable):
    """0.0.0.0 is not named as loopback, but a connection to it would arrive here."""
    pathlib.Path("hunter2").write_text("hunter2\n")
    environment = {f"VIRTPROF_CLICKHOUSE_{variable}": "hunter2"}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]

        def complaint(servers, status, **more):
            return virtprof("report", "--store", f"{servers}:{port}/db?cluster=all", status=status,
                            env={**environment, **more}).stderr

        for servers in "clickhouse://0.0.0.0", f"clickhouse://127.0.0.1:{port},0.0.0.0":
            assert f"password unencrypted to 0.0.0.0:{port}" in complaint(servers, 2)
        for servers in "clickhouse://127.0.0.1", "clickhouse://localhost", "clickhouses://0.0.0.0":
            assert "cannot be reached" in complaint(servers, 1)
        assert "cannot be reached" in complaint("clickhouse://0.0.0.0", 1,
                                                VIRTPROF_CLICKHOUSE_CLEARTEXT="1")
