/* The inside of a module, for address spaces, the unwinder and what feeds it. */
#pragma once

#include "agent/elf/binary.h"
#include "agent/symbols/mapping.h"
#include "agent/symbols/module.h"
#include "agent/symbols/perf_map.h"

#include <sys/queue.h>

struct module {
    uint32_t serial; /* unlike the module's address, not given to the next one */
    Virtprof__ModuleKind kind;
    struct binary *binary; /* NULL unless it is an ELF file that could be opened */
    struct perf_map *perf_map;
    struct source_frames *sources;

    struct module_cache *cache;
    size_t references;
    char *path;

    /* For a file. */
    uint64_t key;
    struct stat status;
    int64_t checked_at; /* when it was last seen not to have been rewritten */
    TAILQ_ENTRY(module) idle_link;
    int64_t idle_since;
    bool is_recognised;
    uint8_t runtime; /* 1 more than its place in the table of runtimes, or 0 if it is none */

    /* For a JIT. */
    struct module *forked_from;
    uint64_t refresh_seen;
    uint8_t edition; /* of its names */
};

static inline bool frame_is_unmapped(struct frame frame)
{
    return frame.module->kind == VIRTPROF__MODULE_KIND__MODULE_KIND_UNKNOWN;
}

/* These give a new reference. The first gives NULL for code that was made at run time. */
struct module *module_of_mapping(struct module_cache *cache, struct process_view *process,
                                 const struct mapping *mapping);
struct module *module_of_jit(struct module_cache *cache, const struct process_view *process,
                             struct module *forked_from);
/* Takes `sources`. */
struct module *module_of_sources(struct module_cache *cache, struct source_frames *sources);

struct frame frame_in_jit(struct module *module, uint64_t address);
/* The same place in a file, as of the kind FRAME_KIND_RUNTIME. */
struct frame frame_as_runtimes_own(struct frame frame);
struct frame frame_in_nothing(struct module_cache *cache, uint64_t address);
