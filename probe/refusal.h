/*
 * Why the kernel said no. It has a few errnos for a dozen causes, so these go through its checks in
 * its own order. They read nothing live, and return false, as an error's setters do.
 */
#pragma once

#include "probe/probe_result.h"

/* The bare cause, of a sampler that was refused on the caller itself or on its child. */
bool refusal_of_sampler(const struct probe_result *result, enum sampler_kind sampler, int code,
                        struct error *error);
/* The same for the ring buffer of an event that did open. */
bool refusal_of_ring(const struct probe_result *result, int code, struct error *error);
/* "cannot profile 812 (postgres): ..." */
bool refusal_of_process(const struct probe_result *result, const struct target_credentials *subject,
                        enum sampler_kind sampler, int code, struct error *error);

/* "ENOENT" */
const char *errno_name(int code);
