#include "agent/commands/perf_options.h"

#include "common/buffer.h"
#include "common/text.h"

#include <string.h>

static bool option_call_graph(UNUSED void *field, const char *text, struct error *error)
{
    AUTO_FREE char *mode = duplicate(text, strcspn(text, ","));

    if (text_equal(mode, "fp") || text_equal(mode, "dwarf"))
        return true;
    error_usage(error, "'%s' is neither fp nor dwarf", text);
    return error_remedy(error, "leave the option out: whole stacks are recorded anyway");
}

const struct option_spec call_graph_options[] = {
    {"stacks", 'g', NULL, option_ignored, 0, "changes nothing: whole stacks are always recorded",
     NULL},
    {"call-graph", 0, "MODE", option_call_graph, 0,
     "fp or dwarf; changes nothing: each frame is unwound by the best means that it has", NULL},
    {0},
};

/* perf's `pid` is a thread's. Any order is by overhead. */
static const struct {
    const char *in_perf, *here;
} sort_keys[] = {
    {"comm", "name"},     {"dso", "module"},  {"sym", "function"}, {"symbol", "function"},
    {"srcline", "line"},  {"pid", "thread"},  {"tid", "thread"},   {"tgid", "process"},
    {"cgroup", "cgroup"}, {"overhead", NULL},
};

static bool add_sort_key(struct buffer *keys, const char *word, struct error *error)
{
    AUTO(buffer) struct buffer known = {0};

    TABLE_EACH (key, sort_keys) {
        if (text_equal(key->in_perf, word)) {
            if (key->here)
                buffer_printf(keys, "%s%s", keys->size ? "," : "", key->here);
            return true;
        }
        buffer_printf(&known, "%s%s", known.size ? ", " : "", key->in_perf);
    }
    error_usage(error, "'%s' is none of %s", word, buffer_text(&known));
    return error_remedy(error, "--by has virtprof's own keys; see 'virtprof report --help'");
}

static bool option_sort(void *field, const char *text, struct error *error)
{
    AUTO_FREE char *copy = text_copy(text);
    AUTO(buffer) struct buffer keys = {0};
    char **sort = field;

    for (char *rest = copy, *word; (word = strsep(&rest, ", "));)
        if (*word && !add_sort_key(&keys, word, error))
            return false;
    free(*sort);
    *sort = keys.size ? text_copy(buffer_text(&keys)) : NULL;
    return true;
}

const struct option_spec perf_report_options[] = {
    {"input", 'i', "FILE", option_texts, offsetof(struct perf_report_settings, inputs),
     "the same as naming the FILE", NULL},
    {"sort", 's', "KEY[,KEY]", option_sort, offsetof(struct perf_report_settings, sort),
     "--by, in perf's words: comm, dso, sym, srcline, pid, tid or tgid", NULL},
    {"stdio", 0, NULL, option_ignored, 0, "changes nothing: a report is always text", NULL},
    {"no-children", 0, NULL, option_ignored, 0, "changes nothing: rows are ranked by self time",
     NULL},
    {0},
};

bool perf_report_apply(const struct perf_report_settings *settings, string_list *files,
                       const char **by, struct error *error)
{
    if (settings->sort && *by)
        return error_usage(error, "--sort cannot be combined with --by");
    *by = *by ?: settings->sort;
    ARRAY_EACH (input, &settings->inputs)
        ARRAY_PUSH(files, *input);
    return true;
}

#define EVERY_CPU "targets are followed on every CPU; to keep a command to some, use taskset"
#define NO_FILTER "tracepoints' fields are not read, so there is no filter on them"

const struct usage_hint perf_record_hints[] = {
    {"--all-cpus", "perf's --all-cpus is -a"},
    {"--freq", "perf's --freq is -F"},
    {"--count", "perf's --count is -c"},
    {"--uid", "perf's --uid is -u"},
    {"-G", "perf's -G is --cgroup PATH"},
    {"-C --cpu", EVERY_CPU},
    {"--realtime", "leave it out: the agent raises its own priority"},
    {"-i --no-inherit", "threads and children come along; -t TID takes a thread without them"},
    {"-m --mmap-pages", "leave it out: the ring buffers are sized for the rate"},
    {"-z --compression-level", "leave it out: recordings are always compressed"},
    {"-s --stat -T --timestamp -P --sample-cpu",
     "leave it out: each sample has its thread, time, CPU and weight"},
    {"-k --clockid -N --no-buildid-cache -B --no-buildid",
     "leave it out: names are found while recording, with no injection and no cache"},
    {"--all-user", "put :u after the event, as in -e cpu-clock:u"},
    {"--all-kernel", "put :k after the event, as in -e cpu-clock:k"},
    {"--switch-events", "--off-cpu records the waits, and -e sched:sched_switch the switches"},
    {"--filter", NO_FILTER},
    {"-b --branch-any -j --branch-filter", "branch records are not supported"},
    {0},
};

const struct usage_hint perf_stat_hints[] = {
    {"-d --detailed", "here -d is a duration; perf's -d is -e "
                      "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses"},
    {"--all-cpus", "perf's --all-cpus is -a"},
    {"--interval-print", "perf's --interval-print 100 is -I 100ms"},
    {"--timeout", "perf's --timeout 100 is -d 100ms"},
    {"-j --json-output", "--json prints JSON, with keys of its own"},
    {"-G", "perf's -G is --cgroup PATH"},
    {"-C --cpu -A --no-aggr --per-core --per-socket", EVERY_CPU},
    {"--per-thread", "each process gets a line; -t TID counts one thread"},
    {"-i --no-inherit", "threads and children come along; -t TID takes a thread without them"},
    {"--filter", NO_FILTER},
    {0},
};

const struct usage_hint perf_report_hints[] = {
    {"-g --call-graph -G", "--tree shows the call graph, --callers FUNCTION a part of it, and "
                           "--format folded every stack"},
    {"--children", "the Total column is perf's Children; --tree ranks by it"},
    {"-n --show-nr-samples",
     "here -n is the number of rows; for perf's -n, --format csv has each row's samples"},
    {"-c --comms", "perf's --comms is --name PATTERN"},
    {"-d --dsos", "perf's --dsos is --module PATTERN"},
    {"-S --symbols", "--function PATTERN keeps the samples with that function on the stack"},
    {"--tid", "perf's --tid is --thread TID"},
    {"--time", "perf's --time is --since WHEN and --until WHEN"},
    {"--percent-limit", "--limit ROWS cuts the table"},
    {"--tui --gtk", "'virtprof serve FILE' shows it in a browser"},
    {"-f --force --header -k --vmlinux --kallsyms", "leave it out: it is not needed"},
    {0},
};
