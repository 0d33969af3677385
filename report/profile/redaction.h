/* For an export that is sent on: it must not name what its filter left out. */
#pragma once

#include "report/profile/profile.h"

/*
 * Takes such names out of a finished profile. The samples hold none, but noisy neighbours, notes on
 * the source and the reason for an empty profile can.
 */
void profile_redact(struct profile *profile);
