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
#include "host/virt/channel_proxy.h"
#include "host/virt/domain_xml.h"

#include <string.h>

#define LONGEST_RETRY (30 * SECOND)
/* A domain is listed as running a moment before its channel can be opened. */
#define FAILURES_BEFORE_WARNING 3
#define KEEP_ALIVE_SECONDS 5
#define KEEP_ALIVE_MISSES 6

/* One QEMU process. A domain that is started or restored gets another id, and another of these. */
struct followed {
    uint8_t uuid[VIR_UUID_BUFLEN];
    char *name;
    struct hardware hardware;
    bool is_listed, is_stale, was_called_deaf;

    struct conduit *conduit;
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

struct follower {
    const char *uri;
    const struct follower_sink *sink;
    struct event_base *base;
    struct event *tick;

    virConnectPtr connection; /* NULL while libvirtd is away */
    int subscription_ids[LENGTH(subscriptions)];
    bool was_lost, must_list;
    struct map domains; /* by id */
};

static void on_device(UNUSED virConnectPtr connection, virDomainPtr domain,
                      UNUSED const char *alias, void *context)
{
    struct follower *follower = context;
    struct followed *followed = map_get(&follower->domains, virDomainGetID(domain));

    if (followed)
        followed->is_stale = true;
    follower->must_list = true;
    event_active(follower->tick, EV_TIMEOUT, 0);
}

static void on_life_cycle(virConnectPtr connection, virDomainPtr domain, UNUSED int event,
                          UNUSED int detail, void *context)
{
    on_device(connection, domain, NULL, context);
}

static void detach(struct followed *followed)
{
    if (followed->conduit)
        log_note("detached from %s", followed->name);
    conduit_free(TAKE(followed->conduit));
}

static void attach(const struct follower *follower, struct followed *followed)
{
    struct error error;
    int fd;

    followed->conduit = conduit_new(follower->base, follower->uri, followed->uuid, &fd, &error);
    if (followed->conduit) {
        followed->failures = 0;
        follower->sink->adopt(follower->sink->context, fd, followed->name);
        log_note("attached to %s", followed->name);
    } else if (++followed->failures == FAILURES_BEFORE_WARNING) {
        log_warning("%s: %s; trying again", followed->name, error.message);
    }
    followed->retry_time = clock_monotonic() + MIN(followed->failures * SECOND, LONGEST_RETRY);
}

static void tend(const struct follower *follower, struct followed *followed)
{
    bool has_channel = followed->hardware.channel == CHANNEL_USABLE;

    if (followed->conduit && conduit_is_ignored(followed->conduit) && !followed->was_called_deaf) {
        log_warning("%s does not read its channel, so answers to it are dropped", followed->name);
        followed->was_called_deaf = true;
    }
    if (followed->conduit && (!has_channel || conduit_has_ended(followed->conduit))) {
        detach(followed);
        followed->retry_time = clock_monotonic() + SECOND / 2;
    }
    if (has_channel && !followed->conduit && clock_monotonic() >= followed->retry_time)
        attach(follower, followed);
}

static void set_hardware(const struct follower *follower, struct followed *followed,
                         struct hardware hardware)
{
    const struct follower_sink *sink = follower->sink;
    uint32_t old_cid = followed->hardware.vsock_cid;
    bool is_taken_over = false;

    followed->hardware = hardware;
    if (hardware.vsock_cid)
        sink->name_cid(sink->context, hardware.vsock_cid, followed->name);
    if (!old_cid)
        return;
    MAP_EACH (entry, &follower->domains)
        is_taken_over |= ((struct followed *)entry->value)->hardware.vsock_cid == old_cid;
    if (!is_taken_over)
        sink->name_cid(sink->context, old_cid, NULL);
}

static void forget(struct follower *follower, uint64_t id)
{
    struct followed *followed = map_remove(&follower->domains, id);

    detach(followed);
    set_hardware(follower, followed, (struct hardware){0});
    free(followed->name);
    free(followed);
}

/* Also leaves the rest marked as unlisted, ready for the next list. */
static void forget_unlisted(struct follower *follower)
{
    AUTO(array) ARRAY(uint64_t) gone = {0};

    MAP_EACH (entry, &follower->domains) {
        struct followed *followed = entry->value;

        if (!followed->is_listed)
            ARRAY_PUSH(&gone, entry->key);
        followed->is_listed = false;
    }
    ARRAY_EACH (id, &gone)
        forget(follower, *id);
}

static void take_listed(struct follower *follower, virDomainPtr domain)
{
    unsigned id = virDomainGetID(domain);
    struct followed *followed = map_get(&follower->domains, id);
    uint8_t uuid[VIR_UUID_BUFLEN];
    struct hardware hardware;
    struct error error;

    virDomainGetUUID(domain, uuid);
    /* A new libvirtd gives out again the ids of domains that stopped while it was away. */
    if (followed && memcmp(followed->uuid, uuid, sizeof(uuid)) != 0) {
        forget(follower, id);
        followed = NULL;
    }
    if (!followed) {
        followed = NEW(struct followed);
        *followed =
            (struct followed){.name = text_copy(virDomainGetName(domain)), .is_stale = true};
        memcpy(followed->uuid, uuid, sizeof(uuid));
        map_put(&follower->domains, id, followed);
    }
    followed->is_listed = true;
    if (followed->is_stale && hardware_read(domain, 0, &hardware, &error)) {
        set_hardware(follower, followed, hardware);
        followed->is_stale = false;
        followed->retry_time = 0;
    }
    follower->must_list |= followed->is_stale;
}

static void take_list(struct follower *follower)
{
    AUTO(domain_list) struct domain_list list = {0};
    struct error error;

    if (!domain_list_read(follower->connection, VIR_CONNECT_LIST_DOMAINS_ACTIVE, &list, &error))
        return;
    follower->must_list = false;
    ARRAY_EACH (domain, &list)
        take_listed(follower, *domain);
    forget_unlisted(follower);
}

/* The domains run on without libvirtd, and so keep their CIDs. */
static void disconnect(struct follower *follower)
{
    MAP_EACH (entry, &follower->domains) {
        struct followed *followed = entry->value;

        detach(followed);
        followed->is_stale = true;
    }
    TABLE_EACH (id, follower->subscription_ids)
        if (*id >= 0)
            virConnectDomainEventDeregisterAny(follower->connection, *id);
    virt_connection_auto(&follower->connection);
}

static bool reconnect(struct follower *follower)
{
    struct error error;

    follower->connection = virt_connect(follower->uri, VIRT_READ, &error);
    if (!follower->connection)
        return false;
    virConnectSetKeepAlive(follower->connection, KEEP_ALIVE_SECONDS, KEEP_ALIVE_MISSES);
    for (size_t i = 0; i < LENGTH(subscriptions); i++)
        follower->subscription_ids[i] = virConnectDomainEventRegisterAny(
            follower->connection, NULL, subscriptions[i].event,
            VIR_DOMAIN_EVENT_CALLBACK(subscriptions[i].callback), follower, NULL);
    if (follower->was_lost)
        log_note("libvirt is back");
    follower->must_list = true;
    return true;
}

static void on_tick(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct follower *follower = context;

    if (follower->connection && virConnectIsAlive(follower->connection) != 1) {
        log_warning("lost libvirt at %s; agents keep their samples until it is back",
                    follower->uri);
        follower->was_lost = true;
        disconnect(follower);
    }
    if (!follower->connection && !reconnect(follower))
        return;
    if (follower->must_list)
        take_list(follower);
    MAP_EACH (entry, &follower->domains)
        tend(follower, entry->value);
}

static void on_stop(UNUSED evutil_socket_t fd, UNUSED short what, void *base)
{
    event_base_loopbreak(base);
}

void follower_run(const char *uri, const struct follower_sink *sink, int stop_fd)
{
    struct follower follower = {.uri = uri, .sink = sink, .base = must_have(event_base_new())};

    virt_loop_enter(follower.base);
    follower.tick = must_have(event_new(follower.base, -1, EV_PERSIST, on_tick, &follower));
    event_add(follower.tick, &(struct timeval){.tv_sec = 1});
    event_active(follower.tick, EV_TIMEOUT, 0);
    event_base_once(follower.base, stop_fd, EV_READ, on_stop, follower.base, NULL);
    event_base_dispatch(follower.base);

    if (follower.connection)
        disconnect(&follower);
    forget_unlisted(&follower);
    map_release(&follower.domains);
    event_free(follower.tick);
    virt_loop_leave();
    event_base_free(follower.base);
}
