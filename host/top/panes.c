#include "host/top/panes.h"

#include "common/cli/number_format.h"
#include "common/text.h"
#include "report/profile/timestamp.h"

#include <string.h>

#define FINDINGS_SHOWN 2

static const char *const rate_titles[RATES] = {
    [RATE_USED] = "Used",        [RATE_STOLEN] = "Stolen",    [RATE_HOST_RUN] = "CPU",
    [RATE_HOST_DELAY] = "Delay", [RATE_HOST_QUOTA] = "Quota",
};

void pane_title(const struct top_model *model, const char *source, const struct text_page *page)
{
    const struct overview *overview = &model->overview;
    struct timestamp_text now = timestamp_text(clock_wall());
    AUTO(buffer) struct buffer text = {0};

    buffer_printf(&text, "%s  %s", strchr(now.text, ' ') + 1, source);
    if (overview->sample_count)
        buffer_printf(&text, "  %s samples of %s (%s)", format_count(overview->sample_count).text,
                      overview->event, overview->sampler);
    if (overview->lost)
        buffer_printf(&text, ", %s lost", format_count(overview->lost).text);
    if (overview->sample_count)
        buffer_printf(&text, ", stolen share %s",
                      overview->stolen_share < 0 ? "unknown"
                                                 : format_share(overview->stolen_share).text);
    page_paragraph(page, NULL, STYLE_STRONG, "%s", buffer_text(&text));
}

void pane_findings(const struct top_model *model, const struct text_page *page)
{
    const char *only =
        model->level != LEVEL_GUESTS && model->entries.count ? model->entries.items->guest : NULL;
    size_t shown = 0;

    if (model->entries.count && top_model_why_empty(model))
        page_paragraph(page, NULL, STYLE_WARNING, "%s", top_model_why_empty(model));
    for (size_t i = 0; i < model->overview.finding_count && shown < FINDINGS_SHOWN; i++) {
        const struct finding *finding = &model->overview.findings[i];

        if (model->level != LEVEL_GUESTS && finding->guest_name != only)
            continue;

        AUTO_FREE char *text = finding_text(finding);

        page_paragraph(page, NULL, STYLE_WARNING, "%s", text);
        shown++;
    }
}

static void add_rate(struct table *table, double rate, bool is_events)
{
    AUTO_FREE char *text = rate < 0    ? text_copy("-")
                           : is_events ? text_format("%s/s", format_count((uint64_t)rate).text)
                                       : text_format("%.1f%%", 100 * rate);

    table_add_cell(table, STYLE_PLAIN, text);
}

/* Columns of numbers have room for their usual values, so that the table does not jitter. */
static void add_rate_column(struct table *table, const char *title)
{
    table_add_column(table, title, COLUMN_NUMBER, strlen("100.0%"));
}

/* The columns that some entry has something to put in. */
struct columns {
    bool rates[RATES], has_cause, has_code;
};

static struct columns add_entry_columns(const struct top_model *model, struct table *table)
{
    static const struct {
        const char *id, *name;
    } titles[] = {
        [LEVEL_GUESTS] = {NULL, "Guest"},
        [LEVEL_PROCESSES] = {"PID", "Process"},
        [LEVEL_THREADS] = {"TID", "Thread"},
        [LEVEL_GROUPS] = {NULL, "Group"},
    };
    struct columns columns = {0};

    ARRAY_EACH (entry, &model->entries) {
        columns.has_code |= entry->rates[RATE_USED] >= 0;
        columns.has_cause |= entry->rates[RATE_HOST_RUN] >= 0;
        columns.rates[RATE_HOST_QUOTA] |= entry->rates[RATE_HOST_QUOTA] > 0;
    }
    columns.has_cause |= !columns.has_code;
    columns.rates[RATE_USED] = columns.rates[RATE_STOLEN] = columns.has_code;
    columns.rates[RATE_HOST_RUN] = columns.rates[RATE_HOST_DELAY] = columns.has_cause;

    if (titles[model->level].id)
        table_add_column(table, titles[model->level].id, COLUMN_NUMBER, 0);
    table_add_column(table, titles[model->level].name, COLUMN_NAME, 0);
    for (enum top_rate rate = 0; rate < RATES; rate++)
        if (columns.rates[rate])
            add_rate_column(table, rate_titles[rate]);
    if (columns.has_code)
        table_add_column(table, "Hottest function", COLUMN_FUNCTION, 0);
    if (columns.has_cause)
        table_add_column(table, "Likely cause", COLUMN_FUNCTION, 0);
    return columns;
}

static void add_cause(struct table *table, const struct finding *finding)
{
    AUTO_FREE char *cause = finding ? steal_cause_text(finding->cause) : NULL;

    table_add_cell(table, STYLE_WARNING, !cause ? "" : *cause ? cause : "unknown");
}

void pane_entries(const struct top_model *model, const struct text_page *page)
{
    AUTO(table) struct table table = {0};
    struct columns columns = add_entry_columns(model, &table);

    ARRAY_EACH (entry, &model->entries) {
        AUTO_FREE char *id = text_format("%u", entry->id);
        const struct aggregate_row *hottest = entry_hottest(entry);

        if (model->level == LEVEL_PROCESSES || model->level == LEVEL_THREADS)
            table_add_cell(&table, STYLE_PLAIN, id);
        table_add_cell(&table, STYLE_STRONG, entry->name);
        for (enum top_rate rate = 0; rate < RATES; rate++)
            if (columns.rates[rate])
                add_rate(&table, entry->rates[rate],
                         rate == RATE_USED && model->view.profile->counted_event);
        if (columns.has_code)
            table_add_cell(&table, STYLE_PLAIN, hottest ? hottest->code.function : "");
        if (columns.has_cause)
            add_cause(&table, entry->finding);
    }
    table_print(&table, page);
}

static void print_functions(const struct top_model *model, const struct top_entry *entry,
                            size_t limit, const struct text_page *page)
{
    const struct aggregate_group *group = entry->group;
    AUTO(table) struct table table = {0};

    add_rate_column(&table, "Self");
    add_rate_column(&table, "Total");
    add_rate_column(&table, rate_titles[RATE_USED]);
    add_rate_column(&table, rate_titles[RATE_STOLEN]);
    table_add_column(&table, "Function", COLUMN_FUNCTION, 0);
    table_add_column(&table, "Module", COLUMN_NAME, 0);
    for (size_t i = 0; i < MIN(group->rows.count, limit); i++) {
        const struct aggregate_row *row = &group->rows.items[i];

        add_rate(&table, amount_share(&model->view, row->self, group->amount), false);
        add_rate(&table, amount_share(&model->view, row->total, group->amount), false);
        add_rate(&table, top_model_rate(model, entry, row->self, SIDE_MAIN),
                 model->view.profile->counted_event);
        add_rate(&table, top_model_rate(model, entry, row->self, SIDE_OTHER), false);
        table_add_cell(&table, code_is_kernel(&row->code) ? STYLE_KERNEL : STYLE_PLAIN,
                       row->code.function);
        table_add_cell(&table, STYLE_FAINT, row->code.module);
    }
    table_print(&table, page);
}

typedef ARRAY(struct neighbour) neighbour_list;

static void add_neighbour(neighbour_list *sums, const struct neighbour *neighbour)
{
    ARRAY_EACH (sum, sums) {
        if (sum->name == neighbour->name && sum->is_domain == neighbour->is_domain) {
            uint64_t earlier = sum->ran;

            *sum = *neighbour; /* for the CPUs that it is on now */
            sum->ran += earlier;
            return;
        }
    }
    ARRAY_PUSH(sums, *neighbour);
}

static int by_time_taken(const void *one, const void *other)
{
    return COMPARE(((const struct neighbour *)other)->ran, ((const struct neighbour *)one)->ran);
}

static void print_neighbours(const struct profile *profile, const char *guest, size_t limit,
                             const struct text_page *page)
{
    size_t count;
    const struct clock_reading *readings = profile_readings(profile, guest, &count);
    uint64_t delay = readings_sum(readings, count, 0, INT64_MAX).by[STEAL_SOURCE_HOST].lost;
    AUTO(array) neighbour_list neighbours = {0};
    AUTO(table) struct table table = {0};

    for (const struct clock_reading *reading = readings; reading < readings + count; reading++)
        for (size_t i = 0; i < reading->neighbour_count; i++)
            add_neighbour(&neighbours, &reading->neighbours[i]);
    if (!neighbours.count || !delay)
        return;
    ARRAY_SORT(&neighbours, by_time_taken);
    neighbours.count = MIN(neighbours.count, limit);
    add_rate_column(&table, "Of delay");
    table_add_column(&table, "Taken by (an estimate)", COLUMN_NAME, 0);
    ARRAY_EACH (neighbour, &neighbours) {
        AUTO_FREE char *text = steal_cause_text((struct steal_cause){
            neighbour->is_domain ? STEAL_CAUSE_DOMAIN : STEAL_CAUSE_PROCESS, neighbour});

        add_rate(&table, (double)neighbour->ran / (double)delay, false);
        table_add_cell(&table, STYLE_PLAIN, text);
    }
    table_print(&table, page);
}

void pane_details(const struct top_model *model, const struct top_entry *entry, size_t limit,
                  const struct text_page *page)
{
    if (entry->group)
        print_functions(model, entry, limit, page);
    else
        print_neighbours(model->view.profile, entry->guest, limit, page);
}
