/* A recording, read into a profile and written out. The first two bytes choose the view. */
#include "common/file.h"
#include "common/text.h"
#include "report/export/formats.h"
#include "report/profile/recording_loader.h"
#include "tests/fuzz/fuzz.h"

#include <sys/mman.h>

static const char *const formats[] = {"text",        "json", "csv",  "folded", "pprof",
                                      "perf-script", "html", "otlp", "svg",    "vprof"};
static const char *const keys[] = {NULL, "function", "module", "thread", "guest", "label:k"};

static void write_view(const char *path, uint8_t format_choice, uint8_t view_choice)
{
    struct error error;
    const struct format *format = format_find(formats[format_choice % LENGTH(formats)], &error);
    AUTO(profile) struct profile *profile = profile_new(NULL, format->time_step);
    struct view view = {
        .profile = profile, .time = view_choice & 0x80 ? VIEW_OFF_CPU : VIEW_ON_CPU, .width = 80};

    profile->keeps_batches = format->needs_batches;
    profile->keeps_all = profile->keeps_attributes = format->needs_all;
    if (!profile_read_recordings(profile, &(struct recording_source){.path = path}, 1, &error))
        return;
    profile_finish(profile);
    require(key_parse(keys[format->has_rows ? view_choice % LENGTH(keys) : 0], &view.key, &error));
    format->write(&view, nowhere());
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    if (size < 2)
        return 0;

    AUTO(buffer) struct buffer frames = frames_from(lasting_codec(), bytes + 2, size - 2);
    AUTO_CLOSE int file = memfd_create("recording", MFD_CLOEXEC);
    AUTO_FREE char *path = text_format("/proc/self/fd/%d", file);

    require(file_write_all(file, frames.bytes, frames.size));
    write_view(path, bytes[0], bytes[1]);
    return 0;
}
