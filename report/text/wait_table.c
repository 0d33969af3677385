/* Waits by lock, waiter or waker: contention first, then who was on each side of the largest. */
#include "common/text.h"
#include "report/analysis/wait_parties.h"
#include "report/text/columns.h"

#define ROWS_SHOWN 6 /* of contention, and of other waits */
#define GROUPS_DETAILED 3
#define PARTIES_SHOWN 2
#define FRAMES_SHOWN 12
#define LEAST_SHARE_DETAILED 0.05

struct wait_listing {
    const struct printing *printing;
    const struct aggregate *aggregate;
    const struct wait_parties *parties;
    size_t first, end;
};

/* An address says little without the function that waits there. */
static const char *function_at_address(const struct aggregate_group *group,
                                       const party_list *waiters)
{
    const char *lock = group->owner.labels[0];

    return lock && text_starts_with(lock, "0x") && waiters->count ? waiters->items->name : NULL;
}

static void print_rows(const struct wait_listing *listing, const char *heading)
{
    const struct printing *printing = listing->printing;
    const struct aggregate *aggregate = listing->aggregate;
    size_t count = MIN(listing->end - listing->first, printing->view->row_limit ?: ROWS_SHOWN);
    struct amount rest = {0};
    AUTO(table) struct table table = {0};

    page_paragraph(&printing->page, NULL, STYLE_STRONG, "%s", heading);
    if (!count)
        return;
    add_amount_columns(&table, printing, "Share", NULL);
    table_add_column(&table, "Kind", COLUMN_FIXED, 0);
    add_owner_columns(&table, printing, true);
    table_add_column(&table, "", COLUMN_FUNCTION, 0);
    for (size_t i = listing->first; i < listing->end; i++) {
        const struct aggregate_group *group = &aggregate->groups.items[i];

        if (i >= listing->first + count) {
            amount_add(&rest, group->amount);
            continue;
        }
        add_amount_cells(&table, printing, group->amount, NULL, aggregate->amount);
        table_add_cell(
            &table, STYLE_FAINT,
            wait_parties_kind(printing->view->profile, &listing->parties->lists[i][PARTY_WAITER]));
        add_owner_cells(&table, printing, &group->owner, true);

        const char *function =
            function_at_address(group, &listing->parties->lists[i][PARTY_WAITER]);
        AUTO_FREE char *place = function ? text_format("in %s", function) : text_copy("");

        table_add_cell(&table, STYLE_FAINT, place);
    }
    table_print(&table, &printing->page);
    print_rest(printing, listing->end - listing->first - count, rest, aggregate->amount);
}

static char *party_text(const struct wait_party *party, enum party_role role)
{
    struct buffer text = {0};

    buffer_printf(&text, "%s", party->name ?: "unknown");
    if (party->process &&
        (role == PARTY_WAITER || !text_starts_with(party->name ?: "", party->process)))
        buffer_printf(&text, " of %s", party->process);
    if (party->thread_count == 1)
        buffer_printf(&text, " (TID %u)", party->tids[0]);
    else if (party->thread_count)
        buffer_printf(&text, " (%s threads)", format_count(party->thread_count).text);
    return buffer_text(&text);
}

static bool is_listed(const party_list *list, const struct wait_party *party)
{
    return list->count && list->items->name == party->name &&
           list->items->process == party->process;
}

/* The stack of the first of `shown` is not repeated. */
static void print_parties(const struct printing *printing, const party_list *parties,
                          enum party_role role, struct amount whole, const party_list *shown)
{
    static const char *const titles[PARTY_ROLES] = {"Waiter", "Holder", "Waker"};

    for (size_t i = 0; i < MIN(parties->count, PARTIES_SHOWN); i++) {
        const struct wait_party *party = &parties->items[i];
        double share = amount_share(printing->view, party->amount, whole);
        AUTO(array) string_list names = wait_party_stack(printing->view->profile, party, role);
        AUTO_FREE char *text = party_text(party, role);
        AUTO(buffer) struct buffer stack = {0};

        if (i && share < LEAST_SHARE_DETAILED)
            break;
        for (size_t at = 0; at < MIN(names.count, FRAMES_SHOWN + 1); at++)
            buffer_printf(&stack, "%s%s", at ? " < " : "",
                          at < FRAMES_SHOWN ? names.items[at] : "...");
        page_paragraph(&printing->page, i ? "" : titles[role], STYLE_PLAIN, "%s: %s",
                       format_share(share).text, text);
        if (names.count && !is_listed(shown, party))
            page_paragraph(&printing->page, "", STYLE_FAINT, "%s", buffer_text(&stack));
    }
}

static void print_details(const struct wait_listing *listing)
{
    const struct printing *printing = listing->printing;
    const struct aggregate_group *groups = listing->aggregate->groups.items;
    size_t count = MIN(listing->end - listing->first, printing->view->row_limit ?: GROUPS_DETAILED);

    for (size_t i = listing->first; i < listing->first + count; i++) {
        AUTO_FREE char *title = group_title(printing, &groups[i]);

        if (!printing->view->row_limit &&
            amount_share(printing->view, groups[i].amount, groups[listing->first].amount) <
                LEAST_SHARE_DETAILED)
            break;
        putc('\n', printing->page.out);
        page_paragraph(&printing->page, NULL, STYLE_STRONG, "%s: %s blocked", title,
                       format_duration(groups[i].amount.weights[SIDE_MAIN]).text);
        for (enum party_role role = 0; role < PARTY_ROLES; role++)
            print_parties(printing, &listing->parties->lists[i][role], role, groups[i].amount,
                          role == PARTY_WAKER ? &listing->parties->lists[i][PARTY_HOLDER]
                                              : &(party_list){0});
    }
}

static bool knows_wakers(const struct wait_parties *parties)
{
    for (size_t i = 0; i < parties->count; i++)
        ARRAY_EACH (waker, &parties->lists[i][PARTY_WAKER])
            if (waker->name)
                return true;
    return false;
}

void print_waits(const struct printing *printing, const struct aggregate *aggregate)
{
    AUTO(wait_parties) struct wait_parties parties = wait_parties_of(printing->view, aggregate);
    struct wait_listing contended = {printing, aggregate, &parties, 0, 0};

    ARRAY_EACH (group, &aggregate->groups)
        contended.end += !group->owner.is_uncontended;

    struct wait_listing others = {printing, aggregate, &parties, contended.end,
                                  aggregate->groups.count};

    print_rows(&contended, contended.end ? "Contention" : "No contention was found");
    if (others.first < others.end) {
        putc('\n', printing->page.out);
        print_rows(&others, "Other waits: for work, input, the disk or a timer");
    }
    print_details(contended.end ? &contended : &others);
    if (!knows_wakers(&parties))
        page_paragraph(&printing->page, "Note", STYLE_WARNING,
                       "no waker is known: that takes root and eBPF, and a wait that begins and "
                       "ends during the recording");
}
