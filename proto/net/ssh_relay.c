#include "proto/net/ssh_relay.h"

void relay_write(struct buffer *out, enum relay_kind kind, const void *bytes, size_t size)
{
    uint8_t header[] = {kind, size, size >> 8, size >> 16, size >> 24};

    buffer_append(out, header, sizeof(header));
    buffer_append(out, bytes, size);
}

struct relay_packet relay_read(struct cursor *cursor)
{
    struct cursor ahead = *cursor;
    enum relay_kind kind = cursor_u8(&ahead);
    uint32_t size = cursor_u32(&ahead);
    bool is_one_byte = kind == RELAY_SIGNAL || kind == RELAY_EXIT;

    if (!ahead.failed &&
        (kind >= RELAY_INCOMPLETE || size > RELAY_PACKET_LIMIT || (is_one_byte && size != 1)))
        return (struct relay_packet){.kind = RELAY_MALFORMED};

    const uint8_t *bytes = cursor_take(&ahead, size);

    if (!bytes)
        return (struct relay_packet){.kind = RELAY_INCOMPLETE};
    *cursor = ahead;
    return (struct relay_packet){kind, bytes, size};
}
