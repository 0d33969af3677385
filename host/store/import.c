#include "host/store/import.h"

#include "common/log.h"
#include "common/progress.h"
#include "common/text.h"
#include "proto/replay.h"
#include "report/import/convert.h"
#include "report/profile/timestamp.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

/* Rows are committed once they hold this much, so that a collector never waits long. */
#define GROUP_MEMORY (8 * MIB)

struct known_run {
    bool is_started;
    uint32_t guest; /* in the result's `guests` */
    int64_t clock_offset;
    uint64_t highest_batch; /* that the store has had */
};

struct import {
    struct import_target *target;
    const char *path;
    struct import_result *result;

    struct replay replay;
    ARRAY(struct known_run) runs; /* as the replay numbers them */

    ARRAY(struct row *) rows;
    size_t rows_memory;
    uint64_t rows_copied; /* from a store */
    struct progress_line progress;
};

static void import_auto(struct import *import)
{
    replay_release(&import->replay);
    ARRAY_RELEASE(&import->runs);
    ARRAY_RELEASE(&import->rows);
    progress_end(&import->progress);
}

void import_result_release(struct import_result *result)
{
    intern_release(&result->guests);
    intern_release(&result->other_guests);
}

/* Leaves no rows, even if it fails. */
static bool commit_rows(struct import *import, struct error *error)
{
    bool done = !import->rows.count ||
                store_append(import->target->store, import->rows.items, import->rows.count, error);

    ARRAY_EACH (row, &import->rows) {
        if (done) {
            import->result->batches[(*row)->outcome] += row_batch_count(*row);
            if ((*row)->outcome == ROW_STORED)
                import->result->samples_stored += (*row)->sample_count;
        }
        row_free(*row);
    }
    import->rows.count = import->rows_memory = 0;
    import->target->is_unusable |= !done;
    return done;
}

/* `known` are the guests that have the run. NULL if that leaves it in doubt. */
static const char *choose_guest(const char *given, const char *hostname, const struct intern *known)
{
    if (given)
        return given;
    if (!known->count || intern_find(known, hostname, strlen(hostname)) != INTERN_NONE)
        return hostname;
    return known->count == 1 ? intern_key(known, 0) : NULL;
}

static bool open_store(struct import_target *target, struct error *error)
{
    if (target->store)
        return true;
    target->store = store_open(target->location, STORE_WRITE, error);
    target->is_unusable =
        !target->store || !store_find_expiry(target->store, &target->expiry, error);
    if (target->is_unusable)
        return false;
    store_set_min_free(target->store, target->min_free);
    return true;
}

static bool start_run(struct import *import, const struct replay_run *replayed, struct error *error)
{
    AUTO(intern) struct intern known = {0};
    const char *hostname = replayed->segment.machine->hostname;
    struct store_run run = {0};

    if (!open_store(import->target, error) ||
        !store_find_guests(import->target->store, replayed->id, &known, error))
        return false;

    const char *guest =
        choose_guest(import->target->guest, *hostname ? hostname : "unknown", &known);

    if (!guest) {
        error_set(error, "cannot import %s: both %s and %s have its run in the store", import->path,
                  (const char *)intern_key(&known, 0), (const char *)intern_key(&known, 1));
        return error_remedy(error, "say whose it is with --guest");
    }
    for (uint32_t i = 0; i < known.count; i++)
        if (!text_equal(intern_key(&known, i), guest))
            intern_add_text(&import->result->other_guests, intern_key(&known, i));

    /* No batch has the number 0, so there are no receipts to release. */
    if (!store_find_run(import->target->store, guest, replayed->id, 0, 0, &run, error))
        return false;
    import->runs.items[replayed->number] = (struct known_run){
        true, intern_add_text(&import->result->guests, guest), run.clock_offset, run.highest_batch};
    return true;
}

static bool has_expired(const struct import *import, const struct row *row)
{
    return row->start + row->duration < import->target->expiry;
}

static bool take_row(void *context, struct row *row, struct error *error)
{
    struct import *import = context;

    intern_add_text(&import->result->guests, row->guest);
    if (has_expired(import, row)) {
        import->result->batches_expired += row_batch_count(row);
        row_free(row);
        return true;
    }
    /* Before the row is added, so that an End that follows it finds it. */
    if (import->rows_memory >= GROUP_MEMORY && !commit_rows(import, error)) {
        row_free(row);
        return false;
    }
    ARRAY_PUSH(&import->rows, row);
    import->rows_memory += row_memory(row);
    return true;
}

static bool add_row(struct import *import, const struct replay_run *replayed,
                    const Virtprof__Message *message, struct error *error)
{
    while (import->runs.count <= replayed->number)
        ARRAY_PUSH(&import->runs, (struct known_run){0});

    const struct known_run *run = &import->runs.items[replayed->number];

    if (!run->is_started && !start_run(import, replayed, error))
        return false;

    struct row_origin origin = {
        .guest = intern_key(&import->result->guests, run->guest),
        .run_id = replayed->id,
        .host_time = message->host_start_ns ?: message->batch->start_wall_ns + run->clock_offset,
        .fingerprint = message->fingerprint,
        .host = import->target->host,
    };
    struct row *row = row_new(&replayed->segment, message->batch, &origin, error);

    if (!row)
        return error_prefix(error, "cannot import %s", import->path);
    if (!has_expired(import, row) || row->number > run->highest_batch)
        return take_row(import, row, error);
    import->result->batches[ROW_PRUNED]++;
    row_free(row);
    return true;
}

static bool take_batch(void *context, const struct replay_run *run,
                       const Virtprof__Message *message, const struct error *problem,
                       struct error *error)
{
    struct import *import = context;

    if (message->dictionary_only)
        return true;
    import->result->batches_unreadable += problem != NULL;
    return problem || add_row(import, run, message, error);
}

/* A store keeps no End, and agents of 0.1.0 do not mark their last batch. */
static bool take_end(void *context, const struct replay_run *run, UNUSED struct error *error)
{
    struct import *import = context;

    ARRAY_EACH (row, &import->rows)
        if ((*row)->number == run->last_batch && !memcmp((*row)->run_id, run->id, RUN_ID_SIZE))
            row_mark_last(*row);
    return true;
}

static bool copy_row(void *context, struct row *row, struct error *error)
{
    struct import *import = context;

    import->rows_copied += row_batch_count(row);
    if (progress_is_due(&import->progress))
        log_status("copying the store: %" PRIu64 " batches", import->rows_copied);
    return take_row(import, row, error);
}

static bool read_store(struct import *import, struct error *error)
{
    if (import->target->guest || import->target->host) {
        error_usage(error, "cannot rename what is in the store %s", import->path);
        return error_remedy(error, "leave out --guest and --host: its batches keep their own");
    }

    if (text_equal(import->path, import->target->location))
        return open_store(import->target, error); /* which migrates it */

    AUTO(store) struct store *source = store_open(import->path, STORE_READ, error);

    return source && open_store(import->target, error) &&
           store_export(source, copy_row, import, error);
}

static bool read_file(struct import *import, struct error *error)
{
    AUTO(recording_source) struct recording_source source = {.path = import->path};

    return convert_source(&source, (struct conversion){0}, error) &&
           replay_file(&import->replay, &source, &import->result->damage, error);
}

static bool is_store(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 ? S_ISDIR(status.st_mode) : strstr(path, "://") != NULL;
}

bool import_path(struct import_target *target, const char *path, struct import_result *result,
                 struct error *error)
{
    AUTO(import) struct import import = {.target = target, .path = path, .result = result};

    import.replay.handler = (struct replay_handler){take_batch, take_end, &import};

    bool was_read = is_store(path) ? read_store(&import, error) : read_file(&import, error);

    if (!commit_rows(&import, error) || !was_read || !open_store(target, error))
        return false;
    if (result->batches_expired) {
        error_set(error,
                  "cannot import %" PRIu64 " batches of %s: they are older than the store's"
                  " retention, which keeps nothing from before %s",
                  result->batches_expired, path, timestamp_text(target->expiry).text);
        return error_remedy(error, "import into another store, or first start the collector with "
                                   "a longer --retain; 'virtprof report' reads the file itself");
    }
    if (!result->batches[ROW_CLASHED])
        return true;
    error_set(error,
              "cannot import %" PRIu64 " batches of %s: the store has other samples for the"
              " same guest, run and numbers",
              result->batches[ROW_CLASHED], path);
    return error_remedy(error,
                        "if it is from a clone, or another guest, give it a name with --guest");
}
