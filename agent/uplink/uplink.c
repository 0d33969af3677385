#include "agent/uplink/uplink.h"

#include "agent/uplink/earlier_runs.h"
#include "agent/uplink/link.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/hash.h"
#include "common/log.h"
#include "common/signals.h"
#include "common/text.h"
#include "proto/net/transport.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#define FIRST_DELAY (50 * MILLISECOND)
#define LONGEST_DELAY (10 * SECOND)
#define LONGEST_FINAL_DELAY (500 * MILLISECOND) /* once the run is over */
#define LEAST_TIMEOUT SECOND
#define USUAL_TIMEOUT_LIMIT (20 * SECOND)
#define FINAL_TIMEOUT (2 * SECOND)
#define TIMEOUT_DOUBLINGS 2
#define REPEAT_WARNING_AFTER (10 * MINUTE)
#define ASSET_TAG_PATH "/sys/class/dmi/id/board_asset_tag"

enum stage {
    STAGE_SAMPLING,
    STAGE_ENDING,
    STAGE_STOPPING,
};

struct uplink {
    struct uplink_options options;
    struct token token;
    SSL_CTX *tls;
    Virtprof__Machine *machine; /* a copy: the agent rewrites its own after a pause */
    Virtprof__Hello hello;
    char *asset_tag;
    struct spool_folder folder;
    struct remote_control *remote; /* NULL unless control is allowed */

    pthread_t thread;
    bool has_thread;
    int has_more_to_send, stage_changed, thread_ended; /* eventfds */

    /* The thread holds the lock except while it waits. */
    pthread_mutex_t lock;
    struct spool *spool;
    struct backlog *backlog; /* the spool's */
    enum stage stage;
    bool has_warned_of_drops;

    /* The thread's, until it is joined. */
    earlier_run_list earlier_runs;
    enum stage stage_seen;
    unsigned failures, timeouts; /* in a row */
    char *guest;
    struct error trouble;
    int64_t warned_at; /* of `trouble`; 0 while all is well */
    bool is_refused;
};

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

static void *deliver(void *context)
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

/* On EC2 the firmware has the instance's id. Elsewhere the tag is not known to be unique. */
static void write_hello(struct uplink *uplink)
{
    const Virtprof__Machine *machine = uplink->machine;
    Virtprof__Hello *hello = &uplink->hello;

    virtprof__hello__init(hello);
    hello->hostname = machine->hostname;
    hello->instance_type = machine->instance_type;
    hello->platform = machine->platform;
    hello->agent_version = machine->agent_version;
    if (uplink->tls)
        hello->token = (char *)uplink->options.token;
    uplink->asset_tag = file_read_text(KIB, ASSET_TAG_PATH);
    if (uplink->asset_tag && text_starts_with(uplink->asset_tag, "i-"))
        hello->instance_id = text_trim(uplink->asset_tag);
}

static bool start_thread(struct uplink *uplink, struct error *error)
{
    if (uplink->has_more_to_send < 0 || uplink->stage_changed < 0 || uplink->thread_ended < 0)
        return error_system(error, errno, "cannot make an eventfd");

    int code = signals_start_masked_thread(&uplink->thread, deliver, uplink);

    uplink->has_thread = code == 0;
    return uplink->has_thread || error_system(error, code, "cannot start a thread");
}

struct uplink *uplink_new(const struct uplink_options *options, struct error *error)
{
    AUTO(uplink) struct uplink *uplink = NEW(struct uplink);

    uplink->options = *options;
    uplink->machine = message_copy(&options->machine->base);
    pthread_mutex_init(&uplink->lock, NULL);
    uplink->has_more_to_send = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    uplink->stage_changed = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    uplink->thread_ended = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    if (options->address.transport == TRANSPORT_TLS) {
        if (!token_parse(options->token, &uplink->token, error))
            return NULL;
        uplink->tls = tls_client_context(uplink->token.pin, error);
        if (!uplink->tls)
            return NULL;
    }
    if (options->allows_control)
        uplink->remote = remote_control_new(options->labels, uplink->has_more_to_send);
    write_hello(uplink);
    spool_folder_open(&uplink->folder, &options->address, &uplink->token, uplink->machine);
    uplink->spool = spool_new(&uplink->folder, options->backlog_limit, error);
    if (!uplink->spool)
        return NULL;
    uplink->backlog = spool_backlog(uplink->spool);
    return start_thread(uplink, error) ? TAKE(uplink) : NULL;
}

static void enter_stage(struct uplink *uplink, enum stage stage)
{
    pthread_mutex_lock(&uplink->lock);
    uplink->stage = stage;
    eventfd_write(uplink->stage_changed, 1);
    pthread_mutex_unlock(&uplink->lock);
}

static void join_thread(struct uplink *uplink)
{
    if (!uplink->has_thread)
        return;
    enter_stage(uplink, STAGE_STOPPING);
    pthread_join(uplink->thread, NULL);
    uplink->has_thread = false;
}

void uplink_free(struct uplink *uplink)
{
    if (!uplink)
        return;
    join_thread(uplink);
    remote_control_free(uplink->remote);
    earlier_runs_release(&uplink->earlier_runs);
    spool_free(uplink->spool);
    spool_folder_release(&uplink->folder);
    SSL_CTX_free(uplink->tls);
    descriptor_auto(&uplink->has_more_to_send);
    descriptor_auto(&uplink->stage_changed);
    descriptor_auto(&uplink->thread_ended);
    pthread_mutex_destroy(&uplink->lock);
    virtprof__machine__free_unpacked(uplink->machine, NULL);
    free(uplink->asset_tag);
    free(uplink->guest);
    free(uplink);
}

bool uplink_add(struct uplink *uplink, Virtprof__Batch *batch, struct error *error)
{
    pthread_mutex_lock(&uplink->lock);

    bool is_added = backlog_add(uplink->backlog, batch, error);
    bool is_first_drop = backlog_totals(uplink->backlog).dropped && !uplink->has_warned_of_drops;

    uplink->has_warned_of_drops |= is_first_drop;
    spool_sync(uplink->spool);
    pthread_mutex_unlock(&uplink->lock);
    eventfd_write(uplink->has_more_to_send, 1);
    if (is_first_drop)
        log_warning("the backlog is full, so the oldest samples are being dropped and counted");
    return is_added;
}

struct backlog_totals uplink_totals(struct uplink *uplink)
{
    pthread_mutex_lock(&uplink->lock);

    struct backlog_totals totals = backlog_totals(uplink->backlog);

    pthread_mutex_unlock(&uplink->lock);
    return totals;
}

void uplink_end_run(struct uplink *uplink)
{
    enter_stage(uplink, STAGE_ENDING);
}

bool uplink_wait(struct uplink *uplink, int64_t deadline, int cancel_fd)
{
    struct pollfd waits[] = {{uplink->thread_ended, POLLIN, 0}, {cancel_fd, POLLIN, 0}};

    while (poll(waits, LENGTH(waits), clock_timeout_until(deadline)) <= 0)
        if (clock_monotonic() >= deadline)
            return false;
    return true;
}

bool uplink_stop(struct uplink *uplink, struct error *error)
{
    join_thread(uplink);
    if (!backlog_has_waiting(uplink->backlog) && !uplink->is_refused)
        return true;
    if (uplink->warned_at)
        *error = uplink->trouble;
    else
        error_set(error, "the collector did not acknowledge in time");
    error->code = uplink->is_refused ? EKEYREJECTED : 0;
    return error_prefix(error, "cannot deliver to %s", uplink->options.address.text);
}

static bool save_message(struct codec *codec, const Virtprof__Message *message,
                         struct recording_writer *writer, struct error *error)
{
    AUTO(buffer) struct buffer frame = {0};

    return frame_write(codec, message, &frame, error) &&
           recording_write_frames(writer, frame.bytes, frame.size, error);
}

bool uplink_save(struct uplink *uplink, struct recording_writer *writer, struct error *error)
{
    AUTO(codec) struct codec *codec = codec_new();
    Virtprof__Greeting nothing_stored = VIRTPROF__GREETING__INIT;
    Virtprof__Message last = VIRTPROF__MESSAGE__INIT;
    Virtprof__End end = VIRTPROF__END__INIT;

    backlog_resume(uplink->backlog, &nothing_stored);
    for (Virtprof__Message *message; (message = backlog_next(uplink->backlog));)
        if (!save_message(codec, message, writer, error))
            return false;

    end.last_batch = backlog_totals(uplink->backlog).last_batch;
    last.run_id = backlog_run_id(uplink->backlog);
    last.body_case = VIRTPROF__MESSAGE__BODY_END;
    last.end = &end;
    return save_message(codec, &last, writer, error);
}

const struct spool_folder *uplink_spool_folder(const struct uplink *uplink)
{
    return spool_trouble(uplink->spool) ? NULL : &uplink->folder;
}

const char *uplink_guest(const struct uplink *uplink)
{
    return uplink->guest;
}
