#include "agent/commands/report.h"

#include "agent/commands/commands.h"
#include "agent/commands/report_base.h"
#include "common/parse.h"
#include "common/text.h"
#include "proto/recording.h"
#include "report/analysis/call_tree.h"
#include "report/analysis/empty_reason.h"
#include "report/analysis/steal_finding.h"
#include "report/export/formats.h"
#include "report/export/output.h"
#include "report/profile/recording_loader.h"

#include <string.h>
#include <sys/stat.h>

struct report_settings {
    struct profile_filter filter;

    const char *by, *callers, *callees, *format, *output;
    uint64_t row_limit;
    bool tree, off_cpu;

    string_list bases;
    struct profile_filter base_filter; /* only what differs from `filter`, until it is resolved */

    string_list debug_folders;
    bool wants_inlined, refuses_inlined;
};

/* What the command line decides, before anything is read. */
struct report_plan {
    const struct format *format;
    struct view view;
    enum detail detail;
    bool pools_stacks;
    const char *output;
    const struct report_hooks *hooks;
    struct debug_search *debug_search;
};

struct report_source {
    const struct report_plan *plan; /* set by load() */
    const char *store;              /* or else recordings */
    const char *const *paths;
    size_t path_count;
};

static bool option_limit(void *field, const char *text, struct error *error)
{
    *(uint64_t *)field = ALL_ROWS;
    return text_equal(text, "all") || parse_number(text, 1, UINT32_MAX, field, error) ||
           error_remedy(error, "for every row: --limit all");
}

#define FIELD(name) offsetof(struct report_settings, name)

static const struct option_spec view_options[] = {
    {"by", 0, "KEY", option_text, FIELD(by),
     "function, line, module, process, thread, user, cgroup, guest, host or label:K", NULL},
    {"tree", 0, NULL, option_flag, FIELD(tree), "show the call tree", NULL},
    {"callers", 0, "FUNCTION", option_text, FIELD(callers), "show what called it", NULL},
    {"callees", 0, "FUNCTION", option_text, FIELD(callees), "show what it called", NULL},
    {"off-cpu", 0, NULL, option_flag, FIELD(off_cpu), "show where threads waited", NULL},
    {"limit", 'n', "ROWS", option_limit, FIELD(row_limit), "rows in each table, or 'all'", NULL},
    {"format", 0, "FORMAT", option_text, FIELD(format),
     "text, json, csv, folded, pprof, perf-script or html", NULL},
    {"output", 'o', "FILE", option_text, FIELD(output), "write the report there", NULL},
    {0},
};

static const struct option_spec base_options[] = {
    {"base", 0, "SOURCE", option_texts, FIELD(bases),
     "show the changes since these recordings, or this store", NULL},
    {"base-guest", 0, "PATTERN[,...]", option_texts, FIELD(base_filter.guests),
     "--guest, for the base", NULL},
    {"base-pid", 0, "PID[,PID...]", option_pids, FIELD(base_filter.pids), "--pid, for the base",
     option_looks_like_pids},
    {"base-since", 0, "WHEN", option_text, FIELD(base_filter.since_text), "--since, for the base",
     NULL},
    {"base-until", 0, "WHEN", option_text, FIELD(base_filter.until_text), "--until, for the base",
     NULL},
    {0},
};

static const struct option_spec debug_options[] = {
    {"debug-dir", 0, "DIR", option_texts, FIELD(debug_folders),
     "look here too for debug files; implies --inline", NULL},
    {"inline", 0, NULL, option_flag, FIELD(wants_inlined), "show inlined functions as frames",
     NULL},
    {"no-inline", 0, NULL, option_flag, FIELD(refuses_inlined), "never do so", NULL},
    {0},
};

static bool has_base(const struct report_settings *settings)
{
    const struct profile_filter *base = &settings->base_filter;

    return settings->bases.count || base->guests.count || base->pids.count || base->since_text ||
           base->until_text;
}

/* Refuses options that ask for different things. */
static bool check_options(const struct report_settings *settings, const struct format *format,
                          struct error *error)
{
    const struct {
        const char *name;
        bool is_given, is_shape, fits_format;
    } options[] = {
        {"--tree", settings->tree, true, format->has_rows},
        {"--callers", settings->callers != NULL, true, format->has_rows},
        {"--callees", settings->callees != NULL, true, format->has_rows},
        {"--by", settings->by != NULL, false, format->has_rows},
        {"--base", has_base(settings), false, format->compares},
    };
    const char *shape = NULL;

    TABLE_EACH (option, options) {
        if (option->is_given && !option->fits_format)
            return error_usage(error, "%s does not apply to --format %s", option->name,
                               format->name);
        if (option->is_given && shape)
            return error_usage(error, "%s cannot be combined with %s", option->name, shape);
        shape = option->is_given && option->is_shape ? option->name : shape;
    }
    if (settings->row_limit && !format->has_rows)
        return error_usage(error, "--limit does not apply to --format %s", format->name);
    return true;
}

static enum shape shape_of(const struct report_settings *settings)
{
    if (settings->callers || settings->callees)
        return settings->callers ? SHAPE_CALLERS : SHAPE_CALLEES;
    return settings->tree ? SHAPE_TREE : SHAPE_TABLE;
}

static enum detail detail_of(const struct report_settings *settings, const struct report_plan *plan)
{
    bool needs_lines = plan->view.key.fields & FIELD_LINE || plan->format->detail;

    if (settings->refuses_inlined)
        return needs_lines ? DETAIL_LINES : DETAIL_NAMES;
    return needs_lines || settings->wants_inlined || settings->debug_folders.count ? DETAIL_INLINED
                                                                                   : DETAIL_NAMES;
}

static bool make_plan(const struct report_settings *settings, struct report_plan *plan,
                      struct error *error)
{
    plan->format = format_find(settings->format, error);
    if (!plan->format || !check_options(settings, plan->format, error))
        return false;
    plan->view = (struct view){
        .shape = shape_of(settings),
        .focus = settings->callers ?: settings->callees,
        .off_cpu = settings->off_cpu,
        .row_limit = settings->row_limit,
    };

    /* PIDs differ from one run to the next, so a comparison is not made process by process. */
    bool merges = (has_base(settings) && plan->format->has_rows) || plan->view.focus;

    if (!key_parse(settings->by ?: merges ? "function" : NULL, &plan->view.key, error))
        return false;

    /* Pooling splits sums, and the noise of a comparison of waits depends on their sizes. */
    plan->pools_stacks =
        key_allows_pooling(&plan->view.key) && !(settings->off_cpu && has_base(settings));
    plan->detail = detail_of(settings, plan);
    plan->output = settings->output;
    return true;
}

static bool read_source(const void *context, struct profile *profile, struct error *error)
{
    struct report_source source = *(const struct report_source *)context;
    const struct report_plan *plan = source.plan;

    if (source.store && plan->hooks->load_store)
        return plan->hooks->load_store(source.store, profile, plan->output, error);
    if (source.store) {
        error_set(error, "cannot read %s: the agent reads only recordings", source.store);
        return error_remedy(error, "for a store, use virtprof on the host");
    }
    for (size_t i = 0; i < source.path_count; i++)
        if (!output_check_apart(plan->output, source.paths[i], error))
            return false;
    return profile_read_recordings(profile, source.paths, source.path_count, error);
}

static bool can_be_read_again(struct report_source source)
{
    struct stat status;

    for (size_t i = 0; i < source.path_count && !source.store; i++)
        if (text_equal(source.paths[i], "-") || stat(source.paths[i], &status) != 0 ||
            !S_ISREG(status.st_mode))
            return false;
    return true;
}

static struct profile *load(const struct report_plan *plan, struct report_source source,
                            const struct profile_filter *filter, struct error *error)
{
    AUTO(profile) struct profile *profile = profile_new(filter, plan->format->time_step);

    profile->pools_stacks = plan->pools_stacks;
    profile->keeps_labels = plan->view.key.fields & LABEL_FIELDS;
    profile->debug_search = plan->debug_search;
    profile->detail = plan->detail;
    source.plan = plan;
    if (!read_source(&source, profile, error))
        return NULL;
    profile_finish(profile);
    if (plan->view.off_cpu && profile->coverage.count && !profile->was_offered_waits) {
        error_set(error, "cannot show off-CPU time: no waits were recorded");
        error_remedy(error, "record them with: virtprof record --off-cpu");
        return NULL;
    }
    if (plan->format->has_header && can_be_read_again(source))
        findings_attribute(profile, read_source, &source);
    return TAKE(profile);
}

/* Without --base, the base is another part of the same source. */
static struct report_source base_source(const string_list *bases, struct report_source same)
{
    struct stat status;

    if (!bases->count)
        return same;
    if (bases->count == 1 && (strstr(bases->items[0], "://") ||
                              (stat(bases->items[0], &status) == 0 && S_ISDIR(status.st_mode))))
        return (struct report_source){.store = bases->items[0]};
    return (struct report_source){.paths = bases->items, .path_count = bases->count};
}

static bool check_base(const struct view *view, struct error *error)
{
    struct view base = view_of_base(view);
    const char *before = base.profile->counted_event ?: "CPU time";
    const char *after = view->profile->counted_event ?: "CPU time";

    if (!base.profile->totals[view_kind(view, SIDE_MAIN)].count &&
        !base.profile->totals[view_kind(view, SIDE_OTHER)].count) {
        AUTO_FREE char *why = empty_reason_explain(&base);

        error_set(error, "the base has no samples: %s", why);
        return error_remedy(error,
                            "filters apply to it too, unless a --base-... option replaces them");
    }
    return view->off_cpu || !view->profile->samples.count || text_equal(before, after) ||
           error_set(error, "cannot compare %s with a base that measured %s", after, before);
}

static bool check_focus(const struct view *view, struct error *error)
{
    AUTO(call_tree) struct call_tree tree = call_tree_of(view, 1, 0);

    if (tree.branches.count || !tree.whole.count)
        return true;
    error_set(error, "no stack has a function that matches '%s'", view->focus);
    return error_remedy(error, "to match a part of a name, write '*part*'");
}

static bool report(struct report_settings *settings, struct report_source source,
                   const struct report_hooks *hooks, struct error *error)
{
    struct report_plan plan = {.hooks = hooks};
    bool compares = has_base(settings);

    if (!make_plan(settings, &plan, error) ||
        !base_resolve_filters(&settings->filter, &settings->base_filter, settings->bases.count,
                              error))
        return false;

    AUTO(debug_search)
    struct debug_search *search = plan.debug_search =
        debug_search_new(&settings->debug_folders, hooks->fetch_debug_file, error);
    AUTO(profile)
    struct profile *profile = search ? load(&plan, source, &settings->filter, error) : NULL;
    AUTO(profile) struct profile *base = NULL;

    if (!profile)
        return false;
    plan.view.profile = profile;
    if (compares) {
        plan.view.base = base =
            load(&plan, base_source(&settings->bases, source), &settings->base_filter, error);
        if (!base || !check_base(&plan.view, error))
            return false;
    }
    return (!plan.view.focus || check_focus(&plan.view, error)) &&
           view_show(&plan.view, plan.format, plan.output, error);
}

static bool choose_source(string_list *files, const struct report_hooks *hooks,
                          struct report_source *source, struct error *error)
{
    if (source->store && files->count) {
        error_usage(error, "cannot read both a store and %s", files->items[0]);
        return error_remedy(error,
                            "name one or the other, or first add the file with 'virtprof import'");
    }
    if (!source->store && !files->count && hooks->implied_store)
        source->store = hooks->implied_store();
    if (!files->count)
        ARRAY_PUSH(files, RECORDING_DEFAULT_PATH);
    source->paths = files->items;
    source->path_count = files->count;
    return true;
}

int report_run(struct report_settings *settings, const struct arguments *arguments,
               const char *store, const struct report_hooks *hooks)
{
    AUTO(array) string_list files = {0};
    struct report_source source = {.store = store};
    struct error error;

    if (!base_sort_operands(arguments, store, &settings->bases, &files, &error) ||
        !choose_source(&files, hooks, &source, &error) || !report(settings, source, hooks, &error))
        return command_fail(&error);
    return EXIT_DONE;
}

bool report_summarize(const char *path, struct error *error)
{
    struct report_plan plan = {0};

    if (!make_plan(&(struct report_settings){0}, &plan, error))
        return false;

    AUTO(profile)
    struct profile *profile =
        load(&plan, (struct report_source){.paths = &path, .path_count = 1}, NULL, error);

    plan.view.profile = profile;
    plan.view.is_brief = true;
    return profile && view_show(&plan.view, plan.format, NULL, error);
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
        "Shows where the time went: for each process, its hottest functions. Self is the\n"
        "time in a function itself, and total includes what it called.\n"
        "\n"
        "Several recordings are added up; without any, it reads " RECORDING_DEFAULT_PATH ".\n"
        "Filters can be repeated, and patterns are the shell's: quote them.",
    .examples = "$ report\n"
                "$ report web.vprof --pid 812 --since 14:30 --until 14:35\n"
                "$ report web-*.vprof --by function --module 'libssl*'\n"
                "$ report --callers malloc\n"
                "$ report after.vprof --base before.vprof\n"
                "$ report --by line --debug-dir ./build\n"
                "$ report --format folded | flamegraph.pl > flame.svg",
    .groups =
        (const struct option_group[]){
            {"Filters", filter_options, FIELD(filter)},
            {"View", view_options, 0},
            {"Comparison", base_options, 0},
            {"Debug files", debug_options, 0},
            {0},
        },
    .operands = OPERANDS_ANYWHERE,
    .settings_size = sizeof(struct report_settings),
    .run = run,
};
