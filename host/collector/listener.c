#include "host/collector/listener.h"

#include "common/log.h"
#include "common/text.h"
#include "host/collector/connection_table.h"
#include "host/collector/control_server.h"
#include "host/state/state_dir.h"
#include "proto/net/transport.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define ACCEPTS_AT_ONCE 32
#define SUFFIX ".sock"

struct listener {
    struct server *server;
    bool is_for_control;
    struct address address;
    SSL_CTX *tls;
    int fd;
    struct event *readable;
};

static void name_after_socket(struct arrival *arrival, const char *path)
{
    const char *name = text_basename(path);
    size_t size = strlen(name) - (text_ends_with(name, SUFFIX) ? strlen(SUFFIX) : 0);

    snprintf(arrival->source, sizeof(arrival->source), "%.*s", (int)size, name);
}

static void accept_connection(struct listener *listener, int fd, const struct caller *caller)
{
    struct arrival arrival = {.transport = listener->address.transport, .cid = caller->cid};

    if (arrival.transport == TRANSPORT_SERIAL)
        name_after_socket(&arrival, listener->address.name);
    else
        snprintf(arrival.source, sizeof(arrival.source), "%s", caller->place);
    if (connection_table_make_room(listener->server, &arrival)) {
        connection_new(listener->server, fd, listener->tls, &arrival);
        return;
    }
    close(fd);
    if (server_may_log(listener->server))
        log_warning("refused %s: all %zu connections are in use", caller->place,
                    listener->server->connection_limit);
}

static void on_readable(int listening, UNUSED short what, void *context)
{
    struct listener *listener = context;

    for (int i = 0; i < ACCEPTS_AT_ONCE; i++) {
        struct caller caller;
        int fd = transport_accept(listening, &caller);

        if (fd < 0) {
            if (errno != EAGAIN && errno != ECONNABORTED)
                event_del(listener->readable);
            return;
        }
        if (listener->is_for_control)
            control_server_accept(listener->server->control_server, fd);
        else
            accept_connection(listener, fd, &caller);
    }
}

static struct listener *listener_new(struct server *server, int fd)
{
    struct listener *listener = NEW(struct listener);

    listener->server = server;
    listener->fd = fd;
    listener->readable =
        must_have(event_new(server->events, fd, EV_READ | EV_PERSIST, on_readable, listener));
    listener_resume(listener);
    return listener;
}

struct listener *listener_for_agents(struct server *server, const char *text, struct error *error)
{
    struct address address;
    SSL_CTX *tls = NULL;

    if (!address_parse(text, &address, error))
        return NULL;
    if (address.transport == TRANSPORT_TLS) {
        tls = agent_auth_tls(server->auth, error);
        if (!tls)
            return NULL;
    }

    int fd = transport_listen(&address, error);

    if (fd < 0)
        return NULL;

    struct listener *listener = listener_new(server, fd);

    listener->address = address;
    listener->tls = tls;
    return listener;
}

struct listener *listener_for_control(struct server *server, const char *state, struct error *error)
{
    int fd = state_listen(state, error);
    struct listener *listener = fd < 0 ? NULL : listener_new(server, fd);

    if (listener)
        listener->is_for_control = true;
    return listener;
}

void listener_free(struct listener *listener)
{
    if (!listener)
        return;
    if (!listener->is_for_control && (listener->address.transport == TRANSPORT_UNIX ||
                                      listener->address.transport == TRANSPORT_SERIAL))
        unlink(listener->address.name);
    event_free(listener->readable);
    close(listener->fd);
    free(listener);
}

const char *listener_address(const struct listener *listener)
{
    return listener->address.text;
}

void listener_resume(struct listener *listener)
{
    event_add(listener->readable, NULL);
}
