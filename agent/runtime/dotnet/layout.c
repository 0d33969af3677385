#include "agent/runtime/dotnet/clr.h"
#include "agent/runtime/dotnet/ready_to_run.h"
#include "common/hash.h"

#include <jansson.h>

#define DESCRIPTOR_MAGIC 0x0043414443434e44 /* "DNCCDAC" */
#define DESCRIPTOR_SIZE_AT 12
#define DESCRIPTOR_TEXT_AT 16
#define OFFSET_LIMIT 4096
#define WORD sizeof(uint64_t)

#define DAC_SLOTS 64
#define GC_GENERATION_COUNT_AT 16 /* in GcDacVars */
#define GC_COUNTERS_AT 40
#define GC_OLDEST_GENERATION_AT 56
#define GC_HEAPS_AT 184

/* In words. A heap has a dynamic_data for each generation, which ends in its static_data. */
#define HEAP_WORDS 512
#define DYNAMIC_DATA_WORDS 21
#define STATIC_DATA_SIZE 56
#define COUNT_BEFORE_END 9

#define MODULE_SIZE 1536
#define PRECOMPILED_SIZE 640

#define FIELD(name) offsetof(struct clr_layout, name)

/*
 * By the names of the descriptor. .NET 8 has none, nor has a single-file program. The numbers are
 * for those: .NET 8's, and then each later version's own where that differs.
 */
static const struct described_field {
    size_t place;
    const char *type, *name;
    uint32_t otherwise[NEWEST_VERSION - OLDEST_VERSION + 1];
} fields[] = {
    {FIELD(fragment_next), "RangeSectionFragment", "Next", {0}},
    {FIELD(fragment_start), "RangeSectionFragment", "RangeBegin", {8}},
    {FIELD(fragment_end), "RangeSectionFragment", "RangeEndOpen", {16}},
    {FIELD(fragment_section), "RangeSectionFragment", "RangeSection", {24}},
    {FIELD(section_start), "RangeSection", "RangeBegin", {0}},
    {FIELD(section_end), "RangeSection", "RangeEndOpen", {8}},
    {FIELD(section_flags), "RangeSection", "Flags", {16}},
    {FIELD(section_module), "RangeSection", "R2RModule", {32}},
    {FIELD(section_heap), "RangeSection", "HeapList", {40}},
    {FIELD(heap_map_base), "CodeHeapListNode", "MapBase", {32}},
    {FIELD(heap_map), "CodeHeapListNode", "HeaderMap", {40}},
    {FIELD(header_method), "RealCodeHeader", "MethodDesc", {24}},
    {FIELD(header_function_count), "RealCodeHeader", "NumUnwindInfos", {32}},
    {FIELD(header_functions), "RealCodeHeader", "UnwindInfos", {36}},
    {FIELD(method_token), "MethodDesc", "Flags3AndTokenRemainder", {0}},
    {FIELD(method_chunk_index), "MethodDesc", "ChunkIndex", {2}},
    {FIELD(method_flags), "MethodDesc", "Flags", {6}},
    {FIELD(method_kind), "StoredSigMethodDesc", "ExtendedFlags", {20, 28, 28}},
    {FIELD(method_name), "DynamicMethodDesc", "MethodName", {24, 32, 32}},
    {FIELD(chunk_size), "MethodDescChunk", "!", {24}},
    {FIELD(chunk_type), "MethodDescChunk", "MethodTable", {0}},
    {FIELD(chunk_token), "MethodDescChunk", "FlagsAndTokenRange", {18}},
    {FIELD(type_module), "MethodTable", "Module", {24}},
    {FIELD(type_canonical), "MethodTable", "EEClassOrCanonMT", {40}},
    {FIELD(module_base), "Module", "Base", {0, AFTER_A_LOCK(288), AFTER_A_LOCK(224)}},
    {FIELD(module_path), "Module", "Path", {0, AFTER_A_LOCK(272), AFTER_A_LOCK(200)}},
    {FIELD(module_metadata), "Module", "DynamicMetadata", {0}},
    {FIELD(module_precompiled), "Module", "ReadyToRunInfo", {0}},
    {FIELD(precompiled_header), "ReadyToRunInfo", "ReadyToRunHeader", {16}},
    {FIELD(precompiled_composite), "ReadyToRunInfo", "CompositeInfo", {40}},
    {FIELD(precompiled_methods), "ReadyToRunInfo", "EntryPointToMethodDescMap", {0}},
    {FIELD(map_buckets), "HashMap", "Buckets", {16}},
};

static json_t *read_descriptor(struct runtime_process *process)
{
    uint64_t descriptor = runtime_symbol(process, "DotNetRuntimeContractDescriptor");
    AUTO(buffer) struct buffer text = {0};

    if (runtime_word(process, descriptor) != DESCRIPTOR_MAGIC)
        return NULL;
    runtime_load(process, runtime_word(process, descriptor + DESCRIPTOR_TEXT_AT),
                 runtime_number(process, descriptor + DESCRIPTOR_SIZE_AT, 4), &text);
    json_object_seed(hash_number(0) | 1); /* or it would open /dev/urandom, in the sandbox */
    return json_loads(buffer_text(&text), 0, NULL);
}

bool clr_layout_read(struct runtime_process *process)
{
    struct clr *clr = clr_of(process);
    json_auto_t *descriptor = read_descriptor(process);
    const json_t *types = json_object_get(descriptor, "types");

    TABLE_EACH (field, fields) {
        const json_t *given = json_object_get(json_object_get(types, field->type), field->name);
        /* It is a number, or a number and a type. */
        uint64_t offset =
            given ? json_integer_value(json_array_get(given, 0) ?: given) : field->otherwise[clr->version - OLDEST_VERSION] ?: field->otherwise[0];

        if (offset > OFFSET_LIMIT)
            return false;
        memcpy((char *)&clr->layout + field->place, &(uint32_t){offset}, sizeof(uint32_t));
    }
    return true;
}

/* The slots change with each version. The collector's is known by what it says of generations. */
static uint64_t find_collectors_variables(struct runtime_process *process, uint64_t dac_table)
{
    for (size_t slot = 0; slot < DAC_SLOTS; slot++) {
        uint64_t variables = runtime_word(process, runtime_word(process, dac_table + slot * WORD));

        if (runtime_word(process, variables + GC_GENERATION_COUNT_AT) == 5 &&
            runtime_number(process, runtime_word(process, variables + GC_OLDEST_GENERATION_AT),
                           4) == 2)
            return variables;
    }
    return 0;
}

/* That of the youngest generation, which every collection takes in. */
static struct range find_counter_in_heap(struct runtime_process *process, uint64_t heap)
{
    uint64_t words[HEAP_WORDS];

    runtime_read(process, heap, words, sizeof(words));
    for (size_t end = COUNT_BEFORE_END; end < HEAP_WORDS - 2 * DYNAMIC_DATA_WORDS; end++) {
        const uint64_t *next = &words[end + DYNAMIC_DATA_WORDS];
        uint64_t counter = heap + (end - COUNT_BEFORE_END) * WORD;

        if (*next == words[end] + STATIC_DATA_SIZE &&
            next[DYNAMIC_DATA_WORDS] == *next + STATIC_DATA_SIZE)
            return (struct range){counter, counter + WORD};
    }
    return (struct range){0};
}

/* The workstation collector tells how often it ran concurrently, compacted and promoted. */
struct range clr_layout_find_counters(struct runtime_process *process, uint64_t dac_table)
{
    uint64_t variables = find_collectors_variables(process, dac_table);
    uint64_t counters = runtime_word(process, variables + GC_COUNTERS_AT);
    uint64_t heaps = runtime_word(process, runtime_word(process, variables + GC_HEAPS_AT));

    return counters ? (struct range){counters, counters + COLLECTION_COUNTER_LIMIT * WORD}
                    : find_counter_in_heap(process, runtime_word(process, heaps));
}

/* It begins with its module, and has the header of that image. */
static uint32_t find_precompiled_in(struct runtime_process *process, uint64_t module,
                                    struct range image)
{
    for (uint32_t at = WORD; at < MODULE_SIZE; at += WORD) {
        uint64_t info = runtime_word(process, module + at);

        if (runtime_word(process, info) == module &&
            range_holds(image,
                        runtime_word(process, info + clr_of(process)->layout.precompiled_header)))
            return at;
    }
    return 0;
}

/* All that come before it hold locks, whose size depends on the architecture. */
bool clr_layout_find_precompiled(struct runtime_process *process, uint64_t module,
                                 struct range image)
{
    struct clr_layout *layout = &clr_of(process)->layout;

    if (!layout->module_precompiled)
        layout->module_precompiled = find_precompiled_in(process, module, image);
    if (!layout->module_precompiled || layout->precompiled_methods)
        return layout->module_precompiled;

    uint64_t info = runtime_word(process, module + layout->module_precompiled);

    info = runtime_word(process, info + layout->precompiled_composite);
    for (uint32_t at = WORD; at < PRECOMPILED_SIZE && !layout->precompiled_methods; at += WORD)
        if (ready_to_run_is_method_map(process, info + at, image))
            layout->precompiled_methods = at;
    return layout->precompiled_methods;
}
