#include "agent/runtime/dotnet/unwind_info.h"

#include "agent/elf/instruction.h"
#include "agent/runtime/dotnet/sorted_rows.h"

#define FRAME_SIZE_LIMIT (1 << 28)
#define EPILOGUE_SIZE 64
#define NOT_SAVED INT64_MIN
#define X86_64_FP 5
#define ARM64_FP 29
#define ARM64_LINK 30

/* A frame as it is taken down. All three are from the register `base`. */
struct undone_frame {
    uint8_t base;
    int64_t sp, fp_slot, return_slot;
};

#define WHOLE_FRAME ((struct undone_frame){REGISTER_SP, 0, NOT_SAVED, NOT_SAVED})

static int32_t offset_of_slot(const struct undone_frame *frame, int64_t slot)
{
    return slot == NOT_SAVED ? 0 : (int32_t)(slot - frame->sp);
}

static struct rule rule_of(const struct undone_frame *frame)
{
    if (frame->sp < 0 || frame->sp > FRAME_SIZE_LIMIT)
        return (struct rule){.kind = RULE_NONE};
    return (struct rule){RULE_OFFSETS, frame->base, .cfa_offset = (int32_t)frame->sp,
                         .return_offset = offset_of_slot(frame, frame->return_slot),
                         .fp_offset = offset_of_slot(frame, frame->fp_slot)};
}

static void pop_return_address(struct undone_frame *frame)
{
    frame->return_slot = frame->sp;
    frame->sp += sizeof(uint64_t);
}

/* The prologue had put the frame pointer this far above the stack pointer. */
static void go_by_frame_pointer(struct undone_frame *frame, int64_t distance)
{
    frame->base = REGISTER_FP;
    frame->sp = -distance;
}

enum x86_64_operation {
    PUSH,
    ALLOCATE_LARGE,
    ALLOCATE_SMALL,
    SET_FP,
    SAVE,
    SAVE_FAR,
    SAVE_VECTOR = 8,
    SAVE_VECTOR_FAR,
    SET_FP_FAR = 11, /* .NET's own */
};

struct rule unwind_info_rule_x86_64(struct cursor info, uint64_t offset)
{
    static const uint8_t operand_sizes[16] = {
        [ALLOCATE_LARGE] = 2,  [SAVE] = 2,      [SAVE_FAR] = 4, [SAVE_VECTOR] = 2,
        [SAVE_VECTOR_FAR] = 4, [SET_FP_FAR] = 4};
    struct undone_frame frame = WHOLE_FRAME;
    uint32_t header = cursor_u32(&info);
    struct cursor codes = cursor_slice(&info, UINT64_C(2) * (header >> 16 & 0xff));

    while (cursor_left(&codes)) {
        uint8_t done_at = cursor_u8(&codes), code = cursor_u8(&codes);
        int64_t operation = code & 15, detail = code >> 4;
        int64_t operand = (int64_t)cursor_number(
            &codes, operation == ALLOCATE_LARGE && detail ? 4 : operand_sizes[operation]);

        if (done_at > offset)
            continue;
        if (operation == PUSH) {
            frame.fp_slot = detail == X86_64_FP ? frame.sp : frame.fp_slot;
            frame.sp += 8;
        } else if (operation == ALLOCATE_LARGE) {
            frame.sp += detail ? operand : 8 * operand;
        } else if (operation == ALLOCATE_SMALL) {
            frame.sp += 8 * (detail + 1);
        } else if (operation == SET_FP || operation == SET_FP_FAR) {
            go_by_frame_pointer(&frame, 16 * (operation == SET_FP ? header >> 28 : operand));
        } else if (operation == SAVE && detail == X86_64_FP) {
            frame.fp_slot = frame.sp + 8 * operand;
        } else if (!operand_sizes[operation]) {
            cursor_fail(&codes);
        }
    }
    pop_return_address(&frame);
    return codes.failed || (header & 7) != 1 ? (struct rule){.kind = RULE_NONE} : rule_of(&frame);
}

/* Its first byte tells its size, and is the highest. */
static uint32_t read_arm64_code(struct cursor *codes)
{
    uint32_t code = cursor_u8(codes);

    for (int more = code == 0xe0 ? 3 : code == 0xe2 || code >> 5 == 6; more > 0; more--)
        code = code << 8 | cursor_u8(codes);
    return code;
}

static void restore_arm64(struct undone_frame *frame, uint32_t number, int64_t distance)
{
    if (number == ARM64_FP)
        frame->fp_slot = frame->sp + distance;
    else if (number == ARM64_LINK)
        frame->return_slot = frame->sp + distance;
}

static void restore_arm64_pair(struct undone_frame *frame, uint32_t first, int64_t distance)
{
    restore_arm64(frame, first, distance);
    restore_arm64(frame, first + 1, distance + 8);
}

static bool undo_arm64(struct undone_frame *frame, uint32_t code)
{
    int64_t low_five = code & 0x1f, low_six = code & 0x3f;

    switch (code) {
    case 0x00 ... 0x1f: /* alloc_s */
        frame->sp += 16 * low_five;
        return true;
    case 0x20 ... 0x3f: /* save_r19r20_x */
        frame->sp += 8 * low_five;
        return true;
    case 0x40 ... 0x7f: /* save_fplr */
        restore_arm64_pair(frame, ARM64_FP, 8 * low_six);
        return true;
    case 0x80 ... 0xbf: /* save_fplr_x */
        restore_arm64_pair(frame, ARM64_FP, 0);
        frame->sp += 8 * (low_six + 1);
        return true;
    case 0xc000 ... 0xc7ff:         /* alloc_m */
    case 0xe0000000 ... 0xe0ffffff: /* alloc_l */
        frame->sp += INT64_C(16) * (code & (code >> 16 ? 0xffffff : 0x7ff));
        return true;
    case 0xcc00 ... 0xcfff: /* save_regp_x */
    case 0xda00 ... 0xdbff: /* save_fregp_x */
        frame->sp += 8 * (low_six + 1);
        return true;
    case 0xd000 ... 0xd3ff: /* save_reg */
        restore_arm64(frame, 19 + (code >> 6 & 15), 8 * low_six);
        return true;
    case 0xd400 ... 0xd5ff: /* save_reg_x */
        restore_arm64(frame, 19 + (code >> 5 & 15), 0);
        frame->sp += 8 * (low_five + 1);
        return true;
    case 0xd600 ... 0xd7ff: /* save_lrpair */
        restore_arm64(frame, ARM64_LINK, 8 * low_six + 8);
        return true;
    case 0xde00 ... 0xdeff: /* save_freg_x */
        frame->sp += 8 * (low_five + 1);
        return true;
    case 0xe1:              /* set_fp */
    case 0xe200 ... 0xe2ff: /* add_fp */
        go_by_frame_pointer(frame, code == 0xe1 ? 0 : 8 * (code & 0xff));
        return true;
    case 0xc800 ... 0xcbff: /* save_regp */
    case 0xd800 ... 0xd9ff: /* save_fregp */
    case 0xdc00 ... 0xddff: /* save_freg */
    case 0xe3:              /* nop */
    case 0xe6:              /* save_next */
    case 0xfc:              /* pac_sign_lr */
        return true;
    default:
        return false;
    }
}

/* In bytes, of what follows the header. */
struct arm64_sizes {
    uint64_t epilogues, codes;
};

static struct arm64_sizes read_arm64_header(struct cursor *info)
{
    uint32_t header = cursor_u32(info);
    uint64_t epilogues = header >> 22 & 31, words = header >> 27;

    if (!epilogues && !words) {
        epilogues = cursor_u16(info);
        words = cursor_u16(info) & 0xff;
    }
    return (struct arm64_sizes){header & 1 << 21 ? 0 : 4 * epilogues, 4 * words};
}

/* Each code stands for one instruction of the prologue, the last one first. */
struct rule unwind_info_rule_arm64(struct cursor info, uint64_t offset)
{
    const uint32_t end = 0xe4;
    struct undone_frame frame = WHOLE_FRAME;
    struct arm64_sizes sizes = read_arm64_header(&info);

    cursor_take(&info, sizes.epilogues);

    struct cursor codes = cursor_slice(&info, sizes.codes), counted = codes;
    uint64_t count = 0;

    while (read_arm64_code(&counted) != end && !counted.failed)
        count++;
    for (; count > 0; count--) {
        uint32_t code = read_arm64_code(&codes);

        if (count <= offset / 4 && !undo_arm64(&frame, code))
            cursor_fail(&counted);
    }
    return counted.failed ? (struct rule){.kind = RULE_NONE} : rule_of(&frame);
}

static struct cursor load_info(struct runtime_process *process, uint64_t address,
                               struct buffer *room)
{
    uint64_t start = runtime_word(process, address);

    if (!HAS_LINK_REGISTER)
        return runtime_load(process, address, 4 + 2 * (start >> 16 & 0xff), room);

    struct cursor header = cursor_over(&start, sizeof(start));
    struct arm64_sizes sizes = read_arm64_header(&header);

    return runtime_load(process, address, header.at + sizes.epilogues + sizes.codes, room);
}

/* A switch jumps through a register too. On x86-64 the JIT marks tail calls with REX.W. */
static bool is_tail_call(struct runtime_process *process, uint64_t address)
{
    if (!HAS_LINK_REGISTER)
        return (runtime_number(process, address, 1) & 0xf8) == 0x48;

    uint32_t word = runtime_number(process, address - sizeof(word), sizeof(word));
    struct instruction before = instruction_decode(cursor_over(&word, sizeof(word)), 0);

    return before.move_count && before.moves[before.move_count - 1].place == PLACE_SP;
}

/* False if it sets the stack pointer from another register, so the frame is still whole. */
static bool undo_move(struct undone_frame *frame, struct move move)
{
    if (move.kind == MOVE_SET && move.place == PLACE_SP)
        frame->sp += move.offset;
    else if (move.kind == MOVE_LOAD && move.base == PLACE_SP && move.place < PLACE_OTHER)
        *(move.place == PLACE_LINK ? &frame->return_slot : &frame->fp_slot) =
            frame->sp + move.offset;
    return move.place != PLACE_SP ||
           (move.kind == MOVE_SET && move.base == PLACE_SP && move.offset >= 0);
}

/* Whether the code leads straight out of the function from `pc`, and what it undoes on the way. */
static bool follow_epilogue(struct runtime_process *process, struct range function, uint64_t pc,
                            struct undone_frame *frame)
{
    AUTO(buffer) struct buffer room = {0};
    struct cursor code = runtime_load(process, pc, MIN(function.end - pc, EPILOGUE_SIZE), &room);
    struct instruction last = {.flow = FLOW_NEXT};

    while (last.flow == FLOW_NEXT) {
        pc += last.size;
        cursor_take(&code, last.size);

        struct cursor rest = code;

        last = instruction_decode(cursor_slice(&rest, cursor_left(&rest)), pc);
        for (size_t i = 0; i < last.move_count; i++)
            if (!undo_move(frame, last.moves[i]))
                return false;
    }
    if (last.flow == FLOW_JUMP && !HAS_LINK_REGISTER)
        pop_return_address(frame);
    return last.flow == FLOW_RETURN || last.flow == FLOW_TAIL_CALL ||
           (last.flow == FLOW_JUMP && !range_holds(function, last.target)) ||
           (last.flow == FLOW_COMPUTED && is_tail_call(process, pc));
}

struct rule managed_function_rule(struct runtime_process *process,
                                  const struct managed_function *function, uint64_t pc,
                                  bool is_call)
{
    AUTO(buffer) struct buffer room = {0};
    struct undone_frame frame = WHOLE_FRAME;

    if (!is_call && follow_epilogue(process, function->code, pc, &frame))
        return rule_of(&frame);
    return (HAS_LINK_REGISTER ? unwind_info_rule_arm64 : unwind_info_rule_x86_64)(
        load_info(process, function->unwind_info, &room), pc - function->code.start);
}

uint32_t function_table_start(struct runtime_process *process, struct function_table table,
                              uint32_t index)
{
    return runtime_number(process, table.start + index * FUNCTION_ENTRY_SIZE, 4);
}

bool function_table_find(struct runtime_process *process, struct function_table table, uint64_t pc,
                         struct managed_function *found)
{
    struct sorted_rows rows = {
        {.process = process}, table.start, table.count, FUNCTION_ENTRY_SIZE, .key_size = 4};
    uint32_t entry[FUNCTION_ENTRY_SIZE / 4], count;

    if (!sorted_rows_count_up_to(&rows, pc - table.base, &count))
        return false;
    *found = (struct managed_function){.index = count - 1};
    if (!count)
        return true;
    if (!runtime_read(process, table.start + found->index * sizeof(entry), entry, sizeof(entry)))
        return false;
    found->unwind_info = table.base + entry[LENGTH(entry) - 1];
    found->code = (struct range){table.base + entry[0], table.base + entry[1]};
    if (HAS_LINK_REGISTER)
        found->code.end =
            found->code.start + 4 * (runtime_number(process, found->unwind_info, 4) & 0x3ffff);
    return true;
}
