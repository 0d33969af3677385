/* The disk under a store's folder: the space that is left to others, and the ballast file. */
#include "common/log.h"
#include "common/text.h"
#include "host/sqlite/sqlite_store.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define MIN_FREE_DIVISOR 10
#define MIN_FREE_LIMIT (2048 * MIB)
/* A commit goes to the log and then to the file, and changes index pages besides. */
#define WRITE_FACTOR 3
#define WRITE_OVERHEAD (256 * KIB)
/* More than the log holds, and the file has yet to take, unless a reader stalls checkpoints. */
#define WAL_RESERVE (32 * MIB)
/* The pages that deleting a row may change, in its table and its indexes. */
#define LOG_PER_ROW (64 * KIB)

#define BALLAST_NAME "ballast"
#define BALLAST_STEP (256 * KIB) /* enough to delete a few batches */
#define BALLAST_DIVISOR 64
#define BALLAST_LIMIT (8 * MIB)

struct disk_space {
    uint64_t total, available;
};

static struct disk_space measure_disk(const struct sqlite_store *store)
{
    struct statvfs disk;

    /* Some file systems give no figures. */
    if (statvfs(store->database.name, &disk) != 0 || !disk.f_blocks)
        return (struct disk_space){INT64_MAX, INT64_MAX};
    return (struct disk_space){(uint64_t)disk.f_blocks * disk.f_frsize,
                               (uint64_t)disk.f_bavail * disk.f_frsize};
}

int64_t sqlite_slice(const struct sqlite_store *store)
{
    if (!store->is_disk_full)
        return INT64_MAX;
    return (int64_t)MAX(measure_disk(store).available / LOG_PER_ROW, 1);
}

bool sqlite_check_space(struct sqlite_store *store, uint64_t incoming, struct error *error)
{
    struct disk_space disk = measure_disk(store);
    uint64_t min_free = store->base.min_free ?: MIN(disk.total / MIN_FREE_DIVISOR, MIN_FREE_LIMIT);
    uint64_t needed = min_free + WRITE_FACTOR * incoming + WRITE_OVERHEAD;

    /* So that writing does not stop and resume with every commit. */
    if (store->lacks_space)
        needed += MIN(min_free / 8, WAL_RESERVE);
    if (disk.available < needed + WAL_RESERVE) {
        database_empty_log(&store->database);
        if (!database_end(&store->database, error))
            return false;
        disk = measure_disk(store);
    }
    store->lacks_space = disk.available < needed;
    if (!store->lacks_space)
        return true;
    error_set(error,
              "cannot write to the store in %s: the disk is full, or nearly: %.1f MiB are free, "
              "and %.1f MiB are to stay free",
              store->database.name, (double)disk.available / MIB, (double)min_free / MIB);
    error->code = ENOSPC;
    return error_remedy(error, "make room on it, prune with 'collect --retain' or '--max-size', "
                               "or lower --min-free; the store is intact");
}

static char *ballast_path(const struct sqlite_store *store)
{
    return text_format("%s/" BALLAST_NAME, store->database.name);
}

static uint64_t whole_steps(uint64_t size)
{
    return (size + BALLAST_STEP - 1) / BALLAST_STEP * BALLAST_STEP;
}

uint64_t sqlite_ballast_size(uint64_t store_size)
{
    return whole_steps(MIN(store_size / BALLAST_DIVISOR + 1, BALLAST_LIMIT));
}

void sqlite_fill_ballast(struct sqlite_store *store)
{
    struct database *database = &store->database;
    AUTO_FREE char *path = ballast_path(store);
    int64_t size = database_number(database, SQL("PRAGMA page_count")) *
                   database_number(database, SQL("PRAGMA page_size"));
    struct stat file, ballast;
    struct error error;

    if (!database_end(database, &error) || stat(database->path, &file) != 0 ||
        !sqlite_make_file(database->name, path))
        return;

    /* The log cannot start over before the file has grown by the pages that only the log has. */
    uint64_t growth = MIN((uint64_t)MAX(size - file.st_size, 0), WAL_RESERVE);
    off_t wanted = (off_t)(sqlite_ballast_size(size) + whole_steps(growth));
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0 || fstat(fd, &ballast) != 0 || ballast.st_nlink != 1 || ballast.st_size == wanted)
        return;
    if (ballast.st_size > wanted ? ftruncate(fd, wanted) : posix_fallocate(fd, 0, wanted))
        log_debug("cannot resize %s", path);
}

void sqlite_drop_ballast(struct sqlite_store *store)
{
    AUTO_FREE char *path = ballast_path(store);

    unlink(path);
}
