#include "agent/commands/report.h"

#include "agent/commands/commands.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/parse.h"
#include "common/terminal.h"
#include "common/text.h"
#include "proto/recording.h"
#include "report/figure.h"
#include "report/output.h"
#include "report/overview.h"
#include "report/reader.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

static bool option_limit(void *field, const char *text, struct error *error)
{
    *(uint64_t *)field = ALL_ROWS;
    return text_equal(text, "all") || parse_number(text, 1, UINT32_MAX, field, error) ||
           error_remedy(error, "for every row: --limit all");
}

#define FIELD(name) offsetof(struct report_settings, name)

const struct option_spec report_options[] = {
    {"by", 0, "KEY", option_text, FIELD(by),
     "function, module, process, thread, guest, host or label:K", NULL},
    {"off-cpu", 0, NULL, option_flag, FIELD(off_cpu), "show where threads waited", NULL},
    {"limit", 'n', "ROWS", option_limit, FIELD(row_limit), "rows in each table, or 'all'", NULL},
    {"format", 0, "FORMAT", option_text, FIELD(format), "text (the default), json, csv or folded",
     NULL},
    {"output", 'o', "FILE", option_text, FIELD(output), "write the report there", NULL},
    {0},
};

const char report_description[] =
    "Shows where the time went: for each process, its hottest functions. Self is the\n"
    "time in a function itself, and total includes what it called.\n"
    "\n"
    "Several recordings are added up; without any, it reads " RECORDING_DEFAULT_PATH ".\n"
    "Filters can be repeated, and patterns are the shell's: quote them.";

/* Fills in what the command line decides of a view. */
static const struct format *plan(const struct report_settings *settings, struct view *view,
                                 struct error *error)
{
    const struct format *format = format_find(settings->format, error);

    if (!format || !key_parse(settings->by, &view->key, error))
        return NULL;
    if (!format->has_rows && (settings->by || settings->row_limit)) {
        error_usage(error, "%s does not apply to --format %s, which has every stack",
                    settings->by ? "--by" : "--limit", format->name);
        return NULL;
    }
    view->off_cpu = settings->off_cpu;
    view->row_limit = settings->row_limit;
    return format;
}

struct profile *report_begin(struct report_settings *settings, struct error *error)
{
    struct view view = {0};
    const struct format *format = plan(settings, &view, error);

    if (!format || !filter_resolve(&settings->filter, clock_wall(), error))
        return NULL;

    struct profile *profile = profile_new(&settings->filter, format->time_step);

    profile->pools_stacks = !(view.key.fields & CODE_FIELDS) || !(view.key.fields & ~CODE_FIELDS);
    return profile;
}

static bool locale_is_utf8(void)
{
    static const char *const variables[] = {"LC_ALL", "LC_CTYPE", "LANG"};

    TABLE_EACH (variable, variables) {
        const char *locale = getenv(*variable);

        if (locale && *locale)
            return strcasestr(locale, "UTF-8") || strcasestr(locale, "UTF8");
    }
    return false;
}

/* What a script's user would otherwise miss. */
static void warn(const struct view *view, const struct format *format)
{
    AUTO(overview) struct overview overview = overview_of(view);

    ARRAY_EACH (note, &view->profile->notes)
        if (!*note->guest_name)
            log_warning("%s", note->text);
    for (int cause = 0; cause < LOSS_CAUSES && !format->has_header; cause++)
        if (view->profile->losses[cause])
            log_warning("samples were lost %s: %s", loss_names[cause].phrase,
                        figure_count(view->profile->losses[cause]).text);
    if (overview.why_empty)
        log_warning("no samples: %s", overview.why_empty);
}

static bool show(struct view *view, const struct format *format, const char *path,
                 struct error *error)
{
    /* Both then show as a failed write. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    AUTO(output) struct output *output = output_new(path, error);

    if (!output)
        return false;

    int fd = fileno(output_stream(output));
    bool shows_warnings = format->write == write_text && (isatty(fd) || view->is_brief);

    view->width = terminal_width(fd);
    view->has_color = terminal_wants_color(fd);
    view->has_unicode = terminal_is_interactive(fd) && locale_is_utf8();
    if (!shows_warnings)
        warn(view, format);
    format->write(view, output_stream(output));
    return output_commit(output, error);
}

bool report_write(const struct report_settings *settings, struct profile *profile,
                  struct error *error)
{
    struct view view = {.profile = profile};
    const struct format *format = plan(settings, &view, error);

    if (!format)
        return false;
    profile_finish(profile);
    if (view.off_cpu && profile->coverage.count && !profile->was_offered_waits) {
        error_set(error, "cannot show off-CPU time: no waits were recorded");
        return error_remedy(error, "record them with: virtprof record --off-cpu");
    }
    return show(&view, format, settings->output, error);
}

int report_recordings(struct report_settings *settings, const struct arguments *arguments)
{
    static const char *const usual[] = {RECORDING_DEFAULT_PATH};
    const char *const *paths =
        arguments->operand_count ? (const char **)arguments->operands : usual;
    size_t count = arguments->operand_count ?: LENGTH(usual);
    struct error error;
    AUTO(profile) struct profile *profile = report_begin(settings, &error);

    if (!profile)
        return command_fail(&error);
    for (size_t i = 0; i < count; i++)
        if (!output_check_apart(settings->output, paths[i], &error))
            return command_fail(&error);
    if (!profile_read_recordings(profile, paths, count, &error) ||
        !report_write(settings, profile, &error))
        return command_fail(&error);
    return EXIT_DONE;
}

bool report_summarize(const char *path, struct error *error)
{
    struct report_settings settings = {0};
    AUTO(profile) struct profile *profile = profile_new(NULL, TIME_STEP_NONE);
    struct view view = {.profile = profile, .is_brief = true};
    const struct format *format = plan(&settings, &view, error);

    if (!format || !profile_read_recordings(profile, &path, 1, error))
        return false;
    profile_finish(profile);
    return show(&view, format, NULL, error);
}

static int run(void *settings, const struct arguments *arguments)
{
    return report_recordings(settings, arguments);
}

const struct command report_command = {
    .name = "report",
    .summary = "show where the time went in recordings",
    .usage = "[FILE...] [FILTERS] [OPTIONS]",
    .description = report_description,
    .examples = "$ report\n"
                "$ report web.vprof --pid 812 --since 14:30 --until 14:35\n"
                "$ report web-*.vprof --by function --module 'libssl*'\n"
                "$ report --format folded | flamegraph.pl > flame.svg",
    .groups =
        (const struct option_group[]){
            {"Filters", filter_options, FIELD(filter)},
            {"Options", report_options, 0},
            {0},
        },
    .operands = OPERANDS_ANYWHERE,
    .settings_size = sizeof(struct report_settings),
    .run = run,
};
