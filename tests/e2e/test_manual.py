"""Manual pages and completion, against each command's own help."""

import re
import shlex

import pytest

from support.programs import AGENT, ROOT, VIRTPROF, run

each_program = pytest.mark.parametrize("program", [VIRTPROF, AGENT], ids=lambda path: path.name)


def options_by_command(program):
    return {command: set(re.findall(r"^  (?:-\w,|   ) (--[-\w]+)",
                                    run(program, command, "--help").stdout, re.MULTILINE))
            for command in re.findall(r"^  (\w+) ", run(program, "--help").stdout, re.MULTILINE)}


def complete(program, *words):
    script = f"""source <({shlex.quote(str(program))} help --completion)
        COMP_WORDS=("$0" "$@") COMP_CWORD=$#
        compopt() {{ echo "$2"; }}
        $(complete -p "$0" | cut -d ' ' -f 3)
        printf '%s\\n' "${{COMPREPLY[@]}}" """
    done = run("bash", "-c", script, program.name, *words)
    assert done.stderr == ""
    return set(done.stdout.split())


@each_program
def test_the_manual_has_every_option_under_its_command_and_no_bad_markup(program):
    page = run("groff", "-man", "-Tascii", "-P-cbou", "-ww",
               input=run(program, "help", "--manual").stdout)
    assert page.stderr == ""
    _, *parts = re.split(r"^   (\w+)$", page.stdout, flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2]))
    assert sections.keys() == options_by_command(program).keys() >= {"probe", "record", "stat"}
    for command, options in options_by_command(program).items():
        assert options <= set(re.findall(r"^ {7}(?:-\w, )?(--[-\w]+)", sections[command],
                                         re.MULTILINE))


@each_program
def test_completion_offers_exactly_the_commands_and_their_options(program):
    known = options_by_command(program)
    assert complete(program, "") == {*known, "help", "--help", "--version"}
    for command, options in known.items():
        assert complete(program, command, "--") == {*options, "--help"}


@pytest.mark.parametrize("words, offered", [
    (["report", ""], "default"), (["record", "-o", ""], "default"), (["stat", "-p", ""], "1"),
    (["probe", "--capture", "="], "dirnames"), (["record", "--all", "--", "bas"], "bash")])
def test_completion_knows_files_folders_processes_and_programs(words, offered):
    assert offered in complete(VIRTPROF, *words)


def test_the_help_and_the_pages_menu_have_every_format():
    refusal = run(VIRTPROF, "report", "--format", "none", status=2).stderr
    formats = set(refusal.split("one of: ")[1].strip().split(", "))
    in_help = re.search(r"--format FORMAT(.*?)\n\n", run(VIRTPROF, "report", "--help").stdout,
                        re.DOTALL)[1]
    dialog = (ROOT / "report/page/export_dialog.js").read_text()
    menu = dialog.split("FORMATS = [")[1].split("];")[0]
    assert set(re.findall(r"[-\w]+", in_help)) - {"or"} == formats
    assert set(re.findall(r"name: '([-\w]+)'", menu)) == formats - {"text"}
