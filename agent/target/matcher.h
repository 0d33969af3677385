/* One way of naming processes that can also fit those that start later, such as --unit nginx. */
#pragma once

#include "common/cgroup.h"

enum matcher_kind {
    MATCH_NAME,
    MATCH_UNIT,
    MATCH_CGROUP,
    MATCH_CONTAINER,
    MATCH_POD,
    MATCH_USER,
    MATCH_DOMAIN,
    MATCHER_KINDS
};

struct matcher {
    enum matcher_kind kind;
    const char *text; /* as typed */
    struct cgroup cgroup;
};

/* It borrows `text`. */
struct matcher matcher_of(enum matcher_kind kind, const char *text);
void matcher_release(struct matcher *matcher);

/* The name of its option, without the dashes. */
const char *matcher_option(enum matcher_kind kind);
/* How to find out what there is to match. */
const char *matcher_remedy(enum matcher_kind kind);

bool matcher_fits_name(const struct matcher *matcher, const char *name);
/* `comm` is the kernel's name for the process. */
bool matcher_fits(const struct matcher *matcher, pid_t pid, const char *comm);
