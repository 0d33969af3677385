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

struct channel_proxy {
    virConnectPtr connection;
    int socket; /* the connection's, as the loop names it */
    virStreamPtr stream;

    int near_end;
    struct event *has_answer, *has_room;
    /* From the guest. Nothing more is read while it holds any, so a few messages are its cap. */
    struct buffer inbound;
    bool has_ended, is_ignored;
};

static void channel_proxy_end(struct channel_proxy *proxy)
{
    proxy->has_ended = true;
    virStreamEventRemoveCallback(proxy->stream);
    virt_loop_hold(proxy->socket, true);
    event_del(proxy->has_answer);
    event_del(proxy->has_room);
    shutdown(proxy->near_end, SHUT_RDWR);
}

/* Sending makes libvirt read its connection too, so answers also wait for `inbound` to empty. */
static void pass_inbound(struct channel_proxy *proxy)
{
    ssize_t sent = send(proxy->near_end, proxy->inbound.bytes, proxy->inbound.size, MSG_NOSIGNAL);

    if (sent < 0 && errno != EAGAIN && errno != EINTR) {
        channel_proxy_end(proxy);
        return;
    }
    buffer_consume(&proxy->inbound, MAX(sent, 0));

    bool is_behind = proxy->inbound.size > 0;

    virt_loop_hold(proxy->socket, is_behind);
    event_del(is_behind ? proxy->has_answer : proxy->has_room);
    event_add(is_behind ? proxy->has_room : proxy->has_answer, NULL);
    if (!is_behind)
        buffer_release(&proxy->inbound);
}

static void on_room(UNUSED evutil_socket_t fd, UNUSED short what, void *proxy)
{
    pass_inbound(proxy);
}

static void on_stream(virStreamPtr stream, UNUSED int events, void *context)
{
    struct channel_proxy *proxy = context;
    int size;

    while ((size = virStreamRecv(stream, (char *)buffer_reserve(&proxy->inbound, READ_SIZE),
                                 READ_SIZE)) > 0)
        proxy->inbound.size += size;
    pass_inbound(proxy);
    if (size != STREAM_WOULD_BLOCK && !proxy->has_ended)
        channel_proxy_end(proxy);
}

static void on_answer(evutil_socket_t fd, UNUSED short what, void *context)
{
    struct channel_proxy *proxy = context;
    char answer[ANSWER_SIZE];
    ssize_t size = read(fd, answer, sizeof(answer));

    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    /* A guest that does not read loses its answers. Its agent is made to cope with lost bytes. */
    if (size > 0 && !virt_loop_can_send(proxy->socket)) {
        proxy->is_ignored = true;
        return;
    }
    if (size <= 0 || virStreamSend(proxy->stream, answer, size) < 0)
        channel_proxy_end(proxy);
}

static bool open_channel(struct channel_proxy *proxy, const char *uri, const uint8_t *uuid,
                         struct error *error)
{
    int earlier_socket = virt_loop_newest_socket();

    proxy->connection = virt_connect(uri, VIRT_WRITE, error);
    if (!proxy->connection)
        return false;
    if (virt_loop_newest_socket() != earlier_socket)
        proxy->socket = virt_loop_newest_socket();

    AUTO(virt_domain) virDomainPtr domain = virDomainLookupByUUID(proxy->connection, uuid);

    proxy->stream = domain ? virStreamNew(proxy->connection, VIR_STREAM_NONBLOCK) : NULL;
    /* Never by force: two collectors would take the channel from each other for ever. */
    if (!proxy->stream || virDomainOpenChannel(domain, SERIAL_PORT_NAME, proxy->stream, 0) < 0 ||
        virStreamEventAddCallback(proxy->stream, VIR_STREAM_EVENT_READABLE, on_stream, proxy,
                                  NULL) < 0)
        return virt_fail(error, "cannot open its channel");
    return true;
}

struct channel_proxy *channel_proxy_new(struct event_base *base, const char *uri,
                                        const uint8_t *uuid, int *far_end, struct error *error)
{
    AUTO(channel_proxy) struct channel_proxy *proxy = NEW(struct channel_proxy);
    int ends[2];

    proxy->near_end = -1;
    if (!open_channel(proxy, uri, uuid, error))
        return NULL;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0) {
        error_system(error, errno, "cannot make a socket for its channel");
        return NULL;
    }
    proxy->near_end = ends[0];
    *far_end = ends[1];
    proxy->has_answer = must_have(event_new(base, ends[0], EV_READ | EV_PERSIST, on_answer, proxy));
    proxy->has_room = must_have(event_new(base, ends[0], EV_WRITE | EV_PERSIST, on_room, proxy));
    event_add(proxy->has_answer, NULL);
    return TAKE(proxy);
}

void channel_proxy_free(struct channel_proxy *proxy)
{
    if (!proxy)
        return;
    if (proxy->has_answer) {
        if (!proxy->has_ended)
            channel_proxy_end(proxy);
        event_free(proxy->has_answer);
        event_free(proxy->has_room);
    }
    /* A polite goodbye would queue behind whatever the guest has not read. */
    virt_loop_cut(proxy->socket);
    if (proxy->stream)
        virStreamFree(proxy->stream);
    virt_connection_auto(&proxy->connection);
    descriptor_auto(&proxy->near_end);
    buffer_release(&proxy->inbound);
    free(proxy);
}

bool channel_proxy_has_ended(const struct channel_proxy *proxy)
{
    return proxy->has_ended || virConnectIsAlive(proxy->connection) != 1;
}

bool channel_proxy_is_ignored(const struct channel_proxy *proxy)
{
    return proxy->is_ignored;
}
