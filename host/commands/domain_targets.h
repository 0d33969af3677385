/* Finds the domains of --domain through libvirt. */
#pragma once

#include "agent/target/selection.h"
#include "host/virt/connection.h"

/* Starts as all zeros. It has the texts that the matchers borrow. */
struct domain_targets {
    ARRAY(char *) uuids;
};

/* Replaces each of the selection's domains with the UUIDs of the running ones that it names. */
bool domain_targets_resolve(struct domain_targets *found, const char *uri,
                            struct selection *selection, struct error *error);
void domain_targets_auto(struct domain_targets *found);
