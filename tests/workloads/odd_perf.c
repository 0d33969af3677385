/*
 * A library to preload, which makes perf_event_open() answer as it would elsewhere. A seccomp
 * filter cannot, since it does not see the attributes.
 *
 *     ODD_LINUX=310     refuses what came after that version, here 3.10
 *     ODD_CYCLES=1      serves cycles from the timer, as a PMU at 1 GHz would
 *     ODD_SPEED=50      has those of a real run count at that percent of the trial's rate
 *     ODD_GUESTS=lent   refuses cycles that count in guests too, as a host with a mediated vPMU
 * does ODD_GUESTS=blind  refuses those that do not, as IBS does ODD_ERRNO=N       with ODD_FAIL,
 * the error that is given ODD_FAIL=cycles   fails the cycles of a real run, though not those of a
 * trial ODD_FAIL=all      the same for every event ODD_FAIL=attach   fails every event but those on
 * the caller itself
 */
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#define FORMAT_LOST (1U << 4)

static long number(const char *variable)
{
    return strtol(getenv(variable) ?: "0", NULL, 10);
}

static bool fails(const char *what)
{
    return strcmp(getenv("ODD_FAIL") ?: "", what) == 0;
}

static long version_needed(const struct perf_event_attr *attr, long flags)
{
    if (attr->read_format & FORMAT_LOST)
        return 600;
    if (attr->context_switch)
        return 403;
    if (attr->use_clockid)
        return 401;
    if (attr->mmap2 || attr->comm_exec)
        return 316;
    if (flags & PERF_FLAG_FD_CLOEXEC)
        return 314;
    return attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_DUMMY ? 312 : 0;
}

static long refusal(const struct perf_event_attr *attr, int pid, long flags)
{
    bool is_real = attr->sample_type & PERF_SAMPLE_TID;

    if (number("ODD_LINUX") && version_needed(attr, flags) > number("ODD_LINUX"))
        return EINVAL;
    if (attr->type == PERF_TYPE_HARDWARE && getenv("ODD_GUESTS") &&
        attr->exclude_guest == (strcmp(getenv("ODD_GUESTS") ?: "", "blind") == 0))
        return attr->exclude_guest ? EINVAL : EOPNOTSUPP;
    if (attr->type == PERF_TYPE_SOFTWARE && attr->exclude_guest)
        abort(); /* a host's timer must see its guests */
    if ((fails("cycles") && is_real && attr->type == PERF_TYPE_HARDWARE) ||
        (fails("all") && is_real) || (fails("attach") && pid != 0))
        return number("ODD_ERRNO");
    return 0;
}

long syscall(long call, ...);

long syscall(long call, ...)
{
    long (*real)(long, ...) = (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall");
    struct perf_event_attr attr;
    long words[6];
    va_list arguments;

    va_start(arguments, call);
    for (int at = 0; at < 6; at++)
        words[at] = va_arg(arguments, long);
    va_end(arguments);

    if (call == SYS_perf_event_open && words[0]) {
        attr = *(const struct perf_event_attr *)words[0];
        errno = (int)refusal(&attr, (int)words[1], words[4]);
        if (errno)
            return -1;
        if (number("ODD_CYCLES") && attr.type == PERF_TYPE_HARDWARE && !(uint32_t)attr.config) {
            attr.type = PERF_TYPE_SOFTWARE;
            attr.config = PERF_COUNT_SW_CPU_CLOCK;
            if (number("ODD_SPEED") && attr.sample_type & PERF_SAMPLE_TID)
                attr.sample_period = attr.sample_period * 100 / number("ODD_SPEED");
        }
        words[0] = (long)&attr;
    }
    return real(call, words[0], words[1], words[2], words[3], words[4], words[5]);
}
