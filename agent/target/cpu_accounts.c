#include "agent/target/cpu_accounts.h"

#include "common/clock.h"
#include "common/map.h"
#include "common/process/channel.h"
#include "common/text.h"
#include "proto/segment.h"

#include <math.h>
#include <stdio.h>

#define ROUNDING (40 * MILLISECOND) /* /proc gives a process's children in steps of 10 ms */
#define ALWAYS_LISTED 16            /* beyond so many, a process needs two periods to be listed */
#define ANCESTOR_LIMIT 64

struct cpu_time {
    int64_t all, system;
};

/* What has not been sent yet. */
struct balance {
    struct cpu_time counted;
    int64_t sampled;
};

struct cpu_account {
    struct cpu_accounts *accounts;
    pid_t pid, parent;
    uint64_t start;
    char name[PROCESS_NAME_SIZE];
    bool is_open, has_baseline, has_target_parent, was_unattached;
    bool is_gone, is_waited_for; /* by a target */
    uint32_t ended_threads;

    /* As of the last reading. */
    int64_t read_at;
    struct cpu_time own, children;
    struct balance balance;
    int64_t sampled_since;
};

struct cpu_accounts {
    bool has_all;
    ARRAY(struct cpu_account *) list;
    struct map live; /* those that are not gone, by PID */
    int64_t read_at;

    struct balance ended;
    bool is_ended_overdue;
    struct cpu_account reaper; /* a copy of the one whose children's time grew most */
    int64_t reaper_gain;

    Virtprof__CpuTimes message;
    ARRAY(Virtprof__ProcessTime *) times;
};

struct cpu_accounts *cpu_accounts_new(bool has_all)
{
    struct cpu_accounts *accounts = NEW(struct cpu_accounts);

    accounts->has_all = has_all;
    virtprof__cpu_times__init(&accounts->message);
    return accounts;
}

static struct cpu_account *add(struct cpu_accounts *accounts, const struct cpu_account *values)
{
    struct cpu_account *account = duplicate(values, sizeof(*values));

    account->accounts = accounts;
    ARRAY_PUSH(&accounts->list, account);
    map_put(&accounts->live, account->pid, account);
    return account;
}

/* Its parent may have gone too, and have been waited for in turn. */
static bool has_live_ancestor(const struct cpu_accounts *accounts, pid_t parent)
{
    for (int step = 0; step < ANCESTOR_LIMIT; step++) {
        const struct cpu_account *above = map_get(&accounts->live, parent);

        if (!above || !above->is_gone)
            return above;
        parent = above->parent;
    }
    return false;
}

/* Its whole life will show in its parent's total, so what has been counted of it is owed. */
static void retire(struct cpu_account *account)
{
    struct cpu_accounts *accounts = account->accounts;

    account->is_gone = true;
    account->is_waited_for = accounts->has_all || has_live_ancestor(accounts, account->parent);
    if (!account->is_waited_for)
        return;
    accounts->ended.counted.all -= account->own.all + account->children.all;
    accounts->ended.counted.system -= account->own.system + account->children.system;
    accounts->ended.sampled += account->sampled_since;
}

struct cpu_account *cpu_account_open(struct cpu_accounts *accounts, pid_t pid, pid_t parent,
                                     enum account_opening opening)
{
    struct cpu_account *known = map_get(&accounts->live, pid);

    if (known && opening != ACCOUNT_AT_BIRTH) {
        known->is_open = true;
        return known;
    }
    if (known)
        retire(known);
    return add(accounts, &(struct cpu_account){.pid = pid,
                                               .parent = parent,
                                               .is_open = true,
                                               .has_baseline = opening != ACCOUNT_FROM_NOW,
                                               .was_unattached = opening == ACCOUNT_LATE});
}

void cpu_account_close(struct cpu_account *account)
{
    account->is_open = false;
}

void cpu_account_name(struct cpu_account *account, const char *name, uint64_t start)
{
    snprintf(account->name, sizeof(account->name), "%s", name);
    account->start = start;
}

void cpu_account_add_sample(struct cpu_account *account, int64_t time, uint64_t weight)
{
    if (time <= account->read_at)
        account->balance.sampled += (int64_t)weight;
    else if (!account->is_gone)
        account->sampled_since += (int64_t)weight;
    else if (account->is_waited_for)
        account->accounts->ended.sampled += (int64_t)weight;
}

void cpu_account_end_thread(struct cpu_account *account)
{
    account->ended_threads++;
}

static int64_t part_of(int64_t time, double part)
{
    return (int64_t)((double)time * part);
}

static void count_children(struct cpu_account *account, struct cpu_time now, double part)
{
    struct cpu_accounts *accounts = account->accounts;
    int64_t gain = part_of(now.all - account->children.all, part);

    accounts->ended.counted.all += gain;
    accounts->ended.counted.system += part_of(now.system - account->children.system, part);
    if (gain > accounts->reaper_gain) {
        accounts->reaper = *account;
        accounts->reaper_gain = gain;
    }
}

/* Only the clock is exact. The status has the system's part of it, rounded down. */
static void count(struct cpu_account *account, int64_t clock, const struct task_status *status,
                  double part)
{
    struct cpu_time children = {status->children_time, status->children_system_time};
    int64_t all = clock - account->own.all;
    int64_t system = MIN(MAX(status->system_time - account->own.system, 0), all);

    if (account->has_baseline) {
        account->balance.counted.all += part_of(all, part);
        account->balance.counted.system += part_of(system, part);
        count_children(account, children, part);
    } else {
        account->sampled_since = 0;
    }
    account->has_baseline = true;
    account->own = (struct cpu_time){clock, account->own.system + system};
    account->children = children;
    account->parent = status->parent;
    account->has_target_parent = map_get(&account->accounts->live, status->parent);
}

/* False if the process has gone, also if another has its PID. */
static bool read_one(struct cpu_account *account, int64_t time, double part)
{
    int64_t clock = task_cpu_time(account->pid, false);
    bool is_orphan =
        account->has_target_parent && !map_get(&account->accounts->live, account->parent);
    struct task_status status;

    if (!clock || clock < account->own.all)
        return false;
    if (clock > account->own.all || is_orphan) {
        if (!task_read_status(account->pid, WHOLE_PROCESS, &status) ||
            status.start > account->start + 1)
            return false;
        count(account, clock, &status, part);
    }
    account->balance.sampled += account->sampled_since;
    account->sampled_since = 0;
    account->read_at = time;
    return true;
}

static bool is_waiting_to_run(const struct cpu_account *account)
{
    struct task_status status;

    return !account->own.all && task_read_status(account->pid, account->pid, &status) &&
           status.start <= account->start + 1;
}

void cpu_accounts_read(struct cpu_accounts *accounts, int64_t time)
{
    int64_t ended_before = accounts->ended.counted.all, now = clock_monotonic();
    double part = accounts->read_at && now > time
                      ? (double)MAX(time - accounts->read_at, 0) / (double)(now - accounts->read_at)
                      : 1;
    AUTO(array) ARRAY(struct cpu_account *) gone = {0};

    MAP_EACH (entry, &accounts->live) {
        struct cpu_account *account = entry->value;

        account->is_gone = !read_one(account, time, part) && !is_waiting_to_run(account);
    }
    /* One that was waited for just after its own reading may be in its parent's already. */
    MAP_EACH (entry, &accounts->live) {
        struct cpu_account *account = entry->value;

        account->is_gone |= accounts->ended.counted.all > ended_before && account->own.all &&
                            !task_cpu_time(account->pid, false);
        if (account->is_gone)
            ARRAY_PUSH(&gone, account);
    }
    ARRAY_EACH (account, &gone)
        retire(*account);
    ARRAY_EACH (account, &gone)
        map_remove(&accounts->live, (*account)->pid);
    accounts->read_at = time;
}

size_t cpu_accounts_count(const struct cpu_accounts *accounts)
{
    return accounts->live.count;
}

void cpu_accounts_note_gap(struct cpu_accounts *accounts)
{
    ARRAY_EACH (account, &accounts->list)
        (*account)->was_unattached = true;
}

static Virtprof__ProcessTime *list(struct cpu_accounts *accounts, const struct cpu_account *whose,
                                   struct balance balance)
{
    Virtprof__ProcessTime *time = NEW(Virtprof__ProcessTime);
    int64_t all = MAX(balance.counted.all, 0), system = MIN(MAX(balance.counted.system, 0), all);

    virtprof__process_time__init(time);
    time->pid = whose->pid;
    time->process_start = whose->start;
    time->name = (ProtobufCBinaryData){strlen(whose->name), (uint8_t *)text_copy(whose->name)};
    time->user_us = (all - system) / MICROSECOND;
    time->system_us = system / MICROSECOND;
    time->sampled_us = balance.sampled / MICROSECOND;
    ARRAY_PUSH(&accounts->times, time);
    return time;
}

static bool is_empty(struct balance balance)
{
    return balance.counted.all <= 0 && !balance.sampled;
}

static void settle_processes(struct cpu_accounts *accounts, uint64_t period)
{
    struct balance rest = {0};
    size_t active = 0;

    ARRAY_EACH (account, &accounts->list)
        active += !is_empty((*account)->balance);
    ARRAY_EACH (item, &accounts->list) {
        struct cpu_account *account = *item;
        struct balance balance = account->balance;
        bool is_large = active <= ALWAYS_LISTED || balance.counted.all >= 2 * (int64_t)period;

        if (!is_empty(balance) && is_large && accounts->times.count < PROCESS_TIME_LIMIT - 2) {
            Virtprof__ProcessTime *time = list(accounts, account, balance);

            time->ended_threads = account->ended_threads;
            time->was_unattached = account->was_unattached;
        } else {
            rest.counted.all += balance.counted.all;
            rest.counted.system += balance.counted.system;
            rest.sampled += balance.sampled;
        }
        account->balance = (struct balance){0};
        account->ended_threads = 0;
        account->was_unattached &= !account->read_at;
    }
    if (!is_empty(rest))
        list(accounts, &(struct cpu_account){0}, rest);
}

/*
 * Far less than was sampled means that a parent is about to wait, or never will, as when it ignores
 * SIGCHLD. So that gets one more batch, and is then left unchecked.
 */
static void settle_ended(struct cpu_accounts *accounts, uint64_t period)
{
    struct balance *ended = &accounts->ended;
    double noise = 4 * sqrt((double)ended->sampled * (double)period) + (double)ROUNDING;
    bool is_short = (double)ended->counted.all < (double)ended->sampled * 0.8 - noise;

    accounts->is_ended_overdue = is_short && !accounts->is_ended_overdue;
    if (accounts->is_ended_overdue)
        return;
    if (!is_short && !is_empty(*ended))
        list(accounts, &accounts->reaper, *ended)->of_children = true;
    *ended = (struct balance){.counted.all = is_short ? 0 : MIN(ended->counted.all, 0)};
    accounts->reaper_gain = 0;
}

static void drop_closed(struct cpu_accounts *accounts)
{
    size_t kept = 0;

    ARRAY_EACH (account, &accounts->list) {
        if ((*account)->is_open || !(*account)->is_gone)
            accounts->list.items[kept++] = *account;
        else
            free(*account);
    }
    accounts->list.count = kept;
}

Virtprof__CpuTimes *cpu_accounts_settle(struct cpu_accounts *accounts, uint64_t period)
{
    ARRAY_EACH (time, &accounts->times) {
        free((*time)->name.data);
        free(*time);
    }
    accounts->times.count = 0;
    settle_processes(accounts, period);
    settle_ended(accounts, period);
    drop_closed(accounts);
    SET_REPEATED(&accounts->message, processes, &accounts->times);
    return &accounts->message;
}

void cpu_accounts_write(const struct cpu_accounts *accounts, struct buffer *out)
{
    buffer_append_uleb(out, accounts ? accounts->live.count : 0);
    if (accounts)
        MAP_EACH (entry, &accounts->live)
            buffer_append(out, entry->value, sizeof(struct cpu_account));
}

void cpu_accounts_take_over(struct cpu_accounts *accounts, struct cursor *handover)
{
    struct cpu_account account;

    for (uint64_t left = cursor_uleb(handover); left && MESSAGE_READ(handover, &account); left--) {
        account.name[sizeof(account.name) - 1] = '\0';
        account.is_open = account.is_gone = false;
        account.was_unattached = true;
        if (!map_get(&accounts->live, account.pid))
            add(accounts, &account);
    }
}
