#include "host/virt/domain_xml.h"

#include <libxml/parser.h>
#include <libxml/xpath.h>
#include <limits.h>
#include <string.h>

#define CHANNEL_PATH "/domain/devices/channel[target/@name='" SERIAL_PORT_NAME "']"
#define CHILD(name) "/*[local-name()='" name "']"
#define NOVA_PATH             \
    "/domain/metadata" CHILD( \
        "instance") "[starts-with(namespace-uri(), 'http://openstack.org/xmlns/libvirt/nova/1.')]"

static bool holds(xmlXPathContextPtr document, const char *expression)
{
    xmlXPathObjectPtr value = must_have(xmlXPathEval(BAD_CAST expression, document));
    bool truth = xmlXPathCastToBoolean(value);

    xmlXPathFreeObject(value);
    return truth;
}

/* 0 if there is none, or it does not fit. */
static uint32_t number_at(xmlXPathContextPtr document, const char *expression)
{
    xmlXPathObjectPtr value = must_have(xmlXPathEval(BAD_CAST expression, document));
    double number = xmlXPathCastToNumber(value);

    xmlXPathFreeObject(value);
    return number >= 0 && number <= UINT32_MAX ? (uint32_t)number : 0;
}

static void copy_text_at(xmlXPathContextPtr document, const char *expression, char *into,
                         size_t capacity)
{
    xmlXPathObjectPtr value = must_have(xmlXPathEval(BAD_CAST expression, document));
    xmlChar *text = must_have(xmlXPathCastToString(value));

    snprintf(into, capacity, "%s", text);
    xmlFree(text);
    xmlXPathFreeObject(value);
}

static enum cpu_mode cpu_mode_in(xmlXPathContextPtr document)
{
    if (holds(document, "/domain/cpu[@mode='host-passthrough' or @mode='maximum']"))
        return CPU_PASSTHROUGH;
    return holds(document, "/domain/cpu[@mode='host-model']") ? CPU_HOST_MODEL : CPU_NAMED_MODEL;
}

static enum pmu_setting pmu_in(xmlXPathContextPtr document)
{
    if (holds(document, "/domain/features/pmu[@state='off']"))
        return PMU_OFF;
    return holds(document, "/domain/features/pmu") ? PMU_ON : PMU_UNSET;
}

static enum channel_kind channel_in(xmlXPathContextPtr document)
{
    if (holds(document,
              CHANNEL_PATH "[@type='unix'][target/@type='virtio'][not(source/@mode='connect')]"))
        return CHANNEL_USABLE;
    return holds(document, CHANNEL_PATH) ? CHANNEL_FOREIGN : CHANNEL_ABSENT;
}

static enum port_state port_in(xmlXPathContextPtr document)
{
    if (holds(document, CHANNEL_PATH "/target[@state='connected']"))
        return PORT_OPEN;
    return holds(document, CHANNEL_PATH "/target/@state") ? PORT_CLOSED : PORT_UNKNOWN;
}

bool domain_xml_parse(const char *xml, size_t size, struct domain_hardware *hardware)
{
    const int options = XML_PARSE_NONET | XML_PARSE_NOERROR | XML_PARSE_NOWARNING;
    xmlDocPtr tree = size <= INT_MAX ? xmlReadMemory(xml, (int)size, NULL, NULL, options) : NULL;

    if (!tree)
        return false;

    xmlXPathContextPtr document = must_have(xmlXPathNewContext(tree));
    bool is_domain = holds(document, "/domain");
    struct openstack_instance *openstack = &hardware->openstack;

    *hardware = (struct domain_hardware){
        .is_x86 = !holds(document, "/domain/os/type[@arch!='x86_64' and @arch!='i686']"),
        .is_emulated = holds(document, "/domain[@type='qemu']"),
        .cpu_mode = cpu_mode_in(document),
        .pmu = pmu_in(document),
        .channel = channel_in(document),
        .port = port_in(document),
        .vsock_cid = number_at(document, "/domain/devices/vsock/cid/@address"),
    };
    copy_text_at(document, CHANNEL_PATH "/source/@path", hardware->channel_path,
                 sizeof(hardware->channel_path));
    copy_text_at(document, NOVA_PATH CHILD("name"), openstack->name, sizeof(openstack->name));
    copy_text_at(document, NOVA_PATH CHILD("owner") CHILD("project"), openstack->project,
                 sizeof(openstack->project));
    copy_text_at(document, NOVA_PATH CHILD("flavor") "/@name", openstack->flavor,
                 sizeof(openstack->flavor));
    xmlXPathFreeContext(document);
    xmlFreeDoc(tree);
    return is_domain;
}

bool domain_xml_read(virDomainPtr domain, unsigned flags, struct domain_hardware *hardware,
                     struct error *error)
{
    const char *name = virDomainGetName(domain);
    AUTO_FREE char *xml = virDomainGetXMLDesc(domain, flags);

    if (!xml)
        return virt_fail(error, "cannot read the XML of %s", name);
    return domain_xml_parse(xml, strlen(xml), hardware) ||
           error_set(error, "cannot make sense of the XML of %s", name);
}
