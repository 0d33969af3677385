#include "host/guests/inventory.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "host/state/control_client.h"
#include "host/state/state_dir.h"
#include "proto/net/wire.h"

#include <errno.h>

/* A cloud's guests are deleted without warning, and should not fill the list for ever. */
#define CUT_SHORT_LISTED_FOR DAY

static struct inventory_entry *entry_named(const struct inventory *inventory, const char *name)
{
    ARRAY_EACH (entry, &inventory->entries)
        if (text_equal(entry->name, name))
            return entry;
    return NULL;
}

static void receive_agent(struct inventory_entry *entry, const Virtprof__Peer *peer)
{
    if (entry->agent && entry->last_heard > peer->last_heard_ns)
        return;
    entry->agent = peer;
    entry->sampler = *peer->sampler ? peer->sampler : NULL;
    entry->last_heard = peer->last_heard_ns;
}

static enum agent_status agent_status_of(const struct inventory *inventory, const char *name)
{
    if (!inventory->status)
        return AGENT_STATUS_NO_COLLECTOR;
    for (size_t i = 0; i < inventory->status->status->n_peers; i++)
        if (text_equal(inventory->status->status->peers[i]->name, name))
            return text_equal(inventory->status->status->peers[i]->transport, "serial")
                       ? AGENT_STATUS_CONNECTED
                       : AGENT_STATUS_ELSEWHERE;
    return AGENT_STATUS_ABSENT;
}

static bool read_domains(struct inventory *inventory, const char *uri, struct error *error)
{
    struct host_facts host = {0};

    inventory->connection = virt_connect(uri, VIRT_READ, error);
    if (!inventory->connection ||
        !domain_list_read(inventory->connection, 0, &inventory->domains, error))
        return false;

    bool is_amd = host_is_amd(inventory->connection);

    ARRAY_EACH (domain, &inventory->domains) {
        struct domain_facts facts;

        /* A domain may be undefined at any moment. */
        if (!domain_facts_gather(*domain, &facts, error)) {
            log_retry(error);
            continue;
        }

        struct inventory_entry entry = {.name = facts.name,
                                        .state = facts.state,
                                        .is_domain = true,
                                        .openstack = facts.now.openstack};

        facts.is_on_amd = is_amd;
        config_check_domain(&facts, agent_status_of(inventory, facts.name), &entry.problems);
        ARRAY_PUSH(&inventory->entries, entry);
    }
    if (virt_uri_is_local(uri))
        host_facts_gather(&host);
    else
        log_note("that host's own PMU and KVM settings can be checked only on it");
    config_check_host(&host, &inventory->host_problems);
    return true;
}

/* With an inventory of its own, since it may be left behind. */
struct domain_reading {
    struct inventory inventory;
    const char *uri;
    bool is_read;
    struct error error;
};

static void run_reading(void *context)
{
    struct domain_reading *reading = context;

    reading->is_read = read_domains(&reading->inventory, reading->uri, &reading->error);
}

static void reading_free(void *context)
{
    inventory_release(&((struct domain_reading *)context)->inventory);
    free(context);
}

static bool add_domains(struct inventory *inventory, const char *uri, struct error *error)
{
    struct domain_reading *reading = NEW(struct domain_reading);
    struct wait wait = virt_wait_begin(uri);

    reading->uri = uri;
    reading->inventory.status = inventory->status ? message_copy(&inventory->status->base) : NULL;

    AUTO(background_call)
    struct background_call *call = background_call_start(run_reading, reading_free, reading);

    if (!background_call_await(call, &wait))
        return virt_wait_fail(&wait, error);
    inventory_release(inventory);
    *inventory = reading->inventory;
    reading->inventory = (struct inventory){0};
    *error = reading->error;
    return reading->is_read;
}

static void add_agents(struct inventory *inventory, const Virtprof__Status *status)
{
    for (size_t i = 0; i < status->n_peers; i++) {
        const Virtprof__Peer *peer = status->peers[i];

        if (!entry_named(inventory, peer->name))
            ARRAY_PUSH(&inventory->entries,
                       (struct inventory_entry){.name = peer->name, .state = "connected"});
        receive_agent(entry_named(inventory, peer->name), peer);
    }
}

/* Only the store remembers an agent that has gone. The list is of use without it. */
static void add_stored_guests(struct inventory *inventory, const char *location)
{
    struct error error;
    AUTO(store) struct store *store = store_open(location, STORE_READ, &error);

    if (!store || !store_list_guests(store, &inventory->stored, &error)) {
        (error.code == EAGAIN ? log_warning : log_debug)("%s", error.message);
        return;
    }
    ARRAY_EACH (guest, &inventory->stored.list) {
        if (guest->is_cut_short && clock_wall() - guest->end < CUT_SHORT_LISTED_FOR &&
            !entry_named(inventory, guest->name))
            ARRAY_PUSH(&inventory->entries,
                       (struct inventory_entry){.name = guest->name, .state = "disconnected"});

        struct inventory_entry *entry = entry_named(inventory, guest->name);

        if (!entry)
            continue;
        entry->sampler = entry->sampler ?: guest->sampler;
        entry->is_cut_short = guest->is_cut_short;
        if (!entry->agent)
            entry->last_heard = guest->end;
    }
}

bool inventory_gather(struct inventory *inventory, const struct inventory_sources *sources,
                      struct error *error)
{
    const char *state = state_location(sources->state, sources->store);
    bool has_named_collector = sources->state || sources->store;
    struct error silence;

    inventory->status = control_status(state, &silence);
    if (!inventory->status && has_named_collector && !sources->uri) {
        *error = silence;
        return false;
    }
    if (!add_domains(inventory, virt_uri(sources->uri), error)) {
        if (sources->uri || !inventory->status)
            return false;
        /* A collector for EC2 has no libvirt beside it. */
        (error->code == ETIMEDOUT ? log_warning : log_debug)("%s", error->message);
    }
    if (inventory->status)
        add_agents(inventory, inventory->status->status);
    else if (has_named_collector || silence.code != ECONNREFUSED)
        log_retry(&silence);
    else
        log_note("no collector runs in %s, so no agents are listed", state);
    add_stored_guests(inventory,
                      sources->state && !sources->store ? state : store_location(sources->store));
    ARRAY_EACH (entry, &inventory->entries)
        config_check_delivery(entry->agent, entry->is_cut_short, &entry->problems);
    return true;
}

void inventory_release(struct inventory *inventory)
{
    ARRAY_EACH (entry, &inventory->entries)
        ARRAY_RELEASE(&entry->problems);
    ARRAY_RELEASE(&inventory->entries);
    ARRAY_RELEASE(&inventory->host_problems);
    store_guests_release(&inventory->stored);
    reply_auto(&inventory->status);
    domain_list_release(&inventory->domains);
    virt_connection_auto(&inventory->connection);
}
