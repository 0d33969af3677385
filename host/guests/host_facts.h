/* What is known of a host and its domains. This gathers; config_check.h decides. */
#pragma once

#include "host/virt/domain_xml.h"

/* All zeros is a host that withholds nothing, or of which nothing is known. */
struct host_facts {
    bool has_no_pmu;
    bool is_guest;
    bool is_hybrid;       /* Intel, with two kinds of core */
    bool has_kvm_pmu_off; /* kvm.enable_pmu */
};

struct domain_facts {
    const char *name; /* lasts as long as the domain's handle */
    const char *state;
    bool is_active;
    bool is_saved; /* its next start resumes it, with the hardware that it had */
    bool is_persistent;
    bool is_on_amd;
    struct domain_hardware now;
    struct domain_hardware next; /* as defined for its next start; `now` if it has no definition */
};

/* Of this machine. */
void host_facts_gather(struct host_facts *host);
/* Of libvirt's machine. */
bool host_is_amd(virConnectPtr connection);
bool domain_facts_gather(virDomainPtr domain, struct domain_facts *facts, struct error *error);
