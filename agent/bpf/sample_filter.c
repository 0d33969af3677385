#include "agent/bpf/sample_filter.h"

#include "agent/bpf/btf_offsets.h"
#include "agent/bpf/sample_filter.skel.h"
#include "agent/broker/client.h"
#include "common/log.h"
#include "common/map.h"
#include "common/task.h"
#include "common/text.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/ucontext.h>
#include <sys/user.h>

#define FIRST_PID_NAMESPACE 0xeffffffcU /* PROC_PID_INIT_INO */

#define FROM_SIGNAL_STACK(member) (offsetof(ucontext_t, member) - offsetof(ucontext_t, uc_stack))

/* The kernel's struct pt_regs begins as this one does. */
#if defined(__x86_64__)
#define STACK_POINTER_OFFSET offsetof(struct user_regs_struct, rsp)
static const struct side_stack_settings side_stacks = {
    .has_red_zone = true,
    .stack_pointer_offset = STACK_POINTER_OFFSET,
    .frame_pointer_offset = offsetof(struct user_regs_struct, rbp),
    .goroutine_offset = offsetof(struct user_regs_struct, r14),
    .goroutine_slot = -8,
    .context_alignment = 64,
    .context_distance = 48,
    .saved_stack_pointer_offset = FROM_SIGNAL_STACK(uc_mcontext.gregs[REG_RSP]),
};
#else
#define STACK_POINTER_OFFSET offsetof(struct user_regs_struct, sp)
static const struct side_stack_settings side_stacks = {
    .stack_pointer_offset = STACK_POINTER_OFFSET,
    .frame_pointer_offset = offsetof(struct user_regs_struct, regs[29]),
    .goroutine_offset = offsetof(struct user_regs_struct, regs[28]),
    .goroutine_slot = 16,
    .context_alignment = 16,
    .context_distance = 4096,
    .saved_stack_pointer_offset = FROM_SIGNAL_STACK(uc_mcontext.sp),
};
#endif

struct bpf_filter {
    struct filter_settings settings;
    struct sample_filter_bpf *bpf;
    struct map added; /* a set of PIDs */
};

static struct bpf_program *program_of(const struct sample_filter_bpf *bpf,
                                      enum filter_program which)
{
    struct bpf_program *programs[FILTER_PROGRAMS] = {
        [FILTER_EVENT] = bpf->progs.filter_event,
        [FILTER_PRECISE_EVENT] = bpf->progs.filter_precise_event,
        [FILTER_TICK] = bpf->progs.filter_tick,
        [FILTER_LATE_TICK] = bpf->progs.filter_late_tick,
    };

    return programs[which];
}

static bool read_namespace(const char *pid, struct stat *status)
{
    AUTO_FREE char *path = text_format("/proc/%s/ns/pid", pid);

    return stat(path, status) == 0;
}

/* Only the literal start of a pattern is compared. One without any is left to the agent alone. */
static void add_name(struct filter_settings *settings, const char *pattern)
{
    const char *name = text_basename(pattern);
    size_t literal = strcspn(name, "*?[\\"), size = MIN(literal, TASK_NAME_SIZE - 1);

    if (!literal || settings->name_count == FILTER_NAME_LIMIT)
        return;

    struct filter_name *wanted = &settings->names[settings->name_count++];

    memcpy(wanted->bytes, name, size);
    memset(wanted->mask, 0xff, size + !name[literal]);
}

bool filter_may_read_user(const struct utsname *kernel)
{
    /* Debian's release always ends in .0, and its version has the true one. */
    const char *debian = strstr(kernel->version, "Debian ");
    char *rest = (char *)(debian ? debian + strlen("Debian ") : kernel->release);
    unsigned long parts[3];

    TABLE_EACH (part, parts) {
        *part = strtoul(rest, &rest, 10);
        rest += *rest == '.';
    }
    if (parts[0] == 5)
        return parts[1] >= 5 && parts[1] <= 18 && parts[1] != 14;
    return parts[0] > 6 || (parts[0] == 6 && (parts[1] >= 4 || (parts[1] == 1 && parts[2] >= 36)));
}

static bool may_read_user_here(void)
{
    struct utsname kernel;

    return uname(&kernel) == 0 && filter_may_read_user(&kernel);
}

/* Otherwise every tick is up to a jiffy late. */
static bool has_fine_timers(void)
{
    struct timespec step;

    return clock_getres(CLOCK_MONOTONIC, &step) == 0 && step.tv_nsec <= MICROSECOND;
}

static struct filter_settings settings_for(const struct filter_request *request)
{
    struct filter_settings settings = {.wants_all = request->selection->all};
    struct kernel_offsets offsets = btf_offsets_read();
    struct stat namespace;

    if (read_namespace("self", &namespace) && namespace.st_ino != FIRST_PID_NAMESPACE) {
        /* The kernel compares it with its own form of a device number. */
        settings.namespace_device = major(namespace.st_dev) << 20 | minor(namespace.st_dev);
        settings.namespace_inode = namespace.st_ino;
    }
    ARRAY_EACH (matcher, &request->selection->matchers)
        if (matcher->kind == MATCH_NAME)
            add_name(&settings, matcher->text);
    if ((request->wanted[FILTER_TICK] || request->wanted[FILTER_LATE_TICK]) && has_fine_timers())
        settings.due_offset = offsets.due_time;
    if (!may_read_user_here())
        return settings;
    if (request->wanted[FILTER_TICK] || request->has_tracepoints)
        settings.stack_pointer_offset = STACK_POINTER_OFFSET;
    settings.thread_pointer_offset = offsets.thread_pointer;
    settings.side_stacks = side_stacks;
    settings.side_stacks.signal_stack_offset = offsets.signal_stack;
    settings.side_stacks.memory_offset = offsets.memory;
    settings.side_stacks.stack_end_offset = offsets.stack_end;
    return settings;
}

static bool load_once(struct bpf_filter *filter, const struct filter_request *request,
                      bool preallocates)
{
    sample_filter_bpf__destroy(filter->bpf);

    struct sample_filter_bpf *bpf = filter->bpf = sample_filter_bpf__open();

    if (!bpf)
        return false;
    bpf->rodata->settings = filter->settings;
    bpf_map__set_max_entries(bpf->maps.outputs, libbpf_num_possible_cpus() * OUTPUTS_PER_CPU);
    bpf_map__set_map_flags(bpf->maps.targets, preallocates ? 0 : BPF_F_NO_PREALLOC);
    bpf_map__set_map_flags(bpf->maps.runtimes, preallocates ? 0 : BPF_F_NO_PREALLOC);
    for (size_t i = 0; i < FILTER_PROGRAMS; i++)
        bpf_program__set_autoload(program_of(bpf, i), request->wanted[i]);
    bpf_program__set_autoload(bpf->progs.follow_fork, !filter->settings.wants_all ||
                                                          filter->settings.thread_pointer_offset);
    bpf_program__set_autoload(bpf->progs.note_exec, filter->settings.name_count);
    if (!filter->settings.name_count)
        bpf_map__set_max_entries(bpf->maps.named_at_exec, 1);
    return sample_filter_bpf__load(bpf) == 0 && sample_filter_bpf__attach(bpf) == 0;
}

/* Before Linux 6.1, a program that runs at a sample may use only maps that are preallocated. */
static bool load_either_way(struct bpf_filter *filter, const struct filter_request *request)
{
    return load_once(filter, request, false) ||
           (errno != EPERM && load_once(filter, request, true));
}

static bool load(struct bpf_filter *filter, const struct filter_request *request)
{
    struct filter_settings *settings = &filter->settings;
    /* All need the kernel's types, and a kernel in lockdown lets no program read its memory. */
    __u64 *features[] = {&settings->stack_pointer_offset, &settings->thread_pointer_offset,
                         &settings->due_offset};

    *settings = settings_for(request);
    if (load_either_way(filter, request))
        return true;
    TABLE_EACH (feature, features) {
        /* Side stacks need the same helper as the first, so they go with it. */
        bool was_used = **feature || settings->side_stacks.signal_stack_offset;

        **feature = settings->side_stacks.signal_stack_offset = 0;
        if (was_used && load_either_way(filter, request))
            return true;
    }
    return false;
}

bool filter_loads(const char **why_no_capture)
{
    AUTO(bpf_filter) struct bpf_filter *filter = NEW(struct bpf_filter);
    static const struct selection nobody;

    if (!load(filter, &(struct filter_request){&nobody, .wanted[FILTER_TICK] = true}))
        return false;
    *why_no_capture = filter_why_no_capture(filter);
    return true;
}

struct bpf_filter *filter_new(const struct filter_request *request, struct error *error)
{
    AUTO(bpf_filter) struct bpf_filter *filter = NEW(struct bpf_filter);

    if (load(filter, request) &&
        broker_share_map(MAP_TARGETS, bpf_map__fd(filter->bpf->maps.targets)) &&
        broker_share_map(MAP_RUNTIMES, bpf_map__fd(filter->bpf->maps.runtimes)) &&
        broker_share_map(MAP_NAMED_AT_EXEC, bpf_map__fd(filter->bpf->maps.named_at_exec)))
        return TAKE(filter);
    error_system(error, errno, "cannot load the BPF filter");
    return NULL;
}

void bpf_filter_free(struct bpf_filter *filter)
{
    if (!filter)
        return;
    sample_filter_bpf__destroy(filter->bpf);
    map_release(&filter->added);
    free(filter);
}

int filter_program(const struct bpf_filter *filter, enum filter_program program)
{
    return bpf_program__fd(program_of(filter->bpf, program));
}

bool filter_checks_ticks(const struct bpf_filter *filter)
{
    return filter->settings.due_offset;
}

bool filter_fits_copies(const struct bpf_filter *filter)
{
    return filter->settings.stack_pointer_offset;
}

const char *filter_why_no_capture(const struct bpf_filter *filter)
{
    if (filter->settings.thread_pointer_offset)
        return NULL;
    return may_read_user_here() ? "eBPF cannot read this kernel's tasks (it has no BTF, or is in "
                                  "lockdown); add --sampler ptrace"
                                : "eBPF cannot safely read a process's memory on this kernel; add "
                                  "--sampler ptrace, or move to Linux 5.15, 6.1.36, 6.4 or later";
}

bool filter_set_output(struct bpf_filter *filter, int cpu, int output, int event)
{
    int key = cpu * OUTPUTS_PER_CPU + output;

    return bpf_map_update_elem(bpf_map__fd(filter->bpf->maps.outputs), &key, &event, BPF_ANY) == 0;
}

const struct filter_settings *filter_settings_of(const struct bpf_filter *filter)
{
    return &filter->settings;
}

bool filter_share_maps(const struct bpf_filter *filter, struct bpf_object *other)
{
    const struct sample_filter_bpf *bpf = filter->bpf;
    const struct bpf_map *shared[] = {bpf->maps.targets, bpf->maps.forked, bpf->maps.runtimes,
                                      bpf->maps.outputs};

    TABLE_EACH (map, shared)
        if (bpf_map__reuse_fd(bpf_object__find_map_by_name(other, bpf_map__name(*map)),
                              bpf_map__fd(*map)) != 0)
            return false;
    return true;
}

bool filter_can_see(const struct bpf_filter *filter, pid_t pid)
{
    AUTO_FREE char *name = text_format("%d", pid);
    struct stat namespace;

    return filter->settings.wants_all || !filter->settings.namespace_inode ||
           !read_namespace(name, &namespace) ||
           namespace.st_ino == filter->settings.namespace_inode;
}

bool filter_add(struct bpf_filter *filter, pid_t pid, struct error *error)
{
    if (filter->settings.wants_all || !broker_task_exists(pid))
        return true;
    if (broker_update_map(MAP_TARGETS, pid, &(uint8_t){1}, 1)) {
        map_put(&filter->added, pid, filter);
        return true;
    }
    error_system(error, errno, "cannot add process %d to the filter, which holds %d", pid,
                 FILTER_TARGET_LIMIT);
    return error_remedy(error, "use --all, which needs no filter");
}

void filter_remove(struct bpf_filter *filter, pid_t pid)
{
    if (map_remove(&filter->added, pid))
        broker_update_map(MAP_TARGETS, pid, NULL, 0);
}

void filter_configure(const struct bpf_filter *filter, pid_t pid,
                      const struct capture_settings *settings)
{
    if (filter->settings.thread_pointer_offset &&
        !broker_update_map(MAP_RUNTIMES, pid, settings, settings ? sizeof(*settings) : 0) &&
        errno == E2BIG)
        log_warning("process %d gets native frames only: those of %d others are being captured",
                    pid, FILTER_RUNTIME_LIMIT);
}
