/* Which samplers could attach to a running process. The process does not notice the asking. */
#pragma once

#include "probe/probe_result.h"

struct attach_check {
    struct target_credentials subject;
    struct sampler_verdict samplers[SAMPLER_NONE];
    enum sampler_kind sampler; /* the one that auto would end up with */
};

/* The name of the ptrace sampler's thread. It lets go at once, so it is in no one's way. */
#define TRACER_NAME "virtprof-tracer"

/* The errno with which ptrace would be refused, or 0. */
int attach_check_of_tracing(const struct target_credentials *subject);

/* Needs a probe of this machine. */
void attach_check_try(const struct probe_result *result, pid_t pid, struct attach_check *check);
/* Whether it can be profiled, if only with --sampler ptrace. */
bool attach_check_has_sampler(const struct attach_check *check);
