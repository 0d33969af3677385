#include "host/state/control_client.h"

#include "common/clock.h"
#include "common/shutdown.h"
#include "common/signals.h"
#include "common/wait.h"
#include "proto/net/wire.h"
#include "proto/segment.h"

#include <errno.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* A recording sends a batch each second, but a slow guest may take long to attach. */
#define TIMEOUT MINUTE
#define QUESTION_TIMEOUT (10 * SECOND)
#define KERNEL_SYMBOLS_LIMIT (16 * MIB)

struct call {
    struct wire *wire;
    struct codec *codec;
    int fd, finish_fd;
    int64_t finish_asked_at; /* or 0 */
    int64_t timeout;
    const char *guest; /* whose agent answers, or NULL */
};

static void call_auto(struct call *call)
{
    wire_free(call->wire);
    codec_free(call->codec);
}

static bool ask(struct call *call, Virtprof__Request *request, struct error *error)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;

    message.run_id = NO_RUN;
    message.body_case = VIRTPROF__MESSAGE__BODY_REQUEST;
    message.request = request;
    return wire_queue(call->wire, call->codec, &message, error);
}

static bool call_start(struct call *call, const char *state, Virtprof__Request *request,
                       struct error *error)
{
    call->guest = *request->guest ? request->guest : NULL;
    call->fd = state_connect(state, error);
    if (call->fd < 0)
        return false;
    call->wire = wire_new(call->fd, NULL);
    call->codec = codec_new();
    wire_queue_preamble(call->wire);
    return ask(call, request, error);
}

/* The first wish is passed on. A later signal gives up on the agent, which may never finish. */
static bool receive_finish_signal(struct call *call, struct error *error)
{
    Virtprof__Request finish = VIRTPROF__REQUEST__INIT;
    struct signalfd_siginfo pending; /* an eventfd fills only the start */
    bool is_signal = read(call->finish_fd, &pending, sizeof(pending)) == sizeof(pending);
    int64_t now = clock_monotonic();

    if (is_signal)
        shutdown_note_signal();
    if (call->finish_asked_at)
        return !is_signal || now - call->finish_asked_at < DOUBLE_SIGNAL_WINDOW ||
               error_set(error, "gave up waiting for the agent to finish");
    call->finish_asked_at = now;
    finish.question = VIRTPROF__QUESTION__QUESTION_FINISH;
    return ask(call, &finish, error);
}

static bool exchange(struct call *call, struct wait *wait, struct error *error)
{
    struct pollfd waits[] = {
        {call->fd, POLLIN | (wire_waits_to_write(call->wire) ? POLLOUT : 0), 0},
        {call->finish_fd, POLLIN, 0},
    };

    if (poll(waits, LENGTH(waits), WAIT_SLICE / MILLISECOND) <= 0)
        return wait_may_go_on(wait) || wait_fail(wait, error);
    if (waits[1].revents)
        return receive_finish_signal(call, error);
    return (wire_receive(call->wire, error) && wire_flush(call->wire, error)) ||
           error_prefix(error, "lost the collector");
}

/* The reply lasts until the next call. One that tells of a failure is a failure. */
static Virtprof__Reply *next_reply(struct call *call, struct error *error)
{
    struct wait wait = wait_begin(
        call->timeout, "%s%s", call->guest ? "the agent in " : "the collector", call->guest ?: "");
    struct frame_result frame;

    do {
        frame = wire_next(call->wire, call->codec, FRAME_UNPACKED_LIMIT, error);
        if (frame.kind == FRAME_REFUSED ||
            (frame.kind == FRAME_INCOMPLETE && !exchange(call, &wait, error)))
            return NULL;
    } while (!frame.message || frame.message->body_case != VIRTPROF__MESSAGE__BODY_REPLY);

    Virtprof__Reply *reply = frame.message->reply;

    if (!*reply->failure)
        return reply;
    error_set(error, "%s", reply->failure);
    error_remedy(error, "%s", reply->remedy);
    error->code = (int)reply->code;
    return NULL;
}

static Virtprof__Reply *ask_once(const char *state, Virtprof__Request *request, struct error *error)
{
    AUTO(call) struct call call = {.finish_fd = -1, .timeout = QUESTION_TIMEOUT};
    Virtprof__Reply *reply =
        call_start(&call, state, request, error) ? next_reply(&call, error) : NULL;

    return reply ? message_copy(&reply->base) : NULL;
}

bool control_check_agent(const Virtprof__Peer *agent, const char *guest, struct error *error)
{
    if (!agent) {
        error_set(error, "no agent named '%s' is connected", guest);
        error->code = ENOENT;
        return error_remedy(error, "'virtprof guests' lists those that are");
    }
    if (agent->allows_control)
        return true;
    error_set(error, "the agent in %s does not allow control", guest);
    error->code = EPERM;
    return error_remedy(error, "in the guest, run 'virtprof-agent stream' with --allow-control");
}

Virtprof__Reply *control_status(const char *state, struct error *error)
{
    Virtprof__Request request = VIRTPROF__REQUEST__INIT;

    request.question = VIRTPROF__QUESTION__QUESTION_STATUS;
    return ask_once(state, &request, error);
}

Virtprof__Reply *control_processes(const char *state, const char *guest, struct error *error)
{
    Virtprof__Request request = VIRTPROF__REQUEST__INIT;

    request.question = VIRTPROF__QUESTION__QUESTION_PROCESSES;
    request.guest = (char *)guest;
    return ask_once(state, &request, error);
}

bool control_kernel_symbols(const char *state, const char *guest, struct buffer *text,
                            struct error *error)
{
    Virtprof__Request request = VIRTPROF__REQUEST__INIT;
    AUTO(call) struct call call = {.finish_fd = -1, .timeout = TIMEOUT};

    request.question = VIRTPROF__QUESTION__QUESTION_KERNEL_SYMBOLS;
    request.guest = (char *)guest;
    if (!call_start(&call, state, &request, error))
        return false;
    for (Virtprof__Reply *reply; (reply = next_reply(&call, error));) {
        buffer_append(text, reply->kernel_symbols.data, reply->kernel_symbols.len);
        if (text->size > KERNEL_SYMBOLS_LIMIT)
            return error_set(error, "the agent sends more symbols than a kernel has");
        if (reply->is_last)
            return true;
    }
    return false;
}

void reply_auto(Virtprof__Reply **reply)
{
    virtprof__reply__free_unpacked(*reply, NULL);
}

/* It comes as a frame, so that its decoding has the same caps as any other batch of a guest's. */
static Virtprof__Batch *read_batch(struct codec *codec, struct segment *segment,
                                   ProtobufCBinaryData bytes, struct error *error)
{
    Virtprof__Message *message = frame_read(codec, bytes.data, bytes.len, error).message;

    if (!message || message->body_case != VIRTPROF__MESSAGE__BODY_BATCH ||
        message->batch->host_clocks) {
        error_set(error, "the agent sent something other than a batch of samples");
        return NULL;
    }
    return segment_take(segment, message->batch, error) ? message->batch : NULL;
}

/* An agent that keeps sending is never silent, and could fill the host's disk. */
static bool is_overdue(const struct call *call, int64_t planned_end)
{
    return clock_monotonic() - TIMEOUT > MIN(call->finish_asked_at ?: INT64_MAX, planned_end);
}

bool control_record(const char *state, const char *guest, Virtprof__Question question,
                    const Virtprof__Order *order, const struct control_sink *sink,
                    struct error *error)
{
    Virtprof__Request request = VIRTPROF__REQUEST__INIT;
    AUTO(call) struct call call = {.finish_fd = sink->finish_fd, .timeout = TIMEOUT};
    AUTO(codec) struct codec *codec = codec_new();
    AUTO(segment) struct segment segment = {0};
    int64_t planned_end = INT64_MAX;

    request.question = question;
    request.guest = (char *)guest;
    request.order = (Virtprof__Order *)order;
    if (!call_start(&call, state, &request, error))
        return false;
    for (Virtprof__Reply *reply; (reply = next_reply(&call, error));) {
        if (reply->is_last)
            return true;

        Virtprof__Batch *batch = read_batch(codec, &segment, reply->frame, error);

        if (!batch || !sink->take(sink->context, batch, error))
            break;
        if (order->duration_ns) /* counted from the first batch */
            planned_end = MIN(planned_end, clock_monotonic() + (int64_t)order->duration_ns);
        if (is_overdue(&call, planned_end))
            return error_set(error, "the agent still sends a minute after the end");
    }
    return false;
}
