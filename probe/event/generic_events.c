#include "probe/event/generic_events.h"

#include <stdio.h>
#include <strings.h>

#define SOFTWARE_CGROUP_SWITCHES 11 /* in the headers only since Linux 5.13 */

enum trait {
    CLOCK = 1 << 0,
    CYCLES = 1 << 1,
    KERNEL_ONLY = 1 << 2,
    RARE = 1 << 3,
};

struct generic_event {
    const char *name, *alias;
    uint32_t type, config;
    unsigned traits;
};

#define HARDWARE(event) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##event
#define SOFTWARE(event) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##event
#define CACHE(cache, operation, result)                                                         \
    PERF_TYPE_HW_CACHE, PERF_COUNT_HW_CACHE_##cache | PERF_COUNT_HW_CACHE_OP_##operation << 8 | \
                            PERF_COUNT_HW_CACHE_RESULT_##result << 16

static const struct generic_event generic_events[] = {
    {"cycles", "cpu-cycles", HARDWARE(CPU_CYCLES), CYCLES},
    {"instructions", NULL, HARDWARE(INSTRUCTIONS), 0},
    {"branches", "branch-instructions", HARDWARE(BRANCH_INSTRUCTIONS), 0},
    {"branch-misses", NULL, HARDWARE(BRANCH_MISSES), 0},
    {"cache-references", NULL, HARDWARE(CACHE_REFERENCES), RARE},
    {"cache-misses", NULL, HARDWARE(CACHE_MISSES), RARE},
    {"ref-cycles", NULL, HARDWARE(REF_CPU_CYCLES), 0},
    {"bus-cycles", NULL, HARDWARE(BUS_CYCLES), 0},
    {"stalled-cycles-frontend", "idle-cycles-frontend", HARDWARE(STALLED_CYCLES_FRONTEND), 0},
    {"stalled-cycles-backend", "idle-cycles-backend", HARDWARE(STALLED_CYCLES_BACKEND), 0},

    {"L1-dcache-loads", NULL, CACHE(L1D, READ, ACCESS), 0},
    {"L1-dcache-load-misses", NULL, CACHE(L1D, READ, MISS), RARE},
    {"L1-dcache-stores", NULL, CACHE(L1D, WRITE, ACCESS), 0},
    {"L1-dcache-store-misses", NULL, CACHE(L1D, WRITE, MISS), RARE},
    {"L1-dcache-prefetches", NULL, CACHE(L1D, PREFETCH, ACCESS), RARE},
    {"L1-dcache-prefetch-misses", NULL, CACHE(L1D, PREFETCH, MISS), RARE},
    {"L1-icache-loads", NULL, CACHE(L1I, READ, ACCESS), RARE},
    {"L1-icache-load-misses", NULL, CACHE(L1I, READ, MISS), RARE},
    {"L1-icache-prefetches", NULL, CACHE(L1I, PREFETCH, ACCESS), RARE},
    {"L1-icache-prefetch-misses", NULL, CACHE(L1I, PREFETCH, MISS), RARE},
    {"LLC-loads", NULL, CACHE(LL, READ, ACCESS), RARE},
    {"LLC-load-misses", NULL, CACHE(LL, READ, MISS), RARE},
    {"LLC-stores", NULL, CACHE(LL, WRITE, ACCESS), RARE},
    {"LLC-store-misses", NULL, CACHE(LL, WRITE, MISS), RARE},
    {"LLC-prefetches", NULL, CACHE(LL, PREFETCH, ACCESS), RARE},
    {"LLC-prefetch-misses", NULL, CACHE(LL, PREFETCH, MISS), RARE},
    {"dTLB-loads", NULL, CACHE(DTLB, READ, ACCESS), RARE},
    {"dTLB-load-misses", NULL, CACHE(DTLB, READ, MISS), RARE},
    {"dTLB-stores", NULL, CACHE(DTLB, WRITE, ACCESS), RARE},
    {"dTLB-store-misses", NULL, CACHE(DTLB, WRITE, MISS), RARE},
    {"dTLB-prefetches", NULL, CACHE(DTLB, PREFETCH, ACCESS), RARE},
    {"dTLB-prefetch-misses", NULL, CACHE(DTLB, PREFETCH, MISS), RARE},
    {"iTLB-loads", NULL, CACHE(ITLB, READ, ACCESS), RARE},
    {"iTLB-load-misses", NULL, CACHE(ITLB, READ, MISS), RARE},
    {"branch-loads", NULL, CACHE(BPU, READ, ACCESS), 0},
    {"branch-load-misses", NULL, CACHE(BPU, READ, MISS), RARE},
    {"node-loads", NULL, CACHE(NODE, READ, ACCESS), RARE},
    {"node-load-misses", NULL, CACHE(NODE, READ, MISS), RARE},
    {"node-stores", NULL, CACHE(NODE, WRITE, ACCESS), RARE},
    {"node-store-misses", NULL, CACHE(NODE, WRITE, MISS), RARE},
    {"node-prefetches", NULL, CACHE(NODE, PREFETCH, ACCESS), RARE},
    {"node-prefetch-misses", NULL, CACHE(NODE, PREFETCH, MISS), RARE},

    {"cpu-clock", NULL, SOFTWARE(CPU_CLOCK), CLOCK},
    {"task-clock", NULL, SOFTWARE(TASK_CLOCK), CLOCK},
    {"page-faults", "faults", SOFTWARE(PAGE_FAULTS), RARE},
    {"minor-faults", NULL, SOFTWARE(PAGE_FAULTS_MIN), RARE},
    {"major-faults", NULL, SOFTWARE(PAGE_FAULTS_MAJ), RARE},
    {"alignment-faults", NULL, SOFTWARE(ALIGNMENT_FAULTS), RARE},
    {"emulation-faults", NULL, SOFTWARE(EMULATION_FAULTS), RARE},
    {"context-switches", "cs", SOFTWARE(CONTEXT_SWITCHES), RARE | KERNEL_ONLY},
    {"cpu-migrations", "migrations", SOFTWARE(CPU_MIGRATIONS), RARE | KERNEL_ONLY},
    {"cgroup-switches", NULL, PERF_TYPE_SOFTWARE, SOFTWARE_CGROUP_SWITCHES, RARE | KERNEL_ONLY},
};

static struct event event_of(const struct generic_event *generic)
{
    struct event event = {
        .attr = {.type = generic->type, .config = generic->config},
        .is_hardware = generic->type != PERF_TYPE_SOFTWARE,
        .is_clock = generic->traits & CLOCK,
        .is_cycles = generic->traits & CYCLES,
        .is_kernel_only = generic->traits & KERNEL_ONLY,
        .is_rare = generic->traits & RARE,
    };

    snprintf(event.name, sizeof(event.name), "%s", generic->name);
    return event;
}

bool generic_events_find(const char *name, struct event *event)
{
    TABLE_EACH (generic, generic_events) {
        if (strcasecmp(name, generic->name) == 0 ||
            (generic->alias && strcasecmp(name, generic->alias) == 0)) {
            *event = event_of(generic);
            return true;
        }
    }
    return false;
}

bool generic_events_identify(const struct perf_event_attr *attr, struct event *event)
{
    TABLE_EACH (generic, generic_events) {
        if (generic->type == attr->type && generic->config == attr->config) {
            *event = event_of(generic);
            return true;
        }
    }
    return false;
}

void generic_events_list(event_list *events)
{
    TABLE_EACH (generic, generic_events)
        ARRAY_PUSH(events, event_of(generic));
}

void generic_events_visit(event_name_visitor *visit, void *context)
{
    TABLE_EACH (generic, generic_events) {
        visit(context, generic->name);
        if (generic->alias)
            visit(context, generic->alias);
    }
}
