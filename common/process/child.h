/*
 * A forked copy of this program that does one job. It holds none of the parent's descriptors, takes
 * no signal to stop, and logs through the parent. One that cannot be killed is abandoned: a read
 * from a file system that does not answer may never return.
 */
#pragma once

#include "common/process/channel.h"

#define CHILD_NAME_PREFIX "virtprof-"

struct child {
    pid_t pid; /* 0 if there is none */
    struct channel channel;
};

#define NO_CHILD ((struct child){.channel = NO_CHANNEL})

struct child_job {
    const char *name; /* follows CHILD_NAME_PREFIX; at most six characters */
    void (*run)(void *context, struct channel *parent);
    void *context;
    int kept[4]; /* descriptors that it keeps, apart from zeros */
};

/* The child is killed when the calling thread ends. */
bool child_start(struct child *child, const struct child_job *job, struct error *error);
/* For a child that has changed its user, which the kernel takes as a reason to forget that. */
void child_follow_parent(void);

#define CHILD_ABANDONED (-1)

/*
 * Closes the channel, gives the child `patience` to end, and then kills it. Returns its status as
 * waitpid() does, or CHILD_ABANDONED.
 */
int child_finish(struct child *child, int64_t patience);
/* "crashed (segmentation fault)", for such a status. The caller frees it. */
char *child_describe_end(int status);

/* The PID of the process that the user started, also in its children. */
pid_t child_main_pid(void);
/* Whether a process with this name is that one, or one of its children of this kind. */
bool child_is_ours(pid_t pid, const char *name);
