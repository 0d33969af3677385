/* The tracer is for code with no tables, so it is judged on code that has them: this machine's
 * libc. */
#include "agent/symbols/address_space.h"
#include "agent/symbols/module_internal.h"
#include "agent/unwind/insn_unwind.h"
#include "tests/unit/unit.h"

#include <unistd.h>

#define SURVEYED_SIZE (384 * KIB)

struct survey {
    size_t functions, misread_functions;
    size_t places, untraced_places, wrong_places;
};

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

        size = instruction.size;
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
    AUTO(module_cache) struct module_cache *cache = module_cache_new();
    AUTO(address_space) struct address_space *space = address_space_new(cache, getpid());
    struct frame_entry entry;

    address_space_load(space);

    struct frame start =
        address_space_find(space, (uintptr_t)a64l); /* early, and not intercepted */

    for (uint64_t address = start.address; address < start.address + SURVEYED_SIZE; address++) {
        if (binary_find_frame_entry(start.module->binary, address, &entry)) {
            survey_function(&survey, start.module, entry.code);
            address = entry.code.end - 1;
        }
    }
    *state = &survey;
    return 0;
}

static void test_instructions_add_up_to_their_functions(void **state)
{
    const struct survey *survey = *state;

    assert_true(survey->functions > 300);
    assert_in_range(survey->misread_functions, 0, survey->functions / 100); /* traps end it early */
}

static void test_traced_rules_agree_with_the_compilers_tables(void **state)
{
    const struct survey *survey = *state;

    assert_true(survey->places > 3000);
    assert_in_range(survey->untraced_places, 0, survey->places / 10);
    assert_in_range(survey->wrong_places, 0, survey->places / 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_instructions_add_up_to_their_functions),
        cmocka_unit_test(test_traced_rules_agree_with_the_compilers_tables),
    };

    return cmocka_run_group_tests(tests, survey_libc, NULL);
}
