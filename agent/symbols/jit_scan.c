#include "agent/symbols/jit_scan.h"

#include "common/clock.h"
#include "common/hash.h"
#include "common/log.h"

#define PAGE_COST 16 /* of the allowance, for each page that a function lies in */
#define MAX_CODE_SIZE (1024 * MIB)

uint32_t jit_scan_hash_name(struct cursor name)
{
    return name.size ? hash_bytes(name.bytes, name.size) : 0;
}

/* The next one that starts before `end`, as an entry of the index. */
static bool next_entry(struct jit_file *file, uint64_t end, struct jit_record *record,
                       struct jit_entry *entry)
{
    for (bool is_sound = false; !is_sound;) {
        uint64_t at = file->reader.at;
        bool is_read = at < end && file->format->next(&file->reader, record);

        file->allowance -= (int64_t)(file->reader.at - at);
        if (!is_read || (file->reader.base + record->offset) >> JIT_PLACE_BITS)
            return false;
        is_sound = record->size - 1 < MAX_CODE_SIZE && record->start <= INT64_MAX;
    }
    /* A time that is on another clock says no more than the file's own does. */
    if (record->time < file->born_at || record->time > file->reader.written_at + SECOND)
        record->time = 0;
    *entry = (struct jit_entry){
        .start = record->start,
        .size = record->size,
        .name_hash = jit_scan_hash_name(record->name),
        .place = file->reader.base + record->offset,
        .is_freed = record->name.size == 0,
        .since = record->time ?: file->reader.written_at,
    };
    return true;
}

static void add(struct jit_file *file, const struct jit_record *record, struct jit_entry entry)
{
    const struct jit_entry *old =
        record->moved_from ? jit_index_find(&file->index, record->moved_from) : NULL;
    uint64_t place = entry.place;
    bool had_room = !file->index.turned_away;

    if (old && old->start == record->moved_from)
        entry = (struct jit_entry){entry.start,       entry.size,    old->name_hash, old->place,
                                   .has_moved = true, old->is_freed, entry.since};
    file->is_pythons |= record->name.size > 4 && memcmp(record->name.bytes, "py::", 4) == 0;
    file->allowance -= PAGE_COST * (int64_t)jit_index_add(&file->index, entry, place);
    file->record_count++;
    if (had_room && file->index.turned_away)
        log_warning("the code in %s is too scattered: some of it gets no names", file->path);
}

/* Moves to the first record of as much of the end of `offsets` as may be read now. */
static uint64_t seek_tail(struct jit_file *file, struct range offsets)
{
    file->reader.at = offsets.start;
    if (!file->format->resync)
        return offsets.start;

    uint64_t start = offsets.end - MIN(offsets.end - offsets.start, READ_ALLOWANCE / 2);

    file->reader.at = start;
    file->reader.end = MIN(offsets.end + JIT_NAME_LIMIT, file->reader.size);
    file->format->resync(&file->reader);
    file->allowance -= (int64_t)(MAX(file->reader.at, start) - start);
    return start;
}

void jit_scan_newer(struct jit_file *file, int64_t time)
{
    struct jit_record record;
    struct jit_entry entry;
    uint64_t start = seek_tail(file, (struct range){file->read_end, file->reader.size});

    if (start > file->read_end) { /* what is skipped may have replaced anything */
        jit_index_release(&file->index);
        file->read_start = start;
    }
    file->good_until = file->checked_at;
    file->ends_in_record = true;
    while (file->allowance > 0 && next_entry(file, file->reader.size, &record, &entry)) {
        if (record.time > time) {
            file->reader.at = record.offset;
            file->ends_in_record = false;
            file->good_until = MIN(file->good_until, record.time - 1);
            break;
        }
        add(file, &record, entry);
    }
    file->read_end = MIN(file->reader.at, file->reader.size);
    file->ends_in_record &= file->read_end < file->reader.size;
    file->is_behind = file->allowance <= 0 && file->read_end < file->reader.size;
}

void jit_scan_older(struct jit_file *file)
{
    struct jit_record record;
    struct jit_entry entry;
    uint64_t end = file->read_start;

    file->read_start = seek_tail(file, (struct range){0, end});
    while (file->allowance > -READ_ALLOWANCE && next_entry(file, end, &record, &entry))
        add(file, &record, entry);
}

/* What lay in the file before it was rewritten is lost. */
void jit_scan_again(struct jit_file *file, uint64_t address, struct range places)
{
    struct range offsets = {MAX(places.start, file->reader.base) - file->reader.base,
                            MAX(places.end, file->reader.base) - file->reader.base};
    struct jit_record record;
    struct jit_entry entry;
    uint64_t start = seek_tail(file, offsets);

    while (next_entry(file, offsets.end, &record, &entry))
        jit_index_restore(&file->index, address, entry);
    jit_index_restored_from(&file->index, address,
                            start > offsets.start ? file->reader.base + start : 0);
}
