/* The probe's findings for people: a label and a verdict on each row, and then the remedies. */
#include "agent/commands/probe_findings.h"
#include "common/cli/table.h"
#include "common/clock.h"
#include "common/text.h"

#include <inttypes.h>
#include <linux/capability.h>
#include <stdarg.h>
#include <string.h>

#define NARROWEST 40
#define MODULES_NAMED 6

/* With an empty label, it goes on from the row above. */
#define row(page, label, ...) page_paragraph(page, label, STYLE_PLAIN, __VA_ARGS__)

static void print_platform(const struct text_page *page, const struct probe_result *result)
{
    row(page, "Platform", "%s", result->assessment.platform);
    for (size_t at = 0; at < result->platform.finding_count; at++)
        row(page, "", "- %s", result->platform.findings[at]);
}

static const char *extra_word(bool works, bool is_advertised)
{
    return works ? "work" : is_advertised ? "are advertised, but the trial got none" : "are absent";
}

static void print_counters(const struct text_page *page, const struct probe_result *result,
                           const struct pmu_results *pmu)
{
    AUTO_FREE char *which =
        result->trials.pmu_count > 1 ? text_format("on %s, ", pmu->name) : text_copy("");

    row(page, "", "- %s%u counter%s at once", which, pmu->counters,
        pmu->counters == 1 ? " runs" : "s run");
    if (pmu->instructions.ran)
        row(page, "", "- %sa loop of %d instructions counted %" PRIu64, which,
            TRIAL_LOOP_INSTRUCTIONS, pmu->instructions.count);
    else
        row(page, "", "- %sinstructions are not counted", which);
    if (pmu_judge(result, pmu) != VPMU_WORKING)
        return;
    if (pmu->overflows.cost)
        row(page, "", "- %sa sample costs %.1f us", which,
            (double)pmu->overflows.cost / MICROSECOND);
    row(page, "", "- %sprecise events %s; branch records %s", which,
        extra_word(pmu->precise_events, result->advertised.precise_events),
        extra_word(pmu->branch_records, result->advertised.branch_records));
}

static void print_pmu(const struct text_page *page, const struct probe_result *result)
{
    static const char *const words[] = {
        [VPMU_WORKING] = "working", [VPMU_COUNTING_ONLY] = "counting only",
        [VPMU_BROKEN] = "broken",   [VPMU_ABSENT] = "none",
        [VPMU_DENIED] = "denied",   [VPMU_UNTESTED] = "untested",
    };
    const struct trial_series *trials = &result->trials;

    row(page, result->platform.hypervisor == HYPERVISOR_NONE ? "PMU" : "vPMU", "%s: %s",
        words[result->vpmu], result->vpmu_facts);
    for (size_t at = 0; at < trials->pmu_count; at++) {
        if (pmu_judge(result, &trials->pmus[at]) <= VPMU_COUNTING_ONLY)
            print_counters(page, result, &trials->pmus[at]);
    }
}

/* Adds an item to a list that is parted by commas. */
PRINTF_LIKE(2, 3) static void list(struct buffer *items, const char *format, ...)
{
    char item[256];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(item, sizeof(item), format, arguments);
    va_end(arguments);
    buffer_printf(items, "%s%s", items->size ? ", " : "", item);
}

static void print_settings(const struct text_page *page, const char *label,
                           const struct probe_result *result)
{
    AUTO(buffer) struct buffer items = {0};

    TABLE_EACH (file, access_settings) {
        int64_t value = facts_number(&result->facts, *file);

        if (value != FACTS_UNKNOWN)
            list(&items, "%s=%" PRId64, text_basename(facts_path(*file)), value);
    }
    if (items.size)
        row(page, label, "%s%s", *label ? "" : "- ", buffer_text(&items));
}

static void print_capabilities(const struct text_page *page, const struct access *access)
{
    AUTO(buffer) struct buffer held = {0};

    TABLE_EACH (capability, access_capabilities) {
        if (has_bit(access->capabilities, capability->number))
            list(&held, "%s", capability->name);
    }
    if (!held.size)
        row(page, "", "- no capabilities that bear on profiling");
    else
        row(page, "", "- %s%s", buffer_text(&held),
            access->in_user_namespace ? ", but only inside a user namespace" : "");
}

static void print_seccomp(const struct text_page *page, const struct access *access)
{
    AUTO(buffer) struct buffer refused = {0};

    if (access->perf_seccomp != SECCOMP_ALLOWS)
        list(&refused, "perf_event_open");
    if (access->ptrace_seccomp != SECCOMP_ALLOWS)
        list(&refused, "ptrace");
    if (refused.size)
        row(page, "", "- a seccomp filter refuses %s", buffer_text(&refused));
    else if (access->has_seccomp)
        row(page, "", "- a seccomp filter lets perf_event_open and ptrace through");
}

static void print_events_access(const struct text_page *page, const struct probe_result *result)
{
    const struct trial_series *trials = &result->trials;
    const struct access *access = &result->access;

    row(page, "", "- %s",
        !trials->per_cpu_events ? "events per thread only, which slows context switches"
        : trials->bpf           ? "one event per CPU, filtered by BPF"
                                : "one event per CPU, unfiltered, because BPF is refused");
    if (!access_has(access, CAP_IPC_LOCK) && access->lock_limit != UINT64_MAX &&
        facts_number(&result->facts, FILE_PARANOID) >= 0)
        row(page, "",
            "- locked memory for buffers: perf_event_mlock_kb for each CPU, and %" PRIu64
            " KiB more (ulimit -l)",
            access->lock_limit / KIB);
}

static void print_access(const struct text_page *page, const struct probe_result *result)
{
    const struct trial_series *trials = &result->trials;
    bool has_perf = result->assessment.samplers[SAMPLER_TIMER].works;

    row(page, "Access", "%s; %s", result->access.user.name,
        !has_perf                   ? "perf events refused"
        : !trials->kernel_stacks    ? "user stacks only"
        : trials->kernel_symbolizer ? "kernel stacks allowed"
                                    : "kernel stacks allowed, but not their names");
    print_settings(page, "", result);
    print_capabilities(page, &result->access);
    print_seccomp(page, &result->access);
    if (has_perf)
        print_events_access(page, result);
}

static void print_sampler(const struct text_page *page, const struct probe_result *result)
{
    const struct assessment *machine = &result->assessment;

    row(page, "Sampler", "%s, because %s", sampler_name(machine->sampler), machine->reason);
    if (machine->sampler == SAMPLER_NONE && machine->samplers[SAMPLER_PTRACE].works)
        row(page, "", "- --sampler ptrace works, but is never chosen for you: " PTRACE_CAVEAT);
    if (!result->trials.were_run)
        return;
    for (enum sampler_kind kind = machine->sampler + 1; kind < SAMPLER_NONE; kind++) {
        if (machine->samplers[kind].works)
            row(page, "", "- %s works too%s", sampler_name(kind),
                kind == SAMPLER_PTRACE ? ", if you ask for it" : "");
        else
            row(page, "", "- %s does not work: %s", sampler_name(kind),
                machine->samplers[kind].blocker.message);
    }
}

static void print_events(const struct text_page *page, const event_list *events)
{
    const char *label = "Events";

    if (!events->count)
        row(page, label, "none");
    ARRAY_EACH (event, events) {
        row(page, label, "%-26s %s", event->name, event->is_hardware ? "hardware" : "software");
        label = "";
    }
}

static void print_blocker(const struct text_page *page, const struct error *blocker)
{
    AUTO_FREE char *lines = text_copy(blocker->remedy);

    row(page, "Process", "%s", blocker->message);
    for (char *rest = lines, *line; (line = strsep(&rest, "\n")) && *line;)
        fprintf(page->out, "%*s%s\n", PARAGRAPH_INDENT + 2, "", line);
}

static bool is_stripped(const struct module_symbol_check *module)
{
    return module->symbols == SYMBOLS_DYNAMIC;
}

static bool is_nameless(const struct module_symbol_check *module)
{
    return module->symbols == SYMBOLS_NONE && !module->is_jit;
}

static bool lacks_rules(const struct module_symbol_check *module)
{
    return !module->has_unwind_table && !module->is_jit;
}

static bool has_all_names(const struct module_symbol_check *module)
{
    return module->symbols == SYMBOLS_FULL;
}

static void print_modules(const struct text_page *page, const struct symbol_check *check,
                          const char *what,
                          bool (*belongs)(const struct module_symbol_check *module))
{
    AUTO(buffer) struct buffer names = {0};
    size_t count = 0;

    ARRAY_EACH (module, &check->modules) {
        if (belongs(module) && ++count <= MODULES_NAMED)
            list(&names, "%s", text_basename(module->path));
    }
    if (count > MODULES_NAMED)
        buffer_printf(&names, " and %zu more", count - MODULES_NAMED);
    if (count)
        row(page, "", "- %s: %s", what, buffer_text(&names));
}

static void print_symbol_check(const struct text_page *page, const struct symbol_check *check)
{
    bool is_jit_named = false;

    ARRAY_EACH (runtime, &check->runtimes) {
        row(page, "", "- %s%s%s: %s", runtime->name, *runtime->version ? " " : "", runtime->version,
            runtime->verdict);
        is_jit_named |= runtime->has_names && runtime->generates_code;
    }
    print_modules(page, check, check->runtimes.count ? "all native names" : "all names",
                  has_all_names);
    print_modules(page, check, "only exported names, until debug symbols are installed",
                  is_stripped);
    print_modules(page, check, "no names, as the file is stripped or unreadable", is_nameless);
    print_modules(page, check, "no unwind table, so stacks may end early", lacks_rules);
    ARRAY_EACH (module, &check->modules) {
        if (module->is_jit && module->symbols == SYMBOLS_NONE && !is_jit_named)
            row(page, "",
                "- no names for code made at run time, until it writes a perf map: node "
                "--perf-basic-prof, jcmd PID Compiler.perfmap, DOTNET_PerfMapEnabled=1");
    }
}

static void print_process(const struct text_page *page, const struct findings *findings,
                          const struct process_findings *process)
{
    const struct attach_check *check = &process->check;

    if (!attach_check_has_sampler(check)) {
        print_blocker(page, findings_blocker(findings, check));
        return;
    }
    if (check->sampler == SAMPLER_NONE)
        row(page, "Process", "%d (%s) can be profiled, but only with --sampler ptrace",
            check->subject.pid, check->subject.name);
    else
        row(page, "Process", "%d (%s) can be profiled, by the %s sampler", check->subject.pid,
            check->subject.name, sampler_name(check->sampler));
    print_symbol_check(page, &process->symbols);
}

static void print_remedy(const struct text_page *page, const char *remedy)
{
    AUTO_FREE char *lines = text_copy(remedy);

    fputc('\n', page->out);
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        if (*line == ' ')
            fprintf(page->out, "%s\n", line);
        else
            page_paragraph(page, NULL, STYLE_PLAIN, "%s", line);
    }
}

void findings_print_text(const struct findings *findings, size_t width, FILE *out)
{
    const struct probe_result *result = &findings->result;
    struct text_page page = {.out = out, .width = MAX(width, NARROWEST)};

    print_platform(&page, result);
    print_pmu(&page, result);
    if (result->trials.were_run)
        print_access(&page, result);
    else
        print_settings(&page, "Access", result);
    print_sampler(&page, result);
    if (findings->has_events)
        print_events(&page, &findings->events);
    ARRAY_EACH (process, &findings->processes)
        print_process(&page, findings, process);
    for (size_t at = 0; at < findings->remedies.count; at++)
        print_remedy(&page, findings->remedies.items[at]);
}
