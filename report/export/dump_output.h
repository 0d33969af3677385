/* A dump of threads, for people or as JSON. */
#pragma once

#include "report/analysis/thread_groups.h"

#include <stdio.h>

void dump_write_text(struct profile *profile, const struct thread_groups *groups, FILE *out);
void dump_write_json(struct profile *profile, const struct thread_groups *groups, FILE *out);
