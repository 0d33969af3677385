#include "report/analysis/exit_finding.h"

#include "common/cli/number_format.h"
#include "common/clock.h"
#include "common/intern.h"
#include "common/map.h"
#include "common/text.h"
#include "proto/exit_names.h"

#include <fnmatch.h>

/* The processor's own switch is in no handling time, so a high rate alone is a storm too. */
#define LEAST_RATE 10000
#define LEAST_CORES 0.02
#define LEAST_EXITS 1000

#define DEVICES(names) "*\\(@(" names ")\\)"

/* The first that fits is taken. */
static const struct exit_storm storms[] = {
    {"cpuid", EXIT_CPUID " ", "CPUID",
     "CPUID always exits. Ask once and keep the answer; to order RDTSC, use LFENCE or RDTSCP."},
    {"clock",
     "@(" EXIT_RDTSC
     " |" DEVICES(DEVICE_PM_TIMER "|" DEVICE_HPET "|" DEVICE_PIT "|" DEVICE_HYPERV_CLOCK) ")",
     "reading an emulated clock",
     "Give the guest a clock that it reads without an exit: tsc or kvm-clock in "
     "/sys/devices/system/clocksource, or for Windows <timer name='hypervclock' present='yes'/>."},
    {"timer-ipi",
     "@(" EXIT_APIC " |" DEVICES(DEVICE_TSC_DEADLINE "|" DEVICE_APIC_TIMER "|" DEVICE_IPI
                                                     "|" DEVICE_EOI "|" DEVICE_APIC) ")",
     "timers and IPIs",
     "Threads sleep and wake each other very often. Batch their work or use fewer; in the guest, "
     "load cpuidle-haltpoll; on the host, enable APICv or AVIC."},
    {"device", "@(" EXIT_PORT "|" EXIT_MMIO ") *", "a device",
     "If the device is emulated, replace it with a virtio one; a serial console counts too. If it "
     "is virtio, use vhost or an iothread, and larger requests."},
    {"page-fault", EXIT_PAGE_FAULT " ", "faults on the host's pages",
     "Back the guest's memory with huge pages, allocated beforehand, and see that the host does "
     "not swap, merge or balloon it. A live migration causes these too."},
    {"spinning", EXIT_SPIN " ", "spinning on a lock",
     "The lock's holder is likely on a vCPU that the host has preempted. Give the guest fewer "
     "vCPUs or CPUs of its own, and leave paravirtual spinlocks on."},
};

enum {
    OF_DOMAIN,
    OF_REASON,
    OF_OPERAND,
    OF_SERVICE
}; /* as in key_of_exits() */

static const struct exit_storm *storm_of(const struct owner *owner)
{
    AUTO_FREE char *exit =
        text_format("%s %s", owner->labels[OF_REASON] ?: "", owner->labels[OF_OPERAND] ?: "");

    TABLE_EACH (storm, storms)
        if (fnmatch(storm->pattern, exit, FNM_EXTMATCH) == 0)
            return storm;
    return NULL;
}

static void add_group(struct exit_finding *finding, const struct aggregate_group *group)
{
    amount_add(&finding->amount, group->amount);
    if (!group->rows.count || group->rows.items->self.weights[SIDE_MAIN] <= finding->function_time)
        return;
    finding->function = group->rows.items->code.function;
    finding->function_time = group->rows.items->self.weights[SIDE_MAIN];
    finding->service = group->owner.labels[OF_SERVICE];
}

static int by_time(const void *one, const void *other)
{
    const struct exit_finding *a = one, *b = other;

    return COMPARE(b->amount.weights[SIDE_MAIN], a->amount.weights[SIDE_MAIN])
               ?: name_order(a->domain, b->domain);
}

exit_finding_list exit_findings_of(const struct view *view)
{
    exit_finding_list findings = {0};

    if (!view_is_of_exits(view) || !view->profile->keeps_attributes)
        return findings;

    struct view by_reason = {view->profile, .key = key_of_exits()};
    AUTO(aggregate) struct aggregate aggregate = aggregate_of(&by_reason);
    AUTO(intern) struct intern keys = {0};
    AUTO(map) struct map domain_times = {0};
    double duration = (double)MAX(view->profile->end - view->profile->start, 1);
    size_t kept = 0;

    ARRAY_EACH (group, &aggregate.groups) {
        struct exit_finding finding = {storm_of(&group->owner),
                                       .domain = group->owner.labels[OF_DOMAIN] ?: "a guest"};
        const void *key[] = {finding.storm, finding.domain};
        uint32_t number = intern_add(&keys, key, sizeof(key), NULL);
        uintptr_t so_far = (uintptr_t)map_get(&domain_times, (uintptr_t)finding.domain) ?: 1;

        map_put(&domain_times, (uintptr_t)finding.domain,
                (void *)(so_far + group->amount.weights[SIDE_MAIN]));
        if (number >= findings.count)
            ARRAY_PUSH(&findings, finding);
        add_group(&findings.items[number], group);
    }
    ARRAY_EACH (finding, &findings) {
        double time = (double)finding->amount.weights[SIDE_MAIN];

        finding->rate = (double)finding->amount.count * SECOND / duration;
        finding->share =
            time / (double)(uintptr_t)map_get(&domain_times, (uintptr_t)finding->domain);
        if (finding->storm && finding->amount.count >= LEAST_EXITS &&
            (finding->rate >= LEAST_RATE || time / duration >= LEAST_CORES))
            findings.items[kept++] = *finding;
    }
    findings.count = kept;
    ARRAY_SORT(&findings, by_time);
    return findings;
}

char *exit_finding_text(const struct exit_finding *finding)
{
    double of_function = finding->share * (double)finding->function_time /
                         (double)MAX(finding->amount.weights[SIDE_MAIN], 1);
    struct buffer text = {0};

    buffer_printf(&text, "%s made %s exits a second for %s, which took %s of its exit time.",
                  finding->domain, format_count((uint64_t)finding->rate).text,
                  finding->storm->cause, format_share(finding->share).text);
    if (finding->function)
        buffer_printf(&text, " %s%s%s caused %s.", finding->function,
                      finding->service ? " of " : "", finding->service ?: "",
                      format_share(of_function).text);
    return buffer_text(&text);
}
