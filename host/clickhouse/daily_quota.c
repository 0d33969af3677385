#include "host/clickhouse/daily_quota.h"

#include "common/clock.h"
#include "common/log.h"

#define REFUSED UINT64_MAX /* in the place of a size */

/* What the guest has stored today. */
static uint64_t *used_by(struct daily_quota *quota, const char *guest)
{
    uint32_t today = clock_wall() / DAY;

    if (quota->day != today) {
        intern_release(&quota->guests);
        quota->sizes.count = 0;
        quota->day = today;
    }

    uint32_t number = intern_add_text(&quota->guests, guest);

    if (number == quota->sizes.count)
        ARRAY_PUSH(&quota->sizes, 0);
    return &quota->sizes.items[number];
}

/* A store that is half empty has room for any guest. */
bool daily_quota_admits(struct daily_quota *quota, const char *guest)
{
    uint64_t *used = used_by(quota, guest);

    if (!quota->cap || *used <= quota->share || quota->store_size <= quota->cap / 2)
        return true;
    if (*used != REFUSED)
        log_warning("%s has stored its share of --max-size for today, so its batches are left "
                    "out until midnight UTC; raise --max-size, or have it sample less",
                    guest);
    *used = REFUSED;
    return false;
}

void daily_quota_charge(struct daily_quota *quota, const char *guest, uint64_t size)
{
    uint64_t *used = used_by(quota, guest);

    if (*used != REFUSED)
        *used += size;
    quota->store_size += size;
}

void daily_quota_refund(struct daily_quota *quota, const char *guest, uint64_t size)
{
    uint64_t *used = used_by(quota, guest);

    if (*used != REFUSED)
        *used -= MIN(size, *used); /* a day may have begun since */
    quota->store_size -= size;
}

void daily_quota_release(struct daily_quota *quota)
{
    intern_release(&quota->guests);
    ARRAY_RELEASE(&quota->sizes);
}
