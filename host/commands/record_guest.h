/* `record --guest`: a recording made by an agent that is connected to a collector. */
#pragma once

#include "common/cli/command.h"

struct guest_settings {
    const char *name, *store, *state;
};

extern const struct option_spec guest_options[];

/* `destination` is that of --ssh, or NULL. */
bool guest_check_place(const struct guest_settings *guest, const char *destination,
                       struct error *error);
/* `arguments` are those of `record`. Returns the exit status. */
int record_in_guest(const struct guest_settings *guest, const struct arguments *arguments);
