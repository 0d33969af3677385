/* The agent's side of one conversation with a collector, as proto/link.proto describes it. */
#pragma once

#include "agent/uplink/remote_control.h"
#include "agent/uplink/spool.h"
#include "proto/net/wire.h"

struct link;

/* Takes over the wire; the rest must outlive the conversation. `remote control` may be NULL. */
struct link *link_new(struct wire *wire, struct spool *spool, struct remote_control *remote,
                      const Virtprof__Hello *introduction, int64_t timeout);
void link_free(struct link *conversation);
DEFINE_AUTO(link)

/*
 * Reads what has come and writes what can go, without waiting. A failure ends the conversation;
 * its code is EKEYREJECTED if the collector does not want to hear of this run again, or if
 * the run was meant for another.
 */
bool link_advance(struct link *conversation, struct error *error);
/* No more batches will be added: the End follows the last, and `timeout` applies from now on. */
void link_end_run(struct link *conversation, int64_t timeout);

/* When to advance again: on these poll() events, at this time, or when there is more to send. */
short link_events(const struct link *conversation);
int64_t link_deadline(const struct link *conversation);

/* The collector's name for this guest, or NULL until it has greeted. */
const char *link_guest(const struct link *conversation);
/* Whether the collector has acknowledged the End. */
bool link_is_done(const struct link *conversation);
