/*
 * An event only says that it is time to look. What to do follows from comparing libvirt's list with
 * ours, so events may come in any order, or be missed while libvirtd restarts.
 */
#include "host/virt/channel_watch.h"

#include "common/array.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/map.h"
#include "common/text.h"
#include "host/virt/channel_thread.h"
#include "host/virt/domain_survey.h"
#include "host/virt/event_loop.h"

#include <string.h>
#include <sys/eventfd.h>

#define LONGEST_RETRY (30 * SECOND)
/* A domain is listed as running a moment before its channel can be opened. */
#define FAILURES_BEFORE_WARNING 3
#define KEEP_ALIVE_SECONDS 5
#define KEEP_ALIVE_MISSES 6

/* One QEMU process. A domain that is started or restored gets another id, and another of these. */
struct followed {
    uint8_t uuid[VIR_UUID_BUFLEN];
    char *name;
    struct domain_hardware hardware;
    struct domain_survey reading;
    bool is_listed, is_stale, was_reported_ignored;

    struct channel_thread *thread;
    struct wait opening;
    bool is_attached;
    unsigned failures;
    int64_t retry_time;
};

static void on_life_cycle(virConnectPtr, virDomainPtr, int, int, void *);
static void on_device(virConnectPtr, virDomainPtr, const char *, void *);

typedef void any_function(void);

static const struct {
    int event;
    any_function *callback;
} subscriptions[] = {
    {VIR_DOMAIN_EVENT_ID_LIFECYCLE, (any_function *)on_life_cycle},
    {VIR_DOMAIN_EVENT_ID_DEVICE_ADDED, (any_function *)on_device},
    {VIR_DOMAIN_EVENT_ID_DEVICE_REMOVED, (any_function *)on_device},
};

struct channel_watch {
    const char *uri;
    const struct channel_watch_sink *sink;
    struct event_base *base;
    struct event *tick;
    int news; /* an eventfd, for the channels' threads */

    /*
     * Both NULL while libvirtd is away. An event that a call on another thread reads never reaches
     * this thread's loop, and nor do those behind it, so the surveys have a connection of their
     * own.
     */
    virConnectPtr events, surveys;
    struct domain_survey listing;
    int subscription_ids[LENGTH(subscriptions)];
    bool was_lost, must_list;
    struct map domains; /* by id */
};

static void on_device(UNUSED virConnectPtr connection, virDomainPtr domain,
                      UNUSED const char *alias, void *context)
{
    struct channel_watch *watch = context;
    struct followed *followed = map_get(&watch->domains, virDomainGetID(domain));

    if (followed) {
        domain_survey_abandon(&followed->reading); /* its answer may be older than the event */
        followed->is_stale = true;
    }
    watch->must_list = true;
    event_active(watch->tick, EV_TIMEOUT, 0);
}

static void on_life_cycle(virConnectPtr connection, virDomainPtr domain, UNUSED int event,
                          UNUSED int detail, void *context)
{
    on_device(connection, domain, NULL, context);
}

static void detach(struct followed *followed)
{
    if (followed->is_attached)
        log_note("detached from %s", followed->name);
    followed->is_attached = false;
    channel_thread_free(TAKE(followed->thread));
}

static void follow_thread(const struct channel_watch *watch, struct followed *followed)
{
    enum proxy_state state = channel_thread_state(followed->thread);
    int fd = channel_thread_take_end(followed->thread);
    int64_t pause = SECOND / 2;

    if (fd >= 0) {
        followed->failures = 0;
        followed->is_attached = true;
        watch->sink->adopt(watch->sink->context, fd, followed->name);
        log_note("attached to %s", followed->name);
    }
    if (channel_thread_is_ignored(followed->thread) && !followed->was_reported_ignored) {
        log_warning("%s does not read its channel, so answers to it are dropped", followed->name);
        followed->was_reported_ignored = true;
    }
    if (state == PROXY_OPENING) /* never given up: a second try would queue behind the first */
        wait_may_go_on(&followed->opening);
    if (state == PROXY_FAILED) {
        if (++followed->failures == FAILURES_BEFORE_WARNING)
            log_warning("%s: %s; trying again", followed->name,
                        channel_thread_failure(followed->thread)->message);
        pause = MIN(followed->failures * SECOND, LONGEST_RETRY);
    }
    if (state >= PROXY_FAILED || followed->hardware.channel != CHANNEL_USABLE) {
        detach(followed);
        followed->retry_time = clock_monotonic() + pause;
    }
}

static void update_channel(const struct channel_watch *watch, struct followed *followed)
{
    if (followed->thread)
        follow_thread(watch, followed);
    if (!watch->sink->adopt || followed->hardware.channel != CHANNEL_USABLE || followed->thread ||
        clock_monotonic() < followed->retry_time)
        return;
    followed->opening = wait_begin(INT64_MAX, "libvirt to open the channel of %s", followed->name);
    followed->thread =
        channel_thread_new(watch->uri, followed->uuid, &followed->hardware, watch->news);
}

static void set_hardware(const struct channel_watch *watch, struct followed *followed,
                         struct domain_hardware hardware)
{
    const struct channel_watch_sink *sink = watch->sink;
    uint32_t old_cid = followed->hardware.vsock_cid;
    bool is_taken_over = false;

    followed->hardware = hardware;
    if (hardware.vsock_cid)
        sink->name_cid(sink->context, hardware.vsock_cid, followed->name);
    if (!old_cid)
        return;
    MAP_EACH (entry, &watch->domains)
        is_taken_over |= ((struct followed *)entry->value)->hardware.vsock_cid == old_cid;
    if (!is_taken_over)
        sink->name_cid(sink->context, old_cid, NULL);
}

static void forget(struct channel_watch *watch, uint64_t id)
{
    struct followed *followed = map_remove(&watch->domains, id);

    detach(followed);
    domain_survey_abandon(&followed->reading);
    set_hardware(watch, followed, (struct domain_hardware){0});
    free(followed->name);
    free(followed);
}

/* Also leaves the rest marked as unlisted, ready for the next list. */
static void forget_unlisted(struct channel_watch *watch)
{
    AUTO(array) ARRAY(uint64_t) gone = {0};

    MAP_EACH (entry, &watch->domains) {
        struct followed *followed = entry->value;

        if (!followed->is_listed)
            ARRAY_PUSH(&gone, entry->key);
        followed->is_listed = false;
    }
    ARRAY_EACH (id, &gone)
        forget(watch, *id);
}

static void take_listed(struct channel_watch *watch, virDomainPtr domain)
{
    unsigned id = virDomainGetID(domain);
    struct followed *followed = map_get(&watch->domains, id);
    uint8_t uuid[VIR_UUID_BUFLEN];
    struct domain_hardware hardware;

    virDomainGetUUID(domain, uuid);
    /* A new libvirtd gives out again the ids of domains that stopped while it was away. */
    if (followed && memcmp(followed->uuid, uuid, sizeof(uuid)) != 0) {
        forget(watch, id);
        followed = NULL;
    }
    if (!followed) {
        followed = NEW(struct followed);
        *followed =
            (struct followed){.name = text_copy(virDomainGetName(domain)), .is_stale = true};
        memcpy(followed->uuid, uuid, sizeof(uuid));
        map_put(&watch->domains, id, followed);
    }
    followed->is_listed = true;
    if (followed->is_stale && domain_survey_hardware(&followed->reading, domain, &hardware)) {
        set_hardware(watch, followed, hardware);
        followed->is_stale = false;
        followed->retry_time = 0;
    }
    watch->must_list |= followed->is_stale;
}

static void take_list(struct channel_watch *watch)
{
    AUTO(domain_list) struct domain_list list = {0};
    bool is_old = watch->listing.call; /* events may have come since it was asked for */

    if (!domain_survey_list(&watch->listing, watch->surveys, &list))
        return;
    watch->must_list = is_old;
    ARRAY_EACH (domain, &list)
        take_listed(watch, *domain);
    forget_unlisted(watch);
}

/* The domains run on without libvirtd, and so keep their CIDs. */
static void disconnect(struct channel_watch *watch)
{
    MAP_EACH (entry, &watch->domains) {
        struct followed *followed = entry->value;

        detach(followed);
        domain_survey_abandon(&followed->reading);
        followed->is_stale = true;
    }
    domain_survey_abandon(&watch->listing);
    TABLE_EACH (id, watch->subscription_ids)
        if (*id >= 0)
            virConnectDomainEventDeregisterAny(watch->events, *id);
    virt_connection_auto(&watch->events);
    virt_connection_auto(&watch->surveys);
}

static bool reconnect(struct channel_watch *watch)
{
    struct error error;

    watch->events = virt_connect(watch->uri, VIRT_READ, &error);
    watch->surveys = watch->events ? virt_connect(watch->uri, VIRT_READ, &error) : NULL;
    if (!watch->surveys) {
        virt_connection_auto(&watch->events);
        return false;
    }
    virConnectSetKeepAlive(watch->events, KEEP_ALIVE_SECONDS, KEEP_ALIVE_MISSES);
    for (size_t i = 0; i < LENGTH(subscriptions); i++)
        watch->subscription_ids[i] = virConnectDomainEventRegisterAny(
            watch->events, NULL, subscriptions[i].event,
            VIR_DOMAIN_EVENT_CALLBACK(subscriptions[i].callback), watch, NULL);
    if (watch->was_lost)
        log_note("libvirt is back");
    watch->must_list = true;
    return true;
}

static void on_tick(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct channel_watch *watch = context;

    eventfd_read(watch->news, &(eventfd_t){0});
    if (watch->events &&
        (virConnectIsAlive(watch->events) != 1 || virConnectIsAlive(watch->surveys) != 1)) {
        log_warning("lost libvirt at %s; agents keep their samples until it is back", watch->uri);
        watch->was_lost = true;
        disconnect(watch);
    }
    if (!watch->events && !reconnect(watch))
        return;
    if (watch->must_list)
        take_list(watch);
    MAP_EACH (entry, &watch->domains)
        update_channel(watch, entry->value);
}

static void on_stop(UNUSED evutil_socket_t fd, UNUSED short what, void *base)
{
    event_base_loopbreak(base);
}

void channel_watch_run(const char *uri, const struct channel_watch_sink *sink, int stop_fd)
{
    struct channel_watch watch = {.uri = uri, .sink = sink, .base = must_have(event_base_new())};

    virt_loop_enter(watch.base);
    watch.news = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    watch.tick =
        must_have(event_new(watch.base, watch.news, EV_READ | EV_PERSIST, on_tick, &watch));
    event_add(watch.tick, &(struct timeval){.tv_sec = 1});
    event_active(watch.tick, EV_TIMEOUT, 0);
    event_base_once(watch.base, stop_fd, EV_READ, on_stop, watch.base, NULL);
    event_base_dispatch(watch.base);

    if (watch.events)
        disconnect(&watch);
    forget_unlisted(&watch);
    map_release(&watch.domains);
    event_free(watch.tick);
    descriptor_auto(&watch.news);
    virt_loop_leave();
    event_base_free(watch.base);
}
