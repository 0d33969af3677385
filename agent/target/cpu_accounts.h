/*
 * The CPU time that the kernel counts for each target, beside the weight of the samples that were
 * taken in the same time. A report finds from the two what the sampler has missed.
 *
 * A live process has a clock. One that has ended shows only in the total of the parent that waited
 * for it, so those share one account. Where no target waited, its last moments are in neither sum.
 */
#pragma once

#include "common/buffer.h"
#include "common/cursor.h"
#include "common/task.h"
#include "proto/virtprof.pb-c.h"

struct cpu_accounts;
struct cpu_account;

enum account_opening {
    ACCOUNT_AT_BIRTH,
    ACCOUNT_LATE,     /* it is young, and was a target before it was found */
    ACCOUNT_FROM_NOW, /* from the next reading */
};

/* With `has_all`, whoever waits for a process is a target. */
struct cpu_accounts *cpu_accounts_new(bool has_all);

/* The account is valid until it is closed, which need not be the end of its process. */
struct cpu_account *cpu_account_open(struct cpu_accounts *accounts, pid_t pid, pid_t parent,
                                     enum account_opening opening);
void cpu_account_close(struct cpu_account *account);
/* As the process's samples have them. */
void cpu_account_name(struct cpu_account *account, const char *name, uint64_t start);
void cpu_account_add_sample(struct cpu_account *account, int64_t time, uint64_t weight);
void cpu_account_end_thread(struct cpu_account *account);

/* For the moment `time`. If that has passed, what was counted since is estimated and left out. */
void cpu_accounts_read(struct cpu_accounts *accounts, int64_t time);
size_t cpu_accounts_count(const struct cpu_accounts *accounts);
/* Notes that the sampler was off them all for a moment. */
void cpu_accounts_note_gap(struct cpu_accounts *accounts);
/* All that was read since the last call, whose result is then gone. `period` is a sample's. */
Virtprof__CpuTimes *cpu_accounts_settle(struct cpu_accounts *accounts, uint64_t period);

/* For the next worker, which then accounts for the time between the two. */
void cpu_accounts_write(const struct cpu_accounts *accounts, struct buffer *out);
void cpu_accounts_take_over(struct cpu_accounts *accounts, struct cursor *handover);
