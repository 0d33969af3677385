/* Finds, in the kernel's description of its own types, where a tick's due time is kept. */
#pragma once

#include "agent/sampler/filter_settings.h"

/* All zeros if the kernel has no such description. The first call looks; the rest remember. */
struct timer_layout timer_layout_find(void);
