#include "host/virt/channel_thread.h"

#include "common/file.h"
#include "common/text.h"
#include "host/virt/channel_proxy.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>

#define STOP_PATIENCE (100 * MILLISECOND)

struct channel_thread {
    const char *uri;
    uint8_t uuid[VIR_UUID_BUFLEN];
    char *socket_path;
    int news, far_end;
    struct background_call *call;
    struct error failure;

    _Atomic enum proxy_state state;
    atomic_bool is_ignored;
    int stop; /* an eventfd */

    /* The thread's own. */
    struct event_base *base;
    struct channel_proxy *proxy;
};

/*
 * libvirtd connects to QEMU with the domain locked, and waits if the socket's backlog is full. One
 * more try at a QEMU that accepts nothing would hang it. /proc shows such a connection as state 02.
 */
static bool has_unaccepted_connection(const char *path)
{
    AUTO_FREE char *sockets = file_read_text(256 * MIB, "/proc/net/unix");
    AUTO_FREE char *ending = text_format(" %s", path);

    for (char *rest = sockets, *line; *path && (line = strsep(&rest, "\n"));)
        if (text_ends_with(line, ending) && strstr(line, " 0001 02 "))
            return true;
    return false;
}

static void set_state(struct channel_thread *thread, enum proxy_state state)
{
    thread->state = state;
    eventfd_write(thread->news, 1);
}

static void on_tick(UNUSED evutil_socket_t fd, short what, void *context)
{
    struct channel_thread *thread = context;

    thread->is_ignored = channel_proxy_is_ignored(thread->proxy);
    if (what & EV_READ || channel_proxy_has_ended(thread->proxy))
        event_base_loopbreak(thread->base);
}

static bool open_proxy(struct channel_thread *thread)
{
    if (thread->stop < 0 || thread->news < 0 || !(thread->base = event_base_new()))
        return error_system(&thread->failure, EMFILE, "cannot open its channel");
    virt_loop_enter(thread->base);
    if (virt_uri_is_local(thread->uri) && has_unaccepted_connection(thread->socket_path))
        return error_set(&thread->failure, "its QEMU accepts no connection on the channel");
    thread->proxy = channel_proxy_new(thread->base, thread->uri, thread->uuid, &thread->far_end,
                                      &thread->failure);
    return thread->proxy;
}

static void run(void *context)
{
    struct channel_thread *thread = context;
    bool is_open = open_proxy(thread);

    if (is_open) {
        struct event *tick =
            must_have(event_new(thread->base, thread->stop, EV_READ | EV_PERSIST, on_tick, thread));

        set_state(thread, PROXY_OPEN);
        event_add(tick, &(struct timeval){.tv_sec = 1});
        event_base_dispatch(thread->base);
        event_free(tick);
        channel_proxy_free(thread->proxy);
    }
    if (thread->base) {
        virt_loop_leave();
        event_base_free(thread->base);
    }
    set_state(thread, is_open ? PROXY_ENDED : PROXY_FAILED);
}

static void release(void *context)
{
    struct channel_thread *thread = context;

    descriptor_auto(&thread->news);
    descriptor_auto(&thread->far_end);
    descriptor_auto(&thread->stop);
    free(thread->socket_path);
    free(thread);
}

struct channel_thread *channel_thread_new(const char *uri, const uint8_t *uuid,
                                          const struct domain_hardware *hardware, int news)
{
    struct channel_thread *thread = NEW(struct channel_thread);

    thread->uri = uri;
    memcpy(thread->uuid, uuid, sizeof(thread->uuid));
    thread->socket_path = text_copy(hardware->channel_path);
    thread->news = fcntl(news, F_DUPFD_CLOEXEC, 0);
    thread->far_end = -1;
    thread->stop = eventfd(0, EFD_CLOEXEC);
    thread->call = background_call_start(run, release, thread);
    return thread;
}

void channel_thread_free(struct channel_thread *thread)
{
    if (!thread)
        return;
    eventfd_write(thread->stop, 1);
    background_call_wait_until(thread->call, clock_monotonic() + STOP_PATIENCE);
    background_call_free(thread->call);
}

enum proxy_state channel_thread_state(const struct channel_thread *thread)
{
    return thread->state;
}

int channel_thread_take_end(struct channel_thread *thread)
{
    return thread->state == PROXY_OPENING ? -1 : take_descriptor(&thread->far_end);
}

const struct error *channel_thread_failure(const struct channel_thread *thread)
{
    return &thread->failure;
}

bool channel_thread_is_ignored(const struct channel_thread *thread)
{
    return thread->is_ignored;
}
