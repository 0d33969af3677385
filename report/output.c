#include "report/output.h"

#include "common/file.h"
#include "common/text.h"
#include "proto/frame.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct output {
    const char *name;
    FILE *stream;
    char *unfinished_path, *final_path; /* NULL when writing in place */
};

static bool is_standard(const char *path)
{
    return !path || text_equal(path, "-");
}

static bool is_same_file(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

static bool refuse_recording(const char *path, struct error *error)
{
    error_set(error, "will not write the report over %s, which is a recording", path);
    return error_remedy(error, "-o names the file for the report; give it another name");
}

bool output_check_apart(const char *path, const char *input, struct error *error)
{
    struct stat written, read;

    if (is_standard(path) || stat(path, &written) != 0 || !S_ISREG(written.st_mode) ||
        (is_standard(input) ? fstat(STDIN_FILENO, &read) : stat(input, &read)) != 0)
        return true;
    return !is_same_file(&written, &read) || refuse_recording(path, error);
}

static bool holds_recording(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    AUTO(buffer) struct buffer preamble = {0};
    uint8_t start[PREAMBLE_SIZE];

    frame_write_preamble(&preamble);
    return fd >= 0 && read(fd, start, sizeof(start)) == sizeof(start) &&
           memcmp(start, preamble.bytes, sizeof(start)) == 0;
}

/* `earlier` describes the file that will be replaced, if there is one. */
static FILE *open_beside(struct output *output, const char *path, const struct stat *earlier)
{
    uint64_t tag;

    /* A symbolic link stays, and what it points to is replaced. */
    output->final_path = earlier ? realpath(path, NULL) : text_copy(path);
    if (!output->final_path || (earlier && access(path, W_OK) != 0) ||
        !file_read_random(&tag, sizeof(tag)))
        return NULL;

    int folder_size = (int)(text_basename(output->final_path) - output->final_path);
    AUTO_FREE char *beside =
        text_format("%.*s.virtprof-%016" PRIx64, folder_size, output->final_path, tag);
    AUTO_CLOSE int fd =
        open(beside, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, earlier ? 0600 : 0666);

    if (fd < 0)
        return NULL;
    output->unfinished_path = TAKE(beside);
    /* Only root can keep another's ownership. Without it, the old group's rights must not move. */
    if (earlier)
        fchmod(fd, earlier->st_mode & (fchown(fd, earlier->st_uid, earlier->st_gid) ? 0707 : 0777));
    return must_have(fdopen(take_descriptor(&fd), "w"));
}

struct output *output_new(const char *path, struct error *error)
{
    AUTO(output) struct output *output = NEW(struct output);
    struct stat earlier, standard;
    bool exists = !is_standard(path) && stat(path, &earlier) == 0;

    output->name = is_standard(path) ? "to standard output" : path;
    if (exists && S_ISREG(earlier.st_mode) && holds_recording(path)) {
        refuse_recording(path, error);
        return NULL;
    }
    if (is_standard(path) ||
        (exists && fstat(STDOUT_FILENO, &standard) == 0 && is_same_file(&earlier, &standard)))
        output->stream = stdout;
    else if (exists && !S_ISREG(earlier.st_mode))
        output->stream = fopen(path, "we");
    else
        output->stream = open_beside(output, path, exists ? &earlier : NULL);
    if (!output->stream) {
        error_system(error, errno, "cannot write %s", path);
        error_remedy(error, "give -o a file that you may write, in a folder that you may write");
        return NULL;
    }
    return TAKE(output);
}

void output_free(struct output *output)
{
    if (!output)
        return;
    if (output->stream && output->stream != stdout)
        fclose(output->stream);
    if (output->unfinished_path)
        unlink(output->unfinished_path);
    free(output->unfinished_path);
    free(output->final_path);
    free(output);
}

FILE *output_stream(const struct output *output)
{
    return output->stream;
}

bool output_commit(struct output *output, struct error *error)
{
    bool is_written = fflush(output->stream) == 0 && !ferror(output->stream);

    clearerr(output->stream);
    if (is_written && output->unfinished_path)
        is_written = fclose(TAKE(output->stream)) == 0 &&
                     rename(output->unfinished_path, output->final_path) == 0;
    if (!is_written && errno != EPIPE)
        return error_system(error, errno, "cannot write %s", output->name);
    free(TAKE(output->unfinished_path));
    return true;
}
