/*
 * One agent's descriptor, and the limits on what it may cost. A connection that is over frees
 * itself in a turn of its own, so ending one never changes the list of connections under a caller.
 */
#pragma once

#include "common/map.h"
#include "host/collector/ingest.h"
#include "proto/net/wire.h"

#include <event2/event.h>
#include <sys/queue.h>

#define RATE_LIMIT_SLOTS 65536

/* What the connections share. It belongs to the thread that owns the sockets. */
struct server {
    const struct collector_options *options;
    struct event_base *events;
    struct codec *codec;
    struct agent_auth *auth;
    struct committer *committer;
    struct pusher *pusher; /* or NULL */
    struct control_server *control_server;
    Virtprof__Health health;

    TAILQ_HEAD(, connection) connections; /* whichever has waited longest to store comes first */
    struct map connections_by_number;
    size_t connection_limit;
    uint64_t last_number; /* of connections and tickets */
    size_t memory;        /* that the connections hold */

    /* By the hash of a name, so that connecting again does not renew one. */
    int64_t rate_limits[RATE_LIMIT_SLOTS];
    int64_t log_rate_limit;
};

struct connection {
    TAILQ_ENTRY(connection) link;
    struct server *server;
    uint64_t number;
    struct arrival arrival;

    int fd;
    struct wire *wire;
    struct event *readable, *writable, *timer;
    int64_t deadline; /* for the next sign of life */
    int64_t own_rate_limit, *rate_limit;
    uint64_t charged; /* of the wire's cost */
    uint64_t turn_cost;
    size_t memory;

    bool has_begun;  /* and has paid for that */
    bool has_frames; /* received, and not yet read */
    bool needs_room; /* in the committer's queue */
    bool is_closing; /* a socket that was refused, and is given a moment to read why */

    struct ingest *ingest; /* NULL between conversations */
    uint64_t ticket;       /* the collector's own number for the conversation */
    uint64_t last_ended;   /* the agent's number for the one before */
    bool owes_acknowledgement;
};

/* Takes over `fd`. `tls` may be NULL. */
struct connection *connection_new(struct server *server, int fd, SSL_CTX *tls,
                                  const struct arrival *arrival);
void connection_free(struct connection *connection);

/* Gives it a turn soon. */
void connection_wake(struct connection *connection);
/* False, with nothing sent, if the agent has left too much unread. */
bool connection_send(struct connection *connection, const Virtprof__Message *message);
/* From now on it spends what all connections of this guest, or from this place, share. */
void connection_share_rate_limit(struct connection *connection, const char *name);
void connection_charge(struct connection *connection, uint64_t cost);
/* Whether bytes may go missing here, so that a new conversation can follow a broken one. */
bool connection_can_lose(const struct connection *connection);
/* After a conversation: a socket is closed, and a serial port waits for the next. */
void connection_hang_up(struct connection *connection);
/* Drops what was received and not yet read. For a connection that has no conversation. */
void connection_forget_input(struct connection *connection);
/* For people: the guest's name if it is known, and else where it came from. */
const char *connection_name(const struct connection *connection);

/* Whether there is room in the log, which no guest may flood. */
bool server_may_log(struct server *server);
