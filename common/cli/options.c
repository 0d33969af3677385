#include "common/cli/options.h"

#include "common/cli/label_option.h"
#include "common/clock.h"
#include "common/environment.h"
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

/* `spelling` is "-x" or "--name". The match has no spec if there is no such option. */
static struct match look_up(const struct parser *parser, const char *spelling)
{
    for (const struct option_group *group = parser->groups; group->options; group++)
        for (const struct option_spec *spec = group->options; spec->name; spec++)
            if (is_spelt(spec, spelling))
                return (struct match){spec, parser->settings + group->offset + spec->offset};
    return (struct match){0};
}

static bool blame(const struct parser *parser, const char *spelling, bool is_unknown)
{
    parser->arguments->at_fault = text_copy(spelling);
    parser->arguments->is_unknown = is_unknown;
    return false;
}

static bool refuse_unknown(const struct parser *parser, const char *spelling)
{
    const char *name = spelling + strspn(spelling, "-");
    size_t nearest_distance = MIN(3, strlen(name));

    error_usage(parser->error, "unknown option %s", spelling);
    for (const struct option_group *group = parser->groups; group->options; group++) {
        for (const struct option_spec *spec = group->options; spec->name; spec++) {
            size_t distance = text_distance(spec->name, name);

            if (distance < nearest_distance) {
                error_remedy(parser->error, "did you mean --%s?", spec->name);
                nearest_distance = distance;
            }
        }
    }
    return false;
}

/* Not so "-", the "-10m" of --since, or the "-bash" of a login shell. */
static bool is_option(const struct parser *parser, const char *word)
{
    return word[0] == '-' && word[1] && (word[1] == '-' || look_up(parser, word).spec);
}

static char *next_word(struct parser *parser)
{
    char *word = *parser->next++;

    if (text_ends_with(word, "\r")) /* from a script with CRLF line ends */
        word[strlen(word) - 1] = '\0';
    return word;
}

/* A SOURCE is a file or "--store STORE", so the store's name alone will do for the latter. */
static const char *take_store_as_source(struct parser *parser)
{
    if (text_starts_with(*parser->next, "--store="))
        return next_word(parser) + strlen("--store=");
    if (!text_equal(*parser->next, "--store") || !parser->next[1] ||
        is_option(parser, parser->next[1]))
        return NULL;
    parser->next++;
    return next_word(parser);
}

static const char *take_value(struct parser *parser, const struct option_spec *spec,
                              const char *spelling)
{
    const char *word = *parser->next;
    const char *store =
        word && text_equal(spec->value, "SOURCE") ? take_store_as_source(parser) : NULL;

    if (store)
        return store;
    if (word && !is_option(parser, word) && !text_equal(word, "="))
        return next_word(parser);
    error_usage(parser->error, "%s needs a value: %s", spelling, spec->value);
    if (word && text_equal(word, "="))
        error_remedy(parser->error, "leave out the = that follows it, or the spaces around that");
    else if (word)
        error_remedy(parser->error, "if '%s' is the value, write --%s=%s", word, spec->name, word);
    return NULL;
}

static bool takes_one_value(const struct option_spec *spec)
{
    return spec->value && !spec->continues_with && spec->parse != option_texts &&
           spec->parse != option_pids && spec->parse != option_labels;
}

bool option_apply(const struct option_spec *spec, void *field, const char *value,
                  given_options *given, struct error *error)
{
    ARRAY_EACH (earlier, given) {
        /* The values are not quoted: an address may hold a password. */
        if (earlier->spec == spec && takes_one_value(spec) && !text_equal(earlier->value, value)) {
            error_usage(error, "it was given twice, with different values");
            return error_remedy(error, "give one; for both, run the command once for each");
        }
    }
    if (!spec->parse(field, value, error))
        return false;
    ARRAY_PUSH(given, (struct given_option){spec, value});
    return true;
}

static const char *keep(struct parser *parser, char *text)
{
    ARRAY_PUSH(&parser->arguments->copies, text);
    return text;
}

/* Up to the first comma that is not in a pattern's brackets or after a backslash. */
static size_t measure_item(const char *list)
{
    const char *at = list;

    for (; *at && *at != ','; at++)
        if (*at == '[')
            at = strchr(at, ']') ?: at;
        else if (*at == '\\' && at[1])
            at++;
    return at - list;
}

static bool apply(struct parser *parser, struct match match, const char *value)
{
    given_options *given = &parser->arguments->given;

    if (value && text_starts_with(value, "~/")) /* shells leave the tilde of --store=~/a alone */
        value = keep(parser, home_expand(value));
    if (!value || !text_ends_with(match.spec->value, "[,...]") || !value[strspn(value, ", ")])
        return option_apply(match.spec, match.field, value, given, parser->error);
    for (size_t size; *(value += strspn(value, ", ")); value += size) {
        size = measure_item(value);
        if (!option_apply(match.spec, match.field, keep(parser, duplicate(value, size)), given,
                          parser->error))
            return false;
    }
    return true;
}

/* `value` is what the option's own word had after its name, or NULL. */
static bool parse_values(struct parser *parser, struct match match, const char *spelling,
                         const char *value)
{
    const struct option_spec *spec = match.spec;

    if (!spec->value && value)
        return error_usage(parser->error, "%s takes no value", spelling);
    if (spec->value && !value && !(value = take_value(parser, spec, spelling)))
        return false;
    while (apply(parser, match, value)) {
        if (!spec->continues_with || !*parser->next || !spec->continues_with(*parser->next))
            return true;
        value = next_word(parser);
    }
    parser->error->is_usage = true;
    return error_prefix(parser->error, "%s", spelling);
}

static bool parse_long(struct parser *parser, const char *word)
{
    size_t size = strcspn(word, "=");
    AUTO_FREE char *spelling = duplicate(word, size);
    struct match match = look_up(parser, spelling);

    if (!match.spec)
        return refuse_unknown(parser, spelling) || blame(parser, spelling, true);
    return parse_values(parser, match, spelling, word[size] ? word + size + 1 : NULL) ||
           blame(parser, spelling, false);
}

/* "-a", "-d5", "-d=5" or "-ad 5". */
static bool parse_short(struct parser *parser, const char *word)
{
    AUTO_FREE char *as_long = text_format("-%.*s", (int)strcspn(word, "="), word);

    if (look_up(parser, as_long).spec) /* -output is not -o utput */
        return refuse_unknown(parser, as_long + 1);
    for (const char *rest = word + 1; *rest;) {
        char spelling[] = {'-', *rest++, '\0'};
        struct match match = look_up(parser, spelling);

        if (!match.spec)
            return refuse_unknown(parser, as_long + 1) || blame(parser, spelling, true);
        if (match.spec->value || *rest == '=')
            return parse_values(parser, match, spelling, *rest ? rest + (*rest == '=') : NULL) ||
                   blame(parser, spelling, false);
        if (!parse_values(parser, match, spelling, NULL))
            return false;
    }
    return true;
}

/* Word processors and web pages turn hyphens into these. */
static bool starts_with_dash(const char *word)
{
    return text_starts_with(word, "\u2013") || text_starts_with(word, "\u2014") ||
           text_starts_with(word, "\u2212");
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
        char *word = options_ended ? *parser.next++ : next_word(&parser);

        if (!options_ended && starts_with_dash(word)) {
            error_usage(error, "'%s' starts with a typographic dash", word);
            return error_remedy(error, "type - or -- in its place");
        }
        if (options_ended || word[0] != '-' || !word[1]) {
            if (operands == OPERANDS_NONE)
                return error_usage(error, "unexpected argument '%s'", word);
            arguments->operands[arguments->operand_count++] = word;
            options_ended |= operands == OPERANDS_COMMAND;
        } else if (text_equal(word, "--")) {
            options_ended = true;
        } else if (text_equal(word, "--help") || text_equal(word, "-h")) {
            arguments->wants_help = true;
        } else if (!(word[1] == '-' ? parse_long : parse_short)(&parser, word)) {
            return false;
        }
    }
    return true;
}

void arguments_release(struct arguments *arguments)
{
    ARRAY_EACH (copy, &arguments->copies)
        free(*copy);
    ARRAY_RELEASE(&arguments->copies);
    ARRAY_RELEASE(&arguments->given);
    free(arguments->at_fault);
    free(arguments->operands);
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

bool option_ignored(UNUSED void *field, UNUSED const char *text, UNUSED struct error *error)
{
    return true;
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
