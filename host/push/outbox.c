#include "host/push/outbox.h"

#include "common/array.h"
#include "common/file.h"
#include "common/log.h"
#include "common/text.h"
#include "host/state/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define FILE_SIZE_LIMIT (16 * MIB)
#define FILES_IN_CAP 8
#define RECORD_SIZE_LIMIT (128 * MIB)
#define FORMAT_VERSION 1 /* in the checksum, so that a record of another is not taken for sound */

/* A file is named for the place of its first record. */
#define FILE_NAME "%016" PRIx64 "-%016" PRIx64

enum record_state {
    RECORD_UNSETTLED, /* the first of a group that is */
    RECORD_KEPT,      /* or one that follows such a first */
    RECORD_VOID,
};

struct record_header {
    uint64_t checksum; /* of the rest, and the body */
    uint64_t samples_before, samples, size;
};

/* The state is rewritten in place, so it comes before what the checksum covers. */
#define RECORD_OVERHEAD (1 + sizeof(struct record_header))

struct outbox {
    char *folder;
    int folder_fd;
    uint64_t size_cap;

    /* The writer's own. */
    int fd; /* of the last file */
    struct buffer group;
    size_t record_start;
    uint64_t group_samples;
    ARRAY(uint64_t) unsettled; /* the records' places */

    pthread_mutex_t lock;             /* the writer needs it only to change these */
    ARRAY(struct outbox_place) files; /* never empty */
    struct outbox_place settled, written;
    uint64_t last_file;
};

struct file_name {
    char text[40];
};

static struct file_name name_of(struct outbox_place file)
{
    struct file_name name;

    snprintf(name.text, sizeof(name.text), FILE_NAME, file.bytes, file.samples);
    return name;
}

static uint64_t checksum_of(struct record_header header, const uint8_t *body)
{
    header.checksum = FORMAT_VERSION;
    return XXH3_64bits_withSeed(body, header.size, XXH3_64bits(&header, sizeof(header)));
}

/* Returns its state, or -1. */
static int read_record(int fd, uint64_t file_start, uint64_t place, struct outbox_record *record)
{
    off_t offset = (off_t)(place - file_start);
    uint8_t start[RECORD_OVERHEAD];
    struct record_header header;

    if (pread(fd, start, sizeof(start), offset) != sizeof(start))
        return -1;
    memcpy(&header, start + 1, sizeof(header));
    record->body.size = 0;
    if (header.size > RECORD_SIZE_LIMIT ||
        pread(fd, buffer_reserve(&record->body, header.size + 1), header.size,
              offset + (off_t)sizeof(start)) != (ssize_t)header.size ||
        checksum_of(header, record->body.bytes) != header.checksum)
        return -1;
    record->body.size = header.size;
    record->is_void = *start == RECORD_VOID;
    record->start = (struct outbox_place){place, header.samples_before};
    record->end = (struct outbox_place){place + sizeof(start) + header.size,
                                        header.samples_before + header.samples};
    return *start;
}

void outbox_record_release(struct outbox_record *record)
{
    buffer_release(&record->body);
    if (record->has_file)
        descriptor_auto(&record->fd);
    record->has_file = false;
}

static bool open_last_file(struct outbox *outbox, struct outbox_place file, struct error *error)
{
    AUTO_CLOSE int fd =
        openat(outbox->folder_fd, name_of(file).text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    if (fd < 0 || fsync(outbox->folder_fd) != 0)
        return error_system(error, errno, "cannot write in %s", outbox->folder);
    descriptor_auto(&outbox->fd);
    outbox->fd = take_descriptor(&fd);
    outbox->last_file = file.bytes;
    return true;
}

static bool cut_at(struct outbox *outbox, uint64_t place)
{
    return ftruncate(outbox->fd, (off_t)(place - outbox->last_file)) == 0;
}

/* What follows the last sound record was most likely being written as the collector ended. */
static bool recover(struct outbox *outbox, struct error *error)
{
    AUTO(outbox_record) struct outbox_record record = {0};
    struct outbox_place at = outbox->settled = outbox->files.items[outbox->files.count - 1];

    if (!open_last_file(outbox, at, error))
        return false;
    for (int state; (state = read_record(outbox->fd, outbox->last_file, at.bytes, &record)) >= 0;) {
        if (state == RECORD_UNSETTLED) {
            outbox->unsettled.count = 0;
            outbox->settled = at;
        }
        if (state == RECORD_UNSETTLED || outbox->unsettled.count)
            ARRAY_PUSH(&outbox->unsettled, at.bytes);
        else
            outbox->settled = record.end;
        at = record.end;
    }
    outbox->written = at;

    off_t unread = lseek(outbox->fd, 0, SEEK_END) - (off_t)(at.bytes - outbox->last_file);

    if (unread > 0)
        log_warning("the last %jd bytes in %s are torn or damaged; if the store has samples from "
                    "there, they will not be pushed",
                    (intmax_t)unread, outbox->folder);
    return cut_at(outbox, at.bytes) ||
           error_system(error, errno, "cannot write in %s", outbox->folder);
}

static int by_place(const void *one, const void *other)
{
    return COMPARE(((const struct outbox_place *)one)->bytes,
                   ((const struct outbox_place *)other)->bytes);
}

static bool list_files(struct outbox *outbox, struct error *error)
{
    AUTO(buffer) struct buffer names = {0};

    outbox->folder_fd = open(outbox->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (outbox->folder_fd < 0 ||
        !file_read(outbox->folder, FILE_NAMES, OUTBOX_LISTING_LIMIT, &names))
        return error_system(error, errno, "cannot read %s", outbox->folder);
    for (size_t at = 0; at < names.size; at += strlen((char *)names.bytes + at) + 1) {
        char *name = (char *)names.bytes + at, *rest;
        struct outbox_place file = {.bytes = strtoull(name, &rest, 16)};

        file.samples = *rest ? strtoull(rest + 1, NULL, 16) : 0;
        if (text_equal(name, name_of(file).text))
            ARRAY_PUSH(&outbox->files, file);
    }
    if (!outbox->files.count)
        ARRAY_PUSH(&outbox->files, (struct outbox_place){0});
    ARRAY_SORT(&outbox->files, by_place);
    return true;
}

struct outbox *outbox_open(const char *folder, uint64_t size_cap, struct error *error)
{
    struct outbox *outbox = NEW(struct outbox);

    outbox->folder = text_copy(folder);
    outbox->folder_fd = outbox->fd = -1;
    outbox->size_cap = size_cap;
    pthread_mutex_init(&outbox->lock, NULL);
    if (state_make(folder, error) && list_files(outbox, error) && recover(outbox, error))
        return outbox;
    outbox_free(outbox);
    return NULL;
}

void outbox_free(struct outbox *outbox)
{
    if (!outbox)
        return;
    descriptor_auto(&outbox->fd);
    descriptor_auto(&outbox->folder_fd);
    buffer_release(&outbox->group);
    ARRAY_RELEASE(&outbox->unsettled);
    ARRAY_RELEASE(&outbox->files);
    pthread_mutex_destroy(&outbox->lock);
    free(outbox->folder);
    free(outbox);
}

struct buffer *outbox_begin_record(struct outbox *outbox)
{
    struct buffer *group = &outbox->group;

    ARRAY_PUSH(&outbox->unsettled, outbox->written.bytes + group->size);
    outbox->record_start = group->size;
    *buffer_reserve(group, RECORD_OVERHEAD) = outbox->record_start ? RECORD_KEPT : RECORD_UNSETTLED;
    group->size += RECORD_OVERHEAD;
    return group;
}

void outbox_end_record(struct outbox *outbox, uint64_t samples)
{
    uint8_t *start = outbox->group.bytes + outbox->record_start;
    struct record_header header = {
        .samples_before = outbox->written.samples + outbox->group_samples,
        .samples = samples,
        .size = outbox->group.size - outbox->record_start - RECORD_OVERHEAD,
    };

    header.checksum = checksum_of(header, start + RECORD_OVERHEAD);
    memcpy(start + 1, &header, sizeof(header));
    outbox->group_samples += samples;
}

/* Deletes the first file if another starts at or before `place`, or if it starts before `floor`. */
static bool delete_first_file(struct outbox *outbox, uint64_t place, uint64_t floor)
{
    pthread_mutex_lock(&outbox->lock);

    struct outbox_place *files = outbox->files.items, first = *files;
    bool goes = outbox->files.count > 1 && (files[1].bytes <= place || first.bytes < floor);

    if (goes)
        memmove(files, files + 1, --outbox->files.count * sizeof(*files));
    pthread_mutex_unlock(&outbox->lock);
    if (goes)
        unlinkat(outbox->folder_fd, name_of(first).text, 0);
    return goes;
}

void outbox_trim(struct outbox *outbox, uint64_t place)
{
    while (delete_first_file(outbox, place, 0))
        continue;
}

static bool make_room(struct outbox *outbox, uint64_t end, struct error *error)
{
    if (outbox->written.bytes > outbox->last_file &&
        end - outbox->last_file > MIN(outbox->size_cap / FILES_IN_CAP, FILE_SIZE_LIMIT)) {
        if (!open_last_file(outbox, outbox->written, error))
            return false;
        pthread_mutex_lock(&outbox->lock);
        ARRAY_PUSH(&outbox->files, outbox->written);
        pthread_mutex_unlock(&outbox->lock);
    }
    while (delete_first_file(outbox, 0, end - MIN(end, outbox->size_cap)))
        continue;
    return true;
}

static bool append_group(struct outbox *outbox, struct error *error)
{
    if (lseek(outbox->fd, (off_t)(outbox->written.bytes - outbox->last_file), SEEK_SET) >= 0 &&
        file_write_all(outbox->fd, outbox->group.bytes, outbox->group.size) &&
        fdatasync(outbox->fd) == 0)
        return true;
    error_system(error, errno, "cannot write in %s", outbox->folder);
    cut_at(outbox, outbox->written.bytes);
    return false;
}

bool outbox_write(struct outbox *outbox, struct error *error)
{
    struct outbox_place end = {outbox->written.bytes + outbox->group.size,
                               outbox->written.samples + outbox->group_samples};
    bool is_written =
        !outbox->group.size || (make_room(outbox, end.bytes, error) && append_group(outbox, error));

    outbox->group.size = outbox->group_samples = 0;
    outbox->unsettled.count = is_written ? outbox->unsettled.count : 0;
    pthread_mutex_lock(&outbox->lock);
    outbox->written = is_written ? end : outbox->written;
    pthread_mutex_unlock(&outbox->lock);
    return is_written;
}

size_t outbox_unsettled_count(const struct outbox *outbox)
{
    return outbox->unsettled.count;
}

bool outbox_read_unsettled(struct outbox *outbox, size_t which, struct outbox_record *record)
{
    return read_record(outbox->fd, outbox->last_file, outbox->unsettled.items[which], record) >= 0;
}

static bool set_state(struct outbox *outbox, size_t which, uint8_t state)
{
    off_t offset = (off_t)(outbox->unsettled.items[which] - outbox->last_file);

    return pwrite(outbox->fd, &state, 1, offset) == 1;
}

void outbox_settle(struct outbox *outbox, const bool *counts)
{
    size_t count = outbox->unsettled.count;
    /* While the store is full, every commit fails, and the same batches come again and again. */
    bool is_gone = count && !memchr(counts, true, count) && cut_at(outbox, outbox->settled.bytes);

    /* The first comes last, as it settles them all. */
    for (size_t i = count; !is_gone && i-- > 0;)
        if (!counts[i] || !i)
            set_state(outbox, i, counts[i] ? RECORD_KEPT : RECORD_VOID);
    outbox->unsettled.count = 0;
    pthread_mutex_lock(&outbox->lock);
    outbox->settled = outbox->written = is_gone ? outbox->settled : outbox->written;
    pthread_mutex_unlock(&outbox->lock);
}

struct outbox_extent outbox_extent(struct outbox *outbox)
{
    pthread_mutex_lock(&outbox->lock);

    struct outbox_extent extent = {outbox->files.items[0], outbox->settled, outbox->written.bytes};

    pthread_mutex_unlock(&outbox->lock);
    return extent;
}

bool outbox_read(struct outbox *outbox, uint64_t place, struct outbox_record *record)
{
    size_t after = 0;

    pthread_mutex_lock(&outbox->lock);
    while (after < outbox->files.count && outbox->files.items[after].bytes <= place)
        after++;

    struct outbox_place file = outbox->files.items[after ? after - 1 : 0];

    record->end = after < outbox->files.count ? outbox->files.items[after] : outbox->settled;
    pthread_mutex_unlock(&outbox->lock);
    if (!after)
        return false;
    if (!record->has_file || record->file_start != file.bytes) {
        outbox_record_release(record);
        record->fd = openat(outbox->folder_fd, name_of(file).text, O_RDONLY | O_CLOEXEC);
        record->has_file = record->fd >= 0;
        record->file_start = file.bytes;
    }
    return read_record(record->fd, file.bytes, place, record) >= 0;
}
