/* What a VM exit was for, in the same words on Intel, AMD and arm64. */
#pragma once

#include "agent/kvm/exit_abi.h"

enum exit_cause {
    CAUSE_INSTRUCTION, /* the one at its address */
    CAUSE_INTERRUPT,   /* whatever ran there was only interrupted */
    CAUSE_HALT,
};

struct exit_reason {
    enum exit_cause cause;
    char name[32];
    char operand[48]; /* such as "0x6e0 (TSC deadline)", or empty */
};

struct exit_reason exit_reason_of(const struct exit_key *key);
