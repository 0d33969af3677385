/*
 * Rings when any thread calls exec, takes a name or exits. Only that news cannot wait: it may be a
 * new target, whose files go when it does, or the last one. So until then an agent can doze.
 */
#pragma once

#include "common/base.h"

struct doorbell;

/* NULL where BPF is not to be had, or is older than Linux 5.8. */
struct doorbell *doorbell_new(void);
void doorbell_free(struct doorbell *doorbell);

/* Readable from a ring until its answer. */
int doorbell_fd(const struct doorbell *doorbell);
/* Whether it has rung since the last answer. */
bool doorbell_answer(struct doorbell *doorbell);
