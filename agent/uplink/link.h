/* The agent's side of one conversation with a collector, as proto/link.proto describes it. */
#pragma once

#include "agent/uplink/remote_control.h"
#include "agent/uplink/spool.h"
#include "proto/net/wire.h"

struct conversation;

/* Takes over the wire; the rest must outlive the conversation. `errands` may be NULL. */
struct conversation *conversation_new(struct wire *wire, struct spool *spool,
                                      struct errands *errands, const Virtprof__Hello *introduction,
                                      int64_t patience);
void conversation_free(struct conversation *conversation);
DEFINE_AUTO(conversation)

/*
 * Reads what has come and writes what can go, without waiting. A failure ends the conversation;
 * its code is EKEYREJECTED if the collector does not want to hear of this run again, or if
 * the run was meant for another.
 */
bool conversation_advance(struct conversation *conversation, struct error *error);
/* No more batches will be added: the End follows the last, and `patience` applies from now on. */
void conversation_end_run(struct conversation *conversation, int64_t patience);

/* When to advance again: on these poll() events, at this time, or when there is more to send. */
short conversation_events(const struct conversation *conversation);
int64_t conversation_deadline(const struct conversation *conversation);

/* The collector's name for this guest, or NULL until it has greeted. */
const char *conversation_guest(const struct conversation *conversation);
/* Whether the collector has acknowledged the End. */
bool conversation_is_done(const struct conversation *conversation);
