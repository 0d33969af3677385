#include "agent/runtime/ruby/iseq.h"

#include "common/text.h"

/*
 * A position's rank is how many line entries start at or before it. The first ranks are stored
 * whole. Each block of later positions has the rank before it, subtotals, and a bit for each.
 */
#define STORED_RANKS 54
#define RANKS_IN_A_WORD 9
#define RANK_BITS 7
#define BLOCK_POSITIONS 512
#define BLOCK_SIZE 80
#define BLOCK_BITS 16

static size_t size_of_ranks(uint64_t positions)
{
    return sizeof(uint64_t) * howmany(MIN(positions, STORED_RANKS), RANKS_IN_A_WORD) +
           BLOCK_SIZE * howmany(positions - MIN(positions, STORED_RANKS), BLOCK_POSITIONS);
}

static uint32_t rank_of(struct cursor ranks, uint32_t position)
{
    if (position < STORED_RANKS) {
        cursor_take(&ranks, position / RANKS_IN_A_WORD * sizeof(uint64_t));
        return cursor_u64(&ranks) >> position % RANKS_IN_A_WORD * RANK_BITS &
               ((1 << RANK_BITS) - 1);
    }
    position -= STORED_RANKS;
    cursor_take(&ranks,
                size_of_ranks(STORED_RANKS) + (size_t)(position / BLOCK_POSITIONS) * BLOCK_SIZE);

    uint32_t rank = cursor_u32(&ranks);

    cursor_take(&ranks, BLOCK_BITS - sizeof(rank));
    for (position %= BLOCK_POSITIONS; position >= 64; position -= 64)
        rank += __builtin_popcountll(cursor_u64(&ranks));
    return rank + __builtin_popcountll(cursor_u64(&ranks) << (63 - position));
}

/* A frame's position is that of its next instruction. */
uint32_t ruby_iseq_line(const struct ruby_iseq *iseq, uint32_t position)
{
    uint32_t next = (position - iseq->start) & RUBY_POSITION_MASK;
    struct cursor lines = iseq->lines;

    if (next > iseq->size)
        return 0;

    uint32_t rank = lines.size > RUBY_LINE_ENTRY_SIZE ? rank_of(iseq->ranks, next - (next > 0)) : 1;

    cursor_take(&lines, ((size_t)rank - 1) * RUBY_LINE_ENTRY_SIZE);
    return MAX((int32_t)cursor_u32(&lines), 0);
}

static bool is_iseq(struct runtime_process *process, uint64_t address, uint64_t body)
{
    return (ruby_flags(process, address) & RUBY_MEMO_MASK) == RUBY_MEMO_ISEQ &&
           runtime_word(process, address + RUBY_ISEQ_BODY) == body;
}

static struct cursor keep_table(struct runtime_process *process, uint64_t pointer, uint64_t size)
{
    AUTO(buffer) struct buffer room = {0};

    return runtime_keep(process,
                        runtime_load(process, runtime_word(process, pointer), size, &room));
}

struct ruby_iseq *ruby_iseq_read(struct runtime_process *process, uint64_t address)
{
    const struct ruby_layout *layout = ((struct ruby *)process->state)->layout;
    uint64_t body = runtime_word(process, address + RUBY_ISEQ_BODY);
    AUTO(buffer) struct buffer file = {0};
    AUTO(buffer) struct buffer base = {0};
    AUTO(buffer) struct buffer label = {0};
    struct {
        uint64_t path, base_label, label;
    } location;

    /* A file has the path that it was loaded by, and its real one. */
    runtime_read(process, body + layout->offsets.body_location, &location, sizeof(location));
    if (!is_iseq(process, address, body) || !ruby_read_string(process, location.label, &label) ||
        !ruby_read_string(process, location.base_label, &base) ||
        !(ruby_read_string(process, ruby_array_item(process, location.path, 1), &file) ||
          ruby_read_string(process, ruby_array_item(process, location.path, 0) ?: location.path,
                           &file)))
        return NULL;

    uint64_t bytecode = runtime_word(process, body + RUBY_BODY_BYTECODE);
    uint32_t size = runtime_number(process, body + RUBY_BODY_SIZE, sizeof(size));
    uint64_t entries = runtime_number(process, body + layout->body_line_count, sizeof(uint32_t));
    struct ruby_iseq *iseq = runtime_allocate(process, sizeof(*iseq));

    *iseq = (struct ruby_iseq){
        .label = memcpy(runtime_allocate(process, label.size + 1), buffer_text(&label), label.size),
        .base_label =
            text_ends_with(buffer_text(&label), buffer_text(&base)) ? label.size - base.size : 0,
        .file = source_frames_add_text(process->sources, buffer_text(&file)),
        .start = bytecode / sizeof(uint64_t),
        .size = size,
        .lines = keep_table(process, body + layout->body_lines, entries * RUBY_LINE_ENTRY_SIZE),
        .ranks = keep_table(process, body + layout->body_line_ranks,
                            entries > 1 ? size_of_ranks(size) : 0),
    };
    /* An instruction is the address of its label in the interpreter. */
    if (!process->interpreter.end)
        process->interpreter_address = runtime_word(process, bytecode);
    return is_iseq(process, address, body) ? iseq : NULL;
}
