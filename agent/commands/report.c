#include "agent/commands/report.h"

#include "agent/commands/commands.h"
#include "agent/commands/perf_options.h"
#include "agent/commands/report_operands.h"
#include "common/log.h"
#include "proto/recording.h"
#include "report/analysis/comparison.h"
#include "report/export/output.h"
#include "report/import/convert.h"
#include "report/profile/recording_loader.h"
#include "report/request/report.h"

#include <string.h>
#include <sys/stat.h>

struct report_settings {
    struct report_options options;
    const char *output;
    string_list debug_folders;
    struct perf_report_settings perf;
};

/* A store, or else files. */
struct named_source {
    const struct report_hooks *hooks;
    const char *output;
    const char *store;
    string_list paths;
    recording_source_list recordings; /* made of those */
};

#define FIELD(name) offsetof(struct report_settings, name)

static const struct option_spec file_options[] = {
    {"output", 'o', "FILE", option_text, FIELD(output),
     "write the report there; without --format, its extension chooses one", NULL},
    {"debug-dir", 0, "DIR", option_texts, FIELD(debug_folders),
     "look here too for debug files; implies --inline", NULL},
    {0},
};

static const struct option_spec annotate_options[] = {
    {"annotate", 0, "FUNCTION", option_text, offsetof(struct annotate_request, pattern),
     "show its source, with the time of each line", NULL},
    {"asm", 0, NULL, option_flag, offsetof(struct annotate_request, wants_instructions),
     "and its instructions, through objdump", NULL},
    {"source-dir", 0, "DIR", option_texts, offsetof(struct annotate_request, source_folders),
     "take its source from this folder", NULL},
    {0},
};

static bool read_source(const void *context, struct profile *profile, struct error *error)
{
    const struct named_source *source = context;

    if (source->store && source->hooks->load_store)
        return source->hooks->load_store(source->store, profile, source->output, error);
    if (source->store) {
        error_set(error, "cannot read %s: the agent reads only recordings", source->store);
        return error_remedy(error, "for a store, use virtprof on the host");
    }
    return profile_read_recordings(profile, source->recordings.items, source->recordings.count,
                                   error);
}

static bool open_source(struct named_source *source, struct conversion how, struct error *error)
{
    if (source->store)
        return true;
    ARRAY_EACH (path, &source->paths)
        if (!output_check_apart(source->output, *path, error))
            return false;
    return convert_sources(source->paths.items, source->paths.count, how, &source->recordings,
                           error);
}

static void named_source_auto(struct named_source *source)
{
    sources_release(&source->recordings);
}

static struct report_source reader_of(const struct named_source *source)
{
    struct report_source reader = {read_source, source, .can_be_read_again = true};

    ARRAY_EACH (recording, &source->recordings)
        reader.can_be_read_again &= !recording->has_rest;
    return reader;
}

static struct named_source base_source(const string_list *bases, struct named_source source)
{
    struct stat status;
    bool is_store =
        bases->count == 1 && (strstr(bases->items[0], "://") ||
                              (stat(bases->items[0], &status) == 0 && S_ISDIR(status.st_mode)));

    source.store = is_store ? bases->items[0] : NULL;
    source.paths = *bases;
    return source;
}

static int check_limit(const struct view *view)
{
    struct view judged = comparison_view(view);
    AUTO(comparison) struct comparison comparison = comparison_of(&judged);
    AUTO_FREE char *verdict = comparison_verdict(&judged, &comparison);
    struct error error;

    if (!basis_has_spread(&comparison.basis))
        log_warning("a single pair cannot show the spread between runs, so --fail-above allowed "
                    "for sampling noise only; record each side with --repeat 5");
    if (!verdict)
        return EXIT_DONE;
    error_set(&error, "%s", verdict);
    log_error(&error);
    return EXIT_NOT_MET;
}

static bool needs_lines(const struct report *report)
{
    return report->options->annotate.pattern || report->view.key.fields & FIELD_LINE;
}

static int show(struct report_settings *settings, struct named_source named)
{
    struct report_options *options = &settings->options;
    AUTO(named_source) struct named_source source = named;
    AUTO(named_source) struct named_source base = base_source(&options->bases, named);
    /* Without --base, the base is another part of the same source. */
    bool is_own_base = report_options_compare(options) && !options->bases.count;
    bool is_relative =
        filter_is_relative(&options->filter) || filter_is_relative(&options->base_filter);
    AUTO(report) struct report report = {0};
    struct error error;

    options->wants_inlined |= settings->debug_folders.count > 0;
    options->annotate.debug_folders = settings->debug_folders;
    options->annotate.fetch = source.hooks->fetch_source_file;
    if (!format_choose(&options->format, settings->output, &error) ||
        !report_plan(&report, options, &error) ||
        !(report.debug_search =
              debug_search_new(&settings->debug_folders, source.hooks->fetch_debug_file, &error)) ||
        !open_source(&source, (struct conversion){is_own_base || is_relative, needs_lines(&report)},
                     &error) ||
        !open_source(&base, (struct conversion){is_relative, needs_lines(&report)}, &error) ||
        !report_load(&report, reader_of(&source), reader_of(is_own_base ? &source : &base),
                     &error) ||
        !view_show(&report.view, report.format, settings->output, &error))
        return command_fail(&error);
    return report.view.has_limit ? check_limit(&report.view) : EXIT_DONE;
}

static bool choose_source(string_list *files, struct named_source *source, struct error *error)
{
    if (source->store && files->count) {
        error_usage(error, "cannot read both a store and %s", files->items[0]);
        return error_remedy(error,
                            "name one or the other, or first add the file with 'virtprof import'");
    }
    if (!source->store && !files->count && source->hooks->implied_store)
        source->store = source->hooks->implied_store();
    if (!files->count)
        ARRAY_PUSH(files, RECORDING_DEFAULT_PATH);
    source->paths = *files;
    return true;
}

int report_run(struct report_settings *settings, const struct arguments *arguments,
               const char *store, const struct report_hooks *hooks)
{
    AUTO(array) string_list files = {0};
    struct named_source source = {hooks, settings->output, .store = store};
    struct error error;

    if (!perf_report_apply(&settings->perf, &files, &settings->options.by, &error) ||
        !base_sort_operands(arguments, store, &settings->options.bases, &files, &error) ||
        !choose_source(&files, &source, &error))
        return command_fail(&error);
    return show(settings, source);
}

/* As those of a tracepoint do, whose own function says nothing of what led there. */
static bool all_end_in_one_kernel_function(const struct profile *profile)
{
    const struct profile_function *only = NULL;

    ARRAY_EACH (sample, &profile->samples) {
        if (sample->kind != SAMPLE_USED || sample->stack < STACK_FIRST)
            continue;

        const struct profile_function *function =
            &profile->functions.items[profile_frame_of(profile, sample->stack)->function];

        if (only && function != only)
            return false;
        only = function;
    }
    return only && only->kind->is_kernel;
}

bool report_summarize(const char *path, struct error *error)
{
    struct named_source source = {
        .recordings = {.items = &(struct recording_source){.path = path}, .count = 1}};
    struct report_options options = {0};
    AUTO(report) struct report report = {0};

    if (!report_plan(&report, &options, error) ||
        !report_load(&report, reader_of(&source), reader_of(&source), error))
        return false;
    if (report.view.profile->counted_event && all_end_in_one_kernel_function(report.view.profile)) {
        profile_free(TAKE(report.view.profile));
        options.filter.hides_kernel = true;
        if (!report_load(&report, reader_of(&source), reader_of(&source), error))
            return false;
    }
    report.view.is_brief = true;
    return view_show(&report.view, report.format, NULL, error);
}

static int run(void *settings, const struct arguments *arguments)
{
    return report_run(settings, arguments, NULL, &(struct report_hooks){0});
}

const struct command report_command = {
    .name = "report",
    .summary = "show where the time went in recordings",
    .usage = "[FILE...] [FILTERS] [OPTIONS]",
    .description =
        "Shows where the time went: the hottest functions of each process, or with many,\n"
        "of each service. Self is the time in a function itself, and total includes what\n"
        "it called.\n"
        "\n"
        "Several recordings are added up; without any, it reads " RECORDING_DEFAULT_PATH ".\n"
        "A FILE may also be pprof, folded stacks, perf script's text or perf.data, and '-'\n"
        "is standard input.\n"
        "Filters can be repeated, and patterns are the shell's: quote them.",
    .examples = "$ report\n"
                "$ report web.vprof --pid 812 --since 14:30 --until 14:35\n"
                "$ report web-*.vprof --by function --module 'libssl*'\n"
                "$ report --callers malloc\n"
                "$ report --annotate parse_line --asm\n"
                "$ report --by unit,function\n"
                "$ report --off-cpu --by lock\n"
                "$ report after.vprof --base before.vprof --fail-above 10\n"
                "$ report cpu.pprof --base perf.data\n"
                "$ report --by line --debug-dir ./build\n"
                "$ report -o flame.svg",
    .groups =
        (const struct option_group[]){
            {"Filters", filter_options, FIELD(options.filter)},
            {"View", view_options, FIELD(options)},
            {"Source code", annotate_options, FIELD(options.annotate)},
            {"Comparison", base_options, FIELD(options)},
            {"Files", file_options, 0},
            {"As in perf", perf_report_options, FIELD(perf)},
            {0},
        },
    .hints = perf_report_hints,
    .operands = OPERANDS_ANYWHERE,
    .settings_size = sizeof(struct report_settings),
    .run = run,
};
