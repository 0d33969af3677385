#include "agent/ptrace/event_queue.h"

#include "common/clock.h"

#include <string.h>
#include <sys/eventfd.h>

#define URGENT_SIZE MIB
#define SAMPLES_LIMIT (16 * MIB)
#define QUEUE_LIMIT (SAMPLES_LIMIT + 4 * MIB) /* samples cannot crowd out the other news */

bool news_queue_start(struct news_queue *queue)
{
    *queue = (struct news_queue){
        .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    return queue->fd >= 0;
}

void news_queue_release(struct news_queue *queue)
{
    descriptor_auto(&queue->fd);
    buffer_release(&queue->incoming);
    buffer_release(&queue->taken);
}

void news_tell(struct news_queue *queue, struct news news)
{
    bool is_sample = news.kind == NEWS_SAMPLE;

    news.time = clock_monotonic();
    pthread_mutex_lock(&queue->lock);

    size_t size = queue->incoming.size;

    if (size < (is_sample ? SAMPLES_LIMIT : QUEUE_LIMIT)) {
        buffer_append(&queue->incoming, &news, sizeof(news));
        buffer_append(&queue->incoming, news.user.stack, news.user.stack_size);
    } else {
        queue->dropped += is_sample;
    }
    pthread_mutex_unlock(&queue->lock);

    /* A new program's mappings can be read only while it lives. */
    if (news.kind == NEWS_EXEC || size > URGENT_SIZE)
        eventfd_write(queue->fd, 1);
}

static void take_incoming(struct news_queue *queue)
{
    struct buffer spent = queue->taken;
    eventfd_t count;

    eventfd_read(queue->fd, &count);
    spent.size = queue->read_at = 0;
    pthread_mutex_lock(&queue->lock);
    queue->taken = queue->incoming;
    queue->incoming = spent;
    pthread_mutex_unlock(&queue->lock);
}

bool news_next(struct news_queue *queue, int64_t time, struct news *news)
{
    if (queue->read_at == queue->taken.size)
        take_incoming(queue);
    if (!queue->taken.size)
        return false;
    memcpy(news, queue->taken.bytes + queue->read_at, sizeof(*news));
    if (news->time > time)
        return false;
    news->user.stack = queue->taken.bytes + queue->read_at + sizeof(*news);
    queue->read_at += sizeof(*news) + news->user.stack_size;
    return true;
}

uint64_t news_take_dropped(struct news_queue *queue)
{
    pthread_mutex_lock(&queue->lock);

    uint64_t dropped = queue->dropped;

    queue->dropped = 0;
    pthread_mutex_unlock(&queue->lock);
    return dropped;
}
