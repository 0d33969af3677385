/* HotSpot describes its own structs, in tables that it exports. This reads what is needed of them.
 */
#pragma once

#include "agent/runtime/runtime.h"

/* A member's offset, a static member's address, or a type's size. `size` is 0 if there is none. */
struct vm_field {
    uint64_t at, size;
};

struct vm_structs {
    struct vm_field release, major_version, interpreter, perf_data, call_stub_return;
    struct vm_field only_heap, heaps, array_length, array_data;
    struct vm_field queue_start, queue_size;
    struct vm_field heap_memory, heap_segment_map, heap_segment_shift, space_start, space_end;
    struct vm_field block_size, block_is_used;

    struct vm_field blob_name, blob_size, blob_frame_size, blob_code, blob_data;
    struct vm_field blob_mutable_data, blob_relocation_size;
    struct vm_field nmethod_method, nmethod_id, nmethod_entry, nmethod_deopt_handler;
    struct vm_field nmethod_deopt_mh_handler, nmethod_original_pc, nmethod_metadata;
    struct vm_field nmethod_scopes, nmethod_pcs, nmethod_dependencies, nmethod_immutable_data;

    struct vm_field method_constant, constant_size, constant_pool, constant_flags;
    struct vm_field constant_words, constant_code_size, constant_name, constant_signature;
    struct vm_field pool_size, pool_holder, pool_file, class_name, class_file;
    struct vm_field symbol_length, symbol_body;
};

/* False if the tables are not filled yet. */
bool vm_structs_read(struct runtime_process *process, struct vm_structs *vm);
/* Whether they have all that every known version has. */
bool vm_structs_are_known(const struct vm_structs *vm);

/* `object` is 0 for a static member. */
static inline uint64_t vm_get(struct runtime_process *process, uint64_t object,
                              struct vm_field field)
{
    return field.size ? runtime_number(process, object + field.at, field.size) : 0;
}

/* The same, from a copy of the object. */
static inline uint64_t vm_get_in(struct cursor copy, struct vm_field field)
{
    cursor_seek(&copy, copy.at + field.at);
    return cursor_number(&copy, field.size);
}
