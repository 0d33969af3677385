/* The parts of `report` that do not depend on where the profile comes from. */
#pragma once

#include "common/command.h"
#include "report/profile.h"

struct report_settings {
    struct filter filter; /* for filter_options */

    /* For report_options, which is a group at the offset of this whole struct. */
    const char *by, *format, *output;
    uint64_t row_limit;
    bool off_cpu;
};

extern const struct option_spec report_options[];
extern const char report_description[];

/* Checks the settings, and returns an empty profile with the filter and time step that they need.
 */
struct profile *report_begin(struct report_settings *settings, struct error *error);
/* Finishes the loaded profile and writes it as the settings ask. */
bool report_write(const struct report_settings *settings, struct profile *profile,
                  struct error *error);

/* The whole command, for recordings: the operands, or else the default file. */
int report_recordings(struct report_settings *settings, const struct arguments *arguments);

/* Prints each process's top hotspots in a recording, to standard output. */
bool report_summarize(const char *path, struct error *error);
