/* Finding Ruby's VM and its table of symbols, which a stripped library does not name. */
#pragma once

#include "agent/runtime/ruby/objects.h"

/*
 * Fills the state and the capture's settings. `anchor` is any of the library's variables. False if
 * what is there does not fit the layout.
 */
bool ruby_find_globals(struct runtime_process *process, uint64_t anchor);
