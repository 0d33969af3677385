/* The framing: the bytes as they are, and as the payload of a frame whose checksums are right. */
#include "tests/fuzz/fuzz.h"

#include <zlib.h>

static void read_all(const uint8_t *bytes, size_t size)
{
    struct error error;

    while (size) {
        struct frame_result frame = frame_read(lasting_codec(), bytes, size, &error);

        if (frame.kind == FRAME_INCOMPLETE || frame.kind == FRAME_REFUSED)
            return;
        require(frame.size > 0 && frame.size <= size);
        bytes += frame.size;
        size -= frame.size;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct cursor input = cursor_over(bytes, size);
    uint32_t unpacked_size = cursor_u32(&input), payload_size = cursor_left(&input);
    const uint8_t *payload = bytes + input.at;
    uint32_t header[] = {0x465056f5, payload_size, unpacked_size, crc32(0, payload, payload_size),
                         0};
    AUTO(buffer) struct buffer frame = {0};

    read_all(bytes, size);
    header[4] = crc32(0, (const uint8_t *)header, 4 * sizeof(*header));
    buffer_append(&frame, header, sizeof(header));
    buffer_append(&frame, payload, payload_size);
    read_all(frame.bytes, frame.size);
    return 0;
}
