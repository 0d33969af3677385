#include "host/virt/virt_service.h"

#include "common/file.h"
#include "common/log.h"
#include "host/virt/channel_watch.h"
#include "host/virt/connection.h"
#include "host/virt/event_loop.h"
#include "host/virt/vcpu_monitor.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define LOOKS_PER_BATCH 5
#define STOP_PATIENCE (3 * SECOND)

struct attendant {
    const char *uri, *host;
    struct meter *meter;
    uint8_t run_id[RUN_ID_SIZE];
    bool is_dropping;

    int stop_fd;
    pthread_t threads[2];
    size_t thread_count;

    pthread_mutex_t lock;
    struct collector *collector; /* guarded by the lock; NULL once it must not be used */
};

static void adopt(void *context, int fd, const char *domain)
{
    struct attendant *attendant = context;

    pthread_mutex_lock(&attendant->lock);
    if (attendant->collector)
        collector_adopt(attendant->collector, fd, domain);
    pthread_mutex_unlock(&attendant->lock);
}

static void name_cid(void *context, uint32_t cid, const char *domain)
{
    struct attendant *attendant = context;

    pthread_mutex_lock(&attendant->lock);
    if (attendant->collector)
        collector_name_cid(attendant->collector, cid, domain);
    pthread_mutex_unlock(&attendant->lock);
}

static bool append(struct attendant *attendant, struct row *row)
{
    pthread_mutex_lock(&attendant->lock);

    bool is_taken = attendant->collector && collector_append(attendant->collector, row);

    pthread_mutex_unlock(&attendant->lock);
    return is_taken;
}

static void *follow(void *context)
{
    struct attendant *attendant = context;
    struct follower_sink sink = {adopt, name_cid, attendant};

    follower_run(attendant->uri, &sink, attendant->stop_fd);
    return NULL;
}

static void store_batch(void *context, const Virtprof__Batch *batch)
{
    struct attendant *attendant = context;
    AUTO(segment) struct segment segment = {0};
    struct row_origin origin = {
        .guest = batch->machine->hostname,
        .run_id = attendant->run_id,
        .host_time = batch->start_wall_ns,
        .host = attendant->host,
    };
    struct error error;

    if (!batch->host_clocks)
        return;

    struct row *row =
        segment_take(&segment, batch, &error) ? row_new(&segment, batch, &origin, &error) : NULL;
    bool is_dropped = !row || !append(attendant, row);

    if (is_dropped && !attendant->is_dropping)
        log_warning("dropping the host's figures for now: %s",
                    row ? "the store is behind" : error.message);
    attendant->is_dropping = is_dropped;
}

static void *measure(void *context)
{
    struct attendant *attendant = context;
    struct pollfd stop = {.fd = attendant->stop_fd, .events = POLLIN};
    bool is_stopping = false;
    struct error error;

    while (!is_stopping) {
        for (int look = 0; look < LOOKS_PER_BATCH && !is_stopping; look++) {
            is_stopping = poll(&stop, 1, METER_PERIOD / MILLISECOND) > 0;
            if (!meter_look(attendant->meter, &error)) /* the follower warns of it */
                log_debug("%s", error.message);
        }
        meter_read(attendant->meter, store_batch, attendant);
    }
    return NULL;
}

static bool start_thread(struct attendant *attendant, void *(*run)(void *), struct error *error)
{
    int code = pthread_create(&attendant->threads[attendant->thread_count], NULL, run, attendant);

    attendant->thread_count += code == 0;
    return code == 0 || error_system(error, code, "cannot start a thread for libvirt");
}

struct attendant *attendant_new(const char *uri, const char *host, struct collector *collector,
                                struct error *error)
{
    AUTO(attendant) struct attendant *attendant = NEW(struct attendant);

    *attendant = (struct attendant){.uri = uri, .host = host, .collector = collector};
    pthread_mutex_init(&attendant->lock, NULL);
    attendant->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (attendant->stop_fd < 0 || !file_read_random(attendant->run_id, RUN_ID_SIZE)) {
        error_system(error, errno, "cannot prepare for libvirt");
        return NULL;
    }
    virt_loop_install();

    /* Without the right to write, the trouble would show only when a domain has a channel. */
    AUTO(virt_connection) virConnectPtr trial = virt_connect(uri, VIRT_WRITE, error);

    attendant->meter = trial ? meter_new(uri, error) : NULL;
    if (attendant->meter)
        log_note("following the domains of %s", uri);
    if (!attendant->meter || !start_thread(attendant, follow, error) ||
        !start_thread(attendant, measure, error))
        return NULL;
    return TAKE(attendant);
}

/* Calls to libvirt have no timeout, and a collector that is told to stop must. */
static bool join_threads(struct attendant *attendant)
{
    struct timespec deadline = clock_timespec(clock_wall() + STOP_PATIENCE);

    eventfd_write(attendant->stop_fd, 1);
    for (size_t i = 0; i < attendant->thread_count; i++)
        if (pthread_timedjoin_np(attendant->threads[i], NULL, &deadline) != 0)
            return false;
    return true;
}

void attendant_free(struct attendant *attendant)
{
    if (!attendant)
        return;
    if (!join_threads(attendant)) {
        log_warning("libvirt at %s does not answer; not waiting for it", attendant->uri);
        pthread_mutex_lock(&attendant->lock);
        attendant->collector = NULL;
        pthread_mutex_unlock(&attendant->lock);
        return; /* the threads still use the rest */
    }
    meter_free(attendant->meter);
    descriptor_auto(&attendant->stop_fd);
    pthread_mutex_destroy(&attendant->lock);
    free(attendant);
}
