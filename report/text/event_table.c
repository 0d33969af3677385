#include "report/text/columns.h"

#include "common/cli/number_format.h"

#define EVENTS_SHOWN 15

void print_events(const struct printing *printing)
{
    const struct profile *profile = printing->view->profile;
    size_t count = MIN(profile->events.count, printing->view->row_limit ?: EVENTS_SHOWN);
    AUTO(table) struct table table = {0};

    if (profile->events.count < 2)
        return;
    table_add_column(&table, "Count", COLUMN_NUMBER, 0);
    table_add_column(&table, "Samples", COLUMN_NUMBER, 0);
    table_add_column(&table, "Event", COLUMN_NAME, 0);
    for (size_t i = 0; i < count; i++) {
        const struct profile_event *event = &profile->events.items[i];
        uint64_t weight = event->total.weight;

        table_add_cell(&table, STYLE_PLAIN,
                       (event->is_time ? format_duration(weight) : format_count(weight)).text);
        table_add_cell(&table, STYLE_PLAIN, format_count(event->total.count).text);
        table_add_cell(&table, i ? STYLE_PLAIN : STYLE_STRONG, event->name);
    }
    table_print(&table, &printing->page);
    print_left_out(printing, profile->events.count - count, "more");
    putc('\n', printing->page.out);
}
