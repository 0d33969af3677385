#include "agent/offcpu/kernel_roles.h"

#include "agent/symbols/module_internal.h"

#include <fnmatch.h>

#define KNOWN_LIMIT 65536
#define IS_KNOWN (1U << 31) /* the map holds no zero */

static const struct {
    const char *pattern;
    enum kernel_role role;
} roles[] = {
    {"@(do_futex|*sys_futex|futex_wait_restart)", KERNEL_FUTEX},
    {"@(*sys_flock|fcntl_setlk*|locks_lock_inode_wait)", KERNEL_FILE_LOCK},
    {"@(*hrtimer_run_queues|hrtimer_wakeup|call_timer_fn|process_timeout)", KERNEL_TIMER},
    /* A softirq that runs within a system call, as for loopback, is that thread's own doing. */
    {"@(*sysvec_*|*_interrupt|*irq_exit*|ret_from_intr|do_IRQ|el[01]*_irq*|gic_handle_irq)",
     KERNEL_INTERRUPT},
};

static unsigned role_of(struct map *known, struct frame frame)
{
    uintptr_t role = (uintptr_t)map_get(known, frame.address);

    if (role)
        return role & ~IS_KNOWN;

    const char *name = frame_describe(frame).name ?: "";

    TABLE_EACH (each, roles)
        role |= fnmatch(each->pattern, name, FNM_EXTMATCH) == 0 ? each->role : 0;
    map_put(known, frame.address, (void *)(role | IS_KNOWN));
    return role;
}

struct kernel_roles kernel_roles_of(struct map *known, struct stack stack)
{
    struct kernel_roles found = {0};
    size_t count = 0;

    if (known->count >= KNOWN_LIMIT)
        map_release(known);
    for (; count < stack.count &&
           stack.frames[count].module->kind == VIRTPROF__MODULE_KIND__MODULE_KIND_KERNEL;
         count++)
        if (!map_get(known, stack.frames[count].address))
            frame_announce(stack.frames[count]);
    for (size_t i = 0; i < count; i++) {
        unsigned role = role_of(known, stack.frames[i]);

        found.all |= role;
        found.interrupt_depth = role & KERNEL_INTERRUPT ? i + 1 : found.interrupt_depth;
    }
    return found;
}
