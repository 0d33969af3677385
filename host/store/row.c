#define OPENSSL_SUPPRESS_DEPRECATED /* see content_key_of() */

#include "host/store/row.h"

#include "common/clock.h"
#include "common/intern.h"
#include "common/text.h"
#include "host/store/row_details.h"
#include "report/profile/batch_loader.h"

#include <inttypes.h>
#include <openssl/sha.h>
#include <string.h>

struct thread_key {
    uint32_t thread;     /* the segment's number */
    uint32_t attributes; /* in the builder's label sets */
};

struct row_builder {
    const struct segment *segment;
    struct row *row;
    uint32_t *stack_numbers; /* the row's, by the segment's; 0 if the row does not have it */
    /* These number the row's symbols, threads and sums by the segment's numbers for their parts. */
    struct intern symbols, threads, sums;
    struct intern label_sets; /* 0 is the empty one */
    struct intern series;     /* a sum's parts, but for its stack */
    ARRAY(uint32_t) threads_of_series;
};

static void row_builder_auto(struct row_builder *builder)
{
    row_free(builder->row);
    free(builder->stack_numbers);
    intern_release(&builder->symbols);
    intern_release(&builder->threads);
    intern_release(&builder->sums);
    intern_release(&builder->label_sets);
    intern_release(&builder->series);
    ARRAY_RELEASE(&builder->threads_of_series);
}

/* OpenSSL's newer interface allocates for each digest, which takes longer than hashing a stack. */
struct content_key content_key_of(const void *content, size_t size)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    struct content_key key;
    SHA256_CTX state;

    SHA256_Init(&state);
    SHA256_Update(&state, content, size);
    SHA256_Final(digest, &state);
    memcpy(key.bytes, digest, sizeof(key.bytes));
    return key;
}

uint32_t row_add_bytes(struct row *row, const void *bytes, size_t size)
{
    buffer_append(&row->text, bytes, size);
    return row->text.size - size;
}

uint32_t row_add_text(struct row *row, const char *text)
{
    return row_add_bytes(row, text, strlen(text) + 1);
}

static uint32_t append_string(struct row_builder *builder, uint32_t number)
{
    return row_add_text(builder->row, segment_string(builder->segment, number));
}

uint32_t row_copy_symbol(struct row *row, const struct row *from, uint32_t number)
{
    struct row_symbol symbol = from->symbols.items[number];

    symbol.path = row_add_text(row, row_text(from, symbol.path));
    symbol.name = row_add_text(row, row_text(from, symbol.name));
    symbol.file = row_add_text(row, row_text(from, symbol.file));
    symbol.build_id = row_add_bytes(row, row_text(from, symbol.build_id), symbol.build_id_size);
    ARRAY_PUSH(&row->symbols, symbol);
    return row->symbols.count - 1;
}

/*
 * What has no fields of version 2 keeps its key of version 1. The flipped bit keeps a guest from
 * sending the hashed bytes as a symbol of that version, to get the same key.
 */
static struct content_key extend_key(struct content_key key, uint32_t number, const char *text)
{
    AUTO(buffer) struct buffer content = {0};

    buffer_append(&content, &key, sizeof(key));
    buffer_append(&content, &number, sizeof(number));
    buffer_append(&content, text, strlen(text));
    key = content_key_of(content.bytes, content.size);
    key.bytes[0] ^= 1;
    return key;
}

static uint32_t add_symbol(struct row_builder *builder, const struct segment_frame *frame)
{
    const struct segment_module *module = &builder->segment->modules.items[frame->module];
    struct row *row = builder->row;
    uint32_t parts[] = {frame->module, frame->name, frame->kind, frame->file}, kind = module->kind;
    bool is_new;
    uint32_t number = intern_add(&builder->symbols, parts, sizeof(parts), &is_new);

    if (!is_new)
        return number;

    struct row_symbol symbol = {.module_kind = kind, .build_id_size = module->build_id_size};
    uint32_t first = row_add_bytes(row, &kind, sizeof(kind));

    symbol.path = append_string(builder, module->path);
    symbol.name = append_string(builder, frame->name);
    symbol.build_id = row_add_bytes(row, module->build_id, module->build_id_size);
    symbol.key = symbol.plain_key = content_key_of(row_text(row, first), row->text.size - first);
    symbol.frame_kind = frame->kind;
    symbol.file = append_string(builder, frame->file);
    if (frame->kind || frame->file)
        symbol.key = extend_key(symbol.key, frame->kind, row_text(row, symbol.file));
    ARRAY_PUSH(&row->symbols, symbol);
    return number;
}

static struct content_key key_of_stack(struct content_key caller, struct content_key symbol,
                                       uint64_t address, uint64_t depth)
{
    struct {
        struct content_key caller, symbol;
        uint64_t address, depth;
    } content = {caller, symbol, address, depth};

    return content_key_of(&content, sizeof(content));
}

void row_add_stack(struct row *row, struct row_stack stack)
{
    stack.key = key_of_stack(row->stacks.items[stack.caller].key,
                             row->symbols.items[stack.symbol].key, stack.address, stack.depth);
    if (stack.line)
        stack.key = extend_key(stack.key, stack.line, "");
    ARRAY_PUSH(&row->stacks, stack);
}

static void add_stack(struct row_builder *builder, uint32_t in_segment)
{
    const struct segment_stack *sent = &builder->segment->stacks.items[in_segment];
    const struct segment_frame *frame = &builder->segment->frames.items[sent->frame];

    builder->stack_numbers[in_segment] = builder->row->stacks.count;
    row_add_stack(builder->row, (struct row_stack){.symbol = add_symbol(builder, frame),
                                                   builder->stack_numbers[sent->caller],
                                                   frame->address,
                                                   frame->depth,
                                                   frame->line});
}

/* Adds whichever of a stack and its callers the row lacks, outermost first. */
static bool add_stack_with_callers(struct row_builder *builder, uint32_t stack)
{
    uint32_t missing[STACK_DEPTH_LIMIT];
    size_t count = 0;

    for (; stack >= STACK_FIRST && !builder->stack_numbers[stack];
         stack = builder->segment->stacks.items[stack].caller)
        missing[count++] = stack;
    while (count && row_memory(builder->row) <= ROW_MEMORY_LIMIT)
        add_stack(builder, missing[--count]);
    return row_memory(builder->row) <= ROW_MEMORY_LIMIT;
}

static uint32_t add_thread(struct row_builder *builder, const Virtprof__Track *track, size_t sample)
{
    const struct segment *segment = builder->segment;
    struct thread_key key = {.thread = track->threads[sample]};

    if (track_has_attributes(track)) {
        AUTO_FREE char *attributes = segment_attributes(segment, track, sample);

        key.attributes = intern_add_text(&builder->label_sets, attributes);
    }
    builder->row->label_size +=
        intern_key_size(&builder->label_sets, key.attributes) +
        strlen(segment_string(segment, segment->threads.items[key.thread].labels));
    return intern_add(&builder->threads, &key, sizeof(key), NULL);
}

static bool add_track(struct row_builder *builder, const Virtprof__Batch *batch,
                      const Virtprof__Track *track)
{
    struct row *row = builder->row;
    uint32_t kind = track_series_kind(track);

    for (size_t i = 0; i < track->n_stacks; i++) {
        uint32_t stack = track->stacks[i];
        uint32_t parts[] = {stack,
                            track->threads[i],
                            kind,
                            track->n_attributes ? track->attributes[i] : 0,
                            track->stack_attribute_key,
                            track->n_stack_attributes ? track->stack_attributes[i] : 0};
        size_t size = track_has_attributes(track) ? sizeof(parts) : sizeof(parts) / 2;
        bool is_new;
        uint32_t number = intern_add(&builder->sums, parts, size, &is_new);

        if (is_new) {
            uint32_t series =
                intern_add(&builder->series, parts + 1, size - sizeof(*parts), &is_new);

            if (is_new)
                ARRAY_PUSH(&builder->threads_of_series, add_thread(builder, track, i));
            if (!add_stack_with_callers(builder, stack))
                return false;
            ARRAY_PUSH(&row->sums, (struct row_sum){builder->threads_of_series.items[series],
                                                    builder->stack_numbers[stack], kind, 0, 0});
        }
        row->sums.items[number].count += track_count(track, i);
        row->sums.items[number].weight += track_weight(batch, track, i);
    }
    return true;
}

static bool add_header(struct row_builder *builder, const Virtprof__Batch *batch, const char *host)
{
    Virtprof__RowDetails details = VIRTPROF__ROW_DETAILS__INIT;
    Virtprof__Batch header = *batch;
    struct ticks ticks = ticks_in(batch);

    header.machine = builder->segment->machine;
    header.dictionary = NULL;
    header.n_tracks = 0;
    details.batch = &header;
    details.host = (char *)(host ?: "");
    details.used_weight = ticks.used;
    details.stolen_weight = ticks.stolen;
    details.stolen_samples = ticks.stolen_samples;
    details_append(&builder->row->details, &details);
    return builder->row->details.size <= ROW_HEADER_LIMIT;
}

/* Packed messages merge when they are joined, so the threads can be appended one by one. */
void row_add_thread(struct row *row, Virtprof__RowThread *thread)
{
    Virtprof__RowDetails details = VIRTPROF__ROW_DETAILS__INIT;

    details.threads = &thread;
    details.n_threads = 1;
    details_append(&row->details, &details);
}

static bool add_threads(struct row_builder *builder)
{
    const struct segment *segment = builder->segment;

    for (uint32_t i = 0; i < builder->threads.count; i++) {
        const struct thread_key *key = intern_key(&builder->threads, i);
        const struct segment_thread *sent = &segment->threads.items[key->thread];
        Virtprof__RowThread thread = VIRTPROF__ROW_THREAD__INIT;

        thread.pid = sent->pid;
        thread.tid = sent->tid;
        thread.process_name = (char *)segment_string(segment, sent->process_name);
        thread.thread_name = (char *)segment_string(segment, sent->thread_name);
        thread.process_start = sent->process_start;
        thread.labels =
            intern_add_text(&builder->label_sets, segment_string(segment, sent->labels));
        thread.attributes = key->attributes;
        row_add_thread(builder->row, &thread);
        if (row_memory(builder->row) > ROW_MEMORY_LIMIT)
            return false;
    }
    row_add_label_sets(builder->row, &builder->label_sets);
    return row_memory(builder->row) <= ROW_MEMORY_LIMIT;
}

void row_add_label_sets(struct row *row, const struct intern *label_sets)
{
    Virtprof__RowDetails details = VIRTPROF__ROW_DETAILS__INIT;
    AUTO(array) ARRAY(char *) sets = {0};

    for (uint32_t i = 1; i < label_sets->count; i++)
        ARRAY_PUSH(&sets, (char *)intern_key(label_sets, i));
    SET_REPEATED(&details, label_sets, &sets);
    details_append(&row->details, &details);
}

static uint64_t digest_samples(const struct row *row, const struct row_stack *stacks)
{
    AUTO(buffer) struct buffer content = {0};

    ARRAY_EACH (sum, &row->sums) {
        buffer_append(&content, sum, sizeof(*sum));
        buffer_append(&content, &stacks[sum->stack].key, sizeof(struct content_key));
    }

    struct content_key key = content_key_of(content.bytes, content.size);
    uint64_t digest;

    memcpy(&digest, key.bytes, sizeof(digest));
    return digest;
}

bool row_has_digest(const struct row *row, uint64_t digest)
{
    if (digest == row->digest)
        return true;

    AUTO_FREE struct row_stack *plain =
        duplicate(row->stacks.items, row->stacks.count * sizeof(*plain));

    for (struct row_stack *stack = plain + STACK_FIRST; stack < plain + row->stacks.count; stack++)
        stack->key =
            key_of_stack(plain[stack->caller].key, row->symbols.items[stack->symbol].plain_key,
                         stack->address, stack->depth);
    return digest == digest_samples(row, plain);
}

struct row *row_new_empty(const Virtprof__Batch *batch, const struct row_origin *origin)
{
    struct row *row = NEW(struct row);

    row->guest = text_copy(origin->guest);
    memcpy(row->run_id, origin->run_id, RUN_ID_SIZE);
    row->number = batch->number;
    row->fingerprint = origin->fingerprint;
    row->start =
        origin->host_time > 0 ? MIN(origin->host_time, ROW_START_LIMIT) : batch->start_wall_ns;
    row->duration = batch->duration_ns;
    row->clock_offset = row->start - batch->start_wall_ns;
    row->period = batch->sampling->period;
    row->sample_count = batch_sample_count(batch);
    row->is_sampled = !text_equal(batch->sampling->sampler, HOST_SAMPLER);
    ARRAY_PUSH(&row->stacks, (struct row_stack){.key.bytes = {STACK_COMPLETE}});
    ARRAY_PUSH(&row->stacks, (struct row_stack){.key.bytes = {STACK_TRUNCATED}});
    return row;
}

struct row *row_new(const struct segment *segment, const Virtprof__Batch *batch,
                    const struct row_origin *origin, struct error *error)
{
    AUTO(row_builder)
    struct row_builder builder = {.segment = segment, .row = row_new_empty(batch, origin)};

    builder.stack_numbers = allocate(segment->stacks.count, sizeof(uint32_t));
    builder.stack_numbers[STACK_TRUNCATED] = STACK_TRUNCATED;
    intern_add_text(&builder.label_sets, "");

    bool fits = add_header(&builder, batch, origin->host);

    for (size_t i = 0; fits && i < batch->n_tracks; i++)
        fits = add_track(&builder, batch, batch->tracks[i]);
    if (!fits || !add_threads(&builder)) {
        error_set(error, "batch %" PRIu64 " is too large to store", batch->number);
        error_remedy(error, "sample at a lower rate, or stream with a shorter --interval");
        return NULL;
    }
    builder.row->digest = digest_samples(builder.row, builder.row->stacks.items);
    return TAKE(builder.row);
}

void row_mark_last(struct row *row)
{
    Virtprof__RowDetails *details =
        must_have(virtprof__row_details__unpack(NULL, row->details.size, row->details.bytes));

    details->batch->is_last = true;
    details->batch->next_duration_ns = 0;
    row->details.size = 0;
    details_append(&row->details, details);
    virtprof__row_details__free_unpacked(details, NULL);
}

void row_free(struct row *row)
{
    if (!row)
        return;
    free(row->guest);
    buffer_release(&row->details);
    buffer_release(&row->receipts);
    buffer_release(&row->text);
    ARRAY_RELEASE(&row->symbols);
    ARRAY_RELEASE(&row->stacks);
    ARRAY_RELEASE(&row->sums);
    free(row);
}

size_t row_memory(const struct row *row)
{
    return sizeof(*row) + row->details.capacity + row->receipts.capacity + row->text.capacity +
           row->label_size + row->symbols.capacity * sizeof(struct row_symbol) +
           row->stacks.capacity * sizeof(struct row_stack) +
           row->sums.capacity * sizeof(struct row_sum);
}
