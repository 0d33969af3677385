/*
 * Two builds of a program give the same function different names and modules. This renames those of
 * two profiles, so that what is the same is spelt the same.
 */
#pragma once

#include "report/profile/profile.h"

void function_match(struct profile *base, struct profile *current);

/* Without what a compiler adds or numbers: clones, lambdas and closures. The caller frees it. */
char *function_stable_name(const char *name);
