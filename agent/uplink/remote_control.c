#include "agent/uplink/remote_control.h"

#include "agent/uplink/process_list.h"
#include "agent/uplink/record_request.h"
#include "common/log.h"
#include "proto/net/wire.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>

#define CONTROL_JOB_LIMIT 4
#define SYMBOLS_PART (256 * KIB)
#define OUTBOX_LIMIT (16 * MIB)

struct control_job {
    struct remote_control *remote;
    Virtprof__Request *request; /* NULL in a free slot */
    pthread_t thread;

    /* Under the lock. */
    struct agent *agent;
    bool should_stop, is_abandoned, is_over;
};

struct remote_control {
    const string_list *labels;
    int reply_ready;
    struct control_job slots[CONTROL_JOB_LIMIT];
    Virtprof__Reply *current;

    pthread_mutex_t lock;
    ARRAY(Virtprof__Reply *) outbox;
    size_t outbox_size;
};

struct remote_control *remote_control_new(const string_list *labels, int reply_ready)
{
    struct remote_control *remote = NEW(struct remote_control);

    remote->labels = labels;
    remote->reply_ready = reply_ready;
    pthread_mutex_init(&remote->lock, NULL);
    return remote;
}

/* A last reply is small, and may go over the limit so that the host hears why its job ended. */
static bool post(struct control_job *job, Virtprof__Reply *reply)
{
    struct remote_control *remote = job->remote;

    reply->id = job->request->id;
    pthread_mutex_lock(&remote->lock);

    bool fits = remote->outbox_size < (reply->is_last ? 2 * OUTBOX_LIMIT : OUTBOX_LIMIT);

    if (fits && !job->is_abandoned) {
        ARRAY_PUSH(&remote->outbox, message_copy(&reply->base));
        remote->outbox_size += sizeof(*reply) + virtprof__reply__get_packed_size(reply);
    }
    pthread_mutex_unlock(&remote->lock);
    eventfd_write(remote->reply_ready, 1);
    return fits;
}

/* `error` is NULL after a success. */
static void post_last(struct control_job *job, struct error *error)
{
    Virtprof__Reply reply = VIRTPROF__REPLY__INIT;

    reply.is_last = true;
    if (error) {
        reply.failure = error->message;
        reply.remedy = error->remedy;
        reply.code = error->code == EBUSY ? EBUSY : 0;
    }
    post(job, &reply);
}

static void list_processes(struct control_job *job)
{
    AUTO(process_list) struct process_list process_list = {0};
    Virtprof__Reply reply = VIRTPROF__REPLY__INIT;

    process_list_take(&process_list);
    reply.is_last = true;
    reply.processes = process_list.processes.items;
    reply.n_processes = process_list.processes.count;
    post(job, &reply);
}

static bool send_kernel_symbols(struct control_job *job, struct error *error)
{
    AUTO(buffer) struct buffer text = {0};
    Virtprof__Reply reply = VIRTPROF__REPLY__INIT;
    FILE *file = fopen("/proc/kallsyms", "re");
    char line[1024];

    if (!file)
        return error_system(error, errno, "cannot read /proc/kallsyms");
    while (fgets(line, sizeof(line), file))
        if (strstr(line, " t ") || strstr(line, " T ") || strstr(line, " W ") ||
            strstr(line, " _etext"))
            buffer_printf(&text, "%s", line);
    fclose(file);
    log_note("the host has asked for the kernel's symbols");
    for (size_t at = 0; at < text.size; at += SYMBOLS_PART) {
        reply.kernel_symbols =
            (ProtobufCBinaryData){MIN(text.size - at, SYMBOLS_PART), text.bytes + at};
        if (!post(job, &reply))
            return error_set(error, "the kernel has too many symbols");
    }
    return true;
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

static void set_agent(struct control_job *job, struct agent *agent)
{
    pthread_mutex_lock(&job->remote->lock);
    job->agent = agent;
    if (agent && job->should_stop)
        agent_stop(agent);
    pthread_mutex_unlock(&job->remote->lock);
}

static bool record(struct control_job *job, struct error *error)
{
    AUTO(order) struct agent_options options = {.labels = *job->remote->labels};

    if (!job->request->order)
        return error_set(error, "the request does not say what to record");
    if (!record_request_parse(job->request->order, &options, error))
        return false;
    if (job->request->question == VIRTPROF__QUESTION__QUESTION_DUMP)
        agent_options_set_dump(&options);
    log_note("the host has asked for a %s", options.sampling.is_dump ? "dump" : "recording");

    AUTO(agent) struct agent *agent = agent_new(&options, error);

    if (!agent)
        return false;
    set_agent(job, agent);

    bool is_done = agent_run(agent, &(struct agent_sink){take_batch, job}, error);

    set_agent(job, NULL);
    return is_done && (agent_progress(agent).processes_ever ||
                       selection_explain_no_match(&options.targets, error));
}

static void *run_control_job(void *context)
{
    struct control_job *job = context;
    struct error error;

    if (job->request->question == VIRTPROF__QUESTION__QUESTION_PROCESSES)
        list_processes(job);
    else if (job->request->question == VIRTPROF__QUESTION__QUESTION_KERNEL_SYMBOLS)
        post_last(job, send_kernel_symbols(job, &error) ? NULL : &error);
    else
        post_last(job, record(job, &error) ? NULL : &error);

    pthread_mutex_lock(&job->remote->lock);
    job->is_over = true;
    pthread_mutex_unlock(&job->remote->lock);
    return NULL;
}

static void clear_slot(struct control_job *job)
{
    if (job->request)
        pthread_join(job->thread, NULL);
    virtprof__request__free_unpacked(job->request, NULL);
    *job = (struct control_job){0};
}

static struct control_job *find_free_slot(struct remote_control *remote)
{
    TABLE_EACH (job, remote->slots) {
        pthread_mutex_lock(&remote->lock);

        bool is_free = !job->request || job->is_over;

        pthread_mutex_unlock(&remote->lock);
        if (is_free) {
            clear_slot(job);
            return job;
        }
    }
    return NULL;
}

static bool start_control_job(struct remote_control *remote, const Virtprof__Request *request,
                              struct error *error)
{
    if (request->question != VIRTPROF__QUESTION__QUESTION_PROCESSES &&
        request->question != VIRTPROF__QUESTION__QUESTION_RECORD &&
        request->question != VIRTPROF__QUESTION__QUESTION_DUMP &&
        request->question != VIRTPROF__QUESTION__QUESTION_KERNEL_SYMBOLS) {
        error_set(error, "the agent does not know this request");
        return error_remedy(error, "upgrade it");
    }

    struct control_job *job = find_free_slot(remote);

    if (!job) {
        error_set(error, "the agent is already busy with %d requests", CONTROL_JOB_LIMIT);
        error->code = EBUSY;
        return error_remedy(error, "try again when one has finished");
    }
    job->remote = remote;
    job->request = message_copy(&request->base);

    int code = pthread_create(&job->thread, NULL, run_control_job, job);

    if (code)
        virtprof__request__free_unpacked(TAKE(job->request), NULL);
    return !code || error_system(error, code, "the agent cannot start a thread");
}

static void stop_control_job(struct control_job *job)
{
    job->should_stop = true;
    if (job->agent)
        agent_stop(job->agent);
}

void remote_control_receive(struct remote_control *remote, const Virtprof__Request *request)
{
    struct control_job refused = {.remote = remote, .request = (Virtprof__Request *)request};
    struct error error;

    if (request->question != VIRTPROF__QUESTION__QUESTION_FINISH) {
        if (!start_control_job(remote, request, &error))
            post_last(&refused, &error);
        return;
    }
    pthread_mutex_lock(&remote->lock);
    TABLE_EACH (job, remote->slots)
        if (job->request && job->request->id == request->id)
            stop_control_job(job);
    pthread_mutex_unlock(&remote->lock);
}

Virtprof__Reply *remote_control_next_reply(struct remote_control *remote)
{
    virtprof__reply__free_unpacked(TAKE(remote->current), NULL);
    pthread_mutex_lock(&remote->lock);
    if (remote->outbox.count) {
        Virtprof__Reply **replies = remote->outbox.items;

        remote->current = *replies;
        remote->outbox_size -= sizeof(**replies) + virtprof__reply__get_packed_size(*replies);
        memmove(replies, replies + 1, --remote->outbox.count * sizeof(Virtprof__Reply *));
    }
    pthread_mutex_unlock(&remote->lock);
    return remote->current;
}

void remote_control_abandon(struct remote_control *remote)
{
    pthread_mutex_lock(&remote->lock);
    TABLE_EACH (job, remote->slots) {
        job->is_abandoned = true;
        stop_control_job(job);
    }
    pthread_mutex_unlock(&remote->lock);
    while (remote_control_next_reply(remote))
        continue;
}

void remote_control_free(struct remote_control *remote)
{
    if (!remote)
        return;
    remote_control_abandon(remote);
    TABLE_EACH (job, remote->slots)
        clear_slot(job);
    ARRAY_RELEASE(&remote->outbox);
    pthread_mutex_destroy(&remote->lock);
    free(remote);
}
