#include "probe/advice.h"

#include "common/text.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#define PASTE "\n  "

/*
 * Up to its sixth generation, EC2 gives counters only to sizes that own whole sockets; later, every
 * size has some. The first row that matches a family wins.
 */
static const struct ec2_family {
    const char *pattern;
    const char *whole_socket; /* the smallest size with every event, or NULL if none is known */
    bool every_size_counts;
} ec2_families[] = {
    {"*-flex", NULL, false},
    {"[cm]5a*", "24xlarge", false},
    {"c5", "9xlarge", false},
    {"c5d", "9xlarge", false},
    {"[mr]5", "12xlarge", false},
    {"[mr]5[dn]*", "12xlarge", false},
    {"[cmr]6i*", "16xlarge", false},
    {"[cmr]6a", "24xlarge", false},
    {"[cmr]7[ia]", "24xlarge", true},
    {"[cmr]8a", "24xlarge", true},
    {"[cmr]8i", "48xlarge", true},
    {"[cmr][67]g*", "16xlarge", true},
    {"[cmr]8g*", "24xlarge", true},
    {"[cmr]9g*", "12xlarge", true},
    {"*", NULL, false},
};

static const char *const hypervisor_remedies[] = {
    [HYPERVISOR_UNKNOWN] = "No way to get hardware events is known for this platform. If it is a "
                           "VM, ask its operator for a virtual PMU.",
    [HYPERVISOR_NONE] =
        "For hardware events, check that the firmware's settings leave the counters "
        "on, and see what the kernel made of them:" PASTE "sudo dmesg | grep -iE 'pmu|perf'",
    [HYPERVISOR_HYPERV] =
        "For hardware events, stop the VM and run this on the host (Windows Server 2019 or later; "
        "documented for Intel only):" PASTE "Set-VMProcessor VM_NAME -Perfmon @(\"pmu\")",
    [HYPERVISOR_XEN] = "For hardware events, the host must boot Xen with this option, which Xen "
                       "advises against in production:" PASTE "vpmu=on",
    [HYPERVISOR_VMWARE] =
        "For hardware events, power the VM off and turn on its virtual CPU "
        "performance counters, or add this to its .vmx file:" PASTE "vpmc.enable = \"TRUE\"",
    [HYPERVISOR_VIRTUALBOX] = "VirtualBox has no virtual PMU, so no setting gives hardware events.",
    [HYPERVISOR_PARALLELS] = "For hardware events on an Intel Mac, stop the VM and run this on the "
                             "host:" PASTE "prlctl set VM_NAME --pmu-virt on",
    [HYPERVISOR_BHYVE] = "No setting is known that gives a bhyve guest hardware samples.",
    [HYPERVISOR_TCG] =
        "QEMU emulates no x86 PMU. For hardware events, run the guest under KVM:" PASTE
        "qemu-system-x86_64 -accel kvm -cpu host",
    [HYPERVISOR_OTHER] = "No way to get hardware events is known for this hypervisor. Ask its "
                         "operator for a virtual PMU.",
};

/* In the seventh generation: the same number of vCPUs, or the next larger that there is. */
static const char *ec2_size_for(const char *size, bool is_arm)
{
    static const char *const sizes[] = {"large",    "xlarge",   "2xlarge",  "4xlarge", "8xlarge",
                                        "12xlarge", "16xlarge", "24xlarge", "48xlarge"};
    size_t count = LENGTH(sizes) - (is_arm ? 2 : 0);
    long multiple = strstr(size, "metal")    ? LONG_MAX
                    : strstr(size, "xlarge") ? MAX(strtol(size, NULL, 10), 1)
                                             : 0;

    for (size_t i = 1; multiple && i < count; i++)
        if (MAX(strtol(sizes[i], NULL, 10), 1) >= multiple)
            return sizes[i];
    return sizes[multiple ? count - 1 : 0];
}

static void advise_on_ec2(const struct probe_result *result, struct buffer *remedy)
{
    const struct platform *platform = &result->platform;
    const char *type = platform->instance_type, *size = type + strcspn(type, ".");
    AUTO_FREE char *family = duplicate(type, size - type);
    const struct ec2_family *row = ec2_families;

    while (fnmatch(row->pattern, family, 0) != 0)
        row++;

    AUTO_FREE char *whole =
        text_format("%s.%s", family, row->whole_socket ? row->whole_socket : "");
    /* The present family's kind of CPU and share of memory, in a generation that always counts. */
    bool has_like = fnmatch("[cmr][0-9]*", family, 0) == 0, is_arm = platform->vendor == VENDOR_ARM;
    AUTO_FREE char *newer = text_format("%c7%c.%s", has_like ? *type : 'm',
                                        is_arm                           ? 'g'
                                        : platform->vendor == VENDOR_AMD ? 'a'
                                                                         : 'i',
                                        ec2_size_for(size + (*size == '.'), is_arm));
    const char *target = row->every_size_counts ? whole : newer;

    if (row->every_size_counts && text_equal(whole, type)) {
        buffer_printf(remedy,
                      "%s should have every hardware event. See what the kernel made of "
                      "them:" PASTE "sudo dmesg | grep -iE 'pmu|perf'",
                      type);
        return;
    }
    buffer_printf(remedy, "For hardware events, move to ");
    if (row->whole_socket && !text_equal(whole, type))
        buffer_printf(remedy, "a size that owns a whole socket (%s)%s", whole,
                      row->every_size_counts ? "" : " or to ");
    if (!row->every_size_counts)
        buffer_printf(remedy, "%s%s",
                      has_like ? "" : "a type of the seventh generation or later, such as ", newer);
    if (platform->hypervisor == HYPERVISOR_XEN)
        buffer_printf(remedy, ", which needs the ENA and NVMe drivers");
    if (!has_like) { /* the command could take its GPUs or disks away */
        buffer_printf(remedy, ".");
        return;
    }
    buffer_printf(remedy,
                  ". With the instance stopped:" PASTE "aws ec2 modify-instance-attribute "
                  "--instance-id %s --instance-type Value=%s",
                  *result->instance_id ? result->instance_id : "INSTANCE_ID", target);
}

static void advise_on_kvm(const struct platform *platform, struct buffer *remedy)
{
    buffer_printf(remedy,
                  "For hardware events, the host must pass its PMU on. With libvirt, put this in "
                  "the domain (virsh edit) and start it anew:" PASTE
                  "<features><pmu state='on'/></features>\n"
                  "Events of the host's own model also need <cpu mode='host-passthrough'/>, which "
                  "limits migration. "
                  "With QEMU alone, add pmu=on to -cpu, as in -cpu host,pmu=on. On an x86 host, "
                  "/sys/module/kvm/parameters/enable_pmu must be Y.");
    if (!platform->has_firmware)
        buffer_printf(remedy, "\nIf this is Firecracker, which also shows no firmware strings, "
                              "there is no such setting.");
}

/* For the platforms that need no more than a fixed text; NULL for the others. */
static const char *fixed_remedy(const struct platform *platform)
{
    bool is_arm = platform->vendor == VENDOR_ARM;

    if (platform->is_host && platform->hypervisor == HYPERVISOR_HYPERV)
        return hypervisor_remedies[HYPERVISOR_NONE];
    if (platform->kernel == KERNEL_WSL2 && is_arm)
        return "WSL2 has no virtual PMU on Arm, so no setting gives hardware events.";
    if (platform->kernel == KERNEL_WSL2)
        return "For hardware events (Windows 11), put this in %UserProfile%\\.wslconfig and run "
               "wsl --shutdown:" PASTE "[wsl2]" PASTE "hardwarePerformanceCounters=true";
    if (platform->cloud == CLOUD_AZURE)
        return "Azure has no setting for hardware events. Few sizes advertise them, such as "
               "Standard_HC44rs.";
    if (platform->cloud == CLOUD_GCP)
        return "For hardware events, use a C4 or C4A machine type and ask for its PMU:" PASTE
               "gcloud compute instances create VM_NAME --machine-type=MACHINE_TYPE "
               "--performance-monitoring-unit=standard";
    if (platform->hypervisor == HYPERVISOR_TCG && is_arm)
        return "For QEMU's emulated PMU, which counts cycles and instructions, start it with:" PASTE
               "-cpu neoverse-n1,pmu=on -icount shift=2";
    return hypervisor_remedies[platform->hypervisor];
}

void advise_on_pmu(const struct probe_result *result, struct buffer *remedy)
{
    const struct platform *platform = &result->platform;

    if (platform->hypervisor == HYPERVISOR_NONE)
        buffer_printf(remedy, "%s", hypervisor_remedies[HYPERVISOR_NONE]);
    else if (platform->cloud == CLOUD_AWS)
        advise_on_ec2(result, remedy);
    else if (fixed_remedy(platform))
        buffer_printf(remedy, "%s", fixed_remedy(platform));
    else
        advise_on_kvm(platform, remedy);
}

static void add(struct remedies *remedies, const char *text)
{
    if (*text && remedies->count < LENGTH(remedies->items))
        snprintf(remedies->items[remedies->count++], sizeof(*remedies->items), "%s", text);
}

/* An error's remedy is "what to do: the command"; here each command gets a line to itself. */
static void add_blocker(struct remedies *remedies, const char *goal, const struct error *blocker)
{
    AUTO(buffer) struct buffer text = {0};
    AUTO_FREE char *lines = text_copy(blocker->remedy);

    if (!*lines)
        return;
    buffer_printf(&text, "%s, ", goal);
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        char *command = strstr(line, ": ");

        if (command)
            buffer_printf(&text, "%.*s:" PASTE "%s", (int)(command - line), line, command + 2);
        else
            buffer_printf(&text, "%s.", line);
        buffer_printf(&text, "%s", rest ? "\n" : "");
    }
    add(remedies, buffer_text(&text));
}

static void advise_on_access(const struct probe_result *result, struct remedies *remedies)
{
    const struct trial_series *trials = &result->trials;

    if (!trials->kernel_stacks)
        add(remedies, "For kernel stacks, run as root, or allow them to every user:" PASTE
                      "sudo sysctl kernel.perf_event_paranoid=1");
    else if (!trials->kernel_symbolizer)
        add(remedies, "For the names of kernel functions, show their addresses:" PASTE
                      "sudo sysctl kernel.kptr_restrict=0");
    if (result->vpmu == VPMU_WORKING && facts_number(&result->facts, FILE_NMI_WATCHDOG) > 0)
        add(remedies, "For one more counter, take it from the NMI watchdog:" PASTE
                      "sudo sysctl kernel.nmi_watchdog=0");
}

void advise(const struct probe_result *result, struct remedies *remedies)
{
    const struct sampler_verdict *samplers = result->assessment.samplers;
    bool is_denied = result->vpmu == VPMU_DENIED, has_timer = samplers[SAMPLER_TIMER].works;
    bool lacks_pmu = is_denied || !has_timer
                         ? result->advertised.advertisement == ADVERTISEMENT_NO_PMU
                         : !samplers[SAMPLER_HARDWARE].works;
    AUTO(buffer) struct buffer pmu_remedy = {0};

    remedies->count = 0;
    if (!has_timer)
        add_blocker(remedies, "For perf's samplers", &samplers[SAMPLER_TIMER].blocker);
    else if (is_denied)
        add_blocker(remedies, "For hardware events", &samplers[SAMPLER_HARDWARE].blocker);
    if (result->assessment.sampler == SAMPLER_NONE && samplers[SAMPLER_PTRACE].works)
        add(remedies, "To sample without perf, ask for ptrace:" PASTE
                      "virtprof record --sampler ptrace -- COMMAND");
    else if (result->assessment.sampler == SAMPLER_NONE)
        add_blocker(remedies, "For the ptrace sampler", &samplers[SAMPLER_PTRACE].blocker);
    if (lacks_pmu) {
        advise_on_pmu(result, &pmu_remedy);
        add(remedies, buffer_text(&pmu_remedy));
    }
    if (result->trials.were_run && has_timer)
        advise_on_access(result, remedies);
}
