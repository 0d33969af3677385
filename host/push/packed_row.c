#include "host/push/packed_row.h"

#include "common/intern.h"
#include "common/pair_table.h"
#include "report/export/protobuf_writer.h"

struct merged_frame {
    uint32_t symbol;
    uint64_t place;
};

/* What is asked of a symbol for each of its stacks, in a few lines of the cache. */
struct merged_symbol {
    uint64_t first_place;
    uint32_t first_frame;
    uint32_t number; /* among those that are not hidden */
    bool has_name, is_hidden;
};

struct merged_stack {
    uint32_t frame, caller;
    uint32_t first_callee;
};

/*
 * Most of a row's stacks differ only in their addresses. And most symbols have one frame, and most
 * stacks one callee, so only the others are in the tables.
 */
struct merged_row {
    ARRAY(struct merged_frame) frames; /* from 1 */
    ARRAY(struct merged_stack) stacks; /* from STACK_FIRST */
    struct merged_symbol *symbols;
    uint32_t symbol_count;
    uint32_t *numbers; /* of the stacks, by the row's */
    struct pair_table other_frames, other_callees;
};

static void merged_row_auto(struct merged_row *merged)
{
    ARRAY_RELEASE(&merged->frames);
    ARRAY_RELEASE(&merged->stacks);
    free(merged->symbols);
    free(merged->numbers);
    pair_table_release(&merged->other_frames);
    pair_table_release(&merged->other_callees);
}

static uint32_t merge_frame(struct merged_row *merged, uint32_t symbol, uint64_t place)
{
    struct merged_symbol *known = &merged->symbols[symbol];
    uint32_t next = merged->frames.count;

    if (!known->first_frame) {
        known->first_frame = next;
        known->first_place = place;
    }

    uint32_t frame = place == known->first_place
                         ? known->first_frame
                         : pair_table_add(&merged->other_frames, place, symbol, next);

    if (frame == next)
        ARRAY_PUSH(&merged->frames, (struct merged_frame){known->number, place});
    return frame;
}

static uint32_t merge_stack(struct merged_row *merged, uint32_t frame, uint32_t caller)
{
    uint32_t *first = &merged->stacks.items[caller].first_callee, next = merged->stacks.count;

    if (*first && merged->stacks.items[*first].frame == frame)
        return *first;

    uint32_t stack =
        *first ? pair_table_add(&merged->other_callees, frame, caller, next) : (*first = next);

    if (stack == next)
        ARRAY_PUSH(&merged->stacks, (struct merged_stack){frame, caller, 0});
    return stack;
}

static struct merged_row merge(const struct row *row)
{
    struct merged_row merged = {.symbols =
                                    allocate(row->symbols.count, sizeof(struct merged_symbol)),
                                .numbers = allocate(row->stacks.count, sizeof(uint32_t))};

    pair_table_reserve(&merged.other_frames, row->symbols.count);
    pair_table_reserve(&merged.other_callees, row->sums.count);
    ARRAY_RESERVE(&merged.stacks, row->stacks.count);
    ARRAY_PUSH(&merged.frames, (struct merged_frame){0});
    for (uint32_t root = 0; root < STACK_FIRST; root++) {
        ARRAY_PUSH(&merged.stacks, (struct merged_stack){0});
        merged.numbers[root] = root;
    }
    for (size_t i = 0; i < row->symbols.count; i++) {
        const struct row_symbol *symbol = &row->symbols.items[i];

        merged.symbols[i].has_name = *row_text(row, symbol->name);
        merged.symbols[i].is_hidden =
            symbol->frame_kind == VIRTPROF__FRAME_KIND__FRAME_KIND_RUNTIME;
        merged.symbols[i].number = merged.symbol_count;
        merged.symbol_count += !merged.symbols[i].is_hidden;
    }
    for (size_t i = STACK_FIRST; i < row->stacks.count; i++) {
        const struct row_stack *stack = &row->stacks.items[i];
        const struct merged_symbol *symbol = &merged.symbols[stack->symbol];
        uint64_t place = symbol->has_name ? stack->line : stack->address - stack->depth;
        uint32_t caller = merged.numbers[stack->caller];

        merged.numbers[i] =
            symbol->is_hidden
                ? caller
                : merge_stack(&merged, merge_frame(&merged, stack->symbol, place), caller);
    }
    return merged;
}

static void pack_text(struct buffer *out, const char *text)
{
    buffer_append(out, text, strlen(text) + 1);
}

static void pack_symbols(const struct row *row, const struct merged_row *merged, struct buffer *out)
{
    AUTO(intern) struct intern modules = {0};
    AUTO(buffer) struct buffer module = {0};

    protobuf_varint(out, merged->symbol_count);
    ARRAY_EACH (symbol, &row->symbols) {
        bool is_new;

        if (merged->symbols[symbol - row->symbols.items].is_hidden)
            continue;
        module.size = 0;
        pack_text(&module, row_text(row, symbol->path));
        protobuf_varint(&module, symbol->module_kind);
        protobuf_varint(&module, symbol->build_id_size);
        buffer_append(&module, row_text(row, symbol->build_id), symbol->build_id_size);
        protobuf_varint(out, intern_add(&modules, module.bytes, module.size, &is_new));
        if (is_new)
            buffer_append(out, module.bytes, module.size);
        protobuf_varint(out, symbol->frame_kind);
        pack_text(out, row_text(row, symbol->name));
        pack_text(out, row_text(row, symbol->file));
    }
}

void row_pack(const struct row *row, struct buffer *out)
{
    AUTO(merged_row) struct merged_row merged = merge(row);

    pack_text(out, row->guest);
    buffer_append(out, row->run_id, RUN_ID_SIZE);
    protobuf_varint(out, row->number);
    protobuf_varint(out, row->fingerprint);
    protobuf_varint(out, row->start);
    protobuf_varint(out, row->details.size);
    buffer_append(out, row->details.bytes, row->details.size);
    pack_symbols(row, &merged, out);
    protobuf_varint(out, merged.frames.count - 1);
    for (size_t i = 1; i < merged.frames.count; i++) {
        protobuf_varint(out, merged.frames.items[i].symbol);
        protobuf_varint(out, merged.frames.items[i].place);
    }
    protobuf_varint(out, merged.stacks.count - STACK_FIRST);
    for (size_t i = STACK_FIRST; i < merged.stacks.count; i++) {
        protobuf_varint(out, merged.stacks.items[i].frame - 1);
        protobuf_varint(out, i - merged.stacks.items[i].caller);
    }
    protobuf_varint(out, row->sums.count);
    ARRAY_EACH (sum, &row->sums) {
        uint64_t fields[] = {sum->thread, merged.numbers[sum->stack], sum->kind, sum->count,
                             sum->weight};

        TABLE_EACH (field, fields)
            protobuf_varint(out, *field);
    }
}

struct row_identity packed_row_identity(struct cursor *packed)
{
    struct row_identity identity = {.guest = cursor_string(packed)};

    identity.run_id = cursor_take(packed, RUN_ID_SIZE);
    identity.number = cursor_uleb(packed);
    identity.fingerprint = cursor_uleb(packed);
    return identity;
}
