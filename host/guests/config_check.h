/* What keeps a domain from streaming, or from having a vPMU. Pure functions of the facts. */
#pragma once

#include "common/array.h"
#include "host/guests/host_facts.h"
#include "proto/control.pb-c.h"

struct config_problem {
    const char *key; /* for programs */
    const char *problem;
    const char *remedy; /* a command in it has %s, for the domain's name */
    const char *xml;    /* or NULL */
    bool is_of_cpu;     /* so the change can break migration */
};

typedef ARRAY(const struct config_problem *) config_problem_list;

/* What the collector hears from a domain. */
enum agent_status {
    AGENT_STATUS_NO_COLLECTOR,
    AGENT_STATUS_ABSENT,
    AGENT_STATUS_CONNECTED,
    AGENT_STATUS_ELSEWHERE, /* connected, but not through its channel */
};

/* These append. No problem hides another, so one round of changes is enough. */
void config_check_host(const struct host_facts *host, config_problem_list *problems);
void config_check_domain(const struct domain_facts *domain, enum agent_status agent_status,
                         config_problem_list *problems);

/* `peer` is NULL if none is connected. */
void config_check_delivery(const Virtprof__Peer *peer, bool is_cut_short,
                           config_problem_list *problems);

/* For these domains; NAME stands in for a name that a shell would not take as it is. */
char *config_problem_remedy(const struct config_problem *problem, const char *const *names,
                            size_t count);
