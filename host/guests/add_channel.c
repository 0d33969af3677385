#include "host/guests/add_channel.h"

#include "common/text.h"

#include <libvirt/virterror.h>
#include <string.h>

bool channel_change_plan(const struct domain_facts *domain, struct channel_change *plan,
                         struct error *error)
{
    if (domain->next.channel == CHANNEL_FOREIGN) {
        error_set(error, "%s has a channel " SERIAL_PORT_NAME " that libvirt cannot open",
                  domain->name);
        return error_remedy(error, "remove it with 'virsh edit', and try again");
    }
    *plan = (struct channel_change){
        .adds_to_definition = domain->is_persistent && domain->next.channel == CHANNEL_ABSENT,
        .plugs_in = domain->is_active && domain->now.channel != CHANNEL_USABLE,
    };
    return true;
}

/* For drivers that cannot attach devices. libvirt wrote this XML, and always closes <devices>. */
static bool define_again(virDomainPtr domain)
{
    AUTO_FREE char *xml =
        virDomainGetXMLDesc(domain, VIR_DOMAIN_XML_INACTIVE | VIR_DOMAIN_XML_SECURE);
    const char *end = xml ? strstr(xml, "\n  </devices>") : NULL;

    if (!end)
        return false;

    AUTO_FREE char *changed = text_format("%.*s%s%s", (int)(end - xml), xml, CHANNEL_XML, end);
    virDomainPtr defined = virDomainDefineXML(virDomainGetConnect(domain), changed);

    return defined && virDomainFree(defined) == 0;
}

static bool add_to_definition(virDomainPtr domain)
{
    return virDomainAttachDeviceFlags(domain, CHANNEL_XML, VIR_DOMAIN_AFFECT_CONFIG) == 0 ||
           (virGetLastErrorCode() == VIR_ERR_NO_SUPPORT && define_again(domain));
}

enum channel_change_outcome channel_change_apply(virDomainPtr domain,
                                                 const struct domain_facts *facts,
                                                 const struct channel_change *plan,
                                                 struct error *error)
{
    if (plan->adds_to_definition && !add_to_definition(domain)) {
        virt_fail(error, "cannot add the channel to %s", facts->name);
        return CHANNEL_CHANGE_FAILED;
    }
    if (plan->adds_to_definition && facts->is_saved) {
        error_set(error, "%s will resume with the devices that it was saved with", facts->name);
        return CHANNEL_CHANGE_NEEDS_RESTART;
    }
    /* This fails in a domain with no virtio-serial controller, which cannot be plugged in. */
    if (plan->plugs_in &&
        virDomainAttachDeviceFlags(domain, CHANNEL_XML, VIR_DOMAIN_AFFECT_LIVE) < 0) {
        virt_fail(error, "cannot plug the channel into %s while it runs", facts->name);
        return facts->is_persistent ? CHANNEL_CHANGE_NEEDS_RESTART : CHANNEL_CHANGE_FAILED;
    }
    return CHANNEL_CHANGE_DONE;
}
