/* How to get from one address to its caller, in few enough bytes to cache. */
#pragma once

#include "agent/symbols/module.h"
#include "agent/unwind/cfi_row.h"

enum rule_kind {
    RULE_NONE,     /* no table covers this code */
    RULE_OFFSETS,  /* the fields say it all */
    RULE_ROW,      /* it takes the table's whole row */
    RULE_SAVED_SP, /* the CFA is the word at base + cfa_offset, plus return_offset */
    /* In these three, of Go's runtime, the offsets hold only until it has changed stacks. */
    RULE_STACK_SWITCH,
    RULE_SYSTEM_STACK, /* it leaves a goroutine's stack for the thread's own, and will go back */
    RULE_STACK_GROWTH, /* likewise, before the function that called it has made its frame */
    RULE_PREEMPTION,   /* offsets, to a Go function that was interrupted rather than calling */
    RULE_SIGNAL,
    RULE_GO_CALLBACK, /* offsets, in the function by which C calls Go */
    RULE_GO_STAND_IN, /* offsets, in one that holds the place of all that runs on the thread's stack
                       */
    RULE_GO_SCHEDULER, /* offsets, in a function that lets go of the goroutine */
    RULE_OUTERMOST,
    RULE_FAKE_RETURN, /* outermost too: the start of a function, posing as a return address */
};

struct rule {
    uint8_t kind;          /* enum rule_kind */
    uint8_t base;          /* the register that the CFA is an offset from */
    bool has_frame_record; /* the caller's frame pointer is saved next to the return address */
    int32_t cfa_offset;
    int32_t return_offset; /* from the CFA; 0 if it is still in the link register */
    int32_t fp_offset;     /* from the CFA; 0 if the frame pointer is still the caller's */
};

#define RULE_OF_NO_FRAME \
    ((struct rule){RULE_OFFSETS, REGISTER_SP, false, CALL_PUSHES, -CALL_PUSHES, 0})
#define RULE_OF_FRAME_RECORD ((struct rule){RULE_OFFSETS, REGISTER_FP, true, 16, -8, -16})

/* `is_call` says that the frame's address is one less than a return address. */
struct rule rule_for(struct frame frame, bool is_call);
/* False if no DWARF table covers the frame. */
bool rule_find_row(struct frame frame, struct cfi_row *row, bool *is_signal_frame);
