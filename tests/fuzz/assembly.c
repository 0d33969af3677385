/*
 * A .NET assembly as a process has mapped it, and its portable PDB. The input is the size of the
 * first, and then both. What comes first is also read as a method's bounds and unwind information.
 */
#include "agent/runtime/dotnet/clr.h"
#include "agent/runtime/dotnet/lines.h"
#include "agent/runtime/dotnet/source_name.h"

#define MODULE 0x10000
#define BASE 0x20000
#define METHOD_LIMIT 64

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

struct made_up_process {
    struct cursor assembly, pdb;
};

static bool read_memory(void *context, uint64_t address, void *into, size_t size)
{
    /* Its base, its path, and that path's text. */
    static const uint64_t module[] = {0, BASE, MODULE + 24, '/'};
    struct cursor memory = address < BASE ? cursor_over(module, sizeof(module))
                                          : ((struct made_up_process *)context)->assembly;

    cursor_seek(&memory, address - (address < BASE ? MODULE : BASE));

    const void *bytes = cursor_take(&memory, size);

    return bytes && memcpy(into, bytes, size);
}

static struct image *open_debug_file(void *context, UNUSED const char *path,
                                     UNUSED const char *magic)
{
    struct cursor pdb = ((struct made_up_process *)context)->pdb;

    return pdb.size ? image_of_bytes(pdb.bytes, pdb.size, 0) : NULL;
}

static void read_methods(struct runtime_process *process, struct assembly_file *assembly)
{
    for (uint32_t row = 1; row <= METHOD_LIMIT; row++) {
        AUTO(buffer) struct buffer name = {0};
        struct code_place place = {row % 2 ? CODE_COMPILED : CODE_PRECOMPILED,
                                   .debug_info = BASE + 64 + row, .index = row, .format = row};
        struct source_lines lines = source_lines_read(
            process, &(struct managed_method){.assembly = assembly, .row = row}, &place);

        if (lines.count)
            source_lines_find(lines, row);
        source_name_of_method(&assembly->metadata, row, &name);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static struct module_cache *modules;
    struct cursor input = cursor_over(bytes, size);
    struct made_up_process target = {.assembly = cursor_slice(&input, cursor_u16(&input))};
    struct source_frames *sources = source_frames_new(modules = modules ?: module_cache_new());
    struct runtime_process process;

    target.pdb = cursor_slice(&input, cursor_left(&input));
    unwind_info_rule_x86_64(cursor_over(bytes, size), size);
    unwind_info_rule_arm64(cursor_over(bytes, size), size);
    runtime_process_start(
        &process, &dotnet_runtime,
        (struct target_access){read_memory, .open_debug_file = open_debug_file, .context = &target},
        sources);
    *clr_of(&process) = (struct clr){9 + size % 2, .layout = {.module_base = 8, .module_path = 16}};

    struct assembly_file *assembly = assembly_of_module(&process, MODULE);

    if (assembly)
        read_methods(&process, assembly);
    runtime_process_release(&process);
    source_frames_release(sources);
    return 0;
}
