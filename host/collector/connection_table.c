#include "host/collector/connection_table.h"

#include "common/text.h"
#include "host/collector/dispatch.h"

#include <string.h>

#define STRANGER_LIMIT 1024
#define MEMORY_LIMIT (1024 * MIB)

static bool is_stranger(const struct connection *connection)
{
    return !connection->intake && connection->arrival.transport != TRANSPORT_SERIAL;
}

/* Whoever floods the collector with connections loses its own first. */
bool roster_make_room(struct hub *hub, const struct arrival *arrival)
{
    struct connection *connection, *oldest = NULL, *oldest_alike = NULL;
    bool is_full = hub->connections_by_number.count >= hub->connection_limit;
    size_t strangers = 0;

    TAILQ_FOREACH (connection, &hub->connections, link) {
        if (!is_stranger(connection))
            continue;
        strangers++;
        oldest = oldest ?: connection;
        if (!oldest_alike && text_equal(connection->arrival.source, arrival->source))
            oldest_alike = connection;
    }
    if (!is_full && strangers < STRANGER_LIMIT)
        return true;
    if (oldest)
        connection_free(oldest_alike ?: oldest);
    hub->health.refusals++;
    return oldest != NULL;
}

void roster_take_results(struct hub *hub)
{
    AUTO(jobs) job_list results = committer_take_results(hub->committer);
    struct connection *connection;

    TAILQ_FOREACH (connection, &hub->connections, link)
        if (connection->needs_room)
            connection_wake(connection);
    ARRAY_EACH (result, &results) {
        connection = map_get(&hub->connections_by_number, result->connection);
        if (connection)
            dialogue_take_result(connection, result);
    }
}

void roster_apply_revocations(struct hub *hub)
{
    struct connection *connection;
    struct error error;

    gate_refresh(hub->gate);
    TAILQ_FOREACH (connection, &hub->connections, link)
        if (connection->intake &&
            !gate_still_admits(hub->gate, &connection->intake->identity, &error))
            dialogue_refuse(connection, &error);
}

void roster_limit_memory(struct hub *hub)
{
    struct connection *connection;
    struct error error;

    while (hub->memory > MEMORY_LIMIT) {
        struct connection *largest = TAILQ_FIRST(&hub->connections);

        TAILQ_FOREACH (connection, &hub->connections, link)
            if (connection->memory > largest->memory)
                largest = connection;
        error_set(&error, "the collector is short of memory, and this connection holds the most");
        dialogue_refuse(largest, &error);
        connection_forget_input(largest);
    }
}

static bool is_listed(const struct connection *connection)
{
    return connection->intake && connection->intake->is_greeted && !connection->intake->has_end;
}

struct connection *roster_find(struct hub *hub, const char *guest)
{
    struct connection *connection, *best = NULL;

    TAILQ_FOREACH (connection, &hub->connections, link) {
        if (!is_listed(connection) || !text_equal(connection->intake->identity.name, guest))
            continue;
        if (!best ||
            (COMPARE(connection->intake->peer.allows_control, best->intake->peer.allows_control)
                 ?: COMPARE(connection->ticket, best->ticket)) > 0)
            best = connection;
    }
    return best;
}

static int compare_peers(const void *one, const void *other)
{
    const Virtprof__Peer *const *first = one, *const *second = other;

    return strcmp((*first)->name, (*second)->name)
               ?: COMPARE((*first)->connected_ns, (*second)->connected_ns);
}

peer_list roster_peers(struct hub *hub)
{
    struct connection *connection;
    peer_list peers = {0};

    TAILQ_FOREACH (connection, &hub->connections, link)
        if (is_listed(connection))
            ARRAY_PUSH(&peers, &connection->intake->peer);
    ARRAY_SORT(&peers, compare_peers);
    return peers;
}
