/* Messages to bytes and back. virtprof.proto describes the framing. */
#pragma once

#include "common/buffer.h"
#include "common/error.h"
#include "proto/virtprof.pb-c.h"

#define STREAM_VERSION 1
#define RUN_ID_SIZE 16
#define PREAMBLE_MARK "VIRTPROF"
#define PREAMBLE_SIZE 16
#define FRAME_HEADER_SIZE 20
#define FRAME_PAYLOAD_LIMIT (8 * MIB)
#define FRAME_UNPACKED_LIMIT (16 * MIB)
/* Two bytes of protobuf can ask for a struct of a hundred, so decoding has a cap of its own. */
#define FRAME_DECODED_LIMIT (64 * MIB)

/* Holds compression state and scratch space. One thread can use it for any number of streams. */
struct codec;

struct codec *codec_new(void);
void codec_free(struct codec *codec);
DEFINE_AUTO(codec)

void frame_write_preamble(struct buffer *out);
/* Appends one frame. Fails only if the message is over a limit. */
bool frame_write(struct codec *codec, const Virtprof__Message *message, struct buffer *out,
                 struct error *error);

enum frame_status {
    FRAME_INCOMPLETE, /* more bytes are needed */
    FRAME_PREAMBLE,
    FRAME_MESSAGE,
    FRAME_NOISE,   /* lost or damaged bytes; reading can go on after them */
    FRAME_REFUSED, /* intact, but too new, over a limit or malformed; see the error */
};

struct frame_result {
    enum frame_status kind;
    size_t size;                /* bytes that it took up */
    Virtprof__Message *message; /* the codec's, until it reads again */
};

/* Reads whatever comes first in `bytes`. */
struct frame_result frame_read(struct codec *codec, const uint8_t *bytes, size_t size,
                               struct error *error);
