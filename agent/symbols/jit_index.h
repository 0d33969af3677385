/*
 * Which record of a JIT's file describes each address. It is kept by pages of the address space.
 * When there are too many records, the pages that no sample has hit keep only where in the file
 * theirs lie, and are filled again if one does.
 */
#pragma once

#include "agent/elf/address_range.h"
#include "common/map.h"

struct jit_entry {
    uint64_t start;
    uint32_t size, name_hash;
    uint64_t place : 62;    /* of its record; a later record has a greater one */
    uint64_t has_moved : 1; /* from where that record put it */
    uint64_t is_freed : 1;  /* other code has been written over a part of it */
    int64_t since;          /* 0, or from when it is sure to have replaced what was there before */
};

/* It starts as all zeros. */
struct jit_index {
    struct map pages;
    size_t entry_count, turned_away;
};

void jit_index_release(struct jit_index *index);
size_t jit_index_memory(const struct jit_index *index);

/*
 * `entry.since` counts only where it replaces other code. `place` is the entry's own, or that of
 * the record that moved it. Returns how many pages it touched.
 */
size_t jit_index_add(struct jit_index *index, struct jit_entry entry, uint64_t place);
/* The entry may be a freed one. It lasts until the next change. */
const struct jit_entry *jit_index_find(struct jit_index *index, uint64_t address);

/* The places of the records that the address's page lacks. It may be empty. */
struct range jit_index_missing(struct jit_index *index, uint64_t address);
/* Gives that page one of them back. It ignores an entry of another page. */
void jit_index_restore(struct jit_index *index, uint64_t address, struct jit_entry entry);
/* Says that the page has been given all from `place` on. */
void jit_index_restored_from(struct jit_index *index, uint64_t address, uint64_t place);
