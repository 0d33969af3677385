#include "agent/symbols/jit_index.h"

#include "common/array.h"

#include <string.h>

#define PAGE_BITS 16
#define MAX_PAGES (128 * KIB)
#define MAX_ENTRIES (256 * KIB)

struct jit_page {
    ARRAY(struct jit_entry) entries; /* in order, and apart */
    struct range places;             /* of all its records */
    uint64_t missing_end;            /* those before this are not among the entries */
    int64_t changed_at;
    bool is_used;
};

void jit_index_release(struct jit_index *index)
{
    MAP_EACH (slot, &index->pages) {
        ARRAY_RELEASE(&((struct jit_page *)slot->value)->entries);
        free(slot->value);
    }
    map_release(&index->pages);
    index->entry_count = 0;
}

/* An array has room for up to twice its items. */
size_t jit_index_memory(const struct jit_index *index)
{
    return index->pages.capacity * sizeof(struct map_entry) +
           index->pages.count * sizeof(struct jit_page) +
           2 * index->entry_count * sizeof(struct jit_entry);
}

static uint64_t end_of(const struct jit_entry *entry)
{
    return entry->start + entry->size;
}

static struct jit_entry freed_part(const struct jit_entry *entry, uint64_t start, uint64_t end)
{
    return (struct jit_entry){start, end - start, .place = entry->place, .is_freed = true};
}

/* As when a JVM writes its whole map again. */
static bool is_repeat(const struct jit_entry *old, const struct jit_entry *added)
{
    return !old->is_freed && old->start == added->start && old->size == added->size &&
           old->name_hash == added->name_hash;
}

/* What is left of the code that it replaces stays, so that the next to come there knows of it. */
static void insert(struct jit_index *index, struct jit_page *page, struct jit_entry added)
{
    size_t end = COUNT_STARTED_BY(&page->entries, end_of(&added) - 1), first = end, count = 0;
    struct jit_entry *entries = ARRAY_RESERVE(&page->entries, 2), parts[3];

    for (; first > 0 && end_of(&entries[first - 1]) > added.start; first--)
        if (entries[first - 1].place > added.place && !added.has_moved)
            return;
    if (first == end)
        added.since = 0;
    else if (is_repeat(&entries[first], &added))
        added.since = entries[first].since;

    if (first < end && entries[first].start < added.start)
        parts[count++] = freed_part(&entries[first], entries[first].start, added.start);
    parts[count++] = added;
    if (first < end && end_of(&entries[end - 1]) > end_of(&added))
        parts[count++] = freed_part(&entries[end - 1], end_of(&added), end_of(&entries[end - 1]));
    memmove(entries + first + count, entries + end, (page->entries.count - end) * sizeof(*entries));
    memcpy(entries + first, parts, count * sizeof(*entries));
    page->entries.count += count - (end - first);
    index->entry_count += count - (end - first);
}

/* The second round spares none, if those in use are too many by themselves. */
static void make_room(struct jit_index *index)
{
    while (index->entry_count > MAX_ENTRIES / 2) {
        MAP_EACH (slot, &index->pages) {
            struct jit_page *page = slot->value;

            if (!page->is_used) {
                index->entry_count -= page->entries.count;
                ARRAY_RELEASE(&page->entries);
                page->missing_end = page->places.end;
            }
            page->is_used = false;
        }
    }
}

static struct jit_page *page_for(struct jit_index *index, uint64_t number, uint64_t place)
{
    struct jit_page *page = map_get(&index->pages, number);

    if (!page && index->pages.count >= MAX_PAGES) {
        index->turned_away++;
        return NULL;
    }
    if (!page) {
        page = NEW(struct jit_page);
        page->places.start = place;
        map_put(&index->pages, number, page);
    }
    page->places = (struct range){MIN(page->places.start, place), MAX(page->places.end, place + 1)};
    return page;
}

size_t jit_index_add(struct jit_index *index, struct jit_entry entry, uint64_t place)
{
    uint64_t first = entry.start >> PAGE_BITS, last = (end_of(&entry) - 1) >> PAGE_BITS;

    if (index->entry_count >= MAX_ENTRIES)
        make_room(index);
    for (uint64_t number = first; number <= last; number++) {
        struct jit_page *page = page_for(index, number, place);

        if (!page)
            continue;
        page->changed_at = MAX(page->changed_at, entry.since);
        if (page->missing_end && !page->entries.count)
            page->missing_end = page->places.end;
        if (place >= page->missing_end)
            insert(index, page, entry);
    }
    return last - first + 1;
}

const struct jit_entry *jit_index_find(struct jit_index *index, uint64_t address)
{
    struct jit_page *page = map_get(&index->pages, address >> PAGE_BITS);
    size_t started = page ? COUNT_STARTED_BY(&page->entries, address) : 0;

    if (page)
        page->is_used = true;
    return started && address < end_of(&page->entries.items[started - 1])
               ? &page->entries.items[started - 1]
               : NULL;
}

struct range jit_index_missing(struct jit_index *index, uint64_t address)
{
    const struct jit_page *page = map_get(&index->pages, address >> PAGE_BITS);

    return page && page->missing_end ? (struct range){page->places.start, page->missing_end}
                                     : (struct range){0};
}

void jit_index_restore(struct jit_index *index, uint64_t address, struct jit_entry entry)
{
    uint64_t number = address >> PAGE_BITS;

    if (number < entry.start >> PAGE_BITS || number > (end_of(&entry) - 1) >> PAGE_BITS)
        return;

    struct jit_page *page = map_get(&index->pages, number);

    entry.since = page->changed_at;
    insert(index, page, entry);
}

void jit_index_restored_from(struct jit_index *index, uint64_t address, uint64_t place)
{
    struct jit_page *page = map_get(&index->pages, address >> PAGE_BITS);

    page->missing_end = place > page->places.start ? place : 0;
    if (index->entry_count >= MAX_ENTRIES)
        make_room(index);
}
