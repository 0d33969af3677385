"""How often `--fail-above 10` is wrong about SQLite, with five runs a side. TRIALS: how many."""

import os

from support.programs import virtprof

from .measure import print_table, scratch_folder

TRIALS = int(os.environ.get("TRIALS", 100))
ROWS = 400000
QUERY = """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {})
           SELECT count(DISTINCT printf('%x', i % 4096)) FROM n"""


def record(name, rows):
    virtprof("record", "--repeat", 5, "-o", name, "--", "sqlite3", ":memory:", QUERY.format(rows))
    return name


def fails(current, base):
    done = virtprof("report", current, "--base", base, "--fail-above", 10, status=None)
    assert done.returncode in (0, 3), done.stderr
    return done.returncode == 3


with scratch_folder():
    alarms = catches = 0
    base = record("same", ROWS)
    for trial in range(TRIALS):
        catches += fails(record(f"slower{trial}", ROWS * 13 // 10), base)
        same = record(f"same{trial}", ROWS)
        alarms += fails(same, base)
        base = same
    print_table(f"--fail-above 10, five runs a side, {TRIALS} trials", ["", "failed"],
                [["the same work", alarms], ["30% more work", catches]])
