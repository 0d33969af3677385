/* The guests of a host: libvirt's domains, joined by name with the collector's agents. */
#pragma once

#include "host/guests/config_check.h"
#include "host/store/store.h"

#include <jansson.h>
#include <stdio.h>

struct inventory_entry {
    const char *name, *state;
    bool is_domain;
    struct openstack_instance openstack;
    const Virtprof__Peer *agent;  /* the one that was heard last, or NULL if none is connected */
    const char *sampler;          /* or NULL */
    int64_t last_heard;           /* or 0 */
    bool is_cut_short;            /* as the store has it */
    config_problem_list problems; /* its own, without the host's */
};

/* The entries borrow from the rest. A local one can be declared AUTO(inventory). */
struct inventory {
    ARRAY(struct inventory_entry) entries;
    config_problem_list host_problems;

    virConnectPtr connection;
    struct domain_list domains;
    Virtprof__Reply *status;
    struct store_guests stored;
};

struct inventory_sources {
    const char *uri, *state, *store; /* as they were typed, or NULL */
};

/* libvirt must answer if it was named, and otherwise a collector that was. One of them must. */
bool inventory_gather(struct inventory *inventory, const struct inventory_sources *sources,
                      struct error *error);
void inventory_release(struct inventory *inventory);
#define inventory_auto inventory_release

json_t *inventory_json(const struct inventory *inventory);
void inventory_print_json(const struct inventory *inventory, FILE *out);
void inventory_print_text(const struct inventory *inventory, FILE *out);
