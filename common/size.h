/* Numbers of bytes as people type them. */
#pragma once

#include "common/options.h"

/* "4096", "64K", "1.5M", "20G" or "1T", in powers of 1024, with or without "B" or "iB". */
option_parser option_size; /* uint64_t */
