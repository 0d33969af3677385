#include "host/clickhouse/pools.h"

#include "common/pair_table.h"

#define NO_STACKS UINT32_MAX

/* Without padding. What does not set pools apart is 0. */
struct pool_key {
    uint64_t sampling, kind, step, run;
    uint64_t guest, process, thread; /* each plus one */
    const char *labels, *attributes;
};

/* What a thread has yet to be dealt. */
struct claim {
    uint32_t thread;
    struct profile_total total;
};

struct pool {
    struct profile_sample like;
    ARRAY(struct claim) claims;
    uint32_t last_held;
};

struct held_stacks {
    struct packed_stacks stacks;
    uint32_t thread, earlier; /* in its pool */
};

struct pools {
    struct profile *profile;
    bool judges_stacks; /* so that a thread's total is known only once they are read */
    struct intern keys;
    ARRAY(struct pool) list;
    struct pair_table claim_places; /* by pool and thread, each plus one */
    ARRAY(struct held_stacks) held;
    ARRAY(uint32_t) waiting; /* the pools that have any */
    struct stack_totals totals;
    stack_sum_list sums;
};

struct pools *pools_new(struct profile *profile)
{
    struct pools *pools = NEW(struct pools);

    pools->profile = profile;
    pools->judges_stacks = filter_judges_stacks(profile->filter);
    return pools;
}

void pools_free(struct pools *pools)
{
    intern_release(&pools->keys);
    ARRAY_EACH (pool, &pools->list)
        ARRAY_RELEASE(&pool->claims);
    ARRAY_RELEASE(&pools->list);
    pair_table_release(&pools->claim_places);
    ARRAY_RELEASE(&pools->held);
    ARRAY_RELEASE(&pools->waiting);
    stack_totals_release(&pools->totals);
    ARRAY_RELEASE(&pools->sums);
    free(pools);
}

/* A finished profile may leave out a guest's samples for its host's, or the host's for the guest's.
 */
static struct pool_key key_of(const struct profile *profile, const struct profile_sample *like)
{
    const struct profile_thread *thread = &profile->threads.items[like->thread];
    struct pool_key key = {like->sampling, like->kind,
                           profile->time_step ? like->time / profile->time_step : 0,
                           .run = thread->run};

    if (profile->pools_stacks && !profile->filter->domains.count) {
        if (like->kind == SAMPLE_STOLEN || profile->samplings.items[like->sampling].is_of_host)
            key.guest = profile->processes.items[thread->process].guest + 1;
    } else if (profile->pools_stacks || profile->pools_threads) {
        key.process = thread->process + 1;
        key.labels = thread->labels;
        key.attributes = thread->attributes;
    } else {
        key.thread = like->thread + 1;
    }
    return key;
}

static void add_claim(struct pools *pools, uint32_t number, uint32_t thread,
                      struct profile_total total)
{
    struct pool *pool = &pools->list.items[number];
    uint32_t place =
        pair_table_add(&pools->claim_places, number, thread, pool->claims.count + 1) - 1;

    if (place == pool->claims.count)
        ARRAY_PUSH(&pool->claims, (struct claim){.thread = thread});
    pool->claims.items[place].total.count += total.count;
    pool->claims.items[place].total.weight += total.weight;
}

static void hold(struct pools *pools, uint32_t number, uint32_t thread, struct packed_stacks stacks)
{
    struct pool *pool = &pools->list.items[number];

    if (!stacks.bytes.size)
        return;
    if (pool->last_held == NO_STACKS)
        ARRAY_PUSH(&pools->waiting, number);
    ARRAY_PUSH(&pools->held, (struct held_stacks){stacks, thread, pool->last_held});
    pool->last_held = pools->held.count - 1;
}

void pools_add(struct pools *pools, struct profile_sample total, struct packed_stacks stacks)
{
    struct profile *profile = pools->profile;

    /* One that is turned away is offered all the same, so that an empty report can say why. */
    if (profile->threads.items[total.thread].rejection ||
        profile->samplings.items[total.sampling].rejection ||
        (profile->skips_stacks && !pools->judges_stacks)) {
        if (total.count || total.weight)
            profile_add_sample(profile, total);
        return;
    }

    struct pool_key key = key_of(profile, &total);
    uint32_t number = intern_add(&pools->keys, &key, sizeof(key), NULL);

    if (number == pools->list.count)
        ARRAY_PUSH(&pools->list, (struct pool){total, .last_held = NO_STACKS});
    add_claim(pools, number, total.thread,
              pools->judges_stacks ? (struct profile_total){0}
                                   : (struct profile_total){total.weight, total.count});
    hold(pools, number, total.thread, stacks);
}

void pools_add_pooled(struct pools *pools, uint32_t sampling, struct packed_stacks stacks)
{
    struct pool_key key = {.sampling = sampling, .kind = SAMPLE_USED};
    uint32_t number = intern_find(&pools->keys, &key, sizeof(key));

    if (number != INTERN_NONE) /* or else the filter wants another event */
        hold(pools, number, pools->list.items[number].like.thread, stacks);
}

static bool sum_held(struct pools *pools, uint32_t number, const struct held_stacks *held)
{
    struct profile *profile = pools->profile;
    struct profile_total wanted = {0};

    if (!stack_sums_unpack(held->stacks.bytes, held->stacks.period, &pools->sums))
        return false;
    dictionary_load_stacks(held->stacks.dictionary, profile, &pools->sums);
    ARRAY_EACH (sum, &pools->sums) {
        stack_totals_add(&pools->totals, *sum);
        if (pools->judges_stacks && !profile->stacks.items[sum->stack].rejection) {
            wanted.count += sum->total.count;
            wanted.weight += sum->total.weight;
        }
    }
    add_claim(pools, number, held->thread, wanted);
    return true;
}

/* The claims that are being filled. Counts and weights can run out at different ones. */
struct dealer {
    struct claim *for_count, *for_weight, *last;
};

/* The last claim takes whatever is left. */
static uint64_t take(uint64_t *left, uint64_t *claimed, bool is_last)
{
    uint64_t taken = is_last ? *left : MIN(*left, *claimed);

    *left -= taken;
    *claimed -= MIN(taken, *claimed);
    return taken;
}

static void deal(struct profile *profile, struct dealer *dealer, struct profile_sample like,
                 struct profile_total left)
{
    while (left.count || left.weight) {
        while (dealer->for_count < dealer->last && !dealer->for_count->total.count)
            dealer->for_count++;
        while (dealer->for_weight < dealer->last && !dealer->for_weight->total.weight)
            dealer->for_weight++;

        struct claim *claim = left.count ? dealer->for_count : dealer->for_weight;

        like.thread = claim->thread;
        like.count = take(&left.count, &claim->total.count, claim == dealer->last);
        like.weight = claim == dealer->for_weight
                          ? take(&left.weight, &claim->total.weight, claim == dealer->last)
                          : 0;
        profile_add_sum(profile, like);
    }
}

static bool flush_pool(struct pools *pools, uint32_t number)
{
    struct pool *pool = &pools->list.items[number];
    struct profile *profile = pools->profile;

    for (; pool->last_held != NO_STACKS;
         pool->last_held = pools->held.items[pool->last_held].earlier)
        if (!sum_held(pools, number, &pools->held.items[pool->last_held]))
            return false;
    stack_totals_drain(&pools->totals, &pools->sums);

    struct claim *claims = pool->claims.items;
    struct dealer dealer = {claims, claims, claims + pool->claims.count - 1};
    struct profile_sample sample = pool->like;

    ARRAY_EACH (sum, &pools->sums) {
        sample.stack = sum->stack;
        sample.count = sum->total.count;
        sample.weight = sum->total.weight;
        if (profile->stacks.items[sum->stack].rejection)
            profile_add_sum(profile, sample); /* which only counts it */
        else
            deal(profile, &dealer, sample, sum->total);
    }
    return true;
}

bool pools_flush(struct pools *pools)
{
    ARRAY_EACH (number, &pools->waiting)
        if (!flush_pool(pools, *number))
            return false;
    pools->waiting.count = pools->held.count = 0;
    return true;
}
