#include "agent/uplink/remote_control.h"

#include "agent/uplink/process_list.h"
#include "agent/uplink/record_request.h"
#include "common/log.h"
#include "proto/net/wire.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>

#define ERRAND_LIMIT 4
#define OUTBOX_LIMIT (16 * MIB)

struct errand {
    struct errands *errands;
    Virtprof__Request *request; /* NULL in a free slot */
    pthread_t thread;

    /* Under the lock. */
    struct agent *agent;
    bool should_stop, is_abandoned, is_over;
};

struct errands {
    const string_list *labels;
    int reply_ready;
    struct errand slots[ERRAND_LIMIT];
    Virtprof__Reply *current;

    pthread_mutex_t lock;
    ARRAY(Virtprof__Reply *) outbox;
    size_t outbox_size;
};

struct errands *errands_new(const string_list *labels, int reply_ready)
{
    struct errands *errands = NEW(struct errands);

    errands->labels = labels;
    errands->reply_ready = reply_ready;
    pthread_mutex_init(&errands->lock, NULL);
    return errands;
}

/* A last reply is small, and may go over the limit so that the host hears why its errand ended. */
static bool post(struct errand *errand, Virtprof__Reply *reply)
{
    struct errands *errands = errand->errands;

    reply->id = errand->request->id;
    pthread_mutex_lock(&errands->lock);

    bool fits = errands->outbox_size < (reply->is_last ? 2 * OUTBOX_LIMIT : OUTBOX_LIMIT);

    if (fits && !errand->is_abandoned) {
        ARRAY_PUSH(&errands->outbox, message_copy(&reply->base));
        errands->outbox_size += sizeof(*reply) + virtprof__reply__get_packed_size(reply);
    }
    pthread_mutex_unlock(&errands->lock);
    eventfd_write(errands->reply_ready, 1);
    return fits;
}

/* `error` is NULL after a success. */
static void post_last(struct errand *errand, struct error *error)
{
    Virtprof__Reply reply = VIRTPROF__REPLY__INIT;

    reply.is_last = true;
    if (error) {
        reply.failure = error->message;
        reply.remedy = error->remedy;
        reply.code = error->code == EBUSY ? EBUSY : 0;
    }
    post(errand, &reply);
}

static void list_processes(struct errand *errand)
{
    AUTO(census) struct census census = {0};
    Virtprof__Reply reply = VIRTPROF__REPLY__INIT;

    census_take(&census);
    reply.is_last = true;
    reply.processes = census.processes.items;
    reply.n_processes = census.processes.count;
    post(errand, &reply);
}

static bool take_batch(void *context, Virtprof__Batch *batch, struct error *error)
{
    AUTO(codec) struct codec *codec = codec_new();
    AUTO(buffer) struct buffer frame = {0};
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;
    Virtprof__Reply reply = VIRTPROF__REPLY__INIT;

    message.run_id = NO_RUN;
    message.body_case = VIRTPROF__MESSAGE__BODY_BATCH;
    message.batch = batch;
    if (!frame_write(codec, &message, &frame, error))
        return false;
    reply.frame = (ProtobufCBinaryData){frame.size, frame.bytes};
    if (post(context, &reply))
        return true;
    error_set(error, "the link is too slow for this recording");
    return error_remedy(error, "ask for a lower rate, or fewer targets");
}

static void set_agent(struct errand *errand, struct agent *agent)
{
    pthread_mutex_lock(&errand->errands->lock);
    errand->agent = agent;
    if (agent && errand->should_stop)
        agent_stop(agent);
    pthread_mutex_unlock(&errand->errands->lock);
}

static bool record(struct errand *errand, struct error *error)
{
    AUTO(order) struct agent_options options = {.labels = *errand->errands->labels};

    if (!errand->request->order)
        return error_set(error, "the request does not say what to record");
    if (!order_read(errand->request->order, &options, error))
        return false;
    log_note("the host has asked for a recording");

    AUTO(agent) struct agent *agent = agent_new(&options, error);

    if (!agent)
        return false;
    set_agent(errand, agent);

    bool is_done = agent_run(agent, &(struct agent_sink){take_batch, errand}, error);

    set_agent(errand, NULL);
    return is_done && (agent_progress(agent).processes_ever ||
                       selection_explain_no_match(&options.targets, error));
}

static void *run_errand(void *context)
{
    struct errand *errand = context;
    struct error error;

    if (errand->request->question == VIRTPROF__QUESTION__QUESTION_PROCESSES)
        list_processes(errand);
    else
        post_last(errand, record(errand, &error) ? NULL : &error);

    pthread_mutex_lock(&errand->errands->lock);
    errand->is_over = true;
    pthread_mutex_unlock(&errand->errands->lock);
    return NULL;
}

static void clear_slot(struct errand *errand)
{
    if (errand->request)
        pthread_join(errand->thread, NULL);
    virtprof__request__free_unpacked(errand->request, NULL);
    *errand = (struct errand){0};
}

static struct errand *find_free_slot(struct errands *errands)
{
    TABLE_EACH (errand, errands->slots) {
        pthread_mutex_lock(&errands->lock);

        bool is_free = !errand->request || errand->is_over;

        pthread_mutex_unlock(&errands->lock);
        if (is_free) {
            clear_slot(errand);
            return errand;
        }
    }
    return NULL;
}

static bool start_errand(struct errands *errands, const Virtprof__Request *request,
                         struct error *error)
{
    if (request->question != VIRTPROF__QUESTION__QUESTION_PROCESSES &&
        request->question != VIRTPROF__QUESTION__QUESTION_RECORD) {
        error_set(error, "the agent does not know this request");
        return error_remedy(error, "upgrade it");
    }

    struct errand *errand = find_free_slot(errands);

    if (!errand) {
        error_set(error, "the agent is already busy with %d requests", ERRAND_LIMIT);
        error->code = EBUSY;
        return error_remedy(error, "try again when one has finished");
    }
    errand->errands = errands;
    errand->request = message_copy(&request->base);

    int code = pthread_create(&errand->thread, NULL, run_errand, errand);

    if (code)
        virtprof__request__free_unpacked(TAKE(errand->request), NULL);
    return !code || error_system(error, code, "the agent cannot start a thread");
}

static void stop_errand(struct errand *errand)
{
    errand->should_stop = true;
    if (errand->agent)
        agent_stop(errand->agent);
}

void errands_hear(struct errands *errands, const Virtprof__Request *request)
{
    struct errand refused = {.errands = errands, .request = (Virtprof__Request *)request};
    struct error error;

    if (request->question != VIRTPROF__QUESTION__QUESTION_FINISH) {
        if (!start_errand(errands, request, &error))
            post_last(&refused, &error);
        return;
    }
    pthread_mutex_lock(&errands->lock);
    TABLE_EACH (errand, errands->slots)
        if (errand->request && errand->request->id == request->id)
            stop_errand(errand);
    pthread_mutex_unlock(&errands->lock);
}

Virtprof__Reply *errands_next_reply(struct errands *errands)
{
    virtprof__reply__free_unpacked(TAKE(errands->current), NULL);
    pthread_mutex_lock(&errands->lock);
    if (errands->outbox.count) {
        Virtprof__Reply **replies = errands->outbox.items;

        errands->current = *replies;
        errands->outbox_size -= sizeof(**replies) + virtprof__reply__get_packed_size(*replies);
        memmove(replies, replies + 1, --errands->outbox.count * sizeof(Virtprof__Reply *));
    }
    pthread_mutex_unlock(&errands->lock);
    return errands->current;
}

void errands_abandon(struct errands *errands)
{
    pthread_mutex_lock(&errands->lock);
    TABLE_EACH (errand, errands->slots) {
        errand->is_abandoned = true;
        stop_errand(errand);
    }
    pthread_mutex_unlock(&errands->lock);
    while (errands_next_reply(errands))
        continue;
}

void errands_free(struct errands *errands)
{
    if (!errands)
        return;
    errands_abandon(errands);
    TABLE_EACH (errand, errands->slots)
        clear_slot(errand);
    ARRAY_RELEASE(&errands->outbox);
    pthread_mutex_destroy(&errands->lock);
    free(errands);
}
