#include "proto/framing.h"

#include "common/array.h"
#include "common/cursor.h"

#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#define COMPRESSION_LEVEL 1
#define BLOCK_SIZE (64 * KIB)

static const uint8_t preamble_mark[8] = PREAMBLE_MARK;
static const uint8_t frame_mark[4] = {0xf5, 'V', 'P', 'F'};

struct codec {
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    struct buffer unpacked;

    /* The decoded message lives in blocks that are freed together. */
    ARRAY(void *) blocks;
    uint8_t *spare;
    size_t spare_size, decoded_size;
};

struct codec *codec_new(void)
{
    return NEW(struct codec);
}

static void forget_message(struct codec *codec)
{
    ARRAY_EACH (block, &codec->blocks)
        free(*block);
    codec->blocks.count = codec->spare_size = codec->decoded_size = 0;
}

void codec_free(struct codec *codec)
{
    if (!codec)
        return;
    ZSTD_freeCCtx(codec->compressor);
    ZSTD_freeDCtx(codec->decompressor);
    buffer_release(&codec->unpacked);
    forget_message(codec);
    ARRAY_RELEASE(&codec->blocks);
    free(codec);
}

static uint32_t checksum(const uint8_t *bytes, size_t size)
{
    return (uint32_t)crc32_z(0, bytes, size);
}

/* Appends a mark, some numbers, and the checksum of both. */
static void write_header(struct buffer *out, const uint8_t *mark, size_t mark_size,
                         const uint32_t *numbers, size_t count)
{
    size_t start = out->size;

    buffer_append(out, mark, mark_size);
    buffer_append(out, numbers, count * sizeof(*numbers));

    uint32_t sum = checksum(out->bytes + start, out->size - start);

    buffer_append(out, &sum, sizeof(sum));
}

void frame_write_preamble(struct buffer *out)
{
    write_header(out, preamble_mark, sizeof(preamble_mark), &(uint32_t){STREAM_VERSION}, 1);
}

bool frame_write(struct codec *codec, const Virtprof__Message *message, struct buffer *out,
                 struct error *error)
{
    size_t unpacked_size = virtprof__message__get_packed_size(message);

    if (unpacked_size > FRAME_UNPACKED_LIMIT)
        return error_set(error, "a message of %zu bytes is over the limit of %zu", unpacked_size,
                         FRAME_UNPACKED_LIMIT);
    if (!codec->compressor)
        codec->compressor = must_have(ZSTD_createCCtx());

    uint8_t *unpacked = buffer_reserve(&codec->unpacked, unpacked_size);
    size_t room = MIN(ZSTD_compressBound(unpacked_size), FRAME_PAYLOAD_LIMIT);
    uint8_t *payload = buffer_reserve(out, FRAME_HEADER_SIZE + room) + FRAME_HEADER_SIZE;

    virtprof__message__pack(message, unpacked);

    size_t size = ZSTD_compressCCtx(codec->compressor, payload, room, unpacked, unpacked_size,
                                    COMPRESSION_LEVEL);

    if (ZSTD_getErrorCode(size) == ZSTD_error_memory_allocation)
        must_have(NULL);
    if (ZSTD_isError(size))
        return error_set(error, "cannot compress a message of %zu bytes: %s", unpacked_size,
                         ZSTD_getErrorName(size));

    uint32_t numbers[] = {size, unpacked_size, checksum(payload, size)};

    write_header(out, frame_mark, sizeof(frame_mark), numbers, LENGTH(numbers));
    out->size += size;
    return true;
}

static void *allocate_decoded(void *context, size_t size)
{
    struct codec *codec = context;

    size = roundup(MAX(size, 1), sizeof(uint64_t));
    if (size > codec->spare_size) {
        size_t block_size = MAX(size, BLOCK_SIZE);

        if (block_size > FRAME_DECODED_LIMIT - codec->decoded_size)
            return NULL;
        codec->spare = reallocate(NULL, block_size, 1);
        codec->spare_size = block_size;
        codec->decoded_size += block_size;
        ARRAY_PUSH(&codec->blocks, codec->spare);
    }
    codec->spare += size;
    codec->spare_size -= size;
    return codec->spare - size;
}

static void keep_decoded(UNUSED void *context, UNUSED void *memory)
{
}

static Virtprof__Message *decode(struct codec *codec, const uint8_t *payload, size_t size,
                                 size_t unpacked_size)
{
    ProtobufCAllocator allocator = {allocate_decoded, keep_decoded, codec};
    uint8_t *unpacked = buffer_reserve(&codec->unpacked, unpacked_size);

    if (!codec->decompressor)
        codec->decompressor = must_have(ZSTD_createDCtx());
    forget_message(codec);
    if (ZSTD_decompressDCtx(codec->decompressor, unpacked, unpacked_size, payload, size) !=
        unpacked_size)
        return NULL;

    Virtprof__Message *message = virtprof__message__unpack(&allocator, unpacked_size, unpacked);

    return message && message->run_id.len == RUN_ID_SIZE ? message : NULL;
}

/* Noise reaches to the next byte that could begin something. */
static struct frame_result skip_noise(const uint8_t *bytes, size_t size)
{
    size_t at = 1;

    while (at < size && bytes[at] != preamble_mark[0] && bytes[at] != frame_mark[0])
        at++;
    return (struct frame_result){.kind = FRAME_NOISE, .size = at};
}

static bool header_checks_out(struct cursor *cursor)
{
    uint32_t sum = checksum(cursor->bytes, cursor->at);

    return cursor_u32(cursor) == sum;
}

static struct frame_result read_preamble(struct cursor cursor, struct error *error)
{
    cursor_take(&cursor, sizeof(preamble_mark));

    uint32_t version = cursor_u32(&cursor);
    bool is_intact = header_checks_out(&cursor);

    if (cursor.failed)
        return (struct frame_result){.kind = FRAME_INCOMPLETE};
    if (!is_intact)
        return skip_noise(cursor.bytes, cursor.size);
    if (version == STREAM_VERSION)
        return (struct frame_result){.kind = FRAME_PREAMBLE, .size = cursor.at};
    error_set(error, "it is in format version %u, and this virtprof reads version %d", version,
              STREAM_VERSION);
    error_remedy(error, "upgrade this virtprof");
    return (struct frame_result){.kind = FRAME_REFUSED, .size = cursor.at};
}

static struct frame_result read_message(struct codec *codec, struct cursor cursor,
                                        struct error *error)
{
    cursor_take(&cursor, sizeof(frame_mark));

    size_t size = cursor_u32(&cursor), unpacked_size = cursor_u32(&cursor);
    uint32_t sum = cursor_u32(&cursor);
    bool is_intact = header_checks_out(&cursor);

    if (cursor.failed)
        return (struct frame_result){.kind = FRAME_INCOMPLETE};
    if (!is_intact)
        return skip_noise(cursor.bytes, cursor.size);
    if (size > FRAME_PAYLOAD_LIMIT || unpacked_size > FRAME_UNPACKED_LIMIT) {
        error_set(error, "a frame of %zu bytes, %zu unpacked, is over the limits of %zu and %zu",
                  size, unpacked_size, FRAME_PAYLOAD_LIMIT, FRAME_UNPACKED_LIMIT);
        return (struct frame_result){.kind = FRAME_REFUSED, .size = cursor.at};
    }

    const uint8_t *payload = cursor_take(&cursor, size);

    if (!payload)
        return (struct frame_result){.kind = FRAME_INCOMPLETE};
    if (checksum(payload, size) != sum)
        return skip_noise(cursor.bytes, cursor.size);

    Virtprof__Message *message = decode(codec, payload, size, unpacked_size);

    if (!message)
        error_set(error, "a frame holds no valid message, or one that needs over %zu MiB",
                  FRAME_DECODED_LIMIT / MIB);
    return (struct frame_result){message ? FRAME_MESSAGE : FRAME_REFUSED, cursor.at, message};
}

struct frame_result frame_read(struct codec *codec, const uint8_t *bytes, size_t size,
                               struct error *error)
{
    if (!size)
        return (struct frame_result){.kind = FRAME_INCOMPLETE};
    if (memcmp(bytes, frame_mark, MIN(size, sizeof(frame_mark))) == 0)
        return read_message(codec, cursor_over(bytes, size), error);
    if (memcmp(bytes, preamble_mark, MIN(size, sizeof(preamble_mark))) == 0)
        return read_preamble(cursor_over(bytes, size), error);
    return skip_noise(bytes, size);
}
