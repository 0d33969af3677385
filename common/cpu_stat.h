/* The text of a cgroup's cpu.stat, in either version. */
#pragma once

#include "common/base.h"

/* Nanoseconds for which its quota has held the group back. */
uint64_t cpu_stat_throttled(const char *statistics);
