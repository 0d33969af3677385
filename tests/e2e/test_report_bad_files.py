"""Files that are damaged, too large, too new, or no recordings at all.

tests/unit/test_recording_damage.c tries every cut and every flipped bit.
"""

import os
import pathlib
import resource

import pytest
import zstandard

from support.profiles import parse_folded
from support.programs import AGENT, run, virtprof
from support.streams import Run, frame, preamble, raw_frame

pytestmark = pytest.mark.usefixtures("scratch")

GIB = 2**30


def report_on(data, status=0):
    """In little memory and CPU time. A sanitized build reserves more addresses than that."""
    def confine():
        resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
        if not is_sanitized:
            resource.setrlimit(resource.RLIMIT_AS, (GIB // 4, GIB // 4))

    is_sanitized = b"__sanitizer" in AGENT.read_bytes()
    pathlib.Path("file").write_bytes(data)
    return run(AGENT, "report", "file", "--format=folded", status=status, preexec_fn=confine)


@pytest.fixture
def frames():
    recording = Run().add("first", 1).close_batch().add("second", 2).start_segment()
    return recording.add("third", 4).to_frames()


@pytest.mark.parametrize("data, message", [
    (b"\x7fELF" + bytes(200), "a program"), (b"", "empty"), (b"hello\n" * 50, "not a"),
    (bytes(range(256)), "not a virtprof recording")])
def test_a_file_that_is_no_recording_is_named_for_what_it_is(data, message):
    done = report_on(data, status=1)
    assert message in done.stderr and not done.stdout


def test_a_missing_file_and_a_folder_are_refused():
    os.mkdir("folder")
    assert "cannot open nothing" in virtprof("report", "nothing", status=1).stderr
    assert "folder" in virtprof("report", "folder", status=1).stderr


def test_a_cut_recording_gives_its_whole_batches_and_a_warning(frames):
    done = report_on(preamble() + frames[0] + frames[1] + frames[2][:-1])
    assert parse_folded(done.stdout) == {("app", "first"): 1, ("app", "second"): 2}
    assert "cut short" in done.stderr


def test_reading_goes_on_at_the_next_segment_after_damage(frames):
    done = report_on(preamble() + frames[0][:-9] + b"".join(frames[1:]))
    assert parse_folded(done.stdout) == {("app", "third"): 4}
    assert "is damaged" in done.stderr and "missing 2 of its 3 batches" in done.stderr


def test_a_batch_that_names_what_it_never_sent_is_left_out_with_a_warning():
    recording = Run().add("bad").start_segment().add("good").flush()
    recording.messages[0].batch.tracks[0].stacks[0] = 99
    done = report_on(recording.to_bytes())
    assert parse_folded(done.stdout) == {("app", "good"): 1} and "malformed" in done.stderr


def test_a_newer_format_is_refused_with_the_remedy(frames):
    message = report_on(preamble(version=2) + b"".join(frames), status=1).stderr
    assert "version 2" in message and "upgrade" in message


def test_fields_and_messages_from_a_later_release_are_ignored():
    recording = Run().add("main").flush()
    unknown = b"\xfa\x07\x03new"
    data = frame(recording.messages[0].SerializeToString() + unknown)
    data += frame(b"\x0a\x10" + recording.run_id + unknown) + frame(recording.end_message())
    done = report_on(preamble() + data)
    assert (done.stdout, done.stderr) == ("app;main 1\n", "")


@pytest.mark.parametrize("claimed_size", [3 * GIB, 1000])
def test_a_small_frame_that_unpacks_to_gigabytes_is_refused(claimed_size):
    block = 128 * 1024
    repeated_byte = (block << 3 | 2).to_bytes(3, "little") + b"\0"
    bomb = b"\x28\xb5\x2f\xfd\x00\x58" + repeated_byte * (3 * GIB // block) + b"\x01\0\0"
    assert zstandard.ZstdDecompressor().stream_reader(bomb).read(4 * block) == bytes(4 * block)
    assert "a frame" in report_on(preamble() + raw_frame(bomb, claimed_size), status=1).stderr


def test_a_small_frame_that_decodes_to_gigabytes_is_refused():
    empty_tracks = b"\x4a\x00" * 8_000_000
    message = b"\x0a\x10" + bytes(16) + b"\x12\x80\xc8\xd0\x07" + empty_tracks
    assert len(frame(message)) < 10_000
    assert "needs over 64 MiB" in report_on(preamble() + frame(message), status=1).stderr
