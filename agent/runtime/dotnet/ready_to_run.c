#include "agent/runtime/dotnet/ready_to_run.h"

#include "agent/runtime/dotnet/clr.h"

#define SIGNATURE 0x525452 /* "RTR" */
#define SECTION_LIMIT 64
#define SECTION_FUNCTIONS 102
#define SECTION_DEBUG_INFO 105
#define SECTION_HOT_COLD_MAP 120

#define PROBE_LIMIT 2048 /* for a method and all its funclets */
#define BUCKETS_LOOKED_AT 64
#define ARRAY_BLOCK 16

struct image_header {
    uint32_t signature;
    uint16_t major, minor;
    uint32_t flags, section_count;
};

struct image_section {
    uint32_t type, start, size;
};

/* The first of a table holds only the number of the others. */
struct bucket {
    uint64_t keys[4], values[4];
};

#define BUCKET_HAS_OVERFLOWED (UINT64_C(1) << 63) /* in its first value */

bool ready_to_run_open(struct runtime_process *process, uint64_t module, struct range image,
                       struct ready_to_run *opened)
{
    const struct clr_layout *layout = &clr_of(process)->layout;
    struct image_section sections[SECTION_LIMIT];
    struct image_header header;

    if (!clr_layout_find_precompiled(process, module, image))
        return false;

    uint64_t info = runtime_word(process, module + layout->module_precompiled);
    uint64_t composite = runtime_word(process, info + layout->precompiled_composite);
    uint64_t address = runtime_word(process, composite + layout->precompiled_header);

    runtime_read(process, address, &header, sizeof(header));
    if (header.signature != SIGNATURE || header.section_count > SECTION_LIMIT ||
        !runtime_read(process, address + sizeof(header), sections,
                      header.section_count * sizeof(*sections)))
        return false;
    *opened = (struct ready_to_run){header.major, .first_cold = UINT32_MAX,
                                    .method_map = composite + layout->precompiled_methods};
    for (size_t i = 0; i < header.section_count; i++) {
        uint64_t start = image.start + sections[i].start;

        if (sections[i].type == SECTION_FUNCTIONS)
            opened->functions =
                (struct function_table){image.start, start, sections[i].size / FUNCTION_ENTRY_SIZE};
        else if (sections[i].type == SECTION_DEBUG_INFO)
            opened->debug_table = start;
        else if (sections[i].type == SECTION_HOT_COLD_MAP && sections[i].size)
            opened->first_cold = runtime_number(process, start, 4);
    }
    return opened->functions.count;
}

bool ready_to_run_is_method_map(struct runtime_process *process, uint64_t map, struct range image)
{
    uint64_t table = runtime_word(process, map + clr_of(process)->layout.map_buckets);
    uint64_t count = runtime_word(process, table);
    struct bucket bucket;
    bool has_keys = false;

    if (count % 2 == 0 || count > image.end - image.start)
        return false;
    /* An assembly of which few methods have run has a small table. */
    for (size_t i = 1; i <= MIN(count, BUCKETS_LOOKED_AT); i++) {
        runtime_read(process, table + i * sizeof(bucket), &bucket, sizeof(bucket));
        TABLE_EACH (key, bucket.keys) {
            if (*key && !range_holds(image, *key))
                return false;
            has_keys |= *key != 0;
        }
    }
    return has_keys;
}

/* False if there is no telling. The method is 0 if none has that entry point. */
static bool look_up(struct runtime_process *process, uint64_t table, uint64_t entry, int *probes,
                    uint64_t *method)
{
    uint32_t count = runtime_number(process, table, 4), hash = entry >> 2;
    struct bucket bucket;

    *method = 0;
    while (count > 1 && ++*probes < PROBE_LIMIT) {
        if (!runtime_read(process, table + (hash % count + 1) * sizeof(bucket), &bucket,
                          sizeof(bucket)))
            break;
        for (size_t i = 0; i < LENGTH(bucket.keys); i++)
            if (bucket.keys[i] == entry)
                return (*method = bucket.values[i] << 1);
        if (!(bucket.values[0] & BUCKET_HAS_OVERFLOWED))
            return true;
        hash += 1 + ((uint32_t)(entry >> 5) + 1) % (count - 1);
    }
    return false;
}

/* A funclet has no entry point of its own, and follows its method. */
static bool find_method(struct runtime_process *process, const struct ready_to_run *image,
                        struct code_place *place)
{
    uint64_t holder = image->method_map + clr_of(process)->layout.map_buckets;
    uint64_t table = runtime_word(process, holder);
    int probes = 0;

    for (uint32_t back = 0; !place->method && back <= place->function.index; back++) {
        place->index = place->function.index - back;
        place->start =
            image->functions.base + function_table_start(process, image->functions, place->index);
        if (!look_up(process, table, place->start, &probes, &place->method))
            return false;
    }
    /* A table that has grown meanwhile was freed as it was read. */
    return place->method && runtime_word(process, holder) == table;
}

enum code_kind ready_to_run_find(struct runtime_process *process, const struct ready_to_run *image,
                                 uint64_t pc, struct code_place *place)
{
    if (!function_table_find(process, image->functions, pc, &place->function))
        return CODE_UNREADABLE;
    if (!range_holds(place->function.code, pc))
        return CODE_STUB;
    place->debug_info = image->debug_table;
    place->format = image->format;
    return place->function.index < image->first_cold && find_method(process, image, place)
               ? CODE_PRECOMPILED
               : CODE_UNREADABLE;
}

/* Its low bits that are set say how many bytes follow the first. */
static uint32_t read_number(struct runtime_process *process, uint64_t *at)
{
    uint64_t bytes = runtime_word(process, *at);
    unsigned size = __builtin_ctz(~(bytes & 15)) + 1;

    *at += size;
    return size == 5 ? bytes >> 8 : (bytes & ((UINT64_C(1) << 8 * size) - 1)) >> size;
}

/* A sparse array has a binary tree for each block of elements. */
static uint64_t find_element(struct runtime_process *process, uint64_t array, uint32_t index)
{
    uint32_t header = read_number(process, &array);
    size_t width = MIN(1U << (header & 3), 4);
    uint64_t node = array + runtime_number(process, array + index / ARRAY_BLOCK * width, width);

    if (index >= header >> 2)
        return 0;
    for (uint32_t bit = ARRAY_BLOCK / 2; bit; bit /= 2) {
        uint64_t next = node;
        uint32_t branches = read_number(process, &next);

        if (index & bit && branches & 2)
            node += branches >> 2;
        else if (!(index & bit) && branches & 1)
            node = next;
        else /* it may be a leaf */
            return branches == index % ARRAY_BLOCK << 2 ? next : 0;
    }
    return node;
}

uint64_t ready_to_run_debug_info(struct runtime_process *process, const struct code_place *place)
{
    uint64_t element =
        place->debug_info ? find_element(process, place->debug_info, place->index) : 0;
    uint64_t next = element;
    uint32_t shared_with = read_number(process, &next); /* an earlier one, so far back */

    return !element ? 0 : shared_with ? element - shared_with : next;
}
