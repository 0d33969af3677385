/* Finding the runtimes in a process, attaching to them, and saying why if that fails. */
#pragma once

#include "agent/runtime/runtime.h"
#include "agent/symbols/address_space.h"

#include <sys/queue.h>

#define NO_CAPTURE_WITHOUT_BPF \
    "that takes eBPF, or stopping the thread; run as root, or add --sampler ptrace"

/* What all processes share. It starts as zeros, but for the first four. */
struct runtime_host {
    struct module_cache *modules;
    /* Has the sampler capture a process's frames, or with NULL no longer. These may be NULL. */
    void (*configure)(void *context, pid_t pid, const struct capture_settings *settings);
    void (*tell)(void *context, const char *text);
    void *context;

    const char *why_no_capture; /* the sampler's; NULL if it captures */
    int64_t last_attached;
    size_t stacks, stacks_with_loss; /* since the last drain */
    int64_t prompt_until;
    struct source_frames *sources;
    TAILQ_HEAD(, found_runtime) by_use; /* least recent first; valid once there are sources */
    size_t cache_memory;
    unsigned told[RUNTIME_COUNT]; /* a bit for each obstacle */
};

enum runtime_obstacle {
    OBSTACLE_NONE,
    OBSTACLE_STARTING,
    OBSTACLE_NO_ACCESS,
    OBSTACLE_NO_MEMORY,
    OBSTACLE_VERSION,
    OBSTACLE_NO_CAPTURE,
};

struct found_runtime {
    struct runtime_process process;
    struct process_runtimes *owner;
    struct module *module; /* a reference to its file */
    uint64_t bias;         /* from an address in that to one in the process */
    enum attachment attachment;
    int memory_error; /* of the last try to open that */
    bool is_configured;
    int64_t next_try, try_interval;
    size_t memory_counted;
    TAILQ_ENTRY(found_runtime) use_link;
};

/* Starts as all zeros, but for the first three, and again at an exec. */
struct process_runtimes {
    struct runtime_host *host; /* NULL to look for none */
    struct address_space *space;
    pid_t pid;

    uint32_t edition; /* of the space, when it was last looked through */
    struct found_runtime *found[RUNTIME_COUNT];
    bool has_any;
};

void runtime_host_release(struct runtime_host *host);
/* Called after each drain: how soon the next should come, at the latest, for names to be found. */
int64_t runtime_host_drain_interval(struct runtime_host *host, int64_t now);
void process_runtimes_release(struct process_runtimes *owner);

/* After new mappings: attaches to the runtimes whose frames the sampler must be told to capture. */
void process_runtimes_prepare(struct process_runtimes *owner);
/* The same for a process that was running already, and also to the runtimes that attach early. */
void process_runtimes_adopt(struct process_runtimes *owner);
/* At a sample: attaches to any, where a try is due. It is cheap otherwise. */
void process_runtimes_refresh(struct process_runtimes *owner, int64_t now);
/* Keeps the caches within their limit. Call it between two stacks. */
void process_runtimes_trim(struct process_runtimes *owner);

static inline bool found_runtime_is_attached(const struct found_runtime *found)
{
    return found && (found->attachment == ATTACH_PARTLY || found->attachment == ATTACH_DONE);
}

enum runtime_obstacle found_runtime_obstacle(const struct found_runtime *found);
/* What will be named, or why not and the remedy. The caller frees it. */
char *found_runtime_explain(const struct found_runtime *found);
/* Tells of its obstacle, unless another process of this runtime has had it. */
void found_runtime_tell(struct found_runtime *found, const char *process_name);
