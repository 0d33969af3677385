#include "report/export/formats.h"

#include "common/cli/number_format.h"
#include "common/log.h"
#include "common/map.h"
#include "common/terminal.h"
#include "report/analysis/overview.h"
#include "report/annotate/annotation.h"
#include "report/export/output.h"
#include "report/profile/timestamp.h"
#include "report/text/format_text.h"

#include <signal.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define MODULES_NAMED 5

static const struct format formats[] = {
    {"text", write_text, TIME_STEP_NONE, .has_rows = true, .has_header = true, .compares = true},
    {"json", write_json, TIME_STEP_NONE, .has_rows = true, .has_header = true, .compares = true},
    {"csv", write_csv, TIME_STEP_NONE, .has_rows = true, .compares = true},
    {"folded", write_folded, TIME_STEP_NONE, .has_rows = false},
    {"pprof", write_pprof, TIME_STEP_NONE, .is_binary = true, .detail = DETAIL_INLINED},
    {"otlp", write_otlp, TIME_STEP_NONE, .is_binary = true, .detail = DETAIL_INLINED,
     .needs_labels = true},
    {"perf-script", write_perf_script, TIME_STEP_EXACT, .needs_batches = true},
    {"svg", write_svg, TIME_STEP_NONE, .compares = true},
    {"html", write_html, TIME_STEP_EXACT, .has_header = true, .compares = true,
     .needs_labels = true},
    {"vprof", write_vprof, TIME_STEP_EXACT, .is_binary = true, .needs_labels = true,
     .needs_batches = true, .needs_all = true},
};

/* Those without a format promise what no report is. */
static const struct {
    const char *extension, *format;
} extensions[] = {
    {".json", "json"},   {".csv", "csv"},     {".folded", "folded"},    {".collapsed", "folded"},
    {".pprof", "pprof"}, {".pb.gz", "pprof"}, {".pprof.gz", "pprof"},   {".pgo", "pprof"},
    {".prof", "pprof"},  {".otlp", "otlp"},   {".perf", "perf-script"}, {".svg", "svg"},
    {".html", "html"},   {".htm", "html"},    {".vprof", "vprof"},      {".png", NULL},
    {".jpg", NULL},      {".pdf", NULL},      {".svgz", NULL},
};

bool format_choose(const char **name, const char *path, struct error *error)
{
    if (!path || *name)
        return true;

    size_t size = strlen(path);

    TABLE_EACH (row, extensions) {
        if (size < strlen(row->extension) ||
            strcasecmp(path + size - strlen(row->extension), row->extension) != 0)
            continue;
        if ((*name = row->format))
            return true;
        error_usage(error, "cannot write %s: no format makes a %s file", path, row->extension);
        return error_remedy(error,
                            "name it like flame.svg, page.html or cpu.pb.gz, or give --format");
    }
    return true;
}

const struct format *format_find(const char *name, struct error *error)
{
    AUTO(buffer) struct buffer known = {0};

    TABLE_EACH (format, formats) {
        if (!name || strcasecmp(format->name, name) == 0)
            return format;
        buffer_printf(&known, "%s%s", known.size ? ", " : "", format->name);
    }
    error_usage(error, "unknown format '%s'", name);
    error_remedy(error, "--format takes one of: %s", buffer_text(&known));
    return NULL;
}

static void warn_of_notes(const struct profile *profile, const char *lead)
{
    ARRAY_EACH (note, &profile->notes)
        if (!*note->guest_name)
            log_warning("%s%s", lead, note->text);
}

static void warn_of_losses(const struct profile *profile, const char *lead)
{
    for (int cause = 0; cause < LOSS_CAUSES; cause++)
        if (profile->losses[cause])
            log_warning("%ssamples were lost %s: %s", lead, loss_names[cause].phrase,
                        format_count(profile->losses[cause]).text);
}

/* What a script's user would otherwise miss. */
static void warn(const struct view *view, const struct format *format)
{
    AUTO(overview) struct overview overview = overview_of(view);

    warn_of_notes(view->profile, "");
    if (!format->has_header)
        warn_of_losses(view->profile, "");
    if (!format->has_header && profile_is_widened(view->profile) &&
        !view->profile->is_widened_to_hours)
        log_note("the range was widened to whole batches: %s",
                 timestamp_span_text(view->profile->start, view->profile->end).text);
    for (size_t i = 0; view->annotation && i < view->annotation->listings.count; i++)
        ARRAY_EACH (warning, &view->annotation->listings.items[i].warnings)
            log_warning("%s", *warning);
    if (overview.why_empty)
        log_warning("no samples: %s", overview.why_empty);
}

static int by_name(const void *one, const void *other)
{
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

static void warn_of_missing_lines(const struct view *view)
{
    const struct profile *profile = view->profile;
    AUTO(map) struct map seen = {0};
    AUTO(array) string_list missing = {0};
    AUTO(buffer) struct buffer names = {0};

    ARRAY_EACH (sample, &profile->samples) {
        if (sample->stack < STACK_FIRST)
            continue;

        struct profile_module *module =
            &profile->modules.items[profile_frame_of(profile, sample->stack)->module];

        if (module->was_sought && *module->path == '/' &&
            (!module->source_map || source_map_worth(module->source_map) < WORTH_LINES) &&
            !map_get(&seen, (uintptr_t)module->name)) {
            map_put(&seen, (uintptr_t)module->name, module);
            ARRAY_PUSH(&missing, module->name);
        }
    }
    ARRAY_SORT(&missing, by_name);
    for (size_t i = 0; i < MIN(missing.count, MODULES_NAMED + 1); i++)
        buffer_printf(&names, "%s%s", i ? ", " : "", i < MODULES_NAMED ? missing.items[i] : "...");
    if (missing.count)
        log_warning("no source lines for %s: install their debug packages, or give --debug-dir",
                    buffer_text(&names));
}

bool view_show(struct view *view, const struct format *format, const char *path,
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

    if (format->is_binary && isatty(fd)) {
        error_usage(error, "--format %s is not text, and would garble the terminal", format->name);
        return error_remedy(error, "write it to a file, with -o FILE");
    }
    if (view->key.fields & FIELD_LINE)
        warn_of_missing_lines(view);
    if (view->base) {
        warn_of_notes(view->base, "in the base: ");
        warn_of_losses(view->base, "in the base: ");
    }
    view->width = terminal_width(fd);
    view->has_color = terminal_wants_color(fd);
    view->has_unicode = terminal_is_interactive(fd);
    if (!shows_warnings)
        warn(view, format);
    format->write(view, output_stream(output));
    return output_commit(output, error);
}
