/* What the tracing thread tells the agent's thread, through a queue that neither waits on. */
#pragma once

#include "agent/target/process_table.h"
#include "agent/unwind/unwind.h"
#include "common/buffer.h"

#include <pthread.h>

enum news_kind {
    NEWS_SAMPLE,
    NEWS_BIRTH,
    NEWS_EXEC,
    NEWS_EXIT,
    NEWS_REFUSAL, /* a thread ran, but might not be stopped */
    NEWS_SHORT_WRITE,
};

struct news {
    enum news_kind kind;
    int64_t time;
    struct task_id task;
    pid_t parent;              /* of a birth: the process in which it happened */
    struct task_status status; /* of a sample or an exec */
    int64_t cpu_time;          /* that a sample or a refusal stands for */
    struct snapshot user;      /* of a sample */
};

struct news_queue {
    int fd; /* an eventfd: readable when there is news that should not wait */
    pthread_mutex_t lock;
    struct buffer incoming;
    uint64_t dropped; /* samples for which there was no room */

    /* The reader's. */
    struct buffer taken;
    size_t read_at;
};

/* On failure the cause is in errno. Either way, the queue must be released. */
bool news_queue_start(struct news_queue *queue);
void news_queue_release(struct news_queue *queue);

/* Copies it, with its stack, and gives it the present time. */
void news_tell(struct news_queue *queue, struct news news);
/* The oldest, unless it is later than `time`. Its stack lasts until the next call. */
bool news_next(struct news_queue *queue, int64_t time, struct news *news);
/* Since the last call. */
uint64_t news_take_dropped(struct news_queue *queue);
