#include "host/clickhouse/stored_run.h"

#include <inttypes.h>

/* The place of the first receipt with at least this number. */
static size_t find_receipt(const receipt_list *receipts, uint64_t number)
{
    size_t first = 0;

    for (size_t end = receipts->count; first < end;) {
        size_t middle = first + (end - first) / 2;

        if (receipts->items[middle].number < number)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

/* Of two receipts for one number, the earlier stays. Most come in order. */
static void add_row(struct stored_run *run, struct store_receipt last, struct cursor packed,
                    struct number_range wanted)
{
    AUTO(array) receipt_list added = {0};
    receipt_list *all = &run->receipts;

    if (packed.size)
        ARRAY_PUSH(&run->thinned, (struct number_range){
                                      last.number - packed.size / RECEIPT_SIZE + 1, last.number});
    receipts_add(&added, last, packed, wanted.first, wanted.last);
    ARRAY_EACH (receipt, &added) {
        size_t at = find_receipt(all, receipt->number);

        if (at < all->count && all->items[at].number == receipt->number)
            continue;
        ARRAY_RESERVE(all, 1);
        memmove(all->items + at + 1, all->items + at, (all->count++ - at) * sizeof(*receipt));
        all->items[at] = *receipt;
    }
}

struct stored_run stored_run_find(struct http_client *client, const char *guest,
                                  struct content_key run_id, uint64_t first, uint64_t last)
{
    struct stored_run run = {0};
    AUTO(buffer) struct buffer wanted = {0};

    if (first > last)
        return run;
    put_text(&wanted, guest);
    put_key(&wanted, run_id);

    AUTO(result_set)
    struct result_set reply =
        client_select(client, EXTERNAL_TABLES(RUNS_TABLE(&wanted)),
                      "SELECT number, fingerprint, digest, receipts FROM batch_sums"
                      " WHERE (guest, run) IN wanted_runs AND number >= %" PRIu64
                      " AND toUInt64(number - greatest(thinned, 1)) < %" PRIu64
                      " ORDER BY number, start_ns, dictionary",
                      first, last);

    while (client_next(client, &reply)) {
        struct store_receipt receipt = {.number = cursor_u64(&reply.rows)};

        receipt.fingerprint = cursor_u64(&reply.rows);
        receipt.digest = cursor_u64(&reply.rows);
        add_row(&run, receipt, take_bytes(&reply.rows), (struct number_range){first, last});
    }
    return run;
}

void stored_run_release(struct stored_run *run)
{
    ARRAY_RELEASE(&run->receipts);
    ARRAY_RELEASE(&run->thinned);
}

enum row_outcome stored_run_judge(const struct stored_run *run, const struct row *row,
                                  bool replaces)
{
    uint64_t first = row_first_number(row);
    AUTO(array) receipt_list within = {0};

    for (size_t at = find_receipt(&run->receipts, first);
         at < run->receipts.count && run->receipts.items[at].number <= row->number; at++)
        ARRAY_PUSH(&within, run->receipts.items[at]);

    enum row_outcome outcome = receipts_judge(&within, row);

    if (outcome == ROW_CLASHED || (outcome == ROW_REPEATED && !replaces))
        return outcome;
    ARRAY_EACH (range, &run->thinned) {
        if (range->first <= first && range->last >= row->number)
            return ROW_REPEATED;
        if (range->first <= row->number && range->last >= first &&
            (range->first < first || range->last > row->number))
            return ROW_CLASHED;
    }
    return ROW_STORED;
}

void stored_run_add(struct stored_run *run, const struct row *row)
{
    add_row(run, (struct store_receipt){row->number, row->fingerprint, row->digest},
            cursor_over_buffer(&row->receipts), (struct number_range){0, UINT64_MAX});
}
