/*
 * One cap for all that a process has read of symbols and unwind tables. Whatever can be read again
 * is an item, and the least recently used is evicted first. For one thread only.
 */
#pragma once

#include "common/base.h"

#include <sys/queue.h>

#define BUDGET_CAP (128 * MIB)

struct budget_kind {
    size_t (*measure)(const void *owner);
    void (*evict)(void *owner);
    bool is_quick_to_read; /* so it is not worth keeping through a batch that had no use for it */
};

/* Its owner sets the first two, and the rest starts as zeros. */
struct budget_item {
    const struct budget_kind *kind;
    void *owner;

    TAILQ_ENTRY(budget_item) link;
    size_t size;
    uint64_t batch;     /* in which it was last used */
    unsigned evictions; /* in that batch */
    bool is_listed, is_measured;
};

/* Call whenever the item may grow. It evicts nothing. */
void budget_use(struct budget_item *item);
void budget_remove(struct budget_item *item);
/* Whether it has been evicted so often in this batch that a costly part is better left unread. */
bool budget_is_thrashing(const struct budget_item *item, const char *name);

/* For memory that cannot be read again, which may take half of the cap. False if it is refused. */
bool budget_reserve(size_t size);
void budget_unreserve(size_t size);

/* These two evict, so nothing may point into an item when they are called. */
void budget_enforce(void);
void budget_end_batch(void);
size_t budget_total(void);
