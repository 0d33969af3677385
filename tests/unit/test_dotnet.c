/*
 * The parts of the .NET reader that need no .NET. The unwind information is what llvm-mc makes
 * of the prologue beside it, for Windows.
 */
#include "agent/runtime/dotnet/source_name.h"
#include "agent/runtime/dotnet/unwind_info.h"
#include "agent/symbols/address_space.h"
#include "common/text.h"
#include "tests/unit/own_broker.h"
#include "tests/unit/unit.h"

#include <unistd.h>

struct expected_rule {
    uint64_t offset;
    uint8_t base;
    int32_t cfa_offset, return_offset, fp_offset;
};

static void assert_rule(struct rule rule, const struct expected_rule *expected)
{
    assert_int_equal(rule.kind, RULE_OFFSETS);
    assert_int_equal(rule.base, expected->base);
    assert_int_equal(rule.cfa_offset, expected->cfa_offset);
    assert_int_equal(rule.return_offset, expected->return_offset);
    assert_int_equal(rule.fp_offset, expected->fp_offset);
}

/* push rbp; push rbx; sub rsp, 0x1008; lea rbp, [rsp + 0x20] */
static void test_x86_64_frames_grow_with_each_instruction_of_the_prologue(UNUSED void **state)
{
    static const uint8_t info[] = {0x01, 0x0e, 0x05, 0x25, 0x0e, 0x03, 0x09,
                                   0x01, 0x01, 0x02, 0x02, 0x30, 0x01, 0x50};
    static const struct expected_rule rules[] = {{0, REGISTER_SP, 8, -8, 0},
                                                 {1, REGISTER_SP, 16, -8, -16},
                                                 {2, REGISTER_SP, 24, -8, -16},
                                                 {9, REGISTER_SP, 0x1020, -8, -16},
                                                 {14, REGISTER_FP, 0x1000, -8, -16}};

    TABLE_EACH (rule, rules)
        assert_rule(unwind_info_rule_x86_64(cursor_over(info, sizeof(info)), rule->offset), rule);
    for (size_t size = 0; size < sizeof(info); size++)
        assert_int_equal(unwind_info_rule_x86_64(cursor_over(info, size), 99).kind, RULE_NONE);
}

/* stp fp, lr, [sp, -48]!; stp x19, x20, [sp, 32]; mov fp, sp */
static void test_an_arm64_frame_may_have_its_record_at_the_bottom(UNUSED void **state)
{
    static const uint8_t info[] = {0x05, 0x00, 0x00, 0x10, 0xe1, 0xc8,
                                   0x04, 0x85, 0xe4, 0xe3, 0xe3, 0xe3};
    static const struct expected_rule rules[] = {{0, REGISTER_SP, 0, 0, 0},
                                                 {4, REGISTER_SP, 48, -40, -48},
                                                 {8, REGISTER_SP, 48, -40, -48},
                                                 {12, REGISTER_FP, 48, -40, -48}};

    TABLE_EACH (rule, rules)
        assert_rule(unwind_info_rule_arm64(cursor_over(info, sizeof(info)), rule->offset), rule);
    for (size_t size = 0; size < sizeof(info); size++)
        assert_int_equal(unwind_info_rule_arm64(cursor_over(info, size), 99).kind, RULE_NONE);
}

/*
 * stp x21, x22, [sp, -32]!; str x23, [sp, 16]; sub sp, sp, 0x10000; sub sp, sp, 1024;
 * stp fp, lr, [sp, 16]; add fp, sp, 16
 */
static void test_a_large_arm64_frame_may_have_it_in_the_middle(UNUSED void **state)
{
    static const uint8_t info[] = {0x08, 0x00, 0x00, 0x20, 0xe2, 0x02, 0x42, 0xc0, 0x40, 0xe0,
                                   0x00, 0x10, 0x00, 0xd1, 0x02, 0xcc, 0x83, 0xe4, 0xe3, 0xe3};
    static const struct expected_rule rules[] = {{8, REGISTER_SP, 32, 0, 0},
                                                 {12, REGISTER_SP, 0x10020, 0, 0},
                                                 {20, REGISTER_SP, 0x10420, -0x10408, -0x10410},
                                                 {24, REGISTER_FP, 0x10410, -0x10408, -0x10410}};

    TABLE_EACH (rule, rules)
        assert_rule(unwind_info_rule_arm64(cursor_over(info, sizeof(info)), rule->offset), rule);
}

static void test_the_compilers_names_are_undone(UNUSED void **state)
{
    static const char *const names[][2] = {
        {"<Fetch>d__3", "Fetch"},
        {"<.ctor>b__0_1", ".ctor.<lambda>"},
        {"<Total>g__Größe|4_0", "Total.Größe"},
        {"<<Main>$>d__0", "Main"},
        {"<<<Main>$>b__0_0>d", "Main.<lambda>"},
        {"<<Run>g__Step|2_1>d", "Run.Step"},
        {"<Shop-IStock<T>-Take>d__9", "Shop.IStock<T>.Take"},
        {"<>m__Finally1", "<>m__Finally1"},
        {"<PrivateImplementationDetails>", "<PrivateImplementationDetails>"},
        {"<<<", "<<<"},
        {"", ""},
    };

    TABLE_EACH (pair, names) {
        AUTO(buffer) struct buffer name = {0};

        source_name_append_member(&name, (*pair)[0]);
        assert_string_equal(buffer_text(&name), (*pair)[1]);
    }
}

static void test_signed_numbers_of_each_size_are_read(UNUSED void **state)
{
    static const uint8_t bytes[] = {0x0a, 0x77, 0x80, 0xc8, 0xbf, 0x39, 0xdf, 0xfe, 0x79, 0x61};
    static const int32_t numbers[] = {5, -5, 100, -100, -50000};
    struct cursor blob = cursor_over(bytes, sizeof(bytes));

    TABLE_EACH (number, numbers)
        assert_int_equal(blob_signed(&blob), *number);
    assert_false(blob.failed || cursor_left(&blob));
}

/* An entry of one kind would be taken for one of another. */
static void test_small_numbers_give_other_keys_in_each_table(UNUSED void **state)
{
    AUTO(map) struct map keys = {0};

    for (unsigned i = 0; i < 8 * 64 * 64; i++)
        map_put(&keys, runtime_key(i % 8, i / 8 % 64, i / 8 / 64), &keys);
    assert_int_equal(keys.count, 8 * 64 * 64);
}

static bool is_handed_over(const char *suffix, const char *contents)
{
    AUTO(module_cache) struct module_cache *modules = module_cache_new();
    AUTO(address_space) struct address_space *space = address_space_new(modules, getpid());
    AUTO_FREE char *path = text_format("/tmp/virtprof-XXXXXX%s", suffix);
    AUTO_CLOSE int fd = mkstemps(path, (int)strlen(suffix));

    assert_int_equal(write(fd, contents, strlen(contents)), strlen(contents));

    AUTO(target_file) struct target_file file = address_space_open_debug_file(space, path);

    unlink(path);
    return file.fd >= 0;
}

static void test_the_broker_hands_over_a_pdb_only_if_it_is_one(UNUSED void **state)
{
    assert_true(is_handed_over(".pdb", "BSJB and the rest"));
    assert_false(is_handed_over(".pdb", "Microsoft C/C++ MSF 7.00"));
    assert_false(is_handed_over(".txt", "BSJB and the rest"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_x86_64_frames_grow_with_each_instruction_of_the_prologue),
        cmocka_unit_test(test_an_arm64_frame_may_have_its_record_at_the_bottom),
        cmocka_unit_test(test_a_large_arm64_frame_may_have_it_in_the_middle),
        cmocka_unit_test(test_the_compilers_names_are_undone),
        cmocka_unit_test(test_signed_numbers_of_each_size_are_read),
        cmocka_unit_test(test_small_numbers_give_other_keys_in_each_table),
        cmocka_unit_test(test_the_broker_hands_over_a_pdb_only_if_it_is_one),
    };

    return cmocka_run_group_tests(tests, own_broker_start, own_broker_stop);
}
