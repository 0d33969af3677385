/* A source of samples. Each way of sampling is one table of these operations. */
#pragma once

#include "agent/batch/batcher.h"
#include "agent/offcpu/offcpu.h"
#include "agent/sampler/fallback_chain.h"
#include "common/process/channel.h"

/* What a sampler works with. All of it outlives the sampler. */
struct sampler_setting {
    const struct sampler_plan *plan;
    const struct sampling_options *options;
    const struct assessment *machine;
    const pid_list *first_targets; /* about to be attached */
    struct process_table *processes;
    struct stack_walker *walker;
    struct batcher *batcher;
    struct offcpu *waits; /* NULL unless off-CPU time is wanted */
    struct channel *supervisor;
    uint32_t types_before_events; /* sample types that come before those of the plan's events */
    bool may_read_stacks;         /* from the targets' memory, which a target can make slow */
};

/* The head of each sampler's own struct. */
struct sampler {
    const struct sampler_operations *operations;
    int fd;              /* readable when a drain is urgent */
    int64_t drain_every; /* and otherwise, how often one is due */
    bool is_user_only;
    bool sees_stolen;
    bool reports_waits;
    bool is_told_of_every_exec; /* so new targets need not be looked for */
    bool is_detached;           /* a change has taken it off every target */
    const char *why_no_capture; /* of frames on an interpreter's heap; NULL if it does capture */
    int64_t standstill;         /* that it has seen, and that is too long to be steal time */
};

struct sampler_operations {
    /* Only this runs with privileges. It starts no thread, and reads nothing of a target's. */
    struct sampler *(*open)(const struct sampler_setting *setting, struct error *error);
    void (*free)(struct sampler *sampler);

    /* As in struct process_watcher. A process that has gone fails with the code ESRCH. */
    bool (*attach)(struct sampler *sampler, pid_t pid, bool is_born, struct error *error);
    void (*detach)(struct sampler *sampler, pid_t pid);

    /* Hands the batcher what was sampled up to `time`, or until it is full. */
    void (*drain)(struct sampler *sampler, int64_t time);
    /* Takes up the rate of `plan`. False asks for a new worker. */
    bool (*set_rate)(struct sampler *sampler, const struct sampler_plan *plan);

    /* The rest may be NULL. */

    /* As in struct runtime_host. */
    void (*configure)(struct sampler *sampler, pid_t pid, const struct capture_settings *settings);
    /* Brackets work during which there can be no drain, such as naming a batch's frames. */
    void (*set_unattended)(struct sampler *sampler, bool is_unattended);
    /* Called after each regular drain. False asks for a new worker, as when a CPU has appeared. */
    bool (*tune)(struct sampler *sampler);
    /* Called about once a second, with the same result. */
    bool (*housekeep)(struct sampler *sampler);
    /* Hands the batcher what was summed rather than sampled, as of `time`. */
    void (*take_sums)(struct sampler *sampler, int64_t time);
    /* After a drain: counts also the losses that `housekeep` has not come to yet. */
    void (*count_losses)(struct sampler *sampler, int64_t end);
};

extern const struct sampler_operations per_cpu_sampler;
extern const struct sampler_operations per_thread_sampler;
extern const struct sampler_operations ptrace_sampler;
extern const struct sampler_operations null_sampler;
