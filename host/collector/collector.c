#include "host/collector/collector.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/signals.h"
#include "host/collector/connection_table.h"
#include "host/collector/control_server.h"
#include "host/collector/listener.h"
#include "host/state/state_dir.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#define TICK_SECONDS 1
#define STORE_PATIENCE (2 * SECOND) /* at the start; after that, agents can connect meanwhile */
#define CONNECTION_LIMIT 16384
#define SPARE_DESCRIPTORS 256 /* for the store, libvirt, the web page and the control socket */

struct adoption {
    int fd;
    struct arrival arrival;
};

struct collector {
    struct server server;
    int state_claim, store_claim, signal_fd;
    struct listener *control;
    ARRAY(struct listener *) listeners;
    ARRAY(struct event *) events;

    pthread_mutex_t lock;
    ARRAY(struct adoption) adoptions;
    int adoption_fd;
};

static void on_signal(UNUSED int fd, UNUSED short what, void *context)
{
    struct collector *collector = context;

    event_base_loopbreak(collector->server.events);
}

static void on_results(UNUSED int fd, UNUSED short what, void *context)
{
    struct collector *collector = context;

    connection_table_take_results(&collector->server);
}

static void on_adoptions(int fd, UNUSED short what, void *context)
{
    struct collector *collector = context;
    eventfd_t count;

    eventfd_read(fd, &count);
    pthread_mutex_lock(&collector->lock);
    ARRAY_EACH (adoption, &collector->adoptions)
        connection_new(&collector->server, adoption->fd, NULL, &adoption->arrival);
    ARRAY_RELEASE(&collector->adoptions);
    pthread_mutex_unlock(&collector->lock);
}

/* The keys and the control socket may have gone with it, so only a new start can go on. */
static bool has_lost_store(struct collector *collector)
{
    return committer_trouble(collector->server.committer).code == ESTALE;
}

static void on_tick(UNUSED int fd, UNUSED short what, void *context)
{
    struct collector *collector = context;

    if (has_lost_store(collector))
        event_base_loopbreak(collector->server.events);
    connection_table_apply_revocations(&collector->server);
    listener_resume(collector->control);
    ARRAY_EACH (listener, &collector->listeners)
        listener_resume(*listener);
}

/* With a descriptor of -1, at every tick. */
static void watch(struct collector *collector, int fd, event_callback_fn callback)
{
    struct event *event = must_have(event_new(
        collector->server.events, fd, EV_PERSIST | (fd < 0 ? 0 : EV_READ), callback, collector));

    event_add(event, fd < 0 ? &(struct timeval){TICK_SECONDS, 0} : NULL);
    ARRAY_PUSH(&collector->events, event);
}

static bool start_loop(struct collector *collector, struct error *error)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size is a full disk like any other */

    collector->signal_fd = signals_catch();
    collector->adoption_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    collector->server.events = event_base_new();
    if (collector->signal_fd < 0 || collector->adoption_fd < 0 || !collector->server.events)
        return error_system(error, errno, "cannot start the event loop");
    watch(collector, collector->signal_fd, on_signal);
    watch(collector, collector->adoption_fd, on_adoptions);
    watch(collector, -1, on_tick);
    return true;
}

static bool start_committer(struct collector *collector, const struct collector_options *options,
                            struct error *error)
{
    AUTO(retention) struct retention *retention = retention_new(options, error);

    if (!retention)
        return false;

    AUTO(store) struct store *store = committer_open_store(options, STORE_PATIENCE, error);

    if (!store && error->code != EAGAIN)
        return false;
    collector->state_claim = state_claim(options->state, error);
    if (collector->state_claim < 0)
        return false;
    if (!state_covers_store(options->state, options->store)) {
        collector->store_claim = state_claim_store(options->store, error);
        if (collector->store_claim < 0)
            return false;
    }
    if (options->push.destinations.count) {
        collector->server.pusher = pusher_new(&options->push, options->state, error);
        if (!collector->server.pusher)
            return false;
    }
    collector->server.committer =
        committer_new(TAKE(store), TAKE(retention), collector->server.pusher, options, error);
    if (!collector->server.committer)
        return false;
    watch(collector, committer_results_fd(collector->server.committer), on_results);
    return true;
}

static bool start_listeners(struct collector *collector, const struct collector_options *options,
                            struct error *error)
{
    collector->control = listener_for_control(&collector->server, options->state, error);
    if (!collector->control)
        return false;
    ARRAY_EACH (address, &options->listen) {
        struct listener *listener = listener_for_agents(&collector->server, *address, error);

        if (!listener)
            return false;
        ARRAY_PUSH(&collector->listeners, listener);
    }
    return true;
}

static size_t raise_connection_limit(size_t spare)
{
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    getrlimit(RLIMIT_NOFILE, &files);
    return MIN(files.rlim_cur - MIN(files.rlim_cur / 2, spare), CONNECTION_LIMIT);
}

struct collector *collector_new(const struct collector_options *options, struct error *error)
{
    AUTO(collector) struct collector *collector = NEW(struct collector);
    struct server *server = &collector->server;

    collector->state_claim = collector->store_claim = -1;
    pthread_mutex_init(&collector->lock, NULL);
    TAILQ_INIT(&server->connections);
    virtprof__health__init(&server->health);
    server->health.started_ns = clock_wall();
    server->options = options;
    server->connection_limit =
        raise_connection_limit(SPARE_DESCRIPTORS + push_descriptor_count(&options->push));
    server->codec = codec_new();
    server->auth = agent_auth_new(options);
    server->control_server = control_server_new(server);

    if (!start_loop(collector, error) || !start_committer(collector, options, error) ||
        !start_listeners(collector, options, error))
        return NULL;
    return TAKE(collector);
}

/* What was read is committed and acknowledged first, so that no agent has to send it again. */
static void server_release(struct server *server)
{
    if (server->committer) {
        committer_finish(server->committer);
        connection_table_take_results(server);
    }
    while (!TAILQ_EMPTY(&server->connections))
        connection_free(TAILQ_FIRST(&server->connections));
    map_release(&server->connections_by_number);
    control_server_free(server->control_server);
    committer_free(server->committer);
    pusher_free(server->pusher);
    agent_auth_free(server->auth);
    codec_free(server->codec);
    if (server->events)
        event_base_free(server->events);
}

void collector_free(struct collector *collector)
{
    if (!collector)
        return;
    ARRAY_EACH (listener, &collector->listeners)
        listener_free(*listener);
    ARRAY_RELEASE(&collector->listeners);
    listener_free(collector->control);
    ARRAY_EACH (event, &collector->events)
        event_free(*event);
    ARRAY_RELEASE(&collector->events);
    server_release(&collector->server);

    ARRAY_EACH (adoption, &collector->adoptions)
        descriptor_auto(&adoption->fd);
    ARRAY_RELEASE(&collector->adoptions);
    pthread_mutex_destroy(&collector->lock);
    descriptor_auto(&collector->adoption_fd);
    descriptor_auto(&collector->signal_fd);
    descriptor_auto(&collector->store_claim);
    descriptor_auto(&collector->state_claim);
    free(collector);
}

bool collector_run(struct collector *collector, struct error *error)
{
    ARRAY_EACH (listener, &collector->listeners)
        log_note("listening on %s", listener_address(*listener));
    if (event_base_dispatch(collector->server.events) != 0)
        return error_system(error, errno, "the event loop failed");
    if (!has_lost_store(collector))
        return true;
    *error = committer_trouble(collector->server.committer);
    return false;
}

void collector_adopt(struct collector *collector, int fd, const char *guest)
{
    struct adoption adoption = {fd, {.transport = TRANSPORT_SERIAL, .is_from_libvirt = true}};

    snprintf(adoption.arrival.source, sizeof(adoption.arrival.source), "%s", guest);
    evutil_make_socket_nonblocking(fd);
    pthread_mutex_lock(&collector->lock);
    ARRAY_PUSH(&collector->adoptions, adoption);
    pthread_mutex_unlock(&collector->lock);
    eventfd_write(collector->adoption_fd, 1);
}

void collector_name_cid(struct collector *collector, uint32_t cid, const char *guest)
{
    agent_auth_name_cid(collector->server.auth, cid, guest);
}

bool collector_append(struct collector *collector, struct row *row)
{
    bool has_room = committer_has_room(collector->server.committer);

    if (has_room)
        committer_submit(collector->server.committer, &(struct commit_job){.row = row});
    else
        row_free(row);
    return has_room;
}
