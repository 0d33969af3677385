"""ClickHouse servers of a test's own, on loopback."""

import contextlib
import os
import shutil
import signal
import socket
import threading
import time
import urllib.request
import uuid

from .link import Collector, delivered
from .profiles import report_json
from .programs import AGENT, Background, run, wait_until
from .workloads import workload

PROGRAM = shutil.which("clickhouse-server", path=os.environ["PATH"] + ":/usr/sbin")
WHY_MISSING = "needs clickhouse-server, which Debian does not have for every architecture"
CLUSTER, MIRRORS = "fleet", "mirrors"
ZOOKEEPER = "/usr/share/java/zookeeper.jar"
USER, PASSWORD = "profiler", "two words:@"

CONFIG = """<yandex>
<logger><level>warning</level><log>{folder}/server.log</log></logger>
<path>{folder}/data/</path><tmp_path>{folder}/tmp/</tmp_path>
<listen_host>127.0.0.1</listen_host>
<http_port>{http}</http_port><https_port>{https}</https_port><tcp_port>{tcp}</tcp_port>
<openSSL><server>
  <certificateFile>{folder}/certificate.pem</certificateFile>
  <privateKeyFile>{folder}/key.pem</privateKeyFile><verificationMode>none</verificationMode>
</server></openSSL>
<mark_cache_size>268435456</mark_cache_size>
<interserver_http_host>127.0.0.1</interserver_http_host>
<interserver_http_port>{interserver}</interserver_http_port>
<remote_servers>
  <fleet>{shards}</fleet>
  <mirrors><shard><internal_replication>true</internal_replication>{replicas}</shard></mirrors>
</remote_servers>
{extra}
<users_config>{folder}/config.xml</users_config>
<quotas><default/></quotas>
<profiles>
  <default><connect_timeout_with_failover_ms>5000</connect_timeout_with_failover_ms></default>
  <careless>
    <skip_unavailable_shards>1</skip_unavailable_shards><readonly>2</readonly>
    <connect_timeout_with_failover_ms>5000</connect_timeout_with_failover_ms>
  </careless>
</profiles>
<users>{users}</users>
</yandex>"""
REPLICA = "<replica><host>127.0.0.1</host><port>{}</port></replica>"
KEEPER = ("<zookeeper><node><host>127.0.0.1</host><port>{}</port></node>"
          "<session_timeout_ms>10000</session_timeout_ms></zookeeper>")
ACCOUNT = ("<{0}><password>{1}</password><profile>{2}</profile><quota>default</quota>"
           "<networks><ip>127.0.0.1</ip></networks></{0}>")
ACCOUNTS = [("default", "", "default"), (USER, PASSWORD, "default"), ("reader", "", "careless")]


@contextlib.contextmanager
def reserved_ports(count):
    """Bound, but not listened on: a server can take them, and while it is down nothing else can."""
    with contextlib.ExitStack() as stack:
        holders = [stack.enter_context(socket.socket()) for _ in range(count)]
        for holder in holders:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
        yield [holder.getsockname()[1] for holder in holders]


class Server:
    def __init__(self, folder, ports, tcp_ports, extra):
        self.folder, self.process = folder, None
        tcp, self.http, self.https, interserver = ports
        self.address, self.certificate = f"127.0.0.1:{self.http}", folder / "certificate.pem"
        folder.mkdir()
        run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1",
            "-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1",
            "-keyout", folder / "key.pem", "-out", self.certificate)
        replicas = list(map(REPLICA.format, tcp_ports))
        (folder / "config.xml").write_text(CONFIG.format(
            folder=folder, http=self.http, https=self.https, tcp=tcp, interserver=interserver,
            extra=extra, shards="".join(map("<shard>{}</shard>".format, replicas)),
            replicas="".join(replicas),
            users="".join(ACCOUNT.format(*account) for account in ACCOUNTS)))

    def start(self):
        self.process = Background([PROGRAM, f"--config-file={self.folder}/config.xml"],
                                  self.folder / "server", cwd=self.folder)
        wait_until(self.is_up, "ClickHouse answers")

    def is_up(self):
        assert self.process.process.poll() is None, self.process.stderr
        with contextlib.suppress(OSError):
            return self.ask("SELECT 1")
        return False

    def kill(self):
        if self.process:
            self.process.kill()
            self.process = None

    def ask(self, sql, database="default", rows=b""):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://{self.address}/?database={database}"
        with opener.open(url, sql.encode() + rows) as answer:
            return answer.read().decode().strip()


@contextlib.contextmanager
def cluster(folder, size, extra=""):
    """Running servers, which are the shards of CLUSTER and the replicas of MIRRORS.

    `extra` goes in their configuration.
    """
    with reserved_ports(4 * size) as ports, contextlib.ExitStack() as stack:
        servers = [Server(folder / f"shard-{i}", ports[4 * i:4 * i + 4], ports[::4], extra)
                   for i in range(size)]
        for server in servers:
            stack.callback(server.kill)
            server.start()
        yield servers


@contextlib.contextmanager
def zookeeper(folder):
    """Gives what a server's configuration needs to use it."""
    def is_up():
        address = "127.0.0.1", port  # asked too early, it never answers
        with contextlib.suppress(OSError), socket.create_connection(address, timeout=2) as asking:
            asking.sendall(b"srvr")
            return b"Mode:" in asking.makefile("rb").read()
        return False

    with reserved_ports(1) as (port,), contextlib.ExitStack() as stack:
        (folder / "zoo.cfg").write_text(
            f"dataDir={folder}/zookeeper\nclientPortAddress=127.0.0.1\nclientPort={port}\n"
            "tickTime=500\nforceSync=no\npreAllocSize=1024\nadmin.enableServer=false\n")
        stack.callback(Background(
            ["java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", ZOOKEEPER,
             "org.apache.zookeeper.server.ZooKeeperServerMain", folder / "zoo.cfg"],
            folder / "keeper").kill)
        wait_until(is_up, "ZooKeeper answers")
        yield KEEPER.format(port)


def location(servers, database, name=CLUSTER):
    addresses = ",".join(server.address for server in servers)
    return f"clickhouse://{addresses}/{database}" + f"?cluster={name}" * (len(servers) > 1)


class Store:
    """A database that nothing has made yet."""

    def __init__(self, servers, name=CLUSTER):
        self.servers, self.database = servers, f"test_{uuid.uuid4().hex}"
        self.location = location(servers, self.database, name)

    def ask(self, sql):
        return self.servers[0].ask(sql, self.database)

    def drop(self):
        """A server may take ten seconds over that, doing nothing, so it is not waited for."""
        def ask(server):
            with contextlib.suppress(OSError):
                server.ask(f"DROP DATABASE IF EXISTS {self.database}")

        for server in self.servers:
            if not server.process:
                server.start()
            threading.Thread(target=ask, args=[server], daemon=True).start()

    def collect(self, start, host, *arguments, **options):
        return Collector(start, "--state", host, "--host", host, *arguments, store=self.location,
                         socket_path=f"{host}.socket", **options)


class StreamingFleet:
    """Two collectors of one store, each with two real agents."""

    hosts = "kvm-1", "kvm-2"

    def __init__(self, start, store):
        self.store = store
        collectors = [store.collect(start, host) for host in self.hosts]
        self.agents = [start(AGENT, "stream", "--to", collector.address, "--interval", "200ms",
                             "-p", start("nice", workload("shares.c")).pid)
                       for collector in collectors * 2]

    def wait_for_more(self):
        """Until every agent has caught up with this moment, and so has no backlog to speak of."""
        def has_more():
            with contextlib.suppress(OSError):
                return int(server.ask(f"SELECT uniqExact(run) FROM batch_sums WHERE end_ns > {now}",
                                      self.store.database)) == len(self.agents)
            return False

        now, server = time.time_ns(), next(each for each in self.store.servers if each.process)
        wait_until(lambda: has_more() or time.sleep(0.2), "every agent has a new batch stored")

    def finish_and_check(self):
        self.wait_for_more()
        for agent in self.agents:
            agent.process.send_signal(signal.SIGTERM)
        sent = [delivered(agent.finish()) for agent in self.agents]
        report = report_json("--by", "host")
        assert ({row["host"]: row["samples"] for row in report["rows"]}
                == {"kvm-1": sum(sent[0::2]), "kvm-2": sum(sent[1::2])})
        assert "the store" not in str(report["notes"])
        return sum(sent)
