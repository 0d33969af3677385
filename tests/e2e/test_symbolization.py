"""Functions in files get their own names, wherever those are kept and whatever befalls the file."""

import os
import pathlib
import random
import re
import shutil
import struct
import subprocess

import pytest

from support.profiles import count, whole_share
from support.programs import AGENT, AS_NOBODY, NOBODY, VIRTPROF, helpers, run, wait_until
from support.stack_cases import (ONE_PHASE, FRAME_POINTERS, NO_TABLES, PLAIN, assert_calls, build,
                                 needs, record_stacks)
from support.watching import Watch, let_run

pytestmark = pytest.mark.usefixtures("scratch")

IDENTIFIED = "-Wl,--build-id"
BRIEFLY = ("plain", 0.15)
FOREVER = ("plain", 1000)


def copy_of(*flags, to="program"):
    return pathlib.Path(shutil.copy(build("stacks.c", *flags), to)).absolute()


def plugin(name, to=None):
    library = build("plugin.c", "-shared", "-fPIC", f"-DNAME={name}")
    return pathlib.Path(shutil.copy(library, to or f"{name}.so")).absolute()


def address_of(function, file):
    return int(re.search(rf"(\w+) \w {function}$", run("nm", file).stdout, re.MULTILINE)[1], 16)


def split_debug_file(program, debug_file):
    pathlib.Path(debug_file).parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", program, debug_file)
    run("strip", program)


def load(loader, library):
    loads = loader.stdout.count("loaded")
    loader.process.stdin.write(f"{library}\n".encode())
    loader.process.stdin.flush()
    while loader.stdout.count("loaded") == loads:
        let_run(loader.pid, 0.01)
    let_run(loader.pid)


@pytest.fixture
def loader(start):
    return start(build("loader.c"), stdin=subprocess.PIPE)


@pytest.mark.parametrize("flags", [
    "-no-pie", "-static-pie", "-fuse-ld=gold", "-fuse-ld=lld", "-fuse-ld=lld -no-pie",
    "-fuse-ld=lld -Wl,--no-rosegment", "-Wl,-z,noseparate-code", "-Wl,-z,max-page-size=0x200000",
    "-Wl,--section-start=.text=0x3456000",
])
def test_names_are_right_in_the_layout_of(flags):
    linker = re.search(r"-fuse-ld=(\w+)", flags)
    if linker and not shutil.which(f"ld.{linker[1]}"):
        pytest.skip(f"needs {linker[1]}")
    assert_calls(record_stacks(build("stacks.c", *flags.split()), *BRIEFLY), PLAIN)


def test_a_stripped_program_keeps_the_names_that_it_exports():
    assert_calls(record_stacks(build("stacks.c", "-s", "-rdynamic"), *BRIEFLY), PLAIN)


def test_a_program_without_section_headers_keeps_them_too():
    program = copy_of("-rdynamic")
    with open(program, "r+b") as file:
        file.seek(60)  # e_shnum and e_shstrndx
        file.write(bytes(4))
    assert_calls(record_stacks(program, *BRIEFLY), PLAIN)


def test_a_function_with_no_name_is_one_row_and_not_its_neighbours(start, loader):
    library = plugin("hidden")
    hidden = address_of("hidden", library)
    run("strip", library)
    load(loader, library)
    assert_calls(Watch(start, loader.pid).stacks(), f"main call work hidden.so+{hidden:#x}")


@pytest.mark.parametrize("place, flags", [
    ("program.debug", (IDENTIFIED,)), (".debug/program.debug", ()),
], ids=["by_build_id", "by_checksum"])
def test_a_debuglink_leads_to_the_names(place, flags):
    program = copy_of(*flags)
    split_debug_file(program, place)
    run("objcopy", f"--add-gnu-debuglink={place}", program)
    assert_calls(record_stacks(program, *BRIEFLY), PLAIN)


@pytest.mark.parametrize("flags", [(IDENTIFIED,), ()], ids=["build_id", "checksum"])
def test_another_builds_debug_file_is_not_believed(flags):
    program = copy_of(*flags)
    leaf = address_of("leaf", program)
    split_debug_file(program, "program.debug")
    run("objcopy", "--add-gnu-debuglink=program.debug", program)
    split_debug_file(copy_of(*flags, "-Dleaf=impostor", "-O1", to="other"), "program.debug")
    assert_calls(record_stacks(program, *BRIEFLY), f"program+{leaf:#x}")


def test_minidebuginfo_is_merged_with_the_exported_names():
    library, program = plugin("packed"), build("loader.c")
    run("objcopy", "--only-keep-debug", library, "mini")
    run("objcopy", "--strip-all", "--keep-symbol=packed", "mini")
    run("xz", "mini")
    run("strip", library)
    run("objcopy", "--add-section", ".gnu_debugdata=mini.xz", library)
    assert_calls(record_stacks(program, input=f"{library}\n" * 400), "call work packed")


@needs("c++")
def test_cxx_names_are_demangled():
    stacks = record_stacks(build("mangled.cc", compiler="c++"))
    assert_calls(stacks, "main shapes::Stack<int>::push(int?const&)*")


@needs("c++")
@pytest.mark.parametrize("columns", [200, 900], ids=["2 KB", "10 KB"])
def test_long_cxx_names_are_demangled(columns):
    stacks = record_stacks(build("long_name.cc", f"-DCOLUMNS={columns}", compiler="c++"))
    arguments = ",?".join(f"Column<{number}>" for number in range(columns))
    assert_calls(stacks, f"main Table<{arguments}*>::scan()")


@pytest.mark.parametrize("name", [b"two words", b"new\nline", b"not\\012one", b"\xff\xfe;\x1b[2J",
                                  b"file (deleted)"], ids=repr)
def test_a_path_may_hold_any_bytes(start, name):
    folder = pathlib.Path(os.fsdecode(name))
    folder.mkdir()
    os.symlink(plugin("inside", to=folder / folder.name), "link.so")
    loader = start(shutil.copy(build("loader.c"), "."), stdin=subprocess.PIPE, **ordinary())
    load(loader, "./link.so")
    # An ordinary user has only the path to go by.
    watch = Watch(start, loader.pid, [shutil.copy(AGENT, ".")], **ordinary())
    assert_calls(watch.stacks(), "call work inside")


def ordinary():
    if os.geteuid() != 0:
        return {}
    if int(pathlib.Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
        pytest.skip("ordinary users may not use perf events here")
    return AS_NOBODY


def replace(file, other):
    os.rename(shutil.copy(other, "replacement"), file)


@pytest.mark.parametrize("user", ["root", "ordinary"])
@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_files_keep_their_names_when_they_were(start, fate, user):
    who = ordinary() if user == "ordinary" else {}
    is_root = os.geteuid() == 0 and not who
    yama = pathlib.Path("/proc/sys/kernel/yama/ptrace_scope")
    if not is_root and yama.exists() and int(yama.read_text()) > 0:
        pytest.skip("Yama keeps ordinary users from reading a process's memory")
    program, library = shutil.copy(build("loader.c"), "."), plugin("old")
    loader = start(program, stdin=subprocess.PIPE, **who)
    load(loader, library)
    for file in (program, library):
        replace(file, plugin("new")) if fate == "replaced" else os.unlink(file)
    stacks = Watch(start, loader.pid, [shutil.copy(AGENT, ".")], **who).stacks()
    # The process's memory, which is all that an ordinary user can still read, has no .symtab.
    assert_calls(stacks, "main call work " + ("old" if is_root else "old.so+0x*"))


@pytest.mark.parametrize("how", ["another file", "renamed over", "written over"])
def test_a_library_loaded_where_another_was_has_its_own_names(start, loader, how):
    watch = Watch(start, loader.pid)
    first = plugin("first")
    load(loader, first)
    maps = pathlib.Path(f"/proc/{helpers(watch.recorder.pid)['worker']}/maps")
    wait_until(lambda: str(first) in maps.read_text(), "the agent has opened it")
    if how == "written over":
        wait_until(lambda: os.path.exists(f"{loader.pid}.vprof"), "a batch's end has named it")
        load(loader, plugin("between"))
    if how == "renamed over":
        replace(first, plugin("later"))
    second = first if how == "renamed over" else plugin("later", how == "written over" and first)
    load(loader, second)
    stacks = watch.stacks()
    assert len({line.split()[0] for line in loader.stdout.splitlines()}) == 1
    assert_calls(stacks, "call work first", of_all=ONE_PHASE)
    assert_calls(stacks, "call work later", of_all=ONE_PHASE)


def test_a_program_that_is_gone_before_the_first_batch_keeps_its_names():
    program = copy_of()
    assert_calls(record_stacks("sh", "-c", f"{program} plain 0.15; rm {program}"), PLAIN)


@pytest.mark.root
@pytest.mark.parametrize("entry", ["mount namespace", "chroot"])
def test_files_and_debug_files_are_found_where_the_target_sees_them(start, scratch, entry):
    (scratch / "root").mkdir()
    program = copy_of("-static", IDENTIFIED, to="root/program")
    build_id = re.search(r"Build ID: (..)(\w+)", run("readelf", "-n", program).stdout)
    split_debug_file(program, f"root/usr/lib/debug/.build-id/{build_id[1]}/{build_id[2]}.debug")
    if entry == "chroot":
        target = start("chroot", "root", "/program", *FOREVER)
    else:
        target = start("unshare", "--mount", "sh", "-ec", """
            mount -t tmpfs none /opt; cp root/program /opt
            mount -t overlay none -o lowerdir=root/usr/lib:/usr/lib /usr/lib
            exec /opt/program plain 1000""")
    let_run(target.pid)
    assert_calls(Watch(start, target.pid).stacks(), PLAIN)


@pytest.mark.root
@pytest.mark.parametrize("trap", ["FIFO", "link to a private file", "private folder"])
def test_a_debug_file_is_not_read_unless_the_owner_could(start, trap):
    program = copy_of()
    leaf = address_of("leaf", program)
    split_debug_file(program, ".debug/program.debug")
    run("objcopy", "--add-gnu-debuglink=.debug/program.debug", program)
    if trap == "link to a private file":
        os.rename(".debug/program.debug", "secret")
        os.chmod("secret", 0o600)
        os.symlink("secret", "program.debug")
        os.lchown("program.debug", NOBODY, NOBODY)
    else:
        os.chmod(".debug", 0o700)
    if trap == "FIFO":
        os.mkfifo("program.debug")
    target = start(program, *FOREVER, **AS_NOBODY)
    assert_calls(Watch(start, target.pid).stacks(), f"program+{leaf:#x}")


def section_headers(file):
    contents = file.read_bytes()
    offset, number = struct.unpack_from("Q12xH", contents, 40)
    return offset, 64 * number


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_file_costs_only_names(seed):
    program, chance = copy_of(), random.Random(seed)
    offset, size = section_headers(program)
    contents = bytearray(program.read_bytes())
    for _ in range(300):  # the symbols and their strings come just before the headers
        contents[chance.randrange(offset - 3000, offset + size)] = chance.randrange(256)
    program.write_bytes(contents)
    stacks = record_stacks(program, *BRIEFLY)
    assert count(stacks) >= 100


def test_a_huge_symbol_table_costs_only_names():
    program = copy_of()
    offset, size = section_headers(program)
    contents = bytearray(program.read_bytes())
    for header in range(offset, offset + size, 64):
        if struct.unpack_from("I", contents, header + 4) == (2,):  # SHT_SYMTAB
            struct.pack_into("Q", contents, header + 32, 24 << 30)
    program.write_bytes(contents)
    os.truncate(program, 32 << 30)
    assert whole_share(record_stacks(program, *BRIEFLY)) >= 0.95


def test_an_unwind_table_made_to_be_slow_does_not_hold_up_the_run():
    """Each of its entries refers to one common part of nearly a megabyte."""
    common = b"\xff\xff\xff\xff\1z" + b"S" * 999_997 + b"\0\1\x78\x10\0"
    entry = struct.pack("<IIQQI", 24, 0, 1, 1, 0)
    pathlib.Path("table").write_bytes(struct.pack("<I", len(common)) + common + entry * 500_000)
    program = copy_of(*NO_TABLES, FRAME_POINTERS)
    run("objcopy", "--add-section", ".debug_frame=table", program)
    assert_calls(record_stacks(program, *BRIEFLY), PLAIN)


def test_huge_files_cannot_use_up_the_agents_addresses(start):
    loader = start(build("loader.c"), "keep", stdin=subprocess.PIPE)
    original = plugin("hollow")
    for number in range(2100):  # together, more than the 128 TiB that a process has
        os.truncate(shutil.copy(original, f"{number}.so"), 64 << 30)
    loader.process.stdin.write("".join(f"./{i}.so\n" for i in range(2100)).encode())
    loader.process.stdin.flush()
    loader.wait_to_say("./2099.so loaded")
    watch = Watch(start, loader.pid)
    load(loader, plugin("spared"))
    sizes = pathlib.Path(f"/proc/{watch.recorder.pid}/statm").read_text().split()
    assert int(sizes[0]) * os.sysconf("SC_PAGE_SIZE") < 64 << 40
    assert_calls(watch.stacks(), "call work spared", of_all=ONE_PHASE)


def test_a_file_that_shrinks_costs_only_names(start):
    loader = start(build("loader.c"), "keep", stdin=subprocess.PIPE)
    watch, doomed = Watch(start, loader.pid), plugin("doomed")
    load(loader, doomed)
    load(loader, plugin("spared"))
    # A page that is cut off would end the loader too, if it looked at the library again.
    os.truncate(doomed, 100)
    assert_calls(watch.stacks(), "call work spared", of_all=ONE_PHASE)


def test_a_thousand_libraries_need_no_descriptors(start):
    loader = start(build("loader.c"), "keep", stdin=subprocess.PIPE)
    original = plugin("one_of_many")
    copies = "".join(f"{shutil.copy(original, f'./{i}.so')}\n" for i in range(1100))
    watch = Watch(start, loader.pid, ["prlimit", "--nofile=1024", VIRTPROF])
    loader.process.stdin.write(copies.encode())
    loader.process.stdin.flush()
    loader.wait_to_say("./1099.so loaded")
    stacks = watch.stacks()
    assert_calls(stacks, "main call work one_of_many")
    assert not [frame for stack in stacks for frame in stack if re.match(r"\d+\.so.*", frame)
                and "call" in stack]
