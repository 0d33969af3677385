/*
 * Frames over a descriptor that never blocks, with or without TLS. Whenever the descriptor is
 * ready, its owner calls wire_receive(), then wire_next() until that is FRAME_INCOMPLETE, then
 * wire_flush(). With TLS, the thread must block or ignore SIGPIPE.
 */
#pragma once

#include "proto/framing.h"
#include "proto/net/tls.h"

/* The run id of a message that is about no run. */
#define NO_RUN ((ProtobufCBinaryData){RUN_ID_SIZE, (uint8_t[RUN_ID_SIZE]){0}})

/* A copy of any message that outlives its codec, to be freed by its type's free_unpacked(). */
void *message_copy(const ProtobufCMessage *message);
/* Counts those of the messages in it too, but for those in a oneof. */
uint64_t message_count_unknown_fields(const ProtobufCMessage *message);

struct wire;

/* Takes over `fd`. `tls` is a client's or a server's context, or NULL. */
struct wire *wire_new(int fd, SSL_CTX *tls);
void wire_free(struct wire *wire);

void wire_queue_preamble(struct wire *wire);
bool wire_queue(struct wire *wire, struct codec *codec, const Virtprof__Message *message,
                struct error *error);
/* Writes as much of what is queued as can go now. */
bool wire_flush(struct wire *wire, struct error *error);
size_t wire_unsent(const struct wire *wire);
bool wire_waits_to_write(const struct wire *wire);

/* Reads once. If the other end has closed, the error's code is EPIPE. */
bool wire_receive(struct wire *wire, struct error *error);
/* A frame of more than `size_limit` bytes, packed or unpacked, is refused at its header. */
struct frame_result wire_next(struct wire *wire, struct codec *codec, size_t size_limit,
                              struct error *error);
/* Drops what was received and not yet read. */
void wire_discard(struct wire *wire);

uint64_t wire_received(const struct wire *wire);
/* The work that the other end has caused so far: bytes received, plus bytes unpacked. */
uint64_t wire_cost(const struct wire *wire);
size_t wire_memory(const struct wire *wire);
