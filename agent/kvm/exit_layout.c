#include "agent/kvm/exit_layout.h"

#include "common/text.h"
#include "probe/event/tracefs.h"

#include <errno.h>
#include <string.h>

#define FIELD(name) offsetof(struct exit_layout, name)

/* An event's fields are together. */
static const struct {
    const char *event, *name;
    size_t offset;
} fields[] = {
    {"kvm_exit", "exit_reason", FIELD(reason)},
    {"kvm_exit", "esr_ec", FIELD(reason)},
    {"kvm_exit", "guest_rip", FIELD(address)},
    {"kvm_exit", "vcpu_pc", FIELD(address)},
    {"kvm_exit", "isa", FIELD(isa)},
    {"kvm_exit", "ret", FIELD(arm_outcome)},
    {"kvm_msr", "ecx", FIELD(msr)},
    {"kvm_msr", "write", FIELD(is_msr_write)},
    {"kvm_pio", "port", FIELD(port)},
    {"kvm_mmio", "gpa", FIELD(mmio)},
    {"kvm_wfx_arm64", "is_wfe", FIELD(is_wfe)},
};

/* "\tfield:unsigned long guest_rip;\toffset:16;\tsize:8;\tsigned:0;" */
void exit_layout_add(struct exit_layout *layout, const char *event, const char *format)
{
    TABLE_EACH (field, fields) {
        AUTO_FREE char *lead = text_format(" %s;\toffset:", field->name);
        const char *at = text_equal(field->event, event) ? strstr(format, lead) : NULL;
        const char *size = at ? strstr(at, "size:") : NULL;

        if (size)
            *(struct record_field *)((char *)layout + field->offset) = (struct record_field){
                strtoul(at + strlen(lead), NULL, 10), strtoul(size + strlen("size:"), NULL, 10)};
    }
}

bool exit_layout_read(struct exit_layout *layout, struct error *error)
{
    AUTO_CLOSE int tracefs = tracefs_open(error);

    if (tracefs < 0)
        return false;
    *layout = (struct exit_layout){0};
    TABLE_EACH (field, fields) {
        if (field > fields && text_equal(field->event, field[-1].event))
            continue;

        AUTO_FREE char *format = tracefs_read(tracefs, "kvm", field->event, "format");

        if (!format && errno == EACCES) {
            error_system(error, errno, "cannot read KVM's tracepoints");
            return error_remedy(error, "run as root");
        }
        exit_layout_add(layout, field->event, format ?: "");
    }
    if (layout->reason.size && layout->address.size)
        return true;
    error_set(error, "this kernel has no tracepoint kvm:kvm_exit");
    return error_remedy(error, "run this on the host, not in the guest; there, load KVM: "
                               "modprobe kvm_intel, or kvm_amd");
}
