#include "agent/offcpu/sched_switch.h"

#include "agent/broker/client.h"
#include "agent/offcpu/sched_switch.skel.h"

#include <errno.h>

struct sched_switch {
    struct sched_switch_bpf *bpf;
};

static bool load(struct sched_switch_bpf *bpf, const struct bpf_filter *filter)
{
    bpf->rodata->settings = *filter_settings_of(filter);
    bpf_program__set_autoattach(bpf->progs.on_return, false);
    return filter_share_maps(filter, bpf->obj) && sched_switch_bpf__load(bpf) == 0 &&
           broker_share_map(MAP_WAIT_PERIOD, bpf_map__fd(bpf->maps.wait_period));
}

/* Where a thread that has waited runs again. The compiler may have renamed the function. */
static bool attach_to_return(struct sched_switch_bpf *bpf)
{
    static const char *const functions[] = {"finish_task_switch.isra.0", "finish_task_switch"};

    TABLE_EACH (function, functions)
        if ((bpf->links.on_return_probe =
                 bpf_program__attach_kprobe(bpf->progs.on_return_probe, false, *function)))
            return true;
    return (bpf->links.on_return = bpf_program__attach(bpf->progs.on_return));
}

struct sched_switch *sched_switch_new(const struct bpf_filter *filter, uint64_t period,
                                      struct error *error)
{
    AUTO(sched_switch) struct sched_switch *switches = NEW(struct sched_switch);
    struct sched_switch_bpf *bpf = switches->bpf = sched_switch_bpf__open();

    if (bpf && load(bpf, filter) && sched_switch_set_period(period) &&
        sched_switch_bpf__attach(bpf) == 0 && attach_to_return(bpf))
        return TAKE(switches);
    error_system(error, errno, "cannot follow context switches with BPF");
    return NULL;
}

void sched_switch_free(struct sched_switch *switches)
{
    if (!switches)
        return;
    sched_switch_bpf__destroy(switches->bpf);
    free(switches);
}

bool sched_switch_set_period(uint64_t period)
{
    return broker_update_map(MAP_WAIT_PERIOD, 0, &period, sizeof(period));
}
