#include "host/web/query_string.h"

#include "common/clock.h"
#include "common/parse.h"
#include "common/text.h"
#include "report/symbolize/debug_search.h"

#include <event2/http.h>
#include <string.h>
#include <strings.h>

#define FREQUENCY_LIMIT 100000
#define BASE_PREFIX "base."

static bool parameter_frequency(void *field, const char *text, struct error *error)
{
    return parse_frequency(text, FREQUENCY_LIMIT, field, error);
}

static bool parameter_flag(void *field, const char *text, struct error *error)
{
    bool is_set = !*text || text_equal(text, "1") || strcasecmp(text, "true") == 0;

    *(bool *)field = is_set;
    return is_set || text_equal(text, "0") || strcasecmp(text, "false") == 0 ||
           error_usage(error, "'%s' is neither 0 nor 1", text);
}

static bool parse_milliseconds(const char *text, int64_t *time, struct error *error)
{
    uint64_t count = 0;
    bool is_parsed = parse_number(text, 1, INT64_MAX / MILLISECOND, &count, error);

    *time = (int64_t)count * MILLISECOND;
    return is_parsed;
}

static bool parameter_time(void *field, const char *text, struct error *error)
{
    return parse_milliseconds(text, field, error);
}

static bool parameter_range(void *field, const char *text, struct error *error)
{
    struct time_range *range = field;
    AUTO_FREE char *copy = text_copy(text);
    char *end = copy;

    return (parse_milliseconds(strsep(&end, "-"), &range->since, error) &&
            parse_milliseconds(end ?: "", &range->until, error)) ||
           error_remedy(error, "write it as START-END, in milliseconds since 1970");
}

#define PARAMETER(key, parser, field)                                                    \
    {                                                                                    \
        .name = (key), .parse = (parser), .offset = offsetof(struct query_string, field) \
    }

static const struct option_spec login[] = {PARAMETER("code", option_text, code), {0}};
static const struct option_spec source[] = {PARAMETER("source", option_text, source), {0}};
static const struct option_spec latest[] = {PARAMETER("latest", option_duration, latest), {0}};
static const struct option_spec annotate[] = {
    PARAMETER("annotate", option_text, report.annotate.pattern), {0}};
static const struct option_spec no_inline[] = {
    PARAMETER("no-inline", parameter_flag, report.refuses_inlined), {0}};
static const struct option_spec guest[] = {PARAMETER("guest", option_texts, report.filter.guests),
                                           {0}};

static const struct option_spec order[] = {
    PARAMETER("pid", option_pids, report.filter.pids),
    PARAMETER("name", option_texts, report.filter.names),
    PARAMETER("tid", option_pids, tids),
    PARAMETER("unit", option_texts, report.filter.units),
    PARAMETER("container", option_texts, report.filter.containers),
    PARAMETER("pod", option_texts, report.filter.pods),
    PARAMETER("user", option_texts, report.filter.users),
    PARAMETER("cgroup", option_texts, report.filter.cgroups),
    PARAMETER("all", parameter_flag, all),
    PARAMETER("duration", option_duration, duration),
    PARAMETER("frequency", parameter_frequency, frequency),
    PARAMETER("sampler", option_text, sampler),
    PARAMETER("event", option_texts, report.filter.events),
    PARAMETER("off-cpu", parameter_flag, report.off_cpu),
    {0},
};

static const struct option_spec shown[] = {
    {.name = "range", .parse = parameter_range, .offset = offsetof(struct profile_filter, steps)},
    {.name = "ended-by",
     .parse = parameter_time,
     .offset = offsetof(struct profile_filter, ended_by)},
    {0},
};

#define GROUP(specs, field)                                                \
    {                                                                      \
        .options = (specs), .offset = offsetof(struct query_string, field) \
    }
#define FILTERS GROUP(filter_options, report.filter), GROUP(shown, report.filter)

/* After BASE_PREFIX. */
static const struct option_spec base_source[] = {PARAMETER("source", option_text, base_source),
                                                 PARAMETER("latest", option_duration, base_latest),
                                                 {0}};
static const struct option_group base_parameters[] = {{.options = base_source},
                                                      GROUP(filter_options, report.base_filter),
                                                      GROUP(shown, report.base_filter),
                                                      {0}};

const struct option_group no_parameters[] = {{0}};
const struct option_group login_parameters[] = {{.options = login}, {0}};
const struct option_group source_parameters[] = {{.options = source}, {0}};
const struct option_group guest_parameters[] = {{.options = guest}, {0}};
const struct option_group order_parameters[] = {{.options = guest}, {.options = order}, {0}};
const struct option_group profile_parameters[] = {
    {.options = source}, FILTERS, {.options = latest}, {.options = no_inline}, {0}};
const struct option_group pair_parameters[] = {
    {.options = source}, FILTERS, {.options = latest}, {0}};
const struct option_group report_parameters[] = {
    {.options = source},
    FILTERS,
    {.options = latest},
    {.options = annotate},
    {.options = view_options, .offset = offsetof(struct query_string, report)},
    {.options = base_options, .offset = offsetof(struct query_string, report)},
    {0},
};

/* NULL if the text would hold a NUL. */
static const char *decode(struct query_string *query, const char *encoded)
{
    size_t size;
    char *text = must_have(evhttp_uridecode(encoded, true, &size));

    ARRAY_PUSH(&query->texts, text);
    return strlen(text) == size ? text : NULL;
}

static bool set_parameter(const struct option_group *accepted, struct query_string *query,
                          const char *name, const char *value, given_options *given,
                          struct error *error)
{
    AUTO(buffer) struct buffer known = {0};

    for (const struct option_group *group = accepted; group->options; group++) {
        for (const struct option_spec *spec = group->options; spec->name; spec++) {
            void *field = (char *)query + group->offset + spec->offset;

            if (text_equal(spec->name, name))
                return (spec->parse == option_flag
                            ? parameter_flag(field, value, error)
                            : option_apply(spec, field, value, given, error)) ||
                       error_prefix(error, "%s", name);
            buffer_printf(&known, "%s%s", known.size ? ", " : "", spec->name);
        }
    }
    error_usage(error, "unknown parameter '%s'", name);
    return error_remedy(error, "this request takes %s", known.size ? buffer_text(&known) : "none");
}

bool query_parse(const char *text, const struct option_group *accepted, struct query_string *query,
                 struct error *error)
{
    AUTO_FREE char *copy = text_copy(text);
    AUTO(array) given_options given = {0};
    AUTO(array) given_options given_for_base = {0};
    bool takes_base = accepted == report_parameters || accepted == pair_parameters;
    char *rest = copy;

    for (size_t count = 0; rest; count++) {
        char *pair = strsep(&rest, "&");

        if (count == QUERY_PARAMETER_LIMIT)
            return error_usage(error, "there are more than %d parameters", QUERY_PARAMETER_LIMIT);
        if (!*pair)
            continue;

        const char *name = decode(query, strsep(&pair, "="));
        const char *value = decode(query, pair ?: "");

        if (!name || !value)
            return error_usage(error, "a parameter holds a NUL");
        if (takes_base && text_starts_with(name, BASE_PREFIX)) {
            query->report.has_whole_base = true;
            if (!set_parameter(base_parameters, query, name + strlen(BASE_PREFIX), value,
                               &given_for_base, error))
                return error_prefix(error, "for the base");
        } else if (!set_parameter(accepted, query, name, value, &given, error)) {
            return false;
        }
    }
    return true;
}

void query_release(struct query_string *query)
{
    profile_free(TAKE(query->profile));
    debug_search_free(TAKE(query->debug_search));
    report_options_release(&query->report);
    ARRAY_RELEASE(&query->tids);
    ARRAY_EACH (text, &query->texts)
        free(*text);
    ARRAY_RELEASE(&query->texts);
}
