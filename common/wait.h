/*
 * Waiting for something outside the program. Every such wait has a deadline, is reported once it
 * has lasted a few seconds, and ends soon after a signal has asked the program to stop.
 *
 *     struct wait wait = wait_begin(MINUTE, "ClickHouse at %s", server);
 *     while (!is_ready_within(WAIT_SLICE))
 *         if (!wait_may_go_on(&wait))
 *             return wait_fail(&wait, error);
 */
#pragma once

#include "common/clock.h"
#include "common/error.h"

#define WAIT_SLICE (200 * MILLISECOND)
#define WAIT_REPORTED_AFTER (3 * SECOND)

struct wait {
    char subject[256];
    int64_t began, deadline;
    bool is_reported;
};

struct wait wait_begin(int64_t limit, const char *format, ...) PRINTF_LIKE(2, 3);
/* Call it at least once a WAIT_SLICE. */
bool wait_may_go_on(struct wait *wait);
/* False if the wait ended first. `events` are poll()'s. */
bool wait_for_descriptor(struct wait *wait, int fd, short events);
/* Says for what, and for how long, with the code ETIMEDOUT. Returns false. */
bool wait_fail(const struct wait *wait, struct error *error);

/* No wait that this thread makes goes on past `deadline`. INT64_MAX lifts that. */
void wait_set_thread_deadline(int64_t deadline);
