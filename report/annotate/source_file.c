#include "report/annotate/source_file.h"

#include "common/background_call.h"
#include "common/file.h"
#include "common/text.h"

#include <errno.h>
#include <fts.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

/* Its successor reads OpenSSL's configuration, which may forbid MD5 or load libraries. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/md5.h>

#define SIZE_LIMIT (32 * MIB)
#define READ_LIMIT (10 * SECOND)
#define WALKED_FILE_LIMIT 200000
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static const char *const extensions[] = {
    "c",   "h",   "cc",    "cpp", "cxx",  "c++", "hh",  "hpp", "hxx",   "h++",   "inl",
    "ipp", "tcc", "inc",   "cu",  "m",    "mm",  "s",   "asm", "y",     "yy",    "l",
    "ll",  "f",   "f90",   "f95", "adb",  "ads", "d",   "go",  "rs",    "zig",   "nim",
    "hs",  "ml",  "swift", "pas", "py",   "pyw", "pyx", "pxd", "js",    "mjs",   "cjs",
    "jsx", "ts",  "mts",   "tsx", "java", "kt",  "kts", "clj", "cs",    "scala", "groovy",
    "fs",  "vb",  "php",   "rb",  "rake", "ru",  "erb", "lua", "phtml",
};

/* What a script without an extension has in its first line. */
static const char *const interpreters[] = {"python", "node", "ruby", "php"};

void source_file_free(struct source_file *file)
{
    if (!file)
        return;
    free(file->path);
    free(file->text);
    ARRAY_RELEASE(&file->lines);
    free(file);
}

bool path_is_within(const char *path, const char *folder)
{
    return text_equal(folder, "/") || (text_starts_with(path, folder) &&
                                       (!path[strlen(folder)] || path[strlen(folder)] == '/'));
}

static bool is_named_as_source(const char *path)
{
    const char *dot = strrchr(text_basename(path), '.');

    TABLE_EACH (extension, extensions)
        if (dot && strcasecmp(dot + 1, *extension) == 0)
            return true;
    return !dot && path_is_within(path, "/usr/include"); /* as C++ names its own */
}

static bool is_script(const char *text)
{
    TABLE_EACH (name, interpreters)
        if (text_starts_with(text, "#!") && memmem(text, strcspn(text, "\n"), *name, strlen(*name)))
            return true;
    return false;
}

static void split_lines(struct source_file *file)
{
    char *at = file->text;

    if (text_starts_with(at, BYTE_ORDER_MARK))
        at += strlen(BYTE_ORDER_MARK);
    while (*at) {
        char *end = at + strcspn(at, "\r\n");

        ARRAY_PUSH(&file->lines, at);
        at = end + (text_starts_with(end, "\r\n") ? 2 : *end != '\0');
        *end = '\0';
    }
}

/* A path may lead to a file system that does not answer, so it is read on another thread. */
struct source_reading {
    char *path, *folder;
    bool is_fetched;
    struct source_file *file;
    struct error error;
};

static bool refuse(const char *path, const char *why, struct error *error)
{
    return error_set(error, "will not show %s, which is %s", path, why);
}

static bool load(const struct source_reading *reading, struct source_file *file,
                 struct error *error)
{
    AUTO_FREE char *folder = reading->folder ? realpath(reading->folder, NULL) : NULL;
    AUTO(buffer) struct buffer bytes = {0};
    struct stat status;

    if (!(file->path = realpath(reading->path, NULL)) || stat(file->path, &status) != 0)
        return error_system(error, errno == ENOTDIR ? ENOENT : errno, "cannot read %s",
                            reading->path);
    if (reading->folder && !(folder && path_is_within(file->path, folder)))
        return refuse(reading->path, "outside the folder", error);

    bool is_source = reading->is_fetched || is_named_as_source(file->path);

    /* Files in /proc have no size, and reading one can act on it. */
    if (!S_ISREG(status.st_mode) || !status.st_size ||
        (!is_source && strchr(text_basename(file->path), '.')))
        return refuse(reading->path, "no source file", error);
    if (status.st_size > (off_t)SIZE_LIMIT)
        return error_set(error, "will not show %s, which is over %zu MiB", reading->path,
                         SIZE_LIMIT / MIB);
    if (!file_read(file->path, FILE_REGULAR, (size_t)status.st_size, &bytes))
        return error_system(error, errno, "cannot read %s", reading->path);
    file->text = duplicate(bytes.bytes, bytes.size);
    if (strlen(file->text) < bytes.size || !(is_source || is_script(file->text)))
        return refuse(reading->path, "no source file", error);
    file->modified =
        MIN(status.st_mtim.tv_sec, INT64_MAX / SECOND - 1) * SECOND + status.st_mtim.tv_nsec;
    MD5(bytes.bytes, bytes.size, file->md5);
    split_lines(file);
    return true;
}

static void run_reading(void *context)
{
    struct source_reading *reading = context;
    AUTO(source_file) struct source_file *file = NEW(struct source_file);

    if (load(reading, file, &reading->error))
        reading->file = TAKE(file);
}

static void release_reading(void *context)
{
    struct source_reading *reading = context;

    free(reading->path);
    free(reading->folder);
    source_file_free(reading->file);
    free(reading);
}

static struct source_file *read_in_time(const char *path, const char *folder, bool is_fetched,
                                        struct error *error)
{
    struct source_reading *reading = NEW(struct source_reading);
    struct wait wait = wait_begin(READ_LIMIT, "%s", path);

    reading->path = text_copy(path);
    reading->folder = folder ? text_copy(folder) : NULL;
    reading->is_fetched = is_fetched;

    AUTO(background_call)
    struct background_call *call = background_call_start(run_reading, release_reading, reading);

    if (!background_call_await(call, &wait)) {
        wait_fail(&wait, error);
        return NULL;
    }
    *error = reading->error;
    return TAKE(reading->file);
}

struct source_file *source_file_read(const char *path, const char *folder, struct error *error)
{
    return read_in_time(path, folder, false, error);
}

struct source_file *source_file_read_fetched(const char *path, struct error *error)
{
    return read_in_time(path, NULL, true, error);
}

/* How many whole names the two paths have in common at their ends. */
static size_t common_ending(const char *one, const char *other)
{
    size_t count = 0, a = strlen(one), b = strlen(other);

    for (; a && b && one[a - 1] == other[b - 1]; a--, b--)
        count += one[a - 1] == '/';
    return count +
           ((!a && b && other[b - 1] == '/') || (!b && a && one[a - 1] == '/') || (!a && !b));
}

struct likeness {
    char *best, *rival; /* the rival is as good, or NULL */
    size_t names;
};

static void likeness_auto(struct likeness *likeness)
{
    free(likeness->best);
    free(likeness->rival);
}

static void consider(struct likeness *likeness, const char *candidate, const char *path)
{
    size_t names = common_ending(candidate, path);

    if (names > likeness->names) {
        likeness_auto(likeness);
        *likeness = (struct likeness){text_copy(candidate), NULL, names};
    } else if (names && names == likeness->names && !likeness->rival) {
        likeness->rival = text_copy(candidate);
    }
}

static struct likeness walk(const char *folder, const char *path)
{
    FTS *tree = fts_open((char *[]){(char *)folder, NULL},
                         FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_NOSTAT | FTS_XDEV, NULL);
    struct likeness likeness = {0};
    size_t count = 0;

    if (!tree)
        return likeness;
    for (FTSENT *entry; count < WALKED_FILE_LIMIT && (entry = fts_read(tree)); count++) {
        if (entry->fts_info == FTS_D && entry->fts_level && *entry->fts_name == '.')
            fts_set(tree, entry, FTS_SKIP);
        else if (entry->fts_info != FTS_D && entry->fts_info != FTS_DP)
            consider(&likeness, entry->fts_path, path);
    }
    fts_close(tree);
    return likeness;
}

struct source_file *source_file_find(const char *path, const char *folder, struct error *error)
{
    AUTO_FREE char *joined = text_format("%s/%s", folder, path + (*path == '/'));
    struct source_file *file = source_file_read(joined, folder, error);

    if (file)
        return file;

    AUTO(likeness) struct likeness likeness = walk(folder, path);

    if (likeness.rival) {
        error_set(error, "cannot tell whether the source is %s or %s", likeness.best,
                  likeness.rival);
        return NULL;
    }
    return likeness.best ? source_file_read(likeness.best, folder, error) : NULL;
}
