/*
 * One small detector for each source of facts, and one function that weighs what they found.
 * No source is enough alone: many hypervisors borrow KVM's or Hyper-V's CPUID name, firmware
 * strings can be set to anything, and arm64 has no CPUID.
 */
#include "probe/platform/platform.h"

#include "common/text.h"
#include "probe/event/perf_syscall.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define KVM_STEAL_TIME_BIT 5
#define HYPERV_CPU_MANAGEMENT_BIT 12

struct meaning {
    const char *name;
    int value;
};

static const struct meaning signatures[] = {
    {"KVMKVMKVM", HYPERVISOR_KVM},           {"Linux KVM Hv", HYPERVISOR_KVM},
    {"LKVMLKVMLKVM", HYPERVISOR_KVM},        {"Microsoft Hv", HYPERVISOR_HYPERV},
    {"XenVMMXenVMM", HYPERVISOR_XEN},        {"VMwareVMware", HYPERVISOR_VMWARE},
    {"VBoxVBoxVBox", HYPERVISOR_VIRTUALBOX}, {" lrpepyh  vr", HYPERVISOR_PARALLELS},
    {"prl hyperv  ", HYPERVISOR_PARALLELS},  {"bhyve bhyve ", HYPERVISOR_BHYVE},
    {"TCGTCGTCGTCG", HYPERVISOR_TCG},        {"ACRNACRNACRN", HYPERVISOR_OTHER},
    {"Apple VZ", HYPERVISOR_OTHER},          {"OpenBSDVMM58", HYPERVISOR_OTHER},
};

static const struct meaning vendors[] = {
    {"GenuineIntel", VENDOR_INTEL},   {"AuthenticAMD", VENDOR_AMD}, {"HygonGenuine", VENDOR_HYGON},
    {"CentaurHauls", VENDOR_ZHAOXIN}, {"Shanghai", VENDOR_ZHAOXIN},
};

/* A file whose text matches a shell pattern. In each table, the first row that does wins. */
struct signature {
    enum facts_file file;
    int value;
    const char *pattern;
};

static const struct signature firmware_signatures[] = {
    {FILE_PRODUCT_NAME, HYPERVISOR_NONE, "*.metal"},
    {FILE_PRODUCT_NAME, HYPERVISOR_NONE, "*.metal-*"},
    {FILE_SYS_VENDOR, HYPERVISOR_NITRO, "Amazon EC2"},
    {FILE_BIOS_VENDOR, HYPERVISOR_NITRO, "Amazon EC2"},
    {FILE_PRODUCT_NAME, HYPERVISOR_XEN, "HVM domU"},
    {FILE_SYS_VENDOR, HYPERVISOR_XEN, "Xen"},
    {FILE_BIOS_VENDOR, HYPERVISOR_XEN, "Xen"},
    {FILE_SYS_VENDOR, HYPERVISOR_VMWARE, "VMware*"},
    {FILE_PRODUCT_NAME, HYPERVISOR_VMWARE, "VMware*"},
    {FILE_SYS_VENDOR, HYPERVISOR_VIRTUALBOX, "innotek GmbH"},
    {FILE_PRODUCT_NAME, HYPERVISOR_VIRTUALBOX, "VirtualBox"},
    {FILE_SYS_VENDOR, HYPERVISOR_PARALLELS, "Parallels*"},
    {FILE_PRODUCT_NAME, HYPERVISOR_PARALLELS, "Parallels*"},
    {FILE_PRODUCT_NAME, HYPERVISOR_BHYVE, "BHYVE"},
    {FILE_BIOS_VENDOR, HYPERVISOR_BHYVE, "BHYVE"},
    {FILE_PRODUCT_NAME, HYPERVISOR_HYPERV, "Virtual Machine"},
    {FILE_ASSET_TAG, HYPERVISOR_HYPERV, AZURE_ASSET_TAG},
    {FILE_PRODUCT_NAME, HYPERVISOR_KVM, "Google Compute Engine"},
    {FILE_PRODUCT_NAME, HYPERVISOR_KVM, "KVM*"},
    {FILE_PRODUCT_NAME, HYPERVISOR_KVM, "RHEV Hypervisor"},
    {FILE_PRODUCT_NAME, HYPERVISOR_KVM, "OpenStack*"},
    {FILE_PRODUCT_NAME, HYPERVISOR_KVM, "AHV"},
    {FILE_PRODUCT_NAME, HYPERVISOR_KVM, "Alibaba Cloud ECS"},
    {FILE_SYS_VENDOR, HYPERVISOR_KVM, "oVirt"},
    {FILE_SYS_VENDOR, HYPERVISOR_KVM, "KubeVirt"},
    {FILE_SYS_VENDOR, HYPERVISOR_QEMU, "QEMU"},
    {FILE_SYS_VENDOR, HYPERVISOR_QEMU, "Bochs"},
    {FILE_SYS_VENDOR, HYPERVISOR_QEMU, "Red Hat"},
    {FILE_SYS_VENDOR, HYPERVISOR_OTHER, "Cloud Hypervisor"},
    {FILE_PRODUCT_NAME, HYPERVISOR_OTHER, "*Virtual*"},
    {FILE_TREE_HYPERVISOR, HYPERVISOR_XEN, "*xen*"},
    {FILE_TREE_HYPERVISOR, HYPERVISOR_VMWARE, "*vmware*"},
    {FILE_TREE_HYPERVISOR, HYPERVISOR_KVM, "*linux,kvm*"},
    {FILE_TREE_HYPERVISOR, HYPERVISOR_OTHER, "?*"},
    {FILE_TREE_MACHINE, HYPERVISOR_OTHER, "*dummy-virt*"},
};

/* What the kernel found out by talking to the hypervisor. */
static const struct signature kernel_signatures[] = {
    {FILE_HYPERVISOR_TYPE, HYPERVISOR_XEN, "xen"},
    {FILE_XEN_CAPABILITIES, HYPERVISOR_XEN, "*"},
    {FILE_CLOCK_SOURCES, HYPERVISOR_KVM, "*kvm-clock*"},
    {FILE_CLOCK_SOURCES, HYPERVISOR_HYPERV, "*hyperv_clocksource*"},
};

static const struct signature cloud_signatures[] = {
    {FILE_SYS_VENDOR, CLOUD_AWS, "Amazon EC2"},
    {FILE_BIOS_VENDOR, CLOUD_AWS, "Amazon EC2"},
    {FILE_BIOS_VERSION, CLOUD_AWS, "*.amazon"},
    {FILE_PRODUCT_VERSION, CLOUD_AWS, "*.amazon"},
    {FILE_PRODUCT_NAME, CLOUD_GCP, "Google Compute Engine"},
    {FILE_ASSET_TAG, CLOUD_AZURE, AZURE_ASSET_TAG},
};

static const struct signature container_signatures[] = {
    {FILE_INIT_CGROUP, CONTAINER_KUBERNETES, "*kubepods*"},
    {FILE_KUBERNETES, CONTAINER_KUBERNETES, "*"}, /* a cgroup namespace hides that path */
    {FILE_PODMAN, CONTAINER_PODMAN, "*"},
    {FILE_DOCKER, CONTAINER_DOCKER, "*"},
    {FILE_INIT_CGROUP, CONTAINER_DOCKER, "*/docker*"},
    {FILE_INIT_CGROUP, CONTAINER_LXC, "*/lxc*"},
    {FILE_CONTAINER_MANAGER, CONTAINER_LXC, "lxc*"},
    {FILE_CONTAINER_MANAGER, CONTAINER_NONE, "wsl"},
    {FILE_CONTAINER_MANAGER, CONTAINER_OTHER, "?*"},
};

static const struct signature system_signatures[] = {
    {FILE_GVISOR, KERNEL_GVISOR, "*"},
    {FILE_RELEASE, KERNEL_GVISOR, "*-gvisor"},
    {FILE_VERSION, KERNEL_GVISOR, "*Sun Jan 10 15:06:54 PST 2016*"},
    {FILE_RELEASE, KERNEL_WSL2, "*-microsoft-standard*"},
    {FILE_VERSION, KERNEL_WSL2, "*-microsoft-standard*"},
    {FILE_RELEASE, KERNEL_WSL1, "*-Microsoft"},
    {FILE_VERSION, KERNEL_WSL1, "*-Microsoft *"},
};

PRINTF_LIKE(2, 3) static void note(struct platform *platform, const char *format, ...)
{
    char raw[sizeof(*platform->findings)];
    va_list arguments;

    if (platform->finding_count == LENGTH(platform->findings))
        return;
    va_start(arguments, format);
    vsnprintf(raw, sizeof(raw), format, arguments);
    va_end(arguments);

    char *finding = platform->findings[platform->finding_count];

    text_escape(finding, sizeof(raw), raw, strlen(raw));
    for (size_t earlier = 0; earlier < platform->finding_count; earlier++) {
        if (text_equal(platform->findings[earlier], finding))
            return;
    }
    platform->finding_count++;
}

static void note_file(struct platform *platform, const struct facts *facts, enum facts_file file)
{
    const char *text = facts_text(facts, file);

    if (*text)
        note(platform, "/%s is \"%.*s\"", facts_path(file), (int)MIN(strcspn(text, "\n"), 80),
             text);
    else
        note(platform, "/%s exists", facts_path(file));
}

/* The value of the first signature that matches, or 0. */
static int follow(const struct signature *table, size_t count, const struct facts *facts,
                  struct platform *platform)
{
    for (const struct signature *signature = table; signature < table + count; signature++) {
        const char *text = facts->files[signature->file];

        if (!text || fnmatch(signature->pattern, text, 0) != 0)
            continue;
        if (signature->value)
            note_file(platform, facts, signature->file);
        return signature->value;
    }
    return 0;
}
#define FOLLOW(signatures, facts, platform) follow(signatures, LENGTH(signatures), facts, platform)

static int look_up(const struct meaning *meanings, size_t count, const char *name)
{
    for (const struct meaning *meaning = meanings; meaning < meanings + count; meaning++) {
        if (text_equal(meaning->name, name))
            return meaning->value;
    }
    return 0;
}

static enum cpu_vendor detect_vendor(const struct facts *facts)
{
    AUTO_FREE char *listed = facts_cpuinfo(facts, "vendor_id");
    AUTO_FREE char *implementer = facts_cpuinfo(facts, "CPU implementer");
    char name[13];

    cpuid_leaf_name(cpuid_find(&facts->cpuid, 0), name);
    if (!*name && *implementer)
        return VENDOR_ARM;
    return look_up(vendors, LENGTH(vendors), *name ? text_trim(name) : listed);
}

/* x86's own announcement: HYPERVISOR_OTHER for some hypervisor, or none, or unknown. */
static enum hypervisor detect_bit(const struct facts *facts, struct platform *platform)
{
    const struct cpuid_leaf *features = cpuid_find(&facts->cpuid, 1);
    AUTO_FREE char *flags = facts_cpuinfo(facts, "flags");

    if (!features && !*flags)
        return HYPERVISOR_UNKNOWN;

    bool is_set = features ? has_bit(features->ecx, 31) : facts_has_cpu_flag(facts, "hypervisor");

    note(platform, "%s hypervisor bit is %s", features ? "CPUID's" : "in /proc/cpuinfo, the",
         is_set ? "set" : "clear");
    return is_set ? HYPERVISOR_OTHER : HYPERVISOR_NONE;
}

/* The last known name wins: a hypervisor puts the one that it imitates first. */
static enum hypervisor detect_signature(const struct facts *facts, struct platform *platform)
{
    enum hypervisor found = HYPERVISOR_UNKNOWN;

    for (uint32_t base = LEAF_HYPERVISOR; base < LEAF_HYPERVISOR_END;
         base += LEAF_HYPERVISOR_STEP) {
        const struct cpuid_leaf *features = cpuid_find(&facts->cpuid, base + 1);
        char name[13];

        cpuid_leaf_name(cpuid_find(&facts->cpuid, base), name);

        enum hypervisor named = look_up(signatures, LENGTH(signatures), name);

        if (named || (*name && base == LEAF_HYPERVISOR))
            note(platform, "CPUID leaf 0x%08x names \"%s\"", base, name);
        if (named == HYPERVISOR_KVM && features && has_bit(features->eax, KVM_STEAL_TIME_BIT))
            platform->has_steal_clock = true;
        if (named && found && named != found)
            platform->poses_as = found;
        found = named ? named : found;
    }
    return found;
}

static bool detect_host(const struct facts *facts, enum hypervisor named, struct platform *platform)
{
    const struct cpuid_leaf *privileges = cpuid_find(&facts->cpuid, LEAF_HYPERVISOR + 3);

    if (strstr(facts_text(facts, FILE_XEN_CAPABILITIES), "control_d")) {
        note_file(platform, facts, FILE_XEN_CAPABILITIES);
        return true;
    }
    if (named != HYPERVISOR_HYPERV || !privileges ||
        !has_bit(privileges->ebx, HYPERV_CPU_MANAGEMENT_BIT))
        return false;
    note(platform, "CPUID leaf 0x40000003 grants CPU management, as to a root partition");
    return true;
}

static enum hypervisor detect_firmware(const struct facts *facts, enum hypervisor bit,
                                       struct platform *platform)
{
    enum hypervisor named = FOLLOW(firmware_signatures, facts, platform);
    const char *bios = facts_text(facts, FILE_BIOS_VENDOR);

    /* Google's metal has the product name of its VMs, but another BIOS. */
    if (platform->cloud == CLOUD_GCP &&
        (bit == HYPERVISOR_NONE || (!bit && strstr(bios, "Google") && !text_equal(bios, "Google"))))
        return HYPERVISOR_NONE;
    return named;
}

/* QEMU's machines look the same whether KVM runs them or QEMU emulates the CPU. */
static enum hypervisor detect_accelerator(const struct facts *facts, enum hypervisor otherwise,
                                          struct platform *platform)
{
    static const struct {
        const char *key, *pattern, *meaning;
    } marks[] = {
        {"model name", "QEMU TCG CPU*", "the CPU model is QEMU's emulated one"},
        {"CPU implementer", "0x00", "the CPU's implementer is 0, which is kept for software"},
        {"BogoMIPS", "125.00", "the system counter runs at QEMU's emulated 62.5 MHz"},
    };

    TABLE_EACH (mark, marks) {
        AUTO_FREE char *value = facts_cpuinfo(facts, mark->key);

        if (fnmatch(mark->pattern, value, 0) == 0) {
            note(platform, "%s", mark->meaning);
            return HYPERVISOR_TCG;
        }
    }
    if (!facts->files[FILE_KVM_RANDOMNESS])
        return otherwise;
    note(platform, "the hypervisor answers SMCCC's calls for randomness, as KVM does");
    return HYPERVISOR_KVM;
}

/* Whether the firmware's maker is known to run under a name that is not its own. */
static bool borrows_name(enum hypervisor maker, enum hypervisor name)
{
    if (maker == HYPERVISOR_NITRO || maker == HYPERVISOR_VIRTUALBOX ||
        maker == HYPERVISOR_PARALLELS)
        return name == HYPERVISOR_KVM || name == HYPERVISOR_HYPERV;
    return name == HYPERVISOR_HYPERV &&
           (maker == HYPERVISOR_KVM || maker == HYPERVISOR_QEMU || maker == HYPERVISOR_XEN ||
            maker == HYPERVISOR_VMWARE || maker == HYPERVISOR_BHYVE);
}

/* With nothing that names a hypervisor. */
static enum hypervisor judge_by_absence(const struct facts *facts, enum hypervisor bit,
                                        struct platform *platform)
{
    enum facts_file board = facts->files[FILE_SYS_VENDOR] ? FILE_SYS_VENDOR : FILE_TREE_MACHINE;

    if (bit)
        return bit;
    if (platform->vendor == VENDOR_ARM && *facts_text(facts, board)) {
        note_file(platform, facts, board);
        note(platform, "that is no known hypervisor, but arm64 has no bit to rule one out");
        return HYPERVISOR_NONE;
    }
    note(platform, "there is neither CPUID nor firmware that tells a guest from bare metal");
    return HYPERVISOR_UNKNOWN;
}

static enum hypervisor detect_hypervisor(const struct facts *facts, struct platform *platform)
{
    enum hypervisor bit = detect_bit(facts, platform);
    enum hypervisor named = bit == HYPERVISOR_NONE ? 0 : detect_signature(facts, platform);
    enum hypervisor maker = detect_firmware(facts, bit, platform);

    platform->is_host = detect_host(facts, named, platform);
    if (named && (platform->is_host || !borrows_name(maker, named)))
        return named;
    if (named && (maker != HYPERVISOR_NITRO || named != HYPERVISOR_KVM)) /* Nitro is KVM */
        platform->poses_as = named;
    if (named)
        return maker == HYPERVISOR_QEMU ? HYPERVISOR_KVM : maker; /* TCG cannot imitate Hyper-V */
    if (platform->kernel == KERNEL_WSL2)
        return HYPERVISOR_HYPERV;

    bool is_vague = maker == HYPERVISOR_QEMU || maker == HYPERVISOR_OTHER;

    if (!is_vague && maker > HYPERVISOR_NONE && !platform->is_host)
        return maker;
    named = FOLLOW(kernel_signatures, facts, platform);
    if (named)
        return named;
    if (is_vague)
        return detect_accelerator(facts, maker, platform);
    return maker && bit != HYPERVISOR_OTHER ? maker : judge_by_absence(facts, bit, platform);
}

static bool has_lost_time(const struct facts *facts)
{
    uint64_t steal = 0;

    sscanf(facts_text(facts, FILE_STAT), "cpu %*u %*u %*u %*u %*u %*u %*u %" SCNu64, &steal);
    return steal > 0;
}

static unsigned count_cpus(const struct facts *facts)
{
    AUTO(array) cpu_list online = {0};
    char list[1024]; /* bounds what a capture can make the list grow to */

    snprintf(list, sizeof(list), "%s", facts_text(facts, FILE_CPUS_ONLINE));
    cpu_list_parse(list, &online);
    return online.count;
}

static void copy_word(char *out, size_t capacity, const char *text)
{
    text_escape(out, capacity, text, strcspn(text, " \n"));
}

void platform_identify(const struct facts *facts, struct platform *platform)
{
    const char *product = facts_text(facts, FILE_PRODUCT_NAME);
    const char *version = facts_text(facts, FILE_VERSION);

    *platform = (struct platform){
        .vendor = detect_vendor(facts),
        .cpus = count_cpus(facts),
        .has_firmware = facts->files[FILE_SYS_VENDOR] || *product,
    };
    platform->cloud = FOLLOW(cloud_signatures, facts, platform);
    platform->kernel = FOLLOW(system_signatures, facts, platform);
    platform->hypervisor = detect_hypervisor(facts, platform);
    platform->container = FOLLOW(container_signatures, facts, platform);
    platform->has_steal_clock |= platform->hypervisor == HYPERVISOR_XEN || has_lost_time(facts);

    /* It goes into commands that are meant to be pasted. */
    if (platform->cloud == CLOUD_AWS && strchr(product, '.') &&
        !product[strspn(product, "abcdefghijklmnopqrstuvwxyz0123456789.-")])
        copy_word(platform->instance_type, sizeof(platform->instance_type), product);
    copy_word(platform->release, sizeof(platform->release),
              text_starts_with(version, "Linux version ") ? version + strlen("Linux version ")
                                                          : facts_text(facts, FILE_RELEASE));
}

bool platform_is_guest(const struct platform *platform)
{
    return platform->hypervisor > HYPERVISOR_NONE && !platform->is_host;
}
