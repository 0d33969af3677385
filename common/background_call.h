/* A library's call that has no timeout, on a thread that can be left behind. */
#pragma once

#include "common/memory.h"
#include "common/wait.h"

struct background_call;

/* Takes `context`, which the caller may use again once the call is done. */
struct background_call *background_call_start(void (*run)(void *context),
                                              void (*release)(void *context), void *context);
/* Releases the context: now, or when the call is done. */
void background_call_free(struct background_call *call);
DEFINE_AUTO(background_call)

/* Both return whether it is done. */
bool background_call_wait_until(struct background_call *call, int64_t deadline);
bool background_call_await(struct background_call *call, struct wait *wait);
