#include "report/analysis/overview.h"
#include "report/export/flat_view.h"
#include "report/export/formats.h"
#include "report/export/pprof_encoder.h"
#include "report/profile/redaction.h"

#include "common/text.h"

#include <zlib.h>

#define GZIP_WINDOW (16 + MAX_WBITS)
#define GZIP_MEMORY_LEVEL 8

static void write_gzipped(const struct buffer *plain, FILE *out)
{
    uint8_t packed[16 * KIB];
    z_stream gzip = {.next_in = plain->bytes};

    if (deflateInit2(&gzip, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, GZIP_MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        must_have(NULL);
    for (int status = Z_OK; status == Z_OK;) {
        size_t left = plain->size - gzip.total_in;

        gzip.avail_in = MIN(left, MIB);
        gzip.next_out = packed;
        gzip.avail_out = sizeof(packed);
        status = deflate(&gzip, left <= MIB ? Z_FINISH : Z_NO_FLUSH);
        fwrite(packed, 1, sizeof(packed) - gzip.avail_out, out);
    }
    deflateEnd(&gzip);
}

/* Ids are texts, because pprof takes a number for a quantity, and scales it. */
static uint32_t labels_of(struct flat_profile *flat, const struct profile *profile,
                          const struct profile_sample *sample)
{
    const struct profile_thread *thread = &profile->threads.items[sample->thread];
    const struct profile_process *process = &profile->processes.items[thread->process];
    const struct profile_guest *guest = profile_guest_of(profile, sample);
    AUTO_FREE char *pid = text_format("%u", process->pid), *tid = text_format("%u", thread->tid);
    struct flat_labels labels = {0};

    flat_labels_add(flat, &labels, "guest", guest->name);
    flat_labels_add(flat, &labels, "process", process->name);
    flat_labels_add(flat, &labels, "pid", pid);
    flat_labels_add(flat, &labels, "thread", thread->name);
    flat_labels_add(flat, &labels, "tid", tid);
    for (size_t i = 0; i < guest->label_count; i++)
        flat_labels_add(flat, &labels, guest->labels[i].key, guest->labels[i].value);
    return flat_add_label_set(flat, &labels);
}

static void add_samples(struct flat_view *made, const struct view *view)
{
    const struct profile *profile = view->profile;
    struct flat_profile *flat = made->flat;
    AUTO_FREE uint32_t *labels = allocate(profile->threads.count, sizeof(*labels));

    ARRAY_EACH (sample, &profile->samples) {
        unsigned side = view_side(view, sample);
        uint32_t stack = made->stacks[sample->stack];

        if (side >= SIDES)
            continue;
        stack = stack ?: flat_add_stack(flat, flat_add_marker(flat, UNKNOWN_FRAME), 0);
        if (side != SIDE_MAIN)
            stack = flat_add_stack(flat, flat_add_marker(flat, view_side_frame(view, side)), stack);
        labels[sample->thread] = labels[sample->thread] ?: labels_of(flat, profile, sample);
        flat_add_sample(
            flat, view->time == VIEW_WALL ? 0 : flat_add_series(flat, made->types[side]),
            (struct flat_sample){stack, labels[sample->thread], sample->count, sample->weight});
    }
}

void write_pprof(const struct view *view, FILE *out)
{
    profile_redact(view->profile);

    AUTO(overview) struct overview overview = overview_of(view);
    AUTO(flat_view) struct flat_view made = flat_view_of(view);
    AUTO(buffer) struct buffer plain = {0};
    struct flat_type *main = &made.types[SIDE_MAIN];

    if (view->time == VIEW_WALL)
        main->name = main->period_name = flat_add_text(made.flat, "wall");
    flat_add_series(made.flat, *main);
    /* A measure of all zeros would say that nothing was stolen. */
    if (view_side_count(view) == 2 && (view->time == VIEW_OFF_CPU || overview.has_stolen_column))
        flat_add_series(made.flat, made.types[SIDE_OTHER]);
    for (size_t i = 0; i < overview.finding_count; i++) {
        AUTO_FREE char *text = finding_text(&overview.findings[i]);

        ARRAY_PUSH(&made.flat->comments, flat_add_text(made.flat, text));
    }
    add_samples(&made, view);
    pprof_encode(made.flat, &(struct flat_part){0}, made.flat->series.count, &plain);
    write_gzipped(&plain, out);
}
