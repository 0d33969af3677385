"""A wall clock that a test can set, for the programs that it starts under libfaketime."""

import glob
import os
import pathlib


class WallClock:
    def __init__(self, offset="+0"):
        self.path = pathlib.Path("faketime").absolute()
        self.set(offset)
        library, = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
        self.prefix = ("env", f"LD_PRELOAD={library}", f"FAKETIME_TIMESTAMP_FILE={self.path}",
                       "FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1", "NO_FAKE_STAT=1",
                       "FAKETIME_FORCE_MONOTONIC_FIX=0",
                       f"ASAN_OPTIONS={os.environ.get('ASAN_OPTIONS', '')}"
                       ":verify_asan_link_order=0")

    def set(self, offset):
        """Such as "+365d"."""
        draft = self.path.with_suffix(".new")
        draft.write_text(offset)
        draft.replace(self.path)
