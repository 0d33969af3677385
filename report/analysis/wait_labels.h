/*
 * Gives each blocked sample the attributes that --by lock, waiter and waker group it by. They
 * follow from its stack, from what the agent saw, and from the other waits of the profile.
 */
#pragma once

#include "report/profile/profile.h"

#define WAIT_LOCK "lock"     /* a symbol, an address or a path; or else "KIND in WAITER" */
#define WAIT_WAITER "waiter" /* the program's own function that asked */
#define WAIT_WAKER "waker"   /* "THREAD in FUNCTION"; it hides the agent's, which follows */
#define WAIT_KIND "wait_kind"
#define WAIT_CONTENDED "contended" /* only if it is */

/* For a finished profile that has kept attributes. */
void wait_labels_add(struct profile *profile);
