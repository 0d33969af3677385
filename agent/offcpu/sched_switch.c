#include "agent/offcpu/sched_switch.h"

#include "common/embed.h"

#include <errno.h>

EMBED(switches_object, "agent/offcpu/sched_switch.bpf.o");

/* Places where a thread that has waited runs again. The compiler may have renamed the function. */
static const struct hook {
    const char *program, *function;
} returns[] = {
    {"on_return_probe", "finish_task_switch.isra.0"},
    {"on_return_probe", "finish_task_switch"},
    {"on_return", NULL},
};

bool sched_switch_attach(struct bpf_programs *switches, const struct bpf_filter *filter,
                         struct error *error)
{
    if (programs_open(switches, switches_object, EMBEDDED_SIZE(switches_object)) &&
        filter_load_beside(filter, switches) && programs_attach(switches, "on_fork", NULL) &&
        programs_attach(switches, "on_wakeup", NULL) &&
        programs_attach(switches, "on_leaving", NULL))
        TABLE_EACH (hook, returns)
            if (programs_attach(switches, hook->program, hook->function))
                return true;
    return error_system(error, errno, "cannot follow context switches with BPF");
}
