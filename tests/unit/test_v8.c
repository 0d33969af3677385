/* A made-up heap, since a real one cannot be collected between two given reads. */
#include "agent/runtime/v8/code.h"
#include "common/clock.h"
#include "tests/unit/unit.h"

#define BASE (256 * KIB)
#define MAP_TYPE 12
#define CODE_TYPE 200
#define OPTIMIZED_KIND 13

/* Where things are, from BASE. */
enum {
    HEAP = 256,
    META_MAP = 512,
    CODE_MAP = 768,
    DEOPT_DATA = 1024,
    CODE = 2048,
    INSTRUCTIONS = CODE + 128,
};

static const struct v8_layout layout = {.header_size = INSTRUCTIONS - CODE,
                                        .code_deopt = 16,
                                        .code_positions = 24,
                                        .code_size = 40,
                                        .code_flags = 48,
                                        .deopt_shared = 1,
                                        .page_heap = 16};
static uint8_t memory[4 * KIB];

static bool read_memory(UNUSED void *context, uint64_t address, void *into, size_t size)
{
    if (address < BASE || address - BASE + size > sizeof(memory))
        return false;
    memcpy(into, memory + (address - BASE), size);
    return true;
}

static void put(size_t offset, uint64_t word)
{
    memcpy(memory + offset, &word, sizeof(word));
}

static uint64_t pointer_to(size_t offset)
{
    return BASE + offset + 1;
}

/* After each collection, new code lies where the old did. Only its optimization's number differs.
 */
static void collect(uint64_t collections)
{
    put(layout.page_heap, BASE + HEAP);
    put(HEAP, collections << 32 | collections);
    put(META_MAP, pointer_to(META_MAP));
    put(CODE_MAP, pointer_to(META_MAP));
    put(CODE_MAP + MAP_TYPE, CODE_TYPE);
    put(CODE, pointer_to(CODE_MAP));
    put(CODE + layout.code_deopt, pointer_to(DEOPT_DATA));
    put(CODE + layout.code_size, 64);
    put(CODE + layout.code_flags, OPTIMIZED_KIND);
    put(DEOPT_DATA + 8, UINT64_C(2) << 32);
    put(DEOPT_DATA + ARRAY_DATA, collections << 32);
    put(DEOPT_DATA + ARRAY_DATA + 8, pointer_to(0));
}

/* Strictly between what came before and what comes after, also by a coarse clock. */
static int64_t take_sample(void)
{
    int64_t time = clock_monotonic() + 1;

    while (clock_monotonic() <= time)
        continue;
    return time;
}

/* The code that the sample gets its name from, or NULL. */
static struct js_code *code_of(struct runtime_process *process, int64_t time)
{
    const struct js_site *site = js_site_at(process, BASE + INSTRUCTIONS + 8, true, time);

    assert_non_null(site);
    return js_lifetime_covers(&site->code->lifetime, &(struct runtime_step){.time = time})
               ? site->code
               : NULL;
}

static void test_a_collection_in_the_middle_of_a_drain_ends_what_is_known(UNUSED void **state)
{
    struct runtime_process process;

    runtime_process_start(&process, &v8_runtime, (struct target_access){.read = read_memory}, NULL);
    *v8_of(&process) =
        (struct v8){&layout, .types[V8_CODE] = CODE_TYPE, .baseline_kind = OPTIMIZED_KIND - 1};
    collect(1);
    assert_null(code_of(&process, take_sample())); /* the count is first read after it */

    struct js_code *old = code_of(&process, take_sample());
    int64_t before = take_sample();

    assert_non_null(old);
    assert_true(js_lifetime_reaches(&process, &old->lifetime, before));
    collect(2);

    int64_t after = take_sample();

    assert_ptr_equal(code_of(&process, before), old);
    assert_null(code_of(&process, after));

    struct js_code *new = code_of(&process, take_sample());

    assert_non_null(new);
    assert_int_not_equal(new->identity, old->identity);
    runtime_process_release(&process);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_collection_in_the_middle_of_a_drain_ends_what_is_known),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
