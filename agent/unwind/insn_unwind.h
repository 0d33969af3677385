/* What machine code itself says of its frames, for code that has no tables, such as musl. */
#pragma once

#include "agent/elf/address_range.h"
#include "agent/elf/elf_file.h"
#include "agent/unwind/instruction.h"
#include "agent/unwind/rule.h"

#define ANYWHERE ((struct range){0, UINT64_MAX})

/*
 * Follows the code from `address` to a return, and gives the rule that the instructions on the
 * way imply, or RULE_NONE. A call that never returns can mislead it, so check where the rule leads.
 */
struct rule insn_trace_to_return(struct elf_file *file, uint64_t address, bool is_after_call);
/* Spans all the code that runs in the frame of `function`, tail calls included; or is ANYWHERE. */
struct range insn_trace_reach(struct elf_file *file, uint64_t function);
/* The call that ends at `address`. Its flow is FLOW_STOP if there is none. */
struct instruction insn_call_before(struct elf_file *file, uint64_t address);
/* The target of a call that comes straight after `address`, or 0. */
uint64_t insn_call_after(struct elf_file *file, uint64_t address);
/* Whether the code before `address` points the frame pointer into the stack, not just saves it. */
bool insn_sets_frame_pointer(struct elf_file *file, uint64_t address);
