#include "agent/uplink/link.h"

#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "common/text.h"

#include <errno.h>
#include <poll.h>

#define ANSWER_SIZE_LIMIT (2 * MIB)
#define IN_FLIGHT_LIMIT 256
#define BATCHES_AT_ONCE 16 /* before the backlog is let go for a moment */
#define FRESH_CLOCK_LIMIT (2 * SECOND)

struct link {
    struct wire *wire;
    struct codec *codec;
    struct spool *spool;
    struct backlog *backlog; /* the spool's */
    struct remote_control *remote;
    Virtprof__Hello hello;
    uint64_t id, sequence;
    char *guest;

    int64_t timeout;
    int64_t heard_at; /* or when a slow link last took more of a frame */
    int64_t asked_at; /* 0 unless a Hello or KeepAlive awaits its answer */
    bool is_run_over, has_sent_end, is_done;
    bool has_more_to_send;
};

static bool say(struct link *conversation, const Virtprof__Message *message, struct error *error)
{
    const struct error *trouble = spool_trouble(conversation->spool);
    Virtprof__BacklogHealth health = VIRTPROF__BACKLOG_HEALTH__INIT;
    Virtprof__Message sent = *message;

    health.disk_trouble = (char *)(trouble ? trouble->message : "");
    health.dropped_samples = backlog_totals(conversation->backlog).dropped;
    sent.backlog_health = trouble || health.dropped_samples ? &health : NULL;
    sent.run_id = backlog_run_id(conversation->backlog);
    sent.conversation = conversation->id;
    sent.sequence = conversation->sequence++;
    sent.agent_clock_ns = clock_monotonic();
    spool_sync(conversation->spool); /* a later agent must know all that the collector may */
    return wire_queue(conversation->wire, conversation->codec, &sent, error);
}

static bool say_hello(struct link *conversation, struct error *error)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;
    struct backlog_totals totals = backlog_totals(conversation->backlog);

    conversation->asked_at = clock_monotonic();
    file_read_random(&conversation->id, sizeof(conversation->id));
    conversation->id = (conversation->id ^ conversation->asked_at) | 1;
    conversation->sequence = 0;

    conversation->hello.first_batch = totals.first_batch;
    conversation->hello.last_batch = totals.last_batch;
    message.body_case = VIRTPROF__MESSAGE__BODY_HELLO;
    message.hello = &conversation->hello;
    wire_queue_preamble(conversation->wire);
    return say(conversation, &message, error);
}

static bool say_keep_alive(struct link *conversation, struct error *error)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;
    Virtprof__KeepAlive keep_alive = VIRTPROF__KEEP_ALIVE__INIT;

    conversation->asked_at = clock_monotonic();
    message.body_case = VIRTPROF__MESSAGE__BODY_KEEP_ALIVE;
    message.keep_alive = &keep_alive;
    return say(conversation, &message, error);
}

static bool say_end(struct link *conversation, struct error *error)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;
    Virtprof__End end = VIRTPROF__END__INIT;

    conversation->has_sent_end = true;
    end.last_batch = backlog_totals(conversation->backlog).last_batch;
    message.body_case = VIRTPROF__MESSAGE__BODY_END;
    message.end = &end;
    return say(conversation, &message, error);
}

struct link *link_new(struct wire *wire, struct spool *spool, struct remote_control *remote,
                      const Virtprof__Hello *introduction, int64_t timeout)
{
    struct link *conversation = NEW(struct link);

    conversation->wire = wire;
    conversation->codec = codec_new();
    conversation->spool = spool;
    conversation->backlog = spool_backlog(spool);
    conversation->remote = remote;
    conversation->hello = *introduction;
    conversation->timeout = timeout;
    return conversation;
}

void link_free(struct link *conversation)
{
    if (!conversation)
        return;
    if (conversation->remote)
        remote_control_abandon(conversation->remote);
    wire_free(conversation->wire);
    codec_free(conversation->codec);
    free(conversation->guest);
    free(conversation);
}

static bool receive_greeting(struct link *conversation, const Virtprof__Greeting *greeting,
                             struct error *error)
{
    if (backlog_resume(conversation->backlog, greeting)) {
        log_note("the collector has batches of this run that this agent did not make, so the VM "
                 "was cloned or reverted; a new run begins");
        return say_hello(conversation, error);
    }
    conversation->guest = text_copy(greeting->guest);
    return true;
}

static bool receive_refusal(const Virtprof__Refusal *refusal, struct error *error)
{
    error_set(error, "the collector refused: %s", refusal->reason);
    error->code = refusal->is_final ? EKEYREJECTED : ECONNREFUSED;
    return error_remedy(error, "%s", refusal->remedy);
}

/* An answer that lay in a buffer, say while this process was stopped, gives a time that is past. */
static void receive_clock(struct link *conversation, const Virtprof__Message *message)
{
    int64_t now = clock_monotonic();

    if (message->collector_clock_ns > 0 && message->collector_clock_ns < INT64_MAX / 2 &&
        (!conversation->guest || message->agent_clock_ns > now - FRESH_CLOCK_LIMIT)) {
        backlog_note_offsets(conversation->backlog, clock_offsets_read());
        backlog_set_clock(conversation->backlog, message->collector_clock_ns, now);
    }
    conversation->heard_at = now;
    conversation->asked_at = 0;
}

static bool receive(struct link *conversation, const Virtprof__Message *message,
                    struct error *error)
{
    /* A collector that could not read the Hello does not know the conversation's number. */
    if (message->body_case == VIRTPROF__MESSAGE__BODY_REFUSAL &&
        (message->conversation == conversation->id || !message->conversation))
        return receive_refusal(message->refusal, error);
    if (message->conversation != conversation->id)
        return true;

    if (message->body_case == VIRTPROF__MESSAGE__BODY_GREETING && !conversation->guest) {
        if (!spool_accept_greeting(conversation->spool, message->greeting)) {
            error_set(error, "they were meant for another collector, or another guest's name");
            error->code = EKEYREJECTED;
            return false;
        }
        receive_clock(conversation, message);
        return receive_greeting(conversation, message->greeting, error);
    }
    if (message->body_case == VIRTPROF__MESSAGE__BODY_ACKNOWLEDGEMENT && conversation->guest) {
        receive_clock(conversation, message);
        backlog_acknowledge(conversation->backlog, message->acknowledgement->through_batch);
        conversation->is_done = conversation->has_sent_end && message->acknowledgement->has_end;
    }
    if (message->body_case == VIRTPROF__MESSAGE__BODY_REQUEST && conversation->remote)
        remote_control_receive(conversation->remote, message->request);
    return true;
}

/* Noise does no harm in this direction: each Acknowledgement says all that the one before did. */
static bool receive_all(struct link *conversation, struct error *error)
{
    if (!wire_receive(conversation->wire, error))
        return false;
    for (;;) {
        struct frame_result frame =
            wire_next(conversation->wire, conversation->codec, ANSWER_SIZE_LIMIT, error);

        if (frame.kind == FRAME_INCOMPLETE)
            return true;
        if (frame.kind == FRAME_REFUSED)
            return error_prefix(error, "cannot read the collector's answer");
        if (frame.kind == FRAME_MESSAGE && !receive(conversation, frame.message, error))
            return false;
    }
}

static bool can_send_batch(const struct link *conversation)
{
    return conversation->guest && !wire_unsent(conversation->wire) &&
           !backlog_is_all_sent(conversation->backlog) &&
           backlog_in_flight(conversation->backlog) < IN_FLIGHT_LIMIT;
}

/* Someone is waiting for these, so they go ahead of the backlog. */
static bool say_replies(struct link *conversation, struct error *error)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;

    message.body_case = VIRTPROF__MESSAGE__BODY_REPLY;
    while (conversation->remote && conversation->guest && !wire_unsent(conversation->wire) &&
           (message.reply = remote_control_next_reply(conversation->remote)))
        if (!say(conversation, &message, error) || !wire_flush(conversation->wire, error))
            return false;
    return true;
}

static bool say_all(struct link *conversation, struct error *error)
{
    struct wire *wire = conversation->wire;

    if (!wire_flush(wire, error))
        return false;
    if (!say_replies(conversation, error))
        return false;
    for (int i = 0; i < BATCHES_AT_ONCE && can_send_batch(conversation); i++)
        if (!say(conversation, backlog_next(conversation->backlog), error) ||
            !wire_flush(wire, error))
            return false;
    conversation->has_more_to_send = can_send_batch(conversation);
    if (conversation->guest && conversation->is_run_over && !conversation->has_sent_end &&
        backlog_is_all_sent(conversation->backlog))
        return say_end(conversation, error) && wire_flush(wire, error);
    return true;
}

/* A slow link that takes more of a frame is not silent. */
static bool flush_what_waited(struct link *conversation, struct error *error)
{
    size_t unsent = wire_unsent(conversation->wire);

    if (!wire_flush(conversation->wire, error))
        return false;
    if (conversation->guest && wire_unsent(conversation->wire) < unsent) {
        conversation->heard_at = clock_monotonic();
        conversation->asked_at = 0;
    }
    return true;
}

static int64_t end_of_timeout(const struct link *conversation)
{
    return (conversation->asked_at ? conversation->asked_at : conversation->heard_at) +
           conversation->timeout;
}

static bool check_timeout(struct link *conversation, struct error *error)
{
    if (clock_monotonic() < end_of_timeout(conversation))
        return true;
    if (!conversation->asked_at)
        return say_keep_alive(conversation, error);
    error_set(error, "the collector does not answer");
    error->code = ETIMEDOUT;
    return false;
}

bool link_advance(struct link *conversation, struct error *error)
{
    if (!(conversation->id ? receive_all(conversation, error) : say_hello(conversation, error)))
        return false;
    spool_sync(conversation->spool);
    return conversation->is_done ||
           (flush_what_waited(conversation, error) && check_timeout(conversation, error) &&
            say_all(conversation, error));
}

void link_end_run(struct link *conversation, int64_t timeout)
{
    conversation->is_run_over = true;
    conversation->timeout = timeout;
}

short link_events(const struct link *conversation)
{
    return POLLIN | (wire_waits_to_write(conversation->wire) ? POLLOUT : 0);
}

int64_t link_deadline(const struct link *conversation)
{
    return conversation->has_more_to_send ? 0 : end_of_timeout(conversation);
}

const char *link_guest(const struct link *conversation)
{
    return conversation->guest;
}

bool link_is_done(const struct link *conversation)
{
    return conversation->is_done;
}
