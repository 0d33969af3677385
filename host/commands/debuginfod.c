/* The library is loaded when first needed, so that only those who use it must have it. */
#include "host/commands/debuginfod.h"

#include "common/log.h"
#include "common/text.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#define LIBRARY "libdebuginfod.so.1"
#define FETCH_LIMIT 256

static struct {
    bool was_tried, has_warned, has_withheld;
    unsigned fetches;
    void *client;
    int (*find)(void *client, const unsigned char *build_id, int size, char **path);
} debuginfod;

static void load(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);
    void *(*begin)(void) = library ? dlsym(library, "debuginfod_begin") : NULL;

    debuginfod.was_tried = true;
    debuginfod.find = library ? dlsym(library, "debuginfod_find_debuginfo") : NULL;
    if (begin && debuginfod.find)
        debuginfod.client = begin();
    else
        log_warning("DEBUGINFOD_URLS is set, but " LIBRARY " is missing: install libdebuginfod1");
}

/* A recording does not say which package a file came from, so its place has to. */
static bool is_distribution_file(const char *path)
{
    static const char *const folders[] = {"/bin/",   "/sbin/",  "/lib/",
                                          "/lib32/", "/lib64/", "/libexec/"};

    if (strstr(path, "/node_modules/"))
        return false;
    if (text_starts_with(path, "/usr/"))
        path += strlen("/usr");
    TABLE_EACH (folder, folders)
        if (text_starts_with(path, *folder))
            return true;
    return false;
}

/* Distributions preset DEBUGINFOD_URLS, so it is no consent to tell a server of other programs. */
static bool may_ask_about(const char *path)
{
    if (is_distribution_file(path) || text_equal(getenv("VIRTPROF_DEBUGINFOD") ?: "", "all"))
        return true;
    if (*path == '/' && !debuginfod.has_withheld) {
        log_note("did not ask debuginfod about files such as %s, which are not the "
                 "distribution's; VIRTPROF_DEBUGINFOD=all does",
                 path);
        debuginfod.has_withheld = true;
    }
    return false;
}

char *fetch_debug_file(const uint8_t *build_id, size_t size, const char *module_path)
{
    const char *servers = getenv("DEBUGINFOD_URLS");
    char *path = NULL;

    if (!servers || !servers[strspn(servers, " ")] || !may_ask_about(module_path) ||
        debuginfod.fetches++ >= FETCH_LIMIT)
        return NULL;
    if (!debuginfod.was_tried)
        load();
    if (!debuginfod.client)
        return NULL;
    log_status("asking %s for debug files", servers);

    AUTO_CLOSE int fd = debuginfod.find(debuginfod.client, build_id, (int)size, &path);

    log_status_clear();
    if (fd < 0 && fd != -ENOENT && !debuginfod.has_warned) {
        log_warning("cannot get debug files from %s: %s", servers, strerror(-fd));
        debuginfod.has_warned = true;
    }
    return fd >= 0 ? path : NULL;
}
