#include "host/collector/dispatch.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "host/collector/control_server.h"

#include <errno.h>
#include <string.h>

#define CONNECTIONS_PER_GUEST 16
#define GROUP_DIVISOR 2 /* a group may have one part in so many of all connections */
#define RECEIPT_LIMIT 65536
#define HELLO_COST (256 * KIB)
#define RECEIPT_COST 256
#define TABLE_COST_DIVISOR 8
#define PACK_SEGMENTS_ABOVE (64 * MIB) /* held by all connections */

static const char *const transport_names[] = {
    [TRANSPORT_UNIX] = "unix",
    [TRANSPORT_SERIAL] = "serial",
    [TRANSPORT_VSOCK] = "vsock",
    [TRANSPORT_TLS] = "tls",
};

void dispatch_end(struct connection *connection)
{
    if (!connection->ingest)
        return;
    control_server_lose(connection->server->control_server, connection);
    connection->last_ended = connection->ingest->id;
    ingest_free(TAKE(connection->ingest));
    connection->ticket = 0;
    connection->owes_acknowledgement = false;
}

static void send_refusal(struct connection *connection, uint64_t conversation,
                         const struct error *error)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;
    Virtprof__Refusal refusal = VIRTPROF__REFUSAL__INIT;

    refusal.reason = (char *)error->message;
    refusal.remedy = (char *)error->remedy;
    refusal.is_final = error->code == EKEYREJECTED;
    message.run_id = NO_RUN;
    message.conversation = conversation;
    message.body_case = VIRTPROF__MESSAGE__BODY_REFUSAL;
    message.refusal = &refusal;
    connection_send(connection, &message);
}

static void close_run(struct connection *connection, uint64_t conversation,
                      const struct error *error)
{
    dispatch_end(connection);
    connection->last_ended = conversation;
    send_refusal(connection, conversation, error);
    if (error->code != EILSEQ || !connection_can_lose(connection))
        connection_hang_up(connection);
}

static void refuse(struct connection *connection, uint64_t conversation, const struct error *error)
{
    struct server *server = connection->server;
    bool is_loss = error->code == EILSEQ;

    if (connection->is_closing)
        return;
    server->health.broken_conversations += is_loss;
    server->health.refusals += !is_loss;
    if (server_may_log(server))
        log_warning("%s %s: %s", is_loss ? "starting over with" : "refused",
                    connection_name(connection), error->message);
    close_run(connection, conversation, error);
}

void dispatch_refuse(struct connection *connection, const struct error *error)
{
    struct ingest *ingest = connection->ingest;

    if (ingest && ingest_is_done(ingest))
        close_run(connection, ingest->id, error);
    else
        refuse(connection, ingest ? ingest->id : 0, error);
}

void dispatch_disconnect(struct connection *connection, const struct error *error)
{
    struct ingest *ingest = connection->ingest;

    if (connection->is_closing || (ingest ? ingest_is_done(ingest) : error->code == EPIPE))
        return;
    connection->server->health.refusals += !ingest;
    if (server_may_log(connection->server))
        log_warning("%s %s: %s", ingest ? "lost" : "could not take", connection_name(connection),
                    error->message);
}

void dispatch_send(struct connection *connection, Virtprof__Message *message)
{
    struct ingest *ingest = connection->ingest;
    struct error error;

    message->run_id = (ProtobufCBinaryData){RUN_ID_SIZE, ingest->run_id};
    message->conversation = ingest->id;
    message->agent_clock_ns = ingest->agent_clock;
    message->collector_clock_ns = clock_wall();
    if (connection_send(connection, message))
        return;
    error_set(&error, "it does not read the collector's answers");
    dispatch_refuse(connection, &error);
}

void dispatch_catch_up(struct connection *connection)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;
    Virtprof__Acknowledgement acknowledgement = VIRTPROF__ACKNOWLEDGEMENT__INIT;

    if (!connection->owes_acknowledgement)
        return;
    connection->owes_acknowledgement = false;
    acknowledgement.through_batch = connection->ingest->last_committed;
    acknowledgement.has_end = ingest_is_done(connection->ingest);
    if (acknowledgement.has_end && server_may_log(connection->server))
        log_note("%s has finished its run", connection_name(connection));
    message.body_case = VIRTPROF__MESSAGE__BODY_ACKNOWLEDGEMENT;
    message.acknowledgement = &acknowledgement;
    dispatch_send(connection, &message);
}

static void greet(struct connection *connection, const struct store_run *run)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;
    Virtprof__Greeting greeting = VIRTPROF__GREETING__INIT;
    size_t count = MIN(run->receipts.count, RECEIPT_LIMIT);
    AUTO_FREE uint64_t *numbers = allocate(count, sizeof(uint64_t));
    AUTO_FREE uint64_t *fingerprints = allocate(count, sizeof(uint64_t));

    for (size_t i = 0; i < count; i++) {
        numbers[i] = run->receipts.items[i].number;
        fingerprints[i] = run->receipts.items[i].fingerprint;
    }
    greeting.guest = connection->ingest->identity.name;
    greeting.highest_batch = run->highest_batch;
    greeting.stored_batches = numbers;
    greeting.stored_fingerprints = fingerprints;
    greeting.n_stored_batches = greeting.n_stored_fingerprints = count;
    message.body_case = VIRTPROF__MESSAGE__BODY_GREETING;
    message.greeting = &greeting;
    if (server_may_log(connection->server))
        log_note("%s connected over %s", greeting.guest, connection->ingest->peer.transport);
    dispatch_send(connection, &message);
}

void dispatch_take_result(struct connection *connection, const struct commit_job *result)
{
    struct error error;

    connection_charge(connection, result->run.receipts.count * RECEIPT_COST);
    if (result->ticket != connection->ticket)
        return;
    if (result->has_failed) {
        /* The cause is in the collector's log, and may name paths that are no guest's business. */
        bool is_full = committer_trouble(connection->server->committer).code == ENOSPC;

        error_set(&error, is_full ? "its disk is full" : "it cannot write to its store");
        error_remedy(&error, "see the collector's log");
        close_run(connection, connection->ingest->id, &error);
    } else if (!ingest_take_result(connection->ingest, result, &error)) {
        dispatch_refuse(connection, &error);
    } else if (result->guest) {
        greet(connection, &result->run);
    } else {
        connection->owes_acknowledgement = true;
        connection_wake(connection);
    }
}

static void submit(struct connection *connection, struct commit_job *job)
{
    job->connection = connection->number;
    job->ticket = connection->ticket;
    job->epoch = connection->ingest->epoch;
    committer_submit(connection->server->committer, job);
}

/* Ends any other conversation about the run, and counts those that the guest has left. */
static size_t displace_others(struct server *server, const char *guest, const uint8_t *run_id)
{
    struct connection *other;
    struct error error;
    size_t count = 0;

    error_set(&error, "this run has connected again");
    TAILQ_FOREACH (other, &server->connections, link) {
        if (!other->ingest || !text_equal(other->ingest->identity.name, guest))
            continue;
        if (memcmp(other->ingest->run_id, run_id, RUN_ID_SIZE) == 0)
            close_run(other, other->ingest->id, &error);
        else
            count++;
    }
    return count;
}

static bool is_group_full(struct server *server, const struct token *token)
{
    struct connection *other;
    size_t count = 0;

    if (!token->is_group)
        return false;
    TAILQ_FOREACH (other, &server->connections, link)
        count += other->ingest && other->ingest->identity.token.is_group &&
                 text_equal(other->ingest->identity.token.name, token->name);
    return count >= server->connection_limit / GROUP_DIVISOR;
}

static bool receive_hello(struct connection *connection, const Virtprof__Message *message,
                          struct error *error)
{
    struct server *server = connection->server;
    enum transport transport = connection->arrival.transport;
    struct guest_identity identity;
    struct commit_job question;

    dispatch_end(connection);
    if (!agent_auth_admit(server->auth, &connection->arrival, message->hello, &identity, error))
        return false;

    size_t others = displace_others(server, identity.name, message->run_id.data);

    if (others >= CONNECTIONS_PER_GUEST && transport != TRANSPORT_UNIX) {
        error_set(error, "%s already has %d connections", identity.name, CONNECTIONS_PER_GUEST);
        return error_remedy(error, "machines that share a token need 'virtprof token --group'");
    }
    if (is_group_full(server, &identity.token)) {
        error_set(error, "the group %s already has %zu connections", identity.token.name,
                  server->connection_limit / GROUP_DIVISOR);
        return error_remedy(error, "split it into several groups, or over several collectors");
    }
    connection_share_rate_limit(connection, identity.name);
    connection_charge(connection, HELLO_COST);
    connection->ingest = ingest_new(message, &identity, &question);
    connection->ingest->peer.transport = (char *)transport_names[transport];
    connection->ticket = ++server->last_number;
    submit(connection, &question);
    return true;
}

static void count_unknown(struct server *server, struct ingest *ingest,
                          const Virtprof__Batch *batch)
{
    uint64_t fields = message_count_unknown_fields(&batch->base), samples = 0;

    for (size_t i = 0; i < batch->n_tracks; i++)
        if ((unsigned)batch->tracks[i]->kind > VIRTPROF__KIND__KIND_OTHER)
            samples += batch->tracks[i]->n_stacks;
    server->health.unknown_fields += fields;
    server->health.unknown_samples += samples;
    if ((fields || samples) && !ingest->has_sent_unknown && server_may_log(server))
        log_warning("%s sends data that this collector does not understand; upgrade the collector",
                    ingest->identity.name);
    ingest->has_sent_unknown |= fields || samples;
}

static bool receive_batch(struct connection *connection, Virtprof__Message *message,
                          struct error *error)
{
    struct server *server = connection->server;
    struct ingest *ingest = connection->ingest;
    uint64_t lost_before = ingest->peer.lost_samples;
    struct commit_job job = {0};

    if (!ingest_take_batch(ingest, message, server->options->host, &job.row, error)) {
        connection_charge(connection, ROW_MEMORY_LIMIT); /* the most that trying can have cost */
        return false;
    }
    /* Each batch costs a pass over the segment's tables, to unpack them and to index its row. */
    connection_charge(connection, segment_memory(&ingest->segment) / TABLE_COST_DIVISOR);
    if (server->memory > PACK_SEGMENTS_ABOVE)
        packed_segment_pack(&ingest->packed, &ingest->segment);
    if (!job.row)
        return true;
    count_unknown(server, ingest, message->batch);
    server->health.lost_samples += ingest->peer.lost_samples - lost_before;
    connection_charge(connection, row_memory(job.row));
    submit(connection, &job);
    TAILQ_REMOVE(&server->connections, connection, link);
    TAILQ_INSERT_TAIL(&server->connections, connection, link);
    return true;
}

static bool receive_more(struct connection *connection, Virtprof__Message *message,
                         struct error *error)
{
    if (!ingest_follow(connection->ingest, message, error))
        return false;
    switch (message->body_case) {
    case VIRTPROF__MESSAGE__BODY_BATCH:
        return receive_batch(connection, message, error);
    case VIRTPROF__MESSAGE__BODY_END:
        connection->ingest->has_end = true;
        connection->owes_acknowledgement = true;
        return true;
    case VIRTPROF__MESSAGE__BODY_KEEP_ALIVE:
        connection->owes_acknowledgement = true;
        return true;
    case VIRTPROF__MESSAGE__BODY_REPLY:
        control_server_relay(connection->server->control_server, connection, message->reply);
        return true;
    default:
        connection->server->health.unknown_messages++;
        return true;
    }
}

/* On a serial port this is usual: the collector has restarted, or the guest was reverted. */
static void receive_stray(struct connection *connection, uint64_t conversation)
{
    struct error error;

    if (!connection_can_lose(connection)) {
        error_set(&error, "it did not begin with a hello");
        error_remedy(&error, "load recordings with 'virtprof import'");
        refuse(connection, conversation, &error);
    } else if (conversation != connection->last_ended) {
        error_set(&error, "it has no record of this conversation");
        error.code = EILSEQ;
        close_run(connection, conversation, &error);
    }
}

void dispatch_message(struct connection *connection, Virtprof__Message *message)
{
    uint64_t conversation = message->conversation;
    struct error error;

    if (message->body_case == VIRTPROF__MESSAGE__BODY_HELLO && conversation) {
        if (!receive_hello(connection, message, &error))
            refuse(connection, conversation, &error);
    } else if (!connection->ingest || conversation != connection->ingest->id) {
        receive_stray(connection, conversation);
    } else if (!receive_more(connection, message, &error)) {
        refuse(connection, conversation, &error);
    }
}
