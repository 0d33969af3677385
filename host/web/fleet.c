/* What the collector, the store and libvirt know of guests, and what agents can be asked. */
#include "common/clock.h"
#include "common/text.h"
#include "host/guests/inventory.h"
#include "host/state/control_client.h"
#include "host/store/store.h"
#include "host/web/api.h"
#include "report/export/records.h"
#include "report/profile/timestamp.h"

#include <errno.h>

#define USUAL_DURATION (10 * SECOND)
#define LONGEST_DURATION (10 * MINUTE)
#define KEEP_ALIVE_LIMIT (20 * SECOND) /* an agent with nothing to send still speaks this often */
#define LINK_DELAY (2 * SECOND)

bool ask_status(const struct api_context *site, Virtprof__Reply **status, struct error *error)
{
    *status = site->subject.state ? control_status(site->subject.state, error) : NULL;
    return *status || !site->subject.is_collector;
}

static json_t *collector_json(const Virtprof__Health *health)
{
    /* clang-format off */
    return json_pack(
        "{ss so so so}",
        "started", timestamp_iso_text(health->started_ns).text,
        "stored_samples", records_number(health->stored_samples),
        "store_bytes", records_number(health->store_bytes),
        "store_trouble", records_text(*health->store_trouble ? health->store_trouble : NULL));
    /* clang-format on */
}

/* The longest that a working agent goes unheard: until its next batch, or else a KeepAlive. */
static int64_t usual_silence(const Virtprof__Peer *peer)
{
    uint64_t interval = peer->interval_ns ?: KEEP_ALIVE_LIMIT;

    return (int64_t)MIN(interval / 2, KEEP_ALIVE_LIMIT / 3) * 3 + LINK_DELAY;
}

static json_t *agent_json(const Virtprof__Peer *peer)
{
    int64_t silence = MAX(clock_wall() - peer->last_heard_ns, 0);
    const struct {
        const char *key, *text;
    } texts[] = {
        {"name", peer->name},
        {"identity", peer->identity},
        {"transport", peer->transport},
        {"platform", peer->platform},
        {"version", peer->agent_version},
        {"sampler", peer->sampler},
        {"reason", peer->reason},
        {"backlog_trouble", peer->backlog ? peer->backlog->disk_trouble : ""},
    };
    json_t *agent = json_pack(
        "{so sb so so sb}", "silent_ns", records_number(silence), "is_silent",
        silence > usual_silence(peer), "samples", records_number(peer->samples), "lost_samples",
        records_number(peer->lost_samples), "allows_control", peer->allows_control);

    TABLE_EACH (row, texts)
        json_object_set_new(agent, row->key, records_text(row->text));
    return agent;
}

static json_t *labels_json(const Virtprof__Machine *machine)
{
    json_t *labels = json_object();

    for (size_t i = 0; machine && i < machine->n_labels; i++) {
        AUTO_FREE char *key = text_printable(machine->labels[i]->key);

        json_object_set_new(labels, key, records_text(machine->labels[i]->value));
    }
    return labels;
}

static bool list_stored(const char *location, json_t *list, struct error *error)
{
    AUTO(store) struct store *store = store_open(location, STORE_READ, error);
    AUTO(store_guests) struct store_guests guests = {0};

    if (!store || !store_list_guests(store, &guests, error))
        return false;
    /* clang-format off */
    ARRAY_EACH (guest, &guests.list)
        json_array_append_new(list, json_pack(
            "{so so so so ss ss sb}",
            "name", records_text(guest->name),
            "host", records_text(guest->host),
            "platform", records_text(guest->machine ? guest->machine->platform : ""),
            "labels", labels_json(guest->machine),
            "start", timestamp_iso_text(guest->start).text,
            "end", timestamp_iso_text(guest->end).text,
            "is_cut_short", guest->is_cut_short));
    /* clang-format on */
    return true;
}

/* As from `guests --json`. */
static bool list_domains(const struct web_subject *subject, json_t *list, struct error *error)
{
    struct inventory_sources sources = {subject->libvirt, subject->state, subject->store};
    AUTO(inventory) struct inventory inventory = {0};

    if (!inventory_gather(&inventory, &sources, error))
        return false;

    json_auto_t *listed = inventory_json(&inventory);

    json_array_extend(list, listed);
    return true;
}

bool answer_fleet(const struct api_context *site, UNUSED struct query_string *query,
                  struct answer *answer, struct error *error)
{
    const struct web_subject *subject = &site->subject;
    AUTO(reply) Virtprof__Reply *reply = NULL;
    json_auto_t *agents = json_array(), *stored = json_array(), *domains = json_array();

    if (!ask_status(site, &reply, error))
        return false;
    /* Beside a collector, which tells of its store's trouble, the rest is still of use. */
    if (subject->store && !list_stored(subject->store, stored, error) && !reply)
        return false;

    const Virtprof__Status *status = reply ? reply->status : NULL;
    bool lacks_libvirt = subject->libvirt && !list_domains(subject, domains, error);

    for (size_t i = 0; status && i < status->n_peers; i++)
        json_array_append_new(agents, agent_json(status->peers[i]));
    /* clang-format off */
    return answer_json(answer, json_pack(
        "{so sO sO sO so}",
        "collector", status ? collector_json(status->health) : json_null(),
        "agents", agents,
        "stored", stored,
        "domains", domains,
        "libvirt_trouble", records_text(lacks_libvirt ? error->message : NULL)));
    /* clang-format on */
}

/* The one guest that the query names, or NULL. */
static const char *guest_to_ask(const struct api_context *site, const struct query_string *query,
                                struct error *error)
{
    if (query->report.filter.guests.count != 1) {
        error_usage(error, "name one guest, with guest=NAME");
        return NULL;
    }
    if (!site->recordings) {
        error_set(error, "this server shows recordings, and has no collector to ask");
        error->code = ECONNREFUSED;
        return NULL;
    }
    return query->report.filter.guests.items[0];
}

bool answer_processes(const struct api_context *site, struct query_string *query,
                      struct answer *answer, struct error *error)
{
    const char *guest = guest_to_ask(site, query, error);
    AUTO(reply)
    Virtprof__Reply *reply = guest ? control_processes(site->subject.state, guest, error) : NULL;

    if (!reply)
        return false;

    json_t *processes = json_array();

    for (size_t i = 0; i < reply->n_processes; i++) {
        const Virtprof__Process *process = reply->processes[i];

        /* clang-format off */
        json_array_append_new(processes, json_pack(
            "{so so so so so}",
            "pid", records_number(process->pid),
            "name", records_text(process->name),
            "user", records_text(process->user),
            /* JSON has no NaN, which a guest could send. */
            "cpu_share", json_real(process->cpu_share) ?: json_real(0),
            "cpu_ns", records_number(process->cpu_ns)));
        /* clang-format on */
    }
    return answer_json(answer, json_pack("{so}", "processes", processes));
}

/* It borrows from the query. */
static Virtprof__Order order_of(const struct query_string *query)
{
    const struct profile_filter *filter = &query->report.filter;
    Virtprof__Order order = VIRTPROF__ORDER__INIT;

    order.n_pids = filter->pids.count;
    order.pids = (uint32_t *)filter->pids.items;
    order.n_names = filter->names.count;
    order.names = (char **)filter->names.items;
    order.n_tids = query->tids.count;
    order.tids = (uint32_t *)query->tids.items;
    order.n_units = filter->units.count;
    order.units = (char **)filter->units.items;
    order.n_containers = filter->containers.count;
    order.containers = (char **)filter->containers.items;
    order.n_pods = filter->pods.count;
    order.pods = (char **)filter->pods.items;
    order.n_users = filter->users.count;
    order.users = (char **)filter->users.items;
    order.n_cgroups = filter->cgroups.count;
    order.cgroups = (char **)filter->cgroups.items;
    order.all = query->all;
    order.sampler = (char *)(query->sampler ?: "");
    order.event = (char *)(filter->events.count ? filter->events.items[0] : "");
    order.frequency = query->frequency;
    order.off_cpu = query->report.off_cpu;
    order.duration_ns = query->duration ?: USUAL_DURATION;
    return order;
}

/* A recording goes on after its request is answered, so what would refuse it is found out first. */
static bool check_agent(const char *state, const char *guest, struct error *error)
{
    AUTO(reply) Virtprof__Reply *reply = control_status(state, error);
    const Virtprof__Peer *best = NULL;

    for (size_t i = 0; reply && i < reply->status->n_peers; i++)
        if (text_equal(reply->status->peers[i]->name, guest) && !(best && best->allows_control))
            best = reply->status->peers[i];
    return reply && control_check_agent(best, guest, error);
}

bool answer_record(const struct api_context *site, struct query_string *query,
                   struct answer *answer, struct error *error)
{
    const char *guest = guest_to_ask(site, query, error);
    Virtprof__Order order = order_of(query);

    if (!guest)
        return false;
    if (!order.n_pids && !order.n_names && !order.n_tids && !order.n_units && !order.n_containers &&
        !order.n_pods && !order.n_users && !order.n_cgroups && !order.all)
        return error_usage(
            error,
            "name what to record, with pid, tid, name, unit, container, pod, user, cgroup or all");
    if (query->duration > LONGEST_DURATION) {
        error_usage(error, "a recording from here lasts at most %d minutes",
                    (int)(LONGEST_DURATION / MINUTE));
        return error_remedy(error, "for a longer one, use 'virtprof record --guest'");
    }
    if (!check_agent(site->subject.state, guest, error))
        return false;

    AUTO_FREE char *id = web_recordings_start(site->recordings, guest, &order, error);

    return id && answer_json(answer, json_pack("{ss}", "id", id));
}

bool answer_finish(const struct api_context *site, struct query_string *query,
                   struct answer *answer, struct error *error)
{
    if (site->recordings && query->source && web_recordings_finish(site->recordings, query->source))
        return answer_json(answer, json_object());
    error_set(error, "there is no recording '%s'", query->source ?: "");
    error->code = ENOENT;
    return false;
}
