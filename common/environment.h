/* What a shell would have done for a value that did not pass through one. */
#pragma once

#include "common/base.h"

/* A copy of `path`, with $HOME in place of the tilde of a leading "~/". */
char *home_expand(const char *path);

/*
 * Files such as Docker's --env-file pass quotes, CRs and tildes on as they are. This rewrites
 * virtprof's own variables without them, and unsets those that are empty or switched off. It
 * must run before there are threads.
 */
void environment_normalize(void);
