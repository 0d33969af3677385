/*
 * Keeps `virtprof record` running on a host's domains. It is a program of its own, so that its
 * sandboxed worker has nothing of the collector's memory.
 */
#pragma once

#include "host/virt/domain_batches.h"

struct domain_profiling {
    string_list domains; /* patterns; none for no profiling */
    bool exits;
    uint32_t frequency;
    const char *state; /* the collector's */
};

/* Gives batches about each domain, until `stop_fd` is readable. */
void domain_profiler_run(const struct domain_profiling *profiling, struct domain_sink sink,
                         int stop_fd);
