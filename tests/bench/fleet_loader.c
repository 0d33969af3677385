/*
 * fleet_loader STORE HOSTS GUESTS HOURS RECORDING...
 *
 * Writes HOURS of HOSTS collectors, each with GUESTS guests, through store_append(). The
 * recordings' samples are cut into the batches of a busy guest. Guests take the recordings in turn,
 * and each begins at another batch. The rows are made once, which spares most of what a collector
 * does.
 */
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "host/store/row_details.h"
#include "host/store/store.h"
#include "proto/replay.h"

#include <stdio.h>

#define START (1740837600 * SECOND) /* 2025-03-01T14:00Z */
#define INTERVAL (10 * SECOND)
#define HERTZ 99
#define BATCH_SAMPLES (2 * HERTZ * (size_t)(INTERVAL / SECOND))
#define BATCHES_AN_HOUR (size_t)(HOUR / INTERVAL)
#define ROWS_AT_ONCE 300
#define SERVICES 10

struct model_batch {
    struct row *row;
    Virtprof__RowDetails *details;
};

/* An hour of one recording. */
struct model {
    ARRAY(struct model_batch) batches;
    ARRAY(uint32_t) stacks, threads; /* of the batch at hand */
};

static void check(bool is_done, const struct error *error)
{
    if (is_done)
        return;
    log_error(error);
    exit(EXIT_FAILURE);
}

static void cut_batch(struct model *model, const struct replay_run *run, Virtprof__Batch batch)
{
    Virtprof__Track track = VIRTPROF__TRACK__INIT, *list = &track;
    Virtprof__Sampling sampling = *batch.sampling;
    struct error error;

    SET_REPEATED(&track, stacks, &model->stacks);
    SET_REPEATED(&track, threads, &model->threads);
    sampling.period = SECOND / HERTZ;
    batch.sampling = &sampling;
    batch.tracks = &list;
    batch.n_tracks = 1;
    batch.n_losses = batch.n_notes = 0;
    batch.duration_ns = INTERVAL;
    batch.next_duration_ns = 0;
    batch.is_last = false;

    struct row *row =
        row_new(&run->segment, &batch, &(struct row_origin){"", .run_id = run->id}, &error);

    check(row, &error);
    ARRAY_PUSH(&model->batches,
               (struct model_batch){
                   row, details_unpack(cursor_over(row->details.bytes, row->details.size), 0)});
    model->stacks.count = model->threads.count = 0;
}

static bool take_batch(void *context, const struct replay_run *run,
                       const Virtprof__Message *message, const struct error *problem,
                       UNUSED struct error *error)
{
    struct model *model = context;
    const Virtprof__Batch *batch = message->batch;

    check(!problem, problem);
    if (batch->number == batch->segment_start)
        model->stacks.count = model->threads.count = 0;
    for (size_t i = 0; i < batch->n_tracks; i++) {
        for (size_t at = 0;
             at < batch->tracks[i]->n_stacks && model->batches.count < BATCHES_AN_HOUR; at++) {
            ARRAY_PUSH(&model->stacks, batch->tracks[i]->stacks[at]);
            ARRAY_PUSH(&model->threads, batch->tracks[i]->threads[at]);
            if (model->stacks.count == BATCH_SAMPLES)
                cut_batch(model, run, *batch);
        }
    }
    return true;
}

static bool take_end(UNUSED void *context, UNUSED const struct replay_run *run,
                     UNUSED struct error *error)
{
    return true;
}

static struct model read_model(const char *path)
{
    struct model model = {0};
    AUTO(replay) struct replay replay = {.handler = {take_batch, take_end, &model}};
    AUTO(recording_source) struct recording_source source = {.path = path};
    struct error error;

    check(replay_file(&replay, &source, &(struct recording_damage){0}, &error), &error);
    error_set(&error, "%s has only %zu of an hour's %zu batches", path, model.batches.count,
              BATCHES_AN_HOUR);
    check(model.batches.count == BATCHES_AN_HOUR, &error);
    return model;
}

/* It shares all but its guest's name and its details with the model. */
static struct row *row_of(const struct model *model, char *host, size_t guest, size_t place)
{
    const struct model_batch *like =
        &model->batches.items[(place + 7 * guest) % model->batches.count];
    struct row *row = duplicate(like->row, sizeof(*row));
    Virtprof__RowDetails details = *like->details;
    AUTO_FREE char *labels = text_format("user=shop\nunit=shop-%zu.service\n", guest % SERVICES);

    row->guest = text_format("guest-%zu", guest);
    memcpy(row->run_id, &guest, sizeof(guest));
    row->number = details.batch->number = details.batch->segment_start = place + 1;
    row->start = details.batch->start_wall_ns = START + (int64_t)place * INTERVAL;
    details.batch->start_monotonic_ns = row->start - START;
    details.host = host;
    details.label_sets = &labels;
    details.n_label_sets = 1;
    for (size_t i = 0; i < details.n_threads; i++)
        details.threads[i]->labels = 1;
    row->details = (struct buffer){0};
    row->details.size = virtprof__row_details__pack(
        &details, buffer_reserve(&row->details, virtprof__row_details__get_packed_size(&details)));
    return row;
}

static void commit(struct store *store, struct row **rows, size_t count)
{
    struct error error;

    check(store_append(store, rows, count, &error), &error);
    for (size_t i = 0; i < count; i++) {
        free(rows[i]->guest);
        buffer_release(&rows[i]->details);
        free(rows[i]);
    }
}

int main(int count, char **words)
{
    enum {
        STORE = 1,
        HOSTS,
        GUESTS,
        HOURS,
        RECORDINGS
    };

    if (count <= RECORDINGS)
        return EXIT_FAILURE;

    size_t hosts = strtoul(words[HOSTS], NULL, 10), guests = strtoul(words[GUESTS], NULL, 10);
    size_t total = strtoul(words[HOURS], NULL, 10) * BATCHES_AN_HOUR * guests;
    ARRAY(struct model) models = {0};
    struct error error;

    for (int i = RECORDINGS; i < count; i++)
        ARRAY_PUSH(&models, read_model(words[i]));
    for (size_t number = 0; number < hosts; number++) {
        AUTO_FREE char *host = text_format("host-%zu", number);
        AUTO(store) struct store *store = store_open(words[STORE], STORE_WRITE, &error);
        struct row *rows[ROWS_AT_ONCE];

        check(store, &error);
        for (size_t at = 0; at < total; at++) {
            size_t guest = number * guests + at % guests;

            rows[at % ROWS_AT_ONCE] =
                row_of(&models.items[guest % models.count], host, guest, at / guests);
            if ((at + 1) % ROWS_AT_ONCE == 0 || at + 1 == total)
                commit(store, rows, at % ROWS_AT_ONCE + 1);
        }
        check(store_settle(store, &error), &error);
    }
    exit(EXIT_SUCCESS);
}
