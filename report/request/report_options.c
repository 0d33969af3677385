#include "report/request/report_options.h"

#include "common/cli/label_option.h"
#include "common/parse.h"
#include "common/text.h"
#include "report/analysis/basis.h"

#include <math.h>
#include <strings.h>

#define FIELD(name) offsetof(struct report_options, name)

static bool option_limit(void *field, const char *text, struct error *error)
{
    *(uint64_t *)field = ALL_ROWS;
    return text_equal(text, "all") || parse_number(text, 1, UINT32_MAX, field, error) ||
           error_remedy(error, "for every row: --limit all");
}

const struct option_spec view_options[] = {
    {"by", 0, "KEY[,KEY]", option_text, FIELD(by),
     "function, line, module, process, thread, name, service, unit, container, pod, user, cgroup, "
     "role, domain, vcpu, guest, host or label:K; for waits, lock, waiter or waker; for exits, "
     "reason, operand, guest_process or guest_service",
     NULL},
    {"tree", 0, NULL, option_flag, FIELD(tree), "show the call tree", NULL},
    {"callers", 0, "FUNCTION", option_text, FIELD(callers), "show what called it", NULL},
    {"callees", 0, "FUNCTION", option_text, FIELD(callees), "show what it called", NULL},
    {"off-cpu", 0, NULL, option_flag, FIELD(off_cpu), "show where threads waited", NULL},
    {"wall", 0, NULL, option_flag, FIELD(wall), "show running and waiting together", NULL},
    {"inline", 0, NULL, option_flag, FIELD(wants_inlined),
     "fetch DWARF for inlined functions; compare them", NULL},
    {"no-inline", 0, NULL, option_flag, FIELD(refuses_inlined),
     "count inlined functions as their callers", NULL},
    {"limit", 'n', "ROWS", option_limit, FIELD(row_limit), "rows in each table, or 'all'", NULL},
    {"format", 0, "FORMAT", option_text, FIELD(format),
     "text, json, csv, folded, pprof, otlp, perf-script, svg, html or vprof", NULL},
    {0},
};

static bool option_base(void *field, const char *text, struct error *error)
{
    struct report_options *options = field;

    if (!text_equal(text, "previous"))
        return option_texts(&options->bases, text, error);
    return options->has_previous_base = true;
}

static bool option_basis(void *field, const char *text, struct error *error)
{
    TABLE_EACH (name, basis_kind_names) {
        *(enum basis_kind *)field = name - basis_kind_names;
        if (strcasecmp(*name, text) == 0)
            return true;
    }
    return error_usage(error, "'%s' is none of auto, time, cores and shares", text);
}

/* Unlike a share of a core, it may be 0, or over 100. */
static bool option_growth_limit(void *field, const char *text, struct error *error)
{
    struct growth_limit *limit = field;
    char *end;

    *limit = (struct growth_limit){true, strtod(text, &end)};
    if (end != text && isfinite(limit->percent) && limit->percent >= 0 &&
        (!*end || text_equal(end, "%") || text_equal(end, " %")))
        return true;
    error_usage(error, "'%s' is not a percentage", text);
    return error_remedy(error, "write it like 10, 2.5 or 10%%");
}

const struct option_spec base_options[] = {
    {"base", 0, "SOURCE", option_base, 0,
     "show the changes since these recordings, this store, or the 'previous' range of the same "
     "length",
     option_repeats},
    {"base-guest", 0, "PATTERN[,...]", option_texts, FIELD(base_filter.guests),
     "--guest, for the base", NULL},
    {"base-label", 0, "KEY=PATTERN", option_labels, FIELD(base_filter.labels),
     "--label, for the base; no guest is then on both sides", NULL},
    {"base-pid", 0, "PID[,PID...]", option_pids, FIELD(base_filter.pids), "--pid, for the base",
     option_looks_like_pids},
    {"base-since", 0, "WHEN", option_text, FIELD(base_filter.since_text), "--since, for the base",
     NULL},
    {"base-until", 0, "WHEN", option_text, FIELD(base_filter.until_text), "--until, for the base",
     NULL},
    {"compare", 0, "WHAT", option_basis, FIELD(basis),
     "time (for each run; the default for commands), cores (in use; the default otherwise) or "
     "shares",
     NULL},
    {"fail-above", 0, "PERCENT", option_growth_limit, FIELD(fail_above),
     "exit with 3 if the total or a function grew by more than this, beyond noise", NULL},
    {0},
};

bool report_options_compare(const struct report_options *options)
{
    const struct profile_filter *base = &options->base_filter;

    return options->bases.count || options->has_whole_base || options->has_previous_base ||
           base->guests.count || base->labels.count || base->pids.count || base->since_text ||
           base->until_text;
}

void report_options_release(struct report_options *options)
{
    filter_release(&options->filter);
    filter_release(&options->base_filter);
    ARRAY_RELEASE(&options->bases);
}
