#include "probe/platform/advertised_pmu.h"

#include <stdio.h>

#define LEAF_INTEL_PMU 0xa
#define LEAF_AMD_PMU 0x80000022
#define AMD_CORE_COUNTERS_BIT 23
#define AMD_CORE_COUNTERS 6

static enum advertisement read_intel(const struct cpuid_leaves *cpuid,
                                     struct advertised *advertised, struct buffer *summary)
{
    const struct cpuid_leaf *first = cpuid_find(cpuid, 0);
    const struct cpuid_leaf *pmu = cpuid_find(cpuid, LEAF_INTEL_PMU);

    if (!pmu && (!first || first->eax >= LEAF_INTEL_PMU))
        return ADVERTISEMENT_UNKNOWN;
    advertised->counters = pmu ? pmu->eax >> 8 & 0xff : 0;
    if (!pmu || !advertised->counters) {
        buffer_printf(summary, "CPUID advertises no counters");
        return ADVERTISEMENT_NO_PMU;
    }

    unsigned version = pmu->eax & 0xff, fixed = version >= 2 ? pmu->edx & 0x1f : 0;

    buffer_printf(summary, "CPUID advertises %d counters", advertised->counters);
    /* A set bit takes an event away, and the first is cycles. */
    if (has_bit(pmu->ebx, 0)) {
        buffer_printf(summary, " but masks %s",
                      (pmu->ebx & 0x7f) == 0x7f ? "every event" : "cycles");
        return ADVERTISEMENT_NO_PMU;
    }
    if (fixed)
        buffer_printf(summary, " and %u fixed ones", fixed);
    return ADVERTISEMENT_PMU;
}

/* AMD's first four counters have no bit, so its CPUID can never say that there are none. */
static enum advertisement read_amd(const struct cpuid_leaves *cpuid, struct advertised *advertised,
                                   struct buffer *summary)
{
    const struct cpuid_leaf *features = cpuid_find(cpuid, LEAF_EXTENDED + 1);
    const struct cpuid_leaf *pmu = cpuid_find(cpuid, LEAF_AMD_PMU);

    if (pmu && has_bit(pmu->eax, 0))
        advertised->counters = pmu->ebx & 0xf;
    else if (features && has_bit(features->ecx, AMD_CORE_COUNTERS_BIT))
        advertised->counters = AMD_CORE_COUNTERS;
    if (advertised->counters <= 0)
        return ADVERTISEMENT_UNKNOWN;
    buffer_printf(summary, "CPUID advertises %d counters", advertised->counters);
    return ADVERTISEMENT_PMU;
}

static enum advertisement read_flags(const struct facts *facts, enum cpu_vendor vendor,
                                     struct buffer *summary)
{
    AUTO_FREE char *flags = facts_cpuinfo(facts, "flags");
    const char *flag = vendor == VENDOR_INTEL ? "arch_perfmon" : "perfctr_core";
    bool has_flag = facts_has_cpu_flag(facts, flag);

    if (!has_flag && (vendor != VENDOR_INTEL || !*flags))
        return ADVERTISEMENT_UNKNOWN;
    buffer_printf(summary, "/proc/cpuinfo %s the flag %s", has_flag ? "has" : "lacks", flag);
    return has_flag ? ADVERTISEMENT_PMU : ADVERTISEMENT_NO_PMU;
}

/* The kernel has looked further than CPUID, so its list has the last word. */
static enum advertisement read_sources(const struct facts *facts, enum advertisement so_far,
                                       const struct advertised *advertised, struct buffer *summary)
{
    const char *joint = !summary->size ? "" : so_far == ADVERTISEMENT_PMU ? ", and " : ", but ";
    unsigned cores = 0;

    for (size_t at = 0; at < facts->source_count; at++) {
        if (!event_source_is_core(&facts->sources[at]))
            continue;
        if (cores++)
            buffer_printf(summary, " and %s", facts->sources[at].name);
        else
            buffer_printf(summary, "%sthe kernel lists the PMU %s", joint, facts->sources[at].name);
    }
    if (cores)
        return so_far == ADVERTISEMENT_NO_PMU && advertised->counters > 0 ? so_far
                                                                          : ADVERTISEMENT_PMU;
    if (!facts_has_source(facts, "software") || so_far == ADVERTISEMENT_NO_PMU)
        return so_far;
    buffer_printf(summary, "%sthe kernel lists no PMU", summary->size ? ", but " : "");
    return ADVERTISEMENT_NO_PMU;
}

void advertised_read(const struct facts *facts, const struct platform *platform,
                     struct advertised *advertised)
{
    AUTO(buffer) struct buffer summary = {0};
    enum advertisement advertisement = ADVERTISEMENT_UNKNOWN;

    *advertised = (struct advertised){
        .counters = -1,
        .precise_events = facts_has_cpu_flag(facts, "pebs") || facts_has_source(facts, "ibs_op") ||
                          facts_has_source(facts, "arm_spe"),
        .branch_records =
            facts_has_cpu_flag(facts, "arch_lbr") || facts_has_cpu_flag(facts, "amd_lbr_v2"),
    };
    if (platform->vendor == VENDOR_INTEL || platform->vendor == VENDOR_ZHAOXIN)
        advertisement = read_intel(&facts->cpuid, advertised, &summary);
    else if (platform->vendor == VENDOR_AMD || platform->vendor == VENDOR_HYGON)
        advertisement = read_amd(&facts->cpuid, advertised, &summary);
    if (advertisement == ADVERTISEMENT_UNKNOWN)
        advertisement = read_flags(facts, platform->vendor, &summary);
    advertised->advertisement = read_sources(facts, advertisement, advertised, &summary);
    snprintf(advertised->summary, sizeof(advertised->summary), "%s",
             summary.size ? buffer_text(&summary) : "nothing says whether there are counters");
}
