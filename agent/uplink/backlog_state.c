/* Saving a backlog, and restoring it in a later agent. */
#include "agent/uplink/backlog_internal.h"

#include <string.h>

Virtprof__BacklogState *backlog_state(struct backlog *backlog)
{
    Virtprof__BacklogState *state = &backlog->state;
    size_t dropped = backlog_count_dropped(backlog);

    /* A later agent cannot ask about batches that were dropped after being sent. */
    memcpy(backlog->unsettled_losses, backlog->untold_losses, sizeof(backlog->untold_losses));
    for (size_t i = backlog_index_of(backlog, backlog->acknowledged + 1); i < dropped; i++)
        entry_count_as_lost(&backlog->entries.items[i], backlog->unsettled_losses);

    virtprof__backlog_state__init(state);
    state->run_id = backlog_run_id(backlog);
    state->first_kept = backlog_frame_after(backlog, 0).segment_start ?: backlog->last + 1;
    state->acknowledged = backlog->acknowledged;
    state->clock_offset_ns = backlog->is_of_earlier_boot ? 0 : backlog->clock_offset;
    state->untold_losses = backlog->unsettled_losses;
    state->told_losses = backlog->told_losses;
    state->n_untold_losses = state->n_told_losses = CAUSE_LIMIT;
    state->told_in = backlog->told_in;
    return state;
}

struct backlog_frame backlog_frame_after(const struct backlog *backlog, uint64_t number)
{
    size_t index = MAX(backlog_index_of(backlog, number + 1), backlog_count_dropped(backlog));

    if (index == backlog->entries.count)
        return (struct backlog_frame){0};

    const struct backlog_entry *entry = &backlog->entries.items[index];

    return (struct backlog_frame){entry->number, entry->segment_start, entry->frame,
                                  entry->frame_size};
}

struct backlog *backlog_restore(const Virtprof__BacklogState *state, bool is_of_this_boot)
{
    struct backlog *backlog = NEW(struct backlog);

    backlog->codec = codec_new();
    backlog->is_restored = true;
    memcpy(backlog->run_id, state->run_id.data, RUN_ID_SIZE);
    backlog->acknowledged = state->acknowledged;
    backlog->clock_offset = state->clock_offset_ns;
    backlog->has_own_clock = state->clock_offset_ns != 0;
    backlog->is_of_earlier_boot = !is_of_this_boot && !backlog->has_own_clock;
    backlog->told_in = state->told_in;
    for (size_t cause = 0; cause < MIN(state->n_untold_losses, CAUSE_LIMIT); cause++)
        backlog->untold_losses[cause] = state->untold_losses[cause];
    for (size_t cause = 0; cause < MIN(state->n_told_losses, CAUSE_LIMIT); cause++)
        backlog->told_losses[cause] = state->told_losses[cause];
    return backlog;
}

void backlog_restore_segment(struct backlog *backlog, const uint8_t *frames, size_t size)
{
    struct error error;

    for (size_t at = 0;;) {
        struct frame_result frame = frame_read(backlog->codec, frames + at, size - at, &error);

        if (frame.kind != FRAME_MESSAGE ||
            frame.message->body_case != VIRTPROF__MESSAGE__BODY_BATCH ||
            frame.message->batch->number <= backlog->last)
            return;

        struct backlog_entry *entry =
            backlog_add_entry(backlog, frame.message, frames + at, frame.size);

        /* Only the wall clock went on between the two boots. */
        if (backlog->is_of_earlier_boot)
            entry->monotonic_start =
                frame.message->batch->start_wall_ns - (clock_wall() - clock_monotonic());
        for (size_t cause = 0; cause < CAUSE_LIMIT && entry->number == backlog->told_in; cause++)
            entry->losses[cause] += backlog->told_losses[cause];
        at += frame.size;
    }
}
