"""Presents each case of the cmocka programs to pytest, plain and under ASan and UBSan."""

import functools
import os
import re

import pytest

from support.programs import BUILD, ROOT, run

BUILDS = {"plain": BUILD, "sanitized": BUILD / "asan"}


def pytest_collect_file(parent, file_path):
    if file_path.suffix == ".c" and file_path.name.startswith("test_"):
        return CmockaFile.from_parent(parent, path=file_path)
    return None


@functools.cache
def run_program(program):
    return run(program, status=None, cwd=ROOT, env={**os.environ, "CMOCKA_MESSAGE_OUTPUT": "TAP"})


class CmockaFile(pytest.File):
    def collect(self):
        for case in re.findall(r"^static void (test_\w+)\(", self.path.read_text(), re.MULTILINE):
            yield CmockaCase.from_parent(self, name=case)


class CmockaCase(pytest.Item):
    def runtest(self):
        for build in BUILDS.values():
            done = run_program(build / "tests" / "unit" / self.path.stem)
            verdict = re.search(rf"^(not )?ok \d+ (- |# SKIP ){self.name}$", done.stdout,
                                re.MULTILINE)
            if verdict and "SKIP" in verdict[2]:
                pytest.skip("skipped by the test itself")
            # A sanitizer that finds a leak fails the program, and no case in particular.
            unexplained = done.returncode != 0 and "not ok" not in done.stdout
            if not verdict or verdict[1] or unexplained:
                pytest.fail(f"{done.args[0]}:\n{done.stdout}{done.stderr}", pytrace=False)

    def reportinfo(self):
        return self.path, 0, self.name
