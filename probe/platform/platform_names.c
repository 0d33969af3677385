/* A platform in words, for people and for scripts. */
#include "probe/platform/platform.h"

#include <string.h>

struct name {
    const char *key, *title;
};

static const struct name hypervisors[] = {
    [HYPERVISOR_UNKNOWN] = {"other", "Unknown platform"},
    [HYPERVISOR_NONE] = {"none", "Bare metal"},
    [HYPERVISOR_KVM] = {"kvm", "KVM"},
    [HYPERVISOR_NITRO] = {"nitro", "Nitro"},
    [HYPERVISOR_HYPERV] = {"hyperv", "Hyper-V"},
    [HYPERVISOR_XEN] = {"xen", "Xen"},
    [HYPERVISOR_VMWARE] = {"vmware", "VMware"},
    [HYPERVISOR_VIRTUALBOX] = {"virtualbox", "VirtualBox"},
    [HYPERVISOR_PARALLELS] = {"parallels", "Parallels"},
    [HYPERVISOR_BHYVE] = {"bhyve", "bhyve"},
    [HYPERVISOR_TCG] = {"qemu-tcg", "Emulated QEMU"},
    [HYPERVISOR_QEMU] = {"other", "QEMU"},
    [HYPERVISOR_OTHER] = {"other", "Unknown hypervisor's"},
};

static const struct name vendors[] = {
    [VENDOR_OTHER] = {"other", "unknown CPU"},
    [VENDOR_INTEL] = {"intel", "Intel"},
    [VENDOR_AMD] = {"amd", "AMD"},
    [VENDOR_HYGON] = {"hygon", "Hygon"},
    [VENDOR_ARM] = {"arm", "Arm"},
    [VENDOR_ZHAOXIN] = {"other", "Zhaoxin"},
};

static const struct name clouds[] = {
    [CLOUD_AWS] = {"aws", "EC2"},
    [CLOUD_GCP] = {"gcp", "Google Compute Engine"},
    [CLOUD_AZURE] = {"azure", "Azure"},
};

static const struct name containers[] = {
    [CONTAINER_DOCKER] = {"docker", "a Docker container"},
    [CONTAINER_PODMAN] = {"podman", "a Podman container"},
    [CONTAINER_KUBERNETES] = {"kubernetes", "a Kubernetes pod"},
    [CONTAINER_LXC] = {"lxc", "an LXC container"},
    [CONTAINER_OTHER] = {"other", "a container"},
};

const char *hypervisor_key(enum hypervisor hypervisor)
{
    return hypervisors[hypervisor].key;
}

const char *cpu_vendor_key(enum cpu_vendor vendor)
{
    return vendors[vendor].key;
}

const char *cloud_key(enum cloud cloud)
{
    return clouds[cloud].key;
}

const char *container_key(const struct platform *platform)
{
    return platform->kernel == KERNEL_GVISOR ? "gvisor" : containers[platform->container].key;
}

static void describe_machine(const struct platform *platform, struct buffer *text)
{
    buffer_printf(text, "%s", hypervisors[platform->hypervisor].title);
    if (platform->is_host)
        buffer_printf(text, platform->hypervisor == HYPERVISOR_XEN ? " dom0" : " root partition");
    else if (platform_is_guest(platform))
        buffer_printf(text, " guest");
    if (platform->kernel == KERNEL_WSL2)
        buffer_printf(text, " (WSL2)");
    if (platform->cloud && platform->hypervisor != HYPERVISOR_NITRO)
        buffer_printf(text, " on %s", clouds[platform->cloud].title);
    if (*platform->instance_type)
        buffer_printf(text, " (%s)", platform->instance_type);
    if (platform->poses_as)
        buffer_printf(text, " that poses as %s", hypervisors[platform->poses_as].title);
}

static void describe_kernel(const struct platform *platform, struct buffer *text)
{
    const char *release = platform->release;
    size_t size = strspn(release, "0123456789");

    if (release[size] == '.')
        size += 1 + strspn(release + size + 1, "0123456789");
    if (platform->kernel == KERNEL_GVISOR)
        buffer_printf(text, ", gVisor");
    else if (platform->kernel == KERNEL_WSL1)
        buffer_printf(text, ", WSL1");
    else if (size)
        buffer_printf(text, ", Linux %.*s", (int)size, release);
}

void platform_describe(const struct platform *platform, struct buffer *text)
{
    describe_machine(platform, text);
    buffer_printf(text, ", %s", vendors[platform->vendor].title);
    if (platform->cpus)
        buffer_printf(text, ", %u %sCPU%s", platform->cpus, platform_is_guest(platform) ? "v" : "",
                      platform->cpus == 1 ? "" : "s");
    describe_kernel(platform, text);
    if (platform->container)
        buffer_printf(text, ", in %s", containers[platform->container].title);
}
