/*
 * A capture is a folder. `records` has the sample type as 8 bytes, and then the records of the ring
 * buffers in order of time, with their copies of the stack. Under `files` is a copy of each file
 * that was mapped, at its whole path. A test may change those before it replays them.
 */
#pragma once

#include "agent/sampler/sampler.h"
#include "common/clock.h"

/* Runs the command to its end. */
bool capture_command(const char *folder, const struct sampler_plan *plan, char **command,
                     struct error *error);

/* The first drain gives all the samples, unless the batch fills. */
struct sampler *replay_sampler_new(const char *folder, const struct sampler_setting *setting,
                                   struct error *error);
