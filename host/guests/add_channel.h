/* Adds the channel to a domain. Nothing else of a domain is ever changed. */
#pragma once

#include "host/guests/host_facts.h"

struct channel_change {
    bool adds_to_definition;
    bool plugs_in; /* to the running domain */
};

/* Fails for a domain that has a channel of that name which virtprof cannot use. */
bool channel_change_plan(const struct domain_facts *domain, struct channel_change *plan,
                         struct error *error);

enum channel_change_outcome {
    CHANNEL_CHANGE_FAILED,
    CHANNEL_CHANGE_DONE,
    CHANNEL_CHANGE_NEEDS_RESTART, /* the error says why the channel could not be plugged in */
};

enum channel_change_outcome channel_change_apply(virDomainPtr domain,
                                                 const struct domain_facts *facts,
                                                 const struct channel_change *plan,
                                                 struct error *error);
