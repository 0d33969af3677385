#include "agent/symbols/symbol_check.h"

#include "agent/symbols/address_space.h"
#include "agent/symbols/module_internal.h"
#include "common/map.h"
#include "common/text.h"

static enum naming naming_of(struct module *module)
{
    if (module->jit_map) {
        jit_map_update(module->jit_map);
        return jit_map_is_empty(module->jit_map) ? NAMING_NONE : NAMING_FULL;
    }
    if (!module->binary || !binary_elf(module->binary))
        return NAMING_NONE;
    if (binary_has_all_names(module->binary))
        return NAMING_FULL;
    return elf_file_section_of_type(binary_elf(module->binary), SHT_DYNSYM) ? NAMING_EXPORTED
                                                                            : NAMING_NONE;
}

void outlook_gather(pid_t pid, outlook *modules)
{
    AUTO(module_cache) struct module_cache *cache = module_cache_new();
    AUTO(address_space) struct address_space *space = address_space_new(cache, pid);
    AUTO(map) struct map seen = {0};
    struct module *module;

    address_space_load(space);
    for (size_t at = 0; (module = address_space_module(space, at)); at++) {
        /* The vDSO and its like are the kernel's, and there is nothing to be done about them. */
        if (map_get(&seen, module->serial) || (!module->jit_map && *module->path != '/'))
            continue;
        map_put(&seen, module->serial, module);
        ARRAY_PUSH(modules,
                   (struct module_outlook){
                       .path = text_printable(module->path),
                       .is_jit = module->jit_map != NULL,
                       .naming = naming_of(module),
                       .has_unwind_table = module->binary && binary_has_frames(module->binary),
                   });
    }
}

void outlook_release(outlook *modules)
{
    ARRAY_EACH (module, modules)
        free(module->path);
    ARRAY_RELEASE(modules);
}
