/* Recordings that the page has asked agents for. The newest are kept in STATE/recordings. */
#pragma once

#include "common/error.h"
#include "proto/framing.h"

#include <jansson.h>

#define ORDER_SIZE_LIMIT (128 * MIB)

struct web_recordings;

struct web_recordings *web_recordings_new(const char *state);
/* Asks those under way to finish. As workers_retire(). */
bool web_recordings_retire(struct web_recordings *recordings, int64_t deadline);

/* The rest can be called from any thread. The caller owns the texts that they return. */

/* Starts a recording in the background, and returns its id. */
char *web_recordings_start(struct web_recordings *recordings, const char *guest,
                           const Virtprof__Order *order, struct error *error);
/* Ends a recording early but whole. False if there is none of that id. */
bool web_recordings_finish(struct web_recordings *recordings, const char *id);

/* Appends each as a source, the newest first. */
void web_recordings_list(struct web_recordings *recordings, json_t *sources);
/* NULL if there is none of that id. */
char *web_recordings_path(struct web_recordings *recordings, const char *id);
