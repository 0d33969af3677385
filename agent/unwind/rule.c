#include "agent/unwind/rule.h"

#include "agent/symbols/module_parts.h"
#include "agent/unwind/signal_frame.h"
#include "common/text.h"

#define ENTRY_CODE_SIZE 96 /* the dynamic linker's, which has no table, is the longest */

#if defined(__x86_64__)

static bool has_frame_record(const struct rule *rule)
{
    return rule->base == REGISTER_FP && rule->fp_offset == -rule->cfa_offset &&
           rule->return_offset == rule->fp_offset + 8;
}

static struct rule go_offsets(int32_t frame_size)
{
    return (struct rule){RULE_OFFSETS,
                         REGISTER_SP,
                         .has_frame_record = frame_size > 0,
                         .cfa_offset = frame_size + 8,
                         .return_offset = -8,
                         .fp_offset = frame_size > 0 ? -16 : 0};
}

#else

/* GCC's tables count from the stack pointer even so. The two are saved as a pair only for this. */
static bool has_frame_record(const struct rule *rule)
{
    return rule->fp_offset && rule->return_offset == rule->fp_offset + 8;
}

static struct rule go_offsets(int32_t frame_size)
{
    return (struct rule){RULE_OFFSETS,
                         REGISTER_SP,
                         .has_frame_record = frame_size > 0,
                         .cfa_offset = frame_size,
                         .return_offset = -frame_size,
                         .fp_offset = frame_size > 0 ? -frame_size - 8 : 0};
}

#endif

static struct rule rule_of_go(const struct go_function *function)
{
    /* These two leave the goroutine for good: it may already be running elsewhere. */
    if (function->is_outermost || text_equal(function->name, "runtime.mcall") ||
        text_equal(function->name, "runtime.morestack"))
        return (struct rule){.kind = RULE_OUTERMOST};
    if (function->switches_stacks || function->frame_size < 0 ||
        function->frame_size > INT32_MAX / 2)
        return (struct rule){RULE_FRAME_POINTER, .has_frame_record = true};
    return go_offsets((int32_t)function->frame_size);
}

static bool reduce_location(const struct location *location, int32_t *offset)
{
    *offset = location->kind == AT_OFFSET ? location->offset : 0;
    return *offset < 0 ? *offset > INT32_MIN : location->kind == UNCHANGED;
}

static struct rule rule_of_row(const struct row *row, bool is_signal_frame)
{
    struct rule rule = {RULE_OFFSETS, row->cfa.base, .cfa_offset = row->cfa.offset};

    if (row->registers[row->return_register].kind == UNDEFINED)
        return (struct rule){.kind = RULE_OUTERMOST};
    if (is_signal_frame || row->cfa.kind != IN_REGISTER || row->cfa.offset < 0 ||
        row->return_register != REGISTER_RETURN || row->registers[REGISTER_SP].kind != UNCHANGED ||
        !reduce_location(&row->registers[REGISTER_RETURN], &rule.return_offset) ||
        !reduce_location(&row->registers[REGISTER_FP], &rule.fp_offset))
        return (struct rule){.kind = RULE_ROW};
    rule.has_frame_record = has_frame_record(&rule);
    return rule;
}

bool rule_find_row(struct frame frame, struct row *row, bool *is_signal_frame)
{
    struct frame_entry entry;

    if (!frame.module->binary ||
        !binary_find_frame_entry(frame.module->binary, frame.address, &entry))
        return false;
    *is_signal_frame = entry.is_signal_frame;
    return row_find(&entry, frame.address, row);
}

struct rule rule_for(struct frame frame)
{
    struct binary *binary = frame.module->binary;
    struct elf_file *file = binary ? binary_elf(binary) : NULL;
    struct go_function function;
    struct row row;
    bool is_signal_frame = false;

    if (!file || !elf_file_is_native(file))
        return (struct rule){.kind = RULE_NONE};
    if (binary_find_go_function(binary, frame.address, &function))
        return rule_of_go(&function);

    bool has_row = rule_find_row(frame, &row, &is_signal_frame);

    if ((!has_row || is_signal_frame) && signal_frame_is_at(file, frame.address))
        return (struct rule){.kind = RULE_SIGNAL};
    if (has_row)
        return rule_of_row(&row, is_signal_frame);
    if (file->header.e_entry && frame.address - file->header.e_entry < ENTRY_CODE_SIZE)
        return (struct rule){.kind = RULE_OUTERMOST};
    return (struct rule){.kind = RULE_NONE};
}
