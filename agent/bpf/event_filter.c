#include "agent/bpf/event_filter.h"

#include "agent/bpf/event_filter_abi.h"

#include "agent/bpf/event_filter.skel.h"
#include "common/clock.h"
#include "common/task.h"
#include "common/text.h"
#include "probe/event/perf_syscall.h"
#include "probe/event/tracefs.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <string.h>
#include <unistd.h>

/*
 * System calls are taken at the two tracepoints that all of them pass. Letting go of a tracepoint
 * waits for an RCU grace period, which adds up for hundreds. And from Linux 7.2, a program on a
 * call's own tracepoint can be preempted, and then misses every call on its CPU meanwhile.
 */
static const struct {
    const char *prefix, *common_tracepoint;
} edges[SYSCALL_EDGES] = {
    [SYSCALL_ENTER] = {"syscalls:sys_enter_", "raw_syscalls:sys_enter"},
    [SYSCALL_EXIT] = {"syscalls:sys_exit_", "raw_syscalls:sys_exit"},
};

/* Those whose tracepoints are named after the kernel's function. */
static const struct {
    const char *function, *call;
} renamed_syscalls[] = {
    {"newstat", "stat"},   {"newfstat", "fstat"},      {"newlstat", "lstat"},
    {"newuname", "uname"}, {"sendfile64", "sendfile"}, {"umount", "umount2"},
};

struct event_filter {
    struct event_filter_bpf *bpf;
    const event_list *events;
    ARRAY(int) links;
    ARRAY(int) statistics; /* of the tracepoints' programs */
};

/* False for any other event, and for a call that is newer than libseccomp. */
static bool find_syscall(const struct event *event, enum syscall_edge *edge, int *number)
{
    *edge =
        text_starts_with(event->name, edges[SYSCALL_EXIT].prefix) ? SYSCALL_EXIT : SYSCALL_ENTER;
    if (!text_starts_with(event->name, edges[*edge].prefix))
        return false;

    const char *name = event->name + strlen(edges[*edge].prefix);

    TABLE_EACH (renamed, renamed_syscalls)
        if (text_equal(name, renamed->function))
            name = renamed->call;
    *number = seccomp_syscall_resolve_name(name);
    return *number >= 0 && *number < SYSCALL_LIMIT;
}

bool event_filter_thins(const struct event *event)
{
    return !event->is_hardware && !event->is_clock;
}

static struct bpf_program *program_for(const struct event_filter_bpf *bpf,
                                       const struct event *event)
{
    if (!event->is_tracepoint)
        return event_filter_thins(event) ? bpf->progs.on_occurrence : bpf->progs.on_overflow;
    return find_syscall(event, &(enum syscall_edge){0}, &(int){0}) ? bpf->progs.on_syscall
                                                                   : bpf->progs.on_tracepoint;
}

static bool load(const struct event_filter *self, const struct bpf_filter *filter,
                 bool has_edge[SYSCALL_EDGES])
{
    struct event_filter_bpf *bpf = self->bpf;
    struct bpf_program *program;

    bpf->rodata->settings = *filter_settings_of(filter);
    bpf_object__for_each_program(program, bpf->obj) bpf_program__set_autoload(program, false);
    for (size_t i = 0; i < self->events->count; i++) {
        const struct event *event = &self->events->items[i];
        enum syscall_edge edge;
        int number;

        if (i > 0 || event->is_tracepoint)
            bpf_program__set_autoload(program_for(bpf, event), true);
        if (find_syscall(event, &edge, &number)) {
            bpf->rodata->syscall_events[edge][number] = i + 1;
            has_edge[edge] = true;
        }
    }
    return filter_share_maps(filter, bpf->obj) && event_filter_bpf__load(bpf) == 0;
}

static bool link_program(struct event_filter *self, const struct bpf_program *program, int event,
                         uint64_t cookie)
{
    LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = cookie);
    int link = bpf_link_create(bpf_program__fd(program), event, BPF_PERF_EVENT, &options);

    if (link >= 0)
        ARRAY_PUSH(&self->links, link);
    return link >= 0;
}

/* A tracepoint's programs run on every CPU and for every task, whatever their event is open on. */
static bool link_tracepoint(struct event_filter *self, const struct bpf_program *program,
                            const struct event *tracepoint, uint64_t cookie, struct error *error)
{
    struct perf_event_attr attr = tracepoint->attr;

    attr.disabled = 1;

    AUTO_CLOSE int event = perf_open(&attr, 0, -1, -1);

    return (event >= 0 && link_program(self, program, event, cookie)) ||
           error_system(error, errno, "cannot attach a BPF program to %s", tracepoint->name);
}

static bool link_syscalls(struct event_filter *self, enum syscall_edge edge, struct error *error)
{
    AUTO(array) event_list found = {0};

    if (!tracefs_find(edges[edge].common_tracepoint, &found, error))
        return false;
    return found.count
               ? link_tracepoint(self, self->bpf->progs.on_syscall, found.items, edge, error)
               : error_set(error, "there is no %s", edges[edge].common_tracepoint);
}

/* The sandbox lets no call of bpf() through, but a file that is open already can be read. */
static void open_statistics(struct event_filter *self, const struct bpf_program *program)
{
    AUTO_FREE char *path = text_format("/proc/self/fdinfo/%d", bpf_program__fd(program));
    int fd = bpf_program__autoload(program) ? open(path, O_RDONLY | O_CLOEXEC) : -1;

    if (fd >= 0)
        ARRAY_PUSH(&self->statistics, fd);
}

struct event_filter *event_filter_new(const struct bpf_filter *filter, const event_list *events,
                                      struct error *error)
{
    AUTO(event_filter) struct event_filter *self = NEW(struct event_filter);
    bool has_edge[SYSCALL_EDGES] = {0};

    self->events = events;
    self->bpf = event_filter_bpf__open();
    if (!self->bpf || !load(self, filter, has_edge)) {
        error_system(error, errno, "cannot load the BPF programs for events");
        return NULL;
    }
    for (enum syscall_edge edge = 0; edge < SYSCALL_EDGES; edge++)
        if (has_edge[edge] && !link_syscalls(self, edge, error))
            return NULL;
    for (size_t i = 0; i < events->count; i++)
        if (program_for(self->bpf, &events->items[i]) == self->bpf->progs.on_tracepoint &&
            !link_tracepoint(self, self->bpf->progs.on_tracepoint, &events->items[i], i, error))
            return NULL;
    open_statistics(self, self->bpf->progs.on_tracepoint);
    open_statistics(self, self->bpf->progs.on_syscall);
    return TAKE(self);
}

void event_filter_free(struct event_filter *self)
{
    if (!self)
        return;
    ARRAY_EACH (link, &self->links)
        close(*link);
    ARRAY_RELEASE(&self->links);
    ARRAY_EACH (fd, &self->statistics)
        close(*fd);
    ARRAY_RELEASE(&self->statistics);
    event_filter_bpf__destroy(self->bpf);
    free(self);
}

bool event_filter_attach(struct event_filter *self, int event, size_t place_in_list)
{
    return link_program(self, program_for(self->bpf, &self->events->items[place_in_list]), event,
                        place_in_list);
}

uint64_t event_filter_count_skipped(const struct event_filter *self)
{
    uint64_t count = 0;

    ARRAY_EACH (fd, &self->statistics) {
        char fields[KIB] = "";

        if (pread(*fd, fields, sizeof(fields) - 1, 0) > 0)
            count += strtoull(task_field(fields, "recursion_misses"), NULL, 10);
    }
    return count;
}

void event_filter_set_rate(struct event_filter *self, uint64_t period, uint32_t frequency)
{
    self->bpf->bss->rate = (struct thinning_rate){period, SECOND / frequency};
}
