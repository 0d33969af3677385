#include "host/collector/connection.h"

#include "common/clock.h"
#include "common/hash.h"
#include "host/collector/connection_table.h"
#include "host/collector/dispatch.h"
#include "host/collector/rate_limit.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#define HELLO_PATIENCE (10 * SECOND)
#define IDLE_LIMIT (2 * MINUTE)
#define LINGER_TIME (2 * SECOND)
#define HELLO_SIZE_LIMIT (64 * KIB)
#define UNSENT_LIMIT (64 * KIB)

/* Work is measured in bytes: those received, unpacked and made into rows. */
static const struct rate work_rate = {16 * MIB, 128 * MIB};
#define CONNECTION_COST (64 * KIB) /* covers a TLS handshake */
#define MESSAGE_COST (4 * KIB)
#define NOISE_COST 64
#define TURN_COST_LIMIT MIB

static const struct rate log_rate = {5, 200};

bool hub_may_log(struct hub *hub)
{
    if (allowance_wait(hub->log_allowance, log_rate))
        return false;
    allowance_spend(&hub->log_allowance, log_rate, 1);
    return true;
}

static bool is_serial(const struct connection *connection)
{
    return connection->arrival.transport == TRANSPORT_SERIAL;
}

/* A local peer may be a hypervisor that passes on a serial port. It has to begin well, though. */
bool connection_can_lose(const struct connection *connection)
{
    return is_serial(connection) || (connection->arrival.transport == TRANSPORT_UNIX &&
                                     (connection->intake || connection->last_ended));
}

const char *connection_name(const struct connection *connection)
{
    return connection->intake ? connection->intake->identity.name : connection->arrival.source;
}

void connection_wake(struct connection *connection)
{
    event_active(connection->timer, EV_TIMEOUT, 0);
}

bool connection_send(struct connection *connection, const Virtprof__Message *message)
{
    struct error error;

    connection_wake(connection);
    if (wire_unsent(connection->wire) > UNSENT_LIMIT)
        return false;
    if (message->body_case == VIRTPROF__MESSAGE__BODY_GREETING)
        wire_queue_preamble(connection->wire);
    return wire_queue(connection->wire, connection->hub->codec, message, &error);
}

/* Local agents all have one name, and are each their own affair. */
void connection_share_allowance(struct connection *connection, const char *name)
{
    if (connection->arrival.transport != TRANSPORT_UNIX)
        connection->allowance =
            &connection->hub->allowances[hash_bytes(name, strlen(name)) % ALLOWANCE_SLOTS];
}

void connection_charge(struct connection *connection, uint64_t cost)
{
    allowance_spend(connection->allowance, work_rate, cost);
    connection->turn_cost += cost;
}

/* Closing at once, with bytes unread, would reset the connection and lose the Refusal. */
void connection_hang_up(struct connection *connection)
{
    if (is_serial(connection))
        return;
    connection->is_closing = true;
    connection->deadline = clock_monotonic() + LINGER_TIME;
    connection_wake(connection);
}

static void charge_for_wire(struct connection *connection, uint64_t extra)
{
    uint64_t cost = wire_cost(connection->wire);

    connection_charge(connection, cost - connection->charged + extra);
    connection->charged = cost;
}

static void count_memory(struct connection *connection, size_t memory)
{
    connection->hub->memory += memory - connection->memory;
    connection->memory = memory;
}

void connection_forget_input(struct connection *connection)
{
    charge_for_wire(connection, 0);
    wire_discard(connection->wire);
    connection->has_frames = false;
    count_memory(connection, 0);
}

static void take_noise(struct connection *connection)
{
    struct error error;

    if (connection->intake) {
        error_set(&error, "bytes were lost or damaged on the way");
        error.code = EILSEQ;
    } else if (!connection_can_lose(connection)) {
        error_set(&error, "that is not a virtprof stream");
    } else {
        return;
    }
    dialogue_refuse(connection, &error);
}

static void read_frame(struct connection *connection)
{
    bool is_known = connection->intake || connection_can_lose(connection);
    struct error error;
    struct frame_result frame =
        wire_next(connection->wire, connection->hub->codec,
                  is_known ? FRAME_UNPACKED_LIMIT : HELLO_SIZE_LIMIT, &error);

    connection->has_frames = frame.kind != FRAME_INCOMPLETE;
    if (frame.kind == FRAME_MESSAGE)
        dialogue_hear(connection, frame.message);
    else if (frame.kind == FRAME_REFUSED)
        dialogue_refuse(connection, &error);
    else if (frame.kind == FRAME_NOISE)
        take_noise(connection);
    charge_for_wire(connection, frame.kind == FRAME_MESSAGE || frame.kind == FRAME_REFUSED
                                    ? MESSAGE_COST
                                    : NOISE_COST);
}

static bool lacks_room(const struct connection *connection)
{
    return connection->intake && !committer_has_room(connection->hub->committer);
}

/* While a connection is held back, its silence is not its fault. */
static bool may_read(struct connection *connection)
{
    connection->needs_room = lacks_room(connection);
    if (!connection->needs_room && !allowance_wait(*connection->allowance, work_rate))
        return true;
    if (connection->intake)
        connection->deadline = clock_monotonic() + IDLE_LIMIT;
    return false;
}

static bool receive(struct connection *connection, struct error *error)
{
    uint64_t before = wire_received(connection->wire);

    if (!connection->has_begun) {
        if (allowance_wait(*connection->allowance, work_rate))
            return true;
        connection_charge(connection, CONNECTION_COST);
        connection->has_begun = true;
    }
    if (!wire_receive(connection->wire, error))
        return false;
    connection->has_frames = wire_received(connection->wire) > before;
    connection->hub->health.received_bytes += wire_received(connection->wire) - before;
    return true;
}

static bool take_input(struct connection *connection, bool is_ready, struct error *error)
{
    connection->turn_cost = 0;
    if (is_ready && !connection->has_frames && !lacks_room(connection) &&
        !receive(connection, error))
        return false;

    bool has_heard = connection->has_frames;

    while (connection->has_frames && !connection->is_closing &&
           connection->turn_cost < TURN_COST_LIMIT && may_read(connection))
        read_frame(connection);
    if (has_heard && connection->intake)
        connection->deadline = clock_monotonic() + IDLE_LIMIT;
    if (connection->is_closing)
        connection_forget_input(connection);
    return true;
}

static bool has_deadline(const struct connection *connection)
{
    return connection->intake || !is_serial(connection);
}

/* False once the connection is over. */
static bool take_turn(struct connection *connection, bool is_ready, struct error *error)
{
    if (!take_input(connection, is_ready, error))
        return false;
    may_read(connection);
    if (has_deadline(connection) && clock_monotonic() >= connection->deadline) {
        if (connection->is_closing)
            return false;
        error_set(error, "it was silent for too long");
        dialogue_refuse(connection, error);
    }
    dialogue_catch_up(connection);
    if (!wire_flush(connection->wire, error))
        return false;
    if (connection->is_closing && !wire_unsent(connection->wire))
        shutdown(connection->fd, SHUT_WR);
    return true;
}

static void watch(struct event *event, bool is_wanted)
{
    if (is_wanted)
        event_add(event, NULL);
    else
        event_del(event);
}

/* A timer of no length runs only after the others that are ready have had their turns. */
static void schedule(struct connection *connection)
{
    int64_t pause = allowance_wait(*connection->allowance, work_rate);
    int64_t wait = has_deadline(connection) ? connection->deadline - clock_monotonic() : DAY;
    bool is_held = pause || connection->needs_room;

    if (pause || (connection->has_frames && !is_held))
        wait = MIN(wait, pause);

    struct timespec until = clock_timespec(MAX(wait, 0));

    watch(connection->readable, !is_held && !connection->has_frames);
    watch(connection->writable, wire_waits_to_write(connection->wire));
    event_add(connection->timer, &(struct timeval){until.tv_sec, until.tv_nsec / MICROSECOND});
}

static void on_event(UNUSED int fd, short what, void *context)
{
    struct connection *connection = context;
    struct error error = {0};

    if (!take_turn(connection, what & (EV_READ | EV_WRITE), &error)) {
        dialogue_part(connection, &error);
        connection_free(connection);
        return;
    }
    count_memory(connection, wire_memory(connection->wire) +
                                 (connection->intake ? intake_memory(connection->intake) : 0));
    schedule(connection);
    roster_limit_memory(connection->hub);
}

struct connection *connection_new(struct hub *hub, int fd, SSL_CTX *tls,
                                  const struct arrival *arrival)
{
    struct connection *connection = NEW(struct connection);

    connection->hub = hub;
    connection->number = ++hub->last_number;
    connection->arrival = *arrival;
    connection->fd = fd;
    connection->wire = wire_new(fd, tls);
    connection->allowance = &connection->own_allowance;
    connection_share_allowance(connection, arrival->source);
    connection->deadline =
        clock_monotonic() + (arrival->transport == TRANSPORT_UNIX ? IDLE_LIMIT : HELLO_PATIENCE);
    connection->readable =
        must_have(event_new(hub->events, fd, EV_READ | EV_PERSIST, on_event, connection));
    connection->writable =
        must_have(event_new(hub->events, fd, EV_WRITE | EV_PERSIST, on_event, connection));
    connection->timer = must_have(evtimer_new(hub->events, on_event, connection));

    TAILQ_INSERT_TAIL(&hub->connections, connection, link);
    map_put(&hub->connections_by_number, connection->number, connection);
    hub->health.connections++;
    schedule(connection);
    return connection;
}

void connection_free(struct connection *connection)
{
    struct hub *hub = connection->hub;
    struct error error;

    dialogue_catch_up(connection);
    wire_flush(connection->wire, &error);
    dialogue_end(connection);
    count_memory(connection, 0);
    TAILQ_REMOVE(&hub->connections, connection, link);
    map_remove(&hub->connections_by_number, connection->number);
    event_free(connection->readable);
    event_free(connection->writable);
    event_free(connection->timer);
    wire_free(connection->wire);
    free(connection);
}
