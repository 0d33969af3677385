"""Units, containers and pods, under systemd with Docker and Podman, on cgroup v1 and v2."""

import signal

import pytest

from support.profiles import report_json

from .server import Server
from .test_targets import RECORDING, let_run, record, wait_for_samples

FILES = {
    "/etc/docker/daemon.json": """{"data-root": "/var/lib/moved", "storage-driver": "vfs",
                                   "bridge": "none", "iptables": false}""",
    "/etc/containers/storage.conf": """[storage]
        driver = "vfs"
        runroot = "/run/containers/storage"
        graphroot = "/var/lib/containers/storage"
    """,
    "/etc/containers/containers.conf": """[engine]
        events_logger = "none"
        lock_type = "file"
    """,
}
START_DAEMON = "systemd-run -p Type=notify -p Delegate=yes"
POD_UID = "0b7c4e2a-51f3-4d6e-9a08-c3d5e7f91b24"


@pytest.fixture(scope="module", ids=["v1", "v2"],
                params=[pytest.param((1, "podman"), marks=pytest.mark.slow), (2, "docker")])
def guest(request):
    version, engine = request.param
    with Server(packages=("docker.io", "podman", "crun"), files=FILES, megabytes=1536,
                append=f"security=none systemd.unified_cgroup_hierarchy={version - 1}") as server:
        program = server.workload("shares.c", "-static")
        server.run(f"tar -C $(dirname {program}) -cf /work/image.tar shares")
        if engine == "docker":  # which would wait only 15 s for a containerd of its own
            server.run(f"{START_DAEMON} containerd && {START_DAEMON} dockerd "
                       "--containerd /run/containerd/containerd.sock")
        server.engine = engine
        yield server


def groups(guest, keys, *filters):
    rows = report_json(guest.fetch(RECORDING), "--by", keys, *filters)["rows"]
    return {tuple(row[key] for key in keys.replace("process", "pid").split(",")) for row in rows}


def test_a_container_is_found_by_name_and_followed_across_a_restart(guest):
    engine = guest.engine
    run = f"{engine} run -d --network none --cpu-shares 2"  # so that the engine has the CPUs first

    def pid_of(name):
        return int(guest.run(f"{engine} inspect -f '{{{{.State.Pid}}}}' {name}").stdout)

    guest.run(f"""set -e; {engine} import /work/image.tar lab
                  {run} --name other lab /shares""")
    recorder = record(guest, "--container 'shop*' -d 1h")
    made = guest.run(f"{run} --name shop.1 -u 1000 lab /shares").stdout
    first = pid_of("shop.1")
    let_run(guest, first, 1)
    guest.run(f"{engine} restart -t 0 shop.1")
    second = pid_of("shop.1")
    let_run(guest, second, 1)
    recorder.finish(signal.SIGINT)
    by_id = guest.run(f"virtprof-agent dump --container {made[:12]}").stdout
    guest.run(f"{engine} kill shop.1 other")

    assert groups(guest, "container", "--name", "shares") == {("shop.1",)}
    assert not report_json(guest.fetch(RECORDING))["may_lack_samples"]
    assert groups(guest, "process,user", "--name", "shares") == {(first, "user"), (second, "user")}
    assert ("work",) in groups(guest, "function", "--container", made[:12])
    assert f"1 thread of shares ({second})" in by_id and by_id.startswith("1 thread on")


def test_all_has_each_process_under_its_unit_though_systemd_moves_it_after_the_fork(guest):
    recorder = record(guest, "--all")
    program = guest.workload("shares.c")
    guest.run(f"systemd-run --unit brief -p User=user -p Type=exec {program}")
    with guest.start(f"exec systemd-run --scope --unit wrapped {program}") as wrapped:
        guest.run(f"until grep -qx shares /proc/{wrapped.pid}/comm; do sleep 0.1; done")
        let_run(guest, wrapped.pid, 0.5)
        let_run(guest, int(guest.run("systemctl show -P MainPID brief").stdout), 0.5)
        recorder.finish(signal.SIGINT)
    guest.run("systemctl stop brief")
    assert groups(guest, "unit,user", "--name", "shares") == {
        ("brief.service", "user"), ("wrapped.scope", "root")}


def test_a_pod_is_named_from_the_kubelets_links(guest):
    """No kubelet runs here: the test makes its cgroups and links."""
    container = "5f" * 32
    guest.run(f"""mkdir -p /var/log/pods/prod_shop-7d9_{POD_UID} /var/log/containers
                  ln -s gone /var/log/containers/shop-7d9_prod_app-{container}.log""")
    program = guest.workload("shares.c")
    with guest.start(f"exec systemd-run --scope --unit crio-{container} --slice "
                     f"kubepods-burstable-pod{POD_UID.replace('-', '_')} {program}") as target:
        with guest.start(program):
            recorder = record(guest, "--pod 'prod/shop-*' -d 1h")
            wait_for_samples(guest, target.pid)
            recorder.finish(signal.SIGINT)
    assert groups(guest, "pod,container,process") == {("prod/shop-7d9", "app", target.pid)}
