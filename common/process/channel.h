/*
 * Messages between two of our own processes: a type, bytes, and perhaps a descriptor. Neither end
 * trusts the other, so sizes are capped and nothing waits without a deadline unless it asks to.
 */
#pragma once

#include "common/buffer.h"
#include "common/cursor.h"
#include "common/wait.h"

#define CHANNEL_MESSAGE_LIMIT (128 * MIB)
#define CHANNEL_LOG 0 /* the type of a line for the receiver's log, which it never sees itself */

struct channel {
    int fd;
    struct buffer input;
    size_t taken;
    int waiting_fd; /* has come, and its message has not */
};

struct message {
    uint32_t type;
    struct cursor body; /* lasts until the next receive */
    int fd;             /* the receiver's to close; or -1 */
};

#define NO_CHANNEL ((struct channel){.fd = -1, .waiting_fd = -1})

/* On failure the cause is in errno. */
bool channel_pair(struct channel *one, struct channel *other);
/* Takes `fd`. */
struct channel channel_over(int fd);
void channel_release(struct channel *channel);
#define channel_auto channel_release

/* `fd` may be -1. Without a `wait` it blocks. False if the other end has gone, or does not read. */
bool channel_send(struct channel *channel, uint32_t type, const void *bytes, size_t size, int fd,
                  struct wait *wait);

enum channel_status {
    CHANNEL_MESSAGE,
    CHANNEL_EMPTY,
    CHANNEL_CLOSED, /* also by a message that is over the limit */
};

/* Waits until `deadline`, which may be in the past or INT64_MAX. */
enum channel_status channel_receive(struct channel *channel, int64_t deadline,
                                    struct message *message);
/* The same, until the wait ends. */
enum channel_status channel_await(struct channel *channel, struct wait *wait,
                                  struct message *message);

/* Copies the next bytes of a body, or zeros if there are too few. */
#define MESSAGE_READ(body, value) message_read(body, value, sizeof(*(value)))
bool message_read(struct cursor *body, void *into, size_t size);
/* The same for a struct error, whose texts it ends. */
bool message_read_error(struct cursor *body, struct error *error);
