#include "agent/ptrace/event_queue.h"

#include "common/clock.h"

#include <string.h>
#include <sys/eventfd.h>

#define URGENT_SIZE MIB
#define SAMPLES_LIMIT (16 * MIB)
#define QUEUE_LIMIT (SAMPLES_LIMIT + 4 * MIB) /* samples cannot crowd out the other events */

bool event_queue_start(struct event_queue *queue)
{
    *queue = (struct event_queue){
        .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    return queue->fd >= 0;
}

void event_queue_release(struct event_queue *queue)
{
    descriptor_auto(&queue->fd);
    buffer_release(&queue->incoming);
}

void event_queue_push(struct event_queue *queue, struct tracer_event event)
{
    bool is_sample = event.kind == TRACER_SAMPLE;

    event.time = clock_monotonic();
    pthread_mutex_lock(&queue->lock);

    size_t size = queue->incoming.size;

    if (size < (is_sample ? SAMPLES_LIMIT : QUEUE_LIMIT)) {
        buffer_append(&queue->incoming, &event, sizeof(event));
        buffer_append(&queue->incoming, event.user.stack, event.user.stack_size);
        buffer_append(&queue->incoming, event.user.capture, event.user.capture_size);
    } else {
        queue->dropped += is_sample;
    }
    pthread_mutex_unlock(&queue->lock);

    /* A new program's mappings can be read only while it lives. */
    if (event.kind == TRACER_EXEC || size > URGENT_SIZE)
        eventfd_write(queue->fd, 1);
}

uint64_t event_queue_take(struct event_queue *queue, struct buffer *events)
{
    struct buffer spent = *events;
    eventfd_t count;

    eventfd_read(queue->fd, &count);
    spent.size = 0;
    pthread_mutex_lock(&queue->lock);

    uint64_t dropped = queue->dropped;

    *events = queue->incoming;
    queue->incoming = spent;
    queue->dropped = 0;
    pthread_mutex_unlock(&queue->lock);
    return dropped;
}
