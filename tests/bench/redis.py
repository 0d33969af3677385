"""What a sample of a loaded Redis costs each profiler, and what Redis feels of it."""

import csv
import time

from support.programs import run

from .measure import (EARLIER, ROUNDS, Floor, Nothing, Perf, Samply, Virtprof, available,
                      interleaved, print_costs, print_table, profile_for, redis_server, running,
                      scratch_folder, spread)

LOAD = ("redis-benchmark", "-s", "redis", "-r", 100000, "-P", 16)
AS_USER = Virtprof("virtprof, as a user", as_user=True)


def measure_profilers(server):
    with running(*LOAD, "-l", "-n", 200000, "-t", "set,get,incr,lpush,lpop,sadd,hset,zadd"):
        peers = available(Virtprof(), EARLIER, Floor("reader"), Perf(), Perf(True, "--no-inline"),
                          Samply())
        results = interleaved(peers, lambda profiler: profile_for(8, profiler, [server.pid], 4999))
        print_costs("Loaded Redis, 4,999 Hz, 8 s", results)

        others = available(Virtprof(), EARLIER, Floor("reader"), AS_USER,
                           Virtprof("--off-cpu", "--off-cpu"),
                           Virtprof("--sampler ptrace", "--sampler", "ptrace"))
        results = interleaved(others, lambda profiler: profile_for(4, profiler, [server.pid], 999))
        print_costs("The same at 999 Hz, 4 s, in virtprof's other ways", results)

    for name, [result, *_] in results.items():
        assert result.whole is None or result.whole >= 0.99, f"{name}: stacks were cut"


def measure_redis(server):
    def serve(profiler):
        with profiler.attached([server.pid], 999):
            time.sleep(0.5)
            done = run("redis-benchmark", "-s", "redis", "-n", 200000, "-t", "get", "--csv")
        return next(csv.DictReader(done.stdout.splitlines()))

    profilers = available(Nothing(), Virtprof(), AS_USER, Perf(unwinds=False), Samply())
    print_table("Redis itself, profiled at 999 Hz", ["", "1,000 requests a second", "p99 ms"],
                [[name, spread(float(one["rps"]) / 1000 for one in runs),
                  spread(float(one["p99_latency_ms"]) for one in runs)]
                 for name, runs in interleaved(profilers, serve, 2 * ROUNDS).items()])


with scratch_folder(), redis_server(**AS_USER.options) as redis:
    measure_profilers(redis)
    measure_redis(redis)
