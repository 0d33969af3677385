/* Connects to the collector, delivers each run's backlog, and tries again after a failure. */
#include "agent/uplink/delivery.h"

#include "common/clock.h"
#include "common/hash.h"
#include "common/log.h"
#include "common/text.h"
#include "proto/net/transport.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/eventfd.h>

#define FIRST_DELAY (50 * MILLISECOND)
#define LONGEST_DELAY (10 * SECOND)
#define LONGEST_FINAL_DELAY (500 * MILLISECOND) /* once the run is over */
#define LEAST_TIMEOUT SECOND
#define USUAL_TIMEOUT_LIMIT (20 * SECOND)
#define FINAL_TIMEOUT (2 * SECOND)
#define TIMEOUT_DOUBLINGS 2
#define REPEAT_WARNING_AFTER (10 * MINUTE)

static void clear_event(int fd)
{
    eventfd_t count;

    eventfd_read(fd, &count);
}

/* When the run ends, what went wrong before is forgotten, so that the next try comes at once. */
static bool notice_stage(struct uplink *uplink)
{
    if (uplink->stage_seen == uplink->stage)
        return false;
    clear_event(uplink->stage_changed);
    uplink->stage_seen = uplink->stage;
    uplink->failures = uplink->timeouts = 0;
    return true;
}

static void wait_for(struct uplink *uplink, int fd, short events, int64_t deadline)
{
    struct pollfd waits[] = {
        {fd, events, 0},
        {uplink->has_more_to_send, POLLIN, 0},
        {uplink->stage_changed, POLLIN, 0},
    };

    pthread_mutex_unlock(&uplink->lock);
    poll(waits, LENGTH(waits), clock_timeout_until(deadline));
    pthread_mutex_lock(&uplink->lock);
    if (waits[1].revents)
        clear_event(uplink->has_more_to_send);
}

/* It grows with each silence, or a collector that is merely slow would never be heard. */
static int64_t timeout(const struct uplink *uplink)
{
    int64_t most = uplink->stage == STAGE_SAMPLING ? USUAL_TIMEOUT_LIMIT : FINAL_TIMEOUT;
    /* A little over the interval, so that acknowledgements alone keep a link alive. */
    int64_t usual = MAX(uplink->options.interval / 2 * 3, LEAST_TIMEOUT);

    return MIN(usual, most) << MIN(uplink->timeouts, TIMEOUT_DOUBLINGS);
}

static void announce(struct uplink *uplink, const char *guest)
{
    if (!uplink->guest || uplink->warned_at)
        log_note("%s to %s as %s", uplink->guest ? "back, streaming" : "connected",
                 uplink->options.address.text, guest);
    free(uplink->guest);
    uplink->guest = text_copy(guest);
    uplink->timeouts = 0;
    uplink->warned_at = 0;
}

static int connect_unlocked(struct uplink *uplink, struct error *error)
{
    int64_t time_allowed = timeout(uplink);

    pthread_mutex_unlock(&uplink->lock);

    int fd =
        transport_connect(&uplink->options.address, time_allowed, uplink->stage_changed, error);

    pthread_mutex_lock(&uplink->lock);
    return fd;
}

/* True once there is nothing more to do for that run. */
static bool run_link(struct uplink *uplink, struct spool *spool, struct error *error)
{
    const struct backlog *backlog = spool_backlog(spool);
    bool is_current = spool == uplink->spool;
    int fd = connect_unlocked(uplink, error);

    if (fd < 0)
        return false;

    uplink->hello.allows_control = is_current && uplink->remote;

    AUTO(link)
    struct link *conversation =
        link_new(wire_new(fd, uplink->tls), spool, is_current ? uplink->remote : NULL,
                 &uplink->hello, timeout(uplink));
    uint64_t first_waiting = backlog_totals(backlog).first_batch;
    bool is_announced = false;

    for (; uplink->stage != STAGE_STOPPING; notice_stage(uplink)) {
        if (uplink->stage == STAGE_ENDING || !is_current)
            link_end_run(conversation, timeout(uplink));
        if (!link_advance(conversation, error))
            return false;

        const char *guest = link_guest(conversation);
        /* A collector with a full disk still greets, so a greeting alone proves little. */
        bool is_working = guest && (backlog_totals(backlog).first_batch > first_waiting ||
                                    !backlog_has_waiting(backlog));

        if (is_current && !is_announced && (is_working || (guest && !uplink->guest))) {
            announce(uplink, guest);
            is_announced = true;
        }
        if (is_working)
            uplink->failures = 0;
        if (link_is_done(conversation))
            break;
        wait_for(uplink, fd, link_events(conversation), link_deadline(conversation));
    }
    return true;
}

/* Reading a full backlog takes longer than the sampler can wait for the lock. */
static void find_earlier_runs(struct uplink *uplink)
{
    pthread_mutex_unlock(&uplink->lock);
    earlier_runs_find(&uplink->earlier_runs, &uplink->folder);
    pthread_mutex_lock(&uplink->lock);
}

static bool deliver_earlier_runs(struct uplink *uplink, struct error *error)
{
    for (find_earlier_runs(uplink); uplink->stage != STAGE_STOPPING;) {
        earlier_runs_trim(&uplink->earlier_runs, uplink->spool, SIZE_MAX);

        struct earlier_run *run = earlier_runs_next(&uplink->earlier_runs);

        if (!run)
            break;
        if (run_link(uplink, run->spool, error)) {
            const struct backlog *backlog = spool_backlog(run->spool);

            run->is_refused = backlog_has_waiting(backlog);
            log_note("delivered an earlier agent's %" PRIu64 " samples",
                     backlog_totals(backlog).delivered);
        } else if (error->code == EKEYREJECTED) {
            run->is_refused = true;
            error_prefix(error, "an earlier agent's samples stay in %s", uplink->folder.path);
            log_retry(error);
        } else {
            return false;
        }
    }
    return true;
}

/* A serial port has room for one conversation, so the runs take turns. */
static bool deliver_runs(struct uplink *uplink, struct error *error)
{
    if (!deliver_earlier_runs(uplink, error))
        return false;
    if (uplink->stage == STAGE_STOPPING || run_link(uplink, uplink->spool, error))
        return true;
    if (!uplink->warned_at) /* another collector may be the next to answer */
        ARRAY_EACH (run, &uplink->earlier_runs)
            run->is_refused = false;
    return false;
}

static void warn(struct uplink *uplink, const struct error *error)
{
    int64_t now = clock_monotonic();
    struct error shown = *error;

    if (uplink->warned_at && text_equal(error->message, uplink->trouble.message) &&
        now - uplink->warned_at < REPEAT_WARNING_AFTER)
        return;
    uplink->trouble = *error;
    uplink->warned_at = now;
    error_prefix(&shown, "%s is out of reach, so samples are kept for later",
                 uplink->options.address.text);
    log_retry(&shown);
}

/* The jitter keeps a restarted collector from meeting all of its agents at once. */
static void back_off(struct uplink *uplink)
{
    int64_t longest = uplink->stage == STAGE_SAMPLING ? LONGEST_DELAY : LONGEST_FINAL_DELAY;
    int64_t delay = MIN(FIRST_DELAY << MIN(uplink->failures, 16), longest);
    int64_t now = clock_monotonic();
    int64_t deadline = now + delay - (int64_t)(hash_number(now) % (delay / 2));

    uplink->failures++;
    while (!notice_stage(uplink) && clock_monotonic() < deadline)
        wait_for(uplink, -1, 0, deadline);
}

/* Anyone can show a wrong certificate, so that ends only a stream that has never got through. */
static bool is_for_good(const struct uplink *uplink, const struct error *error)
{
    return error->code == EKEYREJECTED || (error->code == ENOKEY && !uplink->guest);
}

void *delivery_run(void *context)
{
    struct uplink *uplink = context;
    struct error error;

    pthread_mutex_lock(&uplink->lock);
    while (uplink->stage != STAGE_STOPPING && !deliver_runs(uplink, &error)) {
        if (is_for_good(uplink, &error)) {
            uplink->is_refused = true;
            uplink->trouble = error;
            uplink->warned_at = clock_monotonic();
            if (uplink->options.on_refusal)
                uplink->options.on_refusal(uplink->options.context);
            break;
        }
        if (uplink->stage == STAGE_ENDING && !backlog_has_waiting(uplink->backlog))
            break;
        earlier_runs_trim(&uplink->earlier_runs, uplink->spool, uplink->options.backlog_limit);
        uplink->timeouts += error.code == ETIMEDOUT;
        if (uplink->stage != STAGE_STOPPING)
            warn(uplink, &error);
        back_off(uplink);
    }
    pthread_mutex_unlock(&uplink->lock);
    eventfd_write(uplink->thread_ended, 1);
    return NULL;
}
