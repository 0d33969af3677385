#include "common/process/channel.h"

#include "common/log.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define READ_SIZE (16 * KIB)
#define KEPT_CAPACITY (256 * KIB)

struct header {
    uint32_t type, has_fd;
    uint64_t size;
};

union rights {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

struct channel channel_over(int fd)
{
    return (struct channel){.fd = fd, .waiting_fd = -1};
}

bool channel_pair(struct channel *one, struct channel *other)
{
    int ends[2] = {-1, -1};
    bool is_made = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0;

    *one = channel_over(ends[0]);
    *other = channel_over(ends[1]);
    return is_made;
}

void channel_release(struct channel *channel)
{
    descriptor_auto(&channel->fd);
    descriptor_auto(&channel->waiting_fd);
    buffer_release(&channel->input);
    *channel = NO_CHANNEL;
}

static void attach_descriptor(struct msghdr *message, union rights *rights, int fd)
{
    rights->header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(fd)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&rights->header), &fd, sizeof(fd));
    message->msg_control = rights;
    message->msg_controllen = sizeof(*rights);
}

bool channel_send(struct channel *channel, uint32_t type, const void *bytes, size_t size, int fd,
                  struct wait *wait)
{
    struct header header = {type, fd >= 0, size};
    struct iovec parts[] = {{&header, sizeof(header)}, {(void *)bytes, size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = LENGTH(parts)};
    union rights rights = {.bytes = {0}};

    if (fd >= 0)
        attach_descriptor(&message, &rights, fd);
    while (parts[0].iov_len || parts[1].iov_len) {
        ssize_t sent = sendmsg(channel->fd, &message, MSG_NOSIGNAL | (wait ? MSG_DONTWAIT : 0));

        if (sent < 0 && (errno == EINTR || (errno == EAGAIN && wait &&
                                            wait_for_descriptor(wait, channel->fd, POLLOUT))))
            continue;
        if (sent < 0)
            return false;
        message.msg_controllen = 0;
        TABLE_EACH (part, parts) {
            size_t done = MIN((size_t)sent, part->iov_len);

            part->iov_base = done ? (char *)part->iov_base + done : part->iov_base;
            part->iov_len -= done;
            sent -= (ssize_t)done;
        }
    }
    return true;
}

/* A read stops after bytes that came with a descriptor, so at most one is ever waiting. */
static ssize_t read_more(struct channel *channel, size_t wanted, int flags)
{
    struct iovec room = {buffer_reserve(&channel->input, wanted), wanted};
    union rights rights;
    struct msghdr message = {.msg_iov = &room,
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t got = recvmsg(channel->fd, &message, flags | MSG_CMSG_CLOEXEC);

    if (got <= 0)
        return got;
    channel->input.size += got;
    if (message.msg_controllen >= CMSG_LEN(sizeof(int)) && rights.header.cmsg_type == SCM_RIGHTS) {
        descriptor_auto(&channel->waiting_fd);
        memcpy(&channel->waiting_fd, CMSG_DATA(&rights.header), sizeof(int));
    }
    return got;
}

static void drop_taken(struct channel *channel)
{
    buffer_consume(&channel->input, channel->taken);
    channel->taken = 0;
    if (!channel->input.size && channel->input.capacity > KEPT_CAPACITY)
        buffer_release(&channel->input);
}

static enum channel_status receive_any(struct channel *channel, int64_t deadline,
                                       struct message *message)
{
    drop_taken(channel);
    for (;;) {
        struct cursor input = cursor_over(channel->input.bytes, channel->input.size);
        struct header header;

        MESSAGE_READ(&input, &header);
        if (header.size > CHANNEL_MESSAGE_LIMIT)
            return CHANNEL_CLOSED;

        struct cursor body = cursor_slice(&input, header.size);

        if (!input.failed) {
            channel->taken = input.at;
            *message = (struct message){header.type, body,
                                        header.has_fd ? take_descriptor(&channel->waiting_fd) : -1};
            return CHANNEL_MESSAGE;
        }

        bool blocks = deadline == INT64_MAX;
        int timeout = blocks ? 0 : clock_timeout_until(deadline);

        if (timeout && poll(&(struct pollfd){channel->fd, POLLIN, 0}, 1, timeout) == 0)
            return CHANNEL_EMPTY;

        size_t missing = sizeof(header) + header.size - channel->input.size;
        ssize_t got = read_more(channel, MAX(missing, READ_SIZE), blocks ? 0 : MSG_DONTWAIT);

        if (got == 0 || (got < 0 && errno != EINTR && errno != EAGAIN))
            return CHANNEL_CLOSED;
        if (got < 0 && !blocks && !timeout)
            return CHANNEL_EMPTY;
    }
}

enum channel_status channel_receive(struct channel *channel, int64_t deadline,
                                    struct message *message)
{
    /* An end that logs without pause must not hold this one for ever. */
    for (int lines = 0; lines < 100 || clock_monotonic() < deadline; lines++) {
        enum channel_status status = receive_any(channel, deadline, message);

        if (status != CHANNEL_MESSAGE || message->type != CHANNEL_LOG)
            return status;
        descriptor_auto(&message->fd);
        log_line((const char *)message->body.bytes, message->body.size);
    }
    return CHANNEL_EMPTY;
}

enum channel_status channel_await(struct channel *channel, struct wait *wait,
                                  struct message *message)
{
    enum channel_status status;

    do
        status = channel_receive(channel, clock_monotonic() + WAIT_SLICE, message);
    while (status == CHANNEL_EMPTY && wait_may_go_on(wait));
    return status;
}

bool message_read(struct cursor *body, void *into, size_t size)
{
    const void *bytes = cursor_take(body, size);

    if (bytes)
        memcpy(into, bytes, size);
    else
        memset(into, 0, size);
    return bytes;
}

bool message_read_error(struct cursor *body, struct error *error)
{
    bool is_read = MESSAGE_READ(body, error);
    uint8_t is_usage;

    memcpy(&is_usage, &error->is_usage, sizeof(is_usage));
    error->is_usage = is_usage;
    error->message[sizeof(error->message) - 1] = error->remedy[sizeof(error->remedy) - 1] = '\0';
    return is_read;
}
