#include "probe/event/hybrid.h"

#include "common/file.h"
#include "common/text.h"

#include <glob.h>
#include <pthread.h>

#define PMU_TYPE_SHIFT 32 /* a generic event names its PMU in the upper half of its config */

static struct core_kinds here;

/* Only a core's PMU has a file `cpus`; the others have `cpumask`. */
static void read_here(void)
{
    glob_t found = {0};

    glob("/sys/bus/event_source/devices/*/cpus", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc && here.count < CORE_KIND_LIMIT; i++) {
        const char *path = found.gl_pathv[i];
        AUTO_FREE char *cpus = file_read_text(64 * KIB, "%s", path);
        AUTO_FREE char *type_path =
            text_format("%.*stype", (int)(text_basename(path) - path), path);
        int64_t type = file_read_number(-1, type_path);
        struct core_kind *kind = &here.kinds[here.count];

        if (!cpus || type < 0)
            continue;
        kind->pmu_type = (uint32_t)type;
        cpu_list_parse(cpus, &kind->cpus);
        here.count += kind->cpus.count > 0;
    }
    globfree(&found);
    if (here.count == 1) {
        ARRAY_RELEASE(&here.kinds[0].cpus);
        here.count = 0;
    }
}

const struct core_kinds *core_kinds_here(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, read_here);
    return &here;
}

bool core_kind_select(const struct core_kind *kind, const struct event *event,
                      struct perf_event_attr *attr)
{
    *attr = event->attr;
    if (event->is_of_one_pmu)
        return attr->type == kind->pmu_type;
    if (attr->type == PERF_TYPE_RAW)
        attr->type = kind->pmu_type;
    else
        attr->config |= (uint64_t)kind->pmu_type << PMU_TYPE_SHIFT;
    return true;
}

/*
 * Intel's driver owns PERF_TYPE_RAW, and gets every generic event that names no PMU. Arm's drivers
 * are each offered it in turn, so the CPU decides; before Linux 6.6 they refuse one that names
 * them.
 */
static bool cpu_decides(const struct core_kinds *cores, const struct event *event)
{
    for (size_t i = 0; i < cores->count; i++)
        if (cores->kinds[i].pmu_type == PERF_TYPE_RAW)
            return false;
    return !event->is_of_one_pmu;
}

bool core_kinds_select(const struct core_kinds *cores, const struct event *event, int cpu,
                       struct perf_event_attr *attr)
{
    *attr = event->attr;
    if (!event->is_hardware || cores->count == 0 || cpu_decides(cores, event))
        return true;
    for (size_t i = 0; i < cores->count; i++)
        for (size_t member = 0; member < cores->kinds[i].cpus.count; member++)
            if (cores->kinds[i].cpus.items[member] == cpu)
                return core_kind_select(&cores->kinds[i], event, attr);
    return false;
}

bool event_on_cpu(const struct event *event, int cpu, struct perf_event_attr *attr)
{
    return core_kinds_select(core_kinds_here(), event, cpu, attr);
}
