/* The uplink's thread, and the state that it shares with uplink.c. */
#pragma once

#include "agent/uplink/earlier_runs.h"
#include "agent/uplink/link.h"
#include "agent/uplink/uplink.h"

#include <pthread.h>

enum stage {
    STAGE_SAMPLING,
    STAGE_ENDING,
    STAGE_STOPPING,
};

struct uplink {
    struct uplink_options options;
    struct token token;
    SSL_CTX *tls;
    Virtprof__Machine *machine; /* a copy: the agent rewrites its own after a pause */
    Virtprof__Hello hello;
    char *asset_tag;
    struct spool_folder folder;
    struct remote_control *remote; /* NULL unless control is allowed */

    pthread_t thread;
    bool has_thread;
    int has_more_to_send, stage_changed, thread_ended; /* eventfds */

    /* The thread holds the lock except while it waits. */
    pthread_mutex_t lock;
    struct spool *spool;
    struct backlog *backlog; /* the spool's */
    enum stage stage;
    bool has_warned_of_drops;

    /* The thread's, until it is joined. */
    earlier_run_list earlier_runs;
    enum stage stage_seen;
    unsigned failures, timeouts; /* in a row */
    char *guest;
    struct error trouble;
    int64_t warned_at; /* of `trouble`; 0 while all is well */
    bool is_refused;
};

/* A thread's function, for a struct uplink. It ends when all is delivered, refused or stopped. */
void *delivery_run(void *context);
