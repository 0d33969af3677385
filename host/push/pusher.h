/*
 * Forwards what a collector stores to Pyroscope and OpenTelemetry. The thread that commits puts
 * each row in the outbox, and a thread of the pusher's sends it from there, so no server can hold
 * up the store.
 */
#pragma once

#include "host/store/store.h"
#include "proto/control.pb-c.h"

#define DESTINATION_LIMIT 8
#define OUTBOX_DEFAULT_SIZE (1024 * MIB)

struct push_options {
    string_list destinations;
    uint64_t outbox_size; /* 0 for the default */
};

/* For --push. */
bool push_check_destination(const char *text, struct error *error);
/* The most that it may have open. */
size_t push_descriptor_count(const struct push_options *options);

struct pusher;

/* The state folder must have been claimed. */
struct pusher *pusher_new(const struct push_options *options, const char *state,
                          struct error *error);
/* Goes on sending for a moment. What is left then waits for the next start. */
void pusher_free(struct pusher *pusher);

/* These two are for the one thread that writes the store. */

/* store_append(), after which the rows that were new there are pushed. */
bool pusher_append(struct pusher *pusher, struct store *store, struct row *const *rows,
                   size_t count, struct error *error);
/* Asks the store about rows whose commit failed or was cut short, if there are any. */
bool pusher_settle(struct pusher *pusher, struct store *store, struct error *error);

/* From any thread. False if there are not so many destinations. */
bool pusher_describe(struct pusher *pusher, size_t destination, Virtprof__Push *figures);
