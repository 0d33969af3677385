/* Which samplers could attach to a running process. The process does not notice the asking. */
#pragma once

#include "probe/survey.h"

struct prospect {
    struct subject subject;
    struct sampler_verdict samplers[SAMPLER_NONE];
    enum sampler_kind sampler; /* the one that auto would end up with */
};

/* Needs a survey of this machine. */
void prospect_try(const struct survey *survey, pid_t pid, struct prospect *prospect);
