#include "agent/runtime/dotnet/code_map.h"

#include "agent/runtime/dotnet/clr.h"
#include "agent/runtime/dotnet/ready_to_run.h"

#define WORD sizeof(uint64_t)
#define PAGE_MASK (~UINT64_C(0xfff))

/* The map of ranges is a tree over the bits of an address. Its pointers carry a flag. */
#define MAP_LEVELS 5
#define LEVEL_BITS 8
#define CHUNK_BITS 17
#define POINTER_MASK (~UINT64_C(1))
#define FRAGMENT_LIMIT 64

#define RANGE_IS_COLLECTIBLE 1
#define RANGE_IS_HEAP 2
#define RANGE_IS_STUBS 4

/* A heap's map has a nibble for each bucket: 0, or 1 more than where a method starts in it. */
#define BUCKET_SIZE 32
#define NIBBLES 8 /* in a word of the map, the highest first */
#define CODE_ALIGNMENT 4
#define WORDS_AT_ONCE 64
#define METHOD_SIZE_LIMIT (16 * MIB)
#define LAST_STUB_KIND 0xff /* which stands in place of a header's address */

struct code_range {
    enum code_kind kind;
    bool may_be_freed;
    struct range range;
    uint64_t map_base, map;
    struct ready_to_run image;
};

/* False if it cannot be read. The section is 0 where there is none. */
static bool find_section(struct runtime_process *process, uint64_t pc, uint64_t *section)
{
    const struct clr *clr = clr_of(process);
    const struct clr_layout *layout = &clr->layout;
    uint64_t next = clr->range_map;

    *section = 0;
    for (int level = MAP_LEVELS - 1; level >= 0 && next; level--) {
        uint8_t index = pc >> (CHUNK_BITS + level * LEVEL_BITS);

        if (!runtime_read(process, next + index * WORD, &next, WORD))
            return false;
        next &= POINTER_MASK;
    }
    for (int fragments = 0; next && fragments < FRAGMENT_LIMIT; fragments++) {
        if (pc >= runtime_word(process, next + layout->fragment_start) &&
            pc < runtime_word(process, next + layout->fragment_end))
            return runtime_read(process, next + layout->fragment_section, section, WORD);
        if (!runtime_read(process, next + layout->fragment_next, &next, WORD))
            return false;
        next &= POINTER_MASK;
    }
    return !next;
}

static struct code_range read_range(struct runtime_process *process, uint64_t pc)
{
    const struct clr_layout *layout = &clr_of(process)->layout;
    uint64_t section;

    if (!find_section(process, pc, &section))
        return (struct code_range){.kind = CODE_UNREADABLE};
    if (!section)
        return (struct code_range){CODE_UNLISTED, true, .range.start = pc & PAGE_MASK};

    uint32_t flags = runtime_number(process, section + layout->section_flags, 4);
    uint64_t heap = runtime_word(process, section + layout->section_heap);
    uint64_t module = runtime_word(process, section + layout->section_module);
    struct code_range found = {.may_be_freed = flags & RANGE_IS_COLLECTIBLE,
                               .range = {runtime_word(process, section + layout->section_start),
                                         runtime_word(process, section + layout->section_end)}};

    if (!range_holds(found.range, pc))
        return found;
    if (flags & RANGE_IS_STUBS) {
        found.kind = CODE_STUB;
    } else if (flags & RANGE_IS_HEAP) {
        found.map_base = runtime_word(process, heap + layout->heap_map_base);
        found.map = runtime_word(process, heap + layout->heap_map);
        found.kind = found.map ? CODE_COMPILED : CODE_UNREADABLE;
    } else if (ready_to_run_open(process, module, found.range, &found.image)) {
        found.kind = CODE_PRECOMPILED;
    }
    return found;
}

static struct code_range find_range(struct runtime_process *process, uint64_t pc)
{
    uint64_t key = runtime_key(CLR_RANGES, pc & PAGE_MASK, 0);
    struct code_range *kept = map_get(&process->cache, key);

    if (kept && range_holds(kept->range, pc))
        return *kept;

    struct code_range found = read_range(process, pc);

    if (found.kind != CODE_UNREADABLE && !found.may_be_freed) {
        kept = kept ?: runtime_add_entry(process, key, sizeof(found));
        *kept = found;
    }
    return found;
}

/* The last start that a word of the map has at or before `offset`, or -1. */
static int64_t start_in_word(uint32_t word, uint64_t index, uint64_t offset)
{
    /* From .NET 10, a word that lies within a method says where that starts. */
    if ((word & 15) > NIBBLES)
        return (word & ~15U) + (int64_t)((word & 15) - NIBBLES - 1) * CODE_ALIGNMENT;
    for (uint64_t bucket = (index + 1) * NIBBLES - 1; word; word >>= 4, bucket--) {
        uint64_t start = bucket * BUCKET_SIZE + ((word & 15) - UINT64_C(1)) * CODE_ALIGNMENT;

        if (word & 15 && start <= offset)
            return (int64_t)start;
    }
    return -1;
}

static uint64_t find_start(struct runtime_process *process, const struct code_range *heap,
                           uint64_t pc)
{
    uint64_t offset = pc - heap->map_base, end = offset / BUCKET_SIZE / NIBBLES + 1;
    uint32_t words[WORDS_AT_ONCE];

    for (size_t reads = METHOD_SIZE_LIMIT / BUCKET_SIZE / NIBBLES / WORDS_AT_ONCE; end && reads;
         reads--) {
        uint64_t first = end - MIN(end, WORDS_AT_ONCE);

        if (!runtime_read(process, heap->map + first * sizeof(*words), words,
                          (end - first) * sizeof(*words)))
            break;
        for (; end > first; end--) {
            int64_t start = start_in_word(words[end - 1 - first], end - 1, offset);

            if (start >= 0)
                return heap->map_base + start;
        }
    }
    return 0;
}

/* The word before the code leads to its header, which begins with the debug information. */
static enum code_kind find_compiled(struct runtime_process *process, const struct code_range *heap,
                                    uint64_t pc, struct code_place *place)
{
    const struct clr_layout *layout = &clr_of(process)->layout;
    uint64_t header;

    place->start = find_start(process, heap, pc);
    if (!place->start || !runtime_read(process, place->start - WORD, &header, WORD))
        return CODE_UNREADABLE;
    if (header <= LAST_STUB_KIND)
        return CODE_STUB;

    struct function_table functions = {
        .start = header + layout->header_functions,
        .count = runtime_number(process, header + layout->header_function_count, 4)};

    functions.base = place->start - function_table_start(process, functions, 0);
    place->debug_info = runtime_word(process, header);
    place->method = runtime_word(process, header + layout->header_method);
    return function_table_find(process, functions, pc, &place->function) &&
                   range_holds(place->function.code, pc)
               ? CODE_COMPILED
               : CODE_UNREADABLE;
}

struct code_place code_map_find(struct runtime_process *process, uint64_t pc)
{
    struct code_range range = find_range(process, pc);
    struct code_place place = {range.kind, range.may_be_freed, .start = range.range.start};

    if (range.kind == CODE_COMPILED)
        place.kind = find_compiled(process, &range, pc, &place);
    else if (range.kind == CODE_PRECOMPILED)
        place.kind = ready_to_run_find(process, &range.image, pc, &place);
    return place;
}
