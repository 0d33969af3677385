/*
 * Unwinding by instructions is for code with no tables, so it is judged on code that has them: this
 * machine's libc. objdump judges the decoder, and readelf the reading of the tables.
 */
#include "agent/elf/function_starts.h"
#include "agent/symbols/address_space.h"
#include "agent/symbols/module_internal.h"
#include "agent/unwind/insn_unwind.h"
#include "common/map.h"
#include "common/text.h"
#include "tests/unit/own_broker.h"
#include "tests/unit/unit.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define SURVEYED_SIZE (384 * KIB)

struct survey {
    size_t functions, misread_functions;
    size_t places, untraced_places, wrong_places;
    struct map sizes; /* of instructions by address, as objdump has them */
    size_t instructions, misread_instructions;
    size_t table_rows, misread_table_rows;
    struct function_starts starts;
    struct range code;
    size_t misplaced_instructions;
};

static FILE *run_tool(const char *command, const struct module *module)
{
    AUTO_FREE char *line = text_format("LC_ALL=C %s %s", command, module->path);

    return must_have(popen(line, "r"));
}

static void read_disassembly(struct survey *survey, struct frame start)
{
    AUTO_FREE char *command = text_format("objdump -dz --no-show-raw-insn --start-address=%" PRIu64
                                          " --stop-address=%" PRIu64,
                                          start.address, start.address + SURVEYED_SIZE);
    FILE *output = run_tool(command, start.module);
    uint64_t address, before = 0;
    char line[512], colon;

    while (fgets(line, sizeof(line), output)) {
        if (sscanf(line, "%" SCNx64 "%c", &address, &colon) != 2 || colon != ':')
            continue;
        if (before)
            map_put(&survey->sizes, before, (void *)(uintptr_t)(address - before));
        before = address;
    }
    pclose(output);
}

/* A row is "ADDRESS rsp+16 ...". A CIE's own has the address 0. */
static void compare_tables(struct survey *survey, struct frame start)
{
    FILE *output = run_tool("readelf --debug-dump=no-follow-links,frames-interp", start.module);
    char line[512], base[8];
    uint64_t address;
    int offset;

    while (fgets(line, sizeof(line), output)) {
        if (sscanf(line, "%" SCNx64 " %7[a-z0-9]+%d", &address, base, &offset) != 3 ||
            address - start.address >= SURVEYED_SIZE)
            continue;

        struct rule rule = rule_for((struct frame){start.module, address}, false);

        survey->table_rows += rule.kind == RULE_OFFSETS;
        survey->misread_table_rows += rule.kind == RULE_OFFSETS && rule.cfa_offset != offset;
    }
    pclose(output);
}

static void compare_rules(struct survey *survey, struct frame frame, bool is_call)
{
    struct elf_file *file = binary_elf(frame.module->binary);
    struct rule truth = rule_for(frame, is_call);
    struct rule traced = insn_trace_to_return(file, frame.address + is_call, is_call);

    if (truth.kind != RULE_OFFSETS)
        return;
    survey->places++;
    survey->untraced_places += traced.kind == RULE_NONE;
    /* With a frame pointer, there are two right answers. */
    if (traced.kind != RULE_NONE && traced.base == truth.base)
        survey->wrong_places += traced.cfa_offset != truth.cfa_offset ||
                                (is_call && traced.return_offset != truth.return_offset);
}

static void survey_function(struct survey *survey, struct module *module, struct range code)
{
    struct elf_file *file = binary_elf(module->binary);
    uint64_t address = code.start;

    compare_rules(survey, (struct frame){module, address}, false);
    for (size_t size = 1; size > 0 && address < code.end;) {
        struct instruction instruction =
            instruction_decode(elf_file_code(file, address, MAX_INSTRUCTION_SIZE), address);

        size_t true_size = (uintptr_t)map_get(&survey->sizes, address);

        size = instruction.size;
        survey->misplaced_instructions +=
            function_starts_find(&survey->starts, file, survey->code, address) != code.start;
        survey->instructions += size && true_size;
        survey->misread_instructions += size && true_size && size != true_size;
        address += size;
        if (instruction.flow == FLOW_CALL && address < code.end)
            compare_rules(survey, (struct frame){module, address - 1}, true);
        if (instruction.flow == FLOW_BRANCH)
            compare_rules(survey, (struct frame){module, address}, false);
    }
    survey->functions++;
    survey->misread_functions += address != code.end;
}

static int survey_libc(void **state)
{
    static struct survey survey;

    if (own_broker_start(state))
        return 1;

    AUTO(module_cache) struct module_cache *cache = module_cache_new();
    AUTO(address_space) struct address_space *space = address_space_new(cache, getpid());
    struct frame_entry entry;

    address_space_load(space);

    struct frame start =
        address_space_find(space, (uintptr_t)a64l); /* early, and not intercepted */

    survey.code = (struct range){start.address, start.address + 2 * SURVEYED_SIZE};
    read_disassembly(&survey, start);
    compare_tables(&survey, start);
    for (uint64_t address = start.address; address < start.address + SURVEYED_SIZE; address++) {
        if (binary_find_frame_entry(start.module->binary, address, &entry)) {
            survey_function(&survey, start.module, entry.code);
            address = entry.code.end - 1;
        }
    }
    map_release(&survey.sizes);
    function_starts_release(&survey.starts);
    *state = &survey;
    return 0;
}

static void test_instructions_add_up_to_their_functions(void **state)
{
    const struct survey *survey = *state;

    assert_true(survey->functions > 300);
    assert_in_range(survey->misread_functions, 0, survey->functions / 100); /* traps end it early */
}

static void test_instructions_are_as_long_as_objdump_has_them(void **state)
{
    const struct survey *survey = *state;

    assert_true(survey->instructions > 30000);
    assert_int_equal(survey->misread_instructions, 0);
}

static void test_tables_are_read_as_readelf_reads_them(void **state)
{
    const struct survey *survey = *state;

    assert_true(survey->table_rows > 1000);
    assert_int_equal(survey->misread_table_rows, 0);
}

static void test_traced_rules_agree_with_the_compilers_tables(void **state)
{
    const struct survey *survey = *state;

    assert_true(survey->places > 3000);
    assert_in_range(survey->untraced_places, 0, survey->places / 10);
    assert_in_range(survey->wrong_places, 0, survey->places / 100);
}

static void test_most_instructions_are_put_in_the_function_that_the_tables_give(void **state)
{
    const struct survey *survey = *state;

    assert_in_range(survey->misplaced_instructions, 0, survey->instructions / 50);
}

static void test_code_is_read_from_the_middle_of_a_buffer(UNUSED void **state)
{
#if defined(__x86_64__)
    /* int3, three times; add $24, %rsp; pop %rbx; ret */
    static const uint8_t bytes[] = {0xcc, 0xcc, 0xcc, 0x48, 0x83, 0xc4, 0x18, 0x5b, 0xc3};
#else
    /* brk, three times; ldr x30, [sp], 40; ret */
    static const uint32_t bytes[] = {0xd4200000, 0xd4200000, 0xd4200000, 0xf84287fe, 0xd65f03c0};
#endif
    struct cursor code = cursor_over(bytes, sizeof(bytes));

    cursor_seek(&code, 3 * sizeof(*bytes));
    assert_int_equal(insn_trace_within(code).cfa_offset, 40);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_instructions_add_up_to_their_functions),
        cmocka_unit_test(test_instructions_are_as_long_as_objdump_has_them),
        cmocka_unit_test(test_tables_are_read_as_readelf_reads_them),
        cmocka_unit_test(test_traced_rules_agree_with_the_compilers_tables),
        cmocka_unit_test(test_most_instructions_are_put_in_the_function_that_the_tables_give),
        cmocka_unit_test(test_code_is_read_from_the_middle_of_a_buffer),
    };

    return cmocka_run_group_tests(tests, survey_libc, own_broker_stop);
}
