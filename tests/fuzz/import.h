/* Another profiler's file. Whatever is accepted must make a recording with nothing wrong in it. */
#pragma once

#include "common/file.h"
#include "common/text.h"
#include "report/export/formats.h"
#include "report/import/convert.h"
#include "report/profile/recording_loader.h"
#include "tests/fuzz/fuzz.h"

#include <sys/mman.h>

static inline void import_and_show(const uint8_t *bytes, size_t size)
{
    AUTO_CLOSE int file = memfd_create("profile", MFD_CLOEXEC);
    AUTO_FREE char *path = text_format("/proc/self/fd/%d", file);
    AUTO(recording_source) struct recording_source source = {.path = path};
    AUTO(profile) struct profile *profile = profile_new(NULL, TIME_STEP_NONE);
    struct error error;

    setenv("PATH", "/nonexistent", true); /* perf is not what is being tried */
    require(file_write_all(file, bytes, size));
    if (!convert_source(&source, (struct conversion){0}, &error) || !source.is_held ||
        !profile_read_recordings(profile, &source, 1, &error))
        return;
    ARRAY_EACH (note, &profile->notes)
        require(*note->guest_name);
    profile_finish(profile);
    write_folded(&(struct view){.profile = profile}, nowhere());
}
