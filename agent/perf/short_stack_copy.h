/* Samples for which the kernel could copy none of the user stack, or only its top. */
#pragma once

#include "agent/perf/perf_record.h"

/* NULL where none is missing, as while the kernel tears down or replaces a program. */
const struct snapshot *short_stack_copy_user_part(const struct perf_record *record,
                                                  struct thread *thread);

/*
 * For a truncated stack. The kernel stops copying at a page that was never touched, as in a
 * large local array. Reading it maps the shared page of zeros there, so later copies go on.
 */
void short_stack_copy_prevent(const struct snapshot *user, size_t size_asked,
                              struct thread *thread);
