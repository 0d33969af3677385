#include "host/guests/host_facts.h"

#include "common/file.h"
#include "common/text.h"
#include "probe/platform/platform.h"

#include <string.h>

static const char *const state_names[] = {
    [VIR_DOMAIN_NOSTATE] = "unknown",        [VIR_DOMAIN_RUNNING] = "running",
    [VIR_DOMAIN_BLOCKED] = "idle",           [VIR_DOMAIN_PAUSED] = "paused",
    [VIR_DOMAIN_SHUTDOWN] = "shutting down", [VIR_DOMAIN_SHUTOFF] = "shut off",
    [VIR_DOMAIN_CRASHED] = "crashed",        [VIR_DOMAIN_PMSUSPENDED] = "suspended",
};

void host_facts_gather(struct host_facts *host)
{
    AUTO_FREE char *enable_pmu = file_read_text(KIB, "/sys/module/kvm/parameters/enable_pmu");
    AUTO(facts) struct facts facts = {0};
    struct platform platform;

    facts_gather(&facts);
    platform_identify(&facts, &platform);
    *host = (struct host_facts){
        .has_no_pmu = true,
        .is_guest = platform_is_guest(&platform),
        .is_hybrid = facts_has_source(&facts, "cpu_atom"),
        .has_kvm_pmu_off = enable_pmu && *enable_pmu == 'N',
    };
    for (size_t i = 0; i < facts.source_count; i++)
        if (event_source_is_core(&facts.sources[i]))
            host->has_no_pmu = false;
}

/* The host's processor is the first that its capabilities describe. */
bool host_is_amd(virConnectPtr connection)
{
    AUTO_FREE char *capabilities = virConnectGetCapabilities(connection);
    const char *vendor = strstr(capabilities ?: "", "<vendor>") ?: "";

    return text_starts_with(vendor, "<vendor>AMD<") || text_starts_with(vendor, "<vendor>Hygon<");
}

bool domain_facts_gather(virDomainPtr domain, struct domain_facts *facts, struct error *error)
{
    int state;

    *facts = (struct domain_facts){.name = virDomainGetName(domain)};
    if (virDomainGetState(domain, &state, NULL, 0) < 0)
        return virt_fail(error, "cannot read the state of %s", facts->name);
    facts->is_active = virDomainIsActive(domain) == 1;
    facts->is_persistent = virDomainIsPersistent(domain) == 1;
    facts->is_saved = !facts->is_active && virDomainHasManagedSaveImage(domain, 0) == 1;
    facts->state = state_names[(size_t)state < LENGTH(state_names) ? state : VIR_DOMAIN_NOSTATE];
    if (facts->is_saved)
        facts->state = "saved";

    if (!domain_xml_read(domain, 0, &facts->now, error))
        return false;
    facts->next = facts->now;
    return !facts->is_active || !facts->is_persistent ||
           domain_xml_read(domain, VIR_DOMAIN_XML_INACTIVE, &facts->next, error);
}
