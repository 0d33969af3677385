#include "common/options.h"

#include "common/clock.h"
#include "common/parse.h"
#include "common/text.h"

#include <string.h>

#define HELP_COLUMN 28
#define HELP_WIDTH 80
#define LONG_INTERVAL (100 * SECOND)

struct parser {
    const struct option_group *groups;
    char *settings;
    struct arguments *arguments;
    char **next;
    struct error *error;
};

struct match {
    const struct option_spec *spec;
    void *field;
};

static bool is_spelt(const struct option_spec *spec, const char *spelling)
{
    return spelling[1] == '-' ? text_equal(spec->name, spelling + 2) : spec->letter == spelling[1];
}

/* `spelling` is "-x" or "--name". */
static bool look_up(struct parser *parser, const char *spelling, struct match *match)
{
    const char *nearest = NULL;
    size_t nearest_distance = 3;

    for (const struct option_group *group = parser->groups; group->options; group++) {
        for (const struct option_spec *spec = group->options; spec->name; spec++) {
            if (is_spelt(spec, spelling)) {
                *match = (struct match){spec, parser->settings + group->offset + spec->offset};
                return true;
            }

            size_t distance = text_distance(spec->name, spelling + 2);

            if (spelling[1] == '-' && distance < nearest_distance) {
                nearest = spec->name;
                nearest_distance = distance;
            }
        }
    }
    error_usage(parser->error, "unknown option %s", spelling);
    if (nearest)
        error_remedy(parser->error, "did you mean --%s?", nearest);
    return false;
}

static bool parse_option(struct parser *parser, const char *word)
{
    bool is_long = word[1] == '-';
    size_t size = is_long ? strcspn(word, "=") : 2;
    AUTO_FREE char *spelling = duplicate(word, size);
    const char *value = word[size] ? word + size + (word[size] == '=') : NULL;
    struct match match;

    if (!look_up(parser, spelling, &match))
        return false;

    const struct option_spec *spec = match.spec;

    if (!spec->value && value)
        return error_usage(parser->error, "%s takes no value", spelling);
    if (spec->value && !value) {
        if (!*parser->next || text_starts_with(*parser->next, "--"))
            return error_usage(parser->error, "%s needs a value: %s", spelling, spec->value);
        value = *parser->next++;
    }
    while (spec->parse(match.field, value, parser->error)) {
        ARRAY_PUSH(&parser->arguments->given, (struct given_option){spec, value});
        if (!spec->continues_with || !*parser->next || !spec->continues_with(*parser->next))
            return true;
        value = *parser->next++;
    }
    parser->error->is_usage = true;
    return error_prefix(parser->error, "%s", spelling);
}

bool options_parse(const struct option_group *groups, enum operands operands, void *settings,
                   struct arguments *arguments, struct error *error)
{
    struct parser parser = {groups, settings, arguments, arguments->typed, error};
    bool options_ended = false;
    size_t count = 0;

    while (arguments->typed[count])
        count++;
    arguments->operands = allocate(count + 1, sizeof(char *));

    while (*parser.next && !arguments->wants_help) {
        char *word = *parser.next++;

        if (options_ended || word[0] != '-' || !word[1]) {
            if (operands == OPERANDS_NONE)
                return error_usage(error, "unexpected argument '%s'", word);
            arguments->operands[arguments->operand_count++] = word;
            options_ended |= operands == OPERANDS_COMMAND;
        } else if (text_equal(word, "--")) {
            options_ended = true;
        } else if (text_equal(word, "--help") || text_equal(word, "-h")) {
            arguments->wants_help = true;
        } else if (!parse_option(&parser, word)) {
            return false;
        }
    }
    return true;
}

static void print_option(const struct option_spec *spec, FILE *out)
{
    int column = spec->letter ? fprintf(out, "  -%c, ", spec->letter) : fprintf(out, "%6s", "");

    column += fprintf(out, "--%s %s", spec->name, spec->value ? spec->value : "");
    for (const char *word = spec->help; *word; word += strspn(word, " ")) {
        int size = (int)strcspn(word, " ");

        if (column + 1 + size > HELP_WIDTH || (word == spec->help && column >= HELP_COLUMN)) {
            fputc('\n', out);
            column = 0;
        }
        column += fprintf(out, "%*s%.*s", MAX(HELP_COLUMN - column, 1), "", size, word);
        word += size;
    }
    fputc('\n', out);
}

void options_print(const struct option_group *groups, FILE *out)
{
    for (const struct option_group *group = groups; group->options; group++) {
        if (group->title)
            fprintf(out, "\n%s:\n", group->title);
        for (const struct option_spec *spec = group->options; spec->name; spec++)
            print_option(spec, out);
    }
}

bool option_flag(void *field, UNUSED const char *text, UNUSED struct error *error)
{
    *(bool *)field = true;
    return true;
}

bool option_text(void *field, const char *text, struct error *error)
{
    *(const char **)field = text;
    return *text || error_usage(error, "the value is empty");
}

bool option_texts(void *field, const char *text, struct error *error)
{
    if (!option_text(&text, text, error))
        return false;
    ARRAY_PUSH((string_list *)field, text);
    return true;
}

bool option_duration(void *field, const char *text, struct error *error)
{
    return parse_duration(text, field, error);
}

bool option_duration_with_unit(void *field, const char *text, struct error *error)
{
    return parse_duration_with_unit(text, field, error);
}

bool option_refresh_interval(void *field, const char *text, struct error *error)
{
    if (!parse_duration(text, field, error))
        return false;
    if (*(int64_t *)field < LONG_INTERVAL || parse_duration_with_unit(text, field, error))
        return true;
    error_usage(error, "'%s' could be seconds or, as in perf, milliseconds", text);
    return error_remedy(error, "write %sms or %ss", text, text);
}

bool option_pids(void *field, const char *text, struct error *error)
{
    return parse_pids(text, field, error);
}

bool option_repeats(UNUSED const char *word)
{
    return false;
}

bool option_looks_like_pids(const char *word)
{
    return strpbrk(word, "0123456789") && !word[strspn(word, "0123456789, \t\r\n")];
}
