/*
 * Reads recordings run by run, and keeps each run's dictionaries. Runs may take turns in a file,
 * and go on in the next. A batch that is malformed, or lacks its dictionaries, is stepped over.
 */
#pragma once

#include "common/intern.h"
#include "proto/recording.h"
#include "proto/segment.h"

struct replay_run {
    uint32_t number; /* from 0, in the order that runs are met */
    uint8_t id[RUN_ID_SIZE];
    struct segment segment;
    uint64_t last_batch; /* the highest that any message has spoken of */
    bool has_ended;
};

/* A failure of either ends the replay. */
struct replay_handler {
    /*
     * Takes every batch, also a repeat or one that is only a dictionary. `problem` is NULL if the
     * run's segment has taken it. Its `code` is ENODATA if earlier batches are missing.
     */
    bool (*take_batch)(void *context, const struct replay_run *run,
                       const Virtprof__Message *message, const struct error *problem,
                       struct error *error);
    bool (*take_end)(void *context, const struct replay_run *run, struct error *error);
    void *context;
};

/* Starts with only its handler set. A local one can be declared AUTO(replay). */
struct replay {
    struct replay_handler handler;
    ARRAY(struct replay_run) runs;

    const char *path;
    struct intern run_ids;
    size_t segment_memory;
};

/* As recording_read(). */
bool replay_file(struct replay *replay, const struct recording_source *source,
                 struct recording_damage *damage, struct error *error);
void replay_release(struct replay *replay);
#define replay_auto replay_release
