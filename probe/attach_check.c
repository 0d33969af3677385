#include "probe/attach_check.h"

#include "common/text.h"
#include "probe/refusal.h"

#include <errno.h>
#include <fcntl.h>

static int try_opening(pid_t pid, const char *name)
{
    AUTO_FREE char *path = text_format("/proc/%d/%s", pid, name);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd < 0 ? errno : 0;
}

/* The kernel guards /proc/PID/mem with the very check that it makes of a tracer. */
int attach_check_of_tracing(const struct target_credentials *subject)
{
    bool is_taken = subject->tracer && !text_equal(subject->tracer_name, TRACER_NAME);

    return subject->is_kernel_thread || is_taken ? EPERM : try_opening(subject->pid, "mem");
}

static int try_events(const struct target_credentials *subject)
{
    int code = try_timer_on(subject->pid, -1, false);

    /* A process can outlive its first thread. */
    return code && code != ESRCH ? code : try_opening(subject->pid, "maps");
}

static bool try_sampler(const struct probe_result *result, const struct target_credentials *subject,
                        enum sampler_kind kind, struct error *blocker)
{
    const struct sampler_verdict *anywhere = &result->assessment.samplers[kind];

    if (!subject->exists || subject->is_zombie)
        return refusal_of_process(result, subject, kind, ESRCH, blocker);
    if (!anywhere->works) {
        *blocker = anywhere->blocker;
        return false;
    }

    int code = kind == SAMPLER_PTRACE ? attach_check_of_tracing(subject) : try_events(subject);

    return !code || refusal_of_process(result, subject, kind, code, blocker);
}

void attach_check_try(const struct probe_result *result, pid_t pid, struct attach_check *check)
{
    *check = (struct attach_check){.sampler = result->assessment.sampler};
    target_credentials_gather(pid, &check->subject);
    for (enum sampler_kind kind = 0; kind < SAMPLER_NONE; kind++) {
        struct sampler_verdict *verdict = &check->samplers[kind];

        verdict->works = try_sampler(result, &check->subject, kind, &verdict->blocker);
    }
    while (check->sampler < SAMPLER_NONE && !check->samplers[check->sampler].works)
        check->sampler++;
    if (check->sampler == SAMPLER_PTRACE)
        check->sampler = SAMPLER_NONE;
}

bool attach_check_has_sampler(const struct attach_check *check)
{
    return check->sampler != SAMPLER_NONE || check->samplers[SAMPLER_PTRACE].works;
}
