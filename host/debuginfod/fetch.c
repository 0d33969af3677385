/* The library is loaded when first needed, so that only those who use it must have it. */
#include "host/debuginfod/fetch.h"

#include "common/log.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#define LIBRARY "libdebuginfod.so.1"

static struct {
    bool was_tried, has_warned;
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

char *fetch_debug_file(const uint8_t *build_id, size_t size)
{
    const char *servers = getenv("DEBUGINFOD_URLS");
    char *path = NULL;

    if (!servers || !servers[strspn(servers, " ")])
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
