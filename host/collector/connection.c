#include "host/collector/connection.h"

#include "common/clock.h"
#include "common/hash.h"
#include "host/collector/connection_table.h"
#include "host/collector/dispatch.h"
#include "host/collector/rate_limit.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#define HELLO_TIMEOUT (10 * SECOND)
#define IDLE_LIMIT (2 * MINUTE)
#define LINGER_TIME (2 * SECOND)
#define HELLO_SIZE_LIMIT (64 * KIB)
#define UNSENT_LIMIT (64 * KIB)

/* Work is measured in bytes: those received, unpacked and made into rows. */
static const struct token_rate work_rate = {16 * MIB, 128 * MIB};
#define CONNECTION_COST (64 * KIB) /* covers a TLS handshake */
#define MESSAGE_COST (4 * KIB)
#define NOISE_COST 64
#define TURN_COST_LIMIT MIB

static const struct token_rate log_rate = {5, 200};

bool server_may_log(struct server *server)
{
    if (rate_limit_wait(server->log_rate_limit, log_rate))
        return false;
    rate_limit_spend(&server->log_rate_limit, log_rate, 1);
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
                                     (connection->ingest || connection->last_ended));
}

const char *connection_name(const struct connection *connection)
{
    return connection->ingest ? connection->ingest->identity.name : connection->arrival.source;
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
    return wire_queue(connection->wire, connection->server->codec, message, &error);
}

/* Local agents all have one name, and are each their own affair. */
void connection_share_rate_limit(struct connection *connection, const char *name)
{
    if (connection->arrival.transport != TRANSPORT_UNIX)
        connection->rate_limit =
            &connection->server->rate_limits[hash_bytes(name, strlen(name)) % RATE_LIMIT_SLOTS];
}

void connection_charge(struct connection *connection, uint64_t cost)
{
    rate_limit_spend(connection->rate_limit, work_rate, cost);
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
    connection->server->memory += memory - connection->memory;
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

    if (connection->ingest) {
        error_set(&error, "bytes were lost or damaged on the way");
        error.code = EILSEQ;
    } else if (!connection_can_lose(connection)) {
        error_set(&error, "that is not a virtprof stream");
    } else {
        return;
    }
    dispatch_refuse(connection, &error);
}

static void read_frame(struct connection *connection)
{
    bool is_known = connection->ingest || connection_can_lose(connection);
    struct error error;
    struct frame_result frame =
        wire_next(connection->wire, connection->server->codec,
                  is_known ? FRAME_UNPACKED_LIMIT : HELLO_SIZE_LIMIT, &error);

    connection->has_frames = frame.kind != FRAME_INCOMPLETE;
    if (frame.kind == FRAME_MESSAGE)
        dispatch_message(connection, frame.message);
    else if (frame.kind == FRAME_REFUSED)
        dispatch_refuse(connection, &error);
    else if (frame.kind == FRAME_NOISE)
        take_noise(connection);
    charge_for_wire(connection, frame.kind == FRAME_MESSAGE || frame.kind == FRAME_REFUSED
                                    ? MESSAGE_COST
                                    : NOISE_COST);
}

static bool lacks_room(const struct connection *connection)
{
    return connection->ingest && !committer_has_room(connection->server->committer);
}

/* While a connection is held back, its silence is not its fault. */
static bool may_read(struct connection *connection)
{
    connection->needs_room = lacks_room(connection);
    if (!connection->needs_room && !rate_limit_wait(*connection->rate_limit, work_rate))
        return true;
    if (connection->ingest)
        connection->deadline = clock_monotonic() + IDLE_LIMIT;
    return false;
}

static bool receive(struct connection *connection, struct error *error)
{
    uint64_t before = wire_received(connection->wire);

    if (!connection->has_begun) {
        if (rate_limit_wait(*connection->rate_limit, work_rate))
            return true;
        connection_charge(connection, CONNECTION_COST);
        connection->has_begun = true;
    }
    if (!wire_receive(connection->wire, error))
        return false;
    connection->has_frames = wire_received(connection->wire) > before;
    connection->server->health.received_bytes += wire_received(connection->wire) - before;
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
    if (has_heard && connection->ingest)
        connection->deadline = clock_monotonic() + IDLE_LIMIT;
    if (connection->is_closing)
        connection_forget_input(connection);
    return true;
}

static bool has_deadline(const struct connection *connection)
{
    return connection->ingest || !is_serial(connection);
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
        dispatch_refuse(connection, error);
    }
    dispatch_catch_up(connection);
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
    int64_t pause = rate_limit_wait(*connection->rate_limit, work_rate);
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
        dispatch_disconnect(connection, &error);
        connection_free(connection);
        return;
    }
    count_memory(connection, wire_memory(connection->wire) +
                                 (connection->ingest ? ingest_memory(connection->ingest) : 0));
    schedule(connection);
    connection_table_limit_memory(connection->server);
}

struct connection *connection_new(struct server *server, int fd, SSL_CTX *tls,
                                  const struct arrival *arrival)
{
    struct connection *connection = NEW(struct connection);

    connection->server = server;
    connection->number = ++server->last_number;
    connection->arrival = *arrival;
    connection->fd = fd;
    connection->wire = wire_new(fd, tls);
    connection->rate_limit = &connection->own_rate_limit;
    connection_share_rate_limit(connection, arrival->source);
    connection->deadline =
        clock_monotonic() + (arrival->transport == TRANSPORT_UNIX ? IDLE_LIMIT : HELLO_TIMEOUT);
    connection->readable =
        must_have(event_new(server->events, fd, EV_READ | EV_PERSIST, on_event, connection));
    connection->writable =
        must_have(event_new(server->events, fd, EV_WRITE | EV_PERSIST, on_event, connection));
    connection->timer = must_have(evtimer_new(server->events, on_event, connection));

    TAILQ_INSERT_TAIL(&server->connections, connection, link);
    map_put(&server->connections_by_number, connection->number, connection);
    server->health.connections++;
    schedule(connection);
    return connection;
}

void connection_free(struct connection *connection)
{
    struct server *server = connection->server;
    struct error error;

    dispatch_catch_up(connection);
    wire_flush(connection->wire, &error);
    dispatch_end(connection);
    count_memory(connection, 0);
    TAILQ_REMOVE(&server->connections, connection, link);
    map_remove(&server->connections_by_number, connection->number);
    event_free(connection->readable);
    event_free(connection->writable);
    event_free(connection->timer);
    wire_free(connection->wire);
    free(connection);
}
