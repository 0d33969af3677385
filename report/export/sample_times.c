#include "report/export/sample_times.h"

/* Of batches that began before a sample: as many runs as can sample one guest at a time. */
#define BATCHES_TRIED 64

/* One thread's sums of one time. */
struct spread_thread {
    const struct profile_sample *sum, *end;
    uint64_t pieces_done; /* of that sum */
    struct profile_sample piece;
    int64_t start;
    double time_by_weight, weight_done;
};

static int by_guest_and_start(const void *one, const void *other)
{
    const struct profile_batch *a = one, *b = other;

    return COMPARE(a->guest, b->guest) ?: COMPARE(a->start, b->start);
}

void batches_sort(struct profile *profile)
{
    ARRAY_SORT(&profile->batches, by_guest_and_start);
}

static bool has_sampling(const struct profile *profile, const struct profile_batch *batch,
                         uint32_t sampling)
{
    const struct profile_sampling *main = &profile->samplings.items[batch->sampling];

    for (size_t i = 0; i < main->other_count; i++)
        if (main->others[i] == sampling)
            return true;
    return batch->sampling == sampling;
}

const struct profile_batch *batch_of_sample(const struct profile *profile,
                                            const struct profile_sample *sample)
{
    const struct profile_thread *thread = &profile->threads.items[sample->thread];
    struct profile_batch key = {.guest = profile->processes.items[thread->process].guest,
                                .start = sample->time};
    const struct profile_batch *batches = profile->batches.items, *nearest = NULL;
    size_t after = 0;

    for (size_t end = profile->batches.count; after < end;) {
        size_t middle = after + (end - after) / 2;

        if (by_guest_and_start(&batches[middle], &key) <= 0)
            after = middle + 1;
        else
            end = middle;
    }
    for (size_t tried = 0; tried < MIN(after, (size_t)BATCHES_TRIED); tried++) {
        const struct profile_batch *batch = &batches[after - 1 - tried];
        int64_t middle = batch->start + (batch->end - batch->start) / 2;

        if (batch->guest != key.guest || (thread->run && thread->run != batch->run) ||
            !has_sampling(profile, batch, sample->sampling))
            continue;
        if (profile->has_batch_times ? sample->time == middle : sample->time <= batch->end)
            return batch;
        nearest = nearest ?: batch;
    }
    return nearest;
}

static uint64_t share_of(uint64_t whole, uint64_t pieces, uint64_t piece)
{
    return whole / pieces + (piece < whole % pieces);
}

/* False if it has no more. Each piece stands at the middle of its part of the batch. */
static bool cut_piece(struct spread_thread *thread, uint64_t piece_limit)
{
    if (thread->sum == thread->end)
        return false;

    const struct profile_sample *sum = thread->sum;
    uint64_t pieces = sum->count ? MIN(sum->count, piece_limit) : 1;

    thread->piece = *sum;
    thread->piece.count = share_of(sum->count, pieces, thread->pieces_done);
    thread->piece.weight = share_of(sum->weight, pieces, thread->pieces_done);
    thread->piece.time =
        thread->start + (int64_t)((thread->weight_done + (double)thread->piece.weight / 2) *
                                  thread->time_by_weight);
    thread->weight_done += (double)thread->piece.weight;
    if (++thread->pieces_done == pieces) {
        thread->sum++;
        thread->pieces_done = 0;
    }
    return true;
}

static bool is_before(const struct spread_thread *one, const struct spread_thread *other)
{
    return (COMPARE(one->piece.time, other->piece.time)
                ?: COMPARE(one->piece.thread, other->piece.thread)) < 0;
}

static void add_thread(struct sample_spreader *spreader)
{
    const struct profile *profile = spreader->profile;
    const struct profile_sample *first = spreader->sums;
    bool is_sum = profile->has_batch_times || profile->samplings.items[first->sampling].is_untimed;
    const struct profile_batch *batch = is_sum ? batch_of_sample(profile, first) : NULL;
    struct spread_thread thread = {first, first, .start = batch ? batch->start : first->time};
    double weight = 0;

    for (; thread.end < first + spreader->count && thread.end->time == first->time &&
           thread.end->thread == first->thread;
         thread.end++)
        weight += (double)thread.end->weight;
    spreader->sums = thread.end;
    spreader->count -= thread.end - first;
    thread.time_by_weight = batch && weight ? (double)(batch->end - batch->start) / weight : 0;
    cut_piece(&thread, spreader->piece_limit);
    ARRAY_PUSH(&spreader->heap, thread);

    struct spread_thread *heap = spreader->heap.items;
    size_t at = spreader->heap.count - 1;

    for (; at && is_before(&thread, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = thread;
}

static void replace_first(struct sample_spreader *spreader, struct spread_thread thread)
{
    struct spread_thread *heap = spreader->heap.items;
    size_t at = 0;

    for (size_t child; (child = 2 * at + 1) < spreader->heap.count; at = child) {
        child += child + 1 < spreader->heap.count && is_before(&heap[child + 1], &heap[child]);
        if (!is_before(&heap[child], &thread))
            break;
        heap[at] = heap[child];
    }
    heap[at] = thread;
}

bool sample_spreader_next(struct sample_spreader *spreader, struct profile_sample *piece)
{
    /* A store's sums are in the order of their batches' middles, so any may start first. */
    while (spreader->count && (spreader->profile->has_batch_times || !spreader->heap.count ||
                               spreader->sums->time < spreader->heap.items->piece.time))
        add_thread(spreader);
    if (!spreader->heap.count)
        return false;

    struct spread_thread first = spreader->heap.items[0];

    *piece = first.piece;
    if (!cut_piece(&first, spreader->piece_limit))
        first = spreader->heap.items[--spreader->heap.count];
    replace_first(spreader, first);
    return true;
}

void sample_spreader_auto(struct sample_spreader *spreader)
{
    ARRAY_RELEASE(&spreader->heap);
}
