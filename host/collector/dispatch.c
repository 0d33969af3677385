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
#define SHELVE_ABOVE (64 * MIB) /* held by all connections */

static const char *const transport_names[] = {
    [TRANSPORT_UNIX] = "unix",
    [TRANSPORT_SERIAL] = "serial",
    [TRANSPORT_VSOCK] = "vsock",
    [TRANSPORT_TLS] = "tls",
};

void dialogue_end(struct connection *connection)
{
    if (!connection->intake)
        return;
    switchboard_lose(connection->hub->switchboard, connection);
    connection->last_ended = connection->intake->id;
    intake_free(TAKE(connection->intake));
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

static void dismiss(struct connection *connection, uint64_t conversation, const struct error *error)
{
    dialogue_end(connection);
    connection->last_ended = conversation;
    send_refusal(connection, conversation, error);
    if (error->code != EILSEQ || !connection_can_lose(connection))
        connection_hang_up(connection);
}

static void refuse(struct connection *connection, uint64_t conversation, const struct error *error)
{
    struct hub *hub = connection->hub;
    bool is_loss = error->code == EILSEQ;

    if (connection->is_closing)
        return;
    hub->health.broken_conversations += is_loss;
    hub->health.refusals += !is_loss;
    if (hub_may_log(hub))
        log_warning("%s %s: %s", is_loss ? "starting over with" : "refused",
                    connection_name(connection), error->message);
    dismiss(connection, conversation, error);
}

void dialogue_refuse(struct connection *connection, const struct error *error)
{
    struct intake *intake = connection->intake;

    if (intake && intake_is_done(intake))
        dismiss(connection, intake->id, error);
    else
        refuse(connection, intake ? intake->id : 0, error);
}

void dialogue_part(struct connection *connection, const struct error *error)
{
    struct intake *intake = connection->intake;

    if (connection->is_closing || (intake ? intake_is_done(intake) : error->code == EPIPE))
        return;
    connection->hub->health.refusals += !intake;
    if (hub_may_log(connection->hub))
        log_warning("%s %s: %s", intake ? "lost" : "could not take", connection_name(connection),
                    error->message);
}

void dialogue_say(struct connection *connection, Virtprof__Message *message)
{
    struct intake *intake = connection->intake;
    struct error error;

    message->run_id = (ProtobufCBinaryData){RUN_ID_SIZE, intake->run_id};
    message->conversation = intake->id;
    message->agent_clock_ns = intake->agent_clock;
    message->collector_clock_ns = clock_wall();
    if (connection_send(connection, message))
        return;
    error_set(&error, "it does not read the collector's answers");
    dialogue_refuse(connection, &error);
}

void dialogue_catch_up(struct connection *connection)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;
    Virtprof__Acknowledgement acknowledgement = VIRTPROF__ACKNOWLEDGEMENT__INIT;

    if (!connection->owes_acknowledgement)
        return;
    connection->owes_acknowledgement = false;
    acknowledgement.through_batch = connection->intake->last_committed;
    acknowledgement.has_end = intake_is_done(connection->intake);
    if (acknowledgement.has_end && hub_may_log(connection->hub))
        log_note("%s has finished its run", connection_name(connection));
    message.body_case = VIRTPROF__MESSAGE__BODY_ACKNOWLEDGEMENT;
    message.acknowledgement = &acknowledgement;
    dialogue_say(connection, &message);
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
    greeting.guest = connection->intake->identity.name;
    greeting.highest_batch = run->highest_batch;
    greeting.stored_batches = numbers;
    greeting.stored_fingerprints = fingerprints;
    greeting.n_stored_batches = greeting.n_stored_fingerprints = count;
    message.body_case = VIRTPROF__MESSAGE__BODY_GREETING;
    message.greeting = &greeting;
    if (hub_may_log(connection->hub))
        log_note("%s connected over %s", greeting.guest, connection->intake->peer.transport);
    dialogue_say(connection, &message);
}

void dialogue_take_result(struct connection *connection, const struct job *result)
{
    struct error error;

    connection_charge(connection, result->run.receipts.count * RECEIPT_COST);
    if (result->ticket != connection->ticket)
        return;
    if (result->has_failed) {
        /* The cause is in the collector's log, and may name paths that are no guest's business. */
        bool is_full = committer_trouble(connection->hub->committer).code == ENOSPC;

        error_set(&error, is_full ? "its disk is full" : "it cannot write to its store");
        error_remedy(&error, "see the collector's log");
        dismiss(connection, connection->intake->id, &error);
    } else if (!intake_take_result(connection->intake, result, &error)) {
        dialogue_refuse(connection, &error);
    } else if (result->guest) {
        greet(connection, &result->run);
    } else {
        connection->owes_acknowledgement = true;
        connection_wake(connection);
    }
}

static void submit(struct connection *connection, struct job *job)
{
    job->connection = connection->number;
    job->ticket = connection->ticket;
    job->epoch = connection->intake->epoch;
    committer_submit(connection->hub->committer, job);
}

/* Ends any other conversation about the run, and counts those that the guest has left. */
static size_t displace_others(struct hub *hub, const char *guest, const uint8_t *run_id)
{
    struct connection *other;
    struct error error;
    size_t count = 0;

    error_set(&error, "this run has connected again");
    TAILQ_FOREACH (other, &hub->connections, link) {
        if (!other->intake || !text_equal(other->intake->identity.name, guest))
            continue;
        if (memcmp(other->intake->run_id, run_id, RUN_ID_SIZE) == 0)
            dismiss(other, other->intake->id, &error);
        else
            count++;
    }
    return count;
}

static bool is_group_full(struct hub *hub, const struct token *token)
{
    struct connection *other;
    size_t count = 0;

    if (!token->is_group)
        return false;
    TAILQ_FOREACH (other, &hub->connections, link)
        count += other->intake && other->intake->identity.token.is_group &&
                 text_equal(other->intake->identity.token.name, token->name);
    return count >= hub->connection_limit / GROUP_DIVISOR;
}

static bool hear_hello(struct connection *connection, const Virtprof__Message *message,
                       struct error *error)
{
    struct hub *hub = connection->hub;
    enum transport transport = connection->arrival.transport;
    struct guest_identity identity;
    struct job question;

    dialogue_end(connection);
    if (!gate_admit(hub->gate, &connection->arrival, message->hello, &identity, error))
        return false;

    size_t others = displace_others(hub, identity.name, message->run_id.data);

    if (others >= CONNECTIONS_PER_GUEST && transport != TRANSPORT_UNIX) {
        error_set(error, "%s already has %d connections", identity.name, CONNECTIONS_PER_GUEST);
        return error_remedy(error, "machines that share a token need 'virtprof token --group'");
    }
    if (is_group_full(hub, &identity.token)) {
        error_set(error, "the group %s already has %zu connections", identity.token.name,
                  hub->connection_limit / GROUP_DIVISOR);
        return error_remedy(error, "split it into several groups, or over several collectors");
    }
    connection_share_allowance(connection, identity.name);
    connection_charge(connection, HELLO_COST);
    connection->intake = intake_new(message, &identity, &question);
    connection->intake->peer.transport = (char *)transport_names[transport];
    connection->ticket = ++hub->last_number;
    submit(connection, &question);
    return true;
}

static bool hear_batch(struct connection *connection, Virtprof__Message *message,
                       struct error *error)
{
    struct hub *hub = connection->hub;
    struct intake *intake = connection->intake;
    uint64_t lost_before = intake->peer.lost_samples;
    struct job job = {0};

    if (!intake_take_batch(intake, message, hub->options->host, &job.row, error)) {
        connection_charge(connection, ROW_MEMORY_LIMIT); /* the most that trying can have cost */
        return false;
    }
    /* Each batch costs a pass over the segment's tables, to unshelve them and to index its row. */
    connection_charge(connection, segment_memory(&intake->segment) / TABLE_COST_DIVISOR);
    if (hub->memory > SHELVE_ABOVE)
        shelf_put_away(&intake->shelf, &intake->segment);
    if (!job.row)
        return true;
    hub->health.lost_samples += intake->peer.lost_samples - lost_before;
    connection_charge(connection, row_memory(job.row));
    submit(connection, &job);
    TAILQ_REMOVE(&hub->connections, connection, link);
    TAILQ_INSERT_TAIL(&hub->connections, connection, link);
    return true;
}

static bool hear_more(struct connection *connection, Virtprof__Message *message,
                      struct error *error)
{
    if (!intake_follow(connection->intake, message, error))
        return false;
    switch (message->body_case) {
    case VIRTPROF__MESSAGE__BODY_BATCH:
        return hear_batch(connection, message, error);
    case VIRTPROF__MESSAGE__BODY_END:
        connection->intake->has_end = true;
        connection->owes_acknowledgement = true;
        return true;
    case VIRTPROF__MESSAGE__BODY_KEEP_ALIVE:
        connection->owes_acknowledgement = true;
        return true;
    case VIRTPROF__MESSAGE__BODY_REPLY:
        switchboard_relay(connection->hub->switchboard, connection, message->reply);
        return true;
    default:
        return true;
    }
}

/* On a serial port this is usual: the collector has restarted, or the guest was reverted. */
static void hear_stray(struct connection *connection, uint64_t conversation)
{
    struct error error;

    if (!connection_can_lose(connection)) {
        error_set(&error, "it did not begin with a hello");
        error_remedy(&error, "load recordings with 'virtprof import'");
        refuse(connection, conversation, &error);
    } else if (conversation != connection->last_ended) {
        error_set(&error, "it has no record of this conversation");
        error.code = EILSEQ;
        dismiss(connection, conversation, &error);
    }
}

void dialogue_hear(struct connection *connection, Virtprof__Message *message)
{
    uint64_t conversation = message->conversation;
    struct error error;

    if (message->body_case == VIRTPROF__MESSAGE__BODY_HELLO && conversation) {
        if (!hear_hello(connection, message, &error))
            refuse(connection, conversation, &error);
    } else if (!connection->intake || conversation != connection->intake->id) {
        hear_stray(connection, conversation);
    } else if (!hear_more(connection, message, &error)) {
        refuse(connection, conversation, &error);
    }
}
