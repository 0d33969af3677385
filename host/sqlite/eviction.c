#include "host/sqlite/eviction.h"

/* Departed guests go first while they hold more than one part in so many. */
#define DEPARTED_DIVISOR 4

/* Guests that count as one. */
struct share {
    struct guest_usage *guests;
    size_t count;
    int64_t size, oldest, newest;
};

typedef ARRAY(struct share) share_list;

static share_list sum_shares(struct guest_usage *guests, size_t count, bool by_owner)
{
    share_list shares = {0};
    struct share *share = NULL;

    for (size_t i = 0; i < count; i++) {
        struct guest_usage *guest = &guests[i];

        if (guest->size <= 0)
            continue;
        if (!share || !by_owner || share->guests->owner != guest->owner) {
            ARRAY_PUSH(&shares, (struct share){.guests = guest, .oldest = INT64_MAX});
            share = &shares.items[shares.count - 1];
        }
        share->count = guest - share->guests + 1;
        share->size += guest->size;
        share->oldest = MIN(share->oldest, guest->oldest);
        share->newest = MAX(share->newest, guest->newest);
    }
    return shares;
}

static struct share choose_share(struct guest_usage *guests, size_t count, bool by_owner)
{
    AUTO(array) share_list shares = sum_shares(guests, count, by_owner);
    struct share largest = {0}, oldest = {.oldest = INT64_MAX};
    int64_t total = 0, departed = 0;

    ARRAY_EACH (share, &shares) {
        total += share->size;
        if (share->size > largest.size)
            largest = *share;
    }
    ARRAY_EACH (share, &shares) {
        if (share->newest >= largest.oldest)
            continue;
        departed += share->size;
        if (share->oldest < oldest.oldest)
            oldest = *share;
    }
    return departed > total / DEPARTED_DIVISOR ? oldest : largest;
}

struct guest_usage *eviction_choose(struct guest_usage *guests, size_t count)
{
    struct share owner = choose_share(guests, count, true);

    return choose_share(owner.guests, owner.count, false).guests;
}
