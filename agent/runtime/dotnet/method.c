#include "agent/runtime/dotnet/method.h"

#include "agent/runtime/dotnet/clr.h"
#include "agent/runtime/dotnet/source_name.h"

#define WORD sizeof(uint64_t)
#define TOKEN_BITS 12 /* of its row are in a method, and as many more in its chunk */
#define TOKEN_MASK ((1U << TOKEN_BITS) - 1)
#define CLASSIFICATION_MASK 7
#define CLASSIFICATION_DYNAMIC 7
#define KIND_IS_USERS 0x4000 /* a DynamicMethod, and no stub */

/* A MethodTable of .NET 8 has a slot for each of some flags, two before its vtable and more after.
 */
#define TYPE_FLAGS_AT 8
#define TYPE_VIRTUALS_AT 12
#define TYPE_SLOTS_AT 48
#define TYPE_SLOTS_BEFORE 2
#define TYPE_HAS_MODULE_SLOT 0x10
#define TYPE_IS_NOT_CANONICAL 2
#define VIRTUALS_IN_A_CHUNK 8

/* In .NET 8 the field has the module that loaded an instantiation, which need not define it. */
static uint64_t module_of_type(struct runtime_process *process, uint64_t type)
{
    const struct clr *clr = clr_of(process);

    if (clr->version > 8)
        return runtime_word(process, type + clr->layout.type_module);

    uint64_t canonical = runtime_word(process, type + clr->layout.type_canonical);

    if (canonical & TYPE_IS_NOT_CANONICAL)
        type = canonical - TYPE_IS_NOT_CANONICAL;

    uint16_t flags = runtime_number(process, type + TYPE_FLAGS_AT, 2);
    uint64_t slot = __builtin_popcount(flags % TYPE_HAS_MODULE_SLOT);

    if (!(flags & TYPE_HAS_MODULE_SLOT))
        return runtime_word(process, type + clr->layout.type_module);
    if (slot >= TYPE_SLOTS_BEFORE)
        slot += howmany(runtime_number(process, type + TYPE_VIRTUALS_AT, 2), VIRTUALS_IN_A_CHUNK);
    return runtime_word(process, type + TYPE_SLOTS_AT + slot * WORD);
}

static struct managed_method read_dynamic(struct runtime_process *process, uint64_t address)
{
    const struct clr_layout *layout = &clr_of(process)->layout;
    char name[RUNTIME_NAME_LIMIT];
    uint32_t kind;

    runtime_read_text(process, runtime_word(process, address + layout->method_name), name,
                      sizeof(name));
    if (!runtime_read(process, address + layout->method_kind, &kind, sizeof(kind)))
        return (struct managed_method){0};
    return (struct managed_method){
        source_frames_add_text(process->sources, *name ? name : "[dynamic method]"),
        .is_stub = !(kind & KIND_IS_USERS)};
}

/* The saved metadata is replaced whenever a type is added. */
static bool name_in_dynamic_assembly(struct runtime_process *process, uint64_t module, uint32_t row,
                                     struct buffer *name)
{
    uint64_t root = assembly_saved_metadata(process, module);
    struct metadata metadata;

    if (!metadata_open(&metadata, (struct byte_source){.process = process}, root) ||
        !source_name_of_method(&metadata, row, name) ||
        assembly_saved_metadata(process, module) != root) {
        name->size = 0;
        buffer_printf(name, "[dynamic assembly]");
    }
    return assembly_is_dynamic(process, module);
}

struct managed_method managed_method_at(struct runtime_process *process, uint64_t address)
{
    const struct clr_layout *layout = &clr_of(process)->layout;
    AUTO(buffer) struct buffer name = {0};

    if ((runtime_number(process, address + layout->method_flags, 2) & CLASSIFICATION_MASK) ==
        CLASSIFICATION_DYNAMIC)
        return read_dynamic(process, address);

    uint64_t chunk = address - layout->chunk_size -
                     WORD * runtime_number(process, address + layout->method_chunk_index, 1);
    uint32_t row = (runtime_number(process, chunk + layout->chunk_token, 2) & TOKEN_MASK)
                       << TOKEN_BITS |
                   (runtime_number(process, address + layout->method_token, 2) & TOKEN_MASK);
    uint64_t module = module_of_type(process, runtime_word(process, chunk + layout->chunk_type));
    struct assembly_file *assembly = assembly_of_module(process, module);

    if (assembly ? !source_name_of_method(&assembly->metadata, row, &name)
                 : !name_in_dynamic_assembly(process, module, row, &name))
        return (struct managed_method){0};
    return (struct managed_method){source_frames_add_text(process->sources, buffer_text(&name)),
                                   .assembly = assembly, .row = row};
}
