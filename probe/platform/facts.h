/*
 * What a machine says about itself, gathered live or from a capture folder. Nothing that tells one
 * machine from another of its kind is gathered, so all of it may go into a capture.
 */
#pragma once

#include "common/error.h"
#include "probe/platform/cpuid.h"

enum facts_file {
    FILE_SYS_VENDOR,
    FILE_PRODUCT_NAME,
    FILE_PRODUCT_VERSION,
    FILE_BIOS_VENDOR,
    FILE_BIOS_VERSION,
    FILE_ASSET_TAG,
    FILE_TREE_MACHINE,
    FILE_TREE_HYPERVISOR,
    FILE_HYPERVISOR_TYPE,
    FILE_XEN_CAPABILITIES,
    FILE_CLOCK_SOURCES,
    FILE_KVM_RANDOMNESS,
    FILE_CPUINFO,
    FILE_CPUS_ONLINE,
    FILE_STAT,
    FILE_RELEASE,
    FILE_VERSION,
    FILE_GVISOR,
    FILE_DOCKER,
    FILE_PODMAN,
    FILE_KUBERNETES,
    FILE_CONTAINER_MANAGER,
    FILE_INIT_CGROUP,
    FILE_PARANOID,
    FILE_MLOCK_KB,
    FILE_PTRACE_SCOPE,
    FILE_KPTR_RESTRICT,
    FILE_NMI_WATCHDOG,
    FILE_KVM_INTEL_USERS,
    FILE_KVM_AMD_USERS,
    FILE_COUNT
};

/* The sysctls that say who may profile what. */
extern const enum facts_file access_settings[4];

/* An entry of /sys/bus/event_source/devices. */
struct event_source {
    char name[32];
    int type;
    char cpus[128]; /* those that a core's PMU serves, where there may be several; else empty */
};

struct facts {
    struct cpuid_leaves cpuid;
    char *files[FILE_COUNT]; /* trimmed; NULL if missing */
    struct event_source sources[16];
    size_t source_count;
};

void facts_gather(struct facts *facts);
/* Reads nothing outside `folder`. A folder without any facts is an error. */
bool facts_load(struct facts *facts, const char *folder, struct error *error);
/* A local one can be declared AUTO(facts). */
void facts_release(struct facts *facts);
#define facts_auto facts_release

/* Within a capture. */
#define CPUID_PATH "cpuid.txt"
#define SOURCES_PATH "sys/bus/event_source/devices"

/* Where the file is, from the root and without the first slash. */
const char *facts_path(enum facts_file file);
/* "" if the file is missing. */
const char *facts_text(const struct facts *facts, enum facts_file file);
#define FACTS_UNKNOWN INT64_MIN
int64_t facts_number(const struct facts *facts, enum facts_file file);
/* The first value for `key` in /proc/cpuinfo, which the caller owns; "" if there is none. */
char *facts_cpuinfo(const struct facts *facts, const char *key);
bool facts_has_cpu_flag(const struct facts *facts, const char *flag);
bool facts_has_source(const struct facts *facts, const char *prefix);
bool event_source_is_core(const struct event_source *source);

#define AZURE_ASSET_TAG "7783-7084-3265-9085-8269-3286-77"

/* This machine's EC2 instance id, such as "i-0123456789abcdef0"; "" if it has none. */
void read_instance_id(char id[static 32]);
