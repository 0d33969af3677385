/* The inside of the cache, for the files that make each kind of module. */
#pragma once

#include "agent/symbols/kernel_names.h"
#include "agent/symbols/module_internal.h"
#include "common/map.h"

struct module_cache {
    struct map files; /* by key */
    TAILQ_HEAD(, module) idle;
    size_t idle_count, files_turned_away;
    uint32_t last_serial;
    uint64_t batch;      /* the number of the open one */
    int64_t sample_time; /* of the sample in hand, or 0 */

    struct module *nothing, *kernel, *vdso, *guests, *guess;
    struct kernel_names kernel_names;
    struct buffer source_file; /* of the frame that was described last */
};

/* With one reference. */
struct module *module_new(struct module_cache *cache, Virtprof__ModuleKind kind, const char *path);
