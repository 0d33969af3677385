#include "agent/elf/instruction.h"

#if defined(__x86_64__)

#define REX_W 8
#define REX_R 4
#define REX_X 2
#define REX_B 1
#define RIP 16 /* as a base register */

/*
 * What follows each opcode: . nothing, m a ModRM operand, b w z an immediate of 1, 2 or 4 bytes,
 * B Z both, v an immediate of the operand's size, o an address, t T a ModRM operand
 * and an immediate if it is TEST. A prefix is p; x is no opcode, or an escape to another map.
 */
static const char one_byte_map[] = "mmmmbzxxmmmmbzxx"
                                   "mmmmbzxxmmmmbzxx"
                                   "mmmmbzpxmmmmbzpx"
                                   "mmmmbzpxmmmmbzpx"
                                   "pppppppppppppppp"
                                   "................"
                                   "xxxmppppzZbB...."
                                   "bbbbbbbbbbbbbbbb"
                                   "BZxBmmmmmmmmmmmm"
                                   "..........x....."
                                   "oooo....bz......"
                                   "bbbbbbbbvvvvvvvv"
                                   "BBw.xxBZx.xxxbxx"
                                   "mmmmxxx.mmmmmmmm"
                                   "bbbbbbbbzzxb...."
                                   "pxppx.tT......mm";
static const char two_byte_map[] = "mmmmx.....xxxm.B"
                                   "mmmmmmmmmmmmmmmm"
                                   "mmmmxxxxmmmmmmmm"
                                   "......x.xxxxxxxx"
                                   "mmmmmmmmmmmmmmmm"
                                   "mmmmmmmmmmmmmmmm"
                                   "mmmmmmmmmmmmmmmm"
                                   "BBBBmmm.mmmmmmmm"
                                   "zzzzzzzzzzzzzzzz"
                                   "mmmmmmmmmmmmmmmm"
                                   "...mBmxx...mBmmm"
                                   "mmmmmmmmmxBmmmmm"
                                   "mmBmBBBm........"
                                   "mmmmmmmmmmmmmmmm"
                                   "mmmmmmmmmmmmmmmm"
                                   "mmmmmmmmmmmmmmmx";

struct encoding {
    uint8_t rex, map, opcode; /* map 0 is that of one byte, 1 of 0F, 2 of 0F 38, 3 of 0F 3A */
    bool is_16_bit;
    uint8_t reg, base; /* ModRM's two operands */
    bool is_memory, has_index;
    int32_t displacement, immediate;
};

static void read_opcode(struct cursor *code, struct encoding *encoding)
{
    uint8_t byte;

    while (one_byte_map[byte = cursor_u8(code)] == 'p') {
        encoding->rex = (byte & 0xf0) == 0x40 ? byte : 0;
        encoding->is_16_bit |= byte == 0x66;
    }
    if (byte == 0x0f) {
        byte = cursor_u8(code);
        encoding->map = byte == 0x38 ? 2 : byte == 0x3a ? 3 : 1;
    } else if (byte == 0xc5) { /* VEX, short */
        encoding->map = 1;
        cursor_take(code, 1);
        byte = cursor_u8(code);
    } else if (byte == 0xc4 || byte == 0x62) { /* VEX and EVEX */
        encoding->map = (cursor_u8(code) & 7) ?: 4;
        cursor_take(code, byte == 0x62 ? 2 : 1);
        byte = encoding->map == 1 ? cursor_u8(code) : 0;
    }
    encoding->opcode = encoding->map > 1 ? cursor_u8(code) : byte;
}

static int32_t read_signed(struct cursor *code, size_t size)
{
    uint64_t number = cursor_number(code, size);

    return size == 1 ? (int8_t)number : (int32_t)number;
}

static void read_operands(struct cursor *code, struct encoding *encoding)
{
    uint8_t modrm = cursor_u8(code), mode = modrm >> 6, base = modrm & 7;
    bool is_relative = mode == 0 && base == 5;

    encoding->reg = (modrm >> 3 & 7) | (encoding->rex & REX_R ? 8 : 0);
    encoding->is_memory = mode != 3;
    if (encoding->is_memory && base == 4) {
        uint8_t sib = cursor_u8(code);

        encoding->has_index = (sib >> 3 & 7) != 4 || encoding->rex & REX_X;
        base = sib & 7;
    }
    encoding->base = is_relative ? RIP : base | (encoding->rex & REX_B ? 8 : 0);
    if (mode == 0 && base == 5)
        encoding->has_index = true; /* there is no base register */
    if (mode == 1 || mode == 2 || (mode == 0 && base == 5))
        encoding->displacement = read_signed(code, mode == 1 ? 1 : 4);
}

static size_t immediate_size(char form, const struct encoding *encoding)
{
    size_t wide = encoding->is_16_bit && !(encoding->rex & REX_W) ? 2 : 4;

    if (form == 't' || form == 'T')
        return (encoding->reg & 7) > 1 ? 0 : form == 't' ? 1 : wide;
    if (form == 'o' || (form == 'v' && encoding->rex & REX_W))
        return 8;
    return strchr("zZv", form) ? wide : strchr("bB", form) ? 1 : form == 'w' ? 2 : 0;
}

static bool read_encoding(struct cursor *code, struct encoding *encoding)
{
    read_opcode(code, encoding);

    char form = encoding->map == 3 ? 'B' : 'm';

    if (encoding->map < 2)
        form = (encoding->map ? two_byte_map : one_byte_map)[encoding->opcode];
    if (strchr("mBZtT", form))
        read_operands(code, encoding);
    encoding->immediate = read_signed(code, immediate_size(form, encoding));
    return form != 'x' && !code->failed;
}

static enum insn_operand place_of(uint8_t number)
{
    static const uint8_t dwarf_numbers[] = {0, 2, 1, 3, 7, 6, 4, 5};

    if (number == 4 || number == 5)
        return number == 4 ? PLACE_SP : PLACE_FP;
    if (number == RIP)
        return PLACE_OTHER;
    return PLACE_GENERAL + (number < LENGTH(dwarf_numbers) ? dwarf_numbers[number] : number);
}

static void push(struct instruction *instruction, enum insn_operand place)
{
    instruction_add(instruction, (struct move){MOVE_STORE, place, PLACE_SP, -8});
    instruction_add(instruction, (struct move){MOVE_SET, PLACE_SP, PLACE_SP, -8});
}

static void pop(struct instruction *instruction, enum insn_operand place)
{
    instruction_add(instruction, (struct move){MOVE_LOAD, place, PLACE_SP, 0});
    instruction_add(instruction, (struct move){MOVE_SET, PLACE_SP, PLACE_SP, 8});
}

static void leave_by(struct instruction *instruction, enum flow flow)
{
    pop(instruction, PLACE_LINK);
    instruction->flow = flow;
}

/* Opcode FF, which its ModRM byte completes. */
static void interpret_indirect(const struct encoding *encoding, struct instruction *instruction)
{
    uint8_t operation = encoding->reg & 7;

    if (operation == 2)
        instruction->flow = FLOW_CALL;
    else if (operation == 4)
        leave_by(instruction, encoding->base == RIP ? FLOW_TAIL_CALL : FLOW_COMPUTED);
    else if (operation == 6)
        push(instruction, PLACE_OTHER);
}

/* Moves and arithmetic. Other uses of RBP do not matter: it is restored before the return. */
static struct move move_of(const struct encoding *encoding)
{
    enum insn_operand reg = place_of(encoding->reg);
    enum insn_operand base = encoding->has_index ? PLACE_OTHER : place_of(encoding->base);
    enum insn_operand written = encoding->is_memory || base == PLACE_FP ? PLACE_OTHER : base;
    uint8_t operation = encoding->reg & 7;

    switch (encoding->opcode) {
    case 0x89: /* mov */
        return encoding->is_memory ? (struct move){MOVE_STORE, reg, base, encoding->displacement}
                                   : (struct move){MOVE_SET, base, reg, 0};
    case 0x8b: /* mov, the other way */
        return (struct move){encoding->is_memory ? MOVE_LOAD : MOVE_SET, reg, base,
                             encoding->displacement};
    case 0x8d: /* lea */
        return (struct move){MOVE_SET, reg, base, encoding->displacement};
    case 0x81:
    case 0x83:
        if (operation == 0 || operation == 5) /* add, sub */
            return (struct move){MOVE_SET, written, written,
                                 (int32_t)(encoding->immediate * (operation ? -1L : 1L))};
        return (struct move){MOVE_SET, operation == 4 ? written : PLACE_OTHER, PLACE_OTHER, 0};
    case 0x01: /* add, and, sub, with a register */
    case 0x21:
    case 0x29:
        return (struct move){MOVE_SET, written, PLACE_OTHER, 0};
    case 0x03:
    case 0x23:
    case 0x2b:
        return (struct move){MOVE_SET, reg == PLACE_FP ? PLACE_OTHER : reg, PLACE_OTHER, 0};
    default:
        return (struct move){.place = PLACE_OTHER};
    }
}

static void interpret(const struct encoding *encoding, struct instruction *instruction)
{
    enum insn_operand in_opcode =
        place_of((encoding->opcode & 7) | (encoding->rex & REX_B ? 8 : 0));

    switch (encoding->map << 8 | encoding->opcode) {
    case 0x50 ... 0x57:
        return push(instruction, in_opcode);
    case 0x58 ... 0x5f:
        return pop(instruction, in_opcode);
    case 0x68:
    case 0x6a:
    case 0x9c:
        return push(instruction, PLACE_OTHER);
    case 0x8f:
    case 0x9d:
        return pop(instruction, PLACE_OTHER);
    case 0xc9: /* leave */
        instruction_add(instruction, (struct move){MOVE_SET, PLACE_SP, PLACE_FP, 0});
        return pop(instruction, PLACE_FP);
    case 0xc2:
    case 0xc3:
        return leave_by(instruction, FLOW_RETURN);
    case 0xff:
        return interpret_indirect(encoding, instruction);
    default:
        if (encoding->map == 0 && encoding->rex & REX_W)
            instruction_add(instruction, move_of(encoding));
    }
}

static enum flow direct_flow(const struct encoding *encoding)
{
    switch (encoding->map << 8 | encoding->opcode) {
    case 0x70 ... 0x7f:
    case 0xe0 ... 0xe3:
    case 0x180 ... 0x18f:
        return FLOW_BRANCH;
    case 0xe8:
        return FLOW_CALL;
    case 0xe9:
    case 0xeb:
        return FLOW_JUMP;
    default:
        return FLOW_NEXT;
    }
}

struct instruction instruction_decode(struct cursor code, uint64_t address)
{
    struct encoding encoding = {0};
    size_t start = code.at;

    if (!read_encoding(&code, &encoding))
        return (struct instruction){.flow = FLOW_STOP};

    struct instruction instruction = {.size = code.at - start, .flow = direct_flow(&encoding)};

    instruction.is_padding = encoding.map == 0 ? encoding.opcode == 0x90 && !encoding.rex
                                               : encoding.map == 1 && encoding.opcode == 0x1f;
    if (instruction.flow == FLOW_NEXT)
        interpret(&encoding, &instruction);
    else
        instruction.target = address + instruction.size + encoding.immediate;
    return instruction;
}

#endif
