/* The folder that holds a collector's keys and its control socket. */
#pragma once

#include "proto/net/address.h"

/*
 * `state` if it is not NULL, else the store's folder, or for a store that is no folder the packaged
 * collector's. `store` is as for store_location().
 */
const char *state_location(const char *state, const char *store);

/* Makes the folder, for its owner alone, if it is not there. */
bool state_make(const char *folder, struct error *error);

/* Both return a descriptor, or -1. No other collector can claim the folder until it is closed. */
int state_claim(const char *state, struct error *error);
int state_claim_store(const char *store, struct error *error);

/* A store that is no folder, or is the state's own, needs no claim. */
bool state_covers_store(const char *state, const char *store);

/* The control socket's two ends. */
int state_listen(const char *state, struct error *error);
int state_connect(const char *state, struct error *error);
