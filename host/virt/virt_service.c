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

#define POLLS_PER_BATCH 5
#define STOP_TIMEOUT (1500 * MILLISECOND)

/* One thread's batches. */
struct host_run {
    struct virt_service *service;
    uint8_t id[RUN_ID_SIZE];
    bool is_dropping;
};

struct virt_service {
    const char *uri, *host;
    struct vcpu_monitor *monitor;
    const struct domain_profiling *profiling;
    struct host_run clocks, profiles;
    bool may_write;

    int stop_fd;
    pthread_t threads[3];
    size_t thread_count;

    pthread_mutex_t lock;
    struct collector *collector; /* guarded by the lock; NULL once it must not be used */
};

static void adopt(void *context, int fd, const char *domain)
{
    struct virt_service *service = context;

    pthread_mutex_lock(&service->lock);
    if (service->collector)
        collector_adopt(service->collector, fd, domain);
    pthread_mutex_unlock(&service->lock);
}

static void name_cid(void *context, uint32_t cid, const char *domain)
{
    struct virt_service *service = context;

    pthread_mutex_lock(&service->lock);
    if (service->collector)
        collector_name_cid(service->collector, cid, domain);
    pthread_mutex_unlock(&service->lock);
}

static bool append(struct virt_service *service, struct row *row)
{
    pthread_mutex_lock(&service->lock);

    bool is_taken = service->collector && collector_append(service->collector, row);

    pthread_mutex_unlock(&service->lock);
    return is_taken;
}

static void *follow(void *context)
{
    struct virt_service *service = context;
    struct channel_watch_sink sink = {service->may_write ? adopt : NULL, name_cid, service};

    channel_watch_run(service->uri, &sink, service->stop_fd);
    return NULL;
}

static void store_batch(void *context, const Virtprof__Batch *batch)
{
    struct host_run *run = context;
    struct virt_service *service = run->service;
    AUTO(segment) struct segment segment = {0};
    struct row_origin origin = {
        .guest = batch->machine->hostname,
        .run_id = run->id,
        .host_time = batch->start_wall_ns,
        .host = service->host,
    };
    struct error error;

    if (!batch->host_clocks && !batch->n_tracks)
        return;

    struct row *row =
        segment_take(&segment, batch, &error) ? row_new(&segment, batch, &origin, &error) : NULL;
    bool is_dropped = !row || !append(service, row);

    if (is_dropped && !run->is_dropping)
        log_warning("dropping the host's figures for now: %s",
                    row ? "the store is behind" : error.message);
    run->is_dropping = is_dropped;
}

static void *measure(void *context)
{
    struct virt_service *service = context;
    struct pollfd stop = {.fd = service->stop_fd, .events = POLLIN};
    bool is_stopping = false;
    struct error error;

    while (!is_stopping) {
        for (int polls = 0; polls < POLLS_PER_BATCH && !is_stopping; polls++) {
            is_stopping = poll(&stop, 1, VCPU_MONITOR_PERIOD / MILLISECOND) > 0;
            if (!vcpu_monitor_poll(service->monitor, &error)) /* the channel watch warns of it */
                log_debug("%s", error.message);
        }
        vcpu_monitor_read(service->monitor, store_batch, &service->clocks);
    }
    return NULL;
}

static pid_t find_qemu(void *context, const char *domain)
{
    return vcpu_monitor_find_qemu(((struct host_run *)context)->service->monitor, domain);
}

static void *profile(void *context)
{
    struct virt_service *service = context;

    domain_profiler_run(service->profiling,
                        (struct domain_sink){find_qemu, store_batch, &service->profiles},
                        service->stop_fd);
    return NULL;
}

static bool start_thread(struct virt_service *service, void *(*run)(void *), struct error *error)
{
    int code = pthread_create(&service->threads[service->thread_count], NULL, run, service);

    service->thread_count += code == 0;
    return code == 0 || error_system(error, code, "cannot start a thread for libvirt");
}

struct write_trial {
    const char *uri;
    bool has_passed;
    struct error error;
};

static void run_trial(void *context)
{
    struct write_trial *trial = context;
    AUTO(virt_connection)
    virConnectPtr connection = virt_connect(trial->uri, VIRT_WRITE, &trial->error);

    trial->has_passed = connection;
}

/* Only channels need that right. Without it, the trouble would show only when a domain has one. */
static bool try_to_write(const char *uri, struct error *error)
{
    struct write_trial *trial = duplicate(&(struct write_trial){.uri = uri}, sizeof(*trial));
    AUTO(background_call)
    struct background_call *call = background_call_start(run_trial, free, trial);
    struct wait wait = virt_wait_begin(uri);

    if (!background_call_await(call, &wait))
        return virt_wait_fail(&wait, error);
    *error = trial->error;
    return trial->has_passed;
}

struct virt_service *virt_service_new(const char *uri, const char *host,
                                      const struct domain_profiling *profiling,
                                      struct collector *collector, struct error *error)
{
    AUTO(virt_service) struct virt_service *service = NEW(struct virt_service);

    *service = (struct virt_service){
        .uri = uri, .host = host, .profiling = profiling, .collector = collector};
    service->clocks.service = service->profiles.service = service;
    pthread_mutex_init(&service->lock, NULL);
    service->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (service->stop_fd < 0 || !file_read_random(service->clocks.id, RUN_ID_SIZE) ||
        !file_read_random(service->profiles.id, RUN_ID_SIZE)) {
        error_system(error, errno, "cannot prepare for libvirt");
        return NULL;
    }
    virt_loop_install();
    service->monitor = vcpu_monitor_new(uri, error);
    if (!service->monitor)
        return NULL;
    service->may_write = try_to_write(uri, error);
    if (!service->may_write && error->code == ETIMEDOUT)
        return NULL;
    if (!service->may_write)
        log_warning(
            "%s; going on read-only, so agents cannot use their channels, only vsock or TLS",
            error->message);
    log_note("following the domains of %s", uri);
    if (!start_thread(service, follow, error) || !start_thread(service, measure, error) ||
        (profiling->domains.count && !start_thread(service, profile, error)))
        return NULL;
    return TAKE(service);
}

/* Calls to libvirt have no timeout, and a collector that is told to stop must. */
static bool join_threads(struct virt_service *service)
{
    struct timespec deadline = clock_timespec(clock_wall() + STOP_TIMEOUT);

    eventfd_write(service->stop_fd, 1);
    for (size_t i = 0; i < service->thread_count; i++)
        if (pthread_timedjoin_np(service->threads[i], NULL, &deadline) != 0)
            return false;
    return true;
}

void virt_service_free(struct virt_service *service)
{
    if (!service)
        return;
    if (!join_threads(service)) {
        log_warning("libvirt at %s does not answer; not waiting for it", service->uri);
        pthread_mutex_lock(&service->lock);
        service->collector = NULL;
        pthread_mutex_unlock(&service->lock);
        return; /* the threads still use the rest */
    }
    vcpu_monitor_free(service->monitor);
    descriptor_auto(&service->stop_fd);
    pthread_mutex_destroy(&service->lock);
    free(service);
}
