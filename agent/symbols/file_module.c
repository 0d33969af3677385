/* From a mapping to the module of its file, which all processes that map it share. */
#include "agent/symbols/module_cache.h"

#include "agent/broker/current_input.h"
#include "agent/elf/embedded_image.h"
#include "agent/elf/memory_budget.h"
#include "agent/symbols/elf_from_memory.h"
#include "common/clock.h"
#include "common/hash.h"
#include "common/log.h"
#include "common/text.h"

/* Each open file takes two of the 65,530 mappings that a process may have. */
#define MAX_FILES 16384
#define RECHECK_INTERVAL (100 * MILLISECOND) /* of a file that a listed process has mapped */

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
