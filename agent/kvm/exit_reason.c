#include "agent/kvm/exit_reason.h"

#include "common/text.h"
#include "proto/exit_names.h"

#include <stdio.h>

/* Numbers are given plus 1, so that a missing one is none. */
#define VMX(number) [ISA_VMX] = ((number) + 1)
#define SVM(number) [ISA_SVM] = ((number) + 1)
#define ARM(number) [ISA_ARM] = ((number) + 1)

static const struct {
    const char *name;
    uint32_t numbers[ISA_ARM + 1];
    enum exit_cause cause;
    uint32_t more_on_svm; /* numbers that follow, one for each register or vector */
} reasons[] = {
    {EXIT_HALT, {VMX(12), SVM(0x78), ARM(0x01)}, .cause = CAUSE_HALT},
    {EXIT_HALT, {SVM(0xa6)}, .cause = CAUSE_HALT},
    {"host interrupt", {VMX(1), SVM(0x60), ARM(ARM_NO_TRAP)}, .cause = CAUSE_INTERRUPT},
    /* Intel has one number for both, and KVM intercepts hardly any exception. */
    {"NMI or exception", {VMX(0)}, .cause = CAUSE_INTERRUPT},
    {"NMI", {SVM(0x61)}, .cause = CAUSE_INTERRUPT},
    {"SMI", {SVM(0x62)}, .cause = CAUSE_INTERRUPT},
    {"INIT", {VMX(3), SVM(0x63)}, .cause = CAUSE_INTERRUPT},
    {"SError", {ARM(ARM_NO_TRAP + 1)}, .cause = CAUSE_INTERRUPT},
    {"interrupt window", {VMX(7), SVM(0x64)}, .cause = CAUSE_INTERRUPT},
    {"NMI window", {VMX(8), SVM(0x74)}, .cause = CAUSE_INTERRUPT},
    {"preemption timer", {VMX(52)}, .cause = CAUSE_INTERRUPT},
    {"dirty log full", {VMX(62)}, .cause = CAUSE_INTERRUPT},
    {EXIT_CPUID, {VMX(10), SVM(0x72)}, .cause = CAUSE_INSTRUCTION},
    {EXIT_RDTSC, {VMX(16), SVM(0x6e)}, .cause = CAUSE_INSTRUCTION},
    {EXIT_RDTSC, {VMX(51), SVM(0x87)}, .cause = CAUSE_INSTRUCTION},
    {"rdpmc", {VMX(15), SVM(0x6f)}, .cause = CAUSE_INSTRUCTION},
    {EXIT_SPIN, {VMX(40), SVM(0x77)}, .cause = CAUSE_INSTRUCTION},
    {EXIT_MSR_READ, {VMX(31)}, .cause = CAUSE_INSTRUCTION},
    {EXIT_MSR_WRITE, {VMX(32)}, .cause = CAUSE_INSTRUCTION},
    {"MSR", {SVM(0x7c)}, .cause = CAUSE_INSTRUCTION},
    {"system register", {ARM(0x18)}, .cause = CAUSE_INSTRUCTION},
    {EXIT_PORT, {VMX(30), SVM(0x7b)}, .cause = CAUSE_INSTRUCTION},
    {EXIT_MMIO, {VMX(49)}, .cause = CAUSE_INSTRUCTION},
    {EXIT_PAGE_FAULT, {VMX(48), SVM(0x400), ARM(0x24)}, .cause = CAUSE_INSTRUCTION},
    {EXIT_PAGE_FAULT, {ARM(0x20)}, .cause = CAUSE_INSTRUCTION},
    {"hypercall", {VMX(18), SVM(0x81), ARM(0x16)}, .cause = CAUSE_INSTRUCTION},
    {"secure monitor call", {ARM(0x17)}, .cause = CAUSE_INSTRUCTION},
    {"floating point access", {ARM(0x07)}, .cause = CAUSE_INSTRUCTION},
    {"pointer authentication", {ARM(0x09)}, .cause = CAUSE_INSTRUCTION},
    {"SVE access", {ARM(0x19)}, .cause = CAUSE_INSTRUCTION},
    {"control register", {VMX(28), SVM(0x00)}, CAUSE_INSTRUCTION, 0x1f},
    {"control register", {SVM(0x65)}, .cause = CAUSE_INSTRUCTION},
    {"debug register", {VMX(29), SVM(0x20)}, CAUSE_INSTRUCTION, 0x1f},
    {"exception", {SVM(0x40)}, CAUSE_INSTRUCTION, 0x1f},
    {"descriptor table", {VMX(46), SVM(0x66)}, CAUSE_INSTRUCTION, 7},
    {"descriptor table", {VMX(47)}, .cause = CAUSE_INSTRUCTION},
    {"invlpg", {VMX(14), SVM(0x79)}, .cause = CAUSE_INSTRUCTION},
    {"invpcid", {VMX(58), SVM(0xa2)}, .cause = CAUSE_INSTRUCTION},
    {"wbinvd", {VMX(54), SVM(0x89)}, .cause = CAUSE_INSTRUCTION},
    {"xsetbv", {VMX(55), SVM(0x8d)}, .cause = CAUSE_INSTRUCTION},
    {"monitor", {VMX(39), SVM(0x8a)}, .cause = CAUSE_INSTRUCTION},
    {"mwait", {VMX(36), SVM(0x8b)}, .cause = CAUSE_INSTRUCTION},
    {"bus lock", {VMX(74), SVM(0xa5)}, .cause = CAUSE_INSTRUCTION},
    {EXIT_APIC, {VMX(44), SVM(0x402)}, .cause = CAUSE_INSTRUCTION},
    {EXIT_APIC, {VMX(56), SVM(0x401)}, .cause = CAUSE_INSTRUCTION},
    {EXIT_APIC, {VMX(45)}, .cause = CAUSE_INSTRUCTION},
    {EXIT_APIC, {VMX(43)}, .cause = CAUSE_INSTRUCTION},
    {"nested entry", {VMX(20), SVM(0x80)}, .cause = CAUSE_INSTRUCTION},
    {"nested entry", {VMX(24)}, .cause = CAUSE_INSTRUCTION},
    {"nested state", {VMX(23), SVM(0x82)}, CAUSE_INSTRUCTION, 3},
    {"nested state", {VMX(25)}, .cause = CAUSE_INSTRUCTION},
    {"triple fault", {VMX(2), SVM(0x7f)}, .cause = CAUSE_INSTRUCTION},
    {"call from a protected guest", {VMX(77), SVM(0x403)}, .cause = CAUSE_INSTRUCTION},
};

static const struct {
    enum exit_operand kind;
    uint64_t first, count;
    const char *name;
} operands[] = {
    {OPERAND_MSR_WRITE, 0x6e0, 1, DEVICE_TSC_DEADLINE},
    {OPERAND_MSR_WRITE, 0x838, 1, DEVICE_APIC_TIMER},
    {OPERAND_MSR_WRITE, 0x830, 1, DEVICE_IPI},
    {OPERAND_MSR_WRITE, 0x83f, 1, DEVICE_IPI},
    {OPERAND_MSR_WRITE, 0x80b, 1, DEVICE_EOI},
    {OPERAND_MSR_WRITE, 0x48, 2, "speculation control"},
    {OPERAND_MSR_WRITE, 0x38d, 4, "PMU"},
    {OPERAND_MSR_WRITE, 0xc0010200, 12, "PMU"},
    {OPERAND_MSR_WRITE, 0x40000020, 1, DEVICE_HYPERV_CLOCK},
    {OPERAND_PORT, 0x40, 4, DEVICE_PIT},
    {OPERAND_PORT, 0x70, 2, "RTC"},
    {OPERAND_PORT, 0x170, 8, "IDE"},
    {OPERAND_PORT, 0x1f0, 8, "IDE"},
    {OPERAND_PORT, 0x3f8, 8, "serial"},
    {OPERAND_PORT, 0x608, 1, DEVICE_PM_TIMER},
    {OPERAND_PORT, 0xb008, 1, DEVICE_PM_TIMER},
    {OPERAND_PORT, 0xcf8, 8, "PCI configuration"},
    {OPERAND_MMIO, 0xfec00000, 1, "I/O APIC"},
    {OPERAND_MMIO, 0xfed00000, 1, DEVICE_HPET},
    {OPERAND_MMIO, 0xfee00000, 1, DEVICE_APIC},
};

static void name_operand(const struct exit_key *key, struct exit_reason *reason)
{
    unsigned kind = key->operand_kind == OPERAND_MSR_READ ? OPERAND_MSR_WRITE : key->operand_kind;

    snprintf(reason->operand, sizeof(reason->operand), "%#llx", key->operand);
    TABLE_EACH (known, operands)
        if (key->isa != ISA_ARM && known->kind == kind &&
            key->operand - known->first < known->count)
            snprintf(reason->operand, sizeof(reason->operand), "%#llx (%s)", key->operand,
                     known->name);
}

/* The tracepoints that follow an exit say more than its number does. */
static const char *name_by_operand(const struct exit_key *key)
{
    static const char *const names[] = {[OPERAND_MSR_READ] = EXIT_MSR_READ,
                                        [OPERAND_MSR_WRITE] = EXIT_MSR_WRITE,
                                        [OPERAND_PORT] = EXIT_PORT,
                                        [OPERAND_MMIO] = EXIT_MMIO};

    return key->operand_kind < LENGTH(names) ? names[key->operand_kind] : NULL;
}

struct exit_reason exit_reason_of(const struct exit_key *key)
{
    struct exit_reason reason = {CAUSE_INSTRUCTION, "", ""};
    const char *name = NULL;

    TABLE_EACH (known, reasons) {
        uint32_t first = key->isa <= ISA_ARM ? known->numbers[key->isa] : 0;

        if (first && key->reason + 1 - first <= (key->isa == ISA_SVM ? known->more_on_svm : 0)) {
            name = known->name;
            reason.cause = known->cause;
        }
    }
    if (key->operand_kind == OPERAND_IS_WFE && key->operand) {
        name = EXIT_SPIN;
        reason.cause = CAUSE_INSTRUCTION;
    } else if (reason.cause == CAUSE_INSTRUCTION && name_by_operand(key)) {
        name = name_by_operand(key);
        if (!key->is_overflow)
            name_operand(key, &reason);
    }
    if (name)
        snprintf(reason.name, sizeof(reason.name), "%s", name);
    else
        snprintf(reason.name, sizeof(reason.name), "reason %#x", key->reason);
    return reason;
}
