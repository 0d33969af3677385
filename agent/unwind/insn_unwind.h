/* What machine code itself says of its frames, for code that has no tables, such as musl. */
#pragma once

#include "agent/elf/address_range.h"
#include "agent/elf/elf_file.h"
#include "agent/elf/instruction.h"
#include "agent/unwind/rule.h"

/*
 * Follows the code from `address` to a return, and gives the rule that the instructions on the
 * way imply, or RULE_NONE. A call that never returns can mislead it, so check where the rule leads.
 */
struct rule insn_trace_to_return(struct elf_file *file, uint64_t address, bool is_after_call);
/* The same for code that is in no file, from the cursor's place, and only within its bytes. */
struct rule insn_trace_generated(struct cursor code, bool is_after_call);
/* Likewise, where it was interrupted. The rule counts from the stack or the frame pointer. */
struct rule insn_trace_within(struct cursor code);

/* The rule that a function's prologue sets up, for the end of `code`, which begins with it. */
struct rule insn_trace_from_start(struct elf_file *file, struct range code);

/* The first from the cursor's place that does not go on to the next. Targets are offsets in its
 * bytes. */
struct instruction insn_find_way_out(struct cursor code);

/* What a function has yet to do, to build its frame. */
struct prologue {
    int32_t growth;  /* of the stack; until it sets the frame pointer, if it does */
    int32_t fp_slot; /* where it will save that, from the stack pointer now */
    bool saves_fp, saves_link, sets_fp;
};

/* Reads on from the cursor's place, past branches, to the first call or jump. */
struct prologue insn_read_prologue(struct cursor code);
/* By how much these instructions, taken in a row, grow the stack; or -1 if there is no telling. */
int32_t insn_stack_growth(struct elf_file *file, struct range code);
/* Whether a trap comes soon after `address`, with no branch and no use of the stack before it. */
bool insn_leads_to_trap(struct elf_file *file, uint64_t address);
/* Whether a call ends at the cursor's place. */
bool insn_follows_call(struct cursor code);
/* The call that ends at `address`. Its flow is FLOW_STOP if there is none. */
struct instruction insn_call_before(struct elf_file *file, uint64_t address);
/* The target of a call that comes straight after `address`, or 0. */
uint64_t insn_call_after(struct elf_file *file, uint64_t address);
/* Whether the code before `address` points the frame pointer into the stack, not just saves it. */
bool insn_sets_frame_pointer(struct elf_file *file, uint64_t address);
