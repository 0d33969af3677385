/* What ClickHouse gives back: a batch's packed sums after a length, then its dictionary's parts. */
#include "host/clickhouse/dictionary.h"
#include "host/store/row_details.h"
#include "report/profile/batch_loader.h"
#include "tests/fuzz/fuzz.h"

#define PERIOD 1000

/* A rollup packs what it has unpacked, and must get the same sums back. */
static void check_repacking(const stack_sum_list *sums)
{
    AUTO(buffer) struct buffer packed = {0};
    AUTO(array) stack_sum_list again = {0};

    stack_sums_pack(sums, PERIOD, &packed);
    require(stack_sums_unpack(cursor_over_buffer(&packed), PERIOD, &again));
    require(again.count == sums->count);
    for (size_t i = 0; i < again.count; i++)
        require(again.items[i].stack == sums->items[i].stack &&
                again.items[i].total.count == sums->items[i].total.count &&
                again.items[i].total.weight == sums->items[i].total.weight);
}

static void load_series(struct profile *profile, uint32_t guest, struct dictionary *dictionary,
                        const struct packed_series *series)
{
    struct described_thread described = dictionary_describe(dictionary, series);
    AUTO(array) stack_sum_list sums = {0};

    details_add_thread(profile, guest, 0, &described.thread, described.labels,
                       described.attributes);
    if (!stack_sums_unpack(series->stacks, PERIOD, &sums))
        return;
    check_repacking(&sums);
    dictionary_load_stacks(dictionary, profile, &sums);
    ARRAY_EACH (sum, &sums)
        require(sum->stack < profile->stacks.count);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct cursor input = cursor_over(bytes, size);
    struct cursor sums = cursor_slice(&input, cursor_u16(&input));
    AUTO(dictionary_set) struct dictionary_set dictionaries = {0};
    struct dictionary *dictionary = dictionary_set_want(&dictionaries, (struct dictionary_ref){0});

    while (cursor_left(&input))
        if (!dictionary_add_part(dictionary, take_bytes(&input)))
            return 0;

    AUTO(profile) struct profile *profile = profile_new(NULL, TIME_STEP_NONE);
    Virtprof__Machine machine = VIRTPROF__MACHINE__INIT;
    uint32_t guest = batch_loader_add_machine(profile, &machine, "guest", "host");

    for (struct packed_series series; series_next(&sums, PERIOD, &series);)
        load_series(profile, guest, dictionary, &series);
    return 0;
}
