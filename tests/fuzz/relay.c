/* The packets of --ssh. Written again, those that were read give the bytes that they came from. */
#include "proto/net/ssh_relay.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

/* A link can deliver any part of a packet, which must then be left for later. */
static void require_timeout(const uint8_t *bytes, size_t size)
{
    struct cursor part = cursor_over(bytes, size);

    require(relay_read(&part).kind == RELAY_INCOMPLETE && part.at == 0 && !part.failed);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct cursor cursor = cursor_over(bytes, size);
    AUTO(buffer) struct buffer again = {0};

    for (struct relay_packet packet; (packet = relay_read(&cursor)).kind < RELAY_INCOMPLETE;) {
        size_t start = again.size;

        require(packet.size == 1 || (packet.kind != RELAY_SIGNAL && packet.kind != RELAY_EXIT));
        relay_write(&again, packet.kind, packet.bytes, packet.size);
        require(again.size == cursor.at);
        require_timeout(bytes + start, (cursor.at - start) / 2);
        require_timeout(bytes + start, cursor.at - start - 1);
    }
    require(cursor.at == again.size && !cursor.failed);
    require(!again.size || memcmp(again.bytes, bytes, again.size) == 0);
    return 0;
}
