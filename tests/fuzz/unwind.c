/*
 * A walk over a stack copy. The input is the registers, the copies, and then bytes that serve both
 * as the instructions of an unwind table and as machine code.
 */
#include "agent/unwind/unwind.h"
#include "agent/symbols/module_internal.h"
#include "common/cursor.h"
#include "tests/fuzz/elf_wrapper.h"

#define STACK_WORDS 32
#define CHAIN_LENGTH 4
#define CODE_SIZE 0x1000
#define TABLED_SIZE 64 /* the rest of the code has no table */

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* Small numbers, so that they are likely to lie in the code or in the stack. */
static void read_words(struct cursor *input, uint64_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        words[i] = cursor_u16(input) % 1024;
}

static struct buffer file_with_table(struct cursor input)
{
    uint8_t return_register = cursor_u8(&input);
    struct cursor instructions = cursor_slice(&input, cursor_left(&input));
    /* Its length and mark; version 1, no augmentation, alignments of 1 and -8. */
    uint8_t common[16] = {12, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0x78, return_register};
    struct {
        uint32_t length, distance_to_common;
        uint64_t start, size;
    } entry = {20 + instructions.size, sizeof(common) + 4, WRAPPED_AT, TABLED_SIZE};
    AUTO(buffer) struct buffer table = {0};

    buffer_append(&table, common, sizeof(common));
    buffer_append(&table, &entry, sizeof(entry));
    buffer_append(&table, instructions.bytes, instructions.size);
    return elf_around(".eh_frame", table.bytes, table.size);
}

/* There is no broker to open a file, so the module is handed its bytes. */
static void map_file(struct address_space *space, const struct buffer *file)
{
    address_space_map(space, &(struct mapping){.end = CODE_SIZE, .inode = 1, .path = "/fuzzed"});
    address_space_module(space, 0)->binary =
        binary_new(image_of_bytes(file->bytes, file->size, 0), "/fuzzed", 0, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    AUTO(module_cache) struct module_cache *cache = module_cache_new();
    AUTO(address_space) struct address_space *space = address_space_new(cache, 0);
    AUTO(unwinder) struct unwinder *unwinder = unwinder_new();
    struct cursor input = cursor_over(bytes, size);
    uint64_t stack[STACK_WORDS], chain[CHAIN_LENGTH], side[STACK_WORDS];
    struct snapshot snapshot = {.registers.known = REGISTERS_SAMPLED,
                                .stack = (const uint8_t *)stack,
                                .stack_size = sizeof(stack),
                                .chain = chain,
                                .chain_length = CHAIN_LENGTH,
                                .red_zone = (const uint8_t *)stack,
                                .side_stack = side,
                                .side_stack_size = size % 2 * sizeof(side)};
    struct frame frames[64];

    read_words(&input, snapshot.registers.values, REGISTER_COUNT);
    read_words(&input, stack, STACK_WORDS);
    read_words(&input, chain, CHAIN_LENGTH);
    read_words(&input, side, snapshot.side_stack_size / sizeof(*side));

    AUTO(buffer) struct buffer file = file_with_table(input);

    unwinder_allow_reading_stacks(unwinder);
    map_file(space, &file);

    struct unwound unwound = unwind(unwinder, space, &snapshot, frames, LENGTH(frames));

    if (unwound.count == 0 || unwound.count > LENGTH(frames))
        abort();
    for (size_t i = 0; i < unwound.count; i++)
        frame_describe(frames[i]);
    return 0;
}
