/* Samples and event names of PMUs that no test machine has. */
#include "agent/perf/perf_record.h"
#include "agent/sampler/fallback_chain.h"
#include "probe/event/libpfm.h"
#include "tests/unit/unit.h"

#define SAMPLE_TYPE                                                             \
    (PERF_SAMPLE_IP | RECORD_FIELDS | PERF_SAMPLE_RAW | PERF_SAMPLE_REGS_USER | \
     PERF_SAMPLE_STACK_USER)
#define EXACT 0x401000
#define INTERRUPTED 0x402000

static void add_word(struct buffer *record, uint64_t word)
{
    buffer_append(record, &word, sizeof(word));
}

/* Its raw data is the PMU's own, and happens to read as a late tick and a stack. */
static void make_record(struct buffer *record, uint16_t flags)
{
    static const uint64_t head[] = {EXACT, 7, 1000, 1, 2, PERF_CONTEXT_USER, INTERRUPTED};
    static const uint32_t raw[] = {36, SECTION_LATENESS, 8, 0, 9, SECTION_STACK, 8, 1, 2, 0};

    buffer_append(record, &(struct perf_event_header){PERF_RECORD_SAMPLE, flags, 0}, 8);
    buffer_append(record, head, sizeof(head));
    buffer_append(record, raw, sizeof(raw));
    add_word(record, PERF_SAMPLE_REGS_ABI_64);
    for (int i = 0; i < __builtin_popcountll(REGISTERS_SAMPLED); i++)
        add_word(record, EXACT);
    add_word(record, 0);
}

static void test_a_precise_sample_has_its_leaf_and_unwinds_from_the_interrupt(UNUSED void **state)
{
    AUTO(buffer) struct buffer bytes = {0};
    struct perf_record record;

    make_record(&bytes, PERF_RECORD_MISC_EXACT_IP);
    perf_record_parse(bytes.bytes, bytes.size, SAMPLE_TYPE, &record);
    assert_int_equal(record.sample.exact_address, EXACT);
    assert_int_equal(record.sample.user.registers.values[REGISTER_IP], INTERRUPTED);
    assert_int_equal(record.sample.payload.lateness, 0);
    assert_null(record.sample.user.stack);

    bytes.size = 0;
    make_record(&bytes, 0);
    perf_record_parse(bytes.bytes, bytes.size, SAMPLE_TYPE, &record);
    assert_int_equal(record.sample.exact_address, 0);
    assert_int_not_equal(record.sample.payload.lateness, 0);
}

static void test_the_period_of_precise_cycles_suits_ibs(UNUSED void **state)
{
    struct sampler_plan plan = {.event = {.is_cycles = true, .attr.precise_ip = 1}};
    struct plan_request request = {
        .default_frequency = 999, .highest_frequency = 9999, .slowdown = 1};

    sampler_plan_set_rate(&plan, &request, &(struct assessment){.cycles_per_second = 2500000000});
    assert_in_range(plan.period, 2502502, 2502502 + 15);
    assert_int_equal(plan.period % 16, 0);
}

UNUSED static void test_top_down_slots_have_their_event_number(UNUSED void **state)
{
    struct perf_event_attr attr;
    struct error error;

    setenv("LIBPFM_FORCE_PMU", "spr", true);
    assert_true(libpfm_encode("TOPDOWN.SLOTS_P", &attr, &error));
    assert_int_equal(attr.config, 0x01a4);
    assert_true(libpfm_encode("TOPDOWN.BACKEND_BOUND_SLOTS", &attr, &error));
    assert_int_equal(attr.config, 0x02a4);
    assert_true(libpfm_encode("TOPDOWN.BAD_SPEC_SLOTS", &attr, &error));
    assert_int_equal(attr.config, 0x04a4);
    assert_true(libpfm_encode("TOPDOWN.SLOTS", &attr, &error));
    assert_int_not_equal(attr.config, 0x04a4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_precise_sample_has_its_leaf_and_unwinds_from_the_interrupt),
        cmocka_unit_test(test_the_period_of_precise_cycles_suits_ibs),
#if defined(__x86_64__)
        cmocka_unit_test(test_top_down_slots_have_their_event_number),
#endif
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
