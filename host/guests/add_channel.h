/* Adds the channel to a domain. Nothing else of a domain is ever changed. */
#pragma once

#include "host/guests/host_facts.h"

struct preparation {
    bool adds_to_definition;
    bool plugs_in; /* to the running domain */
};

/* Fails for a domain that has a channel of that name which virtprof cannot use. */
bool preparation_plan(const struct domain_facts *domain, struct preparation *plan,
                      struct error *error);

enum preparation_outcome {
    PREPARATION_FAILED,
    PREPARATION_DONE,
    PREPARATION_NEEDS_RESTART, /* the error says why the channel could not be plugged in */
};

enum preparation_outcome preparation_apply(virDomainPtr domain, const struct domain_facts *facts,
                                           const struct preparation *plan, struct error *error);
