/* The collector's and the guests' health, in Prometheus' text format. */
#include "common/clock.h"
#include "common/text.h"
#include "host/state/control_client.h"
#include "host/store/store.h"
#include "host/web/api.h"
#include "report/analysis/aggregate.h"
#include "report/analysis/overview.h"

#include <math.h>
#include <string.h>

/* Long enough to hold a batch of any usual interval, and short enough to read at every scrape. */
#define RECENT "2m"
#define REASONS_OF_A_GUEST 64  /* more than KVM has */
#define SERVICES_OF_A_GUEST 50 /* each is a time series */

struct metric {
    const char *name, *help;
};

static const struct {
    struct metric metric;
    size_t offset;
    double unit;
} health_metrics[] = {
#define HEALTH(field, unit, name, help)                                    \
    {                                                                      \
        {"collector_" name, help}, offsetof(Virtprof__Health, field), unit \
    }
    HEALTH(started_ns, SECOND, "start_time_seconds", "When the collector started."),
    HEALTH(connections, 1, "connections_total", "Connections from agents."),
    HEALTH(received_bytes, 1, "received_bytes_total", "Bytes from agents."),
    HEALTH(stored_batches, 1, "stored_batches_total", "Batches committed."),
    HEALTH(stored_samples, 1, "stored_samples_total", "Samples committed."),
    HEALTH(repeated_batches, 1, "repeated_batches_total", "Batches that the store had already."),
    HEALTH(lost_samples, 1, "lost_samples_total", "Samples that agents reported lost."),
    HEALTH(refusals, 1, "refusals_total", "Agents refused, for a token or a limit."),
    HEALTH(broken_conversations, 1, "broken_conversations_total", "Breaks by lost bytes."),
    HEALTH(unknown_messages, 1, "unknown_messages_total", "Messages of an unknown type."),
    HEALTH(unknown_fields, 1, "unknown_fields_total", "Unknown fields in batches."),
    HEALTH(unknown_samples, 1, "unknown_samples_total", "Samples of an unknown kind."),
    HEALTH(commits, 1, "commits_total", "Commits to the store."),
    HEALTH(commit_ns, SECOND, "commit_seconds_total", "Time spent in commits."),
    HEALTH(failed_commits, 1, "failed_commits_total", "Commits that failed."),
    HEALTH(pruned_batches, 1, "pruned_batches_total", "Batches pruned for age or size."),
    HEALTH(queue_bytes, 1, "queue_bytes", "Batches that wait to be committed."),
    HEALTH(store_bytes, 1, "store_bytes", "The size of the store."),
};

static void put_family(FILE *out, struct metric metric)
{
    fprintf(out, "# HELP virtprof_%s %s\n# TYPE virtprof_%s %s\n", metric.name, metric.help,
            metric.name, text_ends_with(metric.name, "_total") ? "counter" : "gauge");
}

static void put_label(FILE *out, const char *lead, const char *value)
{
    AUTO_FREE char *printable = text_printable(value);

    fprintf(out, "%s=\"", lead);
    for (const char *at = printable; *at; at++)
        fprintf(out, "%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
    putc('"', out);
}

/* What is not known is left out. */
static void put_value(FILE *out, struct metric metric, const char *guest, double value)
{
    if (value < 0 || isnan(value))
        return;
    fprintf(out, "virtprof_%s", metric.name);
    if (guest)
        put_label(out, "{guest", guest);
    fprintf(out, "%s %.15g\n", guest ? "}" : "", value);
}

static void put_single(FILE *out, struct metric metric, double value)
{
    put_family(out, metric);
    put_value(out, metric, NULL, value);
}

static void put_health(FILE *out, const Virtprof__Status *status)
{
    TABLE_EACH (row, health_metrics)
        put_single(out, row->metric,
                   (double)*(const uint64_t *)((const char *)status->health + row->offset) /
                       row->unit);
    put_single(out, (struct metric){"collector_store_writable", "Whether commits succeed."},
               !*status->health->store_trouble);
    put_single(out, (struct metric){"collector_agents", "Connected agents."},
               (double)status->n_peers);
}

static void put_pushes(FILE *out, const Virtprof__Status *status)
{
    static const struct metric metrics[] = {
        {"push_up", "Whether the destination answered its last request."},
        {"push_requests_total", "Requests to it."},
        {"push_retried_requests_total", "Those that had to be made again."},
        {"push_delivered_samples_total", "Samples that it took."},
        {"push_partly_rejected_samples_total", "Samples in requests of which it took only some."},
        {"push_rejected_samples_total", "Samples that it refused for good."},
        {"push_dropped_samples_total", "Samples that were never sent, as from a full outbox."},
        {"push_waiting_samples", "Samples in the outbox for it."},
    };

    for (size_t which = 0; which < LENGTH(metrics) && status->n_pushes; which++) {
        put_family(out, metrics[which]);
        for (size_t i = 0; i < status->n_pushes; i++) {
            const Virtprof__Push *push = status->pushes[i];
            uint64_t values[LENGTH(metrics)] = {!push->is_failing,
                                                push->requests,
                                                push->retried_requests,
                                                push->delivered_samples,
                                                push->partly_rejected_samples,
                                                push->rejected_samples,
                                                push->dropped_samples,
                                                push->waiting_samples};

            fprintf(out, "virtprof_%s", metrics[which].name);
            put_label(out, "{destination", push->destination);
            fprintf(out, "} %.15g\n", (double)values[which]);
        }
    }
    if (status->n_pushes)
        put_single(out, (struct metric){"push_outbox_bytes", "The size of the outbox."},
                   (double)status->pushes[0]->outbox_bytes);
}

/* A guest may have several agents, and a series may not repeat. Peers come in order of name. */
static void put_peers(FILE *out, const Virtprof__Status *status)
{
    static const struct metric metrics[] = {
        {"guest_agents", "The guest's connected agents."},
        {"guest_last_heard_time_seconds", "When one of them last sent anything."},
        {"guest_samples_total", "Samples from them since they connected."},
        {"guest_lost_samples_total", "Samples that they reported lost since they connected."},
        {"guest_agents_without_disk", "Those that keep their backlog in memory only."},
    };

    for (size_t which = 0; which < LENGTH(metrics); which++) {
        double values[LENGTH(metrics)] = {0};

        put_family(out, metrics[which]);
        for (size_t i = 0; i < status->n_peers; i++) {
            const Virtprof__Peer *peer = status->peers[i];

            values[0]++;
            values[1] = MAX(values[1], (double)peer->last_heard_ns / SECOND);
            values[2] += (double)peer->samples;
            values[3] += (double)peer->lost_samples;
            values[4] += peer->backlog && *peer->backlog->disk_trouble;
            if (i + 1 < status->n_peers && text_equal(peer->name, status->peers[i + 1]->name))
                continue;
            put_value(out, metrics[which], peer->name, values[which]);
            memset(values, 0, sizeof(values));
        }
    }
}

static bool put_stored(FILE *out, const char *location, struct error *error)
{
    static const struct metric last = {"guest_last_batch_time_seconds",
                                       "The end of the guest's last stored batch."};
    static const struct metric cut_short = {"guest_cut_short",
                                            "Whether the batch after that one is overdue."};
    AUTO(store) struct store *store = store_open(location, STORE_READ, error);
    AUTO(store_guests) struct store_guests guests = {0};

    if (!store || !store_list_guests(store, &guests, error))
        return false;
    put_family(out, last);
    ARRAY_EACH (guest, &guests.list)
        put_value(out, last, guest->name, (double)guest->end / SECOND);
    put_family(out, cut_short);
    ARRAY_EACH (guest, &guests.list)
        put_value(out, cut_short, guest->name, guest->is_cut_short);
    return true;
}

static double host_delay_share(const struct overview_guest *guest)
{
    return steal_time_share(guest->clocks.by[STEAL_SOURCE_HOST]);
}

static void put_service(FILE *out, struct metric metric, const struct overview_guest *guest,
                        const char *service, uint64_t weight)
{
    fprintf(out, "virtprof_%s", metric.name);
    put_label(out, "{guest", guest->described->name);
    put_label(out, ",service", service);
    fprintf(out, "} %.6g\n", (double)weight / (double)MAX(guest->covered, 1));
}

static void put_services(FILE *out, struct profile *profile, const struct overview *overview)
{
    static const struct metric metric = {
        "service_cpu_cores", "CPU seconds that a service used for each second, of late."};
    struct view view = {.profile = profile};

    key_parse("guest,service", &view.key, &(struct error){0});

    AUTO(aggregate) struct aggregate aggregate = aggregate_of(&view);
    AUTO_FREE struct profile_total *by_guest = allocate(overview->guests.count, sizeof(*by_guest));

    put_family(out, metric);
    for (size_t i = 0; i < aggregate.groups.count && !profile->counted_event; i++) {
        const struct aggregate_group *group = &aggregate.groups.items[i];
        const struct overview_guest *guest = overview_guest(overview, group->owner.guest);
        struct profile_total *others = &by_guest[guest - overview->guests.items];

        if (others->count++ < SERVICES_OF_A_GUEST)
            put_service(out, metric, guest, group->owner.labels[0],
                        group->amount.weights[SIDE_MAIN]);
        else
            others->weight += group->amount.weights[SIDE_MAIN];
    }
    for (size_t i = 0; i < overview->guests.count; i++)
        if (by_guest[i].weight)
            put_service(out, metric, &overview->guests.items[i], "[rest]", by_guest[i].weight);
}

static bool put_exits(FILE *out, const struct api_context *site, struct error *error)
{
    static const struct metric metrics[] = {
        {"guest_exits_per_second", "VM exits of late, by reason."},
        {"guest_exit_cores", "CPU seconds that the host took to handle them, for each second."}};
    AUTO(query_string)
    struct query_string recent = {.report.filter = {.since_text = RECENT, .wants_exits = true}};
    struct view view = {.profile = load_summary(site, &recent, error)};

    if (!view.profile)
        return false;
    key_parse("guest,reason", &view.key, error);

    AUTO(overview) struct overview overview = overview_of(&view);
    AUTO(aggregate) struct aggregate aggregate = aggregate_of(&view);

    TABLE_EACH (metric, metrics) {
        AUTO_FREE size_t *counts = allocate(overview.guests.count, sizeof(*counts));

        put_family(out, *metric);
        ARRAY_EACH (group, &aggregate.groups) {
            if (counts[overview_guest(&overview, group->owner.guest) - overview.guests.items]++ >=
                REASONS_OF_A_GUEST)
                continue;

            double sum = metric == metrics ? (double)group->amount.count * SECOND
                                           : (double)group->amount.weights[SIDE_MAIN];

            fprintf(out, "virtprof_%s", metric->name);
            put_label(out, "{guest", group->owner.guest);
            put_label(out, ",reason", group->owner.labels[0] ?: "");
            fprintf(out, "} %.6g\n",
                    sum / (double)MAX(overview_guest(&overview, group->owner.guest)->covered, 1));
        }
    }
    return true;
}

static bool put_recent(FILE *out, const struct api_context *site, struct error *error)
{
    static const struct {
        struct metric metric;
        double (*of)(const struct overview_guest *guest);
    } shares[] = {
        {{"guest_stolen_ratio", "CPU time stolen of late, as the guest saw it."},
         overview_stolen_share},
        {{"guest_host_delay_ratio", "CPU time stolen of late, as the host saw it."},
         host_delay_share},
    };
    AUTO(query_string) struct query_string recent = {.report.filter.since_text = RECENT};
    struct profile *profile = load_summary(site, &recent, error);

    if (!profile)
        return false;

    AUTO(overview) struct overview overview = overview_of(&(struct view){.profile = profile});

    TABLE_EACH (share, shares) {
        put_family(out, share->metric);
        ARRAY_EACH (guest, &overview.guests)
            put_value(out, share->metric, guest->described->name, share->of(guest));
    }
    put_services(out, profile, &overview);
    return !profile->was_offered_exits || put_exits(out, site, error);
}

bool answer_metrics(const struct api_context *site, UNUSED struct query_string *query,
                    struct answer *answer, struct error *error)
{
    AUTO(reply) Virtprof__Reply *reply = NULL;
    const char *store = site->subject.store;
    FILE *out = answer->out;

    if (!ask_status(site, &reply, error))
        return false;
    answer->type = "text/plain; version=0.0.4; charset=utf-8";
    put_single(out, (struct metric){"collector_up", "Whether a collector answered."},
               reply != NULL);
    if (reply) {
        put_health(out, reply->status);
        put_pushes(out, reply->status);
        put_peers(out, reply->status);
    }
    /* A store in trouble is when the rest is needed most. */
    if (store)
        put_single(out, (struct metric){"store_readable", "Whether the store answered."},
                   put_stored(out, store, error) && put_recent(out, site, error));
    return true;
}
