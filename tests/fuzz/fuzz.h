/* What the fuzzers share. Each defines the one function that libFuzzer calls. */
#pragma once

#include "common/cursor.h"
#include "common/memory.h"
#include "proto/framing.h"

#include <stdio.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static inline void require(bool holds)
{
    if (!holds)
        abort();
}

/*
 * No mutation survives a checksum, so an input is bare messages, each after a length of two bytes.
 * This frames those that decode, as a peer who is hostile but competent would.
 */
static inline struct buffer frames_from(struct codec *codec, const uint8_t *bytes, size_t size)
{
    struct cursor input = cursor_over(bytes, size);
    struct buffer frames = {0};
    struct error error;

    frame_write_preamble(&frames);
    while (cursor_left(&input)) {
        struct cursor packed = cursor_slice(&input, cursor_u16(&input));
        Virtprof__Message *message = virtprof__message__unpack(NULL, packed.size, packed.bytes);

        if (message)
            frame_write(codec, message, &frames, &error);
        virtprof__message__free_unpacked(message, NULL);
    }
    return frames;
}

static inline struct codec *lasting_codec(void)
{
    static struct codec *codec;

    return codec ? codec : (codec = codec_new());
}

static inline FILE *nowhere(void)
{
    static FILE *file;

    return file ? file : (file = must_have(fopen("/dev/null", "we")));
}
