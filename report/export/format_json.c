/* docs/guide/reports.md describes the keys. */
#include "report/export/formats.h"
#include "report/export/records.h"

#include "common/text.h"
#include "report/analysis/domain_time.h"
#include "report/analysis/exit_finding.h"
#include "report/profile/timestamp.h"

#define SHARE_DIGITS 6

static json_t *time_of(int64_t time)
{
    return time ? json_string(timestamp_iso_text(time).text) : json_null();
}

static void set_guest_labels(json_t *labels, const struct profile_guest *guest)
{
    for (size_t i = 0; i < guest->label_count; i++) {
        AUTO_FREE char *key = text_printable(guest->labels[i].key);

        json_object_set_new(labels, key, records_text(guest->labels[i].value));
    }
}

/* A guest has the labels of all its agents and of its host. Of two values, its latest holds. */
static void label_guests(json_t *guests, const struct profile *profile,
                         const struct overview *overview)
{
    ARRAY_EACH (described, &profile->guests) {
        if (described->rejection)
            continue;

        const struct overview_guest *guest = overview_guest(overview, described->name);
        json_t *labels =
            json_object_get(json_array_get(guests, guest - overview->guests.items), "labels");

        set_guest_labels(labels, described);
        set_guest_labels(labels, guest->described);
    }
}

static json_t *guest_of(const struct overview_guest *guest)
{
    json_t *object = json_object(), *spans = json_array();

    for (size_t i = 0; i < guest->span_count; i++)
        json_array_append_new(spans, json_pack("{so so}", "start", time_of(guest->spans[i].start),
                                               "end", time_of(guest->spans[i].end)));
    json_object_set_new(object, "name", records_text(guest->described->name));
    json_object_set_new(object, "platform", records_text(guest->described->platform));
    json_object_set_new(object, "architecture", records_text(guest->described->architecture));
    json_object_set_new(object, "instance_type", records_text(guest->described->instance_type));
    json_object_set_new(object, "labels", json_object());
    json_object_set_new(object, "samples", records_number(guest->sample_count));
    json_object_set_new(object, "covered_ns", json_integer(guest->covered));
    json_object_set_new(object, "coverage", spans);
    json_object_set_new(object, "stolen_share", records_share(overview_stolen_share(guest)));
    records_set_clocks(object, &guest->clocks);
    return object;
}

static json_t *event_totals_of(const struct profile *profile)
{
    json_t *totals = json_array();

    ARRAY_EACH (event, &profile->events)
        json_array_append_new(totals, json_pack("{so so so}", "event", records_text(event->name),
                                                "samples", records_number(event->total.count),
                                                event->is_time ? "used_ns" : "events",
                                                records_number(event->total.weight)));
    return totals;
}

static json_t *method_of(const struct overview_method *method)
{
    json_t *object = json_object();

    json_object_set_new(object, "sampler", records_text(method->sampling->sampler));
    json_object_set_new(object, "reason", records_text(method->sampling->reason));
    json_object_set_new(object, "event", records_text(method->sampling->event));
    json_object_set_new(object, "shortest_period", records_number(method->shortest_period));
    json_object_set_new(object, "longest_period", records_number(method->longest_period));
    return object;
}

static json_t *note_of(const struct profile_note *note)
{
    json_t *object = json_object();

    json_object_set_new(object, "guest", records_text(*note->guest_name ? note->guest_name : NULL));
    json_object_set_new(object, "time", time_of(note->time));
    json_object_set_new(object, "text", records_text(note->text));
    json_object_set_new(object, "count", records_number(note->repeats + 1));
    return object;
}

static json_t *steal_cause_json(struct steal_cause cause)
{
    static const char *const kinds[] = {[STEAL_CAUSE_QUOTA] = "quota",
                                        [STEAL_CAUSE_DOMAIN] = "domain",
                                        [STEAL_CAUSE_PROCESS] = "process"};

    if (cause.kind == STEAL_CAUSE_UNKNOWN)
        return json_null();

    json_t *cpus = json_array();

    for (size_t i = 0; cause.neighbour && i < cause.neighbour->cpu_count; i++)
        json_array_append_new(cpus, json_integer(cause.neighbour->cpus[i]));
    return json_pack("{ss so so}", "kind", kinds[cause.kind], "name",
                     records_text(cause.neighbour ? cause.neighbour->name : NULL), "cpus", cpus);
}

static json_t *finding_of(const struct finding *finding)
{
    const struct steal_time *by = finding->clocks.by;
    AUTO_FREE char *text = finding_text(finding);
    json_t *object = json_object();

    json_object_set_new(object, "text", records_text(text));
    json_object_set_new(object, "guest", records_text(finding->guest_name));
    json_object_set_new(object, "start", time_of(finding->start));
    json_object_set_new(object, "end", time_of(finding->end));
    json_object_set_new(object, "share",
                        records_share(steal_time_share(by[finding->steal_source])));
    json_object_set_new(object, "source", json_string(steal_source_names[finding->steal_source]));
    json_object_set_new(object, "host_delay_share",
                        records_share(steal_time_share(by[STEAL_SOURCE_HOST])));
    json_object_set_new(object, "likely_cause", steal_cause_json(finding->cause));
    json_object_set_new(object, "function", records_text(finding->function));
    json_object_set_new(object, "function_share",
                        records_share(finding->function ? finding->function_share : SHARE_UNKNOWN));
    return object;
}

static void set_figures(json_t *report, const struct view *view, const struct overview *overview)
{
    const struct profile *profile = view->profile;
    json_t *losses = json_object();

    for (int cause = 0; cause < LOSS_CAUSES; cause++)
        json_object_set_new(losses, loss_names[cause].key, records_number(profile->losses[cause]));
    json_object_set_new(report, "samples", records_number(overview->sample_count));
    json_object_set_new(report, "lost", records_number(overview->lost));
    json_object_set_new(report, "lost_by_cause", losses);
    json_object_set_new(report, "may_lack_samples", json_boolean(profile->may_lack_samples));
    json_object_set_new(report, "sampler", records_text(overview->sampler));
    json_object_set_new(report, "event", records_text(overview->event));
    for (unsigned side = 0; side < view_side_count(view); side++)
        json_object_set_new(
            report, records_weight_key(view, side),
            records_weight(view, overview, side, profile->totals[view_kind(view, side)].weight));
    json_object_set_new(report, "unsampled_share", records_share(profile->unsampled_share));
    json_object_set_new(report, "unsampled_ns", records_number(profile->unsampled_time));
    json_object_set_new(report, "stolen_share", records_share(overview->stolen_share));
    json_object_set_new(report, "stolen_source",
                        records_text(steal_source_names[overview->steal_source]));
    records_set_clocks(report, &overview->clocks);
    json_object_set_new(report, "truncated_share", json_real(overview->truncated_share));
    json_object_set_new(report, "guessed_share", json_real(overview->guessed_share));
    json_object_set_new(report, "user_only", json_boolean(overview->user_only));
    json_object_set_new(report, "start", time_of(profile->start));
    json_object_set_new(report, "end", time_of(profile->end));
    json_object_set_new(report, "duration_ns", json_integer(profile->end - profile->start));
    json_object_set_new(report, "widened", json_boolean(profile_is_widened(profile)));
    json_object_set_new(report, "thinned_until", time_of(profile->thinned_end));
    json_object_set_new(report, "why_empty", records_text(overview->why_empty));
}

static json_t *exit_finding_of(const struct exit_finding *finding)
{
    AUTO_FREE char *text = exit_finding_text(finding);

    return json_pack("{so so ss so so so}", "text", records_text(text), "domain",
                     records_text(finding->domain), "kind", finding->storm->key, "exits",
                     records_number(finding->amount.count), "exit_ns",
                     records_number(finding->amount.weights[SIDE_MAIN]), "remedy",
                     records_text(finding->storm->remedy));
}

static void set_domains(json_t *summary, const struct view *view)
{
    AUTO(array) domain_time_list times = domain_times_of(view);
    AUTO(array) exit_finding_list findings = exit_findings_of(view);
    json_t *domains = json_array(), *storms = json_array();

    ARRAY_EACH (time, &times) {
        json_t *domain = json_pack("{so}", "name", records_text(time->domain));

        for (enum domain_part part = 0; part < DOMAIN_PARTS; part++)
            json_object_set_new(domain, domain_part_names[part].key,
                                records_number(time->parts[part]));
        json_array_append_new(domains, domain);
    }
    ARRAY_EACH (finding, &findings)
        json_array_append_new(storms, exit_finding_of(finding));
    json_object_set_new(summary, "has_exits", json_boolean(view->profile->was_offered_exits));
    json_object_set_new(summary, "domains", domains);
    json_object_set_new(summary, "exit_findings", storms);
}

json_t *json_summary(const struct view *view, const struct overview *overview)
{
    json_t *summary = must_have(json_object());
    json_t *guests = json_array(), *methods = json_array(), *notes = json_array();
    json_t *findings = json_array();

    for (size_t i = 0; i < overview->finding_count; i++)
        json_array_append_new(findings, finding_of(&overview->findings[i]));
    ARRAY_EACH (guest, &overview->guests)
        json_array_append_new(guests, guest_of(guest));
    label_guests(guests, view->profile, overview);
    ARRAY_EACH (method, &overview->methods)
        json_array_append_new(methods, method_of(method));
    ARRAY_EACH (note, &view->profile->notes)
        json_array_append_new(notes, note_of(note));

    set_figures(summary, view, overview);
    set_domains(summary, view);
    json_object_set_new(summary, "findings", findings);
    json_object_set_new(summary, "guests", guests);
    json_object_set_new(summary, "samplings", methods);
    if (view->profile->events.count > 1)
        json_object_set_new(summary, "event_totals", event_totals_of(view->profile));
    json_object_set_new(summary, "notes", notes);
    json_object_set_new(summary, "notes_left_out",
                        records_number(view->profile->notes_turned_away));
    return summary;
}

void write_json(const struct view *view, FILE *out)
{
    AUTO(overview) struct overview overview = overview_of(view);
    json_auto_t *report = json_summary(view, &overview);

    if (view->base)
        comparison_set_summary(report, view, &overview);
    if (view->annotation)
        json_object_set_new(report, "source_warnings", annotation_warnings(view->annotation));
    json_object_set_new(report, "rows", records_rows(view, &overview));
    json_dumpf(report, out, JSON_INDENT(2) | JSON_REAL_PRECISION(SHARE_DIGITS));
    putc('\n', out);
}
