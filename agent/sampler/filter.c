#include "agent/sampler/filter.h"

#include "agent/sampler/filter_settings.h"
#include "agent/target/task.h"
#include "common/embed.h"
#include "common/text.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define FIRST_PID_NAMESPACE 0xeffffffcU /* PROC_PID_INIT_INO */

EMBED(filter_object, "agent/sampler/filter.bpf.o");

struct filter {
    struct filter_settings settings;
    struct bpf_object *object;
    struct bpf_link *fork_link;
    int targets;
};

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

static struct filter_settings settings_for(const struct selection *selection)
{
    struct filter_settings settings = {0};
    struct stat namespace;

    if (read_namespace("self", &namespace) && namespace.st_ino != FIRST_PID_NAMESPACE) {
        /* The kernel compares it with its own form of a device number. */
        settings.namespace_device = major(namespace.st_dev) << 20 | minor(namespace.st_dev);
        settings.namespace_inode = namespace.st_ino;
    }
    ARRAY_EACH (pattern, &selection->names)
        add_name(&settings, *pattern);
    return settings;
}

static bool load(struct filter *filter)
{
    filter->object = bpf_object__open_mem(filter_object, EMBEDDED_SIZE(filter_object), NULL);
    if (!filter->object ||
        bpf_map__set_initial_value(bpf_object__find_map_by_name(filter->object, ".rodata"),
                                   &filter->settings, sizeof(filter->settings)) != 0 ||
        bpf_object__load(filter->object) != 0)
        return false;
    filter->targets = bpf_object__find_map_fd_by_name(filter->object, "targets");
    filter->fork_link =
        bpf_program__attach(bpf_object__find_program_by_name(filter->object, "follow_fork"));
    return filter->fork_link;
}

struct filter *filter_new(const struct selection *selection, struct error *error)
{
    AUTO(filter) struct filter *filter = NEW(struct filter);

    libbpf_set_print(NULL);
    filter->settings = settings_for(selection);
    if (load(filter))
        return TAKE(filter);
    error_system(error, errno, "cannot load the BPF filter");
    return NULL;
}

void filter_free(struct filter *filter)
{
    if (!filter)
        return;
    bpf_link__destroy(filter->fork_link);
    bpf_object__close(filter->object);
    free(filter);
}

int filter_program(const struct filter *filter)
{
    return bpf_program__fd(bpf_object__find_program_by_name(filter->object, "filter_tick"));
}

bool filter_can_see(const struct filter *filter, pid_t pid)
{
    AUTO_FREE char *name = text_format("%d", pid);
    struct stat namespace;

    return !filter->settings.namespace_inode || !read_namespace(name, &namespace) ||
           namespace.st_ino == filter->settings.namespace_inode;
}

bool filter_add(struct filter *filter, pid_t pid, struct error *error)
{
    if (bpf_map_update_elem(filter->targets, &pid, &(uint8_t){1}, BPF_ANY) == 0)
        return true;
    error_system(error, errno, "cannot add process %d to the filter, which holds %d", pid,
                 FILTER_TARGET_LIMIT);
    return error_remedy(error, "use --all, which needs no filter");
}

void filter_remove(struct filter *filter, pid_t pid)
{
    bpf_map_delete_elem(filter->targets, &pid);
}
