#include "host/virt/vcpu_monitor.h"

#include "common/text.h"
#include "host/virt/connection.h"
#include "host/virt/steal_account.h"
#include "host/virt/vcpu_throttling.h"

/* A quota that bites shows as delay, so with less than this its files are not worth reading. */
#define LEAST_THROTTLED_DELAY MILLISECOND

struct vcpu_clocks {
    uint32_t count; /* 0 if they are not known */
    uint64_t run, delay;
};

struct metered {
    char *name;
    char uuid[VIR_UUID_STRING_BUFLEN];
    bool is_running;
    virDomainPtr handle;           /* during a look, if libvirt answered */
    struct activity_process *qemu; /* during a look, if it can be seen */
    struct account account;
    struct throttling throttling;
    struct vcpu_clocks clocks; /* libvirt's, at the look before */
};

struct meter {
    const char *uri;
    virConnectPtr connection;
    struct activity activity;
    ARRAY(struct metered) domains;
    int64_t last_look; /* by the monotonic clock */
    uint64_t last_batch;
};

static struct metered *find_or_add(struct meter *meter, virDomainPtr domain)
{
    struct metered added = {0};

    virDomainGetUUIDString(domain, added.uuid);
    ARRAY_EACH (known, &meter->domains)
        if (text_equal(known->uuid, added.uuid) &&
            text_equal(known->name, virDomainGetName(domain)))
            return known;
    added.name = text_copy(virDomainGetName(domain));
    ARRAY_PUSH(&meter->domains, added);
    return &meter->domains.items[meter->domains.count - 1];
}

static bool list_domains(struct meter *meter, struct domain_list *list, struct error *error)
{
    if (!meter->connection)
        meter->connection = virt_connect(meter->uri, VIRT_READ, error);
    if (!meter->connection ||
        !domain_list_read(meter->connection, VIR_CONNECT_LIST_DOMAINS_ACTIVE, list, error)) {
        virt_connection_auto(&meter->connection);
        return false;
    }
    ARRAY_EACH (known, &meter->domains)
        known->is_running = false;
    ARRAY_EACH (domain, list) {
        struct metered *known = find_or_add(meter, *domain);

        known->is_running = true;
        known->handle = *domain;
    }
    return true;
}

static void add_time(struct account *account, int64_t elapsed, uint32_t vcpu_count)
{
    if (!account->duration)
        account->start = clock_wall() - elapsed;
    account->duration += elapsed;
    account->vcpu_count = vcpu_count;
}

static void measure_in_proc(const struct meter *meter, struct metered *domain, int64_t elapsed)
{
    const struct activity_process *qemu = domain->qemu;
    const struct throttling before = domain->throttling;
    const turn_list *turns = &meter->activity.turns;
    uint64_t throttled = 0;

    if (!before.groups || turns_delay(turns, qemu) >= LEAST_THROTTLED_DELAY)
        domain->throttling = throttling_read(qemu->pid, &qemu->vcpus);
    if (domain->throttling.groups == before.groups && domain->throttling.total > before.total)
        throttled = domain->throttling.total - before.total;
    account_add_turns(&domain->account, turns, qemu, throttled);
    add_time(&domain->account, elapsed, qemu->vcpus.count);
    domain->clocks.count = 0;
}

/* Older versions of libvirt give no delay, and then the clocks count as unknown. */
static struct vcpu_clocks ask_for_clocks(virDomainPtr domain)
{
    virDomainStatsRecordPtr *records = NULL;
    struct vcpu_clocks clocks = {0};
    int count = virDomainListGetStats((virDomainPtr[]){domain, NULL}, VIR_DOMAIN_STATS_VCPU,
                                      &records, VIR_CONNECT_GET_ALL_DOMAINS_STATS_NOWAIT);

    for (int i = 0; count == 1 && i < records[0]->nparams; i++) {
        const virTypedParameter *figure = &records[0]->params[i];

        if (figure->type != VIR_TYPED_PARAM_ULLONG)
            continue;
        if (text_ends_with(figure->field, ".time"))
            clocks.run += figure->value.ul;
        if (text_ends_with(figure->field, ".delay")) {
            clocks.delay += figure->value.ul;
            clocks.count++;
        }
    }
    virDomainStatsRecordListFree(records);
    return clocks;
}

static void measure_by_libvirt(struct metered *domain, int64_t elapsed)
{
    const struct vcpu_clocks before = domain->clocks;
    struct vcpu_clocks now =
        domain->handle ? ask_for_clocks(domain->handle) : (struct vcpu_clocks){0};
    struct account *account = &domain->account;

    domain->clocks = now;
    /* The clocks start again when a domain is restored. */
    if (!now.count || now.count != before.count || now.run < before.run || now.delay < before.delay)
        return;
    account->run += now.run - before.run;
    account->delay += now.delay - before.delay;
    add_time(account, elapsed, now.count);
}

bool meter_look(struct meter *meter, struct error *error)
{
    AUTO(domain_list) struct domain_list list = {0};
    bool has_list = list_domains(meter, &list, error);
    int64_t now = clock_monotonic(), elapsed = meter->last_look ? now - meter->last_look : 0;

    meter->last_look = now;
    if (virt_uri_is_local(meter->uri))
        activity_look(&meter->activity);
    /* Every QEMU needs its name before any is blamed. */
    ARRAY_EACH (domain, &meter->domains) {
        domain->qemu = activity_find_domain(&meter->activity, domain->uuid);
        if (domain->qemu)
            domain->qemu->domain = domain->name;
    }
    ARRAY_EACH (domain, &meter->domains) {
        if (domain->qemu)
            measure_in_proc(meter, domain, elapsed);
        else
            measure_by_libvirt(domain, elapsed);
        domain->handle = NULL;
    }
    return has_list;
}

void meter_read(struct meter *meter, meter_reader *take, void *context)
{
    size_t kept = 0;

    meter->last_batch++;
    ARRAY_EACH (domain, &meter->domains) {
        struct account_batch made;

        account_settle(&domain->account);
        account_to_batch(&domain->account, domain->name, meter->last_batch, &made);
        take(context, &made.batch);
        account_release(&domain->account);
        if (domain->is_running)
            meter->domains.items[kept++] = *domain;
        else
            free(domain->name);
    }
    meter->domains.count = kept;
}

struct meter *meter_new(const char *uri, struct error *error)
{
    AUTO(meter) struct meter *meter = NEW(struct meter);

    meter->uri = uri;
    return meter_look(meter, error) ? TAKE(meter) : NULL;
}

void meter_free(struct meter *meter)
{
    if (!meter)
        return;
    ARRAY_EACH (domain, &meter->domains) {
        free(domain->name);
        account_release(&domain->account);
    }
    ARRAY_RELEASE(&meter->domains);
    activity_release(&meter->activity);
    virt_connection_auto(&meter->connection);
    free(meter);
}
