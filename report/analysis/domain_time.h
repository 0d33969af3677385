/* How a domain's time on its host divides. */
#pragma once

#include "report/analysis/view.h"

enum domain_part {
    PART_GUEST_USER,
    PART_GUEST_KERNEL,
    PART_GUEST_HIDDEN,
    PART_KVM,
    PART_VMM,
    PART_HALT_POLLING,
    PART_WAITING,
    PART_OTHER_THREADS, /* the only one that is no vCPU's */
    DOMAIN_PARTS
};

struct domain_part_name {
    const char *key, *title;
};

extern const struct domain_part_name domain_part_names[DOMAIN_PARTS];

struct domain_time {
    const char *domain;
    uint64_t parts[DOMAIN_PARTS];
};

typedef ARRAY(struct domain_time) domain_time_list;

/* Busiest first. Empty unless the view is of CPU time, and has each thread's own whole stacks. */
domain_time_list domain_times_of(const struct view *view);
