"""Real programs under load. Each is a context that gives the PID above all of its processes."""

import contextlib
import glob
import os
import pathlib
import shlex
import signal
import socket
import sys

from bench.measure import running
from support.programs import AS_NOBODY, BUILD, ROOT, run, wait_until

CONDA = BUILD / "survey"
POSTGRES = max(glob.glob("/usr/lib/postgresql/*/bin"), default="")
LINKED = f"{BUILD}/objects/agent/commands/main.o --whole-archive {BUILD}/agent.a {BUILD}/host.a"
VIDEO = "-v error -f lavfi -i testsrc2=size=640x360:duration=20"
SQL = ("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2000000) "
       "SELECT count(DISTINCT hex(i * 7919 % 100003)) FROM n")
CXX = ('#include <regex>\n'
       'bool matches(const char *text) { return std::regex_match(text, std::regex("a+")); }\n')
BLAS = ("import numpy as n\na = n.random.rand(700, 700)\n"
        "while True: n.linalg.solve(a @ a, a); n.linalg.svd(a[:200, :200].astype('f'))")


def make_inputs():
    """In the current folder."""
    pathlib.Path("data").write_bytes(pathlib.Path(sys.executable).read_bytes() * 2)
    pathlib.Path("regex.cc").write_text(CXX)
    pathlib.Path("index.html").write_text((ROOT / "README.md").read_text())
    pathlib.Path("gnupg").mkdir(0o700)


def repeated(command, prepare=None):
    @contextlib.contextmanager
    def program():
        if prepare:
            run("sh", "-c", prepare)
        with running("sh", "-c", f"while {command}; do :; done") as loop:
            yield loop.pid
            assert loop.poll() is None, f"this failed: {command}"
    return program


def is_listening(family, address):
    with socket.socket(family) as client:
        return client.connect_ex(address) == 0


def web_server(command, settings):
    @contextlib.contextmanager
    def program():
        with socket.create_server(("127.0.0.1", 0)) as unused:
            address = unused.getsockname()
        here = os.getcwd()
        pathlib.Path("settings").write_text(settings.replace("PORT", str(address[1])))
        with running("env", f"HOME={here}", *shlex.split(command.format(here))) as server:
            wait_until(lambda: is_listening(socket.AF_INET, address), "the server listens")
            with running("wrk", "-t1", "-c8", "-d600", "-H", "Accept-Encoding: gzip",
                         f"http://127.0.0.1:{address[1]}/"):
                yield server.pid
    return program


@contextlib.contextmanager
def redis():
    with running("redis-server", "--port", 0, "--unixsocket", "redis", "--save", "") as server:
        wait_until(lambda: is_listening(socket.AF_UNIX, "redis"), "Redis listens")
        with running("redis-benchmark", "-s", "redis", "-l", "-n", 20000, "-P", 16):
            yield server.pid


@contextlib.contextmanager
def postgresql():
    client = (f"{POSTGRES}/pgbench", "-h", os.getcwd(), "-U", "tester", "postgres")
    run(f"{POSTGRES}/initdb", "--no-sync", "--auth=trust", "-U", "tester", "pg", **AS_NOBODY)
    with running(f"{POSTGRES}/postgres", "-D", "pg", "-F", "-k", os.getcwd(), "-c",
                 "listen_addresses=", **AS_NOBODY) as server:
        try:
            wait_until(lambda: not run(*client, "-i", status=None).returncode, "PostgreSQL answers")
            with running(*client, "--client=4", "--time=600"):
                yield server.pid
        finally:
            server.send_signal(signal.SIGQUIT)  # its children have sessions of their own
            server.wait()


@contextlib.contextmanager
def mariadb():
    options = ("--no-defaults", f"--datadir={os.getcwd()}/maria", "--innodb-log-file-size=8M",
               "--innodb-flush-log-at-trx-commit=0")
    place = f"--socket={os.getcwd()}/maria.socket"
    run("mariadb-install-db", *options, **AS_NOBODY)
    with running("/usr/sbin/mariadbd", *options, place, "--skip-networking", "--skip-grant-tables",
                 **AS_NOBODY) as server:
        wait_until(lambda: is_listening(socket.AF_UNIX, "maria.socket"), "MariaDB listens")
        with running("mariadb-slap", "--no-defaults", place, "--auto-generate-sql", "-c4", "-i9999",
                     "--number-of-queries=2000"):
            yield server.pid


NGINX = """daemon off; pid nginx.pid; events {}
    http { client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
           scgi_temp_path t; access_log off; gzip on; server { listen 127.0.0.1:PORT; root .; } }"""
HAPROXY = """frontend web
    mode http
    timeout client 5s
    bind 127.0.0.1:PORT
    http-request return content-type text/html file index.html
"""
CADDY = """{
    admin off
}
http://127.0.0.1:PORT {
    bind 127.0.0.1
    encode gzip
    file_server
}
"""


def linker(command):
    return repeated(f"{command} -o linked {LINKED} --unresolved-symbols=ignore-all -z muldefs")


def encoder(options):
    return repeated(f"ffmpeg {VIDEO} {options} -f null -")


def decoder(options):
    return repeated("ffmpeg -v error -stream_loop 99 -i clip.mkv -vf scale=500:300 -f null -",
                    f"ffmpeg -y {VIDEO} -t 1 {options} clip.mkv")


PROGRAMS = {
    "sqlite3": repeated(f"sqlite3 :memory: '{SQL}'"),
    "redis": redis,
    "postgresql": postgresql,
    "mariadb": mariadb,
    "nginx": web_server("/usr/sbin/nginx -p {} -c settings -e stderr", NGINX),
    "haproxy": web_server("/usr/sbin/haproxy -db -f settings", HAPROXY),
    "caddy": web_server("caddy run --adapter caddyfile --config settings", CADDY),
    "g++": repeated("g++ -O2 -S regex.cc"),
    "clang++": repeated("clang++ -O2 -S regex.cc"),
    "go-build": repeated(f"env GOCACHE=$PWD/cache {CONDA}/bin/go build -a -p 1 runtime"),
    "ld.bfd": linker("ld.bfd"),
    "ld.gold": linker("ld.gold"),
    "ld.lld": linker("ld.lld"),
    "mold": linker("mold --no-fork"),
    "ffmpeg-x264": encoder("-c:v libx264"),
    "ffmpeg-x265": encoder("-c:v libx265 -preset fast"),
    "ffmpeg-vp9": encoder("-c:v libvpx-vp9 -cpu-used 4"),
    "ffmpeg-dav1d": decoder("-c:v libaom-av1 -usage realtime -cpu-used 8"),
    "ffmpeg-h264": decoder("-c:v libx264 -preset veryfast"),
    "openssl-hash": repeated("for kind in sha512 sha1 md5 sha3-256 sm3; do "
                             "openssl $kind data; done"),
    "openssl-cipher": repeated("for kind in chacha20 aes-128-cbc camellia-128-cbc; do "
                               "openssl enc -$kind -k key -pbkdf2 -in data; done"),
    "openssl-keys": repeated("openssl genrsa 3072 && openssl ecparam -name P-256 -genkey"),
    "gpg": repeated("gpg --homedir gnupg --no-autostart --print-mds data"),
    "xz": repeated("xz -T2 <data"),
    "zstd": repeated("zstd -9 <data | zstd -d"),
    "gzip": repeated("gzip <data | gzip -d"),
    "bzip2": repeated("bzip2 <data"),
    "lz4": repeated("lz4 -9 <data"),
    "brotli": repeated("brotli -9 <data"),
    "openblas": repeated(f"OPENBLAS_NUM_THREADS=2 {sys.executable} -c {shlex.quote(BLAS)}"),
    "perl": repeated("""perl -e '$h{$_ % 5000} = join ",", sort split //, $_ for 1..9e6'"""),
    "git": repeated("git init -q tree && git -C tree --work-tree=/usr/include add . && rm -r tree",
                    "rm -rf tree"),
    "ripgrep": repeated(r"rg -c '\w+_\d{2}\W' /usr/include"),
    "ruff": repeated(f"{CONDA}/bin/ruff check -ne --select ALL {os.path.dirname(os.__file__)}"),
    "mksh-musl": repeated(f"/usr/lib/{os.uname().machine}-linux-musl/bin/mksh -c "
                          "'while ((i++ < 999999)); do a[i % 99]=${i//1/one}; echo $i; done'"),
}
