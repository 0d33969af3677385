"""What tracing adds to a VM exit, beside `perf kvm stat`, in the lab's emulated KVM host."""

import contextlib
import signal

from lab.kvm_host import KvmHost

from .measure import ROUNDS, interleaved, print_table, spread

EXITS = 30000


class Tracer:
    def __init__(self, name, command=None):
        self.name, self.command = name, command

    @contextlib.contextmanager
    def attached(self, host):
        if not self.command:
            yield
            return
        tracer = host.start(f"rm -f out; exec taskset 1 {self.command}")
        host.wait_until(lambda: not host.run("sleep 1; test -s out", status=None).returncode,
                        f"{self.name} has started")
        yield
        tracer.finish(signal.SIGINT, status=None)


def time_an_exit(tracer):
    with tracer.attached(host):
        return 1e6 * float(domain.run(f"exits {EXITS} 0")) / EXITS


with KvmHost(packages=["linux-perf"]) as host:
    domain = host.start_domain("bench").wait_to_boot()
    results = interleaved([
        Tracer("none"),
        Tracer("virtprof", "virtprof-agent record --domain bench --exits -F 9 -o out"),
        Tracer("perf kvm stat", f"perf kvm stat record -p {domain.pid} -o out")],
        time_an_exit, 2 * ROUNDS)
    print_table("CPUID in a loop, under emulation", ["", "us for an exit", "us more than none"],
                [[name, spread(runs), spread(a - b for a, b in zip(runs, results["none"]))]
                 for name, runs in results.items()])
