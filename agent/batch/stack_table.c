#include "agent/batch/stack_table.h"

#include "agent/elf/memory_budget.h"
#include "common/hash.h"
#include "common/intern.h"
#include "common/map.h"

/*
 * A stack is known by a seeded 64-bit hash of its frames, so a sample takes one look-up and not one
 * for each frame. Two of the stacks in a full segment share a hash once in 100 million segments.
 */
struct stack_table {
    struct dictionary_writer *dictionary;
    struct intern frames;
    uint32_t frames_symbolized;
    struct map numbers;
    uint64_t hashes[STACK_DEPTH_LIMIT + 1]; /* of the stack in hand, from each frame outwards */
};

struct stack_table *stack_table_new(struct dictionary_writer *dictionary)
{
    struct stack_table *table = NEW(struct stack_table);

    table->dictionary = dictionary;
    return table;
}

static const struct frame *frame_at(const struct stack_table *table, uint32_t number)
{
    return intern_key(&table->frames, number);
}

void stack_table_free(struct stack_table *table)
{
    if (!table)
        return;
    for (uint32_t i = 0; i < table->frames.count; i++)
        module_release(frame_at(table, i)->module);
    intern_release(&table->frames);
    map_release(&table->numbers);
    free(table);
}

static uint32_t number_frame(struct stack_table *table, const struct frame *frame)
{
    bool is_new;
    uint32_t number = intern_add(&table->frames, frame, sizeof(*frame), &is_new);

    if (is_new)
        module_retain(frame->module);
    return number;
}

static void hash_frames(const struct stack *stack, uint64_t *hashes)
{
    hashes[stack->count] = stack->is_complete;
    for (size_t i = stack->count; i-- > 0;)
        hashes[i] = hash_after(hashes[i + 1], &stack->frames[i], sizeof(stack->frames[i]));
}

uint32_t stack_table_add(struct stack_table *table, const struct stack *stack)
{
    uintptr_t number = 0;
    size_t unknown = 0;

    hash_frames(stack, table->hashes);
    while (unknown < stack->count &&
           !(number = (uintptr_t)map_get(&table->numbers, table->hashes[unknown])))
        unknown++;
    if (!number)
        number = stack->is_complete ? STACK_COMPLETE : STACK_TRUNCATED;
    while (unknown-- > 0) {
        uint32_t frame = number_frame(table, &stack->frames[unknown]);

        number = dictionary_add_stack(table->dictionary, frame, number);
        map_put(&table->numbers, table->hashes[unknown], (void *)number);
    }
    return number;
}

size_t stack_table_count_new_frames(const struct stack_table *table)
{
    return table->frames.count - table->frames_symbolized;
}

void stack_table_symbolize(struct stack_table *table)
{
    for (uint32_t i = table->frames_symbolized; i < table->frames.count; i++)
        frame_announce(*frame_at(table, i));
    while (table->frames_symbolized < table->frames.count) {
        struct frame_description frame =
            frame_describe(*frame_at(table, table->frames_symbolized++));

        dictionary_add_frame(table->dictionary, &frame);
        budget_enforce();
    }
}

size_t stack_table_memory(const struct stack_table *table)
{
    return intern_memory(&table->frames) + table->numbers.capacity * sizeof(struct map_entry);
}
