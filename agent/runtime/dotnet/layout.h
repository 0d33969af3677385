/* Where CoreCLR keeps what the reader needs. */
#pragma once

#include "agent/elf/address_range.h"
#include "agent/runtime/runtime.h"

#define OLDEST_VERSION 8
#define NEWEST_VERSION 10

/* arm64's mutex is larger. */
#define AFTER_A_LOCK(offset) ((offset) + (HAS_LINK_REGISTER ? 8 : 0))

/* Offsets and sizes, in bytes. One that starts as 0 in layout.c is 0 where it is not known. */
struct clr_layout {
    uint32_t fragment_next, fragment_start, fragment_end, fragment_section;
    uint32_t section_start, section_end, section_flags, section_module, section_heap;
    uint32_t heap_map_base, heap_map;
    uint32_t header_method, header_function_count, header_functions;
    uint32_t method_token, method_chunk_index, method_flags, method_kind, method_name;
    uint32_t chunk_size, chunk_type, chunk_token;
    uint32_t type_module, type_canonical;
    uint32_t module_base, module_path, module_metadata, module_precompiled;
    uint32_t precompiled_header, precompiled_composite, precompiled_methods, map_buckets;
};

/* From .NET 9, most come from the runtime's own descriptor. False if that is not understood. */
bool clr_layout_read(struct runtime_process *process);

/* These search for what no descriptor has. */

#define COLLECTION_COUNTER_LIMIT 3

/* Words of which each collection raises one at least. None until the collector has started. */
struct range clr_layout_find_counters(struct runtime_process *process, uint64_t dac_table);
/* Fills the offsets that lead to precompiled methods, from a module that has some in `image`. */
bool clr_layout_find_precompiled(struct runtime_process *process, uint64_t module,
                                 struct range image);
