/* What backlog.c and backlog_state.c share. */
#pragma once

#include "agent/uplink/backlog.h"
#include "common/array.h"

#define CAUSE_LIMIT 8

struct backlog_entry {
    uint64_t number, segment_start, fingerprint, samples;
    uint64_t losses[CAUSE_LIMIT];
    int64_t monotonic_start;
    int64_t host_start; /* 0 until it is settled */
    int64_t paused_for; /* since it began, by the hardware clock */
    /* NULL if it was dropped after being sent. Only the collector knows whether that is a loss. */
    uint8_t *frame;
    size_t frame_size;
};

struct backlog {
    uint8_t run_id[RUN_ID_SIZE];
    struct codec *codec;
    ARRAY(struct backlog_entry) entries; /* in order of number */
    size_t size, size_limit;

    uint64_t last, acknowledged;
    uint64_t sent;                    /* the last batch given out since backlog_resume() */
    uint64_t clock_owed;              /* the first batch that may lack its host time */
    int64_t clock_offset;             /* from the monotonic clock to the collector's */
    int64_t clock_read_at, host_time; /* of the last reading */

    struct clock_offsets offsets; /* as last seen */

    uint64_t untold_losses[CAUSE_LIMIT];        /* go with the next batch that is sent */
    uint64_t told_losses[CAUSE_LIMIT], told_in; /* the last that did, and with which batch */
    uint64_t waiting, delivered, dropped;
    int64_t began;

    bool is_restored;
    bool has_own_clock; /* restored with an offset, which holds even if the VM has paused since */
    bool is_of_earlier_boot;

    /* What backlog_state() points to. */
    Virtprof__BacklogState state;
    uint64_t unsettled_losses[CAUSE_LIMIT];

    /* What backlog_next()'s message points to. */
    Virtprof__Loss losses[CAUSE_LIMIT], *loss_list[CAUSE_LIMIT];
};

/* The index of the first entry whose number is at least `number`. */
size_t backlog_index_of(const struct backlog *backlog, uint64_t number);
/* Dropped entries are always at the front. */
size_t backlog_count_dropped(const struct backlog *backlog);
/* Copies the frame, which holds `message`. */
struct backlog_entry *backlog_add_entry(struct backlog *backlog, const Virtprof__Message *message,
                                        const uint8_t *frame, size_t frame_size);
void entry_count_as_lost(const struct backlog_entry *entry, uint64_t losses[CAUSE_LIMIT]);
