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

void pane_title(const struct board *board, const char *source, const struct page *page)
{
    const struct overview *overview = &board->overview;
    struct moment_text now = moment_text(clock_wall());
    AUTO(buffer) struct buffer text = {0};

    buffer_printf(&text, "%s  %s", strchr(now.text, ' ') + 1, source);
    if (overview->sample_count)
        buffer_printf(&text, "  %s samples of %s (%s)", figure_count(overview->sample_count).text,
                      overview->event, overview->sampler);
    if (overview->lost)
        buffer_printf(&text, ", %s lost", figure_count(overview->lost).text);
    if (overview->sample_count)
        buffer_printf(&text, ", stolen share %s",
                      overview->stolen_share < 0 ? "unknown"
                                                 : figure_share(overview->stolen_share).text);
    page_paragraph(page, NULL, STYLE_STRONG, "%s", buffer_text(&text));
}

void pane_findings(const struct board *board, const struct page *page)
{
    const char *only =
        board->level != LEVEL_GUESTS && board->entries.count ? board->entries.items->guest : NULL;
    size_t shown = 0;

    for (size_t i = 0; i < board->overview.finding_count && shown < FINDINGS_SHOWN; i++) {
        const struct finding *finding = &board->overview.findings[i];

        if (board->level != LEVEL_GUESTS && finding->guest_name != only)
            continue;

        AUTO_FREE char *text = finding_text(finding);

        page_paragraph(page, NULL, STYLE_WARNING, "%s", text);
        shown++;
    }
}

static void add_rate(struct grid *grid, double rate, bool is_events)
{
    AUTO_FREE char *text = rate < 0    ? text_copy("-")
                           : is_events ? text_format("%s/s", figure_count((uint64_t)rate).text)
                                       : text_format("%.1f%%", 100 * rate);

    grid_add_cell(grid, STYLE_PLAIN, text);
}

/* Columns of numbers have room for their usual values, so that the table does not jitter. */
static void add_rate_column(struct grid *grid, const char *title)
{
    grid_add_column(grid, title, COLUMN_NUMBER, strlen("100.0%"));
}

/* The columns that some entry has something to put in. */
struct columns {
    bool rates[RATES], has_cause, has_code;
};

static struct columns add_entry_columns(const struct board *board, struct grid *grid)
{
    static const struct {
        const char *id, *name;
    } titles[] = {
        [LEVEL_GUESTS] = {NULL, "Guest"},
        [LEVEL_PROCESSES] = {"PID", "Process"},
        [LEVEL_THREADS] = {"TID", "Thread"},
    };
    struct columns columns = {0};

    ARRAY_EACH (entry, &board->entries) {
        columns.has_code |= entry->rates[RATE_USED] >= 0;
        columns.has_cause |= entry->rates[RATE_HOST_RUN] >= 0;
        columns.rates[RATE_HOST_QUOTA] |= entry->rates[RATE_HOST_QUOTA] > 0;
    }
    columns.has_cause |= !columns.has_code;
    columns.rates[RATE_USED] = columns.rates[RATE_STOLEN] = columns.has_code;
    columns.rates[RATE_HOST_RUN] = columns.rates[RATE_HOST_DELAY] = columns.has_cause;

    if (titles[board->level].id)
        grid_add_column(grid, titles[board->level].id, COLUMN_NUMBER, 0);
    grid_add_column(grid, titles[board->level].name, COLUMN_NAME, 0);
    for (enum rate rate = 0; rate < RATES; rate++)
        if (columns.rates[rate])
            add_rate_column(grid, rate_titles[rate]);
    if (columns.has_code)
        grid_add_column(grid, "Hottest function", COLUMN_FUNCTION, 0);
    if (columns.has_cause)
        grid_add_column(grid, "Likely cause", COLUMN_FUNCTION, 0);
    return columns;
}

static void add_cause(struct grid *grid, const struct finding *finding)
{
    AUTO_FREE char *culprit = finding ? culprit_text(finding->culprit) : NULL;

    grid_add_cell(grid, STYLE_WARNING, !culprit ? "" : *culprit ? culprit : "unknown");
}

void pane_entries(const struct board *board, const struct page *page)
{
    AUTO(grid) struct grid grid = {0};
    struct columns columns = add_entry_columns(board, &grid);

    ARRAY_EACH (entry, &board->entries) {
        AUTO_FREE char *id = text_format("%u", entry->id);
        const struct tally_row *hottest = entry_hottest(entry);

        if (board->level != LEVEL_GUESTS)
            grid_add_cell(&grid, STYLE_PLAIN, id);
        grid_add_cell(&grid, STYLE_STRONG, entry->name);
        for (enum rate rate = 0; rate < RATES; rate++)
            if (columns.rates[rate])
                add_rate(&grid, entry->rates[rate],
                         rate == RATE_USED && board->view.profile->counted_event);
        if (columns.has_code)
            grid_add_cell(&grid, STYLE_PLAIN, hottest ? hottest->code.function : "");
        if (columns.has_cause)
            add_cause(&grid, entry->finding);
    }
    grid_print(&grid, page);
}

static void print_functions(const struct board *board, const struct entry *entry, size_t limit,
                            const struct page *page)
{
    const struct tally_group *group = entry->group;
    AUTO(grid) struct grid grid = {0};

    add_rate_column(&grid, "Self");
    add_rate_column(&grid, "Total");
    add_rate_column(&grid, rate_titles[RATE_USED]);
    add_rate_column(&grid, rate_titles[RATE_STOLEN]);
    grid_add_column(&grid, "Function", COLUMN_FUNCTION, 0);
    grid_add_column(&grid, "Module", COLUMN_NAME, 0);
    for (size_t i = 0; i < MIN(group->rows.count, limit); i++) {
        const struct tally_row *row = &group->rows.items[i];

        add_rate(&grid, amount_share(&board->view, row->self, group->amount), false);
        add_rate(&grid, amount_share(&board->view, row->total, group->amount), false);
        add_rate(&grid, board_rate(board, entry, row->self, SIDE_MAIN),
                 board->view.profile->counted_event);
        add_rate(&grid, board_rate(board, entry, row->self, SIDE_OTHER), false);
        grid_add_cell(&grid, row->code.is_kernel ? STYLE_KERNEL : STYLE_PLAIN, row->code.function);
        grid_add_cell(&grid, STYLE_FAINT, row->code.module);
    }
    grid_print(&grid, page);
}

typedef ARRAY(struct rival) rival_list;

static void add_rival(rival_list *sums, const struct rival *rival)
{
    ARRAY_EACH (sum, sums) {
        if (sum->name == rival->name && sum->is_domain == rival->is_domain) {
            uint64_t earlier = sum->ran;

            *sum = *rival; /* for the CPUs that it is on now */
            sum->ran += earlier;
            return;
        }
    }
    ARRAY_PUSH(sums, *rival);
}

static int by_time_taken(const void *one, const void *other)
{
    return COMPARE(((const struct rival *)other)->ran, ((const struct rival *)one)->ran);
}

static void print_rivals(const struct profile *profile, const char *guest, size_t limit,
                         const struct page *page)
{
    size_t count;
    const struct reading *readings = profile_readings(profile, guest, &count);
    uint64_t delay = readings_sum(readings, count, 0, INT64_MAX).by[WITNESS_HOST].lost;
    AUTO(array) rival_list rivals = {0};
    AUTO(grid) struct grid grid = {0};

    for (const struct reading *reading = readings; reading < readings + count; reading++)
        for (size_t i = 0; i < reading->rival_count; i++)
            add_rival(&rivals, &reading->rivals[i]);
    if (!rivals.count || !delay)
        return;
    ARRAY_SORT(&rivals, by_time_taken);
    rivals.count = MIN(rivals.count, limit);
    add_rate_column(&grid, "Of delay");
    grid_add_column(&grid, "Taken by (an estimate)", COLUMN_NAME, 0);
    ARRAY_EACH (rival, &rivals) {
        AUTO_FREE char *text = culprit_text(
            (struct culprit){rival->is_domain ? CULPRIT_DOMAIN : CULPRIT_PROCESS, rival});

        add_rate(&grid, (double)rival->ran / (double)delay, false);
        grid_add_cell(&grid, STYLE_PLAIN, text);
    }
    grid_print(&grid, page);
}

void pane_details(const struct board *board, const struct entry *entry, size_t limit,
                  const struct page *page)
{
    if (entry->group)
        print_functions(board, entry, limit, page);
    else
        print_rivals(board->view.profile, entry->guest, limit, page);
}
