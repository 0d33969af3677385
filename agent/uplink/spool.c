#include "agent/uplink/spool.h"

#include "common/array.h"
#include "common/clock.h"
#include "common/cursor.h"
#include "common/file.h"
#include "common/hash.h"
#include "common/log.h"
#include "common/text.h"

#include <dirent.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define RUN_PREFIX "run-"
#define STATE_NAME "state"
#define STATE_SIZE_LIMIT (64 * KIB)
#define SEGMENT_SUFFIX ".vprof"
#define SEGMENT_SIZE_LIMIT (1024 * MIB)

struct spool {
    const struct spool_folder *folder;
    struct backlog *backlog;
    bool is_adopted;
    char *guest, *boot_id;
    uint64_t collector_id;

    char *name;
    int fd;                   /* of the run's folder, with its lock; -1 until there is one */
    ARRAY(uint64_t) segments; /* that have a file, in order */
    uint64_t written;         /* the last batch in them */
    off_t last_size;          /* of the last segment's whole frames */
    struct buffer state;      /* as it was last written */

    bool is_in_trouble;
    struct error trouble;
};

struct segment_name {
    char text[32];
};

static struct segment_name segment_name(uint64_t start)
{
    struct segment_name name;

    snprintf(name.text, sizeof(name.text), "%" PRIu64 SEGMENT_SUFFIX, start);
    return name;
}

static struct spool *spool_in(const struct spool_folder *folder)
{
    struct spool *spool = NEW(struct spool);

    spool->folder = folder;
    spool->fd = -1;
    return spool;
}

struct spool *spool_new(const struct spool_folder *folder, size_t size_limit, struct error *error)
{
    AUTO(spool) struct spool *spool = spool_in(folder);

    spool->guest = text_copy("");
    spool->boot_id = text_copy(folder->boot_id);
    spool->backlog = backlog_new(size_limit, error);
    return spool->backlog ? TAKE(spool) : NULL;
}

static void remove_segments_before(struct spool *spool, uint64_t first_kept)
{
    uint64_t *starts = spool->segments.items;
    size_t count = 0;

    while (count < spool->segments.count && starts[count] < first_kept)
        unlinkat(spool->fd, segment_name(starts[count++]).text, 0);
    if (!count)
        return;
    spool->segments.count -= count;
    memmove(starts, starts + count, spool->segments.count * sizeof(*starts));
}

static void remove_files(struct spool *spool)
{
    remove_segments_before(spool, UINT64_MAX);
    unlinkat(spool->fd, STATE_NAME, 0);
    unlinkat(spool->folder->fd, spool->name, AT_REMOVEDIR);
    descriptor_auto(&spool->fd);
    spool->fd = -1;
    spool->written = spool->state.size = 0;
}

void spool_free(struct spool *spool)
{
    if (!spool)
        return;
    if (spool->fd >= 0 && spool->backlog && backlog_is_settled(spool->backlog))
        remove_files(spool);
    descriptor_auto(&spool->fd);
    backlog_free(spool->backlog);
    ARRAY_RELEASE(&spool->segments);
    buffer_release(&spool->state);
    free(spool->guest);
    free(spool->boot_id);
    free(spool->name);
    free(spool);
}

struct backlog *spool_backlog(const struct spool *spool)
{
    return spool->backlog;
}

/* A running agent follows its VM to another host or name. One that has ended cannot be asked. */
bool spool_accept_greeting(struct spool *spool, const Virtprof__Greeting *greeting)
{
    bool is_other_name = *spool->guest && !text_equal(spool->guest, greeting->guest);
    bool is_other_collector = spool->collector_id && greeting->collector_id &&
                              spool->collector_id != greeting->collector_id;

    if (spool->is_adopted && (is_other_name || is_other_collector))
        return false;
    free(spool->guest);
    spool->guest = text_copy(greeting->guest);
    spool->collector_id = greeting->collector_id;
    return true;
}

static int open_run(const struct spool *spool)
{
    return openat(spool->folder->fd, spool->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static bool refuse(const struct spool *spool, struct error *error)
{
    return error_system(error, errno, "cannot write in %s", spool->folder->path);
}

/* Another agent may hold the lock, but only until it has seen that there is no state. */
static bool make_run_folder(struct spool *spool, struct error *error)
{
    free(spool->name);
    spool->name = text_format(RUN_PREFIX "%016" PRIx64, hash_number(clock_wall()));
    if (mkdirat(spool->folder->fd, spool->name, 0700) != 0 || (spool->fd = open_run(spool)) < 0)
        return refuse(spool, error);
    if (TEMP_FAILURE_RETRY(flock(spool->fd, LOCK_EX)) == 0)
        return true;
    refuse(spool, error);
    remove_files(spool);
    return false;
}

static bool write_at(const struct spool *spool, const char *name, off_t offset,
                     const struct buffer *bytes, struct error *error)
{
    AUTO_CLOSE int fd = openat(spool->fd, name, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

    return (fd >= 0 && lseek(fd, offset, SEEK_SET) == offset &&
            file_write_all(fd, bytes->bytes, bytes->size)) ||
           refuse(spool, error);
}

/* One write within a page: a kill cannot split it, and a full disk does not refuse it. */
static bool write_state(struct spool *spool, Virtprof__BacklogState *backlog, struct error *error)
{
    Virtprof__SpoolState state = VIRTPROF__SPOOL_STATE__INIT;
    AUTO(buffer) struct buffer packed = {0};

    state.destination = spool->folder->destination;
    state.machine = spool->folder->machine;
    state.guest = spool->guest;
    state.collector_id = spool->collector_id;
    state.boot_id = spool->boot_id;
    state.backlog = backlog;

    size_t size = virtprof__spool_state__get_packed_size(&state);

    buffer_append(&packed, &(uint32_t){htole32(size)}, sizeof(uint32_t));
    packed.size += virtprof__spool_state__pack(&state, buffer_reserve(&packed, size));
    if (packed.size == spool->state.size &&
        memcmp(packed.bytes, spool->state.bytes, packed.size) == 0)
        return true;
    if (!write_at(spool, STATE_NAME, 0, &packed, error))
        return false;
    spool->state.size = 0;
    buffer_append(&spool->state, packed.bytes, packed.size);
    return true;
}

/* A frame that was written in part is written again, in the same place. */
static bool write_batch(struct spool *spool, struct backlog_frame frame, struct error *error)
{
    AUTO(buffer) struct buffer bytes = {0};

    if (!spool_folder_check_room(spool->folder, frame.size, error))
        return false;
    if (!spool->segments.count ||
        spool->segments.items[spool->segments.count - 1] != frame.segment_start) {
        ARRAY_PUSH(&spool->segments, frame.segment_start);
        spool->last_size = 0;
    }
    if (!spool->last_size)
        frame_write_preamble(&bytes);
    buffer_append(&bytes, frame.bytes, frame.size);
    if (!write_at(spool, segment_name(frame.segment_start).text, spool->last_size, &bytes, error))
        return false;
    spool->last_size += (off_t)bytes.size;
    spool->written = frame.number;
    return true;
}

static bool write_changes(struct spool *spool, struct error *error)
{
    Virtprof__BacklogState *state = backlog_state(spool->backlog);

    if (!spool->folder->path) {
        *error = spool->folder->trouble;
        return false;
    }
    if (spool->fd < 0 &&
        (!spool_folder_check_room(spool->folder, 0, error) || !make_run_folder(spool, error)))
        return false;
    if (!write_state(spool, state, error))
        return false;
    remove_segments_before(spool, state->first_kept);
    for (struct backlog_frame frame;
         (frame = backlog_frame_after(spool->backlog, spool->written)).bytes;)
        if (!write_batch(spool, frame, error))
            return false;
    return true;
}

void spool_sync(struct spool *spool)
{
    bool was_in_trouble = spool->is_in_trouble;

    spool->is_in_trouble = !write_changes(spool, &spool->trouble);
    if (spool->is_in_trouble && spool->trouble.code == ENOENT && spool->fd >= 0)
        remove_files(spool); /* someone has removed the run's folder, so it is made anew */
    if (spool->is_in_trouble && !was_in_trouble) {
        struct error shown = spool->trouble;

        error_prefix(&shown, "the backlog is in memory only, and a kill would lose it");
        log_retry(&shown);
    } else if (was_in_trouble && !spool->is_in_trouble) {
        log_note("the backlog is on disk again");
    }
}

const struct error *spool_trouble(const struct spool *spool)
{
    return spool->is_in_trouble ? &spool->trouble : NULL;
}

static bool read_file(const struct spool *spool, const char *name, size_t limit,
                      struct buffer *into)
{
    AUTO_CLOSE int fd = openat(spool->fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

    return fd >= 0 && file_read_all(fd, limit, into);
}

static void state_auto(Virtprof__SpoolState **state)
{
    virtprof__spool_state__free_unpacked(*state, NULL);
}

static Virtprof__SpoolState *read_state(const struct spool *spool)
{
    AUTO(buffer) struct buffer bytes = {0};

    if (!read_file(spool, STATE_NAME, STATE_SIZE_LIMIT, &bytes))
        return NULL;

    struct cursor file = cursor_over(bytes.bytes, bytes.size);
    size_t size = cursor_u32(&file);
    const uint8_t *packed = cursor_take(&file, size);

    return file.failed ? NULL : virtprof__spool_state__unpack(NULL, size, packed);
}

static bool is_for_this_agent(const struct spool_folder *folder, const Virtprof__SpoolState *state)
{
    return state && state->backlog && state->backlog->run_id.len == RUN_ID_SIZE &&
           text_equal(state->destination, folder->destination) &&
           (*state->guest || state->machine == folder->machine);
}

static int by_number(const void *one, const void *other)
{
    return COMPARE(*(const uint64_t *)one, *(const uint64_t *)other);
}

static bool find_segments(struct spool *spool)
{
    struct dirent **entries;
    int count = scandirat(spool->fd, ".", &entries, NULL, NULL);

    if (count < 0)
        return false;
    for (int i = 0; i < count; i++) {
        uint64_t start = strtoull(entries[i]->d_name, NULL, 10);

        if (text_equal(entries[i]->d_name, segment_name(start).text))
            ARRAY_PUSH(&spool->segments, start);
        free(entries[i]);
    }
    free(entries);
    ARRAY_SORT(&spool->segments, by_number);
    return true;
}

/* A file that was cut or damaged gives the batches before that. */
static bool restore_segment(struct spool *spool, uint64_t start)
{
    AUTO(buffer) struct buffer bytes = {0};

    if (!read_file(spool, segment_name(start).text, SEGMENT_SIZE_LIMIT, &bytes))
        return false;
    if (bytes.size > PREAMBLE_SIZE)
        backlog_restore_segment(spool->backlog, bytes.bytes + PREAMBLE_SIZE,
                                bytes.size - PREAMBLE_SIZE);
    return true;
}

static bool restore(struct spool *spool, const Virtprof__SpoolState *state)
{
    spool->is_adopted = true;
    spool->guest = text_copy(state->guest);
    spool->collector_id = state->collector_id;
    spool->boot_id = text_copy(state->boot_id);
    if (!find_segments(spool))
        return false;
    remove_segments_before(spool, state->backlog->first_kept);
    spool->backlog =
        backlog_restore(state->backlog, text_equal(state->boot_id, spool->folder->boot_id));
    ARRAY_EACH (start, &spool->segments) {
        if (restore_segment(spool, *start))
            continue;
        log_warning("cannot read %s/%s/%s: %s", spool->folder->path, spool->name,
                    segment_name(*start).text, strerror(errno));
        backlog_free(TAKE(spool->backlog));
        return false;
    }
    spool->written = backlog_totals(spool->backlog).last_batch;
    return true;
}

static void remove_if_expired(struct spool *spool)
{
    struct stat status;

    if (fstat(spool->fd, &status) != 0 ||
        status.st_mtime >= (clock_wall() - BACKLOG_AGE_LIMIT) / SECOND || !find_segments(spool))
        return;
    log_warning("removing %s/%s, which no agent has delivered in %d days", spool->folder->path,
                spool->name, (int)(BACKLOG_AGE_LIMIT / DAY));
    remove_files(spool);
}

struct spool *spool_adopt(const struct spool_folder *folder, const char *name)
{
    AUTO(spool) struct spool *spool = spool_in(folder);

    spool->name = text_copy(name);
    if (!text_starts_with(name, RUN_PREFIX) || (spool->fd = open_run(spool)) < 0 ||
        flock(spool->fd, LOCK_EX | LOCK_NB) != 0)
        return NULL;

    AUTO(state) Virtprof__SpoolState *state = read_state(spool);

    if (is_for_this_agent(folder, state))
        return restore(spool, state) ? TAKE(spool) : NULL;
    remove_if_expired(spool);
    return NULL;
}
