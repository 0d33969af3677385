"""What the tests of the probe and of the samplers both do in a guest."""

import contextlib

from support.profiles import report_json, report_stacks, whole_share


@contextlib.contextmanager
def sysctl(guest, name, value):
    before = guest.run(f"sysctl -n {name} && sysctl -qw {name}={value}").stdout.strip()
    try:
        yield
    finally:
        guest.run(f"sysctl -qw {name}={before}")


def assert_profiles(guest, sampler, before="", user=False):
    """`record` gives whole stacks with names, by this sampler: unasked, unless it is ptrace."""
    asking = "--sampler ptrace" if sampler == "ptrace" else ""
    file = f"/tmp/{sampler}-{user}.vprof"
    done = guest.run(f"{before} virtprof-agent record {asking} -o {file} "
                     f"{guest.workload('shares.c')} 1", user=user)
    copy = guest.fetch(file)
    stacks = report_stacks(copy)
    assert report_json(copy)["sampler"] == sampler, done.stderr
    # Under emulation, starting the program takes an unknown part of that second.
    assert whole_share(stacks) > 0.8, stacks
    assert any(stack[-3:] == ("main", "work", "sixty") for stack in stacks), stacks
