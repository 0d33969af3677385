#include "agent/symbols/module_cache.h"

#include "agent/broker/current_input.h"
#include "agent/elf/memory_budget.h"
#include "agent/symbols/guest_frames.h"
#include "agent/symbols/source_frames.h"
#include "common/clock.h"
#include "common/text.h"

#include <sys/auxv.h>

/* Files that nothing maps any more are kept a while, since the next process is likely to. */
#define MAX_IDLE_FILES 64
#define MAX_IDLE_TIME (30 * SECOND)
#define RUNTIMES_OWN (UINT64_C(1) << 63) /* in the address of a frame of a file */

struct module *module_new(struct module_cache *cache, Virtprof__ModuleKind kind, const char *path)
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
    TABLE_EACH (jitdump, module->jitdumps)
        jit_file_free(*jitdump);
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

void module_cache_refresh(struct module_cache *cache)
{
    cache->batch++;
    free_idle(cache, MAX_IDLE_FILES, clock_monotonic() - MAX_IDLE_TIME);
    budget_end_batch();
    kernel_names_release(&cache->kernel_names); /* modules and BPF programs come and go */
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

    if (!file)
        return;
    frame->build_id = file->build_id.bytes;
    frame->build_id_size = file->build_id.size;
    frame->name = binary_name(binary, frame->address);
    if (!frame->name)
        frame->depth = frame->address - binary_function_start(binary, frame->address);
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
