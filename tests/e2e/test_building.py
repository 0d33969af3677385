"""make install and make setup. apt-get and sudo are fakes here, which note what they are asked."""

import os
import shutil

import pytest

from support.programs import BUILD, ROOT, run

SETUP = ROOT / "packaging" / "setup.sh"
MAKE = shutil.which("make")
# An outer make's jobs and options must not reach the one that is tested.
ENVIRONMENT = {name: value for name, value in os.environ.items()
               if not name.startswith(("MAKE", "MFLAGS"))}


class BareMachine:
    """A PATH with the shell's everyday tools, and no compiler."""

    TOOLS = ("bash", "cut", "env", "find", "grep", "mkdir", "perl", "sed", "sort", "tr", "uname")

    def __init__(self, folder):
        self.folder = folder
        self.log = folder / "log"
        self.log.touch()
        for tool in self.TOOLS:
            (folder / tool).symlink_to(shutil.which(tool))
        self.add("id", "echo 0")
        self.add("apt-get", f'echo "apt-get $*" >>{self.log}')
        self.add("sudo", f'echo sudo >>{self.log}; exec "$@"')

    def add(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def run(self, *command, **options):
        return run(*command, cwd=ROOT, env={"PATH": str(self.folder)}, **options)

    def asked_for(self):
        return set(self.log.read_text().split())


@pytest.fixture
def bare(tmp_path):
    return BareMachine(tmp_path)


def test_install_honours_prefix_and_destdir_and_uninstall_undoes_it(tmp_path):
    def make(goal):
        run(MAKE, "--old-file=all", goal, f"BUILD={BUILD}", "PREFIX=/opt/v", f"DESTDIR={tmp_path}",
            cwd=ROOT, env=ENVIRONMENT)

    make("install")
    for program in ("virtprof", "virtprof-agent"):
        assert run(tmp_path / "opt/v/bin" / program, "--version").stdout.startswith(program)
    assert [path.name for path in tmp_path.iterdir()] == ["opt"]

    make("uninstall")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_make_without_the_libraries_says_to_run_setup(bare, tmp_path):
    done = bare.run(MAKE, f"BUILD={tmp_path}/build", status=2)
    assert "libdw-dev" in done.stderr and done.stderr.count("make setup") == 1
    assert bare.asked_for() == set()


def test_setup_installs_only_what_the_goal_needs(bare):
    bare.run(SETUP, "demo")
    assert {"gcc", "libdw-dev", "libevent-dev"} <= bare.asked_for()
    assert not {"qemu-system-x86", "libcmocka-dev", "clang-tidy"} & bare.asked_for()


def test_setup_leaves_out_a_tool_that_is_on_the_path(bare):
    bare.add("clang", "")
    bare.run(SETUP, "all")
    assert "gcc" in bare.asked_for() and "clang" not in bare.asked_for()


@pytest.mark.parametrize("user_id, uses_sudo", [(0, False), (1000, True)])
def test_setup_uses_sudo_only_for_an_ordinary_user(bare, user_id, uses_sudo):
    bare.add("id", f"echo {user_id}")
    bare.run(SETUP, "format")
    assert "clang-format" in bare.asked_for()
    assert ("sudo" in bare.asked_for()) == uses_sudo


def test_setup_with_nothing_missing_calls_neither_sudo_nor_apt(bare):
    bare.add("id", "echo 1000")
    bare.add("clang-format", "")
    bare.run(SETUP, "format")
    assert bare.asked_for() == set()


def test_setup_on_another_system_lists_what_to_install(bare):
    (bare.folder / "apt-get").unlink()
    assert "<elfutils/libdw.h>" in bare.run(SETUP, "all", status=1).stderr


def test_nothing_is_built_until_setup_has_succeeded(bare, tmp_path):
    bare.add("apt-get", "exit 100")
    done = bare.run(MAKE, "-j", "--keep-going", "setup", "demo", "lint", "agent",
                    f"BUILD={tmp_path}/build", status=2)
    assert "Installing" in done.stdout
    assert not (tmp_path / "build").exists()
