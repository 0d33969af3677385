#include "agent/batch/batcher.h"

#include "agent/batch/stack_table.h"
#include "agent/target/vmm.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "proto/batch_writer.h"
#include "proto/label_set.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>

#define STACK_TABLE_LIMIT (16 * MIB)
#define WAKER_STACK_LIMIT 4096 /* in a store, each may take as much as the longest text */

struct batcher {
    struct module_cache *modules;
    struct batch_writer *writer;
    struct stack_table *stacks;
    int64_t run_began;
    size_t waker_stacks; /* in the open batch */
    struct design_effect design_effect;
    volatile struct batcher_counts *counts;
};

static void renew_stack_table(struct batcher *batcher)
{
    stack_table_free(batcher->stacks);
    batcher->stacks = stack_table_new(batch_writer_dictionary(batcher->writer));
}

struct batcher *batcher_new(struct module_cache *modules, Virtprof__Machine *machine,
                            uint64_t first_number, volatile struct batcher_counts *counts)
{
    struct batcher *batcher = NEW(struct batcher);

    batcher->modules = modules;
    batcher->writer = batch_writer_new(machine, first_number);
    batcher->counts = counts;
    batcher->run_began = INT64_MAX;
    renew_stack_table(batcher);
    return batcher;
}

void batcher_free(struct batcher *batcher)
{
    if (!batcher)
        return;
    stack_table_free(batcher->stacks);
    batch_writer_free(batcher->writer);
    free(batcher);
}

void batcher_begin(struct batcher *batcher, int64_t time)
{
    batcher->run_began = time;
    batch_writer_begin(batcher->writer, time);
}

/* NULL unless it is one. A VMM need not name its threads. */
static char *vcpu_labels(const struct thread *thread)
{
    const char *set = thread->process->labels.set;
    int number = vmm_vcpu_number(thread->name);

    if (number >= 0)
        return text_format("%s" LABEL_VCPU "=%d\n", set, number);
    return thread->is_vcpu ? text_format("%s" LABEL_VCPU "=TID %d\n", set, thread->tid) : NULL;
}

static uint32_t number_thread(struct batcher *batcher, const struct thread *thread, int64_t time)
{
    struct process *process = thread->process;

    if (!process->ended)
        process_labels_refresh(&process->labels, process->pid, process->name, time);

    AUTO_FREE char *of_vcpu = process->labels.is_vmm ? vcpu_labels(thread) : NULL;
    struct thread_description description = {process->pid,   thread->tid,
                                             process->start, process->name,
                                             thread->name,   of_vcpu ?: process->labels.set};

    return dictionary_add_thread(batch_writer_dictionary(batcher->writer), &description);
}

void batcher_add(struct batcher *batcher, const struct sample *sample)
{
    if (sample->time < batcher->run_began)
        return;

    struct sample_description description = {
        .kind = sample->kind,
        .cpu = sample->cpu,
        .time = sample->time,
        .weight = sample->weight,
        .thread = number_thread(batcher, sample->thread, sample->time),
        .stack = stack_table_add(batcher->stacks, &sample->stack),
        .sample_type = sample->type,
        .attributes = sample->attributes,
    };

    if (sample->waker_stack && sample->waker_stack->count) {
        description.stack_attribute_key = ATTRIBUTE_WAKER_STACK;
        description.stack_attribute = stack_table_add(batcher->stacks, sample->waker_stack);
        batcher->waker_stacks++;
    }
    batch_writer_add(batcher->writer, &description);
    sample->thread->account.was_sampled = sample->thread->account.is_unjudged = true;
    if (sample->kind <= VIRTPROF__KIND__KIND_STOLEN && sample->thread->process->cpu_account)
        cpu_account_add_sample(sample->thread->process->cpu_account, sample->time, sample->weight);
    batcher->counts->samples++;
    batcher->counts->used += sample->kind == VIRTPROF__KIND__KIND_USED;
    batcher->counts->latest_time = MAX(batcher->counts->latest_time, sample->time);
}

void batcher_reweigh(struct batcher *batcher, uint64_t from, uint64_t to)
{
    batch_writer_reweigh(batcher->writer, from, to);
}

void batcher_lose(struct batcher *batcher, Virtprof__Cause cause, uint64_t count)
{
    batcher->counts->lost += count;
    batch_writer_lose(batcher->writer, cause, count);
}

void batcher_note(struct batcher *batcher, const char *format, ...)
{
    char text[STRING_SIZE_LIMIT];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    batch_writer_note(batcher->writer, batcher->run_began == INT64_MAX ? 0 : clock_monotonic(),
                      text);
}

struct design_effect *batcher_design_effect(struct batcher *batcher)
{
    return &batcher->design_effect;
}

bool batcher_is_full(const struct batcher *batcher)
{
    return batcher->waker_stacks >= WAKER_STACK_LIMIT ||
           batch_writer_is_full(batcher->writer, stack_table_count_new_frames(batcher->stacks));
}

Virtprof__Batch *batcher_close(struct batcher *batcher, Virtprof__Sampling *sampling, int64_t time)
{
    module_cache_refresh(batcher->modules);
    stack_table_symbolize(batcher->stacks);
    design_effect_describe(&batcher->design_effect, sampling);
    return batch_writer_close(batcher->writer, sampling, time, clock_wall() - clock_monotonic());
}

static void start_segment(struct batcher *batcher)
{
    batch_writer_start_segment(batcher->writer);
    renew_stack_table(batcher);

    struct mallinfo2 heap = mallinfo2();

    log_debug("a segment starts with %zu bytes allocated", heap.uordblks + heap.hblkhd);
}

void batcher_next(struct batcher *batcher)
{
    batcher->waker_stacks = 0;
    if (batch_writer_next(batcher->writer) ||
        stack_table_memory(batcher->stacks) >= STACK_TABLE_LIMIT)
        start_segment(batcher);
}
