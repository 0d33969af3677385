/* Options that several commands have. */
#pragma once

#include "agent/agent.h"
#include "common/cli/options.h"

extern const struct option_spec target_options[];   /* struct selection */
extern const struct option_spec sampling_options[]; /* struct sampling_options */
option_parser option_frequency;                     /* uint32_t */
option_parser option_repeat;                        /* uint64_t */
option_parser option_sampler;                       /* const char *, which is NULL for auto */

/* Refuses operands that stand beside a target without "--": they may be meant as targets. */
bool targets_check_operands(const struct arguments *arguments, struct error *error);
/*
 * Takes the operands as the command to profile; but beside other targets, "sleep 10" only limits
 * `duration`. With `required`, there must be some target.
 */
bool targets_finish(struct selection *targets, const struct arguments *arguments, bool required,
                    int64_t *duration, struct error *error);

/* Refuses to repeat a run that has no end of its own. */
bool repeat_check(uint64_t count, const struct selection *targets, int64_t duration,
                  struct error *error);

/* From now on SIGINT, SIGTERM and SIGHUP stop this agent; with NULL, they end the program again. */
void stop_on_signals(struct agent *agent);
