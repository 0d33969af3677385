#include "agent/elf/memory_budget.h"
#include "agent/symbols/address_space.h"
#include "common/text.h"
#include "tests/unit/own_broker.h"
#include "tests/unit/unit.h"

#include <dirent.h>
#include <stdio.h>
#include <unistd.h>

#define PAGE UINT64_C(4096)
#define PAGES 64

/* What was last mapped at each page. */
struct model {
    struct {
        int file; /* 0 for nothing */
        uint64_t offset;
    } pages[PAGES];
};

static void map_at_random(struct address_space *space, struct model *model, unsigned *seed)
{
    uint64_t first = rand_r(seed) % PAGES, count = rand_r(seed) % MIN(PAGES - first + 1, 12);
    uint64_t offset = rand_r(seed) % 100 * PAGE;
    int file = 1 + rand_r(seed) % 100;
    AUTO_FREE char *path = text_format("/no/such/file/%d", file);

    address_space_map(
        space, &(struct mapping){first * PAGE, (first + count) * PAGE, offset, 1, file, path, 0});
    for (uint64_t i = 0; i < count; i++) {
        model->pages[first + i].file = file;
        model->pages[first + i].offset = offset + i * PAGE;
    }
}

static void assert_agreement(struct address_space *space, const struct model *model,
                             uint64_t within)
{
    for (uint64_t page = 0; page < PAGES; page++) {
        struct frame_description frame =
            frame_describe(address_space_find(space, page * PAGE + within));

        if (!model->pages[page].file) {
            assert_int_equal(frame.kind, VIRTPROF__MODULE_KIND__MODULE_KIND_UNKNOWN);
            continue;
        }
        assert_int_equal(strtol(text_basename(frame.path), NULL, 10), model->pages[page].file);
        assert_int_equal(frame.address, model->pages[page].offset + within);
    }
}

static void test_mappings_and_forks_agree_with_a_plain_model(void **state UNUSED)
{
    AUTO(module_cache) struct module_cache *cache = module_cache_new();

    for (unsigned round = 0, seed = 1; round < 20; round++) {
        struct address_space *spaces[2] = {address_space_new(cache, 0),
                                           address_space_new(cache, 0)};
        struct model models[2] = {0};

        for (int turn = 0; turn < 100; turn++) {
            int one = rand_r(&seed) % 2;

            if (rand_r(&seed) % 10 == 0) {
                address_space_free(spaces[one]);
                spaces[one] = address_space_fork(spaces[!one], 0);
                models[one] = models[!one];
            }
            map_at_random(spaces[one], &models[one], &seed);
            assert_agreement(spaces[one], &models[one], 0);
            assert_agreement(spaces[!one], &models[!one], PAGE - 1);
        }
        address_space_free(spaces[0]);
        address_space_free(spaces[1]);
    }
}

static struct frame_description describe(struct address_space *space, const void *function)
{
    return frame_describe(address_space_find(space, (uintptr_t)function));
}

static void test_processes_share_the_module_of_a_file(void **state UNUSED)
{
    AUTO(module_cache) struct module_cache *cache = module_cache_new();
    AUTO(address_space) struct address_space *one = address_space_new(cache, getpid());
    AUTO(address_space) struct address_space *other = address_space_new(cache, getpid());

    assert_true(address_space_load(one) && address_space_load(other));
    assert_string_equal(describe(one, module_cache_new).name, "module_cache_new");
    assert_ptr_equal(address_space_find(one, (uintptr_t)rand_r).module,
                     address_space_find(other, (uintptr_t)rand_r).module);
}

static size_t measure_as_cap(const void *owner UNUSED)
{
    return BUDGET_CAP;
}

static void evict_nothing(void *owner UNUSED)
{
}

static void test_symbols_are_evicted_at_the_cap_and_read_again(void **state UNUSED)
{
    static const struct budget_kind large = {measure_as_cap, evict_nothing, false};
    struct budget_item newer = {.kind = &large};
    AUTO(module_cache) struct module_cache *cache = module_cache_new();
    AUTO(address_space) struct address_space *space = address_space_new(cache, getpid());

    assert_true(address_space_load(space));
    for (int round = 0; round < 3; round++) {
        assert_string_equal(describe(space, module_cache_new).name, "module_cache_new");
        budget_use(&newer);
        assert_true(budget_total() > BUDGET_CAP);
        budget_enforce();
        budget_remove(&newer);
        assert_int_equal(budget_total(), 0);
    }
    assert_null(describe(space, module_cache_new).name); /* rather than reading without end */
    module_cache_refresh(cache);
    assert_string_equal(describe(space, module_cache_new).name, "module_cache_new");
}

static size_t count_descriptors(void)
{
    DIR *folder = must_have(opendir("/proc/self/fd"));
    size_t count = 0;

    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void test_a_frame_outlives_its_process_and_then_nothing_does(void **state UNUSED)
{
    size_t descriptors = count_descriptors();
    struct module_cache *cache = module_cache_new();
    struct address_space *space = address_space_new(cache, getpid());

    assert_true(address_space_load(space));

    struct frame frame = address_space_find(space, (uintptr_t)module_cache_new);

    module_retain(frame.module);
    address_space_free(space);
    module_cache_refresh(cache);
    assert_string_equal(frame_describe(frame).name, "module_cache_new");
    module_release(frame.module);
    module_cache_free(cache);
    assert_int_equal(count_descriptors(), descriptors);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_mappings_and_forks_agree_with_a_plain_model),
        cmocka_unit_test(test_processes_share_the_module_of_a_file),
        cmocka_unit_test(test_symbols_are_evicted_at_the_cap_and_read_again),
        cmocka_unit_test(test_a_frame_outlives_its_process_and_then_nothing_does),
    };

    return cmocka_run_group_tests(tests, own_broker_start, own_broker_stop);
}
