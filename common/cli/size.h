/* Numbers of bytes as people type them. */
#pragma once

#include "common/cli/options.h"

option_parser option_size; /* uint64_t */
