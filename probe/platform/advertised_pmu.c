#include "probe/platform/advertised_pmu.h"

#include <stdio.h>

#define LEAF_INTEL_PMU 0xa
#define LEAF_AMD_PMU 0x80000022
#define AMD_CORE_COUNTERS_BIT 23
#define AMD_CORE_COUNTERS 6

static enum promise read_intel(const struct leaves *cpuid, struct advertised *advertised,
                               struct buffer *summary)
{
    const struct leaf *first = leaves_find(cpuid, 0);
    const struct leaf *pmu = leaves_find(cpuid, LEAF_INTEL_PMU);

    if (!pmu && (!first || first->eax >= LEAF_INTEL_PMU))
        return PROMISE_UNKNOWN;
    advertised->counters = pmu ? pmu->eax >> 8 & 0xff : 0;
    if (!pmu || !advertised->counters) {
        buffer_printf(summary, "CPUID advertises no counters");
        return PROMISE_NO_PMU;
    }

    unsigned version = pmu->eax & 0xff, fixed = version >= 2 ? pmu->edx & 0x1f : 0;

    buffer_printf(summary, "CPUID advertises %d counters", advertised->counters);
    /* A set bit takes an event away, and the first is cycles. */
    if (has_bit(pmu->ebx, 0)) {
        buffer_printf(summary, " but masks %s",
                      (pmu->ebx & 0x7f) == 0x7f ? "every event" : "cycles");
        return PROMISE_NO_PMU;
    }
    if (fixed)
        buffer_printf(summary, " and %u fixed ones", fixed);
    return PROMISE_PMU;
}

/* AMD's first four counters have no bit, so its CPUID can never say that there are none. */
static enum promise read_amd(const struct leaves *cpuid, struct advertised *advertised,
                             struct buffer *summary)
{
    const struct leaf *features = leaves_find(cpuid, LEAF_EXTENDED + 1);
    const struct leaf *pmu = leaves_find(cpuid, LEAF_AMD_PMU);

    if (pmu && has_bit(pmu->eax, 0))
        advertised->counters = pmu->ebx & 0xf;
    else if (features && has_bit(features->ecx, AMD_CORE_COUNTERS_BIT))
        advertised->counters = AMD_CORE_COUNTERS;
    if (advertised->counters <= 0)
        return PROMISE_UNKNOWN;
    buffer_printf(summary, "CPUID advertises %d counters", advertised->counters);
    return PROMISE_PMU;
}

static enum promise read_flags(const struct evidence *evidence, enum cpu_vendor vendor,
                               struct buffer *summary)
{
    AUTO_FREE char *flags = evidence_cpuinfo(evidence, "flags");
    const char *flag = vendor == VENDOR_INTEL ? "arch_perfmon" : "perfctr_core";
    bool has_flag = evidence_has_cpu_flag(evidence, flag);

    if (!has_flag && (vendor != VENDOR_INTEL || !*flags))
        return PROMISE_UNKNOWN;
    buffer_printf(summary, "/proc/cpuinfo %s the flag %s", has_flag ? "has" : "lacks", flag);
    return has_flag ? PROMISE_PMU : PROMISE_NO_PMU;
}

/* The kernel has looked further than CPUID, so its list has the last word. */
static enum promise read_sources(const struct evidence *evidence, enum promise so_far,
                                 const struct advertised *advertised, struct buffer *summary)
{
    const char *joint = !summary->size ? "" : so_far == PROMISE_PMU ? ", and " : ", but ";
    unsigned cores = 0;

    for (size_t at = 0; at < evidence->source_count; at++) {
        if (!event_source_is_core(&evidence->sources[at]))
            continue;
        if (cores++)
            buffer_printf(summary, " and %s", evidence->sources[at].name);
        else
            buffer_printf(summary, "%sthe kernel lists the PMU %s", joint,
                          evidence->sources[at].name);
    }
    if (cores)
        return so_far == PROMISE_NO_PMU && advertised->counters > 0 ? so_far : PROMISE_PMU;
    if (!evidence_has_source(evidence, "software") || so_far == PROMISE_NO_PMU)
        return so_far;
    buffer_printf(summary, "%sthe kernel lists no PMU", summary->size ? ", but " : "");
    return PROMISE_NO_PMU;
}

void advertised_read(const struct evidence *evidence, const struct platform *platform,
                     struct advertised *advertised)
{
    AUTO(buffer) struct buffer summary = {0};
    enum promise promise = PROMISE_UNKNOWN;

    *advertised = (struct advertised){
        .counters = -1,
        .precise_events = evidence_has_cpu_flag(evidence, "pebs") ||
                          evidence_has_source(evidence, "ibs_op") ||
                          evidence_has_source(evidence, "arm_spe"),
        .branch_records = evidence_has_cpu_flag(evidence, "arch_lbr") ||
                          evidence_has_cpu_flag(evidence, "amd_lbr_v2"),
    };
    if (platform->vendor == VENDOR_INTEL || platform->vendor == VENDOR_ZHAOXIN)
        promise = read_intel(&evidence->cpuid, advertised, &summary);
    else if (platform->vendor == VENDOR_AMD || platform->vendor == VENDOR_HYGON)
        promise = read_amd(&evidence->cpuid, advertised, &summary);
    if (promise == PROMISE_UNKNOWN)
        promise = read_flags(evidence, platform->vendor, &summary);
    advertised->promise = read_sources(evidence, promise, advertised, &summary);
    snprintf(advertised->summary, sizeof(advertised->summary), "%s",
             summary.size ? buffer_text(&summary) : "nothing says whether there are counters");
}
