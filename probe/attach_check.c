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
int prospect_of_tracing(const struct subject *subject)
{
    bool is_taken = subject->tracer && !text_equal(subject->tracer_name, TRACER_NAME);

    return subject->is_kernel_thread || is_taken ? EPERM : try_opening(subject->pid, "mem");
}

static int try_events(const struct subject *subject)
{
    int code = try_timer_on(subject->pid, -1, false);

    /* A process can outlive its first thread. */
    return code && code != ESRCH ? code : try_opening(subject->pid, "maps");
}

static bool try_sampler(const struct survey *survey, const struct subject *subject,
                        enum sampler_kind kind, struct error *obstacle)
{
    const struct sampler_verdict *anywhere = &survey->assessment.samplers[kind];

    if (!subject->exists || subject->is_zombie)
        return refusal_of_process(survey, subject, kind, ESRCH, obstacle);
    if (!anywhere->works) {
        *obstacle = anywhere->obstacle;
        return false;
    }

    int code = kind == SAMPLER_PTRACE ? prospect_of_tracing(subject) : try_events(subject);

    return !code || refusal_of_process(survey, subject, kind, code, obstacle);
}

void prospect_try(const struct survey *survey, pid_t pid, struct prospect *prospect)
{
    *prospect = (struct prospect){.sampler = survey->assessment.sampler};
    subject_gather(pid, &prospect->subject);
    for (enum sampler_kind kind = 0; kind < SAMPLER_NONE; kind++) {
        struct sampler_verdict *verdict = &prospect->samplers[kind];

        verdict->works = try_sampler(survey, &prospect->subject, kind, &verdict->obstacle);
    }
    while (prospect->sampler < SAMPLER_NONE && !prospect->samplers[prospect->sampler].works)
        prospect->sampler++;
    if (prospect->sampler == SAMPLER_PTRACE)
        prospect->sampler = SAMPLER_NONE;
}

bool prospect_has_sampler(const struct prospect *prospect)
{
    return prospect->sampler != SAMPLER_NONE || prospect->samplers[SAMPLER_PTRACE].works;
}
