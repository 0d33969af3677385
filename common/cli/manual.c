#include "common/cli/manual.h"

#include "common/embed.h"
#include "common/text.h"

#include <string.h>

EMBED(page_ending, "common/cli/manual_ending.man");
EMBED(completer, "common/cli/manual_completer.sh");

/* Any text, with nothing in it that roff would take for a request, or turn into typography. */
static void print_text(const char *text, size_t size, FILE *out)
{
    static const char *const escapes[128] = {
        ['-'] = "\\-",   ['\\'] = "\\e",  ['\''] = "\\(aq", ['`'] = "\\(ga",
        ['~'] = "\\(ti", ['^'] = "\\(ha", ['"'] = "\\(dq",
    };

    for (size_t i = 0; i < size; i++) {
        unsigned char byte = text[i];

        if (byte == '.' && (i == 0 || text[i - 1] == '\n'))
            fputs("\\&", out);
        if (byte < LENGTH(escapes) && escapes[byte])
            fputs(escapes[byte], out);
        else
            fputc(byte, out);
    }
}

static void print_between(const char *before, const char *text, const char *after, FILE *out)
{
    fputs(before, out);
    print_text(text, strlen(text), out);
    fputs(after, out);
}

/* An empty line parts paragraphs, and one that is indented keeps to itself. */
static void print_lines(const struct program *program, const char *text, FILE *out)
{
    for (size_t size; *text; text += size + (text[size] == '\n')) {
        bool is_command = text_starts_with(text, "$ ");

        size = strcspn(text, "\n");
        if (is_command)
            print_between("", program->name, "", out);
        print_text(text + is_command, size - is_command, out);
        fputs(size == 0 ? ".sp\n" : *text == ' ' ? "\n.br\n" : "\n", out);
    }
}

static void print_option(const struct option_spec *spec, FILE *out)
{
    fputs(".TP\n", out);
    if (spec->letter)
        fprintf(out, "\\fB\\-%c\\fR, ", spec->letter);
    print_between("\\fB\\-\\-", spec->name, "\\fR", out);
    if (spec->value)
        print_between(" \\fI", spec->value, "\\fR", out);
    print_between("\n", spec->help, "\n", out);
}

static void print_command(const struct program *program, const struct command *command, FILE *out)
{
    fprintf(out, ".SS %s\n", command->name);
    print_between("\\fB", program->name, " ", out);
    print_between("", command->name, "\\fR ", out);
    for (const char *word = command->usage; *word; word += strspn(word, " \n")) {
        size_t size = strcspn(word, " \n");

        print_text(word, size, out);
        word += size;
        fputc(*word ? ' ' : '\n', out);
    }
    fputs(".PP\n", out);
    print_lines(program, command->description, out);
    for (const struct option_group *group = command->groups; group->options; group++) {
        if (group->title)
            print_between(".PP\n", group->title, ":\n", out);
        for (const struct option_spec *spec = group->options; spec->name; spec++)
            print_option(spec, out);
    }
    fputs(".PP\nExamples:\n.PP\n.RS 2\n.EX\n", out);
    print_lines(program, command->examples, out);
    fputs(".EE\n.RE\n", out);
}

static void print_listed(UNUSED const struct program *program, const struct command *command,
                         FILE *out)
{
    fprintf(out, ".TP 10\n.B %s\n", command->name);
    print_between("", command->summary, "\n", out);
}

static void print_each(const struct program *program,
                       void (*print)(const struct program *, const struct command *, FILE *),
                       FILE *out)
{
    for (const struct command *const *command = program->commands; *command; command++) {
        AUTO(command) struct command *whole = command_whole(*command);

        if (whole->summary)
            print(program, whole, out);
    }
}

void manual_print_page(const struct program *program, FILE *out)
{
    print_between(".TH ", program->name, " 1 \"\" \"virtprof " VIRTPROF_VERSION "\"\n", out);
    print_between(".nh\n.ad l\n.SH NAME\n", program->name, " \\- ", out);
    print_between("", program->summary, "\n", out);
    print_between(".SH SYNOPSIS\n\\fB", program->name, "\\fR \\fICOMMAND\\fR [\\fIOPTIONS\\fR]\n",
                  out);
    print_each(program, print_listed, out);
    fputs(".SH COMMANDS\n", out);
    print_each(program, print_command, out);
    fputs((const char *)page_ending, out);
}

static void print_completion_row(UNUSED const struct program *program,
                                 const struct command *command, FILE *out)
{
    static const char *const operands[] = {
        [OPERANDS_NONE] = "none", [OPERANDS_ANYWHERE] = "files", [OPERANDS_COMMAND] = "command"};

    fprintf(out, "        [%s]='%s", command->name, operands[command->operands]);
    for (const struct option_group *group = command->groups; group->options; group++) {
        for (const struct option_spec *spec = group->options; spec->name; spec++) {
            const char *value = spec->value ? spec->value : "";
            int size = (int)strspn(value, "ABCDEFGHIJKLMNOPQRSTUVWXYZ");

            fprintf(out, " --%s%s%.*s", spec->name, spec->value ? "=" : "", size, value);
            if (spec->letter)
                fprintf(out, " -%c%s%.*s", spec->letter, spec->value ? "=" : "", size, value);
        }
    }
    fputs("'\n", out);
}

void manual_print_completion(const struct program *program, FILE *out)
{
    fprintf(out, "%s\n_%s() {\n    local -A commands=(\n", completer, program->name);
    print_each(program, print_completion_row, out);
    fprintf(out, "    )\n    _virtprof_complete\n}\ncomplete -F _%s %s\n", program->name,
            program->name);
}
