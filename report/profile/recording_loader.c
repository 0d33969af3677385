#include "report/profile/recording_loader.h"

#include "common/intern.h"
#include "common/text.h"
#include "proto/recording_origin.h"
#include "proto/replay.h"
#include "report/profile/batch_loader.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>

#define BATCH_LIMIT 20000000
#define WARNING_LIMIT 100
#define NO_GUEST UINT32_MAX

struct loaded_run {
    const char *path; /* where it was last seen */
    uint32_t guest;
    struct batch_loader loader;
    uint64_t batches_read;
    uint64_t unreadable_samples; /* in batches that are there, without their dictionaries */
};

/* Clones of a guest go on with the same run and numbers, and only the fingerprints differ. */
struct batch_key {
    uint64_t run, number, fingerprint;
};

struct batch_state {
    uint64_t unreadable_samples;
    bool is_read;
};

struct reader {
    struct profile *profile;
    const char *path;
    struct replay replay;
    ARRAY(struct loaded_run) runs; /* as the replay numbers them */
    struct intern batch_keys;
    ARRAY(struct batch_state) batches;
    uint64_t warnings;
};

static void reader_auto(struct reader *reader)
{
    ARRAY_EACH (run, &reader->runs)
        batch_loader_release(&run->loader);
    replay_release(&reader->replay);
    intern_release(&reader->batch_keys);
    ARRAY_RELEASE(&reader->runs);
    ARRAY_RELEASE(&reader->batches);
}

PRINTF_LIKE(2, 3) static void warn(struct reader *reader, const char *format, ...)
{
    char text[STRING_SIZE_LIMIT];
    va_list arguments;

    if (++reader->warnings > WARNING_LIMIT) {
        reader->profile->notes_turned_away++;
        return;
    }
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    profile_add_note(reader->profile, "", 0, text);
}

static struct loaded_run *run_of(struct reader *reader, const struct replay_run *replayed)
{
    if (replayed->number == reader->runs.count)
        ARRAY_PUSH(&reader->runs, (struct loaded_run){.guest = NO_GUEST});
    reader->runs.items[replayed->number].path = reader->path;
    return &reader->runs.items[replayed->number];
}

static struct batch_state *state_of(struct reader *reader, const struct loaded_run *run,
                                    const Virtprof__Message *message)
{
    struct batch_key key = {run - reader->runs.items, message->batch->number, message->fingerprint};
    bool is_new;
    uint32_t number = intern_add(&reader->batch_keys, &key, sizeof(key), &is_new);

    if (is_new)
        ARRAY_PUSH(&reader->batches, (struct batch_state){0});
    return &reader->batches.items[number];
}

static int64_t start_of(const Virtprof__Message *message)
{
    bool has_host_time = message->host_start_ns > 0 && message->host_start_ns <= INT64_MAX / 2;

    return has_host_time ? message->host_start_ns : message->batch->start_wall_ns;
}

static bool check_size(const struct reader *reader, struct error *error)
{
    if (reader->batches.count <= BATCH_LIMIT)
        return profile_check_size(reader->profile, error);
    error_set(error, "cannot read %s: that makes over %d batches", reader->path, BATCH_LIMIT);
    return error_remedy(error, "report on fewer recordings, or import them into a store");
}

/* Sums cannot be cut, and all of them would pass for those of the range. */
static bool check_range(const struct reader *reader, const Virtprof__Message *message,
                        struct error *error)
{
    const struct profile_filter *filter = reader->profile->filter;
    int64_t start = start_of(message), end = start + (int64_t)message->batch->duration_ns;
    bool is_cut = filter_takes_span(filter, start, end) &&
                  (filter->since > start || (filter->until && filter->until < end));

    if (!message->batch->sampling->is_untimed || !(is_cut || filter_is_relative(filter)))
        return true;
    error_usage(error,
                "cannot take a range of time from %s: its samples have no times of their own",
                reader->path);
    return error_remedy(error, "leave out --since and --until");
}

static bool take_batch(void *context, const struct replay_run *replayed,
                       const Virtprof__Message *message, const struct error *problem,
                       struct error *error)
{
    struct reader *reader = context;
    const Virtprof__Batch *batch = message->batch;
    struct loaded_run *run = run_of(reader, replayed);
    struct batch_state *state = state_of(reader, run, message);

    if (!problem && !check_range(reader, message, error))
        return false;
    /* Such a run is known by its samples alone, so this may be no copy. */
    if (!problem && batch->sampling->is_imported && batch->number == 1 && run->batches_read)
        warn(reader, "%s has the same samples as an earlier file, so they count once",
             reader->path);
    if (problem && problem->code != ENODATA)
        warn(reader, "%s: %s", reader->path, problem->message);
    if (!problem && batch->number == batch->segment_start) {
        batch_loader_release(&run->loader);
        run->guest =
            batch_loader_add_machine(reader->profile, replayed->segment.machine, NULL, NULL);
    }
    if (state->is_read || message->dictionary_only)
        return check_size(reader, error);

    run->unreadable_samples -= state->unreadable_samples;
    *state = (struct batch_state){.is_read = !problem};
    if (!problem) {
        run->batches_read++;
        batch_loader_add_batch(&run->loader, reader->profile, &replayed->segment, batch,
                               batch_header_of(replayed->id, run->guest, start_of(message)));
    } else if (filter_takes_time(reader->profile->filter, start_of(message))) {
        state->unreadable_samples = batch_sample_count(batch);
        run->unreadable_samples += state->unreadable_samples;
    }
    return check_size(reader, error);
}

static bool take_end(void *context, const struct replay_run *replayed, UNUSED struct error *error)
{
    batch_loader_release(&run_of(context, replayed)->loader);
    return true;
}

static bool read_file(struct reader *reader, const struct recording_source *source,
                      struct error *error)
{
    struct recording_damage damage;

    reader->path = recording_source_name(source);
    if (!replay_file(&reader->replay, source, &damage, error))
        return false;
    if (damage.noise_bytes)
        warn(reader, "%s is damaged: %" PRIu64 " bytes could not be read", reader->path,
             damage.noise_bytes);
    if (damage.is_truncated)
        warn(reader, "%s is cut short; its whole batches were read", reader->path);
    return true;
}

static void judge_run(struct reader *reader, const struct replay_run *replayed)
{
    const struct loaded_run *run = &reader->runs.items[replayed->number];
    const struct profile_guest *guest =
        run->guest == NO_GUEST ? NULL : &reader->profile->guests.items[run->guest];
    AUTO_FREE char *name = guest ? text_format("the run on %s", guest->name) : text_copy("a run");

    if (guest && guest->rejection)
        return;
    profile_add_loss(reader->profile, LOSS_OTHER, run->unreadable_samples);
    reader->profile->may_lack_samples |=
        run->batches_read < replayed->last_batch || !replayed->has_ended;
    if (run->batches_read < replayed->last_batch)
        warn(reader, "%s: %s is missing %" PRIu64 " of its %" PRIu64 " batches", run->path, name,
             replayed->last_batch - run->batches_read, replayed->last_batch);
    if (!replayed->has_ended)
        warn(reader, "%s: %s has no end mark: it was cut short, or is still being written",
             run->path, name);
}

static void name_source(struct profile *profile, const struct recording_source *sources,
                        size_t count)
{
    const char *first = text_basename(recording_source_name(sources));
    AUTO_FREE char *several = text_format("%s and %zu more", first, count - 1);

    profile->source_name = profile_text(profile, count > 1 ? several : first);
}

bool profile_read_recordings(struct profile *profile, const struct recording_source *sources,
                             size_t count, struct error *error)
{
    AUTO(reader) struct reader reader = {.profile = profile};

    reader.replay.handler = (struct replay_handler){take_batch, take_end, &reader};
    if (count)
        name_source(profile, sources, count);
    profile->was_recorded_here = true;
    for (size_t i = 0; i < count; i++) {
        if (!read_file(&reader, &sources[i], error))
            return false;
        profile->was_recorded_here &= !sources[i].is_held && recording_is_local(sources[i].path);
    }
    ARRAY_EACH (run, &reader.replay.runs)
        if (run->number < reader.runs.count)
            judge_run(&reader, run);
    if (!reader.runs.count && !reader.warnings)
        warn(&reader, "%s is cut short before its first batch", reader.path);
    return true;
}
