#include "report/request/report.h"

#include "common/cli/number_format.h"
#include "common/clock.h"
#include "common/text.h"
#include "report/analysis/basis.h"
#include "report/analysis/call_tree.h"
#include "report/analysis/empty_reason.h"
#include "report/analysis/function_match.h"
#include "report/analysis/wait_labels.h"

#include <errno.h>
#include <string.h>

#define HARMLESS_LOST_SHARE 0.01

static bool check_format(const struct report_options *options, const struct format *format,
                         struct error *error)
{
    const struct {
        const char *name;
        bool is_given, fits_format;
    } asked[] = {
        {"--tree", options->tree, format->has_rows},
        {"--callers", options->callers != NULL, format->has_rows},
        {"--callees", options->callees != NULL, format->has_rows},
        {"--annotate", options->annotate.pattern != NULL, format->has_rows},
        {"--by", options->by != NULL, format->has_rows},
        {"--limit", options->row_limit != 0, format->has_rows},
        {"--base", report_options_compare(options), format->compares},
        {"--compare", options->basis != BASIS_AUTO, format->compares},
        {"--fail-above", options->fail_above.is_given, format->has_rows},
    };

    TABLE_EACH (option, asked)
        if (option->is_given && !option->fits_format)
            return error_usage(error, "%s does not apply to --format %s", option->name,
                               format->name);
    return true;
}

/* Refuses options that ask for different things. */
static bool check_combination(const struct report_options *options, const struct key *key,
                              struct error *error)
{
    const char *focus = options->callers ? "--callers" : "--callees";
    bool has_focus = options->callers || options->callees;
    const struct {
        bool applies;
        const char *one, *other;
    } conflicts[] = {
        {options->tree && has_focus, focus, "--tree"},
        {options->callers && options->callees, "--callees", "--callers"},
        {options->annotate.pattern && (options->by || options->tree || has_focus), "--annotate",
         options->by     ? "--by"
         : options->tree ? "--tree"
                         : focus},
        {options->annotate.pattern && report_options_compare(options), "--annotate",
         "a comparison"},
        {options->by && has_focus, "--by", focus},
        {options->by && options->tree && key->fields & CODE_FIELDS, "--by function, line or module",
         "--tree"},
        {options->filter.wants_exits &&
             (options->wall || options->off_cpu || key->fields & FIELD_WAIT),
         "--exits", "a view of waits"},
        {options->wall && options->off_cpu, "--wall", "--off-cpu"},
        {options->wall && key->fields & FIELD_WAIT, "--wall", "--by lock, waiter or waker"},
        {options->fail_above.is_given && options->basis == BASIS_SHARES, "--fail-above",
         "--compare shares"},
    };

    TABLE_EACH (conflict, conflicts)
        if (conflict->applies)
            return error_usage(error, "%s cannot be combined with %s", conflict->one,
                               conflict->other);
    if (!options->annotate.pattern &&
        (options->annotate.wants_instructions || options->annotate.source_folders.count))
        return error_usage(error, "%s needs --annotate FUNCTION",
                           options->annotate.wants_instructions ? "--asm" : "--source-dir");
    if (report_options_compare(options) || (!options->fail_above.is_given && !options->basis))
        return true;
    error_usage(error, "%s needs something to compare with",
                options->basis ? "--compare" : "--fail-above");
    return error_remedy(error, "give --base, or one of the --base-... options");
}

static enum shape shape_of(const struct report_options *options)
{
    if (options->callers || options->callees)
        return options->callers ? SHAPE_CALLERS : SHAPE_CALLEES;
    return options->tree ? SHAPE_TREE : SHAPE_TABLE;
}

static enum view_time time_of(const struct report_options *options, const struct key *key)
{
    if (key->fields & FIELD_WAIT)
        return VIEW_BLOCKED;
    return options->wall ? VIEW_WALL : options->off_cpu ? VIEW_OFF_CPU : VIEW_ON_CPU;
}

static enum detail detail_of(const struct report *report)
{
    bool needs_lines = report->view.key.fields & FIELD_LINE || report->format->detail ||
                       report->options->annotate.pattern;

    if (report->options->refuses_inlined)
        return needs_lines ? DETAIL_LINES : DETAIL_NAMES;
    return needs_lines || report->options->wants_inlined ? DETAIL_INLINED : DETAIL_NAMES;
}

bool report_plan(struct report *report, struct report_options *options, struct error *error)
{
    struct view *view = &report->view;

    report->options = options;
    report->now = clock_wall();
    report->format = format_find(options->format, error);
    if (!report->format || !check_format(options, report->format, error))
        return false;
    *view = (struct view){
        .shape = shape_of(options),
        .focus = options->callers ?: options->callees,
        .row_limit = options->row_limit,
        .basis = options->basis,
        .has_limit = options->fail_above.is_given,
        .limit = options->fail_above.percent / 100,
        .width = SIZE_MAX,
    };

    /* PIDs differ from one run to the next, so a comparison is not made process by process. */
    bool merges = view->focus ||
                  (report_options_compare(options) && report->format->has_rows && !options->tree);

    const char *usual = merges ? "function" : NULL;

    if (!key_parse(options->by ?: usual, &view->key, error) ||
        !filter_resolve(&options->filter, report->now, error))
        return false;
    options->filter.wants_exits |= key_has_source(&view->key, FROM_EXIT);
    if (options->filter.wants_exits && view->key.is_default && view->shape == SHAPE_TABLE)
        view->key = key_of_exits();
    if (!check_combination(options, &view->key, error))
        return false;
    view->time = time_of(options, &view->key);
    report->time_step = report->format->time_step;
    report->detail = detail_of(report);
    return true;
}

static bool check_time(const struct view *view, const struct profile *profile, struct error *error)
{
    if (view->time == VIEW_WALL && profile->counted_event) {
        error_set(error, "cannot show wall time: the samples count %s, not CPU time",
                  profile->counted_event);
        error_remedy(error, "record without -e");
    } else if (profile->filter->wants_exits && profile->offered_end &&
               !profile->was_offered_exits && !profile->filter->since && !profile->filter->until) {
        error_set(error, "cannot show VM exits: none were recorded");
        error_remedy(error, "on the host, record them with: virtprof record --domain NAME --exits");
    } else if (view->time != VIEW_ON_CPU && profile->coverage.count &&
               !profile->was_offered_waits) {
        error_set(error, "cannot show %s time: no waits were recorded",
                  view->time == VIEW_WALL ? "wall" : "off-CPU");
        error_remedy(error, "record them with: virtprof record --off-cpu");
    } else {
        return true;
    }
    error->code = ENODATA;
    return false;
}

static void keep_for_format(struct profile *profile, const struct format *format, bool compares)
{
    profile->keeps_labels |= format->needs_labels;
    profile->keeps_batches = format->needs_batches;
    profile->keeps_all = format->needs_all;
    profile->keeps_attributes |= format->needs_all;
    profile->keeps_source_places |= format->needs_all;
    profile->keeps_runs |=
        format->needs_all || format->write == write_html || (compares && format->compares);
}

static struct profile *load(const struct report *report, struct report_source source,
                            const struct profile_filter *filter, struct error *error)
{
    AUTO(profile) struct profile *profile = profile_new(filter, report->time_step);
    const struct view *view = &report->view;
    bool has_rows = report->format->has_rows, is_by_wait = view->key.fields & FIELD_WAIT;
    bool compares = report_options_compare(report->options);

    /* Pooling splits sums, and the noise of a comparison of waits depends on their sizes. */
    profile->pools_stacks = key_allows_pooling(&view->key) && view->shape != SHAPE_TREE &&
                            !report->options->annotate.pattern && !filter->wants_exits &&
                            !(view->time != VIEW_ON_CPU && compares);
    profile->pools_threads = has_rows && !(view->key.fields & (FIELD_THREAD | FIELD_WAIT)) &&
                             view->time == VIEW_ON_CPU && !filter->wants_exits;
    profile->keeps_labels =
        has_rows && (view->key.is_default || key_has_source(&view->key, FROM_PROCESS) ||
                     key_has_source(&view->key, FROM_SERVICE));
    profile->keeps_labels |= filter->wants_exits;
    profile->keeps_attributes =
        is_by_wait || filter->wants_exits || key_has_source(&view->key, FROM_GUEST);
    profile->keeps_runs = has_rows && compares;
    profile->keeps_source_places = is_by_wait;
    keep_for_format(profile, report->format, compares);
    profile->debug_search = report->debug_search;
    profile->detail = report->detail;
    /* Only one side's build may have DWARF at hand, and then every function would seem changed. */
    profile->adds_inlined = !report->options->refuses_inlined && !compares && !is_by_wait;
    if (!source.read(source.context, profile, error))
        return NULL;
    profile_finish(profile);
    if (!check_time(view, profile, error))
        return NULL;
    if (is_by_wait)
        wait_labels_add(profile);
    if (report->format->has_header && source.can_be_read_again)
        findings_attribute(profile, source.read, source.context);
    return TAKE(profile);
}

static bool has_samples(const struct view *view)
{
    for (unsigned side = 0; side < view_side_count(view); side++)
        if (view->profile->totals[view_kind(view, side)].count)
            return true;
    return false;
}

/* Losses are not kept by process or event, so this is of all that were sampled with these. */
static double lost_share(const struct profile *profile)
{
    double lost = 0, kept = 0;

    TABLE_EACH (count, profile->losses)
        lost += (double)*count;
    TABLE_EACH (total, profile->totals)
        kept += (double)total->count;
    for (enum rejection step = REJECTED_EVENT; step < REJECTIONS; step++)
        kept += (double)profile->rejected[step];
    return lost / MAX(lost + kept, 1);
}

/* What a side lost makes it look faster, but leaves its shares much as they are. */
static bool losses_could_decide(const struct view *view, const struct profile *side)
{
    return view->has_limit && view->basis != BASIS_SHARES &&
           lost_share(side) > MAX(view->limit / 2, HARMLESS_LOST_SHARE);
}

static bool check_sides(const struct view *view, struct error *error)
{
    struct view base = view_of_base(view);
    const char *before = base.profile->counted_event ?: "CPU time";
    const char *after = view->profile->counted_event ?: "CPU time";

    /* A check that passed because nothing was measured would be no check. */
    if (!has_samples(&base) || (view->has_limit && !has_samples(view))) {
        bool is_base = !has_samples(&base);
        AUTO_FREE char *why = empty_reason_explain(is_base ? &base : view);

        error_set(error, "the %s has no samples: %s", is_base ? "base" : "current side", why);
        if (is_base)
            error_remedy(error,
                         "filters apply to it too, unless a --base-... option replaces them");
    } else if (!view_is_off_cpu(view) && view->profile->samples.count &&
               !text_equal(before, after) &&
               !(profile_measures_cpu(base.profile) && profile_measures_cpu(view->profile))) {
        error_set(error, "cannot compare %s with a base that measured %s", after, before);
    } else if (basis_units_differ(view) &&
               (view->basis ? view->basis != BASIS_SHARES : view->has_limit)) {
        error_set(error, "only shares of %s can be compared with a base that measured %s", after,
                  before);
        error_remedy(error, "leave out --compare and --fail-above, or record both in the same way");
    } else if (basis_lacks_duration(view) &&
               (view->basis ? view->basis == BASIS_CORES : view->has_limit)) {
        error_set(error, "cannot compare rates: a profile does not say how long it lasted");
        error_remedy(error, "if each file is one run of the same work, give --compare time");
    } else if (view->has_limit && basis_is_ambiguous(view)) {
        error_set(error, "some runs are of a whole command, and others failed, were cut short or "
                         "are spans of time");
        error_remedy(
            error,
            "record those again, or say what to compare: --compare time, or --compare cores");
    } else if (losses_could_decide(view, base.profile) ||
               losses_could_decide(view, view->profile)) {
        bool is_base = losses_could_decide(view, base.profile);

        error_set(error, "the %s lost %s of its samples, too many to judge a growth of %g%%",
                  is_base ? "base" : "current side",
                  format_share(lost_share(is_base ? base.profile : view->profile)).text,
                  100 * view->limit);
        error_remedy(error, "record it again, with a lower -F; its own report gives the cause");
    } else {
        return true;
    }
    error->code = ENODATA;
    return false;
}

static bool check_focus(const struct view *view, struct error *error)
{
    AUTO(call_tree) struct call_tree tree = call_tree_of(view, 1, 0, 1);

    if (tree.branches.count || !tree.whole.count)
        return true;
    error_set(error, "no stack has a function that matches '%s'", view->focus);
    error->code = ENODATA;
    return error_remedy(error, "to match a part of a name, write '*part*'");
}

static bool load_base(struct report *report, struct report_source source, struct error *error)
{
    struct view *view = &report->view;

    if (report->options->has_previous_base)
        base_filter_precede(&report->base_filter, view->profile);
    view->base = load(report, source, &report->base_filter.filter, error);
    if (!view->base || !check_sides(view, error))
        return false;
    function_match(view->base, view->profile);
    return true;
}

static bool find_origin(const struct profile_filter *filter, struct report_source source,
                        int64_t *origin, struct error *error)
{
    /* It wants no sample, so reading costs little. */
    struct profile_filter guests = {.guests = filter->guests, .labels = filter->labels, .until = 1};
    AUTO(profile) struct profile *profile = profile_new(&guests, TIME_STEP_NONE);

    if (!source.read(source.context, profile, error))
        return false;
    *origin = MAX(profile->offered_start, 1);
    if (!profile->has_batch_times)
        return true;
    error_usage(error,
                "a time with a + counts from the start of a recording, and a store has none");
    return error_remedy(error, "write it like 10m (ago), 14:30 or 2025-03-01T14:30Z");
}

bool report_place_range(struct profile_filter *filter, struct report_source source, int64_t now,
                        struct error *error)
{
    return !filter_is_relative(filter) || (find_origin(filter, source, &filter->origin, error) &&
                                           filter_resolve(filter, now, error));
}

static bool choose_base(struct report *report, struct report_source base, struct error *error)
{
    struct profile_filter *own = &report->options->base_filter;

    return (!(filter_is_relative(own) || filter_is_relative(&report->options->filter)) ||
            find_origin(own, base, &own->origin, error)) &&
           base_filter_make(&report->base_filter, report->options, report->now, error);
}

bool report_load(struct report *report, struct report_source source, struct report_source base,
                 struct error *error)
{
    bool compares = report_options_compare(report->options);

    if (!report_place_range(&report->options->filter, source, report->now, error) ||
        (compares && !choose_base(report, base, error)))
        return false;
    report->view.profile = load(report, source, &report->options->filter, error);
    if (report->view.profile && report->options->annotate.pattern)
        return (report->view.annotation =
                    annotation_new(&report->view, &report->options->annotate, error));
    return report->view.profile && (!compares || load_base(report, base, error)) &&
           (!report->view.focus || check_focus(&report->view, error));
}

void report_release(struct report *report)
{
    annotation_free(TAKE(report->view.annotation));
    profile_free(TAKE(report->view.profile));
    profile_free(TAKE(report->view.base));
    debug_search_free(TAKE(report->debug_search));
    base_filter_release(&report->base_filter);
}
