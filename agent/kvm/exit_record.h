/* Reads kvm_exit's record, in BPF or in a test. Whoever includes this defines READ_BYTES. */
#pragma once

#include "agent/kvm/exit_abi.h"

static inline __attribute__((always_inline)) __u64
record_read(const void *record, const volatile struct record_field *field)
{
    __u64 value = 0;

    if (field->size && field->size <= sizeof(value))
        READ_BYTES(&value, field->size, (const char *)record + field->offset);
    return value;
}

static inline __attribute__((always_inline)) struct exit_key
exit_record_read(const void *record, const volatile struct exit_layout *layout)
{
    struct exit_key key = {
        .address = record_read(record, &layout->address),
        .reason = record_read(record, &layout->reason),
        .isa = layout->arm_outcome.size ? ISA_ARM : record_read(record, &layout->isa),
    };

    if (key.isa == ISA_VMX)
        key.reason &= 0xffff; /* the rest is flags */
    if (layout->arm_outcome.size) {
        __u32 outcome = record_read(record, &layout->arm_outcome) & 0xff;

        key.reason = outcome == ARM_TRAP ? key.reason : ARM_NO_TRAP + outcome;
    }
    return key;
}
