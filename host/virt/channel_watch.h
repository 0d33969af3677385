/* Keeps a proxy on the channel of each running domain, as domains and libvirtd come and go. */
#pragma once

#include "common/base.h"

/* As collector_adopt() and collector_name_cid(). */
struct channel_watch_sink {
    void (*adopt)(void *context, int fd, const char *domain);
    void (*name_cid)(void *context, uint32_t cid, const char *domain);
    void *context;
};

/* Returns once `stop_fd` is readable. Setbacks are logged, and tried again. */
void channel_watch_run(const char *uri, const struct channel_watch_sink *sink, int stop_fd);
