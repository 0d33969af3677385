#include "host/virt/vcpu_monitor.h"

#include "common/cgroup.h"
#include "common/hash.h"
#include "common/text.h"
#include "host/virt/connection.h"
#include "host/virt/domain_survey.h"
#include "host/virt/steal_account.h"
#include "host/virt/vcpu_throttling.h"

#include <pthread.h>
#include <string.h>

/* A quota that bites shows as delay, so with less than this its files are not worth reading. */
#define LEAST_THROTTLED_DELAY MILLISECOND

#define ANSWER_PATIENCE (VCPU_MONITOR_PERIOD / 2) /* a later answer serves a later poll */

struct vcpu_clocks {
    uint32_t count; /* 0 if they are not known */
    uint64_t run, delay;
};

struct monitored_domain {
    char *name;
    char uuid[VIR_UUID_STRING_BUFLEN];
    bool is_running;
    virDomainPtr handle;       /* during a poll, if libvirt answered */
    struct host_process *qemu; /* during a poll, if it can be seen */
    struct steal_account account;
    struct throttling throttling;
    struct vcpu_clocks clocks;    /* libvirt's, at the poll before */
    struct background_call *call; /* for `question`, until that has been answered */
    struct clock_question *question;
    int64_t clocks_read_at;
    struct domain_survey survey;
    struct openstack_instance openstack;
    bool is_described;
};

struct clock_question {
    virDomainPtr domain; /* a reference */
    struct vcpu_clocks answer;
    int64_t answered_at;
};

/* It has the connection while it runs. */
struct domain_listing {
    const char *uri;
    virConnectPtr connection;
    struct domain_list list;
    bool is_listed;
    struct error error;
};

struct vcpu_monitor {
    const char *uri;
    char *cgroup_mounts;
    virConnectPtr connection;
    struct background_call *call; /* for `listing`, until that is done */
    struct domain_listing *listing;
    struct wait wait;
    struct host_threads activity;
    ARRAY(struct monitored_domain) domains;
    int64_t last_poll; /* by the monotonic clock */
    uint64_t last_batch;

    pthread_mutex_t lock;
    struct map qemus; /* under that: PIDs, by the hash of a domain's name */
};

static struct monitored_domain *find_or_add(struct vcpu_monitor *monitor, virDomainPtr domain)
{
    struct monitored_domain added = {0};

    virDomainGetUUIDString(domain, added.uuid);
    ARRAY_EACH (known, &monitor->domains)
        if (text_equal(known->uuid, added.uuid) &&
            text_equal(known->name, virDomainGetName(domain)))
            return known;
    added.name = text_copy(virDomainGetName(domain));
    ARRAY_PUSH(&monitor->domains, added);
    return &monitor->domains.items[monitor->domains.count - 1];
}

static void run_listing(void *context)
{
    struct domain_listing *listing = context;

    if (!listing->connection)
        listing->connection = virt_connect(listing->uri, VIRT_READ, &listing->error);
    listing->is_listed = listing->connection &&
                         domain_list_read(listing->connection, VIR_CONNECT_LIST_DOMAINS_ACTIVE,
                                          &listing->list, &listing->error);
    if (!listing->is_listed)
        virt_connection_auto(&listing->connection);
}

static void listing_free(void *context)
{
    struct domain_listing *listing = context;

    domain_list_release(&listing->list);
    virt_connection_auto(&listing->connection);
    free(listing);
}

static bool list_domains(struct vcpu_monitor *monitor, struct domain_list *list,
                         struct error *error)
{
    if (!monitor->call) {
        monitor->listing = NEW(struct domain_listing);
        *monitor->listing =
            (struct domain_listing){monitor->uri, .connection = TAKE(monitor->connection)};
        monitor->wait = virt_wait_begin(monitor->uri);
        monitor->call = background_call_start(run_listing, listing_free, monitor->listing);
    }
    if (!monitor->last_poll)
        background_call_await(monitor->call, &monitor->wait);
    /* One that is only late leaves the domains as they were. */
    if (!background_call_wait_until(monitor->call, clock_monotonic() + ANSWER_PATIENCE))
        return wait_may_go_on(&monitor->wait) || virt_wait_fail(&monitor->wait, error);

    AUTO(background_call) struct background_call *done = TAKE(monitor->call);
    struct domain_listing *listing = monitor->listing;

    monitor->connection = TAKE(listing->connection);
    *list = listing->list;
    listing->list = (struct domain_list){0};
    if (!listing->is_listed) {
        *error = listing->error;
        return false;
    }
    ARRAY_EACH (known, &monitor->domains)
        known->is_running = false;
    ARRAY_EACH (domain, list) {
        struct monitored_domain *known = find_or_add(monitor, *domain);

        known->is_running = true;
        known->handle = *domain;
    }
    return true;
}

static void add_time(struct steal_account *account, int64_t elapsed, uint32_t vcpu_count)
{
    if (!account->duration)
        account->start = clock_wall() - elapsed;
    account->duration += elapsed;
    account->vcpu_count = vcpu_count;
}

static void measure_in_proc(const struct vcpu_monitor *monitor, struct monitored_domain *domain,
                            int64_t elapsed)
{
    const struct host_process *qemu = domain->qemu;
    const struct throttling before = domain->throttling;
    const slice_list *slices = &monitor->activity.slices;
    uint64_t throttled = 0;

    if (!before.groups || slices_delay(slices, qemu) >= LEAST_THROTTLED_DELAY)
        domain->throttling = throttling_read(qemu->pid, &qemu->vcpus, monitor->cgroup_mounts ?: "");
    if (domain->throttling.groups == before.groups && domain->throttling.total > before.total)
        throttled = domain->throttling.total - before.total;
    account_add_slices(&domain->account, slices, qemu, throttled);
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

static void run_question(void *context)
{
    struct clock_question *question = context;

    question->answer = ask_for_clocks(question->domain);
    question->answered_at = clock_monotonic();
}

static void question_free(void *context)
{
    virt_domain_auto(&((struct clock_question *)context)->domain);
    free(context);
}

/* libvirtd may ask QEMU, which may hang. Such a domain is left out until it has answered. */
static void start_question(struct monitored_domain *domain)
{
    if (domain->call || !domain->handle || virDomainRef(domain->handle) != 0)
        return;
    domain->question = NEW(struct clock_question);
    domain->question->domain = domain->handle;
    domain->call = background_call_start(run_question, question_free, domain->question);
}

static void measure_by_libvirt(struct monitored_domain *domain, int64_t deadline)
{
    if (!domain->call || !background_call_wait_until(domain->call, deadline))
        return;

    AUTO(background_call) struct background_call *done = TAKE(domain->call);
    const struct vcpu_clocks before = domain->clocks, now = domain->question->answer;
    int64_t elapsed = domain->question->answered_at - domain->clocks_read_at;
    struct steal_account *account = &domain->account;

    domain->clocks = now;
    domain->clocks_read_at += elapsed;
    /* The clocks start again when a domain is restored. */
    if (!now.count || now.count != before.count || now.run < before.run || now.delay < before.delay)
        return;
    account->run += now.run - before.run;
    account->delay += now.delay - before.delay;
    add_time(account, elapsed, now.count);
}

static void describe(struct monitored_domain *domain)
{
    struct domain_hardware hardware;

    if (domain->is_described || !domain->handle ||
        !domain_survey_hardware(&domain->survey, domain->handle, &hardware))
        return;
    domain->openstack = hardware.openstack;
    domain->is_described = true;
}

static void note_qemu(struct vcpu_monitor *monitor, const struct monitored_domain *domain)
{
    uint64_t key = hash_bytes(domain->name, strlen(domain->name));

    pthread_mutex_lock(&monitor->lock);
    if (domain->qemu && domain->is_running)
        map_put(&monitor->qemus, key, (void *)(uintptr_t)domain->qemu->pid);
    else if (!domain->is_running)
        map_remove(&monitor->qemus, key);
    pthread_mutex_unlock(&monitor->lock);
}

pid_t vcpu_monitor_find_qemu(struct vcpu_monitor *monitor, const char *domain)
{
    pthread_mutex_lock(&monitor->lock);

    pid_t pid = (pid_t)(uintptr_t)map_get(&monitor->qemus, hash_bytes(domain, strlen(domain)));

    pthread_mutex_unlock(&monitor->lock);
    return pid;
}

bool vcpu_monitor_poll(struct vcpu_monitor *monitor, struct error *error)
{
    AUTO(domain_list) struct domain_list list = {0};
    bool has_list = list_domains(monitor, &list, error);
    int64_t now = clock_monotonic(), elapsed = monitor->last_poll ? now - monitor->last_poll : 0;

    monitor->last_poll = now;
    if (virt_uri_is_local(monitor->uri))
        host_threads_poll(&monitor->activity);
    /* Every QEMU needs its name before any is blamed. */
    ARRAY_EACH (domain, &monitor->domains) {
        domain->qemu = host_threads_find_domain(&monitor->activity, domain->uuid);
        if (domain->qemu)
            domain->qemu->domain = domain->name;
        else
            start_question(domain);
        describe(domain);
        note_qemu(monitor, domain);
    }
    host_threads_name_workers(&monitor->activity);
    ARRAY_EACH (domain, &monitor->domains) {
        if (domain->qemu)
            measure_in_proc(monitor, domain, elapsed);
        else
            measure_by_libvirt(domain, now + ANSWER_PATIENCE);
        domain->handle = NULL;
    }
    return has_list;
}

static void domain_release(struct monitored_domain *domain)
{
    free(domain->name);
    account_release(&domain->account);
    background_call_free(domain->call);
    domain_survey_abandon(&domain->survey);
}

void vcpu_monitor_read(struct vcpu_monitor *monitor, batch_taker *take, void *context)
{
    size_t kept = 0;

    monitor->last_batch++;
    ARRAY_EACH (domain, &monitor->domains) {
        account_settle(&domain->account);
        account_write_batch(&domain->account, domain->name, &domain->openstack, monitor->last_batch,
                            take, context);
        account_release(&domain->account);
        if (domain->is_running)
            monitor->domains.items[kept++] = *domain;
        else
            domain_release(domain);
    }
    monitor->domains.count = kept;
}

struct vcpu_monitor *vcpu_monitor_new(const char *uri, struct error *error)
{
    AUTO(vcpu_monitor) struct vcpu_monitor *monitor = NEW(struct vcpu_monitor);

    monitor->uri = uri;
    pthread_mutex_init(&monitor->lock, NULL);
    monitor->cgroup_mounts = cgroup_read_mounts();
    return vcpu_monitor_poll(monitor, error) ? TAKE(monitor) : NULL;
}

void vcpu_monitor_free(struct vcpu_monitor *monitor)
{
    if (!monitor)
        return;
    ARRAY_EACH (domain, &monitor->domains)
        domain_release(domain);
    background_call_free(monitor->call);
    ARRAY_RELEASE(&monitor->domains);
    host_threads_release(&monitor->activity);
    virt_connection_auto(&monitor->connection);
    map_release(&monitor->qemus);
    pthread_mutex_destroy(&monitor->lock);
    free(monitor->cgroup_mounts);
    free(monitor);
}
