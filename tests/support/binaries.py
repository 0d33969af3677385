"""What binutils says of a program."""

import re

from .programs import run


def build_id(program):
    return re.search(r"Build ID: (\w+)", run("readelf", "-n", program).stdout)[1]


def functions_in(program):
    """{symbol: its addresses}"""
    listed = re.findall(r"^(\w+) (\w+) [tTW] (\S+)$", run("nm", "-S", program).stdout, re.M)
    return {name: range(int(start, 16), int(start, 16) + int(size, 16))
            for start, size, name in listed}
