/* A resource for each process, and a profile of it for each kind of sample. */
#include "report/export/flat_view.h"
#include "report/export/formats.h"
#include "report/export/otlp_encoder.h"
#include "report/export/resource_labels.h"

struct thread_labels {
    uint32_t resource, own;
};

static struct thread_labels labels_of(struct flat_profile *flat, const struct profile *profile,
                                      const struct profile_sample *sample)
{
    const struct profile_thread *thread = &profile->threads.items[sample->thread];
    const struct profile_process *process = &profile->processes.items[thread->process];
    struct flat_labels resource = {0}, own = {0};

    flat_labels_add(flat, &resource, "process.executable.name", process->name);
    flat_labels_add_number(flat, &resource, "process.pid", process->pid);
    resource_labels_add(flat, &resource, LABELS_OTLP, profile_guest_of(profile, sample),
                        process->name, thread->labels);
    flat_labels_add(flat, &own, "thread.name", thread->name);
    flat_labels_add_number(flat, &own, "thread.id", thread->tid);
    return (struct thread_labels){flat_add_label_set(flat, &resource),
                                  flat_add_label_set(flat, &own)};
}

void write_otlp(const struct view *view, FILE *out)
{
    const struct profile *profile = view->profile;
    AUTO(flat_view) struct flat_view made = flat_view_of(view);
    AUTO_FREE struct thread_labels *threads = allocate(profile->threads.count, sizeof(*threads));
    AUTO(buffer) struct buffer encoded = {0};

    ARRAY_EACH (sample, &profile->samples) {
        struct thread_labels *labels = &threads[sample->thread];

        if (view_side(view, sample) >= SIDES)
            continue;
        if (!labels->resource)
            *labels = labels_of(made.flat, profile, sample);

        struct flat_type type = made.types[view_side(view, sample)];

        type.labels = labels->resource;
        flat_add_sample(made.flat, flat_add_series(made.flat, type),
                        (struct flat_sample){made.stacks[sample->stack], labels->own, sample->count,
                                             sample->weight});
    }
    otlp_encode(made.flat, &(struct flat_part){0}, &encoded);
    fwrite(encoded.bytes, 1, encoded.size, out);
}
