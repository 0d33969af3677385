/* What a domain's XML says of the virtual hardware that matters to a profiler. */
#pragma once

#include "host/virt/connection.h"
#include "proto/net/address.h"

#define CHANNEL_XML \
    "<channel type='unix'><target type='virtio' name='" SERIAL_PORT_NAME "'/></channel>"

enum channel_kind {
    CHANNEL_ABSENT,
    CHANNEL_FOREIGN, /* it leads somewhere else than to a socket that libvirt can open */
    CHANNEL_USABLE,
};

enum cpu_mode {
    CPU_NAMED_MODEL, /* which is also the default */
    CPU_HOST_MODEL,
    CPU_PASSTHROUGH,
};

enum pmu_setting {
    PMU_UNSET,
    PMU_OFF,
    PMU_ON,
};

/* Whether a program in the guest has the channel open. Known only while the domain runs. */
enum port_state {
    PORT_UNKNOWN,
    PORT_CLOSED,
    PORT_OPEN,
};

/* Each is empty unless Nova made the domain. Tenants choose the names, and may repeat them. */
struct openstack_instance {
    char name[256], project[256], flavor[256];
};

struct domain_hardware {
    bool is_x86;
    bool is_emulated; /* by QEMU, without KVM */
    enum cpu_mode cpu_mode;
    enum pmu_setting pmu;
    enum channel_kind channel;
    enum port_state port;
    char channel_path[108]; /* of QEMU's socket, while it runs */
    uint32_t vsock_cid;     /* or 0 */
    struct openstack_instance openstack;
};

/* False if the text is not a domain's XML. */
bool domain_xml_parse(const char *xml, size_t size, struct domain_hardware *hardware);
/* `flags` is 0 for what the domain has now, or VIR_DOMAIN_XML_INACTIVE for its next start. */
bool domain_xml_read(virDomainPtr domain, unsigned flags, struct domain_hardware *hardware,
                     struct error *error);
