/* The library is loaded when first needed, so that only those who use it must have it. */
#include "host/commands/debuginfod.h"

#include "common/log.h"
#include "common/text.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define LIBRARY "libdebuginfod.so.1"
#define FETCH_LIMIT 256

static struct {
    bool was_tried, has_warned, has_withheld;
    unsigned fetches;
    void *client;
    int (*find_debuginfo)(void *client, const unsigned char *build_id, int size, char **path);
    int (*find_executable)(void *client, const unsigned char *build_id, int size, char **path);
    int (*find_source)(void *client, const unsigned char *build_id, int size, const char *file,
                       char **path);
} debuginfod;

static void load(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);
    void *(*begin)(void) = library ? dlsym(library, "debuginfod_begin") : NULL;

    debuginfod.was_tried = true;
    debuginfod.find_debuginfo = library ? dlsym(library, "debuginfod_find_debuginfo") : NULL;
    debuginfod.find_executable = library ? dlsym(library, "debuginfod_find_executable") : NULL;
    debuginfod.find_source = library ? dlsym(library, "debuginfod_find_source") : NULL;
    if (begin && debuginfod.find_debuginfo && debuginfod.find_executable && debuginfod.find_source)
        debuginfod.client = begin();
    else
        log_warning("DEBUGINFOD_URLS is set, but " LIBRARY " is missing: install libdebuginfod1");
}

static bool succeeds_quietly(const char *const *command)
{
    posix_spawn_file_actions_t actions;
    pid_t child;
    int status = 1;

    posix_spawn_file_actions_init(&actions);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
    if (posix_spawnp(&child, *command, &actions, NULL, (char *const *)command, environ) == 0)
        waitpid(child, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    return status == 0;
}

static bool is_packaged(const char *path)
{
    static const char *const queries[][2] = {
        {"dpkg-query", "-S"}, {"rpm", "-qf"}, {"pacman", "-Qo"}};

    TABLE_EACH (query, queries)
        if (succeeds_quietly((const char *[]){(*query)[0], (*query)[1], path, NULL}))
            return true;
    return false;
}

/*
 * A recording does not say which package a file came from, so this machine's packages have to.
 * Where /lib is a link to /usr/lib, a package may list the file under either.
 */
static bool is_distribution_file(const char *path)
{
    static const char *const folders[] = {"/bin/",   "/sbin/",  "/lib/",
                                          "/lib32/", "/lib64/", "/libexec/"};
    const char *rest = path + (text_starts_with(path, "/usr/") ? strlen("/usr") : 0);
    AUTO_FREE char *in_usr = text_format("/usr%s", rest);

    if (strpbrk(path, "*?[\\")) /* dpkg would take it for a pattern */
        return false;
    TABLE_EACH (folder, folders)
        if (text_starts_with(rest, *folder))
            return is_packaged(in_usr) || is_packaged(rest);
    return false;
}

/* Distributions preset DEBUGINFOD_URLS, so it is no consent to tell a server of other programs. */
static bool may_ask_about(const char *path)
{
    if (text_equal(getenv("VIRTPROF_DEBUGINFOD") ?: "", "all") || is_distribution_file(path))
        return true;
    if (*path == '/' && !debuginfod.has_withheld) {
        log_note("did not ask debuginfod about files such as %s, which no package on this machine "
                 "has; VIRTPROF_DEBUGINFOD=all does",
                 path);
        debuginfod.has_withheld = true;
    }
    return false;
}

static bool begin_fetch(const char *module_path, const char *what)
{
    const char *servers = getenv("DEBUGINFOD_URLS");

    if (!servers || !servers[strspn(servers, " ")] || debuginfod.fetches++ >= FETCH_LIMIT ||
        !may_ask_about(module_path))
        return false;
    if (!debuginfod.was_tried)
        load();
    if (debuginfod.client)
        log_status("asking %s for %s", servers, what);
    return debuginfod.client;
}

/* Takes what the library returned: a descriptor, or an errno below 0. */
static bool end_fetch(int outcome)
{
    AUTO_CLOSE int fd = outcome;

    log_status_clear();
    if (fd < 0 && fd != -ENOENT && !debuginfod.has_warned) {
        log_warning("cannot get debug files from %s: %s", getenv("DEBUGINFOD_URLS"), strerror(-fd));
        debuginfod.has_warned = true;
    }
    return fd >= 0;
}

char *fetch_debug_file(const uint8_t *build_id, size_t size, const char *module_path)
{
    char *path = NULL;

    return begin_fetch(module_path, "debug files") &&
                   end_fetch(
                       debuginfod.find_debuginfo(debuginfod.client, build_id, (int)size, &path))
               ? path
               : NULL;
}

char *fetch_source_file(const uint8_t *build_id, size_t size, const char *module_path,
                        const char *file)
{
    char *path = NULL;

    /* The protocol knows only whole paths. */
    if ((file && *file != '/') || !begin_fetch(module_path, file ?: module_path))
        return NULL;

    int outcome = file ? debuginfod.find_source(debuginfod.client, build_id, (int)size, file, &path)
                       : debuginfod.find_executable(debuginfod.client, build_id, (int)size, &path);

    return end_fetch(outcome) ? path : NULL;
}
