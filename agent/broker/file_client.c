/*
 * A request costs two context switches. So the broker hands over the files that are read again and
 * again, and they are kept: the kernel writes them anew for each read from the start.
 */
#include "agent/broker/file_client.h"

#include "agent/broker/client.h"
#include "common/file.h"
#include "common/hash.h"
#include "common/map.h"
#include "common/text.h"

#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

#define KEPT_LIMIT 4096
#define KEPT_SHARE 8 /* of the limit on open files, most of which may be needed for events */
#define KEPT_TIME (30 * SECOND)

struct kept_file {
    int fd;
    int64_t last_read;
};

static struct map kept; /* by the hash of the path */
static size_t kept_limit;
static int64_t next_sweep;

static void forget(uint64_t key)
{
    struct kept_file *file = map_remove(&kept, key);

    descriptor_auto(&file->fd);
    free(file);
}

static bool read_from_start(int fd, size_t limit, struct buffer *into)
{
    for (size_t total = 0; total < limit;) {
        size_t wanted = MIN(MAX(4 * KIB, total), limit - total);
        ssize_t got = pread(fd, buffer_reserve(into, wanted), wanted, (off_t)total);

        into->size += MAX(got, 0);
        total += MAX(got, 0);
        if (got < (ssize_t)wanted) /* each of these files is one record */
            return got >= 0;
    }
    return true;
}

/* Most of the processes that a build starts are gone by the time that their records are read. */
static bool is_of_gone_task(const char *path)
{
    pid_t tid =
        text_starts_with(path, "/proc/") ? (pid_t)strtol(path + strlen("/proc/"), NULL, 10) : 0;

    return tid && !broker_task_exists(tid);
}

static bool ask_broker(const char *path, uint64_t key, struct read_request request,
                       struct buffer *into)
{
    AUTO(broker_reply)
    struct broker_reply reply = broker_ask(BROKER_CALL(REQUEST_READ, &request, WITH_PATH(path)));

    if (reply.fd < 0) {
        buffer_append(into, reply.body.bytes, reply.body.size);
        return !reply.code;
    }
    if (!read_from_start(reply.fd, request.limit, into))
        return false;
    if (kept.count < kept_limit) {
        struct kept_file file = {take_descriptor(&reply.fd), clock_monotonic()};

        map_put(&kept, key, duplicate(&file, sizeof(file)));
    }
    return true;
}

static bool read_through_broker(const char *path, enum file_part part, size_t limit,
                                struct buffer *into)
{
    uint64_t key = hash_after(part, path, strlen(path));
    struct kept_file *file = map_get(&kept, key);

    if (file && read_from_start(file->fd, limit, into)) {
        file->last_read = clock_monotonic();
        return true;
    }
    if (file)
        forget(key); /* its task has gone, and the path may be another's now */
    if (!is_of_gone_task(path))
        return ask_broker(path, key, (struct read_request){part, limit}, into);
    errno = ENOENT;
    return false;
}

void file_client_start(void)
{
    struct rlimit files = {0};

    getrlimit(RLIMIT_NOFILE, &files);
    kept_limit = MIN(files.rlim_cur / KEPT_SHARE, KEPT_LIMIT);
    file_set_reader(read_through_broker);
}

void file_client_sweep(void)
{
    AUTO(array) ARRAY(uint64_t) unused = {0};
    int64_t now = clock_monotonic();

    if (now < next_sweep)
        return;
    next_sweep = now + KEPT_TIME / 3;
    MAP_EACH (entry, &kept)
        if (((struct kept_file *)entry->value)->last_read < now - KEPT_TIME)
            ARRAY_PUSH(&unused, entry->key);
    ARRAY_EACH (key, &unused)
        forget(*key);
}
