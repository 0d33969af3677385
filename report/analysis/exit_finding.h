/* The common storms of VM exits, each with its remedy. */
#pragma once

#include "report/analysis/aggregate.h"

struct exit_storm {
    const char *key;
    const char *pattern; /* for "REASON OPERAND" */
    const char *cause, *remedy;
};

struct exit_finding {
    const struct exit_storm *storm;
    const char *domain;
    struct amount amount;
    double rate, share; /* exits a second; and of the domain's exit time */

    /* The function with most of that time. The service is NULL if it is not known. */
    const char *function, *service;
    uint64_t function_time;
};

typedef ARRAY(struct exit_finding) exit_finding_list;

/* The largest first. Empty unless the view is of exits. */
exit_finding_list exit_findings_of(const struct view *view);
/* The caller frees it. */
char *exit_finding_text(const struct exit_finding *finding);
