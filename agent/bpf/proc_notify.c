#include "agent/bpf/proc_notify.h"

#include "agent/bpf/loader.h"
#include "common/embed.h"

EMBED(proc_notify_object, "agent/bpf/proc_notify.bpf.o");

struct proc_notify {
    struct bpf_programs programs;
    struct ring_buffer *wakeups;
};

static int ignore(UNUSED void *context, UNUSED void *bytes, UNUSED size_t size)
{
    return 0;
}

struct proc_notify *proc_notify_new(void)
{
    struct proc_notify *proc_notify = NEW(struct proc_notify);
    struct bpf_programs *programs = &proc_notify->programs;

    if (programs_open(programs, proc_notify_object, EMBEDDED_SIZE(proc_notify_object)) &&
        programs_load(programs, NULL, 0) && programs_attach(programs, "on_exec", NULL) &&
        programs_attach(programs, "on_rename", NULL) && programs_attach(programs, "on_exit", NULL))
        proc_notify->wakeups = ring_buffer__new(
            bpf_object__find_map_fd_by_name(programs->object, "bell"), ignore, NULL, NULL);
    if (proc_notify->wakeups)
        return proc_notify;
    proc_notify_free(proc_notify);
    return NULL;
}

void proc_notify_free(struct proc_notify *proc_notify)
{
    if (!proc_notify)
        return;
    ring_buffer__free(proc_notify->wakeups);
    programs_release(&proc_notify->programs);
    free(proc_notify);
}

int proc_notify_fd(const struct proc_notify *proc_notify)
{
    return ring_buffer__epoll_fd(proc_notify->wakeups);
}

bool proc_notify_consume(struct proc_notify *proc_notify)
{
    return ring_buffer__consume(proc_notify->wakeups) > 0;
}
