/* Where the facts say that we are. */
#pragma once

#include "probe/platform/facts.h"

enum hypervisor {
    HYPERVISOR_UNKNOWN, /* not even whether there is one */
    HYPERVISOR_NONE,
    HYPERVISOR_KVM,
    HYPERVISOR_NITRO,
    HYPERVISOR_HYPERV,
    HYPERVISOR_XEN,
    HYPERVISOR_VMWARE,
    HYPERVISOR_VIRTUALBOX,
    HYPERVISOR_PARALLELS,
    HYPERVISOR_BHYVE,
    HYPERVISOR_TCG,
    HYPERVISOR_QEMU, /* with an accelerator that cannot be told */
    HYPERVISOR_OTHER,
};

enum cloud {
    CLOUD_NONE,
    CLOUD_AWS,
    CLOUD_GCP,
    CLOUD_AZURE,
};

enum cpu_vendor {
    VENDOR_OTHER,
    VENDOR_INTEL,
    VENDOR_AMD,
    VENDOR_HYGON,
    VENDOR_ARM,
    VENDOR_ZHAOXIN,
};

enum container_kind {
    CONTAINER_NONE,
    CONTAINER_DOCKER,
    CONTAINER_PODMAN,
    CONTAINER_KUBERNETES,
    CONTAINER_LXC,
    CONTAINER_OTHER,
};

/* What answers the system calls. */
enum kernel {
    KERNEL_LINUX,
    KERNEL_WSL2,
    KERNEL_WSL1,
    KERNEL_GVISOR,
};

/* All of its text is safe to print. */
struct platform {
    enum hypervisor hypervisor;
    enum hypervisor poses_as; /* HYPERVISOR_UNKNOWN if it does not */
    bool is_host;             /* Hyper-V's root partition, or Xen's dom0 */
    bool has_firmware;
    bool has_steal_clock;
    enum cloud cloud;
    char instance_type[64];
    enum container_kind container;
    enum kernel kernel;
    char release[64];
    enum cpu_vendor vendor;
    unsigned cpus; /* 0 if unknown */

    char findings[12][160]; /* the facts that all this rests on */
    size_t finding_count;
};

void platform_identify(const struct facts *facts, struct platform *platform);
bool platform_is_guest(const struct platform *platform);
/* "Nitro guest (c5.large), Intel, 2 vCPUs, Linux 6.1" */
void platform_describe(const struct platform *platform, struct buffer *text);

/* As in `probe --json`. The last two are NULL for none. */
const char *hypervisor_key(enum hypervisor hypervisor);
const char *cpu_vendor_key(enum cpu_vendor vendor);
const char *cloud_key(enum cloud cloud);
const char *container_key(const struct platform *platform);
