/* Writes a machine's facts to a folder, from which facts_load() reads them. */
#pragma once

#include "probe/platform/facts.h"

/* `folder` must be new or empty. */
bool facts_save(const struct facts *facts, const char *folder, struct error *error);
/* Its two steps, for a capture that arrives from another machine. */
bool capture_check_unused(const char *folder, struct error *error);
bool capture_save_file(const char *folder, const char *name, const char *text, struct error *error);
