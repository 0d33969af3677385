#include "host/store/merged_samples.h"

#include "common/intern.h"
#include "common/pair_table.h"
#include "common/text.h"
#include "proto/label_set.h"

#define THINNED_THREAD "[thinned]"
#define PROCESS_KEY_SIZE 4

/* Each list ends with NULL. */
static const char *const labels_of_thread[] = {LABEL_VCPU, NULL};
static const char *const attributes_given_up[] = {ATTRIBUTE_WAIT, ATTRIBUTE_WAKER_TID,
                                                  ATTRIBUTE_HOLDER, ATTRIBUTE_BIAS, NULL};
static const char *const attributes_of_waker[] = {
    ATTRIBUTE_WAKER, ATTRIBUTE_WAKER_PROCESS, ATTRIBUTE_WAKER_STACK, ATTRIBUTE_WAKER_WAITS, NULL};

struct merged_thread {
    uint32_t name, labels, attributes; /* in `texts` */
    uint32_t wait; /* from 1, for parts of a long wait that have no waker of their own */
};

struct merged_samples {
    struct row *row;
    struct map *process_keys;
    struct intern texts, symbols, threads, waits;
    struct intern waiters; /* each a TID and its futex */
    struct map wakers;     /* by wait: its last part's attributes, as a number in `texts` */
    struct pair_table frames, stacks, sums;
};

/* The lines of a label set that have one of the keys, or else those that have none. */
static char *select_labels(const char *set, const char *const *keys, bool is_listed)
{
    struct buffer kept = {0};

    for (const char *line = set, *end; *line; line = end) {
        size_t key_size = strcspn(line, "=\n");
        const char *const *key = keys;

        end = strchrnul(line, '\n');
        end += *end == '\n';
        while (*key && (strlen(*key) != key_size || memcmp(*key, line, key_size) != 0))
            key++;
        if ((*key != NULL) == is_listed)
            buffer_append(&kept, line, end - line);
    }
    return buffer_text(&kept);
}

/* The same in every hour and every store, and never 0. */
static uint64_t key_of_labels(const char *labels)
{
    AUTO_FREE char *of_process = select_labels(labels, labels_of_thread, false);
    struct content_key key = content_key_of(of_process, strlen(of_process));
    struct cursor bytes = cursor_over(key.bytes, sizeof(key.bytes));

    return cursor_number(&bytes, PROCESS_KEY_SIZE) + 1;
}

uint64_t thinned_process_key(const struct map *process_keys, uint32_t process)
{
    return (uintptr_t)map_get(process_keys, process) ?: key_of_labels("");
}

struct merged_samples *merged_samples_new(struct row *row, struct map *process_keys)
{
    struct merged_samples *merged = NEW(struct merged_samples);

    merged->row = row;
    merged->process_keys = process_keys;
    intern_add_text(&merged->texts, "");
    return merged;
}

void merged_samples_free(struct merged_samples *merged)
{
    if (!merged)
        return;
    intern_release(&merged->texts);
    intern_release(&merged->symbols);
    intern_release(&merged->threads);
    intern_release(&merged->waits);
    intern_release(&merged->waiters);
    map_release(&merged->wakers);
    pair_table_release(&merged->frames);
    pair_table_release(&merged->stacks);
    pair_table_release(&merged->sums);
    free(merged);
}

size_t merged_samples_memory(const struct merged_samples *merged)
{
    return intern_memory(&merged->texts) + intern_memory(&merged->symbols) +
           intern_memory(&merged->threads) + intern_memory(&merged->waits) +
           intern_memory(&merged->waiters) +
           (merged->frames.count + merged->stacks.count + merged->sums.count) *
               sizeof(struct pair_slot);
}

/* A function without a name is known by its start. */
static uint32_t add_stack(struct merged_samples *merged, uint32_t symbol, uint32_t caller,
                          const struct row_stack *stack)
{
    struct row *row = merged->row;
    bool has_name = *row_text(row, row->symbols.items[symbol].name);
    uint64_t address = has_name ? 0 : stack->address - stack->depth;
    uint64_t frame =
        has_name
            ? symbol
            : (uint64_t)pair_table_add(&merged->frames, address, symbol, merged->frames.count + 1)
                  << 32;
    uint32_t number = pair_table_add(&merged->stacks, frame, caller, row->stacks.count);

    if (number == row->stacks.count)
        row_add_stack(
            row, (struct row_stack){
                     .symbol = symbol, .caller = caller, .address = address, .line = LINE_THINNED});
    return number;
}

/* Returns the merged row's number for each of the batch's. The caller frees it. */
static uint32_t *add_stacks(struct merged_samples *merged, const struct row *batch)
{
    AUTO_FREE uint32_t *symbols = allocate(batch->symbols.count, sizeof(*symbols));
    uint32_t *stacks = allocate(batch->stacks.count, sizeof(*stacks));

    for (size_t i = 0; i < batch->symbols.count; i++) {
        const struct content_key *key = &batch->symbols.items[i].key;
        bool is_new;

        symbols[i] = intern_add(&merged->symbols, key, sizeof(*key), &is_new);
        if (is_new)
            row_copy_symbol(merged->row, batch, i);
    }
    stacks[STACK_TRUNCATED] = STACK_TRUNCATED;
    for (size_t i = STACK_FIRST; i < batch->stacks.count; i++) {
        const struct row_stack *stack = &batch->stacks.items[i];

        stacks[i] = add_stack(merged, symbols[stack->symbol], stacks[stack->caller], stack);
    }
    return stacks;
}

/* NULL if the wait is on no futex that is known. */
static char *waiter_key(const char *attributes, uint32_t tid)
{
    AUTO_FREE char *futex = label_set_find(attributes, ATTRIBUTE_FUTEX);

    return futex && *futex ? text_format("%u %s", tid, futex) : NULL;
}

static void add_waiters(struct merged_samples *merged, const Virtprof__RowDetails *details)
{
    for (size_t i = 0; i < details->n_threads; i++) {
        const Virtprof__RowThread *thread = details->threads[i];
        AUTO_FREE char *key =
            waiter_key(details_label_set(details, thread->attributes), thread->tid);

        if (key)
            intern_add_text(&merged->waiters, key);
    }
}

/* A report takes a futex for a lock if its waiters wake each other, which only TIDs can show. */
static char *mark_waker(const struct merged_samples *merged, const char *attributes)
{
    AUTO_FREE char *tid = label_set_find(attributes, ATTRIBUTE_WAKER_TID);
    AUTO_FREE char *key = tid ? waiter_key(attributes, strtoul(tid, NULL, 10)) : NULL;
    bool waits = key && intern_find(&merged->waiters, key, strlen(key)) != INTERN_NONE;

    return text_format("%s%s", attributes, waits ? ATTRIBUTE_WAKER_WAITS "=yes\n" : "");
}

/* Only the last part of a long wait has a waker, and a report finds it by the thread's TID. */
static uint32_t find_wait(struct merged_samples *merged, uint32_t process, uint32_t tid,
                          const char *attributes)
{
    AUTO_FREE char *wait = label_set_find(attributes, ATTRIBUTE_WAIT);

    if (!wait)
        return 0;

    AUTO_FREE char *key = text_format("%u %u %s", process, tid, wait);
    AUTO_FREE char *waker = select_labels(attributes, attributes_of_waker, true);
    uint32_t number = intern_add_text(&merged->waits, key) + 1;

    if (!*waker)
        return number;
    map_put(&merged->wakers, number, (void *)(uintptr_t)intern_add_text(&merged->texts, waker));
    return 0;
}

static uint32_t add_thread(struct merged_samples *merged, uint32_t process,
                           const Virtprof__RowThread *thread, const Virtprof__RowDetails *details)
{
    const char *labels = details_label_set(details, thread->labels);
    AUTO_FREE char *attributes = mark_waker(merged, details_label_set(details, thread->attributes));
    AUTO_FREE char *kept = select_labels(attributes, attributes_given_up, false);
    struct merged_thread key = {.wait = find_wait(merged, process, thread->tid, attributes)};

    key.name = intern_add_text(&merged->texts, thread->process_name);
    key.labels = intern_add_text(&merged->texts, labels);
    key.attributes = intern_add_text(&merged->texts, kept);
    map_put(merged->process_keys, process, (void *)(uintptr_t)key_of_labels(labels));
    return intern_add(&merged->threads, &key, sizeof(key), NULL);
}

/* A count that would overflow goes on in another sum. */
static void add_sum(struct merged_samples *merged, struct row_sum sum)
{
    struct row *row = merged->row;
    uint64_t series = (uint64_t)sum.thread << 32 | sum.kind;
    uint32_t number = pair_table_add(&merged->sums, series, sum.stack, row->sums.count + 1);

    if (number <= row->sums.count && row->sums.items[number - 1].count <= UINT32_MAX - sum.count) {
        row->sums.items[number - 1].count += sum.count;
        row->sums.items[number - 1].weight += sum.weight;
        return;
    }
    ARRAY_PUSH(&row->sums, sum);
    pair_table_slot(&merged->sums, series, sum.stack)->value = row->sums.count;
}

/* `sums` are all of one thread and kind. */
static void add_series(struct merged_samples *merged, struct profile *profile,
                       struct profile_sample like, uint32_t thread, const uint32_t *stacks,
                       const struct row_sum *sums, const struct row_sum *end)
{
    struct profile_sample total = like;
    double share = overlap_share(profile, &like), carry = 0;

    for (const struct row_sum *sum = sums; sum < end; sum++) {
        total.count += like.count = sum->count;
        total.weight += like.weight = sum->weight;
        if (share == 1 || overlap_cut(profile, &like, share, &carry))
            add_sum(merged, (struct row_sum){thread, stacks[sum->stack], sum->kind, like.count,
                                             like.weight});
    }
    overlap_leave_out(profile, &total, share);
}

void merged_samples_add(struct merged_samples *merged, struct profile *profile,
                        const struct batch_header *header, const struct row *batch,
                        const Virtprof__RowDetails *details)
{
    AUTO_FREE uint32_t *stacks = add_stacks(merged, batch);

    add_waiters(merged, details);
    for (size_t first = 0, end = 0; first < batch->sums.count; first = end) {
        const struct row_sum *sums = batch->sums.items;
        const Virtprof__RowThread *thread = details->threads[sums[first].thread];
        struct profile_sample like = {
            .thread = details_add_thread(profile, header->guest, header->run, thread, NULL, NULL),
            .sampling = header->sampling,
        };
        uint32_t process = profile->threads.items[like.thread].process;

        while (end < batch->sums.count && sums[end].thread == sums[first].thread &&
               sums[end].kind == sums[first].kind)
            end++;
        profile_set_kind(profile, &like, sums[first].kind);
        add_series(merged, profile, like, add_thread(merged, process, thread, details), stacks,
                   sums + first, sums + end);
    }
}

static const char *text_of(const struct merged_samples *merged, uint32_t number)
{
    return intern_key(&merged->texts, number);
}

/* Returns its number among the row's threads, which are in `threads`. */
static uint32_t finish_thread(struct merged_samples *merged, struct merged_thread thread,
                              struct intern *threads, struct intern *label_sets)
{
    AUTO_FREE char *attributes =
        text_format("%s%s", text_of(merged, thread.attributes),
                    text_of(merged, (uintptr_t)map_get(&merged->wakers, thread.wait)));
    Virtprof__RowThread sent = VIRTPROF__ROW_THREAD__INIT;
    bool is_new;

    sent.process_name = (char *)text_of(merged, thread.name);
    sent.thread_name = THINNED_THREAD;
    sent.process_start = key_of_labels(text_of(merged, thread.labels));
    sent.labels = intern_add_text(label_sets, text_of(merged, thread.labels));
    sent.attributes = intern_add_text(label_sets, attributes);
    thread = (struct merged_thread){thread.name, sent.labels, sent.attributes, 0};

    uint32_t number = intern_add(threads, &thread, sizeof(thread), &is_new);

    if (is_new)
        row_add_thread(merged->row, &sent);
    return number;
}

void merged_samples_finish(struct merged_samples *merged)
{
    struct row *row = merged->row;
    AUTO(intern) struct intern threads = {0}, label_sets = {0};
    AUTO_FREE uint32_t *numbers = allocate(merged->threads.count, sizeof(*numbers));
    AUTO(array) __typeof__(row->sums) sums = row->sums;

    intern_add_text(&label_sets, "");
    for (uint32_t i = 0; i < merged->threads.count; i++) {
        const struct merged_thread *thread = intern_key(&merged->threads, i);

        numbers[i] = finish_thread(merged, *thread, &threads, &label_sets);
    }
    row_add_label_sets(row, &label_sets);
    row->sums = (__typeof__(row->sums)){0};
    pair_table_release(&merged->sums);
    ARRAY_EACH (sum, &sums) {
        sum->thread = numbers[sum->thread];
        row->sample_count += sum->count;
        add_sum(merged, *sum);
    }
}
