#include "probe/event/libpfm.h"

#include "common/text.h"

#include <pthread.h>
#include <string.h>

/* Keeps out libpfm4's own copy of the kernel's header, which clashes with the original. */
#define __PERFMON_PERF_EVENT_H__
#include <perfmon/pfmlib_perf_event.h>

static void initialise(void)
{
    pfm_initialize(); /* if this fails, so does every later call, with the reason */
}

static void initialise_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, initialise);
}

/* Version 4.13 gives these the event number 0, which is right only for all slots. */
static void correct_top_down(const char *name, struct perf_event_attr *attr)
{
    enum {
        TOP_DOWN_EVENT = 0xa4
    };

    if (strcasestr(name, "TOPDOWN") && strcasestr(name, "_SLOTS") && !(attr->config & 0xff) &&
        attr->config < 0x8000)
        attr->config |= TOP_DOWN_EVENT;
}

bool libpfm_encode(const char *name, struct perf_event_attr *attr, struct error *error)
{
    struct perf_event_attr encoded = {.size = sizeof(encoded)};
    pfm_perf_encode_arg_t request = {.attr = &encoded, .size = sizeof(request)};

    initialise_once();

    int status = pfm_get_os_event_encoding(name, PFM_PLM0 | PFM_PLM3, PFM_OS_PERF_EVENT, &request);

    if (status != PFM_SUCCESS)
        return error_set(error, "%s", pfm_strerror(status));
    correct_top_down(name, &encoded);
    /* It also excludes guests and the hypervisor, which some PMUs refuse to do. */
    *attr = (struct perf_event_attr){
        .type = encoded.type,
        .config = encoded.config,
        .config1 = encoded.config1,
        .config2 = encoded.config2,
        .exclude_user = encoded.exclude_user,
        .exclude_kernel = encoded.exclude_kernel,
    };
    return true;
}

static void visit_event(int index, event_name_visitor *visit, void *context)
{
    pfm_event_info_t event = {.size = sizeof(event)};

    if (pfm_get_event_info(index, PFM_OS_NONE, &event) != PFM_SUCCESS)
        return;
    visit(context, event.name);
    for (int i = 0; i < event.nattrs; i++) {
        pfm_event_attr_info_t mask = {.size = sizeof(mask)};

        if (pfm_get_event_attr_info(index, i, PFM_OS_NONE, &mask) == PFM_SUCCESS &&
            mask.type == PFM_ATTR_UMASK) {
            AUTO_FREE char *name = text_format("%s.%s", event.name, mask.name);

            visit(context, name);
        }
    }
}

void libpfm_visit(event_name_visitor *visit, void *context)
{
    initialise_once();
    for (pfm_pmu_t id = PFM_PMU_NONE; id < PFM_PMU_MAX; id++) {
        pfm_pmu_info_t pmu = {.size = sizeof(pmu)};

        if (pfm_get_pmu_info(id, &pmu) != PFM_SUCCESS || !pmu.is_present ||
            pmu.type != PFM_PMU_TYPE_CORE)
            continue;
        for (int index = pmu.first_event; index != -1; index = pfm_get_event_next(index))
            visit_event(index, visit, context);
    }
}
