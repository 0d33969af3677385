"""Random histories, delivered at random, get the same answers from SQLite and from ClickHouse.

VIRTPROF_SEEDS=100-200 tries others.
"""

import copy
import difflib
import json
import os
import random
import shlex

import pytest

from support import clickhouse
from support.histories import EVENING, HOUR, MINUTE, random_history, thin, when, write_all
from support.programs import virtprof
from support.streams import SECOND

pytestmark = pytest.mark.skipif(not clickhouse.PROGRAM, reason=clickhouse.WHY_MISSING)

FIRST_SEED, LAST_SEED = map(int, os.environ.get("VIRTPROF_SEEDS", "0-1").split("-"))
QUERIES = 25  # before thinning, and as many after

KEYS = ["function", "line", "module", "process", "thread", "name", "service", "unit", "container",
        "pod", "user", "guest", "host", "label:role", "label:zone"]
# What is measured, and the keys that only it has.
MEASURES = [("", [])] * 4 + [
    ("--off-cpu", ["lock", "waiter", "waker", "label:waker_stack"]), ("--wall", []),
    ("--exits", ["reason", "operand", "vcpu"]), ("--domain *", ["domain", "vcpu"]),
    ("--event syscalls:sys_enter_read", []), ("--event syscalls:*", []),
]
FILTERS = [
    "--guest web-*", "--guest db-1", "--guest laptop --guest web-2", "--guest nobody",
    "--host kvm-1", "--label role=web", "--label zone", "--pid 2,3", "--name java",
    "--service cart", "--unit nginx.service", "--container cart", "--pod a/b", "--user root",
    "--thread t1", "--module libc*", "--module [python]", "--function f3", "--function foo::bar",
    "--exclude f1", "--no-kernel", "--native", "--guesses",
]
SHAPES = ["--format json -n all"] * 4 + [
    "-n all", "--format csv -n all", "--format folded", "--tree -n all", "--callers f2 -n all",
    "--callees f2 -n all", "--format json -n all --base previous",
    "--format json -n all --base-guest web-2",
]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with clickhouse.cluster(tmp_path_factory.mktemp("clickhouse"), 1) as started:
        yield started


def random_query(chance):
    (measure, own_keys), shape = chance.choice(MEASURES), chance.choice(SHAPES)
    filters = chance.sample(FILTERS, chance.choice([0, 0, 1, 1, 2]))
    words = " ".join([measure, shape, *filters]).split()
    if "folded" not in shape and "--call" not in shape and chance.random() < 0.8:
        keys = chance.sample(chance.choice([KEYS, own_keys or KEYS]), chance.randint(1, 2))
        words += ["--by", ",".join(keys)]
    grain = chance.choice([SECOND, 10 * MINUTE, HOUR])
    bounds = sorted(chance.sample(range(EVENING, EVENING + 3 * HOUR + 1, grain), 2))
    for option, bound in zip(["--since", "--until"], bounds):
        if "previous" in shape or chance.random() < 0.5:
            words += [option, when(bound)]
    return words


def answer(store, query):
    done = virtprof("report", "--store", store, *query, status=None)
    out = done.stdout
    if "json" in query and out:
        out = json.dumps(json.loads(out), indent=1)
    said = [line for line in done.stderr.splitlines() if "still waiting" not in line]
    return [line.replace(store, "STORE")
            for line in [f"exit {done.returncode}", *sorted(said), *out.splitlines()]]


def compare(chance, stores):
    disagreements, answered = [], 0
    for query in (random_query(chance) for _ in range(QUERIES)):
        answers = [answer(store, query) for store in stores]
        if changes := list(difflib.unified_diff(*answers, "SQLite", "ClickHouse", lineterm="")):
            disagreements += [f"virtprof report {shlex.join(query)}", *changes[:30]]
        answered += answers[0][0] == "exit 0" and "no samples" not in str(answers[0]).lower()
    if disagreements:
        pytest.fail("\n".join(disagreements), pytrace=False)
    assert answered >= QUERIES / 3


def random_part(chance, made):
    """Batches that are there only for their dictionaries keep the others readable."""
    part = copy.copy(made)
    part.messages = copy.deepcopy(made.messages)
    for message in part.messages:
        message.dictionary_only = chance.random() < 0.1
    return part


def load(chance, runs, stores):
    files = chance.sample(write_all(runs), len(runs))
    for host in range(2):
        own = [file for file in files if int(file[4:-6]) % 2 == host]
        said = [virtprof("import", *own, "--host", f"kvm-{host}", "--store", store).stdout
                for store in stores]
        assert said[0] == said[1]


@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED + 1))
def test_both_stores_give_the_same_answers(servers, scratch, start, seed):
    chance = random.Random(seed)
    stores = "./folder", clickhouse.location(servers, f"seed_{seed}")
    # Of a batch that another run covers in part, any share of the samples may be kept.
    runs = random_history(chance, overlaps_in_step=True)
    parts = [random_part(chance, made) if chance.random() < 0.4 else made for made in runs]
    load(chance, parts, stores)
    compare(chance, stores)

    hour = EVENING + chance.randint(1, 4) * HOUR
    for store in stores:
        thin(start, parts, hour, store=store)
    load(chance, runs, stores)  # most are repeats, and the rest are late
    compare(chance, stores)
