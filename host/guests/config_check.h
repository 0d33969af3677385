/* What keeps a domain from streaming, or from having a vPMU. Pure functions of the facts. */
#pragma once

#include "common/array.h"
#include "host/guests/host_facts.h"
#include "proto/control.pb-c.h"

struct lack {
    const char *key; /* for programs */
    const char *problem;
    const char *remedy; /* a command in it has %s, for the domain's name */
    const char *xml;    /* or NULL */
    bool is_of_cpu;     /* so the change can break migration */
};

typedef ARRAY(const struct lack *) lack_list;

/* What the collector hears from a domain. */
enum hearing {
    HEARING_NO_COLLECTOR,
    HEARING_NOTHING,
    HEARING_AGENT,
};

/* These append. No lack hides another, so one round of changes is enough. */
void lacks_of_host(const struct host_facts *host, lack_list *lacks);
void lacks_of_domain(const struct domain_facts *domain, enum hearing hearing, lack_list *lacks);

/* `agent` is NULL if none is connected. */
void lacks_of_delivery(const Virtprof__Peer *agent, bool is_cut_short, lack_list *lacks);

/* For these domains; NAME stands in for a name that a shell would not take as it is. */
char *lack_remedy(const struct lack *lack, const char *const *names, size_t count);
