#include "host/clickhouse/row_loader.h"

#include "common/log.h"
#include "common/progress.h"
#include "host/clickhouse/header_sum.h"
#include "host/clickhouse/pools.h"
#include "host/clickhouse/row_page.h"
#include "report/profile/batch_loader.h"

/* Past this, dictionaries are let go after a page, and fetched again if a later one needs them. */
#define DICTIONARY_MEMORY_LIMIT (1024 * MIB)
#define POOLED_AT_ONCE 128

/* A description, and what the profile made of it for the last guest that had it. */
struct source {
    Virtprof__RowDetails *details;
    const char *guest_name;
    uint32_t guest, sampling;
    bool is_wanted; /* in any of that guest's batches */
};

struct row_loader {
    struct http_client *client;
    struct profile *profile;
    struct intern descriptions;
    ARRAY(struct source) sources;
    struct dictionary_set dictionaries;
    struct pools *pools;
    /* The profile's threads, plus one: by their ids, and their dictionary, guest and run. */
    struct intern contexts;
    struct pair_table threads;
    stack_sum_list sums;
    struct progress_line progress;
};

static void row_loader_auto(struct row_loader *loader)
{
    intern_release(&loader->descriptions);
    ARRAY_EACH (source, &loader->sources)
        details_free(source->details);
    ARRAY_RELEASE(&loader->sources);
    dictionary_set_release(&loader->dictionaries);
    pools_free(loader->pools);
    intern_release(&loader->contexts);
    pair_table_release(&loader->threads);
    ARRAY_RELEASE(&loader->sums);
    progress_end(&loader->progress);
}

/* NULL if it is damaged. A pooled rollup has no guest's name. */
static struct source *source_of(struct row_loader *loader, struct cursor description,
                                const char *guest_name)
{
    if (description.failed)
        return NULL;

    uint32_t number = intern_add(&loader->descriptions, description.bytes, description.size, NULL);

    if (number == loader->sources.count)
        ARRAY_PUSH(&loader->sources,
                   (struct source){details_unpack(description, 0), .sampling = NO_SAMPLING});

    struct source *source = &loader->sources.items[number];

    if (source->details && guest_name && source->guest_name != guest_name) {
        source->guest_name = guest_name;
        source->guest = details_add_guest(loader->profile, guest_name, source->details);
        source->is_wanted = false;
    }
    return source->details ? source : NULL;
}

/* Lends the header its source's machine and sampling, and adds it. False if it is damaged. */
static bool add_header(struct profile *profile, struct source *source, struct cursor packed,
                       struct batch_header *header, bool *is_wanted)
{
    AUTO(details)
    Virtprof__RowDetails *own = virtprof__row_details__unpack(NULL, packed.size, packed.bytes);

    if (!own || !own->batch)
        return false;

    Virtprof__RowDetails details = *own;
    Virtprof__Batch batch = *own->batch;

    batch.machine = source->details->batch->machine;
    batch.sampling = source->details->batch->sampling;
    details.batch = &batch;
    if (!details_are_sound(&details, header->start))
        return false;
    *is_wanted = details_add_header(profile, &details, header);
    source->sampling = header->sampling;
    source->is_wanted |= *is_wanted;
    return true;
}

static uint32_t thread_of(struct row_loader *loader, const struct batch_header *header,
                          uint32_t context, const struct dictionary *dictionary,
                          const struct packed_series *series)
{
    uint64_t ids = (uint64_t)series->process << 32 | series->thread;
    uint32_t known = pair_table_slot(&loader->threads, ids, context)->value;

    if (known)
        return known - 1;

    struct described_thread described = dictionary_describe(dictionary, series);
    uint32_t thread = details_add_thread(loader->profile, header->guest, header->run,
                                         &described.thread, described.labels, described.attributes);

    pair_table_add(&loader->threads, ids, context, thread + 1);
    return thread;
}

/* For a process that another run was sampling for all but `share` of the batch. */
static bool load_share(struct row_loader *loader, struct profile_sample total,
                       struct packed_stacks stacks, double share)
{
    struct profile *profile = loader->profile;
    double carry = 0;

    if (!stack_sums_unpack(stacks.bytes, stacks.period, &loader->sums))
        return false;
    dictionary_load_stacks(stacks.dictionary, profile, &loader->sums);
    ARRAY_EACH (stored, &loader->sums) {
        struct profile_sample sum = total;

        sum.count = stored->total.count;
        sum.weight = stored->total.weight;
        if (!overlap_cut(profile, &sum, share, &carry))
            continue;
        sum.stack = stored->stack;
        profile_add_sum(profile, sum);
    }
    overlap_leave_out(profile, &total, share);
    return true;
}

/* No other run overlaps a rollup's. */
static bool load_sums(struct row_loader *loader, const struct source *source,
                      const struct batch_header *header, struct section section, bool may_overlap)
{
    struct profile *profile = loader->profile;
    struct packed_stacks stacks = {dictionary_set_want(&loader->dictionaries, section.dictionary),
                                   .period = source->details->batch->sampling->period};
    uint64_t key[] = {section.dictionary.id, header->guest, header->run};
    uint32_t context = intern_add(&loader->contexts, key, sizeof(key), NULL);

    for (struct packed_series series; series_next(&section.sums, stacks.period, &series);) {
        struct profile_sample total = {
            .time = header->start + header->duration / 2,
            .weight = series.total.weight,
            .count = series.total.count,
            .thread = thread_of(loader, header, context, stacks.dictionary, &series),
            .sampling = header->sampling,
        };

        profile_set_kind(profile, &total, series.kind);
        stacks.bytes = series.stacks;

        double share = may_overlap ? overlap_share(profile, &total) : 1;

        if (share == 1)
            pools_add(loader->pools, total, stacks);
        else if (!load_share(loader, total, stacks, share))
            return false;
    }
    return !section.sums.failed;
}

static bool load_batch(struct row_loader *loader, const char *guest_name,
                       const struct page_row *row)
{
    struct source *source = source_of(loader, row->section.description, guest_name);
    bool is_wanted;

    if (!source)
        return false;

    struct batch_header header = batch_header_of(row->group->run.bytes, source->guest, row->start);

    if (!add_header(loader->profile, source, row->section.header, &header, &is_wanted))
        return false;
    if (!is_wanted)
        return true;
    overlap_begin(loader->profile, &header);

    bool is_intact = load_sums(loader, source, &header, row->section, true);

    overlap_end(loader->profile);
    return is_intact;
}

static bool load_summed_headers(struct row_loader *loader, struct source *source,
                                const struct slot_group *group, struct cursor headers)
{
    while (cursor_left(&headers)) {
        struct batch_header header = batch_header_of(group->run.bytes, source->guest, 0);
        struct cursor packed = header_sum_take(&headers, &header);
        bool is_wanted;

        if (!add_header(loader->profile, source, packed, &header, &is_wanted))
            return false;
    }
    return true;
}

/* Either part of a rollup. */
static bool load_sections(struct row_loader *loader, const char *guest_name,
                          const struct slot_group *group, struct cursor sections)
{
    while (cursor_left(&sections)) {
        struct section section = take_section(&sections);
        struct source *source = source_of(loader, section.description, guest_name);

        if (!source || (group->reading == READS_NOTHING &&
                        !load_summed_headers(loader, source, group, section.header)))
            return false;
        if (!source->is_wanted || !section.sums.size)
            continue;

        struct batch_header header = {
            .guest = source->guest,
            .sampling = source->sampling,
            .run = profile_add_run(loader->profile, source->guest, group->run.bytes, RUN_ID_SIZE),
        };

        if (!load_sums(loader, source, &header, section, false))
            return false;
    }
    return !sections.failed;
}

static void want_dictionary(struct row_loader *loader, struct section section)
{
    if (section.sums.size)
        dictionary_set_want(&loader->dictionaries, section.dictionary);
}

static void want_dictionaries(struct row_loader *loader, struct cursor sections)
{
    while (cursor_left(&sections))
        want_dictionary(loader, take_section(&sections));
}

static void end_page(struct row_loader *loader, bool is_intact)
{
    struct http_client *client = loader->client;

    if (!is_intact || !pools_flush(loader->pools))
        client_damaged(client);
    if (!client->failed && !profile_check_size(loader->profile, &client->failure))
        client->failed = true;
    if (dictionary_set_memory(&loader->dictionaries) > DICTIONARY_MEMORY_LIMIT)
        dictionary_set_release(&loader->dictionaries);
}

static void load_page(struct row_loader *loader, const struct row_page *page)
{
    ARRAY_EACH (row, &page->rows) {
        want_dictionary(loader, row->section);
        if (!page->plan->guests.items[row->group->guest].is_unwanted)
            want_dictionaries(loader, row->outline);
    }
    dictionary_set_fetch(&loader->dictionaries, loader->client);

    bool is_intact = !loader->client->failed;

    ARRAY_EACH (row, &page->rows) {
        const char *guest_name = row_page_guest(page, row);

        is_intact = is_intact &&
                    (row->is_rollup ? load_sections(loader, guest_name, row->group, row->outline) &&
                                          load_sections(loader, guest_name, row->group, row->used)
                                    : load_batch(loader, guest_name, row));
    }
    end_page(loader, is_intact);
}

static bool load_pooled_sections(struct row_loader *loader, struct cursor sections)
{
    while (cursor_left(&sections)) {
        struct section section = take_section(&sections);
        const struct source *source = source_of(loader, section.description, NULL);

        if (!source)
            return false;
        pools_add_pooled(
            loader->pools, source->sampling,
            (struct packed_stacks){dictionary_set_want(&loader->dictionaries, section.dictionary),
                                   section.sums, source->details->batch->sampling->period});
    }
    return !sections.failed;
}

static void load_pooled(struct row_loader *loader, struct day_range days,
                        const struct rollup_ref *pooled, size_t count)
{
    AUTO(buffer) struct buffer wanted = {0};
    AUTO(array) ARRAY(struct cursor) found = {0};

    for (size_t i = 0; i < count; i++) {
        put_u32(&wanted, pooled[i].span);
        put_u32(&wanted, pooled[i].slot);
        put_u64(&wanted, pooled[i].id);
    }

    AUTO(result_set)
    struct result_set reply = client_select(
        loader->client, EXTERNAL_TABLES({"wanted", "span UInt32, slot UInt32, id UInt64", &wanted}),
        "SELECT id, used FROM pooled_sums PREWHERE " IN_DAYS
        " AND (span, slot, id) IN wanted LIMIT 1 BY id",
        DAYS(days));

    while (client_next(loader->client, &reply)) {
        cursor_take(&reply.rows, sizeof(pooled->id));
        ARRAY_PUSH(&found, take_bytes(&reply.rows));
        want_dictionaries(loader, found.items[found.count - 1]);
    }
    if (found.count != count)
        row_page_note_change(loader->client);
    dictionary_set_fetch(&loader->dictionaries, loader->client);

    bool is_intact = !loader->client->failed;

    ARRAY_EACH (used, &found)
        is_intact = is_intact && load_pooled_sections(loader, *used);
    end_page(loader, is_intact);
}

void clickhouse_load_rows(struct http_client *client, struct query_plan *plan,
                          struct profile *profile)
{
    AUTO(row_loader) struct row_loader loader = {client, profile, .pools = pools_new(profile)};
    AUTO(row_page) struct row_page page = {.plan = plan};

    pair_table_reserve(&loader.threads, 1);
    while (row_page_next(&page, client)) {
        load_page(&loader, &page);
        if (profile->shows_progress && progress_is_due(&loader.progress))
            log_status("reading the store: %zu%%", 100 * page.end / plan->groups.count);
    }
    for (size_t at = 0; at < plan->pooled.count && !client->failed; at += POOLED_AT_ONCE)
        load_pooled(&loader, plan->days, plan->pooled.items + at,
                    MIN(plan->pooled.count - at, POOLED_AT_ONCE));
}
