#include "proto/net/wire.h"

#include "common/clock.h"
#include "common/cursor.h"

#include <errno.h>
#include <limits.h>
#include <openssl/err.h>
#include <sys/socket.h>
#include <unistd.h>

/* More than a TLS record, so that OpenSSL never holds bytes that poll() does not know of. */
#define READ_SIZE (24 * KIB)
#define FRAME_SIZES_OFFSET 4
#define RESYNC_AFTER SECOND

struct wire {
    int fd;
    SSL *tls;
    bool read_needs_to_write, write_needs_to_read; /* in a TLS handshake */
    struct buffer in, out;
    size_t taken; /* from the front of `in` */
    uint64_t received, examined;

    /* Of the unfinished frame at `taken`. */
    int64_t waiting_since;
    size_t searched;
};

void *message_copy(const ProtobufCMessage *message)
{
    AUTO_FREE uint8_t *packed = allocate(protobuf_c_message_get_packed_size(message) + 1, 1);
    size_t size = protobuf_c_message_pack(message, packed);

    return must_have(protobuf_c_message_unpack(message->descriptor, NULL, size, packed));
}

uint64_t message_count_unknown_fields(const ProtobufCMessage *message)
{
    uint64_t count = message->n_unknown_fields;

    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const void *value = (const char *)message + field->offset;

        if (field->type != PROTOBUF_C_TYPE_MESSAGE || field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
            continue;

        bool is_repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
        ProtobufCMessage *const *parts = is_repeated ? *(ProtobufCMessage * *const *)value : value;
        size_t length = is_repeated
                            ? *(const size_t *)((const char *)message + field->quantifier_offset)
                            : *parts != NULL;

        for (size_t at = 0; at < length; at++)
            count += message_count_unknown_fields(parts[at]);
    }
    return count;
}

struct wire *wire_new(int fd, SSL_CTX *tls)
{
    struct wire *wire = NEW(struct wire);

    wire->fd = fd;
    if (!tls)
        return wire;
    wire->tls = must_have(SSL_new(tls));
    SSL_set_fd(wire->tls, fd);
    if (SSL_CTX_get0_certificate(tls))
        SSL_set_accept_state(wire->tls);
    else
        SSL_set_connect_state(wire->tls);
    return wire;
}

void wire_free(struct wire *wire)
{
    if (!wire)
        return;
    SSL_free(wire->tls);
    close(wire->fd);
    buffer_release(&wire->in);
    buffer_release(&wire->out);
    free(wire);
}

static bool fail(int code, struct error *error)
{
    /* A terminal device says EIO once its other side is closed. */
    if (code && code != EPIPE && code != ECONNRESET && code != EIO)
        return error_system(error, code, "the connection broke");
    error_set(error, "the other end is closed");
    error->code = EPIPE;
    return false;
}

/* Judges a read or write that moved nothing: true if it should just be tried again later. */
static bool can_go_on(const struct wire *wire, int result, struct error *error)
{
    int code = result < 0 ? errno : 0;

    if (!wire->tls)
        return code == EAGAIN || code == EINTR || fail(code, error);
    switch (SSL_get_error(wire->tls, result)) {
    case SSL_ERROR_WANT_READ:
    case SSL_ERROR_WANT_WRITE:
        return true;
    case SSL_ERROR_SSL:
        return tls_error(error, "TLS failed");
    default:
        return fail(code, error);
    }
}

void wire_queue_preamble(struct wire *wire)
{
    frame_write_preamble(&wire->out);
}

bool wire_queue(struct wire *wire, struct codec *codec, const Virtprof__Message *message,
                struct error *error)
{
    return frame_write(codec, message, &wire->out, error);
}

static int write_some(struct wire *wire, const uint8_t *bytes, int size)
{
    if (wire->tls) {
        ERR_clear_error();
        return SSL_write(wire->tls, bytes, size);
    }

    ssize_t sent = send(wire->fd, bytes, size, MSG_NOSIGNAL);

    return (int)(sent < 0 && errno == ENOTSOCK ? write(wire->fd, bytes, size) : sent);
}

bool wire_flush(struct wire *wire, struct error *error)
{
    size_t sent = 0;
    bool is_open = true;

    wire->write_needs_to_read = false;
    while (sent < wire->out.size) {
        int size =
            write_some(wire, wire->out.bytes + sent, (int)MIN(wire->out.size - sent, INT_MAX));

        if (size <= 0) {
            is_open = can_go_on(wire, size, error);
            wire->write_needs_to_read = wire->tls && SSL_want_read(wire->tls);
            break;
        }
        sent += size;
    }
    buffer_consume(&wire->out, sent);
    if (!wire->out.size)
        buffer_release(&wire->out);
    return is_open;
}

size_t wire_unsent(const struct wire *wire)
{
    return wire->out.size;
}

bool wire_waits_to_write(const struct wire *wire)
{
    return wire->read_needs_to_write || (wire->out.size && !wire->write_needs_to_read);
}

bool wire_receive(struct wire *wire, struct error *error)
{
    uint8_t bytes[READ_SIZE]; /* not in `in`, so that a thousand quiet wires hold nothing */

    if (wire->tls)
        ERR_clear_error();

    int size = wire->tls ? SSL_read(wire->tls, bytes, sizeof(bytes))
                         : (int)read(wire->fd, bytes, sizeof(bytes));

    wire->read_needs_to_write = size <= 0 && wire->tls && SSL_want_write(wire->tls);
    if (size <= 0)
        return can_go_on(wire, size, error);
    buffer_consume(&wire->in, wire->taken);
    wire->taken = 0;
    buffer_append(&wire->in, bytes, size);
    wire->received += size;
    return true;
}

/*
 * A frame that lost bytes on a serial port would swallow whatever came next, until it had as many
 * as its header promised. So one that is slow to finish is searched for the preamble of a new
 * conversation. Others are not, since a build ID can be made to look like a preamble.
 */
static struct frame_result look_for_restart(struct wire *wire, const uint8_t *bytes, size_t size)
{
    struct frame_result incomplete = {.kind = FRAME_INCOMPLETE};
    AUTO(buffer) struct buffer preamble = {0};
    int64_t now = clock_monotonic();

    if (!wire->waiting_since)
        wire->waiting_since = now;
    if (now - wire->waiting_since < RESYNC_AFTER)
        return incomplete;
    frame_write_preamble(&preamble);

    const uint8_t *found =
        memmem(bytes + wire->searched, size - wire->searched, preamble.bytes, preamble.size);

    wire->searched = size - preamble.size;
    return found ? (struct frame_result){.kind = FRAME_NOISE, .size = found - bytes} : incomplete;
}

static struct frame_result read_frame(struct wire *wire, struct codec *codec, size_t size_limit,
                                      struct error *error)
{
    const uint8_t *bytes = wire->in.bytes + wire->taken;
    size_t size = wire->in.size - wire->taken;
    struct frame_result result = frame_read(codec, bytes, MIN(size, FRAME_HEADER_SIZE), error);

    if (result.kind != FRAME_INCOMPLETE || size < FRAME_HEADER_SIZE)
        return result;

    /* What is still incomplete after that many bytes is a frame with an intact header. */
    struct cursor header = cursor_over(bytes, FRAME_HEADER_SIZE);

    cursor_seek(&header, FRAME_SIZES_OFFSET);

    size_t packed = cursor_u32(&header), unpacked = cursor_u32(&header);

    if (MAX(packed, unpacked) > size_limit) {
        error_set(error, "a frame of %zu bytes, %zu unpacked, is over the limit of %zu", packed,
                  unpacked, size_limit);
        return (struct frame_result){.kind = FRAME_REFUSED, .size = FRAME_HEADER_SIZE};
    }
    result = frame_read(codec, bytes, size, error);
    if (result.kind == FRAME_INCOMPLETE)
        return look_for_restart(wire, bytes, size);
    wire->examined += result.kind == FRAME_NOISE ? packed : unpacked;
    return result;
}

struct frame_result wire_next(struct wire *wire, struct codec *codec, size_t size_limit,
                              struct error *error)
{
    if (wire->taken == wire->in.size)
        return (struct frame_result){.kind = FRAME_INCOMPLETE};

    struct frame_result result = read_frame(wire, codec, size_limit, error);

    if (result.kind != FRAME_INCOMPLETE)
        wire->waiting_since = wire->searched = 0;
    wire->taken += result.size;
    if (wire->taken == wire->in.size)
        wire_discard(wire);
    return result;
}

void wire_discard(struct wire *wire)
{
    buffer_release(&wire->in);
    wire->taken = wire->waiting_since = wire->searched = 0;
}

uint64_t wire_received(const struct wire *wire)
{
    return wire->received;
}

uint64_t wire_cost(const struct wire *wire)
{
    return wire->received + wire->examined;
}

size_t wire_memory(const struct wire *wire)
{
    return wire->in.capacity + wire->out.capacity;
}
