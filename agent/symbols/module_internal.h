/* The inside of a module, for address spaces, the unwinder and what feeds it. */
#pragma once

#include "agent/elf/binary.h"
#include "agent/symbols/jit_file.h"
#include "agent/symbols/module.h"

#include <sys/queue.h>

#define JITDUMP_LIMIT 3

struct module {
    uint32_t serial; /* unlike the module's address, not given to the next one */
    Virtprof__ModuleKind kind;
    struct binary *binary;     /* NULL unless it is an ELF file that could be opened */
    struct jit_file *perf_map; /* every JIT has one, though its file may not exist */
    struct source_frames *sources;

    struct module_cache *cache;
    size_t references;
    char *path;

    /* For a file. */
    uint64_t key, inode;
    struct stat status;
    int64_t checked_at; /* when it was last seen not to have been rewritten */
    TAILQ_ENTRY(module) idle_link;
    int64_t idle_since;
    size_t reserved; /* of the budget, for a copy from memory */
    bool is_deleted, is_recognised;
    uint8_t runtime; /* 1 more than its place in the table of runtimes, or 0 if it is none */

    /* For a JIT. */
    struct jit_file *jitdumps[JITDUMP_LIMIT]; /* and then NULL */
    struct module *forked_from;
    int64_t forked_at;
    int64_t nameless_until; /* it has neither file, and no need to look for one before then */
    uint64_t batch;         /* in which it was last met */
    int64_t first_time, earlier_first_time; /* when it was first met in that, and the one before */
    uint64_t edition, edition_records;      /* how many had been read when it was described */
    bool is_edition_described, has_own_jitdump, has_too_many_jitdumps;
    bool is_pythons; /* the trampolines of -X perf, as their names have shown */
};

static inline bool frame_is_unmapped(struct frame frame)
{
    return frame.module->kind == VIRTPROF__MODULE_KIND__MODULE_KIND_UNKNOWN;
}

/* NULL unless it is a sound ELF file. `module` may be NULL. */
static inline struct elf_file *module_elf(const struct module *module)
{
    return module && module->binary ? binary_elf(module->binary) : NULL;
}

/* These give a new reference. The first gives NULL for code that was made at run time. */
struct module *module_of_mapping(struct module_cache *cache, struct process_view *process,
                                 const struct mapping *mapping);
struct module *module_of_jit(struct module_cache *cache, const struct process_view *process,
                             struct module *forked_from, int64_t forked_at);
/* The ELF image inside `outer` whose code is mapped there, and where that image starts; or NULL. */
struct module *module_inside(struct module *outer, struct process_view *process,
                             const struct mapping *mapping, uint64_t *image_offset);
/* Takes `sources`. */
struct module *module_of_sources(struct module_cache *cache, struct source_frames *sources);

/* The same place in a file, as of the kind FRAME_KIND_RUNTIME. */
struct frame frame_as_runtimes_own(struct frame frame);
/* The mark of the kind FRAME_KIND_GUESS. */
struct frame frame_of_guess(struct module_cache *cache);
struct frame frame_in_nothing(struct module_cache *cache, uint64_t address);

/* In jit_module.c. The address in a JIT's frame is not one of the process. */
struct frame frame_in_jit(struct module *module, uint64_t address);
/* The same, but only if the JIT has named the code. */
bool frame_in_named_jit(struct module *module, uint64_t address, struct frame *frame);
/* The entry's range is given as the frame's own address is. */
bool jit_frame_find_entry(struct frame frame, struct frame_entry *entry);
/* `space` holds the source file's name. */
void jit_frame_describe(struct frame frame, struct frame_description *description,
                        struct buffer *space);
void jit_module_add_jitdump(struct module *module, const struct process_view *process,
                            const struct mapping *mapping, pid_t named_pid);
bool jit_module_has_names(struct module *module);
