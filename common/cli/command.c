#include "common/cli/command.h"

#include "common/cli/manual.h"
#include "common/environment.h"
#include "common/log.h"
#include "common/text.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

/* These three last as long as the program. */
static const struct program *this_program;
static const struct command *this_command;
static void *volatile this_settings;

static char *join(const char *first, const char *between, const char *second)
{
    if (!first || !second)
        return text_copy(first ?: second ?: "");
    return text_format("%.*s%s%s", (int)strlen(first) - text_ends_with(first, "\n"), first, between,
                       second);
}

static size_t base_settings_offset(const struct command *command)
{
    return roundup(command->settings_size, _Alignof(max_align_t));
}

struct command *command_whole(const struct command *command)
{
    const struct command *base = command->base ? command->base : &(struct command){0};
    struct command *whole = duplicate(command, sizeof(*command));
    ARRAY(struct option_group) groups = {0};
    const struct option_group *group;

    for (group = base->groups; group && group->options; group++) {
        ARRAY_PUSH(&groups, *group);
        groups.items[groups.count - 1].offset += base_settings_offset(command);
    }
    for (group = command->groups; group && group->options; group++)
        ARRAY_PUSH(&groups, *group);
    ARRAY_PUSH(&groups, (struct option_group){0});

    whole->groups = groups.items;
    whole->usage = join(base->usage, " ", command->usage);
    whole->description = join(base->description, "\n\n", command->description);
    whole->examples = join(base->examples, "\n", command->examples);
    if (command->base) {
        whole->summary = base->summary;
        whole->hints = base->hints;
        whole->operands = base->operands;
        whole->settings_size = base_settings_offset(command) + base->settings_size;
    }
    return whole;
}

void command_free(struct command *whole)
{
    if (!whole)
        return;
    free((void *)whole->groups);
    free((void *)whole->usage);
    free((void *)whole->description);
    free((void *)whole->examples);
    free(whole);
}

static void print_overview(FILE *out)
{
    fprintf(out, "%s: %s\n\nUsage: %s COMMAND [OPTIONS]\n\nCommands:\n", this_program->name,
            this_program->summary, this_program->name);
    for (const struct command *const *command = this_program->commands; *command; command++) {
        AUTO(command) struct command *whole = command_whole(*command);

        if (whole->summary)
            fprintf(out, "  %-9s %s\n", whole->name, whole->summary);
    }
    fprintf(out,
            "\n'%s COMMAND --help' gives its options and examples; '%s --version', the version.\n",
            this_program->name, this_program->name);
}

static void print_help(const struct command *command)
{
    printf("Usage: %s %s %s\n\n%s\n", this_program->name, command->name, command->usage,
           command->description);
    options_print(command->groups, stdout);
    printf("\nExamples:\n");
    for (const char *line = command->examples; *line;) {
        int size = (int)strcspn(line, "\n");

        if (text_starts_with(line, "$ "))
            printf("  %s%.*s\n", this_program->name, size - 1, line + 1);
        else
            printf("  %.*s\n", size, line);
        line += size + (line[size] == '\n');
    }
}

int command_fail(const struct error *error)
{
    struct error shown = *error;

    if (shown.is_usage && !*shown.remedy && this_program)
        error_remedy(&shown, "see '%s %s%s--help'", this_program->name,
                     this_command ? this_command->name : "", this_command ? " " : "");
    log_error(&shown);
    return shown.is_usage ? EXIT_USAGE : EXIT_FAILED;
}

/* NULL if there is none. */
static const char *find_hint(const struct usage_hint *hints, const char *word)
{
    AUTO_FREE char *wanted = text_format(" %s ", word);

    for (; hints && hints->words; hints++) {
        AUTO_FREE char *words = text_format(" %s ", hints->words);

        if (strstr(words, wanted))
            break;
    }
    return hints ? hints->advice : NULL;
}

static int refuse_options(const struct command *command, const struct arguments *arguments,
                          struct error *error)
{
    const char *hint = arguments->at_fault ? find_hint(command->hints, arguments->at_fault) : NULL;
    AUTO_FREE char *usual = text_copy(arguments->is_unknown ? "" : error->remedy);

    if (hint)
        error_remedy(error, "%s%s%s", usual, *usual ? "\n" : "", hint);
    return command_fail(error);
}

static const struct command *find_command(const char *name, struct error *error)
{
    const char *hint = find_hint(this_program->hints, name);

    error_usage(error, "unknown command '%s'", name);
    if (hint)
        error_remedy(error, "%s", hint);
    for (const struct command *const *command = this_program->commands; *command; command++) {
        if (text_equal((*command)->name, name))
            return *command;
        if (!*error->remedy && text_distance((*command)->name, name) <= 2)
            error_remedy(error, "did you mean '%s %s'?", this_program->name, (*command)->name);
    }
    return NULL;
}

static int run_command(const char *name, char **words, bool wants_help)
{
    struct arguments arguments = {.typed = words, .wants_help = wants_help};
    struct error error;
    int status = EXIT_DONE;

    this_command = find_command(name, &error);
    if (!this_command)
        return command_fail(&error);

    AUTO(command) struct command *whole = command_whole(this_command);

    this_settings = allocate(1, whole->settings_size);
    if (whole->base)
        arguments.base_settings = (char *)this_settings + base_settings_offset(this_command);
    if (!options_parse(whole->groups, whole->operands, this_settings, &arguments, &error))
        status = refuse_options(whole, &arguments, &error);
    else if (arguments.wants_help)
        print_help(whole);
    else
        status = this_command->run(this_settings, &arguments);
    arguments_release(&arguments);
    return status;
}

int command_run(const char *name, char **words)
{
    free(this_settings);
    return run_command(name, words, false);
}

static int dispatch(char **words)
{
    if (!words[0]) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (text_equal(words[0], "--version") || text_equal(words[0], "-V")) {
        printf("%s %s\n", this_program->name, VIRTPROF_VERSION);
        return EXIT_DONE;
    }
    if (!text_equal(words[0], "help") && !text_equal(words[0], "--help") &&
        !text_equal(words[0], "-h"))
        return run_command(words[0], words + 1, false);
    if (!words[1])
        print_overview(stdout);
    else if (text_equal(words[1], "--manual"))
        manual_print_page(this_program, stdout);
    else if (text_equal(words[1], "--completion"))
        manual_print_completion(this_program, stdout);
    else
        return run_command(words[1], words + 2, true);
    return EXIT_DONE;
}

/* Jansson would go on without the value that it had no room for, and write the rest as if whole. */
static void *allocate_for_json(size_t size)
{
    return reallocate(NULL, size, 1);
}

/* After `2>&-`, the next file or socket to be opened would get the log written into it. */
static void fill_closed_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDONLY); /* it gets that number, and writes still fail */
}

/* A reader that has seen enough, such as head, is no failure. A full disk is. */
static bool has_lost_output(void)
{
    struct pollfd output = {.fd = STDOUT_FILENO};

    if (fflush(stdout) == 0 && !ferror(stdout))
        return false;
    return poll(&output, 1, 0) <= 0 || !(output.revents & (POLLERR | POLLHUP));
}

int program_main(const struct program *program, char **argv)
{
    struct error error;

    json_set_alloc_funcs(allocate_for_json, free);
    fill_closed_streams();
    /* So that the write fails, and the command decides whether that is the end. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    this_program = program;
    environment_normalize();
    if (!getenv("VIRTPROF_DEBUG")) /* features are tried, so a refusal is no news for users */
        libbpf_set_print(NULL);

    int status = dispatch(argv[0] ? argv + 1 : argv);

    if (has_lost_output() && status == EXIT_DONE) {
        error_system(&error, errno, "cannot write to standard output");
        return command_fail(&error);
    }
    return status;
}
