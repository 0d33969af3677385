#include "host/virt/event_loop.h"

#include "common/map.h"

#include <libvirt/libvirt.h>
#include <poll.h>
#include <sys/socket.h>

/* A descriptor or a timer of libvirt's. */
struct watch {
    int id, fd;
    int wanted; /* VIR_EVENT_HANDLE_* */
    bool is_held;
    struct event *event;
    virEventHandleCallback on_ready;
    virEventTimeoutCallback on_time;
    void *context;
    virFreeCallback free_context;
};

/* libvirt's hooks take no context, so the thread is what tells one loop from another. */
static _Thread_local struct {
    struct event_base *base;
    struct map watches; /* by id */
    int last_id, newest_socket;
} loop;

static struct watch *watch_new(void *context, virFreeCallback free_context)
{
    struct watch *watch = NEW(struct watch);

    *watch = (struct watch){.id = ++loop.last_id, .context = context, .free_context = free_context};
    map_put(&loop.watches, watch->id, watch);
    return watch;
}

static void watch_finish(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct watch *watch = context;

    if (watch->free_context)
        watch->free_context(watch->context);
    event_free(watch->event);
    free(watch);
}

/* libvirt holds locks here that freeing the context takes too, so that has to come later. */
static int watch_remove(int id)
{
    struct watch *watch = map_remove(&loop.watches, id);

    if (!watch)
        return -1;
    event_del(watch->event);
    return event_base_once(loop.base, -1, EV_TIMEOUT, watch_finish, watch, NULL);
}

static void handle_ready(evutil_socket_t fd, short what, void *context)
{
    const struct watch *watch = context;
    int events = (what & EV_READ ? VIR_EVENT_HANDLE_READABLE : 0) |
                 (what & EV_WRITE ? VIR_EVENT_HANDLE_WRITABLE : 0);

    watch->on_ready(watch->id, fd, events, watch->context);
}

static void handle_arm(struct watch *watch)
{
    int what = (watch->wanted & VIR_EVENT_HANDLE_READABLE && !watch->is_held ? EV_READ : 0) |
               (watch->wanted & VIR_EVENT_HANDLE_WRITABLE ? EV_WRITE : 0);

    event_del(watch->event);
    event_assign(watch->event, loop.base, watch->fd, (short)(what | EV_PERSIST), handle_ready,
                 watch);
    if (what)
        event_add(watch->event, NULL);
}

static int handle_add(int fd, int events, virEventHandleCallback on_ready, void *context,
                      virFreeCallback free_context)
{
    if (!loop.base)
        return -1;

    struct watch *watch = watch_new(context, free_context);

    watch->fd = fd;
    watch->wanted = events;
    watch->on_ready = on_ready;
    watch->event = must_have(event_new(loop.base, fd, 0, handle_ready, watch));
    handle_arm(watch);
    loop.newest_socket = watch->id;
    return watch->id;
}

static void handle_update(int id, int events)
{
    struct watch *watch = map_get(&loop.watches, id);

    if (watch && watch->wanted != events) {
        watch->wanted = events;
        handle_arm(watch);
    }
}

/* To libvirt, 0 means at every turn of the loop. A persistent libevent timer would fire once. */
static void timer_update(int id, int milliseconds)
{
    struct watch *watch = map_get(&loop.watches, id);
    struct timeval period = {milliseconds / 1000, milliseconds ? milliseconds % 1000 * 1000 : 1};

    if (watch && milliseconds < 0)
        event_del(watch->event);
    else if (watch)
        event_add(watch->event, &period);
}

static void timer_due(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    const struct watch *watch = context;

    watch->on_time(watch->id, watch->context);
}

static int timer_add(int milliseconds, virEventTimeoutCallback on_time, void *context,
                     virFreeCallback free_context)
{
    if (!loop.base)
        return -1;

    struct watch *watch = watch_new(context, free_context);

    watch->on_time = on_time;
    watch->event = must_have(event_new(loop.base, -1, EV_PERSIST, timer_due, watch));
    timer_update(watch->id, milliseconds);
    return watch->id;
}

void virt_loop_install(void)
{
    virEventRegisterImpl(handle_add, handle_update, watch_remove, timer_add, timer_update,
                         watch_remove);
}

void virt_loop_enter(struct event_base *base)
{
    loop.base = base;
}

void virt_loop_leave(void)
{
    event_base_loop(loop.base, EVLOOP_NONBLOCK);
    map_release(&loop.watches);
    loop.base = NULL;
}

int virt_loop_newest_socket(void)
{
    return loop.newest_socket;
}

void virt_loop_hold(int socket, bool is_held)
{
    struct watch *watch = map_get(&loop.watches, socket);

    if (watch && watch->is_held != is_held) {
        watch->is_held = is_held;
        handle_arm(watch);
    }
}

bool virt_loop_can_send(int socket)
{
    const struct watch *watch = map_get(&loop.watches, socket);
    struct pollfd room = {.fd = watch ? watch->fd : -1, .events = POLLOUT};

    return poll(&room, 1, 0) == 1;
}

void virt_loop_cut(int socket)
{
    const struct watch *watch = map_get(&loop.watches, socket);

    if (watch)
        shutdown(watch->fd, SHUT_RDWR);
}
