/*
 * Some servers give each of their processes a title that says what it is for. Titles also hold
 * users, addresses and queries, so a role is always a word from our own table.
 */
#pragma once

#include "common/base.h"

/* Whether processes of this name set such titles. */
bool role_is_possible(const char *name);
/* NULL if the title gives none. */
const char *role_in_title(const char *title);
