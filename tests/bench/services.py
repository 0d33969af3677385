"""Real services in each runtime, under load. They run from copies in the current folder."""

import contextlib
import glob
import os
import pathlib
import shutil
import socket
import time

from support import dotnet
from support.programs import run, wait_until
from support.workloads import SOURCES

from .measure import redis_server, running

SECONDS = int(os.environ.get("DURATION", 6))
PYTHON = "/usr/bin/python3"
DOTNET = shutil.which("dotnet")
JETTY = ":".join([".", "/usr/share/java/servlet-api.jar", *(
    f"/usr/share/java/jetty9-{part}.jar" for part in ("server", "http", "io", "util"))])
NGINX = """daemon off; master_process off; pid {0}/nginx.pid; error_log stderr; events {{}}
http {{ access_log off; server {{ listen 127.0.0.1:{1}; location / {{
    include /etc/nginx/fastcgi_params; fastcgi_param SCRIPT_FILENAME {0}/storefront.php;
    fastcgi_pass unix:{0}/fpm; }} }} }}"""


def copy_sources():
    for source in SOURCES.glob("[Ss]torefront.*"):
        shutil.copy(source, ".")
    run("javac", "-cp", JETTY, "Storefront.java")
    if DOTNET:
        dotnet.build(DOTNET, "Storefront")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serving(*command, warm_up=SECONDS, port=None, **options):
    """Under load. PORT in the command stands for its port."""
    port = port or free_port()
    with running(*(str(word).replace("PORT", str(port)) for word in command), **options) as server:
        wait_until(lambda: answers(port), "the server listens")
        with running("wrk", "-t1", "-c4", "-d1h", f"http://127.0.0.1:{port}/cart/7"):
            time.sleep(warm_up)
            yield server


def jetty(*flags):
    return serving("java", *flags, "-cp", JETTY, "Storefront", "PORT")


def express(*flags):
    return serving("node", *flags, "storefront.js", "PORT",
                   env={**os.environ, "NODE_PATH": "/usr/share/nodejs"})


def asp_net(*settings):
    return serving("env", *dotnet.SETTINGS, *settings, DOTNET, "Storefront.dll", "PORT",
                   warm_up=3 * SECONDS)


def gunicorn():
    return serving(PYTHON, "-m", "gunicorn", "-b", "127.0.0.1:PORT", "storefront:app", warm_up=2)


def puma(*flags):
    return serving("ruby", *flags, "/usr/bin/puma", "-e", "production", "-t", 4, "-b",
                   "tcp://127.0.0.1:PORT", "storefront.ru", warm_up=2)


@contextlib.contextmanager
def php_fpm(*flags):
    here, port = os.getcwd(), free_port()
    pathlib.Path("nginx.conf").write_text(NGINX.format(here, port))
    pathlib.Path("fpm.conf").write_text(f"[global]\nerror_log={here}/fpm.log\n[www]\nuser=nobody\n"
                                        f"group=nogroup\nlisten={here}/fpm\npm=static\n"
                                        "pm.max_children=2\n")
    with running(*glob.glob("/usr/sbin/php-fpm*"), "-F", "-y", "fpm.conf",
                 "-dopcache.file_update_protection=0", *flags) as server, serving(
                     "nginx", "-c", f"{here}/nginx.conf", port=port, warm_up=2):
        yield server


@contextlib.contextmanager
def redis_under_load():
    with redis_server() as server, running("redis-benchmark", "-s", "redis", "-l", "-c", 4, "-q"):
        yield server
