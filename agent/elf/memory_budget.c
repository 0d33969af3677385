#include "agent/elf/memory_budget.h"

#include "common/log.h"

#define IDLE_CAP (12 * MIB) /* above this, what the last batch did not use is evicted */
#define MAX_EVICTIONS 3

/* The least recently used comes first, so those that have to be measured are at the end. */
static TAILQ_HEAD(item_list, budget_item) items = TAILQ_HEAD_INITIALIZER(items);
static size_t total, reserved, refusals;
static uint64_t batch;
static bool has_changed;

void budget_use(struct budget_item *item)
{
    if (item->is_listed)
        TAILQ_REMOVE(&items, item, link);
    TAILQ_INSERT_TAIL(&items, item, link);
    if (item->batch != batch)
        item->evictions = 0;
    item->batch = batch;
    item->is_listed = has_changed = true;
    item->is_measured = false;
}

void budget_remove(struct budget_item *item)
{
    if (item->is_listed)
        TAILQ_REMOVE(&items, item, link);
    total -= item->size;
    item->size = 0;
    item->is_listed = false;
}

static bool refuse_if(bool is_over, const char *name)
{
    if (is_over && refusals++ == 0)
        log_warning("the symbols in use need more than %zu MiB: some functions of %s get no names",
                    BUDGET_CAP / MIB, name);
    return is_over;
}

bool budget_is_thrashing(const struct budget_item *item, const char *name)
{
    return refuse_if(item->evictions >= MAX_EVICTIONS, name);
}

bool budget_reserve(size_t size)
{
    if (refuse_if(reserved + size > BUDGET_CAP / 2, "deleted files"))
        return false;
    reserved += size;
    return has_changed = true;
}

void budget_unreserve(size_t size)
{
    reserved -= size;
}

size_t budget_total(void)
{
    for (struct budget_item *item = TAILQ_LAST(&items, item_list); item && !item->is_measured;
         item = TAILQ_PREV(item, item_list, link)) {
        total -= item->size;
        item->size = item->kind->measure(item->owner);
        total += item->size;
        item->is_measured = true;
    }
    return total + reserved;
}

static void evict(struct budget_item *item)
{
    item->kind->evict(item->owner);
    item->evictions++;
    budget_remove(item);
}

void budget_enforce(void)
{
    if (!has_changed)
        return;
    while (budget_total() > BUDGET_CAP)
        evict(TAILQ_FIRST(&items));
    has_changed = false;
}

void budget_end_batch(void)
{
    for (struct budget_item *item = TAILQ_FIRST(&items), *next;
         item && item->batch != batch && budget_total() > IDLE_CAP; item = next) {
        next = TAILQ_NEXT(item, link);
        if (item->kind->is_quick_to_read)
            evict(item);
    }
    batch++;
}
