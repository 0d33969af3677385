/* Domains as their host sees them: how their time divides, and their VM exits. */
#include "common/text.h"
#include "proto/exit_names.h"
#include "report/analysis/domain_time.h"
#include "report/text/columns.h"

#define DOMAINS_SHOWN 10
#define EXIT_ROWS 10

void print_domains(const struct printing *printing)
{
    AUTO(array) domain_time_list times = domain_times_of(printing->view);
    size_t count = MIN(times.count, printing->view->row_limit ?: DOMAINS_SHOWN);
    AUTO(table) struct table table = {0};
    bool has_hidden = false;

    if (!count)
        return;
    ARRAY_EACH (time, &times)
        has_hidden |= time->parts[PART_GUEST_HIDDEN] != 0;
    table_add_column(&table, "Domain", COLUMN_NAME, 0);
    for (enum domain_part part = 0; part < DOMAIN_PARTS; part++)
        if (part != PART_GUEST_HIDDEN || has_hidden)
            table_add_column(&table, domain_part_names[part].title, COLUMN_NUMBER, 0);
    for (size_t i = 0; i < count; i++) {
        const uint64_t *parts = times.items[i].parts;

        table_add_cell(&table, STYLE_STRONG, times.items[i].domain);
        for (enum domain_part part = 0; part < DOMAIN_PARTS; part++)
            if (part != PART_GUEST_HIDDEN || has_hidden)
                table_add_cell(&table, STYLE_PLAIN,
                               parts[part] ? format_duration(parts[part]).text : "-");
    }
    table_print(&table, &printing->page);
    print_left_out(printing, times.count - count, "more");
    putc('\n', printing->page.out);
}

struct exit_row {
    const struct owner *owner;
    const struct code *code; /* or NULL */
    struct amount amount;
};

typedef ARRAY(struct exit_row) exit_row_list;

static int by_time(const void *one, const void *other)
{
    const struct exit_row *a = one, *b = other;
    int order = COMPARE(b->amount.weights[SIDE_MAIN], a->amount.weights[SIDE_MAIN]);

    order = order ?: owner_order(a->owner, b->owner);
    return order ?: a->code ? code_order(a->code, b->code) : 0;
}

/* Halts have no time, so they are in no ranking. */
static exit_row_list rank(const struct aggregate *aggregate)
{
    exit_row_list rows = {0};

    ARRAY_EACH (group, &aggregate->groups) {
        if (!group->rows.count && group->amount.weights[SIDE_MAIN])
            ARRAY_PUSH(&rows, (struct exit_row){&group->owner, NULL, group->amount});
        ARRAY_EACH (row, &group->rows)
            if (row->self.weights[SIDE_MAIN])
                ARRAY_PUSH(&rows, (struct exit_row){&group->owner, &row->code, row->self});
    }
    ARRAY_SORT(&rows, by_time);
    return rows;
}

static bool has_label(const exit_row_list *rows, size_t label)
{
    ARRAY_EACH (row, rows)
        if (row->owner->labels[label])
            return true;
    return false;
}

/* `titles` are those of the labels in `keys`. */
static void print_ranking(struct printing printing, const char *keys, const char *const *titles)
{
    struct view view = *printing.view;

    key_parse(keys, &view.key, &(struct error){0});
    printing.view = &view;

    AUTO(aggregate) struct aggregate aggregate = aggregate_of(&view);
    AUTO(array) exit_row_list rows = rank(&aggregate);
    size_t count = MIN(rows.count, view.row_limit ?: EXIT_ROWS);
    struct amount rest = aggregate.amount;
    AUTO(table) struct table table = {0};

    add_amount_columns(&table, &printing, "Share", NULL);
    table_add_column(&table, "Each", COLUMN_NUMBER, 0);
    for (size_t label = 0; label < view.key.label_count; label++)
        if (has_label(&rows, label))
            table_add_column(&table, titles[label], COLUMN_NAME, 0);
    add_code_columns(&table, view.key.fields);
    for (const struct exit_row *row = rows.items; row < rows.items + count; row++) {
        uint64_t time = row->amount.weights[SIDE_MAIN];

        add_amount_cells(&table, &printing, row->amount, NULL, aggregate.amount);
        table_add_cell(&table, STYLE_PLAIN, format_duration(time / MAX(row->amount.count, 1)).text);
        for (size_t label = 0; label < view.key.label_count; label++)
            if (has_label(&rows, label))
                table_add_cell(&table, STYLE_PLAIN, row->owner->labels[label] ?: "");
        if (row->code)
            add_code_cells(&table, view.key.fields, "", row->code);
        rest.weights[SIDE_MAIN] -= time;
    }
    table_print(&table, &printing.page);
    print_rest(&printing, rows.count - count, rest, aggregate.amount);
}

static void print_halts(const struct printing *printing)
{
    struct view view = *printing->view;

    key_parse("reason", &view.key, &(struct error){0});

    AUTO(aggregate) struct aggregate aggregate = aggregate_of(&view);

    ARRAY_EACH (group, &aggregate.groups)
        if (text_equal(group->owner.labels[0] ?: "", EXIT_HALT))
            page_paragraph(&printing->page, NULL, STYLE_FAINT,
                           "  and %s halts, which are idleness and no cost",
                           format_count(group->amount.count).text);
}

void print_exits(const struct printing *printing)
{
    static const char *const titles[] = {"Domain", "Reason", "Operand", "Service"};

    print_ranking(*printing, "domain,reason,operand", titles);
    print_halts(printing);
    putc('\n', printing->page.out);
    print_ranking(*printing, "domain,reason,operand,guest_service,function", titles);
    putc('\n', printing->page.out);
    print_ranking(*printing, "domain,vcpu", (const char *[]){"Domain", "vCPU"});
}
