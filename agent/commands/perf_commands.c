/* The commands of perf that are options of `report` here. Each runs its equivalent, and shows it.
 */
#include "agent/commands/commands.h"
#include "common/cli/shell_quote.h"
#include "common/log.h"
#include "common/text.h"
#include "proto/recording.h"

struct perf_settings {
    const char *input, *symbol;
};

/* `words` end with NULL. */
static int run_report(const char *const *words)
{
    AUTO(buffer) struct buffer line = {0};

    for (const char *const *word = words; *word; word++) {
        buffer_printf(&line, " ");
        shell_quote(&line, *word);
    }
    log_note("this is: virtprof report%s", buffer_text(&line));
    return command_run(report_command.name, (char **)words);
}

static int run_script(void *parsed, const struct arguments *arguments)
{
    const struct perf_settings *settings = parsed;
    struct error error;

    /* perf's operands are the names of scripts. */
    if (arguments->operand_count) {
        error_usage(&error, "unexpected argument '%s'", arguments->operands[0]);
        error_remedy(&error, "for a recording, run: virtprof report --format perf-script %s",
                     arguments->operands[0]);
        return command_fail(&error);
    }
    return run_report((const char *[]){"--format", "perf-script", settings->input, NULL});
}

static int run_diff(UNUSED void *parsed, const struct arguments *arguments)
{
    char **files = arguments->operands;
    struct error error;

    if (arguments->operand_count > 2) {
        error_usage(&error, "a comparison has two sides");
        error_remedy(&error,
                     "each may have several files: virtprof report AFTER... --base BEFORE...");
        return command_fail(&error);
    }
    return run_report((const char *[]){files[0] && files[1] ? files[1] : RECORDING_DEFAULT_PATH,
                                       "--base", files[0] ?: RECORDING_DEFAULT_PATH ".old", NULL});
}

static int run_annotate(void *parsed, const struct arguments *arguments)
{
    const struct perf_settings *settings = parsed;
    struct error error;

    if (arguments->operand_count + (settings->symbol != NULL) != 1) {
        error_usage(&error, "name one function");
        error_remedy(&error, "run: virtprof report --annotate FUNCTION");
        return command_fail(&error);
    }
    return run_report((const char *[]){"--annotate", settings->symbol ?: arguments->operands[0],
                                       settings->input, NULL});
}

static const struct option_spec input_options[] = {
    {"input", 'i', "FILE", option_text, offsetof(struct perf_settings, input),
     "the recording; by default " RECORDING_DEFAULT_PATH, NULL},
    {0},
};

static const struct option_spec symbol_options[] = {
    {"symbol", 's', "FUNCTION", option_text, offsetof(struct perf_settings, symbol),
     "the same as naming the FUNCTION", NULL},
    {"stdio", 0, NULL, option_ignored, 0, "changes nothing", NULL},
    {0},
};

const struct command script_command = {
    .name = "script",
    .usage = "[-i FILE]",
    .description = "As in perf, prints each sample. It is 'report --format perf-script'.",
    .examples = "$ script | stackcollapse-perf.pl",
    .groups = (const struct option_group[]){{"Options", input_options, 0}, {0}},
    .hints =
        (const struct usage_hint[]){
            {NULL,
             "'virtprof report --format perf-script' prints the usual fields, and takes filters"}},
    .operands = OPERANDS_ANYWHERE,
    .settings_size = sizeof(struct perf_settings),
    .run = run_script,
};

const struct command diff_command = {
    .name = "diff",
    .usage = "[BEFORE [AFTER]]",
    .description = "As in perf, compares two recordings; by default, the last two. It is\n"
                   "'report AFTER --base BEFORE'.",
    .examples = "$ diff before.vprof after.vprof",
    .groups = (const struct option_group[]){{0}},
    .hints =
        (const struct usage_hint[]){
            {NULL, "'virtprof report AFTER --base BEFORE' compares, and has the options"}},
    .operands = OPERANDS_ANYWHERE,
    .settings_size = sizeof(struct perf_settings),
    .run = run_diff,
};

const struct command annotate_command = {
    .name = "annotate",
    .usage = "[-i FILE] FUNCTION",
    .description = "As in perf, shows where a function's time went. It is 'report --annotate'.",
    .examples = "$ annotate parse_line",
    .groups = (const struct option_group[]){{"Options", input_options, 0},
                                            {NULL, symbol_options, 0},
                                            {0}},
    .hints =
        (const struct usage_hint[]){
            {NULL, "'virtprof report --annotate FUNCTION' annotates, and has the options"}},
    .operands = OPERANDS_ANYWHERE,
    .settings_size = sizeof(struct perf_settings),
    .run = run_annotate,
};

const struct usage_hint perf_command_hints[] = {
    {"trace", "for the stacks of system calls: virtprof record -e 'syscalls:sys_enter_*'"},
    {"sched",
     "for the waits of threads: virtprof record --off-cpu, then virtprof report --off-cpu"},
    {"lock",
     "for contended locks: virtprof record --off-cpu, then virtprof report --off-cpu --by lock"},
    {"kvm", "for a guest, from its host: virtprof record --domain NAME --exits"},
    {"evlist", "'virtprof report' shows a recording's events"},
    {"inject archive buildid-cache",
     "this is not needed: a recording has its names, JIT code's too"},
    {0},
};
