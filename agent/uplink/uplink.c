#include "agent/uplink/uplink.h"

#include "agent/uplink/delivery.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "common/signals.h"
#include "common/text.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#define ASSET_TAG_PATH "/sys/class/dmi/id/board_asset_tag"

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

    int code = signals_start_masked_thread(&uplink->thread, delivery_run, uplink);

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

    backlog_note_offsets(uplink->backlog, clock_offsets_read());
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
