#include "host/clickhouse/row_page.h"

#define PAGE_SIZE_LIMIT (64 * MIB)
/* Guesses, for the size of a page. */
#define HEADER_SIZE 600
#define ROLLUP_SIZE (4 * KIB)
#define BATCHES_TO_A_ROLLUP 4 /* by size */

/* Without padding. */
struct group_key {
    struct content_key run;
    uint64_t number; /* of a thinned row */
    uint32_t guest, slot;
    uint64_t thinned;
};

static void release_replies(struct row_page *page)
{
    ARRAY_EACH (reply, &page->replies)
        result_set_auto(reply);
    page->replies.count = page->rows.count = 0;
}

void row_page_release(struct row_page *page)
{
    release_replies(page);
    ARRAY_RELEASE(&page->replies);
    ARRAY_RELEASE(&page->rows);
    pair_table_release(&page->seen);
}

void row_page_note_change(struct http_client *client)
{
    client_fail(client, "was pruned or thinned while it was being read", "try again");
}

static uint64_t size_to_read(const struct slot_group *group)
{
    uint64_t size = group->reading == READS_SAMPLES   ? group->size
                    : group->reading == READS_HEADERS ? group->rows * HEADER_SIZE
                                                      : 0;

    return size + (group->rollup.id ? ROLLUP_SIZE : 0) +
           (group->reads_used ? group->size * group->rollup.span / BATCHES_TO_A_ROLLUP : 0);
}

static struct page_row take_batch(const struct row_page *page, struct cursor *reply,
                                  enum batch_reading reading, struct group_key *key)
{
    struct cursor name = take_bytes(reply);
    struct page_row row = {0};

    key->guest = intern_find(&page->plan->guest_names, name.bytes, name.size);
    key->run = take_key(reply);
    key->slot = cursor_u32(reply);
    key->thinned = cursor_u32(reply);
    row.receipt.number = cursor_u64(reply);
    key->number = key->thinned ? row.receipt.number : 0;
    row.start = (int64_t)cursor_u64(reply);
    row.section = take_section(reply);
    if (page->has_receipts && reading == READS_SAMPLES) {
        row.receipt.fingerprint = cursor_u64(reply);
        row.receipt.digest = cursor_u64(reply);
        row.receipts = take_bytes(reply);
    }
    return row;
}

/* A row that the plan has no place for has come since, or a thinned row stands for it. */
static void fetch_batches(struct row_page *page, struct http_client *client,
                          enum batch_reading reading)
{
    const struct query_plan *plan = page->plan;
    AUTO(intern) struct intern keys = {0};
    AUTO(array) ARRAY(struct slot_group *) groups = {0};
    AUTO(buffer) struct buffer wanted = {0};
    uint64_t expected = 0, found = 0;

    for (struct slot_group *group = plan->groups.items + page->first;
         group < plan->groups.items + page->end; group++) {
        struct group_key key = {group->run, group->thinned ? group->numbers.last : 0, group->guest,
                                group->slot, group->thinned};

        if (group->reading != reading || intern_add(&keys, &key, sizeof(key), NULL) != groups.count)
            continue;
        ARRAY_PUSH(&groups, group);
        put_text(&wanted, intern_key(&plan->guest_names, group->guest));
        put_u32(&wanted, group->slot);
        put_key(&wanted, group->run);
        put_u32(&wanted, group->thinned);
        expected += group->rows_in_time;
    }
    if (!groups.count)
        return;

    struct result_set reply = client_select(
        client,
        EXTERNAL_TABLES(
            {"wanted", "guest String, slot UInt32, run FixedString(16), thinned UInt32", &wanted}),
        "SELECT guest, run, slot, thinned, number, start_ns, description, dictionary, parts, "
        "header, %s"
        " FROM batch_sums PREWHERE " IN_DAYS
        " AND (guest, slot, run, thinned) IN wanted AND " IN_TIME,
        reading == READS_HEADERS ? "''"
        : page->has_receipts     ? "sums, fingerprint, digest, receipts"
                                 : "sums",
        DAYS(plan->days), plan->until, plan->since);

    ARRAY_PUSH(&page->replies, reply);
    while (client_next(client, &reply)) {
        struct group_key key;
        struct page_row row = take_batch(page, &reply.rows, reading, &key);
        uint32_t number = intern_find(&keys, &key, sizeof(key));

        row.group = number == INTERN_NONE ? NULL : groups.items[number];
        if (!row.group || row.receipt.number > row.group->numbers.last)
            continue;
        ARRAY_PUSH(&page->rows, row);
        found++;
    }
    if (found < expected)
        row_page_note_change(client);
}

static void fetch_rollups(struct row_page *page, struct http_client *client, bool reads_used)
{
    const struct query_plan *plan = page->plan;
    AUTO(map) struct map missing = {0};
    AUTO(buffer) struct buffer wanted = {0};

    for (struct slot_group *group = plan->groups.items + page->first;
         group < plan->groups.items + page->end; group++) {
        if (!group->rollup.id || group->reads_used != reads_used)
            continue;
        map_put(&missing, group->rollup.id, group);
        put_u32(&wanted, group->rollup.span);
        put_u32(&wanted, group->rollup.slot);
        put_text(&wanted, intern_key(&plan->guest_names, group->guest));
        put_u64(&wanted, group->rollup.id);
    }
    if (!missing.count)
        return;

    struct result_set reply = client_select(
        client,
        EXTERNAL_TABLES({"wanted", "span UInt32, slot UInt32, guest String, id UInt64", &wanted}),
        "SELECT id, outline, %s FROM rollup_sums PREWHERE " IN_DAYS
        " AND (span, slot, guest, id) IN wanted",
        reads_used ? "used" : "''", DAYS(plan->days));

    ARRAY_PUSH(&page->replies, reply);
    while (client_next(client, &reply)) {
        struct page_row row = {map_remove(&missing, cursor_u64(&reply.rows)), .is_rollup = true};

        row.outline = take_bytes(&reply.rows);
        row.used = take_bytes(&reply.rows);
        if (row.group)
            ARRAY_PUSH(&page->rows, row);
    }
    if (missing.count)
        row_page_note_change(client);
}

/* So every reader takes the same of one batch's rows. */
static int by_plan(const void *one, const void *other)
{
    const struct page_row *a = one, *b = other;
    int order = COMPARE(a->group, b->group) ?: COMPARE(a->is_rollup, b->is_rollup);

    order = order ?: COMPARE(a->start, b->start) ?: COMPARE(a->receipt.number, b->receipt.number);
    return order ?: COMPARE(a->section.dictionary.id, b->section.dictionary.id);
}

/* A guest's thinned rows come before its others. */
static bool is_thinned_away(const struct row_page *page, const struct page_row *row)
{
    const struct slot_group *thinned = &page->plan->groups.items[page->guest_first];

    for (; row->group->shares_numbers && !row->group->thinned && thinned->thinned; thinned++)
        if (slot_groups_are_of_one_run(thinned, row->group) &&
            row->receipt.number >= thinned->numbers.first &&
            row->receipt.number <= thinned->numbers.last)
            return true;
    return false;
}

/* Takes the rows in order. */
static bool is_first_of_batch(struct row_page *page, const struct page_row *row)
{
    const struct slot_group *groups = page->plan->groups.items;

    while (groups[page->guest_first].guest != row->group->guest)
        page->guest_first++;
    if (!slot_groups_are_of_one_run(&groups[page->run_first], row->group)) {
        page->run_first = row->group - groups;
        pair_table_release(&page->seen);
    }

    uint32_t mark = page->seen.count + 1;

    return !is_thinned_away(page, row) &&
           pair_table_add(&page->seen, row->receipt.number, 0, mark) == mark;
}

bool row_page_next(struct row_page *page, struct http_client *client)
{
    const struct query_plan *plan = page->plan;
    size_t kept = 0;

    release_replies(page);
    page->first = page->end;
    for (uint64_t size = 0; page->end < plan->groups.count && size < PAGE_SIZE_LIMIT; page->end++)
        size += size_to_read(&plan->groups.items[page->end]);
    fetch_batches(page, client, READS_HEADERS);
    fetch_batches(page, client, READS_SAMPLES);
    fetch_rollups(page, client, false);
    fetch_rollups(page, client, true);
    ARRAY_SORT(&page->rows, by_plan);
    ARRAY_EACH (row, &page->rows)
        if (row->is_rollup || is_first_of_batch(page, row))
            page->rows.items[kept++] = *row;
    page->rows.count = kept;
    return page->first < page->end && !client->failed;
}
