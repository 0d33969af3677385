#include "host/collector/connection_table.h"

#include "common/text.h"
#include "host/collector/dispatch.h"

#include <string.h>

#define ANONYMOUS_LIMIT 1024
#define MEMORY_LIMIT (1024 * MIB)

/* Its socket pair, its connection to libvirt, and its event loop. */
#define DESCRIPTORS_OF_A_CHANNEL 9

static bool is_anonymous(const struct connection *connection)
{
    return !connection->ingest && connection->arrival.transport != TRANSPORT_SERIAL;
}

/* Whoever floods the collector with connections loses its own first. */
bool connection_table_make_room(struct server *server, const struct arrival *arrival)
{
    struct connection *connection, *oldest = NULL, *oldest_alike = NULL;
    size_t anonymous = 0, descriptors = 0;

    TAILQ_FOREACH (connection, &server->connections, link) {
        descriptors += connection->arrival.is_from_libvirt ? DESCRIPTORS_OF_A_CHANNEL : 1;
        if (!is_anonymous(connection))
            continue;
        anonymous++;
        oldest = oldest ?: connection;
        if (!oldest_alike && text_equal(connection->arrival.source, arrival->source))
            oldest_alike = connection;
    }
    if (descriptors < server->connection_limit && anonymous < ANONYMOUS_LIMIT)
        return true;
    if (oldest)
        connection_free(oldest_alike ?: oldest);
    server->health.refusals++;
    return oldest != NULL;
}

void connection_table_take_results(struct server *server)
{
    AUTO(jobs) job_list results = committer_take_results(server->committer);
    struct connection *connection;

    TAILQ_FOREACH (connection, &server->connections, link)
        if (connection->needs_room)
            connection_wake(connection);
    ARRAY_EACH (result, &results) {
        connection = map_get(&server->connections_by_number, result->connection);
        if (connection)
            dispatch_take_result(connection, result);
    }
}

void connection_table_apply_revocations(struct server *server)
{
    struct connection *connection;
    struct error error;

    agent_auth_refresh(server->auth);
    TAILQ_FOREACH (connection, &server->connections, link)
        if (connection->ingest &&
            !agent_auth_still_admits(server->auth, &connection->ingest->identity, &error))
            dispatch_refuse(connection, &error);
}

void connection_table_limit_memory(struct server *server)
{
    struct connection *connection;
    struct error error;

    while (server->memory > MEMORY_LIMIT) {
        struct connection *largest = TAILQ_FIRST(&server->connections);

        TAILQ_FOREACH (connection, &server->connections, link)
            if (connection->memory > largest->memory)
                largest = connection;
        error_set(&error, "the collector is short of memory, and this connection holds the most");
        dispatch_refuse(largest, &error);
        connection_forget_input(largest);
    }
}

static bool is_listed(const struct connection *connection)
{
    return connection->ingest && connection->ingest->is_greeted && !connection->ingest->has_end;
}

struct connection *connection_table_find(struct server *server, const char *guest)
{
    struct connection *connection, *best = NULL;

    TAILQ_FOREACH (connection, &server->connections, link) {
        if (!is_listed(connection) || !text_equal(connection->ingest->identity.name, guest))
            continue;
        if (!best ||
            (COMPARE(connection->ingest->peer.allows_control, best->ingest->peer.allows_control)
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

peer_list connection_table_peers(struct server *server)
{
    struct connection *connection;
    peer_list peers = {0};

    TAILQ_FOREACH (connection, &server->connections, link)
        if (is_listed(connection))
            ARRAY_PUSH(&peers, &connection->ingest->peer);
    ARRAY_SORT(&peers, compare_peers);
    return peers;
}
