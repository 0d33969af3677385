#include "probe/platform/facts.h"

#include "common/file.h"
#include "common/text.h"
#include "common/text_file.h"
#include "common/utf8.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define DMI "sys/class/dmi/id/"
#define DEVICE_TREE "proc/device-tree/"
#define SYSCTL "proc/sys/kernel/"

/* The kernel writes /proc/cpuinfo as it is read, and the first CPU says enough. */
#define LIVE_LIMIT (8 * KIB)
#define CAPTURE_LIMIT (8 * MIB)

/* These edit a file's text in place, to leave out what could identify the machine. */

static void keep_nothing(char *text)
{
    *text = '\0';
}

static void keep_first_line(char *text)
{
    text[strcspn(text, "\n")] = '\0';
}

/* Elsewhere the tag is a serial number. */
static void keep_cloud_tag(char *text)
{
    const char *tag = text_trim(text);

    if (!text_equal(tag, AZURE_ASSET_TAG) && !text_equal(tag, "Amazon EC2"))
        keep_nothing(text);
}

static void blank_serial(char *text)
{
    for (char *line = text; (line = strstr(line, "\nSerial")); line++)
        memset(line + 1, ' ', strcspn(line + 1, "\n"));
}

/* A cgroup's path has the ids of its container and pod. */
static void mask_ids(char *text)
{
    while (*text) {
        size_t size = strspn(text, "0123456789abcdefABCDEF-_");

        if (size >= 12)
            memset(text, 'x', size);
        text += MAX(size, 1);
    }
}

static const struct {
    const char *path;
    void (*redact)(char *text);
} files[FILE_COUNT] = {
    [FILE_SYS_VENDOR] = {DMI "sys_vendor", NULL},
    [FILE_PRODUCT_NAME] = {DMI "product_name", NULL},
    [FILE_PRODUCT_VERSION] = {DMI "product_version", NULL},
    [FILE_BIOS_VENDOR] = {DMI "bios_vendor", NULL},
    [FILE_BIOS_VERSION] = {DMI "bios_version", NULL},
    [FILE_ASSET_TAG] = {DMI "chassis_asset_tag", keep_cloud_tag},
    [FILE_TREE_MACHINE] = {DEVICE_TREE "compatible", NULL},
    [FILE_TREE_HYPERVISOR] = {DEVICE_TREE "hypervisor/compatible", NULL},
    [FILE_HYPERVISOR_TYPE] = {"sys/hypervisor/type", NULL},
    [FILE_XEN_CAPABILITIES] = {"proc/xen/capabilities", NULL},
    [FILE_CLOCK_SOURCES] = {"sys/devices/system/clocksource/clocksource0/available_clocksource",
                            NULL},
    [FILE_KVM_RANDOMNESS] = {"sys/devices/platform/smccc_trng/modalias", NULL},
    [FILE_CPUINFO] = {"proc/cpuinfo", blank_serial},
    [FILE_CPUS_ONLINE] = {"sys/devices/system/cpu/online", NULL},
    [FILE_STAT] = {"proc/stat", keep_first_line},
    [FILE_RELEASE] = {SYSCTL "osrelease", NULL},
    [FILE_VERSION] = {"proc/version", NULL},
    [FILE_GVISOR] = {"proc/gvisor/kernel_is_gvisor", keep_nothing},
    [FILE_DOCKER] = {".dockerenv", keep_nothing},
    [FILE_PODMAN] = {"run/.containerenv", keep_nothing},
    [FILE_KUBERNETES] = {"dev/termination-log", keep_nothing},
    [FILE_CONTAINER_MANAGER] = {"run/systemd/container", NULL},
    [FILE_INIT_CGROUP] = {"proc/1/cgroup", mask_ids},
    [FILE_PARANOID] = {SYSCTL "perf_event_paranoid", NULL},
    [FILE_MLOCK_KB] = {SYSCTL "perf_event_mlock_kb", NULL},
    [FILE_PTRACE_SCOPE] = {SYSCTL "yama/ptrace_scope", NULL},
    [FILE_KPTR_RESTRICT] = {SYSCTL "kptr_restrict", NULL},
    [FILE_NMI_WATCHDOG] = {SYSCTL "nmi_watchdog", NULL},
    [FILE_KVM_INTEL_USERS] = {"sys/module/kvm_intel/refcnt", NULL},
    [FILE_KVM_AMD_USERS] = {"sys/module/kvm_amd/refcnt", NULL},
};

const enum facts_file access_settings[] = {FILE_PARANOID, FILE_PTRACE_SCOPE, FILE_KPTR_RESTRICT,
                                           FILE_MLOCK_KB};

/* Besides the cores' PMUs. Every kernel with perf has the first. */
static const char *const notable_sources[] = {"software", "ibs_op", "arm_spe", "intel_pt"};

struct origin {
    const char *root;    /* without links, or a last slash: "" for this machine */
    struct error *error; /* for a capture: is set by a file that is not text */
    bool has_failed;
};

/* Firmware may put any bytes in its strings, and a capture of them must be text. */
static void mask_invalid(struct buffer *text)
{
    for (size_t at = 0, step; at < text->size; at += step) {
        int32_t code;

        step = utf8_decode(text->bytes + at, text->size - at, &code);
        if (code == UTF8_INVALID || code == '\0')
            text->bytes[at] = '?';
    }
}

/* A link in a capture must not bring in a file of the machine that judges it. */
static bool lies_within(const struct origin *origin, const char *path)
{
    if (!*origin->root)
        return true;

    AUTO_FREE char *real = realpath(path, NULL);

    return real && text_starts_with(real, origin->root) && real[strlen(origin->root)] == '/';
}

/* The start of a regular file, trimmed; or NULL. */
static char *read_start(struct origin *origin, const char *name)
{
    AUTO(buffer) struct buffer text = {0};
    AUTO_FREE char *path = text_format("%s/%s", origin->root, name);
    struct stat status;

    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || !lies_within(origin, path))
        return NULL;

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

    if (fd < 0 ||
        (!file_read_all(fd, origin->error ? CAPTURE_LIMIT : LIVE_LIMIT, &text) && errno != EFBIG))
        return NULL;
    /* The device tree parts its strings with NULs. */
    for (size_t at = 0; text_starts_with(name, DEVICE_TREE) && at < text.size; at++)
        text.bytes[at] = text.bytes[at] ?: ' ';
    if (!origin->error) {
        mask_invalid(&text);
        return text_copy(text_trim(buffer_text(&text)));
    }

    AUTO_FREE char *decoded = text_file_decode(path, text.bytes, text.size, origin->error);

    origin->has_failed |= !decoded;
    return decoded ? text_copy(text_trim(decoded)) : NULL;
}

bool event_source_is_core(const struct event_source *source)
{
    return text_equal(source->name, "cpu") || text_starts_with(source->name, "cpu_") ||
           text_starts_with(source->name, "armv") || *source->cpus;
}

static void read_source(struct facts *facts, struct origin *origin, const char *name)
{
    AUTO_FREE char *cpus_path = text_format(SOURCES_PATH "/%s/cpus", name);
    AUTO_FREE char *cpus = read_start(origin, cpus_path);
    struct event_source source = {0};

    text_escape(source.name, sizeof(source.name), name, strlen(name));
    snprintf(source.cpus, sizeof(source.cpus), "%s", cpus ? cpus : "");

    bool is_wanted = event_source_is_core(&source);

    TABLE_EACH (prefix, notable_sources)
        is_wanted |= text_starts_with(name, *prefix);
    if (!is_wanted || facts->source_count == LENGTH(facts->sources))
        return;

    AUTO_FREE char *type_path = text_format(SOURCES_PATH "/%s/type", name);
    AUTO_FREE char *type = read_start(origin, type_path);

    source.type = type ? (int)strtol(type, NULL, 10) : 0;
    facts->sources[facts->source_count++] = source;
}

static void read_sources(struct facts *facts, struct origin *origin)
{
    AUTO_FREE char *path = text_format("%s/" SOURCES_PATH, origin->root);
    AUTO_FREE struct dirent **entries = NULL;
    int count = lies_within(origin, path) ? scandir(path, &entries, NULL, alphasort) : 0;

    for (int at = 0; at < count; at++) {
        if (entries[at]->d_name[0] != '.' && !text_starts_with(entries[at]->d_name, "uncore"))
            read_source(facts, origin, entries[at]->d_name);
        free(entries[at]);
    }
}

/* Returns whether there was any. */
static bool read_files(struct facts *facts, struct origin *origin)
{
    bool found = false;

    for (int file = 0; file < FILE_COUNT; file++) {
        char *text = facts->files[file] = read_start(origin, files[file].path);

        if (text && files[file].redact)
            files[file].redact(text);
        found |= text && (*text || files[file].redact == keep_nothing);
    }
    read_sources(facts, origin);
    return found || facts->source_count;
}

void facts_gather(struct facts *facts)
{
    *facts = (struct facts){0};
    cpuid_read(&facts->cpuid);
    read_files(facts, &(struct origin){.root = ""});

    char *cpuinfo = facts->files[FILE_CPUINFO];
    char *second_cpu = cpuinfo ? strstr(cpuinfo, "\n\nprocessor") : NULL;

    if (second_cpu)
        *second_cpu = '\0';
}

bool facts_load(struct facts *facts, const char *folder, struct error *error)
{
    AUTO_FREE char *root = realpath(folder, NULL);
    AUTO_CLOSE int fd = root ? open(root, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

    *facts = (struct facts){0};
    if (fd < 0) {
        error_system(error, errno, "cannot read the capture %s", folder);
        return error_remedy(error, "name a folder that 'probe --capture' wrote");
    }

    struct origin origin = {.root = text_equal(root, "/") ? "" : root, .error = error};
    AUTO_FREE char *cpuid = read_start(&origin, CPUID_PATH);

    cpuid_parse(&facts->cpuid, cpuid ? cpuid : "");
    if (cpuid && *cpuid && !facts->cpuid.count) {
        error_set(error, "cannot read %s/" CPUID_PATH ": it has no raw CPUID leaves", folder);
        return error_remedy(error, "write it with: cpuid -1 -r > " CPUID_PATH);
    }
    if (read_files(facts, &origin) || facts->cpuid.count || origin.has_failed)
        return !origin.has_failed;
    error_set(error, "%s is no capture: it has no readable " CPUID_PATH ", sys/ or proc/ files",
              folder);
    return error_remedy(error, "make one on the machine in question: virtprof probe --capture DIR");
}

void facts_release(struct facts *facts)
{
    TABLE_EACH (text, facts->files)
        free(*text);
    *facts = (struct facts){0};
}

const char *facts_path(enum facts_file file)
{
    return files[file].path;
}

const char *facts_text(const struct facts *facts, enum facts_file file)
{
    return facts->files[file] ? facts->files[file] : "";
}

int64_t facts_number(const struct facts *facts, enum facts_file file)
{
    const char *text = facts_text(facts, file);
    char *end;
    int64_t number = strtoll(text, &end, 10);

    return end == text ? FACTS_UNKNOWN : number;
}

char *facts_cpuinfo(const struct facts *facts, const char *key)
{
    for (const char *line = facts_text(facts, FILE_CPUINFO); *line;) {
        const char *end = strchrnul(line, '\n');

        if (text_starts_with(line, key)) {
            const char *colon = line + strlen(key) + strspn(line + strlen(key), " \t");

            if (*colon == ':') {
                AUTO_FREE char *value = duplicate(colon + 1, end - colon - 1);

                return text_copy(text_trim(value));
            }
        }
        line = end + (*end != '\0');
    }
    return text_copy("");
}

bool facts_has_cpu_flag(const struct facts *facts, const char *flag)
{
    AUTO_FREE char *flags = facts_cpuinfo(facts, "flags");

    for (char *rest = flags, *word; (word = strsep(&rest, " \t"));) {
        if (text_equal(word, flag))
            return true;
    }
    return false;
}

bool facts_has_source(const struct facts *facts, const char *prefix)
{
    for (size_t at = 0; at < facts->source_count; at++) {
        if (text_starts_with(facts->sources[at].name, prefix))
            return true;
    }
    return false;
}

void read_instance_id(char id[static 32])
{
    AUTO_FREE char *tag = read_start(&(struct origin){.root = ""}, DMI "board_asset_tag");
    bool is_id = tag && text_starts_with(tag, "i-") && strlen(tag) > 2 && strlen(tag) < 32 &&
                 !tag[2 + strspn(tag + 2, "0123456789abcdef")];

    snprintf(id, 32, "%s", is_id ? tag : "");
}
