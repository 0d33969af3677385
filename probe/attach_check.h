/* Which samplers could attach to a running process. The process does not notice the asking. */
#pragma once

#include "probe/probe_result.h"

struct prospect {
    struct subject subject;
    struct sampler_verdict samplers[SAMPLER_NONE];
    enum sampler_kind sampler; /* the one that auto would end up with */
};

/* The name of the ptrace sampler's thread. It lets go at once, so it is in no one's way. */
#define TRACER_NAME "virtprof-tracer"

/* The errno with which ptrace would be refused, or 0. */
int prospect_of_tracing(const struct subject *subject);

/* Needs a survey of this machine. */
void prospect_try(const struct survey *survey, pid_t pid, struct prospect *prospect);
/* Whether it can be profiled, if only with --sampler ptrace. */
bool prospect_has_sampler(const struct prospect *prospect);
