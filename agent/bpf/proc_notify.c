#include "agent/bpf/proc_notify.h"

#include "agent/bpf/proc_notify.skel.h"
#include "common/memory.h"

struct proc_notify {
    struct proc_notify_bpf *bpf;
    struct ring_buffer *wakeups;
};

static int ignore(UNUSED void *context, UNUSED void *bytes, UNUSED size_t size)
{
    return 0;
}

struct proc_notify *proc_notify_new(void)
{
    struct proc_notify *notify = NEW(struct proc_notify);

    notify->bpf = proc_notify_bpf__open_and_load();
    if (notify->bpf && proc_notify_bpf__attach(notify->bpf) == 0)
        notify->wakeups =
            ring_buffer__new(bpf_map__fd(notify->bpf->maps.wakeups), ignore, NULL, NULL);
    if (notify->wakeups)
        return notify;
    proc_notify_free(notify);
    return NULL;
}

void proc_notify_free(struct proc_notify *notify)
{
    if (!notify)
        return;
    ring_buffer__free(notify->wakeups);
    proc_notify_bpf__destroy(notify->bpf);
    free(notify);
}

int proc_notify_fd(const struct proc_notify *notify)
{
    return ring_buffer__epoll_fd(notify->wakeups);
}

bool proc_notify_consume(struct proc_notify *notify)
{
    return ring_buffer__consume(notify->wakeups) > 0;
}

bool proc_notify_consume_moves(struct proc_notify *notify)
{
    return __atomic_exchange_n(&notify->bpf->bss->has_seen_move, 0, __ATOMIC_RELAXED);
}
