"""ClickHouse servers of a test's own, on loopback."""

import contextlib
import os
import shutil
import socket
import urllib.request

from .programs import Background, run, wait_until

PROGRAM = shutil.which("clickhouse-server", path=os.environ["PATH"] + ":/usr/sbin")
WHY_MISSING = "needs clickhouse-server, which Debian does not have for every architecture"
CLUSTER = "fleet"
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
<remote_servers><{cluster}>{shards}</{cluster}></remote_servers>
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
SHARD = "<shard><replica><host>127.0.0.1</host><port>{}</port></replica></shard>"
ACCOUNT = ("<{0}><password>{1}</password><profile>{2}</profile><quota>default</quota>"
           "<networks><ip>127.0.0.1</ip></networks></{0}>")
ACCOUNTS = [("default", "", "default"), (USER, PASSWORD, "default"), ("reader", "", "careless")]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        holders = [stack.enter_context(socket.create_server(("127.0.0.1", 0)))
                   for _ in range(count)]
        return [holder.getsockname()[1] for holder in holders]


class Server:
    def __init__(self, folder, ports, shard_ports, extra):
        self.folder, self.process = folder, None
        self.http, self.https, tcp = ports
        self.address, self.certificate = f"127.0.0.1:{self.http}", folder / "certificate.pem"
        folder.mkdir()
        run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test",
            "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", folder / "key.pem",
            "-out", self.certificate)
        (folder / "config.xml").write_text(CONFIG.format(
            folder=folder, http=self.http, https=self.https, tcp=tcp, cluster=CLUSTER, extra=extra,
            shards="".join(map(SHARD.format, shard_ports)),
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
    """Running servers, which are the shards of CLUSTER. `extra` goes in their configuration."""
    ports = free_ports(3 * size)
    servers = [Server(folder / f"shard-{i}", ports[3 * i:3 * i + 3], ports[2::3], extra)
               for i in range(size)]
    with contextlib.ExitStack() as stack:
        for server in servers:
            stack.callback(server.kill)
            server.start()
        yield servers


def location(servers, database):
    addresses = ",".join(server.address for server in servers)
    return f"clickhouse://{addresses}/{database}" + f"?cluster={CLUSTER}" * (len(servers) > 1)
