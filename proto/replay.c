#include "proto/replay.h"

#include <string.h>

#define RUN_LIMIT 100000
#define OPEN_SEGMENTS_LIMIT (1024 * MIB)

void replay_release(struct replay *replay)
{
    ARRAY_EACH (run, &replay->runs)
        segment_release(&run->segment);
    ARRAY_RELEASE(&replay->runs);
    intern_release(&replay->run_ids);
}

static struct replay_run *run_of(struct replay *replay, const Virtprof__Message *message)
{
    bool is_new;
    uint32_t number = intern_add(&replay->run_ids, message->run_id.data, RUN_ID_SIZE, &is_new);

    if (is_new) {
        ARRAY_PUSH(&replay->runs, (struct replay_run){.number = number});
        memcpy(replay->runs.items[number].id, message->run_id.data, RUN_ID_SIZE);
    }
    return &replay->runs.items[number];
}

static bool take_batch(const struct replay_handler *handler, struct replay_run *run,
                       const Virtprof__Message *message, struct error *error)
{
    struct error problem;
    bool is_taken = segment_take(&run->segment, message->batch, &problem);

    run->last_batch = MAX(run->last_batch, message->batch->number);
    return handler->take_batch(handler->context, run, message, is_taken ? NULL : &problem, error);
}

static bool take_end(const struct replay_handler *handler, struct replay_run *run,
                     const Virtprof__End *end, struct error *error)
{
    run->has_ended = true;
    run->last_batch = MAX(run->last_batch, end->last_batch);
    segment_release(&run->segment);
    return handler->take_end(handler->context, run, error);
}

static bool check_size(const struct replay *replay, struct error *error)
{
    if (replay->runs.count <= RUN_LIMIT && replay->segment_memory <= OPEN_SEGMENTS_LIMIT)
        return true;
    error_set(error, "cannot read %s: that makes over %d runs, or %zu MiB of names", replay->path,
              RUN_LIMIT, OPEN_SEGMENTS_LIMIT / MIB);
    return error_remedy(error, "import the recordings into a store, a few at a time");
}

static bool take_message(void *context, Virtprof__Message *message, struct error *error)
{
    struct replay *replay = context;
    bool is_batch = message->body_case == VIRTPROF__MESSAGE__BODY_BATCH;

    if (!is_batch && message->body_case != VIRTPROF__MESSAGE__BODY_END)
        return true;

    struct replay_run *run = run_of(replay, message);

    replay->segment_memory -= segment_memory(&run->segment);

    bool is_taken = is_batch ? take_batch(&replay->handler, run, message, error)
                             : take_end(&replay->handler, run, message->end, error);

    replay->segment_memory += segment_memory(&run->segment);
    return is_taken && check_size(replay, error);
}

bool replay_file(struct replay *replay, const struct recording_source *source,
                 struct recording_damage *damage, struct error *error)
{
    replay->path = recording_source_name(source);
    return recording_read(source, take_message, replay, damage, error);
}
