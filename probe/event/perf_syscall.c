#include "probe/event/perf_syscall.h"

#include "common/file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CPU_LIMIT 8192 /* the most that a kernel can be built for */

static int open_as_given(const struct perf_event_attr *attr, pid_t pid, int cpu, int group)
{
    struct perf_event_attr sized = *attr;

    sized.size = sizeof(sized);

    int fd = (int)syscall(SYS_perf_event_open, &sized, pid, cpu, group, PERF_FLAG_FD_CLOEXEC);

    if (fd >= 0 || errno != EINVAL)
        return fd;
    /* The flag came with Linux 3.14. */
    fd = (int)syscall(SYS_perf_event_open, &sized, pid, cpu, group, 0);
    if (fd >= 0)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
}

/*
 * A host that lends its PMU to guests refuses a hardware event that would count in them, and can
 * start no such guest while one is open. Some PMUs cannot exclude them. The timer must see them.
 */
int perf_open(const struct perf_event_attr *attr, pid_t pid, int cpu, int group)
{
    struct perf_event_attr of_host = *attr;

    of_host.exclude_guest = attr->type != PERF_TYPE_SOFTWARE && attr->type != PERF_TYPE_TRACEPOINT;

    int fd = open_as_given(&of_host, pid, cpu, group);

    if (fd < 0 && of_host.exclude_guest && (errno == EINVAL || errno == EOPNOTSUPP))
        return open_as_given(attr, pid, cpu, group);
    return fd;
}

void cpu_list_parse(const char *text, cpu_list *cpus)
{
    while (isdigit((unsigned char)*text)) {
        char *end;
        long first = strtol(text, &end, 10);
        long last = *end == '-' ? strtol(end + 1, &end, 10) : first;

        for (long cpu = first; cpu <= last && cpu < CPU_LIMIT; cpu++)
            ARRAY_PUSH(cpus, (int)cpu);
        text = end + (*end == ',');
    }
}

void cpu_list_online(cpu_list *cpus)
{
    AUTO_FREE char *text = file_read_text(64 * KIB, "/sys/devices/system/cpu/online");

    if (text) {
        cpu_list_parse(text, cpus);
        return;
    }
    for (int cpu = 0, count = (int)sysconf(_SC_NPROCESSORS_CONF); cpu < count; cpu++)
        ARRAY_PUSH(cpus, cpu);
}
