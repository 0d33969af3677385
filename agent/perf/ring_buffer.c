#include "agent/perf/ring_buffer.h"

#include "common/clock.h"
#include <sys/mman.h>
#include <unistd.h>

#define CACHE_LINE 64
#define PREFETCHED_START 1280
#define PREFETCHED_END (3 * CACHE_LINE)

struct ring {
    int fd;
    struct perf_event_mmap_page *control; /* the page before the data */
    const uint8_t *data;
    size_t size;
    uint64_t sample_type;

    struct buffer joined; /* for a record that wraps around the end */
    struct buffer reserve;
    size_t reserve_read, reserve_limit;

    struct perf_record peeked;
    size_t peeked_size; /* 0 if there is none */
    int64_t last_full;

    uint64_t sound_records, sound_bytes; /* for their mean size */
    size_t damaged_size; /* of the bytes from the tail on that cannot be parted into records */
};

struct ring *ring_new(int fd, size_t size, uint64_t sample_type)
{
    AUTO_CLOSE int owned = fd;
    size_t page = getpagesize();
    uint8_t *mapped = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (mapped == MAP_FAILED)
        return NULL;

    struct ring *ring = NEW(struct ring);

    ring->fd = take_descriptor(&owned);
    ring->control = (struct perf_event_mmap_page *)mapped;
    ring->data = mapped + page;
    ring->size = size;
    ring->sample_type = sample_type;
    return ring;
}

void ring_free(struct ring *ring)
{
    if (!ring)
        return;
    munmap(ring->control, getpagesize() + ring->size);
    close(ring->fd);
    buffer_release(&ring->joined);
    buffer_release(&ring->reserve);
    free(ring);
}

int ring_fd(const struct ring *ring)
{
    return ring->fd;
}

/* The kernel publishes the head after the bytes, and reuses bytes once it sees the tail pass. */
static uint64_t bytes_waiting(const struct ring *ring)
{
    return __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE) - ring->control->data_tail;
}

static void give_back(struct ring *ring, uint64_t size)
{
    __atomic_store_n(&ring->control->data_tail, ring->control->data_tail + size, __ATOMIC_RELEASE);
}

static size_t size_of_record(const uint8_t *bytes)
{
    return ((const struct perf_event_header *)bytes)->size;
}

static void prefetch(const struct ring *ring, size_t start, size_t end)
{
    for (size_t at = start; at < end; at += CACHE_LINE)
        __builtin_prefetch(ring->data + (at & (ring->size - 1)));
}

/*
 * Another CPU wrote the records, so each line is a miss. What will be read of one is its start, and
 * its end, which may have the registers. The header of the record after it is on that last line.
 */
static void prefetch_record(const struct ring *ring, size_t at)
{
    size_t size = size_of_record(ring->data + (at & (ring->size - 1)));

    prefetch(ring, at, at + MIN(size, PREFETCHED_START));
    prefetch(ring, at + size - MIN(size, PREFETCHED_END), at + size + CACHE_LINE);
}

static void note_if_full(struct ring *ring, uint64_t waiting)
{
    if (waiting + RECORD_SIZE_LIMIT > ring->size)
        ring->last_full = clock_monotonic();
}

/* The oldest record in the ring itself, in one piece. */
static const uint8_t *oldest_mapped(struct ring *ring)
{
    uint64_t waiting = bytes_waiting(ring);
    size_t at = ring->control->data_tail & (ring->size - 1), before_end = ring->size - at;

    ring->damaged_size = 0;
    if (!waiting)
        return NULL;
    note_if_full(ring, waiting);

    size_t size = size_of_record(ring->data + at); /* a header never wraps: all is aligned to 8 */

    if (!size || size % sizeof(uint64_t) || size > MIN(waiting, ring->size)) {
        ring->damaged_size = waiting; /* there is no finding the next record */
        return NULL;
    }
    ring->sound_records++;
    ring->sound_bytes += size;
    if (waiting > size)
        prefetch_record(ring, at + size);
    if (size <= before_end)
        return ring->data + at;
    ring->joined.size = 0;
    buffer_append(&ring->joined, ring->data + at, before_end);
    buffer_append(&ring->joined, ring->data, size - before_end);
    return ring->joined.bytes;
}

/* They count as so many records as they would hold of the mean size so far. */
static const struct perf_record *peek_damaged(struct ring *ring)
{
    uint64_t mean =
        ring->sound_records ? ring->sound_bytes / ring->sound_records : RECORD_SIZE_LIMIT;

    ring->peeked = (struct perf_record){.lost = howmany(ring->damaged_size, mean)};
    ring->peeked_size = ring->damaged_size;
    return &ring->peeked;
}

static bool is_filling(const struct ring *ring)
{
    return bytes_waiting(ring) >= ring->size / 4;
}

static void move_to_reserve(struct ring *ring)
{
    for (const uint8_t *bytes;
         ring->reserve.size < ring->reserve_limit && (bytes = oldest_mapped(ring));) {
        size_t size = size_of_record(bytes);

        perf_record_copy_compact(bytes, size, ring->sample_type, &ring->reserve);
        give_back(ring, size);
    }
}

const struct perf_record *ring_peek(struct ring *ring)
{
    if (ring->peeked_size)
        return &ring->peeked;
    /* Reading the reserve frees no room in the ring, and may take longer than that lasts. */
    if (ring->reserve.size && is_filling(ring))
        move_to_reserve(ring);

    const uint8_t *bytes =
        ring->reserve.size ? ring->reserve.bytes + ring->reserve_read : oldest_mapped(ring);

    if (!bytes)
        return ring->damaged_size ? peek_damaged(ring) : NULL;
    ring->peeked_size = size_of_record(bytes);
    perf_record_parse(bytes, ring->peeked_size, ring->sample_type, &ring->peeked);
    return &ring->peeked;
}

int64_t ring_last_full(const struct ring *ring)
{
    return ring->last_full;
}

void ring_pop(struct ring *ring)
{
    if (!ring->reserve.size) {
        note_if_full(ring, bytes_waiting(ring)); /* it may have filled while this was in hand */
        give_back(ring, ring->peeked_size);
    } else if ((ring->reserve_read += ring->peeked_size) == ring->reserve.size) {
        buffer_release(&ring->reserve);
        ring->reserve_read = 0;
    }
    ring->peeked_size = 0;
}

void ring_spill(struct ring *ring, size_t limit)
{
    if (!is_filling(ring))
        return;
    ring->peeked_size = 0;
    buffer_consume(&ring->reserve, ring->reserve_read);
    ring->reserve_read = 0;
    ring->reserve_limit = limit;
    move_to_reserve(ring);
}
