/* What each guest has stored through one writer today, against its share of the size cap. */
#pragma once

#include "common/array.h"
#include "common/intern.h"

/* Starts as all zeros. */
struct daily_quota {
    uint32_t day;
    uint64_t cap, share; /* 0 if there is no cap */
    uint64_t store_size; /* as last measured, and what was added since */
    struct intern guests;
    ARRAY(uint64_t) sizes;
};

/* It warns the first time in a day that it refuses a guest. */
bool daily_quota_admits(struct daily_quota *quota, const char *guest);
void daily_quota_charge(struct daily_quota *quota, const char *guest, uint64_t size);
/* For what was charged, but could not be stored. */
void daily_quota_refund(struct daily_quota *quota, const char *guest, uint64_t size);
void daily_quota_release(struct daily_quota *quota);
