/* What a debug file says of addresses: functions, source lines, and inlined calls. */
#pragma once

#include "common/array.h"
#include "common/buffer.h"

#define INLINE_DEPTH_LIMIT 64
#define SOURCE_CHECKSUM_SIZE 16

struct source_map;

struct source_place {
    const char *function; /* raw; NULL if unknown, and in the first place */
    const char *file;     /* NULL if unknown */
    uint32_t line;
    uint32_t start_line; /* where the function is declared; 0 if unknown */
};

/* How much a file can tell. */
enum source_worth {
    WORTH_NOTHING,
    WORTH_NAMES,
    WORTH_LINES,
};

/* NULL unless the path leads to an ELF file with a build ID. Reads its headers only. */
struct source_map *source_map_open(const char *path);
void source_map_free(struct source_map *map);
DEFINE_AUTO(source_map)

/* Where split DWARF and dwz's shared file are sought. All of it must outlast the map. */
struct debug_sources {
    const string_list *folders;
    /* Gives a path, or NULL. It fetches a file only for a `module_path`. */
    char *(*find)(void *context, const uint8_t *build_id, size_t size, const char *module_path);
    void *context;
    bool may_fetch;
};

/* Call before places are asked for. */
void source_map_set_origin(struct source_map *map, const char *module_path,
                           struct debug_sources sources);

/* The name of a stripped file's debug file, or NULL. */
const char *source_map_debug_link(const struct source_map *map);
const uint8_t *source_map_build_id(const struct source_map *map, size_t *size);
const char *source_map_path(const struct source_map *map);
enum source_worth source_map_worth(const struct source_map *map);

/* Addresses are those that addr2line takes. Texts last until the next call. */

/* The symbol whose bytes include the address, or NULL. */
const char *source_map_name(struct source_map *map, uint64_t address);
/*
 * Fills in the function that holds the address, and then each that was inlined into the one before.
 * Each place's line is where it calls the next. Returns how many, which is at least 1.
 */
size_t source_map_places(struct source_map *map, uint64_t address,
                         struct source_place places[INLINE_DEPTH_LIMIT]);
/* Appends the MD5 sums of the files that the code there was compiled from, if the compiler gave
 * any. */
void source_map_checksums(struct source_map *map, uint64_t address, struct buffer *sums);
