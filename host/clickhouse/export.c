/* Stored rows as rows again, to be thinned. */
#include "host/clickhouse/dictionary.h"
#include "host/clickhouse/row_page.h"

/* One stored row as a row again. The tables give its numbers for the dictionary's ids, plus one. */
struct row_export {
    struct row *row;
    const struct dictionary *dictionary;
    struct pair_table symbols, stacks, threads;
    struct intern label_sets;
    stack_sum_list sums;
};

static void row_export_auto(struct row_export *export)
{
    row_free(export->row);
    pair_table_release(&export->symbols);
    pair_table_release(&export->stacks);
    pair_table_release(&export->threads);
    intern_release(&export->label_sets);
    ARRAY_RELEASE(&export->sums);
}

static uint32_t export_symbol(struct row_export *export, uint32_t id)
{
    const struct dictionary *dictionary = export->dictionary;
    const struct dictionary_symbol *stored = &dictionary->symbols.items[id];
    struct row *row = export->row;
    uint32_t number = pair_table_add(&export->symbols, id, 0, row->symbols.count + 1) - 1;

    if (number < row->symbols.count)
        return number;

    struct row_symbol symbol = {
        .key = stored->key,
        .module_kind = stored->module_kind,
        .build_id_size = intern_key_size(&dictionary->texts, stored->build_id),
        .frame_kind = stored->frame_kind,
    };

    symbol.path = row_add_text(row, dictionary_text(dictionary, stored->path));
    symbol.name = row_add_text(row, dictionary_text(dictionary, stored->name));
    symbol.file = row_add_text(row, dictionary_text(dictionary, stored->file));
    symbol.build_id =
        row_add_bytes(row, dictionary_text(dictionary, stored->build_id), symbol.build_id_size);
    ARRAY_PUSH(&row->symbols, symbol);
    return number;
}

/* Adds whichever of a stack and its callers the row lacks, outermost first. */
static uint32_t export_stack(struct row_export *export, uint32_t id)
{
    const struct dictionary *dictionary = export->dictionary;
    uint32_t missing[STACK_DEPTH_LIMIT], node = dictionary->stacks.items[id], known;
    size_t count = 0;

    while (!(known = pair_table_slot(&export->stacks, node, 0)->value) &&
           count < STACK_DEPTH_LIMIT) {
        missing[count++] = node;
        node = dictionary->nodes.items[node].caller;
    }

    uint32_t number = known ? known - 1 : STACK_TRUNCATED;

    while (count) {
        node = missing[--count];

        const struct dictionary_frame *frame =
            &dictionary->frames.items[dictionary->nodes.items[node].frame];

        row_add_stack(export->row,
                      (struct row_stack){.symbol = export_symbol(export, frame->symbol),
                                         .caller = number,
                                         .address = frame->address,
                                         .depth = frame->depth,
                                         .line = frame->line});
        number = pair_table_add(&export->stacks, node, 0, export->row->stacks.count) - 1;
    }
    return number;
}

static bool export_series(struct row_export *export, const struct packed_series *series)
{
    struct row *row = export->row;
    uint32_t count = export->threads.count;
    uint32_t thread =
        pair_table_add(&export->threads, series->process, series->thread, count + 1) - 1;

    if (thread == count) {
        struct described_thread described = dictionary_describe(export->dictionary, series);

        described.thread.labels = intern_add_text(&export->label_sets, described.labels);
        described.thread.attributes = intern_add_text(&export->label_sets, described.attributes);
        row_add_thread(row, &described.thread);
    }
    if (!stack_sums_unpack(series->stacks, row->period, &export->sums))
        return false;
    ARRAY_EACH (sum, &export->sums) {
        bool is_lost = sum->stack >= export->dictionary->stacks.count;

        ARRAY_PUSH(&row->sums,
                   (struct row_sum){thread,
                                    is_lost ? STACK_TRUNCATED : export_stack(export, sum->stack),
                                    series->kind, sum->total.count, sum->total.weight});
    }
    row->sample_count += series->total.count;
    return true;
}

/* NULL if it is damaged. */
static struct row *export_row(const char *guest, const struct page_row *stored,
                              const struct dictionary *dictionary)
{
    struct section section = stored->section;
    AUTO(row_export)
    struct row_export export = {
        row_of_parts(section.description, section.header,
                     &(struct row_origin){guest, stored->group->run.bytes, stored->start,
                                          .fingerprint = stored->receipt.fingerprint}),
        .dictionary = dictionary};

    if (!export.row)
        return NULL;
    export.row->digest = stored->receipt.digest;
    buffer_append(&export.row->receipts, stored->receipts.bytes, stored->receipts.size);
    intern_add_text(&export.label_sets, "");
    for (uint32_t root = 0; root < STACK_FIRST; root++)
        pair_table_add(&export.stacks, root, 0, root + 1);
    for (struct packed_series series; series_next(&section.sums, export.row->period, &series);)
        if (!export_series(&export, &series))
            return NULL;
    row_add_label_sets(export.row, &export.label_sets);
    return section.sums.failed ? NULL : TAKE(export.row);
}

bool clickhouse_export_hour(struct store *base, const struct store_hour *hour, row_taker *take,
                            void *context, struct error *error)
{
    struct clickhouse_store *store = clickhouse_of(base);
    struct http_client *client = &store->client;
    AUTO(query_plan)
    struct query_plan plan = {.days = {clickhouse_horizon(client), UINT32_MAX},
                              .since = hour->start,
                              .until = hour->start + HOUR};
    AUTO(row_page) struct row_page page = {.plan = &plan, .has_receipts = true};
    AUTO(dictionary_set) struct dictionary_set dictionaries = {0};

    intern_add_text(&plan.guest_names, hour->guest);

    AUTO(buffer) struct buffer name = query_plan_guest_rows(&plan);

    query_plan_allow_for(
        &plan, client_number(client, EXTERNAL_TABLES(GUESTS_TABLE(&name)),
                             "SELECT maxMerge(longest_ns) FROM run_days WHERE guest IN guests"));
    query_plan_find_groups(&plan, client);
    while (row_page_next(&page, client)) {
        ARRAY_EACH (stored, &page.rows)
            dictionary_set_want(&dictionaries, stored->section.dictionary);
        dictionary_set_fetch(&dictionaries, client);
        for (size_t i = 0; i < page.rows.count && !client->failed; i++) {
            const struct page_row *stored = &page.rows.items[i];
            const struct dictionary *dictionary =
                dictionary_set_want(&dictionaries, stored->section.dictionary);

            /* Its frames may yet reach this replica. If they are lost, reports must still say so.
             */
            if (!stored->group->thinned && dictionary->parts < stored->section.dictionary.parts)
                continue;

            struct row *row = export_row(hour->guest, stored, dictionary);

            if (!row)
                client_damaged(client);
            else if (!take(context, row, &client->failure))
                client->failed = true;
        }
    }
    return client_end(client, error);
}
