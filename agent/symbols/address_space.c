#include "agent/symbols/address_space.h"

#include "agent/symbols/moved_text.h"
#include "agent/symbols/process_memory.h"
#include "common/clock.h"
#include "common/log.h"

#include <errno.h>

#define MAX_REGIONS (64 * KIB) /* the kernel's usual limit for mappings of all kinds */

struct region {
    struct range range;
    struct module *module; /* a reference; NULL for code made at run time */
    /* Added to an address, this gives the offset in the file; once placed, the file's address. */
    uint64_t shift;
    bool is_placed;
    bool is_plain;    /* it is placed in a file's code; for any other part, a JIT may have names */
    bool covers_file; /* it has taken the place of a file's code, and may be a copy of that */
    bool is_shared;   /* it is anonymous, and other processes may have it too */
};

struct address_space {
    ARRAY(struct region) regions; /* in order, and apart */
    struct region *last_found;
    struct module_cache *cache;
    struct process_view process;
    struct process_memory memory;
    int memory_error; /* -1 until it is needed */
    uint32_t edition;
    struct module *jit, *parents_jit;
    int64_t forked_at;
    size_t turned_away;
};

struct address_space *address_space_new(struct module_cache *cache, pid_t pid)
{
    struct address_space *space = NEW(struct address_space);

    space->cache = cache;
    space->process = process_view_like(&(struct process_view){0}, pid);
    space->memory_error = space->memory.fd = -1;
    return space;
}

struct address_space *address_space_fork(const struct address_space *parent, pid_t pid)
{
    struct address_space *space = NEW(struct address_space);

    space->cache = parent->cache;
    space->process = process_view_like(&parent->process, pid);
    space->memory_error = space->memory.fd = -1;
    space->edition = parent->edition;
    space->parents_jit = module_retain(parent->jit ?: parent->parents_jit);
    space->forked_at = space->parents_jit ? clock_monotonic() : 0;
    ARRAY_RESERVE(&space->regions, parent->regions.count);
    ARRAY_EACH (region, &parent->regions) {
        ARRAY_PUSH(&space->regions, *region);
        module_retain(region->module);
    }
    return space;
}

void address_space_free(struct address_space *space)
{
    if (!space)
        return;
    ARRAY_EACH (region, &space->regions)
        module_release(region->module);
    ARRAY_RELEASE(&space->regions);
    if (space->jit) {
        jit_file_outlive_process(space->jit->perf_map);
        TABLE_EACH (jitdump, space->jit->jitdumps)
            jit_file_outlive_process(*jitdump);
    }
    module_release(space->jit);
    module_release(space->parents_jit);
    view_release(space->process.view);
    descriptor_auto(&space->memory.fd);
    free(space);
}

/* Made at the first need: most children of a JIT only call exec. */
static struct module *jit_of(struct address_space *space)
{
    if (!space->jit)
        space->jit =
            module_of_jit(space->cache, &space->process, space->parents_jit, space->forked_at);
    return space->jit;
}

static struct region part_of(const struct region *region, uint64_t start, uint64_t end)
{
    struct region part = *region;

    part.range = (struct range){start, end};
    module_retain(part.module);
    return part;
}

static bool holds_file(const struct region *region)
{
    return region->covers_file || (region->module && region->module->binary);
}

/* The kernel does not tell of munmap(), so what a new mapping overlaps is what has gone. */
static void insert(struct address_space *space, struct region added)
{
    size_t end = COUNT_STARTED_BY(&space->regions, added.range.end - 1), first = end, count = 0;
    struct region *regions = ARRAY_RESERVE(&space->regions, 2), parts[3];

    for (; first > 0 && regions[first - 1].range.end > added.range.start; first--)
        added.covers_file |= !added.is_placed && holds_file(&regions[first - 1]);
    added.covers_file &= !added.module || added.module->is_deleted;
    if (first < end && regions[first].range.start < added.range.start)
        parts[count++] = part_of(&regions[first], regions[first].range.start, added.range.start);
    parts[count++] = added;
    if (first < end && regions[end - 1].range.end > added.range.end)
        parts[count++] = part_of(&regions[end - 1], added.range.end, regions[end - 1].range.end);

    for (size_t i = first; i < end; i++)
        module_release(regions[i].module);
    memmove(regions + first + count, regions + end,
            (space->regions.count - end) * sizeof(*regions));
    memcpy(regions + first, parts, count * sizeof(*regions));
    space->regions.count += count - (end - first);
    space->last_found = NULL;
}

/* Starts afresh from /proc, which lists only what is still there. */
static void drop_stale_regions(struct address_space *space)
{
    if (space->turned_away++ == 0)
        log_warning("process %d has had more than %zu mappings of code: some may get no names",
                    space->process.pid, MAX_REGIONS);
    ARRAY_EACH (region, &space->regions)
        module_release(region->module);
    space->regions.count = 0;
    space->last_found = NULL;
    address_space_load(space);
}

static void add(struct address_space *space, const struct mapping *mapping)
{
    pid_t named_pid;

    if (jitdump_is_at(mapping->path, &named_pid)) {
        process_view_update(&space->process);
        jit_module_add_jitdump(jit_of(space), &space->process, mapping, named_pid);
        return;
    }

    struct module *module = module_of_mapping(space->cache, &space->process, mapping);
    /* What kernels give as the offset of the vDSO and its like is not one. */
    uint64_t offset = mapping->path[0] == '/' ? mapping->offset : 0;

    space->edition += module != NULL;
    if (!module)
        jit_of(space); /* while the process is there to be looked at */
    insert(space, (struct region){.range = {mapping->start, mapping->end},
                                  .module = module,
                                  .shift = offset - mapping->start,
                                  .is_shared = !module && mapping->inode});
}

void address_space_map(struct address_space *space, const struct mapping *mapping)
{
    if (space->regions.count >= MAX_REGIONS)
        drop_stale_regions(space);
    if (mapping->start < mapping->end)
        add(space, mapping);
}

static bool add_listed(void *context, const struct mapping *mapping)
{
    struct address_space *space = context;

    add(space, mapping);
    return space->regions.count < MAX_REGIONS * 3 / 4;
}

static void find_moved_text(struct address_space *space)
{
    AUTO(array) ARRAY(struct range) copies = {0};
    AUTO(array) moved_text_list found = {0};

    ARRAY_EACH (region, &space->regions) {
        region->covers_file = false;
        if (moved_text_may_be_in(region->module))
            ARRAY_PUSH(&copies, region->range);
    }
    moved_text_find(space->cache, &space->process, copies.items, copies.count, &found);
    ARRAY_EACH (text, &found)
        insert(space, (struct region){text->range, text->module, -text->bias, .is_placed = true,
                                      .is_plain = true});
    space->edition += found.count;
}

bool address_space_load(struct address_space *space)
{
    process_view_update(&space->process);
    if (!mapping_list(space->process.tid, 'x', add_listed, space))
        return false;
    find_moved_text(space);
    return true;
}

static bool place_in_own_file(struct region *region)
{
    const struct elf_file *file = module_elf(region->module);
    uint64_t offset = region->range.start + region->shift;
    uint64_t size = region->range.end - region->range.start;

    if (!file || !elf_file_has_code_in(file, offset, size))
        return false;
    region->shift += elf_file_bias(file, offset, size);
    return true;
}

/* Loaders map libraries straight from archives, and from the ends of programs. */
static bool place_in_inner_file(struct address_space *space, struct region *region)
{
    struct mapping mapping = {region->range.start, region->range.end,
                              region->range.start + region->shift, .inode = region->module->inode};
    uint64_t image_offset;
    struct module *inner =
        mapping.offset && mapping.inode
            ? module_inside(region->module, &space->process, &mapping, &image_offset)
            : NULL;

    if (!inner)
        return false;
    module_release(region->module);
    region->module = inner;
    region->shift -= image_offset;
    return place_in_own_file(region);
}

/* Reads the file's headers, so it waits until the region's code is seen to run. */
static void place(struct address_space *space, struct region *region)
{
    region->is_placed = true;
    region->is_plain =
        region->module && (place_in_own_file(region) || region->module->path[0] != '/' ||
                           place_in_inner_file(space, region));

    const struct elf_file *file = region->is_plain ? NULL : module_elf(region->module);

    if (file)
        region->shift += elf_file_bias(file, region->range.start + region->shift,
                                       region->range.end - region->range.start);
}

static struct region *region_at(struct address_space *space, uint64_t address)
{
    size_t started = COUNT_STARTED_BY(&space->regions, address);

    return started && address < space->regions.items[started - 1].range.end
               ? &space->regions.items[started - 1]
               : NULL;
}

static __attribute__((noinline)) struct frame find_slowly(struct address_space *space,
                                                          struct region *region, uint64_t address)
{
    struct frame named;

    if (!region->is_placed && region->covers_file) {
        find_moved_text(space);
        return address_space_find(space, address);
    }
    if (!region->is_placed)
        place(space, region);
    if (!region->module)
        return frame_in_jit(jit_of(space), address);
    if (!region->is_plain && frame_in_named_jit(jit_of(space), address, &named))
        return named;
    return (struct frame){region->module, address + region->shift};
}

struct frame address_space_find(struct address_space *space, uint64_t address)
{
    struct region *region = space->last_found;

    if (!region || !range_holds(region->range, address)) {
        region = region_at(space, address);
        if (!region)
            return frame_in_nothing(space->cache, address);
        space->last_found = region;
    }
    if (region->is_plain)
        return (struct frame){region->module, address + region->shift};
    if (region->is_placed && !region->module && space->jit)
        return frame_in_jit(space->jit, address);
    return find_slowly(space, region, address);
}

bool address_space_is_shared(struct address_space *space, uint64_t address)
{
    const struct region *region = region_at(space, address);

    return region && region->is_shared;
}

/* Only code is listed, and a file's data follows its code. */
bool address_space_find_data(struct address_space *space, uint64_t address, struct frame *found)
{
    size_t started = COUNT_STARTED_BY(&space->regions, address);
    struct region *region = started ? &space->regions.items[started - 1] : NULL;

    if (region && region->module && !region->is_placed)
        place(space, region);

    const struct elf_file *file = region ? module_elf(region->module) : NULL;

    if (!file)
        return false;
    *found = (struct frame){region->module, address + region->shift};
    ARRAY_EACH (segment, &file->segments)
        if (segment->p_type == PT_LOAD && found->address - segment->p_vaddr < segment->p_memsz)
            return true;
    return false;
}

struct module *address_space_module(struct address_space *space, size_t index)
{
    if (index >= space->regions.count)
        return NULL;
    return space->regions.items[index].module ?: jit_of(space);
}

uint32_t address_space_edition(const struct address_space *space)
{
    return space->edition;
}

struct module *address_space_large_module(struct address_space *space, uint64_t size, size_t *at)
{
    while (*at < space->regions.count) {
        struct module *module = space->regions.items[(*at)++].module;

        if (module && module->binary && binary_size(module->binary) >= size)
            return module;
    }
    return NULL;
}

/*
 * V8 maps a small part of its own file a second time, beside the code that it generates. A .NET
 * program may have larger assemblies at the end of its file.
 */
uint64_t address_space_bias(struct address_space *space, const struct module *module)
{
    struct region *largest = NULL;

    ARRAY_EACH (region, &space->regions) {
        if (region->module == module && !region->is_placed)
            place(space, region);
        if (region->module == module && region->is_plain &&
            (!largest ||
             region->range.end - region->range.start > largest->range.end - largest->range.start))
            largest = region;
    }
    return largest ? -largest->shift : 0;
}

struct target_file address_space_open_debug_file(struct address_space *space, const char *path)
{
    return target_file_open(REQUEST_OPEN_DEBUG_FILE, &space->process, (struct file_request){0},
                            path);
}

int address_space_open_memory(struct address_space *space)
{
    if (space->memory.fd >= 0)
        return 0;
    if (!process_view_update(&space->process))
        return space->memory_error = ESRCH;
    return space->memory_error =
               process_memory_open(&space->memory, space->process.pid, space->process.tid) ? 0
                                                                                           : errno;
}

size_t address_space_read(struct address_space *space, uint64_t address, void *into, size_t size)
{
    if (space->memory_error < 0)
        address_space_open_memory(space);
    return process_memory_read(&space->memory, address, into, size);
}
