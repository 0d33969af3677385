/*
 * Delivers the outbox to one destination. Several records are under way at once, each in as many
 * requests as it takes, one after the other. Nothing here waits: the pusher's thread drives it.
 */
#pragma once

#include "host/push/flatten.h"
#include "host/push/progress.h"
#include "host/push/push_status.h"

/* What a thread's senders share. */
struct sender_tools {
    CURLM *multi;
    struct outbox *outbox;
    struct gzipper *gzipper;
    struct name_cache names;
};

struct sender;

/* All three must outlive it. */
struct sender *sender_new(struct destination *destination, struct sender_tools *tools,
                          struct push_status *status, const char *folder, struct error *error);
void sender_free(struct sender *sender);

/* Starts the requests that are due, if it may. Returns when to call it again at the latest. */
int64_t sender_run(struct sender *sender, bool may_start);
/* Takes a transfer of any sender's that has ended. */
void sender_take_result(CURL *handle, CURLcode result);

bool sender_is_busy(const struct sender *sender);
/* It needs nothing before this place in the outbox. */
uint64_t sender_oldest_place(const struct sender *sender);
