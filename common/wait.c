#include "common/wait.h"

#include "common/log.h"
#include "common/shutdown.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>

static _Thread_local int64_t thread_deadline = INT64_MAX;

struct wait wait_begin(int64_t limit, const char *format, ...)
{
    struct wait wait = {.began = clock_monotonic()};
    va_list arguments;

    wait.deadline = wait.began + MIN(limit, INT64_MAX - wait.began);
    va_start(arguments, format);
    vsnprintf(wait.subject, sizeof(wait.subject), format, arguments);
    va_end(arguments);
    return wait;
}

void wait_set_thread_deadline(int64_t deadline)
{
    thread_deadline = deadline;
}

bool wait_may_go_on(struct wait *wait)
{
    int64_t now = clock_monotonic();

    if (now >= MIN(MIN(wait->deadline, thread_deadline), shutdown_deadline()))
        return false;
    if (!wait->is_reported && now - wait->began >= WAIT_REPORTED_AFTER) {
        log_warning("still waiting for %s", wait->subject);
        wait->is_reported = true;
    }
    return true;
}

bool wait_for_descriptor(struct wait *wait, int fd, short events)
{
    while (poll(&(struct pollfd){fd, events, 0}, 1, WAIT_SLICE / MILLISECOND) <= 0)
        if (!wait_may_go_on(wait))
            return false;
    return true;
}

bool wait_fail(const struct wait *wait, struct error *error)
{
    error_set(error, "gave up waiting for %s after %" PRId64 " s", wait->subject,
              (clock_monotonic() - wait->began + SECOND / 2) / SECOND);
    error->code = ETIMEDOUT;
    return false;
}
