/*
 * What the ids in packed sums stand for.
 *
 * Each writer numbers the stacks and threads of each day by itself, so that ids are dense and no
 * writers coordinate. What a commit adds is one part: a zstd frame of these tables, each as a size
 * and then varints. An entry's id is its place in its table, counted over all parts.
 */
#pragma once

#include "common/map.h"
#include "common/pair_table.h"
#include "host/clickhouse/http_client.h"
#include "host/clickhouse/packed_sums.h"

enum dictionary_table {
    DICTIONARY_TEXTS,   /* size, bytes */
    DICTIONARY_SYMBOLS, /* key, module kind, path, build id, name, frame kind, file */
    DICTIONARY_FRAMES,  /* symbol, address, depth, line */
    /*
     * Only stacks that have samples get an id. Each names a node of the call tree, by its distance
     * back from the latest, and then says how many frames follow, each of which adds a node.
     */
    DICTIONARY_STACKS,
    DICTIONARY_PROCESSES, /* PID, start, name, labels, attributes */
    DICTIONARY_THREADS,   /* TID, name */
    DICTIONARY_TABLES
};

#define NOT_LOADED UINT32_MAX

/* In each struct, the fields after the blank line are the profile's numbers, or NOT_LOADED. */

struct dictionary_symbol {
    struct content_key key;
    uint32_t module_kind, path, build_id, name, frame_kind, file;

    uint32_t module, cached; /* the latter is its number in the cache */
};

struct dictionary_frame {
    uint64_t address, depth;
    uint32_t symbol, line;
};

struct dictionary_node {
    uint32_t frame, caller;
};

struct dictionary_process {
    uint64_t start;
    uint32_t pid, name, labels, attributes;
};

struct dictionary_thread {
    uint32_t tid, name;
};

/* Nearly every step misses the CPU's cache, so this many stacks take turns, each prefetching. */
#define STACKS_AT_ONCE 16

/* A stack that is being loaded, from its outermost node that the profile lacks. */
struct stack_walk {
    struct stack_sum *sum;   /* has the profile's number for what is loaded so far */
    ARRAY(uint32_t) missing; /* nodes, the innermost first */
    uint32_t frame;          /* the profile's, of the last of those */
};

/* What the profile made of earlier dictionaries. Those of a fleet's hosts have much in common. */
struct code_cache {
    struct intern symbols;    /* by key */
    struct pair_table places; /* numbers each depth and line in a symbol, from 1 */
    struct pair_table frames; /* by address and place, each plus one */
    struct pair_table stacks; /* by frame and caller, each plus one */
    struct stack_walk walks[STACKS_AT_ONCE];
};

/* As it is read. Every id within it is in range. */
struct dictionary {
    uint32_t parts, wanted_parts;
    struct code_cache *cache; /* its set's */
    struct intern texts;
    ARRAY(struct dictionary_symbol) symbols;
    ARRAY(struct dictionary_frame) frames;
    ARRAY(uint32_t) frame_numbers;       /* apart, so that they stay in the CPU's cache */
    ARRAY(struct dictionary_node) nodes; /* begins with STACK_COMPLETE and STACK_TRUNCATED */
    ARRAY(uint32_t) node_numbers;        /* likewise; it grows to them when stacks are loaded */
    ARRAY(uint32_t) stacks;              /* their innermost nodes */
    ARRAY(struct dictionary_process) processes;
    ARRAY(struct dictionary_thread) threads;
};

/* By id. Starts as all zeros. A local one can be declared AUTO(dictionary_set). */
struct dictionary_set {
    struct map by_id;
    struct code_cache cache;
};

/* It is valid until the set is released, but has those parts only after the next fetch. */
struct dictionary *dictionary_set_want(struct dictionary_set *set, struct dictionary_ref ref);
void dictionary_set_fetch(struct dictionary_set *set, struct http_client *client);
size_t dictionary_set_memory(const struct dictionary_set *set);
void dictionary_set_release(struct dictionary_set *set);
#define dictionary_set_auto dictionary_set_release

/* Takes the next part, decompressed. After false, the dictionary is fit only to be released. */
bool dictionary_add_part(struct dictionary *dictionary, struct cursor part);

static inline const char *dictionary_text(const struct dictionary *dictionary, uint32_t id)
{
    return intern_key(&dictionary->texts, id);
}

/* A series's thread, with texts that the dictionary owns. */
struct described_thread {
    Virtprof__RowThread thread;
    const char *labels, *attributes;
};

/* If the store has lost that part, the thread has no name. */
struct described_thread dictionary_describe(const struct dictionary *dictionary,
                                            const struct packed_series *series);

/* Replaces each sum's id with the profile's number. A stack that the store has lost is cut short.
 */
void dictionary_load_stacks(struct dictionary *dictionary, struct profile *profile,
                            stack_sum_list *sums);
