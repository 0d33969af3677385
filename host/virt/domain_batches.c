#include "host/virt/domain_batches.h"

#include "common/text.h"
#include "proto/exit_names.h"
#include "proto/label_set.h"
#include "proto/net/wire.h"

#include <string.h>

struct domain_batch {
    Virtprof__Machine machine;
    struct sample_copier copier;
};

/* Anyone can start a process that names a domain. */
static bool is_of_qemu(const struct segment *segment, const struct segment_thread *thread,
                       pid_t qemu)
{
    AUTO_FREE char *worker = text_format("vhost-%d", qemu);

    return qemu && ((pid_t)thread->pid == qemu ||
                    text_equal(segment_string(segment, thread->process_name), worker));
}

static struct domain_batch *batch_for(struct domain_batches *batches,
                                      const struct segment_thread *thread)
{
    AUTO_FREE char *name =
        label_set_find(segment_string(&batches->source, thread->labels), LABEL_DOMAIN);

    if (!name || !*name ||
        !is_of_qemu(&batches->source, thread, batches->sink.find_qemu(batches->sink.context, name)))
        return NULL;
    ARRAY_EACH (open, &batches->open)
        if (text_equal((*open)->machine.hostname, name))
            return *open;

    struct domain_batch *added = NEW(struct domain_batch);

    virtprof__machine__init(&added->machine);
    added->machine.hostname = TAKE(name);
    added->copier.writer = batch_writer_new(&added->machine, batches->last_number + 1);
    batch_writer_begin(added->copier.writer, batches->start);
    ARRAY_PUSH(&batches->open, added);
    return added;
}

static void give_open(struct domain_batches *batches)
{
    Virtprof__Sampling sampling = VIRTPROF__SAMPLING__INIT;

    if (!batches->sampling)
        return;
    sampling = *batches->sampling;
    sampling.sampler = HOST_SAMPLER;
    sampling.reason = "the collector profiles the domain";
    sampling.sees_stolen = false;
    ARRAY_EACH (each, &batches->open) {
        struct domain_batch *open = *each;

        batches->sink.take(
            batches->sink.context,
            batch_writer_close(open->copier.writer, &sampling, batches->end, batches->wall_offset));
        batch_writer_free(open->copier.writer);
        sample_copier_release(&open->copier);
        free(open->machine.hostname);
        free(open);
    }
    ARRAY_RELEASE(&batches->open);
    virtprof__sampling__free_unpacked(TAKE(batches->sampling), NULL);
    batches->last_number++;
}

static bool concerns(const char *note, const char *domain)
{
    for (const char *at = note; (at = strstr(at, domain)); at++)
        if ((at == note || at[-1] == ' ') && strchr(" ,", at[strlen(domain)]))
            return true;
    return strstr(note, EXITS_NOT_COUNTED);
}

/* Whose samples were lost is not known, so each domain is told of its part by its samples. */
static void share_out_losses(const struct map *counts, const Virtprof__Batch *batch)
{
    double all = (double)MAX(batch_sample_count(batch), 1);

    MAP_EACH (entry, counts) {
        struct domain_batch *open = (struct domain_batch *)(uintptr_t)entry->key;
        double share = (double)(uintptr_t)entry->value / all;

        for (size_t i = 0; i < batch->n_losses; i++)
            batch_writer_lose(open->copier.writer, batch->losses[i]->cause,
                              (uint64_t)((double)batch->losses[i]->count * share + 0.5));
        for (size_t i = 0; i < batch->n_notes; i++)
            if (concerns(batch->notes[i]->text, open->machine.hostname))
                batch_writer_note(open->copier.writer, batch->start_monotonic_ns,
                                  batch->notes[i]->text);
    }
}

bool domain_batches_add(struct domain_batches *batches, const Virtprof__Batch *batch,
                        struct error *error)
{
    struct sample_reader reader = {&batches->source, .batch = batch};
    AUTO(map) struct map by_thread = {0};
    AUTO(map) struct map counts = {0};
    bool is_full = false;

    if (!segment_take(&batches->source, batch, error))
        return false;
    if (!batches->sampling) {
        batches->sampling = message_copy(&batch->sampling->base);
        batches->start = batch->start_monotonic_ns;
        batches->wall_offset = batch->start_wall_ns - batch->start_monotonic_ns;
    }
    batches->end = batch->start_monotonic_ns + (int64_t)batch->duration_ns;
    while (sample_reader_next(&reader)) {
        uint32_t thread = reader.track->threads[reader.sample];
        struct domain_batch *open =
            map_get(&by_thread, thread) ?: batch_for(batches, sample_reader_thread(&reader));

        /* What was stolen from the host itself is no part of a domain's profile. */
        if (!open || reader.track->kind == VIRTPROF__KIND__KIND_STOLEN)
            continue;

        struct sample_description sample = sample_copy(&open->copier, &reader, true);

        map_put(&by_thread, thread, open);
        map_put(&counts, (uintptr_t)open,
                (void *)((uintptr_t)map_get(&counts, (uintptr_t)open) + 1));
        batch_writer_add(open->copier.writer, &sample);
        is_full |= batch_writer_is_full(open->copier.writer, 0);
    }
    share_out_losses(&counts, batch);
    if (is_full || batches->end - batches->start >= batches->interval)
        give_open(batches);
    return true;
}

void domain_batches_finish(struct domain_batches *batches)
{
    give_open(batches);
    segment_release(&batches->source);
}
