/* This process plays the JIT, and makes up the samples and their times. */
#include "agent/elf/memory_budget.h"
#include "agent/symbols/address_space.h"
#include "common/clock.h"
#include "common/text.h"
#include "tests/unit/own_broker.h"
#include "tests/unit/unit.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define CODE UINT64_C(0x100000000)
#define CODE_SIZE (1024 * MIB)

static struct module_cache *cache;
static struct address_space *space;
static char *path;
static FILE *file;

static struct address_space *new_jit(void)
{
    struct address_space *made = address_space_new(cache, getpid());

    address_space_map(made, &(struct mapping){CODE, CODE + CODE_SIZE, .path = "//anon"});
    return made;
}

static int start_with(char *made_path)
{
    cache = module_cache_new();
    space = new_jit();
    path = made_path;
    file = fopen(path, "we");
    return !file;
}

static int start_map(void **state UNUSED)
{
    return start_with(text_format("/tmp/perf-%d.map", getpid()));
}

static int map_jitdump(void)
{
    uint32_t header[10] = {0x4a695444, 1, sizeof(header)};
    struct stat status;

    if (stat(path, &status) != 0)
        return 1;
    fwrite(header, sizeof(header), 1, file);
    address_space_map(space,
                      &(struct mapping){4096, 8192, 0, status.st_dev, status.st_ino, path, 0});
    return 0;
}

static int start_jitdump(void **state UNUSED)
{
    return start_with(text_format("/tmp/jit-%d.dump", getpid())) || map_jitdump();
}

static int start_parents_jitdump(void **state UNUSED)
{
    return start_with(text_format("/tmp/jit-%d0.dump", getpid())) || map_jitdump();
}

static int stop(void **state UNUSED)
{
    address_space_free(space);
    module_cache_free(cache);
    fclose(file);
    unlink(path);
    free(path);
    return budget_total() != 0;
}

static void announce(uint64_t offset, uint64_t size, const char *name)
{
    fprintf(file, "%" PRIx64 " %" PRIx64 " %s\n", CODE + offset, size, name);
}

static struct frame sample_at(int64_t time, uint64_t offset)
{
    fflush(file);
    module_cache_begin_sample(cache, time);
    return address_space_find(space, CODE + offset);
}

static struct frame sample(uint64_t offset)
{
    fflush(file);
    return sample_at(clock_monotonic(), offset);
}

/* After the reading of the file that this sample causes. */
static struct frame later_sample(uint64_t offset)
{
    sample(offset);
    return sample(offset);
}

#define assert_named(frame, expected) \
    assert_string_equal(frame_describe(frame).name ?: "no name", expected)

static void
test_functions_that_take_turns_have_no_name_while_it_is_unknown_which(void **state UNUSED)
{
    announce(0, 64, "first");

    struct frame before = sample(8);
    int64_t between = clock_monotonic();

    announce(0, 16, "second");
    announce(32, 16, "beside it");

    struct frame unknown = sample_at(between, 8), unknown_beside = sample_at(between, 40);
    struct frame after = sample(8), freed = sample(20);

    module_cache_refresh(cache);
    assert_named(before, "first");
    assert_named(unknown, "no name");
    assert_named(unknown_beside, "no name");
    assert_named(after, "second");
    assert_named(freed, "no name");
}

static void test_a_map_that_is_written_again_changes_no_name(void **state UNUSED)
{
    announce(0, 64, "kept");
    announce(64, 64, "dropped");

    struct frame dropped = sample(64);
    int64_t between = clock_monotonic();

    assert_non_null(freopen(path, "we", file));
    announce(128, 64, "new");
    announce(0, 64, "kept");

    struct frame kept = sample_at(between, 0);

    module_cache_refresh(cache);
    assert_named(dropped, "dropped");
    assert_named(kept, "kept");
}

static void test_a_name_that_comes_late_serves_the_open_batch(void **state UNUSED)
{
    struct frame early = sample(0);

    module_cache_refresh(cache);
    assert_named(early, "no name");
    announce(64, 64, "other");
    assert_int_not_equal(sample(0).address, early.address);
    early = sample(0);
    fprintf(file, "0x%" PRIx64 " 0x40 late, with spaces\n", CODE);
    fflush(file);
    module_cache_refresh(cache);
    assert_named(early, "late, with spaces");
}

static void test_a_map_that_comes_late_serves_the_open_batch(void **state UNUSED)
{
    unlink(path);

    struct frame early = sample(0);

    assert_non_null(freopen(path, "we", file));
    announce(0, 64, "late");
    fflush(file);
    module_cache_refresh(cache);
    assert_named(early, "late");
}

static void announce_many(uint64_t count)
{
    for (uint64_t i = 1; i <= count; i++)
        fprintf(file, "%" PRIx64 " 10 f%" PRIu64 "\n", CODE + 16 * i, i);
}

static void test_every_function_of_a_map_larger_than_the_index_has_its_name(void **state UNUSED)
{
    announce(0, 16, "hot");
    sample(0);
    announce_many(600000);
    assert_named(sample(0), "hot");
    for (uint64_t i = 1; i <= 600000; i += 4001) {
        AUTO_FREE char *name = text_format("f%" PRIu64, i);

        assert_named(sample(16 * i), name);
    }
    assert_true(budget_total() < 20 * MIB);
}

static void test_the_start_of_a_huge_map_is_read_when_its_end_has_no_name(void **state UNUSED)
{
    announce(0, 16, "oldest");
    announce(16, 16, "replaced");
    fseek(file, 130 * MIB, SEEK_CUR);
    fputc('\n', file);
    announce(16, 16, "newest");
    assert_named(later_sample(0), "oldest");
    assert_named(sample(16), "newest");
}

static void test_a_line_of_any_length_is_read_over_several_batches(void **state UNUSED)
{
    announce(0, 16, "oldest");
    fseek(file, 257 * MIB, SEEK_CUR);
    fputc('\n', file);
    assert_named(sample(0), "no name");
    module_cache_refresh(cache);
    assert_named(sample(0), "oldest");
}

static void test_a_child_keeps_the_names_that_it_was_born_with(void **state UNUSED)
{
    announce(0, 16, "inherited");
    announce(16, 16, "replaced in the parent");
    sample(0);

    AUTO(address_space) struct address_space *child = address_space_fork(space, 0);

    announce(16, 16, "not the child's");
    later_sample(0);
    assert_named(address_space_find(child, CODE), "inherited");
    assert_named(address_space_find(child, CODE + 16), "no name");
}

static void test_all_jits_together_keep_to_the_cap_and_to_their_names(void **state UNUSED)
{
    struct address_space *others[300];

    announce(0, 16, "everywhere");
    sample(0);
    TABLE_EACH (other, others) {
        *other = new_jit();
        address_space_find(*other, CODE);
    }
    assert_true(budget_total() > BUDGET_CAP);
    TABLE_EACH (other, others) {
        module_cache_begin_sample(cache, clock_monotonic());
        assert_true(budget_total() <= BUDGET_CAP);
        assert_named(address_space_find(*other, CODE), "everywhere");
    }
    TABLE_EACH (other, others)
        address_space_free(*other);
}

static void write_record(uint32_t type, int64_t time, const void *body, uint32_t size)
{
    fwrite((uint64_t[]){type | (16UL + size) << 32, time}, 16, 1, file);
    fwrite(body, size, 1, file);
}

static void load(int64_t time, uint64_t offset, const char *name)
{
    struct {
        uint64_t task, address, code, size, index;
        char name[24];
    } body = {0, CODE + offset, CODE + offset, 64, 0, ""};

    snprintf(body.name, sizeof(body.name), "%s", name);
    write_record(0, time, &body, sizeof(body));
}

static void test_a_jitdump_names_each_sample_by_its_time(void **state UNUSED)
{
    int64_t start = clock_monotonic() - 100;
    struct frame frames[10];

    for (int64_t turn = 0; turn < 10; turn++)
        load(start + 10 * turn, 0, turn % 2 ? "odd" : "even");
    for (int64_t turn = 0; turn < 10; turn++)
        frames[turn] = sample_at(start + 10 * turn + 9, 0);
    module_cache_refresh(cache);
    for (int turn = 0; turn < 10; turn++)
        assert_named(frames[turn], turn % 2 ? "odd" : "even");
}

static void test_times_on_another_clock_are_not_believed(void **state UNUSED)
{
    int64_t between = clock_monotonic();

    load(clock_wall(), 0, "first");
    load(clock_wall(), 0, "second");
    assert_named(sample_at(between, 0), "no name");
    assert_named(sample(0), "second");
}

static void test_moved_code_takes_its_name_and_lines_along(void **state UNUSED)
{
    struct __attribute__((packed)) {
        uint64_t code, count, first, first_line;
        char file[5];
        uint64_t second, second_line;
        char same_file[2];
    } lines = {CODE, 2, CODE, 3, "a.js", CODE + 32, 4, "\xff"};
    uint64_t move[] = {0, 0, CODE, CODE + MIB, 64, 0};

    write_record(2, 0, &lines, sizeof(lines));
    write_record(77, 0, "unknown", 8);
    load(0, 0, "moving");
    write_record(1, 0, move, sizeof(move));
    fwrite((uint32_t[]){0, 4096}, 8, 1, file); /* the next is only begun */
    assert_named(later_sample(MIB), "moving");
    assert_int_equal(frame_describe(sample(MIB + 31)).line, 3);
    assert_int_equal(frame_describe(sample(MIB + 32)).line, 4);
    assert_string_equal(frame_describe(sample(MIB + 32)).file, "a.js");
}

static void test_a_childs_own_jitdump_does_not_rename_its_earlier_frames(void **state UNUSED)
{
    load(0, 0, "the parent's");

    struct frame inherited = sample(0);

    unlink(path);
    free(path);
    path = text_format("/tmp/jit-%d.dump", getpid());
    assert_non_null(freopen(path, "we", file));
    assert_int_equal(map_jitdump(), 0);
    load(0, 64, "its own");

    struct frame own = sample(64);

    assert_named(inherited, "no name");
    assert_named(own, "its own");
}

static void test_each_of_two_jits_in_one_process_names_its_own_code(void **state UNUSED)
{
    AUTO_FREE char *first = path;

    load(0, 0, "the first's");
    load(0, 128, "freed, or not");
    load(0, 192, "in both");
    path = text_format("/tmp/jit-%d-second.dump", getpid());
    assert_non_null(freopen(path, "we", file));
    assert_int_equal(map_jitdump(), 0);
    load(0, 64, "the second's");
    load(0, 128, "over it, or not");
    load(0, 192, "in both");

    struct frame frames[] = {later_sample(0), sample(64), sample(128), sample(192)};

    unlink(first);
    assert_named(frames[0], "the first's");
    assert_named(frames[1], "the second's");
    assert_named(frames[2], "no name");
    assert_named(frames[3], "in both");
}

static void test_code_whose_record_is_still_in_a_buffer_gets_no_older_name(void **state UNUSED)
{
    static uint8_t code[128];
    uint64_t start = (uintptr_t)code, offset = start - CODE;
    struct {
        uint64_t task, address, code, size, index;
        char name[8];
        uint8_t copy[sizeof(code)];
    } body = {0, start, start, sizeof(code), 0, "earlier", {0}};

    address_space_map(space, &(struct mapping){start, start + sizeof(code), .path = "//anon"});
    write_record(0, 0, &body, sizeof(body));
    fwrite((uint32_t[]){0, 4096}, 8, 1, file); /* the next is only begun */
    assert_named(later_sample(offset + 100), "earlier");
    memset(code + 8, 1, 8); /* as a JIT patches an address */
    memset(code + 64, 1, 64);
    assert_named(sample(offset + 8), "earlier");
    assert_named(sample(offset + 100), "no name");
}

#define WITH_MAP(test) cmocka_unit_test_setup_teardown(test, start_map, stop)
#define WITH_JITDUMP(test) cmocka_unit_test_setup_teardown(test, start_jitdump, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_MAP(test_functions_that_take_turns_have_no_name_while_it_is_unknown_which),
        WITH_MAP(test_a_map_that_is_written_again_changes_no_name),
        WITH_MAP(test_a_name_that_comes_late_serves_the_open_batch),
        WITH_MAP(test_a_map_that_comes_late_serves_the_open_batch),
        WITH_MAP(test_every_function_of_a_map_larger_than_the_index_has_its_name),
        WITH_MAP(test_the_start_of_a_huge_map_is_read_when_its_end_has_no_name),
        WITH_MAP(test_a_line_of_any_length_is_read_over_several_batches),
        WITH_MAP(test_a_child_keeps_the_names_that_it_was_born_with),
        WITH_MAP(test_all_jits_together_keep_to_the_cap_and_to_their_names),
        WITH_JITDUMP(test_a_jitdump_names_each_sample_by_its_time),
        WITH_JITDUMP(test_times_on_another_clock_are_not_believed),
        WITH_JITDUMP(test_each_of_two_jits_in_one_process_names_its_own_code),
        WITH_JITDUMP(test_code_whose_record_is_still_in_a_buffer_gets_no_older_name),
        WITH_JITDUMP(test_moved_code_takes_its_name_and_lines_along),
        cmocka_unit_test_setup_teardown(
            test_a_childs_own_jitdump_does_not_rename_its_earlier_frames, start_parents_jitdump,
            stop),
    };

    return cmocka_run_group_tests(tests, own_broker_start, own_broker_stop);
}
