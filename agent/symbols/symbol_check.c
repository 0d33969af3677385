#include "agent/symbols/symbol_check.h"

#include "agent/symbols/address_space.h"
#include "agent/symbols/module_internal.h"
#include "common/map.h"
#include "common/text.h"

static enum symbol_source symbol_source_of(struct module *module)
{
    if (module->perf_map) {
        perf_map_update(module->perf_map);
        return perf_map_is_empty(module->perf_map) ? SYMBOLS_NONE : SYMBOLS_FULL;
    }
    if (!module->binary || !binary_elf(module->binary))
        return SYMBOLS_NONE;
    if (binary_has_all_names(module->binary))
        return SYMBOLS_FULL;
    return elf_file_section_of_type(binary_elf(module->binary), SHT_DYNSYM) ? SYMBOLS_DYNAMIC
                                                                            : SYMBOLS_NONE;
}

void symbol_check_gather(pid_t pid, symbol_check *modules)
{
    AUTO(module_cache) struct module_cache *cache = module_cache_new();
    AUTO(address_space) struct address_space *space = address_space_new(cache, pid);
    AUTO(map) struct map seen = {0};
    struct module *module;

    address_space_load(space);
    for (size_t at = 0; (module = address_space_module(space, at)); at++) {
        /* The vDSO and its like are the kernel's, and there is nothing to be done about them. */
        if (map_get(&seen, module->serial) || (!module->perf_map && *module->path != '/'))
            continue;
        map_put(&seen, module->serial, module);
        ARRAY_PUSH(modules,
                   (struct module_symbol_check){
                       .path = text_printable(module->path),
                       .is_jit = module->perf_map != NULL,
                       .symbols = symbol_source_of(module),
                       .has_unwind_table = module->binary && binary_has_frames(module->binary),
                   });
    }
}

void symbol_check_release(symbol_check *modules)
{
    ARRAY_EACH (module, modules)
        free(module->path);
    ARRAY_RELEASE(modules);
}
