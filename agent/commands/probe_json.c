/* The probe's findings for scripts. What is unknown, or was not tried, is null. */
#include "agent/commands/probe_findings.h"
#include "common/text.h"

#include <jansson.h>

/* It is safe to print already, but may have been cut inside a character. */
static json_t *text_json(const char *text)
{
    if (!text || !*text)
        return json_null();

    AUTO_FREE char *printable = text_printable(text);

    return json_string(text) ?: json_string(printable);
}

static json_t *number_json(bool is_known, json_int_t number)
{
    return is_known ? json_integer(number) : json_null();
}

static json_t *flag_json(bool is_known, bool flag)
{
    return is_known ? json_boolean(flag) : json_null();
}

static json_t *platform_json(const struct probe_result *result)
{
    const struct platform *platform = &result->platform;
    json_t *facts = json_array();

    for (size_t at = 0; at < platform->finding_count; at++)
        json_array_append_new(facts, text_json(platform->findings[at]));
    /* clang-format off */
    return json_pack(
        "{so ss ss? so ss? so ss? ss so so so}",
        "platform", text_json(result->assessment.platform),
        "hypervisor", hypervisor_key(platform->hypervisor),
        "poses_as", platform->poses_as ? hypervisor_key(platform->poses_as) : NULL,
        "guest", flag_json(platform->hypervisor != HYPERVISOR_UNKNOWN, platform_is_guest(platform)),
        "cloud", cloud_key(platform->cloud),
        "instance_type", text_json(platform->instance_type),
        "container", container_key(platform),
        "cpu_vendor", cpu_vendor_key(platform->vendor),
        "cpus", number_json(platform->cpus, platform->cpus),
        "kernel", text_json(platform->release),
        "evidence", facts);
    /* clang-format on */
}

static json_t *pmu_json(const struct probe_result *result, const struct pmu_results *pmu)
{
    uint64_t rate = plausible_cycle_rate(&pmu->cycles);

    /* clang-format off */
    return json_pack(
        "{so ss si so so so sb sb}",
        "name", text_json(pmu->name),
        "state", vpmu_key(pmu_judge(result, pmu)),
        "counters", pmu->counters,
        "cycles_per_second", number_json(rate, (json_int_t)rate),
        "instructions_counted", number_json(pmu->instructions.ran, (json_int_t)pmu->instructions.count),
        "sample_cost_ns", number_json(pmu->overflows.cost, pmu->overflows.cost),
        "precise_events", pmu->precise_events,
        "branch_records", pmu->branch_records);
    /* clang-format on */
}

static json_t *pmus_json(const struct probe_result *result)
{
    json_t *pmus = json_array();

    for (size_t at = 0; at < result->trials.pmu_count; at++) {
        if (!result->trials.pmus[at].cycles.code)
            json_array_append_new(pmus, pmu_json(result, &result->trials.pmus[at]));
    }
    return pmus;
}

static json_t *settings_json(const struct facts *facts)
{
    json_t *settings = json_object();

    TABLE_EACH (file, access_settings) {
        int64_t value = facts_number(facts, *file);

        json_object_set_new(settings, text_basename(facts_path(*file)),
                            number_json(value != FACTS_UNKNOWN, value));
    }
    return settings;
}

static json_t *access_json(const struct probe_result *result)
{
    const struct trial_series *trials = &result->trials;
    const struct access *access = &result->access;

    if (!trials->were_run)
        return json_null();

    json_t *capabilities = json_array();

    TABLE_EACH (capability, access_capabilities) {
        if (access_has(access, capability->number))
            json_array_append_new(capabilities, json_string(capability->name));
    }
    /* clang-format off */
    return json_pack(
        "{so so sb so sb sb sb sb}",
        "user", text_json(access->user.name),
        "capabilities", capabilities,
        "seccomp", access->has_seccomp,
        "memlock_limit", number_json(access->lock_limit != UINT64_MAX, (json_int_t)access->lock_limit),
        "kernel_stacks", trials->kernel_stacks,
        "kernel_names", trials->kernel_symbolizer,
        "per_cpu_events", trials->per_cpu_events,
        "bpf", trials->bpf);
    /* clang-format on */
}

static json_t *samplers_json(const struct sampler_verdict verdicts[SAMPLER_NONE])
{
    json_t *samplers = json_object();

    for (enum sampler_kind kind = 0; kind < SAMPLER_NONE; kind++)
        json_object_set_new(samplers, sampler_name(kind),
                            json_pack("{sb so so}", "works", verdicts[kind].works, "obstacle",
                                      text_json(verdicts[kind].blocker.message), "remedy",
                                      text_json(verdicts[kind].blocker.remedy)));
    return samplers;
}

static json_t *verdict_json(const struct findings *findings)
{
    const struct probe_result *result = &findings->result;
    json_t *remedies = json_array();

    for (size_t at = 0; at < findings->remedies.count; at++)
        json_array_append_new(remedies, text_json(findings->remedies.items[at]));
    /* clang-format off */
    return json_pack(
        "{so ss so so sb so so ss so so so}",
        "advertised_counters", number_json(result->advertised.counters >= 0, result->advertised.counters),
        "vpmu", vpmu_key(result->vpmu),
        "vpmu_evidence", text_json(result->vpmu_facts),
        "pmus", pmus_json(result),
        "steal_clock", result->platform.has_steal_clock,
        "settings", settings_json(&result->facts),
        "access", access_json(result),
        "sampler", sampler_name(result->assessment.sampler),
        "reason", text_json(result->assessment.reason),
        "samplers", samplers_json(result->assessment.samplers),
        "remedies", remedies);
    /* clang-format on */
}

static json_t *modules_json(const struct symbol_check *check)
{
    static const char *const keys[] = {
        [SYMBOLS_FULL] = "full", [SYMBOLS_DYNAMIC] = "exported", [SYMBOLS_NONE] = "none"};
    json_t *list = json_array();

    ARRAY_EACH (module, &check->modules)
        json_array_append_new(list, json_pack("{ss ss sb}", "path", module->path, "names",
                                              keys[module->symbols], "unwind_table",
                                              module->has_unwind_table));
    return list;
}

static json_t *runtimes_json(const struct symbol_check *check)
{
    json_t *list = json_array();

    ARRAY_EACH (runtime, &check->runtimes)
        json_array_append_new(list, json_pack("{ss ss sb ss}", "name", runtime->name, "version",
                                              runtime->version, "named", runtime->has_names,
                                              "verdict", runtime->verdict));
    return list;
}

static json_t *process_json(const struct process_findings *process)
{
    const struct attach_check *check = &process->check;

    /* clang-format off */
    return json_pack(
        "{si so ss so so so}",
        "pid", check->subject.pid,
        "name", text_json(check->subject.name),
        "sampler", sampler_name(check->sampler),
        "samplers", samplers_json(check->samplers),
        "runtimes", runtimes_json(&process->symbols),
        "modules", modules_json(&process->symbols));
    /* clang-format on */
}

void findings_print_json(const struct findings *findings, FILE *out)
{
    json_auto_t *object = must_have(platform_json(&findings->result));
    json_auto_t *processes = json_array(), *events = json_array();

    json_object_update_new(object, verdict_json(findings));
    ARRAY_EACH (process, &findings->processes)
        json_array_append_new(processes, process_json(process));
    ARRAY_EACH (event, &findings->events)
        json_array_append_new(events, json_string(event->name));
    if (findings->processes.count)
        json_object_set(object, "processes", processes);
    if (findings->has_events)
        json_object_set(object, "events", events);
    json_dumpf(object, out, JSON_INDENT(2));
    fputc('\n', out);
}
