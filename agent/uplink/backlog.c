#include "agent/uplink/backlog_internal.h"

#include "common/file.h"
#include "common/hash.h"
#include "proto/segment.h"

#include <errno.h>
#include <string.h>

struct backlog *backlog_new(size_t size_limit, struct error *error)
{
    AUTO(backlog) struct backlog *backlog = NEW(struct backlog);

    backlog->size_limit = size_limit;
    backlog->codec = codec_new();
    if (file_read_random(backlog->run_id, RUN_ID_SIZE))
        return TAKE(backlog);
    error_system(error, errno, "cannot get random bytes for the run's id");
    return NULL;
}

void backlog_free(struct backlog *backlog)
{
    if (!backlog)
        return;
    ARRAY_EACH (entry, &backlog->entries)
        free(entry->frame);
    ARRAY_RELEASE(&backlog->entries);
    codec_free(backlog->codec);
    free(backlog);
}

size_t backlog_index_of(const struct backlog *backlog, uint64_t number)
{
    size_t low = 0, high = backlog->entries.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (backlog->entries.items[middle].number < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void release_frame(struct backlog *backlog, struct backlog_entry *entry)
{
    if (entry->frame)
        backlog->size -= sizeof(*entry) + entry->frame_size;
    free(TAKE(entry->frame));
}

void entry_count_as_lost(const struct backlog_entry *entry, uint64_t losses[CAUSE_LIMIT])
{
    for (size_t cause = 0; cause < CAUSE_LIMIT; cause++)
        losses[cause] += entry->losses[cause];
    losses[VIRTPROF__CAUSE__CAUSE_BACKLOG_FULL] += entry->samples;
}

/* Removes entries, of which those that are not acknowledged count as lost. */
static void remove_entries(struct backlog *backlog, size_t from, size_t to)
{
    struct backlog_entry *entries = backlog->entries.items;

    if (from >= to)
        return;
    for (struct backlog_entry *entry = entries + from; entry < entries + to; entry++) {
        release_frame(backlog, entry);
        if (entry->number <= backlog->acknowledged)
            continue;
        entry_count_as_lost(entry, backlog->untold_losses);
        backlog->waiting -= entry->samples;
        backlog->dropped += entry->samples;
    }
    memmove(entries + from, entries + to, (backlog->entries.count - to) * sizeof(*entries));
    backlog->entries.count -= to - from;
}

size_t backlog_count_dropped(const struct backlog *backlog)
{
    size_t count = 0;

    while (count < backlog->entries.count && !backlog->entries.items[count].frame)
        count++;
    return count;
}

/* The last segment stays even when it is acknowledged, for batches that are yet to be made. */
static void forget_delivered_segments(struct backlog *backlog)
{
    if (!backlog->entries.count)
        return;

    size_t needed =
        MIN(backlog_index_of(backlog, backlog->acknowledged + 1), backlog->entries.count - 1);
    const struct backlog_entry *entry = &backlog->entries.items[needed];

    remove_entries(backlog, 0,
                   entry->frame ? backlog_index_of(backlog, entry->segment_start) : needed);
}

static bool drop_oldest_segment(struct backlog *backlog)
{
    struct backlog_entry *entries = backlog->entries.items;
    size_t from = backlog_count_dropped(backlog), to = from;

    while (to < backlog->entries.count && entries[to].segment_start == entries[from].segment_start)
        to++;
    if (from == to || (to == backlog->entries.count && !backlog->is_restored))
        return false;
    while (from < to && entries[from].number <= backlog->sent)
        release_frame(backlog, &entries[from++]);
    remove_entries(backlog, from, to);
    return true;
}

void backlog_shrink(struct backlog *backlog, size_t size_limit)
{
    if (backlog->is_restored)
        backlog->sent = 0; /* as the next agent would find it */
    while (backlog->size > size_limit && drop_oldest_segment(backlog))
        continue;
}

/*
 * A paused or restored VM's monotonic clock stands still, which moves the offset. So a batch takes
 * its host time from a reading made after it began, less the pauses between the two. The hardware
 * clock may only have been set, so those count as far as this reading has `moved` the offset.
 */
static void settle_host_times(struct backlog *backlog, int64_t moved)
{
    for (size_t i = backlog_index_of(backlog, backlog->clock_owed); i < backlog->entries.count;
         i++) {
        struct backlog_entry *entry = &backlog->entries.items[i];

        if (!backlog->clock_read_at || entry->monotonic_start > backlog->clock_read_at)
            return;
        entry->host_start =
            entry->monotonic_start + backlog->clock_offset - MIN(entry->paused_for, MAX(moved, 0));
        backlog->clock_owed = entry->number + 1;
    }
}

void backlog_note_offsets(struct backlog *backlog, struct clock_offsets now)
{
    int64_t pause = clock_offsets_pause(backlog->offsets, now);

    clock_offsets_update(&backlog->offsets, now);
    for (size_t i = backlog_index_of(backlog, backlog->clock_owed);
         pause >= SHORTEST_PAUSE && i < backlog->entries.count; i++)
        backlog->entries.items[i].paused_for += pause;
}

void backlog_set_clock(struct backlog *backlog, int64_t host_time, int64_t monotonic)
{
    int64_t before = backlog->clock_offset;
    bool is_first = !backlog->clock_read_at;

    if (!backlog->has_own_clock)
        backlog->clock_offset = host_time - monotonic;
    backlog->clock_read_at = monotonic;
    backlog->host_time = host_time;
    settle_host_times(backlog, is_first ? 0 : backlog->clock_offset - before);
}

struct backlog_entry *backlog_add_entry(struct backlog *backlog, const Virtprof__Message *message,
                                        const uint8_t *frame, size_t frame_size)
{
    const Virtprof__Batch *batch = message->batch;
    struct backlog_entry entry = {
        .number = batch->number,
        .segment_start = batch->segment_start,
        .fingerprint = message->fingerprint,
        .samples = batch_sample_count(batch),
        .monotonic_start = batch->start_monotonic_ns,
        .frame = duplicate(frame, frame_size),
        .frame_size = frame_size,
    };

    for (size_t i = 0; i < batch->n_losses; i++) {
        size_t cause = batch->losses[i]->cause;

        entry.losses[cause < CAUSE_LIMIT ? cause : VIRTPROF__CAUSE__CAUSE_OTHER] +=
            batch->losses[i]->count;
    }
    ARRAY_PUSH(&backlog->entries, entry);
    backlog->began = backlog->began ?: batch->start_wall_ns;
    backlog->last = entry.number;
    backlog->size += sizeof(entry) + entry.frame_size;
    backlog->waiting += entry.number > backlog->acknowledged ? entry.samples : 0;
    return &backlog->entries.items[backlog->entries.count - 1];
}

static uint64_t fingerprint_of(const Virtprof__Batch *batch)
{
    AUTO_FREE uint8_t *packed = allocate(virtprof__batch__get_packed_size(batch), 1);

    return hash_bytes(packed, virtprof__batch__pack(batch, packed));
}

bool backlog_add(struct backlog *backlog, Virtprof__Batch *batch, struct error *error)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;
    AUTO(buffer) struct buffer frame = {0};

    message.run_id = backlog_run_id(backlog);
    message.fingerprint = fingerprint_of(batch);
    message.body_case = VIRTPROF__MESSAGE__BODY_BATCH;
    message.batch = batch;
    if (!frame_write(backlog->codec, &message, &frame, error))
        return false;
    backlog_add_entry(backlog, &message, frame.bytes, frame.size);
    settle_host_times(backlog, 0);
    forget_delivered_segments(backlog);
    backlog_shrink(backlog, backlog->size_limit);
    return true;
}

static void mark_delivered(struct backlog *backlog, uint64_t through_batch)
{
    if (through_batch <= backlog->acknowledged)
        return;
    for (size_t i = backlog_index_of(backlog, backlog->acknowledged + 1);
         i < backlog->entries.count && backlog->entries.items[i].number <= through_batch; i++) {
        backlog->waiting -= backlog->entries.items[i].samples;
        backlog->delivered += backlog->entries.items[i].samples;
    }
    backlog->acknowledged = through_batch;
    forget_delivered_segments(backlog);
}

void backlog_acknowledge(struct backlog *backlog, uint64_t through_batch)
{
    mark_delivered(backlog, MIN(through_batch, backlog->sent));
}

/* The last batch up to which the collector's history of the run is this agent's. */
static uint64_t last_shared_batch(const struct backlog *backlog, const Virtprof__Greeting *greeting)
{
    uint64_t shared = backlog->acknowledged;

    for (size_t i = 0; i < MIN(greeting->n_stored_batches, greeting->n_stored_fingerprints); i++) {
        size_t index = backlog_index_of(backlog, greeting->stored_batches[i]);

        if (index == backlog->entries.count)
            break;

        const struct backlog_entry *entry = &backlog->entries.items[index];

        if (entry->number != greeting->stored_batches[i])
            continue;
        if (entry->fingerprint != greeting->stored_fingerprints[i])
            break;
        shared = MAX(shared, entry->number);
    }
    return shared;
}

/* Clones can have the same random numbers to come, but were not greeted in the same nanosecond. */
static void begin_new_run(struct backlog *backlog)
{
    uint64_t id[RUN_ID_SIZE / sizeof(uint64_t)];

    memcpy(id, backlog->run_id, sizeof(id));
    file_read_random(id, sizeof(id));
    id[0] ^= hash_number(backlog->clock_offset);
    memcpy(backlog->run_id, id, sizeof(id));
}

static bool starts_too_long_ago(const struct backlog *backlog)
{
    if (!backlog->is_restored || !backlog->entries.count)
        return false;
    return backlog->entries.items[0].monotonic_start + backlog->clock_offset <
           backlog->host_time - BACKLOG_AGE_LIMIT;
}

bool backlog_resume(struct backlog *backlog, const Virtprof__Greeting *greeting)
{
    mark_delivered(backlog, last_shared_batch(backlog, greeting));
    remove_entries(backlog, 0, backlog_count_dropped(backlog));
    backlog->sent = 0;
    while (starts_too_long_ago(backlog) && drop_oldest_segment(backlog))
        continue;
    if (greeting->highest_batch <= backlog->acknowledged ||
        (backlog->is_restored && !backlog_has_waiting(backlog)))
        return false;
    begin_new_run(backlog);
    return true;
}

static bool has_untold_losses(const struct backlog *backlog)
{
    TABLE_EACH (count, backlog->untold_losses)
        if (*count)
            return true;
    return false;
}

static void tell_losses(struct backlog *backlog, struct backlog_entry *entry,
                        Virtprof__Batch *batch)
{
    if (has_untold_losses(backlog) && backlog->told_in != entry->number) {
        memset(backlog->told_losses, 0, sizeof(backlog->told_losses));
        backlog->told_in = entry->number;
    }
    batch->losses = backlog->loss_list;
    batch->n_losses = 0;
    for (size_t cause = 0; cause < CAUSE_LIMIT; cause++) {
        Virtprof__Loss *loss = &backlog->losses[cause];

        entry->losses[cause] += backlog->untold_losses[cause];
        backlog->told_losses[cause] += backlog->untold_losses[cause];
        backlog->untold_losses[cause] = 0;
        virtprof__loss__init(loss);
        loss->cause = cause;
        loss->count = entry->losses[cause];
        if (loss->count)
            batch->losses[batch->n_losses++] = loss;
    }
}

Virtprof__Message *backlog_next(struct backlog *backlog)
{
    struct error error;

    if (backlog_is_all_sent(backlog))
        return NULL;

    struct backlog_entry *entry =
        &backlog->entries.items[backlog_index_of(backlog, backlog->sent + 1)];
    Virtprof__Message *message =
        must_have(frame_read(backlog->codec, entry->frame, entry->frame_size, &error).message);
    Virtprof__Batch *batch = message->batch;

    backlog->sent = entry->number;
    message->run_id = backlog_run_id(backlog);
    message->fingerprint = entry->fingerprint;
    message->host_start_ns = entry->host_start;
    if (!entry->host_start && backlog->clock_read_at)
        message->host_start_ns = entry->monotonic_start + backlog->clock_offset;

    message->dictionary_only = entry->number <= backlog->acknowledged;
    if (message->dictionary_only)
        batch->n_tracks = batch->n_losses = batch->n_notes = batch->duration_ns = 0;
    else
        tell_losses(backlog, entry, batch);
    return message;
}

size_t backlog_in_flight(const struct backlog *backlog)
{
    return backlog_index_of(backlog, MAX(backlog->sent, backlog->acknowledged) + 1) -
           backlog_index_of(backlog, backlog->acknowledged + 1);
}

bool backlog_is_all_sent(const struct backlog *backlog)
{
    return backlog_index_of(backlog, backlog->sent + 1) == backlog->entries.count;
}

ProtobufCBinaryData backlog_run_id(struct backlog *backlog)
{
    return (ProtobufCBinaryData){RUN_ID_SIZE, backlog->run_id};
}

struct backlog_totals backlog_totals(const struct backlog *backlog)
{
    return (struct backlog_totals){
        backlog->acknowledged + 1, backlog->last, backlog->waiting, backlog->delivered,
        backlog->dropped,          backlog->size, backlog->began};
}

bool backlog_has_waiting(const struct backlog *backlog)
{
    return backlog_index_of(backlog, backlog->acknowledged + 1) < backlog->entries.count;
}

bool backlog_is_settled(const struct backlog *backlog)
{
    return !backlog_has_waiting(backlog) && !has_untold_losses(backlog);
}

void backlog_take_losses(struct backlog *backlog, struct backlog *from)
{
    for (size_t cause = 0; cause < CAUSE_LIMIT; cause++) {
        backlog->untold_losses[cause] += from->untold_losses[cause];
        from->untold_losses[cause] = 0;
    }
    backlog->dropped += from->dropped;
}
