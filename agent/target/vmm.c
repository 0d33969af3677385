#include "agent/target/vmm.h"

#include "agent/broker/client.h"
#include "common/file.h"
#include "common/task.h"
#include "common/text.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define COMMAND_LINE_LIMIT (256 * KIB)
#define DESCRIPTORS_SEARCHED 1024 /* a VMM opens KVM early */
#define CACHE_SIZE 4096
#define FIRST_RETRY (20 * MILLISECOND)
#define SEV_POLICY_ES 4

#define SET(field, text) snprintf(field, sizeof(field), "%s", text)

static bool expects_kvm;

static bool fits(const char *pattern, const char *text)
{
    return fnmatch(pattern, text, FNM_EXTMATCH) == 0;
}

bool vmm_is_qemu(const char *comm)
{
    return fits("@(qemu-system-*|qemu-kvm|kvm)", comm);
}

/* NAME, or guest=NAME,debug-threads=on. Two commas stand for one. */
static void take_qemu_name(const char *value, struct vmm *vmm)
{
    const char *later = strstr(value, ",guest="), *at = later ? later + 1 : value;
    bool has_key = text_starts_with(at, "guest=");
    size_t size = 0;

    for (at += has_key ? strlen("guest=") : 0;
         *at && (*at != ',' || *++at == ',') && size + 1 < sizeof(vmm->domain); at++)
        vmm->domain[size++] = *at;
    vmm->domain[size] = '\0';
    if (!has_key && fits("@(debug-threads|process)=*", vmm->domain))
        *vmm->domain = '\0';
}

/* As sev-guest,policy=0x5 or in JSON. Plain SEV hides only memory. */
static void take_qemu_object(const char *value, struct vmm *vmm)
{
    const char *policy = strstr(value, "policy") ?: "";

    if (strstr(value, "tdx-guest"))
        SET(vmm->protection, "TDX");
    else if (strstr(value, "sev-snp-guest"))
        SET(vmm->protection, "SEV-SNP");
    else if (strstr(value, "sev-guest") &&
             strtoul(policy + strcspn(policy, "0123456789"), NULL, 0) & SEV_POLICY_ES)
        SET(vmm->protection, "SEV-ES");
}

static void take_id(const char *value, struct vmm *vmm)
{
    SET(vmm->id, value);
}

/* Of /run/web-1.sock, or of /run/web-1/api.sock. */
static void take_socket_name(const char *value, struct vmm *vmm)
{
    AUTO_FREE char *path = duplicate(value, strcspn(value, ","));
    char *name = (char *)text_basename(path);

    name += text_starts_with(name, "path=") ? strlen("path=") : 0;
    name[strcspn(name, ".")] = '\0';
    if (!fits("@(api|ch|*-api|cloud-hypervisor|fd=*)", name)) {
        SET(vmm->domain, name);
    } else if (name > path && name[-1] == '/') {
        name[-1] = '\0';
        SET(vmm->domain, text_basename(path));
    }
}

static const struct {
    const char *option;
    void (*take)(const char *value, struct vmm *vmm);
} options[] = {
    {"name", take_qemu_name},         {"uuid", take_id},
    {"object", take_qemu_object},     {"id", take_id}, /* Proxmox's and Firecracker's */
    {"api-socket", take_socket_name},
};

struct vmm vmm_parse(pid_t pid, const char *comm, struct cursor words)
{
    struct vmm vmm = {0};

    while (cursor_left(&words) && !words.failed) {
        const char *word = cursor_string(&words), *name = word + strspn(word, "-");
        size_t size = strcspn(name, "=");

        TABLE_EACH (known, options)
            if (name > word && strlen(known->option) == size &&
                text_starts_with(name, known->option))
                known->take(name[size] ? name + size + 1 : cursor_string(&words), &vmm);
    }
    if (!*vmm.domain && *vmm.id)
        SET(vmm.domain, vmm.id);
    if (!*vmm.domain)
        snprintf(vmm.domain, sizeof(vmm.domain), "%s-%d", comm, pid);
    return vmm;
}

bool vmm_is_named(const struct vmm *vmm, const char *pattern)
{
    return text_matches(pattern, vmm->domain) || strcasecmp(pattern, vmm->id) == 0;
}

static bool has_kvm_descriptor(pid_t pid)
{
    AUTO(array) pid_list descriptors = {0};

    task_list_descriptors(pid, &descriptors);
    for (size_t i = 0; i < MIN(descriptors.count, DESCRIPTORS_SEARCHED); i++) {
        AUTO_FREE char *link = file_read_link("/proc/%d/fd/%d", pid, descriptors.items[i]);

        if (link && text_starts_with(link, "anon_inode:kvm-v"))
            return true;
    }
    return false;
}

/* Nearly every process has none, so each is searched less often as it ages. */
static bool uses_kvm(pid_t pid, const struct task_status *status)
{
    static struct search {
        uint64_t start, image;
        int64_t next, pause;
        pid_t pid;
        bool has_found;
    } searches[CACHE_SIZE];
    struct search *search = &searches[pid % CACHE_SIZE];

    if (search->pid != pid || search->start != status->start || search->image != status->image)
        *search = (struct search){status->start, status->image, .pause = FIRST_RETRY, .pid = pid};
    if (!search->has_found && clock_monotonic() >= search->next) {
        search->has_found = has_kvm_descriptor(pid);
        search->next = clock_monotonic() + search->pause;
        search->pause = MIN(2 * search->pause, MINUTE);
    }
    return search->has_found;
}

/* Before Linux 6.4, vhost's workers are kernel threads. */
static pid_t employer_of(const struct task_status *status)
{
    if (!fits("@(vhost-|kvm-pit/)+([0-9])", status->name))
        return 0;
    return (pid_t)strtol(status->name + strcspn(status->name, "0123456789"), NULL, 10);
}

bool kvm_is_loaded(void)
{
    return access("/sys/class/misc/kvm", F_OK) == 0;
}

bool vmm_read(pid_t pid, const char *pattern, struct vmm *vmm)
{
    struct task_status status;

    if (!task_read_live_process(pid, &status) ||
        (status.is_kernel_thread &&
         (!(pid = employer_of(&status)) || !task_read_live_process(pid, &status))) ||
        (!vmm_is_qemu(status.name) && !(kvm_is_loaded() && uses_kvm(pid, &status))))
        return false;

    AUTO_FREE char *words = reallocate(NULL, COMMAND_LINE_LIMIT, 1);
    size_t size = task_read_arguments(pid, words, COMMAND_LINE_LIMIT);

    *vmm = vmm_parse(pid, status.name, cursor_over(words, size));
    return size && (!pattern || vmm_is_named(vmm, pattern));
}

void vmm_expect_kvm(void)
{
    expects_kvm = true;
}

bool vmm_of(pid_t pid, const char *name, struct vmm *vmm)
{
    if (!broker_is_connected())
        return vmm_read(pid, NULL, vmm);
    if (!expects_kvm && !vmm_is_qemu(name))
        return false;

    struct broker_reply reply = broker_ask(BROKER_CALL(REQUEST_NAME_DOMAIN, &pid));

    return !reply.code && MESSAGE_READ(&reply.body, vmm);
}

int vmm_vcpu_number(const char *thread_name)
{
    if (!fits("@(CPU +([0-9])/KVM|?(fc_|crosvm_|kvm-)vcpu?([ -])+([0-9]))", thread_name))
        return -1;
    return (int)strtol(thread_name + strcspn(thread_name, "0123456789"), NULL, 10);
}
