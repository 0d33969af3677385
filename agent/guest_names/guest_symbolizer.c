#include "agent/guest_names/guest_symbolizer.h"

#include "agent/guest_names/guest_code.h"
#include "agent/guest_names/guest_kernel.h"
#include "agent/symbols/guest_frames.h"
#include "common/clock.h"
#include "common/hash.h"
#include "common/log.h"
#include "common/text.h"
#include "proto/exit_names.h"
#include "proto/label_set.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

#define DOMAIN_LIMIT 4096

struct domain {
    char *name;
    struct kallsyms *own_table;         /* from its agent, or NULL */
    ARRAY(struct guest_kernel) kernels; /* by that, or else by each file */
    const struct guest_kernel *kernel;  /* that is in use, or NULL */
    struct guest_code code;
    bool was_seen, was_found_stale;
};

struct guest_symbolizer {
    ARRAY(struct kallsyms *) tables;
    ARRAY(struct buffer) held; /* packed batches, the oldest first */
    struct segment segment;

    pthread_mutex_t lock;
    ARRAY(struct domain *) domains;
};

/* One batch's. Each is a segment of its own, since a name may be known in one and not in another.
 */
struct rewriting {
    struct guest_symbolizer *symbolizer;
    struct sample_copier copier;
    struct map domains; /* by the string of a thread's labels */
    struct map stacks;  /* by a hash of their frame */
};

struct guest_symbolizer *guest_symbolizer_new(const string_list *paths, struct error *error)
{
    AUTO(guest_symbolizer) struct guest_symbolizer *symbolizer = NEW(struct guest_symbolizer);

    pthread_mutex_init(&symbolizer->lock, NULL);
    ARRAY_EACH (path, paths) {
        struct kallsyms *table = kallsyms_new(*path);

        if (!table && errno != ENODATA) {
            error_system(error, errno, "cannot read %s", *path);
            return NULL;
        }
        if (table)
            ARRAY_PUSH(&symbolizer->tables, table);
        if (!table || !kallsyms_text(table).end) {
            error_set(error, "%s has no addresses of a kernel's functions", *path);
            error_remedy(error, "copy it as root, who alone sees them: ssh GUEST sudo cat "
                                "/proc/kallsyms >FILE");
            return NULL;
        }
    }
    return TAKE(symbolizer);
}

void guest_symbolizer_free(struct guest_symbolizer *symbolizer)
{
    if (!symbolizer)
        return;
    ARRAY_EACH (each, &symbolizer->domains) {
        free((*each)->name);
        kallsyms_free((*each)->own_table);
        ARRAY_RELEASE(&(*each)->kernels);
        guest_code_release(&(*each)->code);
        free(*each);
    }
    ARRAY_EACH (table, &symbolizer->tables)
        kallsyms_free(*table);
    ARRAY_EACH (packed, &symbolizer->held)
        buffer_release(packed);
    ARRAY_RELEASE(&symbolizer->domains);
    ARRAY_RELEASE(&symbolizer->tables);
    ARRAY_RELEASE(&symbolizer->held);
    segment_release(&symbolizer->segment);
    pthread_mutex_destroy(&symbolizer->lock);
    free(symbolizer);
}

/* Under the lock. NULL if there are too many. */
static struct domain *domain_named(struct guest_symbolizer *symbolizer, const char *name)
{
    ARRAY_EACH (known, &symbolizer->domains)
        if (text_equal((*known)->name, name))
            return *known;
    if (symbolizer->domains.count >= DOMAIN_LIMIT)
        return NULL;

    struct domain *domain = NEW(struct domain);

    domain->name = text_copy(name);
    ARRAY_EACH (table, &symbolizer->tables)
        ARRAY_PUSH(&domain->kernels, (struct guest_kernel){.table = *table});
    ARRAY_PUSH(&symbolizer->domains, domain);
    return domain;
}

void guest_symbolizer_set_kernel(struct guest_symbolizer *symbolizer, const char *name,
                                 struct kallsyms *table)
{
    pthread_mutex_lock(&symbolizer->lock);

    struct domain *domain = domain_named(symbolizer, name);

    kallsyms_free(domain ? domain->own_table : table);
    if (domain) {
        domain->own_table = table;
        domain->kernel = NULL;
        domain->was_found_stale = false;
        domain->kernels.count = 0;
        ARRAY_PUSH(&domain->kernels, (struct guest_kernel){.table = table});
    }
    pthread_mutex_unlock(&symbolizer->lock);
}

void guest_symbolizer_add_code(struct guest_symbolizer *symbolizer, const char *name,
                               const struct segment *segment, const Virtprof__Batch *batch)
{
    pthread_mutex_lock(&symbolizer->lock);

    struct domain *domain = domain_named(symbolizer, name);

    if (domain)
        guest_code_add(&domain->code, segment, batch);
    pthread_mutex_unlock(&symbolizer->lock);
}

void guest_symbolizer_forget(struct guest_symbolizer *symbolizer, const char *name)
{
    pthread_mutex_lock(&symbolizer->lock);

    struct domain *domain = domain_named(symbolizer, name);

    if (domain)
        guest_code_release(&domain->code);
    if (domain && domain->own_table) {
        kallsyms_free(TAKE(domain->own_table));
        domain->kernel = NULL;
        domain->kernels.count = 0;
    }
    pthread_mutex_unlock(&symbolizer->lock);
}

bool guest_symbolizer_has_seen(struct guest_symbolizer *symbolizer, const char *name)
{
    bool has_seen = false;

    pthread_mutex_lock(&symbolizer->lock);
    ARRAY_EACH (domain, &symbolizer->domains)
        has_seen |= (*domain)->was_seen && text_equal((*domain)->name, name);
    pthread_mutex_unlock(&symbolizer->lock);
    return has_seen;
}

static struct domain *domain_of(struct rewriting *rewriting, const struct sample_reader *reader)
{
    uint32_t labels = sample_reader_thread(reader)->labels;
    struct domain *domain = map_get(&rewriting->domains, labels);
    AUTO_FREE char *name =
        domain ? NULL : label_set_find(segment_string(reader->segment, labels), LABEL_DOMAIN);

    if (name && (domain = domain_named(rewriting->symbolizer, name)))
        map_put(&rewriting->domains, labels, domain);
    return domain;
}

static bool is_halt(const struct sample_reader *reader)
{
    return text_equal(sample_reader_attributes(reader), ATTRIBUTE_REASON "=" EXIT_HALT "\n");
}

/* Its frame that has a guest's address, or NULL. A halt's is the caller of its innermost. */
static const struct segment_frame *address_frame(const struct sample_reader *reader)
{
    const struct segment *segment = reader->segment;
    uint32_t stack = reader->track->stacks[reader->sample];

    if (stack >= STACK_FIRST && is_halt(reader))
        stack = segment->stacks.items[stack].caller;
    if (stack < STACK_FIRST)
        return NULL;

    const struct segment_frame *frame = &segment->frames.items[segment->stacks.items[stack].frame];

    return frame->address && (frame->kind == VIRTPROF__FRAME_KIND__FRAME_KIND_GUEST_KERNEL ||
                              frame->kind == VIRTPROF__FRAME_KIND__FRAME_KIND_GUEST_USER)
               ? frame
               : NULL;
}

static void tell(struct rewriting *rewriting, const Virtprof__Batch *batch, char *text)
{
    log_warning("%s", text);
    batch_writer_note(rewriting->copier.writer, batch->start_monotonic_ns, text);
    free(text);
}

static void choose_kernel(struct rewriting *rewriting, const Virtprof__Batch *batch,
                          struct domain *domain)
{
    bool was_in_use = domain->kernel && domain->kernel->inside;

    domain->kernel = NULL;
    ARRAY_EACH (kernel, &domain->kernels)
        guest_kernel_judge(kernel);
    ARRAY_EACH (kernel, &domain->kernels)
        if (!kernel->is_stale && (!domain->kernel || kernel->is_confirmed))
            domain->kernel = kernel;
    if (!domain->kernel && domain->kernels.count && !domain->was_found_stale) {
        domain->was_found_stale = true;
        tell(rewriting, batch,
             text_format("the kernel's symbols are of another boot or guest than %s, and are %s; "
                         "copy its /proc/kallsyms again",
                         domain->name, was_in_use ? "no longer used" : "not used"));
    }
    if (batch->is_last && domain->kernel && domain->kernel->inside && !domain->own_table &&
        !domain->kernel->is_confirmed)
        tell(rewriting, batch,
             text_format("%s ran too little of its kernel to prove that the symbols are of this "
                         "boot; with --exits, its halts would",
                         domain->name));
}

static void judge_kernels(struct rewriting *rewriting, struct sample_reader reader)
{
    while (sample_reader_next(&reader)) {
        const struct segment_frame *frame = address_frame(&reader);
        struct domain *domain = domain_of(rewriting, &reader);

        if (domain && frame && frame->address > INT64_MAX)
            ARRAY_EACH (kernel, &domain->kernels)
                guest_kernel_observe(kernel, frame->address, is_halt(&reader));
    }
    ARRAY_EACH (domain, &rewriting->symbolizer->domains)
        choose_kernel(rewriting, reader.batch, *domain);
}

static uint32_t stack_of(struct rewriting *rewriting, const struct frame_description *frame)
{
    struct dictionary_writer *dictionary = batch_writer_dictionary(rewriting->copier.writer);
    uintptr_t parts[] = {frame->address, (uintptr_t)frame->name, (uintptr_t)frame->path};
    uint64_t key = hash_bytes(parts, sizeof(parts));

    if (!map_get(&rewriting->stacks, key))
        map_put(&rewriting->stacks, key,
                (void *)(uintptr_t)dictionary_add_stack(
                    dictionary, dictionary_add_frame(dictionary, frame), STACK_COMPLETE));
    return (uintptr_t)map_get(&rewriting->stacks, key);
}

static void add_sample(struct rewriting *rewriting, const struct sample_reader *reader)
{
    const struct segment_frame *found = address_frame(reader);
    struct sample_description sample = sample_copy(&rewriting->copier, reader, !found);
    const struct domain *domain = found ? domain_of(rewriting, reader) : NULL;
    struct guest_site site = {guest_frame_describe(found ? found->address : 0), NULL, NULL};
    AUTO(buffer) struct buffer attributes = {0};
    struct kernel_symbol symbol;

    if (found && is_halt(reader)) {
        site.frame = guest_frame_describe(GUEST_HALT);
    } else if (domain && domain->kernel &&
               kallsyms_find(domain->kernel->table, found->address, &symbol)) {
        site.frame.name = symbol.name;
        site.frame.address = symbol.depth;
    } else if (!sample.sample_type) {
        site.frame = guest_frame_describe(GUEST_KERNEL);
    } else if (domain && guest_code_find(&domain->code, found->address, &site)) {
        buffer_printf(&attributes, "%s", sample.attributes ?: "");
        label_set_add(&attributes, ATTRIBUTE_GUEST_PROCESS, site.process);
        label_set_add(&attributes, ATTRIBUTE_GUEST_SERVICE, site.service);
        sample.attributes = buffer_text(&attributes);
    }
    if (found)
        sample.stack = stack_of(rewriting, &site.frame);
    batch_writer_add(rewriting->copier.writer, &sample);
}

static bool pass_on(struct guest_symbolizer *symbolizer, Virtprof__Batch *batch,
                    const struct agent_sink *sink, struct error *error)
{
    if (!segment_take(&symbolizer->segment, batch, error))
        return false;

    AUTO(batch_writer)
    struct batch_writer *writer = batch_writer_new(symbolizer->segment.machine, batch->number);
    struct rewriting rewriting = {symbolizer, .copier = {.writer = writer}};
    struct sample_reader reader = {&symbolizer->segment, .batch = batch};

    batch_writer_begin(writer, batch->start_monotonic_ns);
    for (size_t i = 0; i < batch->n_notes; i++)
        batch_writer_note(
            writer, batch->start_monotonic_ns + (int64_t)batch->notes[i]->time_us * MICROSECOND,
            batch->notes[i]->text);
    pthread_mutex_lock(&symbolizer->lock);
    judge_kernels(&rewriting, reader);
    while (sample_reader_next(&reader))
        add_sample(&rewriting, &reader);
    pthread_mutex_unlock(&symbolizer->lock);
    sample_copier_release(&rewriting.copier);
    map_release(&rewriting.domains);
    map_release(&rewriting.stacks);

    const Virtprof__Batch *closed = batch_writer_close(writer, batch->sampling, 0, 0);
    Virtprof__Batch named = batch_with_samples_of(*batch, closed);

    named.notes = closed->notes;
    named.n_notes = closed->n_notes;
    return sink->take(sink->context, &named, error);
}

static bool pass_on_all_but(struct guest_symbolizer *symbolizer, size_t kept,
                            const struct agent_sink *sink, struct error *error)
{
    bool is_passed = true;

    while (is_passed && symbolizer->held.count > kept) {
        AUTO(buffer) struct buffer packed = *symbolizer->held.items;
        Virtprof__Batch *batch =
            must_have(virtprof__batch__unpack(NULL, packed.size, packed.bytes));

        memmove(symbolizer->held.items, symbolizer->held.items + 1,
                --symbolizer->held.count * sizeof(packed));
        is_passed = pass_on(symbolizer, batch, sink, error);
        virtprof__batch__free_unpacked(batch, NULL);
    }
    return is_passed;
}

/* At once, so that their agents can be asked while the batch is held. */
static void note_domains(struct guest_symbolizer *symbolizer, const Virtprof__Batch *batch)
{
    pthread_mutex_lock(&symbolizer->lock);
    for (size_t i = 0; batch->dictionary && i < batch->dictionary->n_strings; i++) {
        ProtobufCBinaryData bytes = batch->dictionary->strings[i];
        AUTO_FREE char *text = duplicate(bytes.data, bytes.len);
        AUTO_FREE char *name =
            text_starts_with(text, LABEL_USER "=") ? label_set_find(text, LABEL_DOMAIN) : NULL;
        struct domain *domain = name ? domain_named(symbolizer, name) : NULL;

        if (domain)
            domain->was_seen = true;
    }
    pthread_mutex_unlock(&symbolizer->lock);
}

bool guest_symbolizer_take(struct guest_symbolizer *symbolizer, const Virtprof__Batch *batch,
                           size_t delay, const struct agent_sink *sink, struct error *error)
{
    size_t size = virtprof__batch__get_packed_size(batch);
    AUTO_FREE uint8_t *bytes = reallocate(NULL, size, 1);
    struct buffer packed = {0};

    note_domains(symbolizer, batch);
    buffer_append(&packed, bytes, virtprof__batch__pack(batch, bytes));
    ARRAY_PUSH(&symbolizer->held, packed);
    return pass_on_all_but(symbolizer, delay, sink, error);
}

bool guest_symbolizer_flush(struct guest_symbolizer *symbolizer, const struct agent_sink *sink,
                            struct error *error)
{
    return pass_on_all_but(symbolizer, 0, sink, error);
}
