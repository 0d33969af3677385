#include "agent/elf/instruction.h"

#if defined(__aarch64__)

#define NOP 0xd503201f

static uint32_t bits(uint32_t word, int lowest, int count)
{
    return word >> lowest & ((1U << count) - 1);
}

static int32_t signed_bits(uint32_t word, int lowest, int count)
{
    return (int32_t)(word << (32 - lowest - count)) >> (32 - count);
}

/* Register 31 is the stack pointer in an address, and zero in a load or a store. */
static enum insn_operand address_register(uint32_t word, int lowest)
{
    uint32_t number = bits(word, lowest, 5);

    return number == 31 ? PLACE_SP : number == 29 ? PLACE_FP : PLACE_OTHER;
}

static enum insn_operand data_register(uint32_t word, int lowest)
{
    uint32_t number = bits(word, lowest, 5);

    return number == 30 ? PLACE_LINK : number == 29 ? PLACE_FP : PLACE_OTHER;
}

static void add_immediate(uint32_t word, struct instruction *instruction)
{
    int32_t amount = (int32_t)bits(word, 10, 12) << 12 * bits(word, 22, 1);

    instruction_add(instruction,
                    (struct move){MOVE_SET, address_register(word, 0), address_register(word, 5),
                                  bits(word, 30, 1) ? -amount : amount});
}

static void compute(uint32_t word, struct instruction *instruction)
{
    instruction_add(instruction,
                    (struct move){MOVE_SET, address_register(word, 0), PLACE_OTHER, 0});
}

static void transfer(uint32_t word, int lowest, int32_t offset, struct instruction *instruction)
{
    instruction_add(instruction,
                    (struct move){bits(word, 22, 1) ? MOVE_LOAD : MOVE_STORE,
                                  data_register(word, lowest), address_register(word, 5), offset});
}

/* In `indexing`, 1 moves the base after the access and 3 before it. */
static void index_base(uint32_t word, uint32_t indexing, int32_t offset,
                       struct instruction *instruction)
{
    enum insn_operand base = address_register(word, 5);

    if (indexing & 1)
        instruction_add(instruction, (struct move){MOVE_SET, base, base, offset});
}

static void transfer_pair(uint32_t word, struct instruction *instruction)
{
    bool is_vector = bits(word, 26, 1);
    uint32_t width = bits(word, 30, 2), indexing = bits(word, 23, 2);
    int32_t offset = signed_bits(word, 15, 7) * (4 << (is_vector ? width : width / 2));

    if (!is_vector && width == 2) {
        transfer(word, 0, indexing == 1 ? 0 : offset, instruction);
        transfer(word, 10, (indexing == 1 ? 0 : offset) + 8, instruction);
    }
    index_base(word, indexing, offset, instruction);
}

static void transfer_indexed(uint32_t word, struct instruction *instruction)
{
    uint32_t indexing = bits(word, 10, 2);
    int32_t offset = signed_bits(word, 12, 9);

    if ((word & 0xc4800000) == 0xc0000000) /* a general register, all 64 bits */
        transfer(word, 0, indexing == 1 ? 0 : offset, instruction);
    index_base(word, indexing, offset, instruction);
}

static void transfer_scaled(uint32_t word, struct instruction *instruction)
{
    transfer(word, 0, 8 * (int32_t)bits(word, 10, 12), instruction);
}

static void call(uint32_t word UNUSED, struct instruction *instruction)
{
    instruction_add(instruction, (struct move){MOVE_SET, PLACE_LINK, PLACE_OTHER, 0});
}

/* The first row that matches counts. */
static const struct form {
    uint32_t mask, pattern;
    enum flow flow;
    int distance_lowest, distance_bits;
    void (*interpret)(uint32_t word, struct instruction *instruction);
} forms[] = {
    {0xbf800000, 0x91000000, .interpret = add_immediate},    /* add, sub, mov of sp */
    {0xbfe00000, 0x8b200000, .interpret = compute},          /* add, sub with a register */
    {0xff800000, 0x92000000, .interpret = compute},          /* and */
    {0x3a000000, 0x28000000, .interpret = transfer_pair},    /* ldp, stp */
    {0x3b200000, 0x38000000, .interpret = transfer_indexed}, /* ldr, str, ldur, stur */
    {0xff800000, 0xf9000000, .interpret = transfer_scaled},  /* ldr, str */
    {0xfc000000, 0x94000000, FLOW_CALL, 0, 26, call},        /* bl */
    {0xfeff0000, 0xd63f0000, FLOW_CALL, 0, 0, call},         /* blr */
    {0xfc000000, 0x14000000, FLOW_JUMP, 0, 26, NULL},        /* b */
    {0xff000000, 0x54000000, FLOW_BRANCH, 5, 19, NULL},      /* b.cond */
    {0x7e000000, 0x34000000, FLOW_BRANCH, 5, 19, NULL},      /* cbz, cbnz */
    {0x7e000000, 0x36000000, FLOW_BRANCH, 5, 14, NULL},      /* tbz, tbnz */
    {0xffff0000, 0xd65f0000, .flow = FLOW_RETURN},           /* ret */
    {0xffffffff, 0xd61f0220, .flow = FLOW_TAIL_CALL},        /* br x17, which ends a PLT stub */
    {0xfeff0000, 0xd61f0000, .flow = FLOW_COMPUTED},         /* br */
    {0xffe00000, 0xd4200000, .flow = FLOW_STOP},             /* brk */
    {0xffff0000, 0x00000000, .flow = FLOW_STOP},             /* udf, and the end of the code */
};

struct instruction instruction_decode(struct cursor code, uint64_t address)
{
    struct instruction instruction = {.size = sizeof(uint32_t)};
    uint32_t word = cursor_u32(&code);

    instruction.is_padding = word == NOP;
    TABLE_EACH (form, forms) {
        if ((word & form->mask) != form->pattern)
            continue;
        instruction.flow = form->flow;
        if (form->distance_bits)
            instruction.target =
                address + 4L * signed_bits(word, form->distance_lowest, form->distance_bits);
        if (form->interpret)
            form->interpret(word, &instruction);
        break;
    }
    return instruction;
}

#endif
