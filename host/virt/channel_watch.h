/* Keeps a conduit on the channel of each running domain, as domains and libvirtd come and go. */
#pragma once

#include "common/base.h"

/* As collector_adopt() and collector_name_cid(). */
struct follower_sink {
    void (*adopt)(void *context, int fd, const char *domain);
    void (*name_cid)(void *context, uint32_t cid, const char *domain);
    void *context;
};

/* Returns once `stop_fd` is readable. Setbacks are logged, and tried again. */
void follower_run(const char *uri, const struct follower_sink *sink, int stop_fd);
