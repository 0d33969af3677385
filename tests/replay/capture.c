#include "tests/replay/capture.h"

#include "agent/perf/event_attr.h"
#include "agent/perf/perf_sampler.h"
#include "agent/target/launch.h"
#include "common/file.h"
#include "common/intern.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

struct capture_job {
    struct perf_sampler perf;
    struct buffer records;
    struct intern paths;
};

static void capture_auto(struct capture_job *capture)
{
    perf_sampler_release(&capture->perf);
    buffer_release(&capture->records);
    intern_release(&capture->paths);
}

static bool keep_record(void *context, UNUSED size_t place, const struct perf_record *record)
{
    struct capture_job *capture = context;

    if (record->type == PERF_RECORD_MMAP2 && access(record->mapping.path, R_OK) == 0)
        intern_add_text(&capture->paths, record->mapping.path);
    if (record->type)
        perf_record_copy_compact(record->bytes, record->size, capture->perf.attr.sample_type,
                                 &capture->records);
    return true;
}

static bool attach(struct perf_sampler *perf, pid_t pid, struct error *error)
{
    perf->attr.inherit = 1;
    for (size_t place = 0; place < perf->cpus->count; place++)
        if (perf_sampler_add_event(perf, perf_open(&perf->attr, pid, perf->cpus->items[place], -1),
                                   place, -1) < 0)
            return error_system(error, errno, "cannot open an event");
    return true;
}

static bool copy_file(const char *path, const char *folder)
{
    AUTO_FREE char *copy = text_format("%s/files%s", folder, path);
    char *command[] = {"install", "-D", (char *)path, copy, NULL};
    int status = 1;
    pid_t child;

    if (posix_spawnp(&child, *command, NULL, NULL, command, environ) == 0)
        waitpid(child, &status, 0);
    return status == 0;
}

static bool save(const struct capture_job *capture, const char *folder, struct error *error)
{
    AUTO_FREE char *path = text_format("%s/records", folder);

    for (uint32_t i = 0; i < capture->paths.count; i++)
        if (!copy_file(intern_key(&capture->paths, i), folder))
            return error_set(error, "cannot copy a mapped file into %s", folder);

    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    return (fd >= 0 && file_write_all(fd, capture->records.bytes, capture->records.size)) ||
           error_system(error, errno, "cannot write %s", path);
}

bool capture_command(const char *folder, const struct sampler_plan *plan, char **command,
                     struct error *error)
{
    struct batcher_counts counts;
    AUTO(batcher) struct batcher *notes = batcher_new(NULL, NULL, 1, &counts);
    struct sampler_setting setting = {.plan = plan, .batcher = notes};
    AUTO(launch) struct launch *launch = launch_new(command, error);
    AUTO(capture) struct capture_job capture = {0};
    struct perf_sampler *perf = &capture.perf;

    if (!launch || !perf_sampler_start(perf, NULL, &setting, false, error) ||
        !attach(perf, launch_pid(launch), error) || !launch_release(launch, error))
        return false;
    buffer_append(&capture.records, &perf->attr.sample_type, sizeof(uint64_t));
    for (bool has_ended = false; !has_ended;) {
        poll(&(struct pollfd){.fd = perf->sampler.fd, .events = POLLIN}, 1, 10);
        has_ended = launch_has_ended(launch);
        ring_set_drain(perf->rings, clock_monotonic(), keep_record, &capture);
    }
    return save(&capture, folder, error);
}
