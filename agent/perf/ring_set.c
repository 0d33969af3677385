#include "agent/perf/ring_set.h"

#include "agent/perf/ring_buffer.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/signals.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#define RESERVE_LIMIT (64 * MIB) /* for all rings together */
#define DRAIN_THREAD_INTERVAL (2 * MILLISECOND)

struct ring_set {
    cpu_list cpus;
    ARRAY(struct ring *) rings;
    size_t ring_size, watermark;
    int poller;
    ARRAY(size_t) busy; /* during a drain: the places of the rings that have records */

    pthread_t drain_thread;
    bool has_drain_thread;
    pthread_mutex_t lock; /* guards what follows, and the rings while they are unattended */
    pthread_cond_t changed;
    bool is_unattended, is_closing;
};

static void *run_drain_thread(void *context)
{
    struct ring_set *set = context;

    pthread_mutex_lock(&set->lock);
    while (!set->is_closing) {
        if (!set->is_unattended) {
            pthread_cond_wait(&set->changed, &set->lock);
            continue;
        }
        ARRAY_EACH (ring, &set->rings)
            ring_spill(*ring, RESERVE_LIMIT / set->rings.count);

        /* Polling the rings instead would take wake-ups that are meant for their reader. */
        struct timespec until = clock_timespec(clock_monotonic() + DRAIN_THREAD_INTERVAL);

        pthread_cond_clockwait(&set->changed, &set->lock, CLOCK_MONOTONIC, &until);
    }
    pthread_mutex_unlock(&set->lock);
    return NULL;
}

static void signal_drain_thread(struct ring_set *set, bool *flag, bool value)
{
    pthread_mutex_lock(&set->lock);
    *flag = value;
    pthread_mutex_unlock(&set->lock);
    if (value)
        pthread_cond_signal(&set->changed);
}

/* Capabilities belong to a thread, so this one starts only when the worker has dropped its own. */
void ring_set_unattended(struct ring_set *set, bool is_unattended)
{
    /* Without the thread, a slow moment may lose samples, which are counted. */
    if (!set->has_drain_thread)
        set->has_drain_thread =
            signals_start_masked_thread(&set->drain_thread, run_drain_thread, set) == 0;
    signal_drain_thread(set, &set->is_unattended, is_unattended);
}

static void unmap_rings(struct ring_set *set)
{
    ARRAY_EACH (ring, &set->rings)
        ring_free(*ring);
    ARRAY_RELEASE(&set->rings);
}

void ring_set_free(struct ring_set *set)
{
    if (!set)
        return;
    if (set->has_drain_thread) {
        signal_drain_thread(set, &set->is_closing, true);
        pthread_join(set->drain_thread, NULL);
    }
    unmap_rings(set);
    descriptor_auto(&set->poller);
    ARRAY_RELEASE(&set->cpus);
    ARRAY_RELEASE(&set->busy);
    free(set);
}

/* Returns 0 or an errno. */
static int map_rings(struct ring_set *set, const struct perf_event_attr *attr)
{
    /* Events that share a ring must share a clock. */
    struct perf_event_attr owner = {
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .disabled = 1,
        .exclude_kernel = 1,
        .watermark = 1,
        .wakeup_watermark = MIN(set->watermark, set->ring_size / 2),
        .use_clockid = attr->use_clockid,
        .clockid = attr->clockid,
    };

    unmap_rings(set);
    ARRAY_EACH (cpu, &set->cpus) {
        int fd = perf_open(&owner, 0, *cpu, -1);
        struct ring *ring = fd < 0 ? NULL : ring_new(fd, set->ring_size, attr->sample_type);

        if (!ring)
            return errno;
        ARRAY_PUSH(&set->rings, ring);
        if (epoll_ctl(set->poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}))
            return errno;
    }
    return 0;
}

static void explain_failure(const struct ring_set *set, int code, struct error *error)
{
    struct rlimit locked = {0};

    error_system(error, code, "cannot set up a ring buffer for each of %zu CPUs", set->cpus.count);
    if (code == EMFILE)
        error_remedy(error, "raise the limit on open files: ulimit -n");
    if (code != EPERM)
        return;
    getrlimit(RLIMIT_MEMLOCK, &locked);
    error_remedy(error,
                 "locked memory is used up: kernel.perf_event_mlock_kb is %" PRId64
                 " for each CPU, shared by all your profilers, and ulimit -l is %ju\n"
                 "end another profiler, raise either limit, or run as root",
                 file_read_number(0, "/proc/sys/kernel/perf_event_mlock_kb"),
                 (uintmax_t)locked.rlim_cur / KIB);
}

struct ring_set *ring_set_new(const struct perf_event_attr *attr, struct ring_size size,
                              struct error *error)
{
    struct ring_set *set = NEW(struct ring_set);

    set->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    set->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    set->ring_size = size.bytes;
    set->watermark = size.watermark;
    cpu_list_online(&set->cpus);
    set->poller = epoll_create1(EPOLL_CLOEXEC);

    int code = set->poller < 0 ? errno : map_rings(set, attr);

    while ((code == EPERM || code == ENOMEM) && set->ring_size > SMALLEST_RING) {
        set->ring_size /= 2;
        code = map_rings(set, attr);
    }
    if (code) {
        explain_failure(set, code, error);
        ring_set_free(set);
        return NULL;
    }
    return set;
}

const cpu_list *ring_set_cpus(const struct ring_set *set)
{
    return &set->cpus;
}

size_t ring_set_ring_size(const struct ring_set *set)
{
    return set->ring_size;
}

int ring_set_fd(const struct ring_set *set)
{
    return set->poller;
}

bool ring_set_connect(const struct ring_set *set, size_t place, int event)
{
    return ioctl(event, PERF_EVENT_IOC_SET_OUTPUT, ring_fd(set->rings.items[place])) == 0;
}

int64_t ring_set_last_full(const struct ring_set *set, size_t place)
{
    return ring_last_full(set->rings.items[place]);
}

/* The place of the ring whose next record is oldest. Rings with nothing up to `time` drop out. */
static bool find_oldest(struct ring_set *set, int64_t time, size_t *oldest)
{
    int64_t oldest_time = INT64_MAX;

    for (size_t i = set->busy.count; i-- > 0;) {
        size_t place = set->busy.items[i];
        const struct perf_record *record = ring_peek(set->rings.items[place]);

        if (!record || record->time > time) {
            set->busy.items[i] = set->busy.items[--set->busy.count];
        } else if (record->time <= oldest_time) {
            oldest_time = record->time;
            *oldest = place;
        }
    }
    return set->busy.count > 0;
}

void ring_set_drain(struct ring_set *set, int64_t time, record_taker *take, void *context)
{
    bool wants_more = true;
    size_t place = 0;

    set->busy.count = 0;
    while (set->busy.count < set->rings.count)
        ARRAY_PUSH(&set->busy, set->busy.count);
    while (wants_more && find_oldest(set, time, &place)) {
        struct ring *ring = set->rings.items[place];

        wants_more = take(context, place, ring_peek(ring));
        ring_pop(ring);
    }
}
