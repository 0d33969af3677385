#include "host/virt/channel_proxy.h"

#include "common/buffer.h"
#include "host/virt/domain_xml.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#define READ_SIZE (64 * KIB)
/* Far less than a socket that polls as writable has room for, so a send does not block. */
#define ANSWER_SIZE (4 * KIB)
#define STREAM_WOULD_BLOCK (-2)

struct conduit {
    virConnectPtr connection;
    int socket; /* the connection's, as the loop names it */
    virStreamPtr stream;

    int near_end;
    struct event *has_answer, *has_room;
    /* From the guest. Nothing more is read while it holds any, so a few messages are its cap. */
    struct buffer inbound;
    bool has_ended, is_ignored;
};

static void conduit_end(struct conduit *conduit)
{
    conduit->has_ended = true;
    virStreamEventRemoveCallback(conduit->stream);
    virt_loop_hold(conduit->socket, true);
    event_del(conduit->has_answer);
    event_del(conduit->has_room);
    shutdown(conduit->near_end, SHUT_RDWR);
}

/* Sending makes libvirt read its connection too, so answers also wait for `inbound` to empty. */
static void pass_inbound(struct conduit *conduit)
{
    ssize_t sent =
        send(conduit->near_end, conduit->inbound.bytes, conduit->inbound.size, MSG_NOSIGNAL);

    if (sent < 0 && errno != EAGAIN && errno != EINTR) {
        conduit_end(conduit);
        return;
    }
    buffer_consume(&conduit->inbound, MAX(sent, 0));

    bool is_behind = conduit->inbound.size > 0;

    virt_loop_hold(conduit->socket, is_behind);
    event_del(is_behind ? conduit->has_answer : conduit->has_room);
    event_add(is_behind ? conduit->has_room : conduit->has_answer, NULL);
    if (!is_behind)
        buffer_release(&conduit->inbound);
}

static void on_room(UNUSED evutil_socket_t fd, UNUSED short what, void *conduit)
{
    pass_inbound(conduit);
}

static void on_stream(virStreamPtr stream, UNUSED int events, void *context)
{
    struct conduit *conduit = context;
    int size;

    while ((size = virStreamRecv(stream, (char *)buffer_reserve(&conduit->inbound, READ_SIZE),
                                 READ_SIZE)) > 0)
        conduit->inbound.size += size;
    pass_inbound(conduit);
    if (size != STREAM_WOULD_BLOCK && !conduit->has_ended)
        conduit_end(conduit);
}

static void on_answer(evutil_socket_t fd, UNUSED short what, void *context)
{
    struct conduit *conduit = context;
    char answer[ANSWER_SIZE];
    ssize_t size = read(fd, answer, sizeof(answer));

    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    /* A guest that does not read loses its answers. Its agent is made to cope with lost bytes. */
    if (size > 0 && !virt_loop_can_send(conduit->socket)) {
        conduit->is_ignored = true;
        return;
    }
    if (size <= 0 || virStreamSend(conduit->stream, answer, size) < 0)
        conduit_end(conduit);
}

static bool open_channel(struct conduit *conduit, const char *uri, const uint8_t *uuid,
                         struct error *error)
{
    int earlier_socket = virt_loop_newest_socket();

    conduit->connection = virt_connect(uri, VIRT_WRITE, error);
    if (!conduit->connection)
        return false;
    if (virt_loop_newest_socket() != earlier_socket)
        conduit->socket = virt_loop_newest_socket();

    AUTO(virt_domain) virDomainPtr domain = virDomainLookupByUUID(conduit->connection, uuid);

    conduit->stream = domain ? virStreamNew(conduit->connection, VIR_STREAM_NONBLOCK) : NULL;
    /* Never by force: two collectors would take the channel from each other for ever. */
    if (!conduit->stream ||
        virDomainOpenChannel(domain, SERIAL_PORT_NAME, conduit->stream, 0) < 0 ||
        virStreamEventAddCallback(conduit->stream, VIR_STREAM_EVENT_READABLE, on_stream, conduit,
                                  NULL) < 0)
        return virt_fail(error, "cannot open its channel");
    return true;
}

struct conduit *conduit_new(struct event_base *base, const char *uri, const uint8_t *uuid,
                            int *far_end, struct error *error)
{
    AUTO(conduit) struct conduit *conduit = NEW(struct conduit);
    int ends[2];

    conduit->near_end = -1;
    if (!open_channel(conduit, uri, uuid, error))
        return NULL;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0) {
        error_system(error, errno, "cannot make a socket for its channel");
        return NULL;
    }
    conduit->near_end = ends[0];
    *far_end = ends[1];
    conduit->has_answer =
        must_have(event_new(base, ends[0], EV_READ | EV_PERSIST, on_answer, conduit));
    conduit->has_room =
        must_have(event_new(base, ends[0], EV_WRITE | EV_PERSIST, on_room, conduit));
    event_add(conduit->has_answer, NULL);
    return TAKE(conduit);
}

void conduit_free(struct conduit *conduit)
{
    if (!conduit)
        return;
    if (conduit->has_answer) {
        if (!conduit->has_ended)
            conduit_end(conduit);
        event_free(conduit->has_answer);
        event_free(conduit->has_room);
    }
    /* A polite goodbye would queue behind whatever the guest has not read. */
    virt_loop_cut(conduit->socket);
    if (conduit->stream)
        virStreamFree(conduit->stream);
    virt_connection_auto(&conduit->connection);
    descriptor_auto(&conduit->near_end);
    buffer_release(&conduit->inbound);
    free(conduit);
}

bool conduit_has_ended(const struct conduit *conduit)
{
    return conduit->has_ended || virConnectIsAlive(conduit->connection) != 1;
}

bool conduit_is_ignored(const struct conduit *conduit)
{
    return conduit->is_ignored;
}
