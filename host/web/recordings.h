/* Recordings that the page has asked agents for. The newest are kept in STATE/recordings. */
#pragma once

#include "common/error.h"
#include "proto/frame.h"

#include <jansson.h>

#define ORDER_SIZE_LIMIT (128 * MIB)

struct orders;

struct orders *orders_new(const char *state);
/* Asks those under way to finish. As workers_retire(). */
bool orders_retire(struct orders *orders, int64_t deadline);

/* The rest can be called from any thread. The caller owns the texts that they return. */

/* Starts a recording in the background, and returns its id. */
char *orders_place(struct orders *orders, const char *guest, const Virtprof__Order *order,
                   struct error *error);
/* Ends a recording early but whole. False if there is none of that id. */
bool orders_finish(struct orders *orders, const char *id);

/* Appends each as a source, the newest first. */
void orders_list(struct orders *orders, json_t *sources);
/* NULL if there is none of that id. */
char *orders_path(struct orders *orders, const char *id);
