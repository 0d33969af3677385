/* A sampler that takes its records from a capture. All that follows them is the agent's own. */
#include "tests/replay/capture.h"

#include "agent/perf/perf_sampler.h"
#include "common/file.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>

/* Above any that the kernel gives out, so that /proc has nothing to say of them. */
#define PID_OFFSET (1 << 23)

struct replay_sampler {
    struct perf_sampler perf;
    cpu_list cpus;
    char *files;
    struct buffer bytes;
    struct cursor rest;
};

static void replay_free(struct sampler *sampler)
{
    struct replay_sampler *self = (struct replay_sampler *)sampler;

    perf_sampler_release(&self->perf);
    ARRAY_RELEASE(&self->cpus);
    buffer_release(&self->bytes);
    free(self->files);
    free(self);
}

static bool replay_attach(UNUSED struct sampler *sampler, UNUSED pid_t pid, UNUSED bool is_born,
                          UNUSED struct error *error)
{
    return true;
}

static void replay_detach(UNUSED struct sampler *sampler, UNUSED pid_t pid)
{
}

static struct task_id move_task(struct task_id task)
{
    return (struct task_id){task.pid + PID_OFFSET, task.tid + PID_OFFSET};
}

static bool replay_record(struct replay_sampler *self, struct perf_record record)
{
    AUTO_FREE char *copy = NULL;

    record.task = move_task(record.task);
    if (record.type == PERF_RECORD_FORK)
        record.parent = move_task(record.parent);
    if (record.type == PERF_RECORD_MMAP2 && record.mapping.inode) {
        record.mapping.path = copy = text_format("%s%s", self->files, record.mapping.path);
        record.mapping.inode = 0; /* so that the file is known by its path */
    }
    return perf_sampler_take_record(&self->perf, 0, &record);
}

static void replay_drain(struct sampler *sampler, UNUSED int64_t time)
{
    struct replay_sampler *self = (struct replay_sampler *)sampler;
    struct perf_record record;

    while (cursor_left(&self->rest) >= sizeof(struct perf_event_header)) {
        size_t size = ((const struct perf_event_header *)(self->rest.bytes + self->rest.at))->size;
        const void *bytes = size ? cursor_take(&self->rest, size) : NULL;

        if (!bytes)
            return;
        perf_record_parse(bytes, size, self->perf.attr.sample_type, &record);
        if (!replay_record(self, record))
            return;
    }
}

static const struct sampler_operations operations = {
    .free = replay_free,
    .attach = replay_attach,
    .detach = replay_detach,
    .drain = replay_drain,
};

struct sampler *replay_sampler_new(const char *folder, const struct sampler_setting *setting,
                                   struct error *error)
{
    struct replay_sampler *self = NEW(struct replay_sampler);
    AUTO_FREE char *path = text_format("%s/records", folder);
    AUTO_FREE char *absolute = realpath(folder, NULL);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0 || !absolute || !file_read_all(fd, 1024 * MIB, &self->bytes)) {
        error_system(error, errno, "cannot read %s", path);
        replay_free(&self->perf.sampler);
        return NULL;
    }
    self->files = text_format("%s/files", absolute);
    self->rest = cursor_over(self->bytes.bytes, self->bytes.size);
    ARRAY_PUSH(&self->cpus, 0);
    self->perf = (struct perf_sampler){
        .sampler.operations = &operations,
        .setting = *setting,
        .attr = {.sample_type = cursor_u64(&self->rest), .use_clockid = 1},
        .cpus = &self->cpus,
        .ring_states = NEW(struct ring_state),
    };
    return &self->perf.sampler;
}
