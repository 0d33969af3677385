/*
 * Until it is published, output goes to an unlinked file in the same folder, which not even SIGKILL
 * can leave behind. Publishing copies it: O_TMPFILE would save that, but NFS and FUSE lack it.
 */
#include "common/output_file.h"

#include "common/log.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>
#include <zlib.h>

#define HEAD_SIZE (16 * KIB)

struct output_file {
    const struct output_kind *kind;
    char *name;          /* as it was typed */
    char *path, *folder; /* behind any symbolic link; the folder ends in a slash */
    int fd, lock_fd;
    bool is_pending;
};

static bool cannot_write(const struct output_file *file, struct error *error)
{
    error_system(error, errno, "cannot write %s", file->name);
    if (error->code == ENOSPC || error->code == EDQUOT || error->code == EFBIG)
        return error_remedy(error, "make room, or choose another file with -o");
    return error_remedy(error, "give -o a file that you may write, in a folder that you may write");
}

/* These are part of a database or a collector's state, also while they are empty or missing. */
static bool is_part_of_store(const char *path)
{
    static const char *const suffixes[] = {".db-wal", ".db-shm", ".db-journal"};
    static const struct {
        const char *name, *beside;
    } parts[] = {
        {"ledger", "secret"},      {"operator.pem", "secret"}, {"retain", "samples.db"},
        {"ballast", "samples.db"}, {"clock", "samples.db"},    {"web-token", "samples.db"},
    };
    const char *name = text_basename(path);

    TABLE_EACH (suffix, suffixes)
        if (text_ends_with(path, *suffix))
            return true;
    TABLE_EACH (part, parts) {
        AUTO_FREE char *other = text_format("%.*s%s", (int)(name - path), path, part->beside);

        if (text_equal(name, part->name) && access(other, F_OK) == 0)
            return true;
    }
    return false;
}

static enum overwrite_policy policy_for(const struct output_file *file, const char **what)
{
    struct stat status;

    if (is_part_of_store(file->path)) {
        *what = "part of a store";
        return OVERWRITE_REFUSE;
    }
    if (stat(file->path, &status) != 0 || (S_ISREG(status.st_mode) && !status.st_size))
        return OVERWRITE_REPLACE;

    AUTO_FREE char *head = allocate(HEAD_SIZE + 1, 1);
    gzFile reader = S_ISREG(status.st_mode) ? gzopen(file->path, "re") : NULL;
    int size = reader ? gzread(reader, head, HEAD_SIZE) : 0;

    gzclose(reader);
    return file->kind->policy(
        &(struct existing_file){file->path, status.st_mode, head, MAX(size, 0)}, what);
}

static bool check_policy(const struct output_file *file, struct error *error)
{
    AUTO_FREE char *other = text_format("not a %s", file->kind->name);
    const char *what = other;

    if (policy_for(file, &what) != OVERWRITE_REFUSE)
        return true;
    error_set(error, "will not write a %s over %s, which is %s", file->kind->name, file->name,
              what);
    return error_remedy(error, "-o names the file to write; give it another name");
}

/*
 * There is no file to lock yet, so a byte of its folder stands for it. A folder takes only read
 * locks: each run takes one, and looks for another's. A file system without locks is used without.
 */
static bool lock_name(struct output_file *file, struct error *error)
{
    const char *name = text_basename(file->path);
    struct flock byte = {.l_type = F_RDLCK,
                         .l_start = (off_t)crc32_z(0, (const Bytef *)name, strlen(name)),
                         .l_len = 1};

    file->lock_fd = open(file->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    fcntl(file->lock_fd, F_OFD_SETLK, &byte);
    byte.l_type = F_WRLCK;
    if (fcntl(file->lock_fd, F_OFD_GETLK, &byte) != 0 || byte.l_type == F_UNLCK)
        return true;
    error_set(error, "cannot write %s: another virtprof is writing it", file->name);
    return error_remedy(error, "give each run a file of its own with -o");
}

/* A temporary file with a name. No signal ends the program while there is one. */
struct draft {
    char *path;
    int fd;
    sigset_t signals_before;
};

static struct draft draft_in(const char *folder)
{
    struct draft draft = {.path = text_format("%s.virtprof-XXXXXX", folder)};
    sigset_t all;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &draft.signals_before);
    draft.fd = mkostemp(draft.path, O_CLOEXEC);
    if (draft.fd < 0)
        free(TAKE(draft.path));
    return draft;
}

static void draft_auto(struct draft *draft)
{
    if (draft->path)
        unlink(draft->path);
    free(draft->path);
    descriptor_auto(&draft->fd);
    pthread_sigmask(SIG_SETMASK, &draft->signals_before, NULL);
}

static bool open_directly(struct output_file *file, struct error *error)
{
    file->fd = open(file->name, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    return file->fd >= 0 || cannot_write(file, error);
}

/* `earlier` is NULL if there is no such file. */
static bool open_regular(struct output_file *file, const struct stat *earlier, struct error *error)
{
    file->path = earlier ? realpath(file->name, NULL) : text_copy(file->name);
    if (!file->path || (earlier && access(file->path, W_OK) != 0))
        return cannot_write(file, error);

    int folder_size = (int)(text_basename(file->path) - file->path);

    file->folder = folder_size ? duplicate(file->path, folder_size) : text_copy("./");
    if (!check_policy(file, error) || (file->kind->is_appended && !lock_name(file, error)))
        return false;
    /* As from mktemp: whoever made it may hold it open, or may not let us write its folder. */
    if (file->kind->is_appended && earlier && !earlier->st_size) {
        chmod(file->path, 0600); /* fails on another user's file, which is then theirs to guard */
        return open_directly(file, error);
    }

    AUTO(draft) struct draft draft = draft_in(file->folder);

    file->fd = take_descriptor(&draft.fd);
    file->is_pending = true;
    return file->fd >= 0 || cannot_write(file, error);
}

/* As /dev/stdout is, when that is redirected to a file. */
static bool is_open_as(int fd, const struct stat *file)
{
    struct stat opened;

    return fstat(fd, &opened) == 0 && opened.st_dev == file->st_dev &&
           opened.st_ino == file->st_ino;
}

static bool open_standard(struct output_file *file, int fd, struct error *error)
{
    file->fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    return file->fd >= 0 || cannot_write(file, error);
}

static bool open_any(struct output_file *file, struct error *error)
{
    struct stat earlier;

    if (text_equal(file->name, "-"))
        return open_standard(file, STDOUT_FILENO, error);
    if (stat(file->name, &earlier) != 0)
        return errno == ENOENT && *file->name ? open_regular(file, NULL, error)
                                              : cannot_write(file, error);
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        if (is_open_as(fd, &earlier))
            return open_standard(file, fd, error);
    return S_ISREG(earlier.st_mode) ? open_regular(file, &earlier, error)
                                    : open_directly(file, error);
}

struct output_file *output_file_new(const char *path, const struct output_kind *kind,
                                    struct error *error)
{
    AUTO(output_file) struct output_file *file = NEW(struct output_file);

    *file = (struct output_file){.kind = kind, .name = text_copy(path), .fd = -1, .lock_fd = -1};
    return open_any(file, error) ? TAKE(file) : NULL;
}

void output_file_free(struct output_file *file)
{
    if (!file)
        return;
    descriptor_auto(&file->fd);
    descriptor_auto(&file->lock_fd);
    free(file->name);
    free(file->path);
    free(file->folder);
    free(file);
}

int output_file_descriptor(const struct output_file *file)
{
    return file->fd;
}

static char *unused_number_after(const char *path)
{
    for (unsigned number = 1;; number++) {
        AUTO_FREE char *numbered = text_format("%s.%u", path, number);

        if (lstat(numbered, &(struct stat){0}) != 0)
            return TAKE(numbered);
    }
}

static bool back_up(const struct output_file *file, struct error *error)
{
    AUTO_FREE char *old = text_format("%s.old", file->path);
    AUTO_FREE char *older = unused_number_after(old);

    if ((rename(old, older) != 0 && errno != ENOENT) || rename(file->path, old) != 0) {
        error_system(error, errno, "cannot keep the earlier %s as %s", file->name, old);
        return error_remedy(error, "choose another file with -o");
    }
    log_note("kept the earlier %s as %s", file->name, text_basename(old));
    return true;
}

static bool copy_contents(int from, int to)
{
    ssize_t copied;
    off_t offset = 0;

    do
        copied = sendfile(to, from, &offset, INT_MAX);
    while (copied > 0);
    /* NFS tells of a failed write when a descriptor is closed. */
    return copied == 0 && close(dup(to)) == 0;
}

bool output_file_publish(struct output_file *file, struct error *error)
{
    if (!file->is_pending)
        return true;

    AUTO(draft) struct draft draft = draft_in(file->folder);
    struct stat earlier;

    if (draft.fd < 0 || !copy_contents(file->fd, draft.fd))
        return cannot_write(file, error);
    /* Under sudo, the file stays its user's. Only root can see to that. */
    if (stat(file->path, &earlier) == 0 && fchown(draft.fd, earlier.st_uid, earlier.st_gid) != 0)
        log_debug("%s has a new owner", file->name);
    /* Something else may have been put there since. It is too late to refuse, but not to keep it.
     */
    if (policy_for(file, &(const char *){NULL}) != OVERWRITE_REPLACE && !back_up(file, error))
        return false;
    if (rename(draft.path, file->path) != 0 || dup3(draft.fd, file->fd, O_CLOEXEC) < 0)
        return cannot_write(file, error);
    free(TAKE(draft.path));
    file->is_pending = false;
    return true;
}
