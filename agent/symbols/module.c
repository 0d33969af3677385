#include "agent/symbols/module_internal.h"

#include "agent/broker/current_input.h"
#include "agent/elf/embedded_image.h"
#include "agent/elf/memory_budget.h"
#include "agent/symbols/elf_from_memory.h"
#include "agent/symbols/guest_frames.h"
#include "agent/symbols/kernel_names.h"
#include "agent/symbols/source_frames.h"
#include "common/clock.h"
#include "common/hash.h"
#include "common/log.h"
#include "common/map.h"
#include "common/text.h"

#include <sys/auxv.h>

/* Each open file takes two of the 65,530 mappings that a process may have. */
#define MAX_FILES 16384
/* Files that nothing maps any more are kept a while, since the next process is likely to. */
#define MAX_IDLE_FILES 64
#define MAX_IDLE_TIME (30 * SECOND)
#define RECHECK_INTERVAL (100 * MILLISECOND) /* of a file that a listed process has mapped */
#define RUNTIMES_OWN (UINT64_C(1) << 63)     /* in the address of a frame of a file */

struct module_cache {
    struct map files; /* by key */
    TAILQ_HEAD(, module) idle;
    size_t idle_count, files_turned_away;
    uint32_t last_serial;
    uint64_t batch;
    int64_t sample_time;

    struct module *nothing, *kernel, *vdso, *guests, *guess;
    struct kernel_names kernel_names;
    struct buffer source_file; /* of the frame that was described last */
};

static struct module *module_new(struct module_cache *cache, Virtprof__ModuleKind kind,
                                 const char *path)
{
    struct module *module = NEW(struct module);

    module->serial = ++cache->last_serial;
    module->kind = kind;
    module->cache = cache;
    module->references = 1;
    module->is_deleted = text_ends_with(path, MAPPING_DELETED);
    module->path = duplicate(path, strlen(path) - module->is_deleted * strlen(MAPPING_DELETED));
    return module;
}

static bool is_listed(const struct module *module)
{
    return map_get(&module->cache->files, module->key) == module;
}

static void module_free(struct module *module)
{
    if (is_listed(module))
        map_remove(&module->cache->files, module->key);
    binary_free(module->binary);
    budget_unreserve(module->reserved);
    jit_file_free(module->perf_map);
    jit_file_free(module->jitdump);
    source_frames_free(module->sources);
    module_release(module->forked_from);
    free(module->path);
    free(module);
}

static void end_idleness(struct module *module)
{
    TAILQ_REMOVE(&module->cache->idle, module, idle_link);
    module->cache->idle_count--;
}

static void free_idle(struct module_cache *cache, size_t most, int64_t idle_before)
{
    for (struct module *oldest = TAILQ_FIRST(&cache->idle), *next;
         oldest && (cache->idle_count > most || oldest->idle_since < idle_before); oldest = next) {
        next = TAILQ_NEXT(oldest, idle_link);
        end_idleness(oldest);
        module_free(oldest);
    }
}

struct module *module_retain(struct module *module)
{
    if (module && module->references++ == 0)
        end_idleness(module);
    return module;
}

void module_release(struct module *module)
{
    if (!module || --module->references > 0)
        return;
    if (!is_listed(module)) {
        module_free(module);
        return;
    }
    module->idle_since = clock_monotonic();
    TAILQ_INSERT_TAIL(&module->cache->idle, module, idle_link);
    module->cache->idle_count++;
    free_idle(module->cache, MAX_IDLE_FILES, 0);
}

/* Every 64-bit process has the same one as we do. Its section headers come last. */
static struct module *open_vdso(struct module_cache *cache)
{
    struct module *module = module_new(cache, VIRTPROF__MODULE_KIND__MODULE_KIND_FILE, "[vdso]");
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);

    if (header)
        module->binary = binary_new(
            image_of_bytes(header, header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr), 0),
            module->path, 0, 0);
    return module;
}

struct module_cache *module_cache_new(void)
{
    struct module_cache *cache = NEW(struct module_cache);

    TAILQ_INIT(&cache->idle);
    cache->batch = 1;
    cache->nothing = module_new(cache, VIRTPROF__MODULE_KIND__MODULE_KIND_UNKNOWN, "[unknown]");
    cache->kernel = module_new(cache, VIRTPROF__MODULE_KIND__MODULE_KIND_KERNEL, "[kernel]");
    cache->guests = module_new(cache, VIRTPROF__MODULE_KIND__MODULE_KIND_UNKNOWN, "");
    cache->guess = module_new(cache, VIRTPROF__MODULE_KIND__MODULE_KIND_UNKNOWN, "[guessed]");
    cache->vdso = open_vdso(cache);
    return cache;
}

void module_cache_free(struct module_cache *cache)
{
    if (!cache)
        return;
    free_idle(cache, 0, 0);
    module_release(cache->nothing);
    module_release(cache->kernel);
    module_release(cache->vdso);
    module_release(cache->guests);
    module_release(cache->guess);
    kernel_names_release(&cache->kernel_names);
    map_release(&cache->files);
    buffer_release(&cache->source_file);
    free(cache);
}

void module_cache_begin_sample(struct module_cache *cache, int64_t time)
{
    cache->sample_time = time;
    budget_enforce();
}

uint64_t module_cache_batch(const struct module_cache *cache)
{
    return cache->batch;
}

int64_t module_cache_time(const struct module_cache *cache)
{
    return cache->sample_time ?: clock_monotonic();
}

void module_cache_refresh(struct module_cache *cache)
{
    cache->batch++;
    free_idle(cache, MAX_IDLE_FILES, clock_monotonic() - MAX_IDLE_TIME);
    budget_end_batch();
    kernel_names_release(&cache->kernel_names); /* modules and BPF programs come and go */
}

static uint64_t key_of(const char *path, dev_t device, uint64_t inode)
{
    return hash_bytes((uint64_t[]){hash_bytes(path, strlen(path)), device, inode}, 24);
}

static bool is_rewritten(const struct stat *then, const struct stat *now)
{
    return now->st_ino == then->st_ino &&
           (now->st_size != then->st_size || now->st_mtim.tv_sec != then->st_mtim.tv_sec ||
            now->st_mtim.tv_nsec != then->st_mtim.tv_nsec);
}

/*
 * No other file can get its inode while we have it mapped, but cp writes a new one into it. Records
 * are read some time after they were made, so one look serves for many.
 */
static bool is_current(const struct module *module, const struct mapping *mapping)
{
    return module && module->binary && mapping->inode &&
           module->checked_at >= (mapping->time ?: clock_monotonic() - RECHECK_INTERVAL);
}

static struct image *open_image(struct module_cache *cache, const struct target_file *found,
                                pid_t tid, const struct mapping *mapping)
{
    if (cache->files.count >= MAX_FILES) {
        if (cache->files_turned_away++ == 0)
            log_warning("more than %d files are mapped: the rest get no names", MAX_FILES);
        return NULL;
    }
    if (!found->is_found && text_ends_with(mapping->path, MAPPING_DELETED))
        return elf_from_memory(tid, mapping);
    return image_of_file(found);
}

static struct module *module_of_file(struct module_cache *cache, struct process_view *process,
                                     const struct mapping *mapping)
{
    uint64_t key = key_of(mapping->path, mapping->device, mapping->inode);
    struct module *known = map_get(&cache->files, key);

    if (is_current(known, mapping))
        return module_retain(known);

    int64_t now = clock_monotonic();
    AUTO(target_file)
    struct target_file found =
        target_file_open(REQUEST_OPEN_MAPPED, process, mapping_request(mapping), mapping->path);

    if (!mapping->inode) {
        key = key_of(mapping->path, found.status.st_dev, found.status.st_ino);
        known = map_get(&cache->files, key);
    }
    if (known &&
        (!found.is_found || (known->binary && !is_rewritten(&known->status, &found.status)))) {
        known->checked_at = now;
        return module_retain(known);
    }
    input_begin(key, mapping->path);

    struct image *image =
        input_is_skipped(key) ? NULL : open_image(cache, &found, process->tid, mapping);

    size_t reserved = image && !found.is_found ? image_size(image) : 0;

    input_end();
    if (reserved && !budget_reserve(reserved))
        image_free(TAKE(image));
    if (!image && known && !known->binary)
        return module_retain(known);

    struct module *module =
        module_new(cache, VIRTPROF__MODULE_KIND__MODULE_KIND_FILE, mapping->path);

    module->key = key;
    module->inode = mapping->inode;
    module->reserved = image ? reserved : 0;
    module->status = found.status;
    module->checked_at = now;
    module->binary = image ? binary_new(image, module->path, process->view, key) : NULL;
    if (known || cache->files.count < MAX_FILES)
        map_put(&cache->files, key, module);
    return module;
}

static bool is_anonymous(const char *path)
{
    static const char *const prefixes[] = {"//anon", "/anon_hugepage", "/dev/zero", "/SYSV",
                                           "[anon",  "[heap]",         "[stack"};

    TABLE_EACH (prefix, prefixes)
        if (text_starts_with(path, *prefix))
            return true;
    return !path[0];
}

struct module *module_of_mapping(struct module_cache *cache, struct process_view *process,
                                 const struct mapping *mapping)
{
    if (is_anonymous(mapping->path))
        return NULL;
    if (text_equal(mapping->path, "[vdso]") && mapping->start > UINT32_MAX)
        return module_retain(cache->vdso);
    if (mapping->path[0] != '/')
        return module_new(cache, VIRTPROF__MODULE_KIND__MODULE_KIND_FILE, mapping->path);

    struct module *module = module_of_file(cache, process, mapping);

    /* Some JITs map a file without a name twice, to write in one place and run in another. */
    if (!module->binary && (text_starts_with(mapping->path, "/memfd:") ||
                            (module->is_deleted && module->status.st_ino && !mapping->offset)))
        module_release(TAKE(module));
    return module;
}

struct module *module_inside(struct module *outer, struct process_view *process,
                             const struct mapping *mapping, uint64_t *image_offset)
{
    struct module_cache *cache = outer->cache;

    if (input_is_skipped(outer->key) || cache->files.count >= MAX_FILES)
        return NULL;

    AUTO(target_file)
    struct target_file found =
        target_file_open(REQUEST_OPEN_ARCHIVE, process, mapping_request(mapping), outer->path);

    input_begin(outer->key, outer->path);
    if (!embedded_image_find(&found, mapping->offset, image_offset))
        return NULL;

    uint64_t key = hash_after(outer->key, image_offset, sizeof(*image_offset));
    struct module *known = map_get(&cache->files, key);

    if (known && !is_rewritten(&known->status, &found.status))
        return module_retain(known);

    struct image *image = image_inside_file(&found, *image_offset);
    struct module *module = module_new(cache, outer->kind, outer->path);

    module->key = key;
    module->status = found.status;
    module->binary = image ? binary_new(image, module->path, process->view, outer->key) : NULL;
    map_put(&cache->files, key, module);
    return module;
}

struct module *module_of_jit(struct module_cache *cache, const struct process_view *process,
                             struct module *forked_from, int64_t forked_at)
{
    struct module *module = module_new(cache, VIRTPROF__MODULE_KIND__MODULE_KIND_JIT, "[jit]");

    module->perf_map = jit_file_of_perf_map(process);
    module->forked_at = forked_at;
    /* Only the first ancestor, so that no chain of the dead builds up. */
    module->forked_from =
        module_retain(forked_from ? forked_from->forked_from ?: forked_from : NULL);
    return module;
}

struct module *module_of_sources(struct module_cache *cache, struct source_frames *sources)
{
    struct module *module = module_new(cache, VIRTPROF__MODULE_KIND__MODULE_KIND_JIT, "");

    module->sources = sources;
    return module;
}

struct frame frame_as_runtimes_own(struct frame frame)
{
    return (struct frame){frame.module, frame.address | RUNTIMES_OWN};
}

struct frame frame_in_kernel(struct module_cache *cache, uint64_t address)
{
    return (struct frame){cache->kernel, address};
}

struct module *module_of_guests(struct module_cache *cache)
{
    return cache->guests;
}

bool frame_file_address(struct frame frame, uint64_t *address)
{
    *address = frame.address & ~RUNTIMES_OWN;
    return frame.module->binary;
}

struct frame frame_in_nothing(struct module_cache *cache, uint64_t address)
{
    return (struct frame){cache->nothing, address};
}

struct frame frame_of_guess(struct module_cache *cache)
{
    return (struct frame){cache->guess, 0};
}

/* The address itself stays in the guest: it would give away where the kernel lies. */
static void describe_kernel(struct kernel_names *names, struct frame_description *frame)
{
    struct kernel_name found = kernel_names_find(names, frame->address);

    frame->path = found.module ?: frame->path;
    frame->name = found.function;
    frame->address = found.depth;
}

static void describe_file(struct binary *binary, struct frame_description *frame)
{
    const struct elf_file *file = binary_elf(binary);
    struct frame_entry entry;

    if (!file)
        return;
    frame->build_id = file->build_id.bytes;
    frame->build_id_size = file->build_id.size;
    frame->name = binary_name(binary, frame->address);
    if (!frame->name && binary_find_frame_entry(binary, frame->address, &entry))
        frame->depth = frame->address - entry.code.start;
}

void frame_announce(struct frame frame)
{
    if (frame.module == frame.module->cache->kernel)
        kernel_names_announce(&frame.module->cache->kernel_names, frame.address);
}

struct frame_description frame_describe(struct frame frame)
{
    struct module *module = frame.module;
    struct frame_description description = {
        .module_kind = module->kind, .path = module->path, .address = frame.address};

    if (module->runtime && frame.address & RUNTIMES_OWN) {
        description.address &= ~RUNTIMES_OWN;
        description.kind = VIRTPROF__FRAME_KIND__FRAME_KIND_RUNTIME;
    }
    if (module->binary)
        describe_file(module->binary, &description);
    else if (module->sources)
        source_frames_describe(module->sources, &description);
    else if (module->perf_map)
        jit_frame_describe(frame, &description, &module->cache->source_file);
    else if (module == module->cache->kernel)
        describe_kernel(&module->cache->kernel_names, &description);
    else if (module == module->cache->guests)
        description = guest_frame_describe(frame.address);
    else if (module == module->cache->guess)
        description = (struct frame_description){.path = module->path,
                                                 .name = module->path,
                                                 .kind = VIRTPROF__FRAME_KIND__FRAME_KIND_GUESS};
    input_end();
    return description;
}
