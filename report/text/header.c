#include "report/text/header.h"

#include "common/cli/number_format.h"
#include "common/text.h"
#include "report/analysis/exit_finding.h"
#include "report/profile/timestamp.h"

#include <string.h>

#define GUESTS_SHOWN 20
#define METHODS_SHOWN 5
#define NOTES_SHOWN 10
#define EXIT_FINDINGS_SHOWN 3

/* How many of `count` things to list, unless every row was asked for. */
static size_t shown(const struct view *view, size_t count, size_t usual)
{
    return view->row_limit == ALL_ROWS ? count : MIN(count, usual);
}

static void print_more(const struct text_page *page, size_t count, const char *what)
{
    if (count)
        page_paragraph(page, "", STYLE_FAINT, "and %s more %s; --limit all shows them",
                       format_count(count).text, what);
}

static void print_guest(const struct text_page *page, const struct profile_guest *guest)
{
    AUTO(buffer) struct buffer labels = {0};

    for (size_t i = 0; i < guest->label_count; i++)
        buffer_printf(&labels, "%s%s=%s", i ? ", " : " (", guest->labels[i].key,
                      guest->labels[i].value);
    page_paragraph(page, "Guest", STYLE_PLAIN, "%s%s%s", guest->name, buffer_text(&labels),
                   labels.size ? ")" : "");
    if (*guest->platform)
        page_paragraph(page, "Platform", STYLE_PLAIN, "%s", guest->platform);
}

static struct number_text rate_of(const struct profile_sampling *sampling, uint64_t period)
{
    return format_count(sampling->counts_events ? period : MAX((SECOND + period / 2) / period, 1));
}

static void print_method(const struct text_page *page, const char *title,
                         const struct overview_method *method)
{
    const struct profile_sampling *sampling = method->sampling;
    bool counts = sampling->counts_events;
    struct number_text least =
        rate_of(sampling, counts ? method->shortest_period : method->longest_period);
    struct number_text most =
        rate_of(sampling, counts ? method->longest_period : method->shortest_period);
    AUTO_FREE char *rate = text_equal(least.text, most.text)
                               ? text_copy(least.text)
                               : text_format("%s to %s", least.text, most.text);

    if (sampling->exit_part)
        page_paragraph(page, title, STYLE_PLAIN, "KVM's tracepoints, at every exit");
    else if (sampling->is_imported && (counts || method->shortest_period == 1))
        page_paragraph(page, title, STYLE_PLAIN, "imported from %s (%s)", sampling->sampler,
                       sampling->event);
    else if (sampling->is_imported)
        page_paragraph(page, title, STYLE_PLAIN, "imported from %s (%s at %s Hz)",
                       sampling->sampler, sampling->event, rate);
    else
        page_paragraph(page, title, STYLE_PLAIN, "%s%s%s (%s%s%s%s)", sampling->sampler,
                       *sampling->reason ? ", because " : "", sampling->reason, sampling->event,
                       counts ? ", one in " : " at ", rate, counts ? "" : " Hz");
}

static void print_samples(const struct text_page *page, const struct view *view,
                          const struct overview *overview)
{
    const struct profile *profile = view->profile;
    const struct profile_total *totals = profile->totals;
    AUTO(buffer) struct buffer text = {0};

    if (view_is_of_exits(view)) {
        page_paragraph(page, "Exits", STYLE_PLAIN,
                       "%s, which took %s of the host's CPU time; halts are counted but not timed",
                       format_count(overview->sample_count).text,
                       format_duration(totals[SAMPLE_USED].weight).text);
        return;
    }
    buffer_printf(&text, "%s%s: ", format_count(overview->sample_count).text,
                  overview->lost || overview->has_imports || profile->may_lack_samples ||
                          profile->unsampled_time
                      ? ""
                      : ", none lost");
    if (view->time == VIEW_WALL)
        buffer_printf(&text, "%s running, ", format_duration(totals[SAMPLE_USED].weight).text);
    if (view->time != VIEW_ON_CPU)
        buffer_printf(&text, "%s blocked, and %s runnable without a CPU",
                      format_duration(totals[SAMPLE_BLOCKED].weight).text,
                      format_duration(totals[SAMPLE_RUNNABLE].weight).text);
    else if (profile->counted_event)
        buffer_printf(&text, "%s %s", format_count(totals[SAMPLE_USED].weight).text,
                      profile->counted_event);
    else
        buffer_printf(&text, "%s of CPU time", format_duration(totals[SAMPLE_USED].weight).text);
    if (view->time == VIEW_ON_CPU && profile->was_offered_waits &&
        totals[SAMPLE_BLOCKED].count + totals[SAMPLE_RUNNABLE].count)
        buffer_printf(&text, "; 'report --off-cpu' shows the waits");
    if (view->time == VIEW_ON_CPU && profile->was_offered_exits)
        buffer_printf(&text, "; 'report --exits' shows the VM exits");
    if (profile->left_out_host)
        buffer_printf(&text, "; --domain shows what the host saw");
    if (view->time == VIEW_OFF_CPU)
        buffer_printf(&text, "; '--by lock' tells contention from idleness");
    page_paragraph(page, "Samples", STYLE_PLAIN, "%s", buffer_text(&text));
}

static void print_unsampled(const struct text_page *page, const struct profile *profile)
{
    if (profile->unsampled_time)
        page_paragraph(page, "Unsampled", STYLE_WARNING,
                       "%s, or %s of the CPU time that the kernel counted; its rows give the cause",
                       format_duration(profile->unsampled_time).text,
                       format_share(profile->unsampled_share).text);
}

static void print_findings(const struct text_page *page, const struct view *view,
                           const struct overview *overview)
{
    size_t count = shown(view, overview->finding_count, 1);

    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *loss = finding_loss_text(&overview->findings[i]);
        AUTO_FREE char *details = finding_details_text(&overview->findings[i]);

        page_paragraph(page, NULL, STYLE_WARNING, "%s", loss);
        if (*details)
            page_paragraph(page, NULL, STYLE_WARNING, "%s", details);
        if (count < overview->finding_count)
            page_paragraph(page, NULL, STYLE_FAINT, "So did %s more; --limit all shows them.",
                           format_count(overview->finding_count - count).text);
        putc('\n', page->out);
    }
}

static void print_exit_findings(const struct text_page *page, const struct view *view)
{
    AUTO(array) exit_finding_list findings = exit_findings_of(view);

    for (size_t i = 0; i < shown(view, findings.count, EXIT_FINDINGS_SHOWN); i++) {
        AUTO_FREE char *text = exit_finding_text(&findings.items[i]);

        page_paragraph(page, NULL, STYLE_WARNING, "%s", text);
        page_paragraph(page, NULL, STYLE_PLAIN, "%s", findings.items[i].storm->remedy);
        putc('\n', page->out);
    }
}

static void print_stolen(const struct text_page *page, const struct profile *profile,
                         const struct overview *overview)
{
    struct number_text stolen = format_duration(profile->totals[SAMPLE_STOLEN].weight);
    struct number_text share = format_share(overview->stolen_share);
    enum style style = overview->stolen_share < NOTABLE_STEAL_SHARE ? STYLE_PLAIN : STYLE_WARNING;

    if (overview->stolen_share == 0)
        page_paragraph(page, "Stolen", style, "none");
    else if (overview->steal_source == STEAL_SOURCE_TICKS)
        page_paragraph(page, "Stolen", style, "%s, or %s of the time that these threads had a vCPU",
                       stolen.text, share.text);
    else if (overview->steal_source == STEAL_SOURCE_GUEST_CLOCK)
        page_paragraph(page, "Stolen", style,
                       "%s by the steal clock, which cannot tell from which functions", share.text);
    else if (overview->has_stolen_column)
        page_paragraph(page, "Stolen", style, "%s",
                       profile->totals[SAMPLE_STOLEN].weight ? stolen.text : "none");
    else
        page_paragraph(page, "Stolen", style,
                       "unknown: ticks were not checked, and there is no steal clock");
}

static void print_clocks(const struct text_page *page, const struct clocks *clocks)
{
    struct steal_time host = clocks->by[STEAL_SOURCE_HOST];

    if (host.ran || host.lost)
        page_paragraph(page, "Host", STYLE_PLAIN,
                       "vCPUs ran for %s, and were kept waiting for %s (%s)",
                       format_duration(host.ran).text, format_duration(host.lost).text,
                       format_share(steal_time_share(host)).text);
    if (clocks->over_quota)
        page_paragraph(page, "", STYLE_PLAIN, "%s of that by the domain's own CPU quota",
                       format_duration(clocks->over_quota).text);
    if (clocks->waiting)
        page_paragraph(page, "Waiting", STYLE_PLAIN,
                       "%s for a CPU inside the guest, over all targets",
                       format_duration(clocks->waiting).text);
    if (clocks->throttled)
        page_paragraph(page, "Throttled", STYLE_WARNING,
                       "%s by a cgroup's CPU quota inside the guest",
                       format_duration(clocks->throttled).text);
}

static void print_stacks(const struct text_page *page, const struct profile *profile,
                         const struct overview *overview)
{
    AUTO_FREE char *unseen = text_format("; user space only, so %s of system time has no stacks",
                                         format_duration(profile->unseen_system_time).text);
    const char *scope = !overview->user_only ? ""
                        : strcmp(overview->sampler, "ptrace") == 0
                            ? "; user space only, so time in the kernel is charged to its caller"
                        : profile->unseen_system_time
                            ? unseen
                            : "; user space only, so time in the kernel is not counted";
    AUTO_FREE char *guesses = overview->guessed_share > 0
                                  ? text_format("; %s with a guessed step, which --guesses marks",
                                                format_share(overview->guessed_share).text)
                                  : text_copy("");

    if (overview->truncated_share > 0)
        page_paragraph(
            page, "Stacks",
            overview->truncated_share < NOTABLE_TRUNCATED_SHARE ? STYLE_PLAIN : STYLE_WARNING,
            "%s cut short%s%s", format_share(overview->truncated_share).text, guesses, scope);
    else
        page_paragraph(page, "Stacks", STYLE_PLAIN, "%s%s%s",
                       overview->has_imports ? "as the other profiler gave them" : "all whole",
                       guesses, scope);
}

static void print_losses(const struct text_page *page, const struct profile *profile)
{
    const char *title = "Lost";

    for (int cause = 0; cause < LOSS_CAUSES; cause++) {
        uint64_t count = profile->losses[cause];

        if (!count)
            continue;
        page_paragraph(page, title, STYLE_WARNING, "%s sample%s, %s", format_count(count).text,
                       count == 1 ? "" : "s", loss_names[cause].phrase);
        title = "";
    }
}

static void print_note(const struct text_page *page, const struct profile_note *note,
                       bool names_guest)
{
    AUTO(buffer) struct buffer text = {0};

    if (note->time)
        buffer_printf(&text, "%s%s%s: ", timestamp_text(note->time).text, names_guest ? " on " : "",
                      names_guest ? note->guest_name : "");
    buffer_printf(&text, "%s", note->text);
    if (note->repeats)
        buffer_printf(&text, " (%s times)", format_count(note->repeats + 1).text);
    page_paragraph(page, "Note", STYLE_PLAIN, "%s", buffer_text(&text));
}

static void print_notes(const struct text_page *page, const struct view *view, bool names_guests)
{
    size_t count = 0, limit = shown(view, SIZE_MAX, NOTES_SHOWN);

    ARRAY_EACH (note, &view->profile->notes)
        if (!*note->guest_name)
            page_paragraph(page, "Warning", STYLE_WARNING, "%s", note->text);
    ARRAY_EACH (note, &view->profile->notes)
        if (*note->guest_name && count++ < limit)
            print_note(page, note, names_guests);
    print_more(page, count - MIN(count, limit), "notes");
    if (view->profile->notes_turned_away)
        page_paragraph(page, "", STYLE_FAINT, "%s further notes were not kept",
                       format_count(view->profile->notes_turned_away).text);
}

static int by_coverage(const void *one, const void *other)
{
    const struct overview_guest *a = one, *b = other;

    return COMPARE(a->covered, b->covered) ?: strcmp(a->described->name, b->described->name);
}

/* Of the range that was asked for, since each guest's batches reach beyond it by other amounts. */
static double coverage_of(const struct profile *profile, const struct overview_guest *guest)
{
    int64_t start = MAX(profile->start, profile->filter->since);
    int64_t end = MIN(profile->end, profile->filter->until ?: INT64_MAX), covered = 0;

    for (size_t i = 0; i < guest->span_count; i++)
        covered += MAX(MIN(guest->spans[i].end, end) - MAX(guest->spans[i].start, start), 0);
    return (double)covered / (double)MAX(end - start, 1);
}

static void print_coverage(const struct text_page *page, const struct view *view,
                           const struct overview *overview)
{
    size_t size = overview->guests.count * sizeof(struct overview_guest);
    AUTO_FREE struct overview_guest *guests = duplicate(overview->guests.items, size);
    size_t count = shown(view, overview->guests.count, GUESTS_SHOWN);
    AUTO(table) struct table table = {0};

    /* If some must go, those that were silent are the ones to show. */
    if (count < overview->guests.count)
        array_sort(guests, overview->guests.count, sizeof(*guests), by_coverage);
    table_add_column(&table, "Guest", COLUMN_NAME, 0);
    table_add_column(&table, "Coverage", COLUMN_NUMBER, 0);
    table_add_column(&table, "Sampled for", COLUMN_NUMBER, 0);
    table_add_column(&table, "Samples", COLUMN_NUMBER, 0);
    table_add_column(&table, "Platform", COLUMN_NAME, 0);
    table_make_optional(&table);
    for (size_t i = 0; i < count; i++) {
        const struct overview_guest *guest = &guests[i];
        double share = coverage_of(view->profile, guest);

        table_add_cell(&table, STYLE_PLAIN, guest->described->name);
        table_add_cell(&table, share < 0.9 ? STYLE_WARNING : STYLE_PLAIN, format_share(share).text);
        table_add_cell(&table, STYLE_PLAIN, format_duration(guest->covered).text);
        table_add_cell(&table, STYLE_PLAIN, format_count(guest->sample_count).text);
        table_add_cell(&table, STYLE_FAINT, guest->described->platform);
    }
    putc('\n', page->out);
    table_print(&table, page);
    print_more(page, overview->guests.count - count, "guests");
}

static void print_setting(const struct text_page *page, const struct view *view,
                          const struct overview *overview)
{
    const struct profile *profile = view->profile;
    const struct overview_guest *only = overview->guests.count == 1 ? overview->guests.items : NULL;
    size_t methods = shown(view, overview->methods.count, METHODS_SHOWN);

    if (only)
        print_guest(page, only->described);
    for (size_t i = 0; i < methods; i++)
        print_method(page, i ? "" : "Sampler", &overview->methods.items[i]);
    print_more(page, overview->methods.count - methods, "samplers");
    if (profile->end && !profile_lacks_duration(profile))
        page_paragraph(page, "Duration", STYLE_PLAIN, "%s, from %s%s",
                       format_duration(profile->end - profile->start).text,
                       timestamp_span_text(profile->start, profile->end).text,
                       profile->is_widened_to_hours  ? ", widened to whole hours"
                       : profile_is_widened(profile) ? ", widened to whole batches"
                                                     : "");
    if (only && only->span_count > 1)
        page_paragraph(page, "Coverage", STYLE_WARNING, "sampled for %s of that, in %zu stretches",
                       format_duration(only->covered).text, only->span_count);
}

void header_print(const struct text_page *page, const struct view *view,
                  const struct overview *overview)
{
    print_findings(page, view, overview);
    print_exit_findings(page, view);
    if (!view->is_brief)
        print_setting(page, view, overview);
    if (overview->why_empty) {
        page_paragraph(page, "Samples", STYLE_WARNING, "none: %s", overview->why_empty);
    } else if (view_is_of_exits(view)) {
        print_samples(page, view, overview);
    } else {
        print_samples(page, view, overview);
        if (!view_is_off_cpu(view))
            print_unsampled(page, view->profile);
        print_stacks(page, view->profile, overview);
        if (!view_is_off_cpu(view))
            print_stolen(page, view->profile, overview);
    }
    print_clocks(page, &overview->clocks);
    print_losses(page, view->profile);
    print_notes(page, view, overview->guests.count > 1);
    if (overview->guests.count > 1)
        print_coverage(page, view, overview);
}
