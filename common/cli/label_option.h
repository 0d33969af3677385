/* Labels as people type them. */
#pragma once

#include "common/cli/options.h"

/*
 * Reads "role=web", "role = 'web'", "role=web,env=prod" or a key alone. Adds each label to a
 * string_list as "KEY=VALUE" or "KEY"; the list owns these strings.
 */
option_parser option_labels;
