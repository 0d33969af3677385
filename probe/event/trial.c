#include "probe/event/trial.h"

#include "common/clock.h"
#include "common/cursor.h"
#include "probe/event/perf_syscall.h"

#include <errno.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define TIMEOUT (50 * MILLISECOND) /* of CPU time: five ticks of the coarsest kernel */
#define ROUND_LIMIT 200000         /* in case the CPU clock stands still */
#define RING_PAGES 4
#define TIMED_LIMIT 32

struct pin {
    int cpu; /* for perf_event_open(): -1 if the thread is not held */
    cpu_set_t before[8];
};

static void pin_auto(struct pin *pin)
{
    if (pin->cpu >= 0)
        sched_setaffinity(0, sizeof(pin->before), pin->before);
}

/* False only if a CPU was named and the thread cannot go there. */
static bool pin_to(struct pin *pin, int cpu)
{
    cpu_set_t only[LENGTH(pin->before)] = {0};
    int chosen = cpu == TRIAL_ANY_CPU ? sched_getcpu() : cpu;

    CPU_SET_S(chosen, sizeof(only), only);
    if (sched_getaffinity(0, sizeof(pin->before), pin->before) == 0 &&
        sched_setaffinity(0, sizeof(only), only) == 0)
        pin->cpu = chosen;
    return pin->cpu >= 0 || cpu == TRIAL_ANY_CPU;
}

static int64_t cpu_time(void)
{
    return clock_read(CLOCK_THREAD_CPUTIME_ID);
}

/* Returns the CPU time of the workload alone: in a guest, starting a counter is slow. */
static int64_t run_counted(int fd, trial_workload *work)
{
    ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);

    int64_t start = cpu_time();

    work();

    int64_t used = cpu_time() - start;

    ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
    return used;
}

static int open_counter(const struct perf_event_attr *attr, const struct pin *pin, int leader)
{
    struct perf_event_attr counting = *attr;

    counting.disabled = leader < 0;
    counting.enable_on_exec = counting.inherit = counting.freq = 0;
    counting.sample_period = 0;
    counting.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    return perf_open(&counting, 0, pin->cpu, leader);
}

static struct trial_count read_counter(int fd)
{
    struct {
        uint64_t count, enabled, running;
    } value;

    if (read(fd, &value, sizeof(value)) != sizeof(value) || !value.running)
        return (struct trial_count){0};
    return (struct trial_count){
        .ran = true,
        .count = (uint64_t)((long double)value.count * value.enabled / value.running),
    };
}

struct trial_count trial_count(const struct perf_event_attr *attr, int cpu, trial_workload *work)
{
    AUTO(pin) struct pin pin = {.cpu = -1};

    if (!pin_to(&pin, cpu))
        return (struct trial_count){.code = EXDEV};

    AUTO_CLOSE int fd = open_counter(attr, &pin, -1);

    if (fd < 0)
        return (struct trial_count){.code = errno};

    int64_t start = cpu_time(), used = run_counted(fd, work);
    struct trial_count result = read_counter(fd);

    /* With every counter taken, the event's turn comes at a later tick. */
    for (int round = 1; !result.ran && cpu_time() - start < TIMEOUT && round < 200; round++) {
        used += run_counted(fd, work);
        result = read_counter(fd);
        result.count /= round + 1;
        result.cpu_time = used / (round + 1);
    }
    if (!result.cpu_time)
        result.cpu_time = used;
    return result;
}

/* A group that is too large may open and never run, or run with some of its counters dead. */
static bool group_counts(const struct perf_event_attr *attr, const struct pin *pin, unsigned size)
{
    int fds[TRIAL_GROUP_LIMIT];
    unsigned opened = 0;
    uint64_t least = UINT64_MAX, most = 0;

    while (opened < size && (fds[opened] = open_counter(attr, pin, opened ? fds[0] : -1)) >= 0)
        opened++;
    if (opened == size)
        run_counted(fds[0], trial_loop);
    for (unsigned member = 0; member < opened; member++) {
        uint64_t count = read_counter(fds[member]).count;

        least = MIN(least, count);
        most = MAX(most, count);
    }
    while (opened)
        close(fds[--opened]);
    return least > most / 2 && most > 0;
}

unsigned trial_group_size(const struct perf_event_attr *attr, int cpu)
{
    AUTO(pin) struct pin pin = {.cpu = -1};
    unsigned size = 0;

    if (!pin_to(&pin, cpu))
        return 0;
    while (size < TRIAL_GROUP_LIMIT && group_counts(attr, &pin, size + 1))
        size++;
    return size;
}

static uint64_t bytes_written(const struct perf_event_mmap_page *ring)
{
    return __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE);
}

/* The ring is never consumed, so it never wraps: once it is full the kernel drops the rest. */
static void tally(const struct perf_event_mmap_page *ring, struct trial_samples *result)
{
    size_t page = getpagesize();
    struct cursor records =
        cursor_over((const char *)ring + page, MIN(bytes_written(ring), RING_PAGES * page));

    result->samples = result->exact = result->with_branches = 0;
    while (cursor_left(&records)) {
        uint32_t type = cursor_u32(&records);
        uint16_t misc = cursor_u16(&records), size = cursor_u16(&records);
        struct cursor body = cursor_slice(&records, size - sizeof(struct perf_event_header));

        if (records.failed || type != PERF_RECORD_SAMPLE)
            continue;
        cursor_u64(&body); /* the address */
        result->samples++;
        result->exact += (misc & PERF_RECORD_MISC_EXACT_IP) != 0;
        result->with_branches += cursor_u64(&body) > 0;
    }
}

static int compare_times(const void *one, const void *other)
{
    return COMPARE(*(const int64_t *)one, *(const int64_t *)other);
}

/* A sample costs what a round with one takes beyond the quickest round without. */
static void run_sampled(const struct perf_event_mmap_page *ring, trial_workload *work,
                        unsigned wanted, struct trial_samples *result)
{
    int64_t spent = 0, quickest = INT64_MAX, interrupted[TIMED_LIMIT];
    size_t timed = 0;

    for (int round = 0; round < ROUND_LIMIT && result->samples < wanted; round++) {
        int64_t start = cpu_time();
        uint64_t before = bytes_written(ring);

        work();

        bool was_interrupted = bytes_written(ring) != before;
        int64_t end = cpu_time();

        if (!was_interrupted)
            quickest = MIN(quickest, end - start);
        else if (timed < TIMED_LIMIT)
            interrupted[timed++] = end - start;
        tally(ring, result);
        /* Without a steal clock, a stall of the whole guest counts as this thread's CPU time. */
        spent += MIN(end - start, MILLISECOND);
        if (spent > TIMEOUT)
            break;
    }
    array_sort(interrupted, timed, sizeof(*interrupted), compare_times);
    if (timed && interrupted[timed / 2] > quickest)
        result->cost = interrupted[timed / 2] - quickest;
}

struct trial_samples trial_sample(const struct perf_event_attr *attr, int cpu, trial_workload *work,
                                  unsigned wanted)
{
    AUTO(pin) struct pin pin = {.cpu = -1};
    struct perf_event_attr sampling = *attr;
    struct trial_samples result = {0};
    size_t size = (size_t)(1 + RING_PAGES) * getpagesize();

    if (!pin_to(&pin, cpu))
        return (struct trial_samples){.code = EXDEV};
    sampling.disabled = 1;
    sampling.enable_on_exec = sampling.inherit = sampling.watermark = 0;
    sampling.sample_type = PERF_SAMPLE_IP | (attr->sample_type & PERF_SAMPLE_BRANCH_STACK);
    sampling.wakeup_events = attr->precise_ip > 0; /* or PEBS keeps its records for later */

    AUTO_CLOSE int fd = perf_open(&sampling, 0, pin.cpu, -1);

    if (fd < 0)
        return (struct trial_samples){.code = errno};

    void *ring = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (ring == MAP_FAILED)
        return (struct trial_samples){.code = errno, .ring_refused = true};
    ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
    run_sampled(ring, work, wanted, &result);
    ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
    munmap(ring, size);
    return result;
}
