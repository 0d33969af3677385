#include "agent/broker/target_file.h"

#include "agent/broker/client.h"
#include "common/map.h"

#include <unistd.h>

static struct map references; /* by view: their number */

uint32_t view_retain(uint32_t view)
{
    if (view)
        map_put(&references, view, (void *)((uintptr_t)map_get(&references, view) + 1));
    return view;
}

void view_release(uint32_t view)
{
    uintptr_t count = (uintptr_t)map_remove(&references, view);

    if (count > 1)
        map_put(&references, view, (void *)(count - 1));
    else if (count)
        broker_tell(BROKER_CALL(REQUEST_RELEASE_VIEW, &view));
}

struct process_view process_view_like(const struct process_view *like, pid_t pid)
{
    return (struct process_view){pid, pid, pid, view_retain(like->view)};
}

void target_file_auto(struct target_file *file)
{
    descriptor_auto(&file->fd);
}

static struct file_reply ask(enum broker_request kind, struct process_view *process,
                             struct file_request request, const char *path, int *fd)
{
    request.process = *process;

    struct broker_reply reply = broker_ask(BROKER_CALL(kind, &request, WITH_PATH(path ?: "")));
    struct file_reply answer;

    *fd = reply.fd;
    if (MESSAGE_READ(&reply.body, &answer)) {
        view_retain(answer.process.view);
        view_release(process->view);
        *process = answer.process;
    }
    return answer;
}

struct target_file target_file_open(enum broker_request kind, struct process_view *process,
                                    struct file_request request, const char *path)
{
    int fd;
    struct file_reply answer = ask(kind, process, request, path, &fd);

    return (struct target_file){fd, answer.is_found, answer.is_remote, answer.status};
}

bool process_view_update(struct process_view *process)
{
    AUTO_CLOSE int none = -1;

    return broker_task_exists(process->pid) &&
           ask(REQUEST_LOOK, process, (struct file_request){0}, NULL, &none).is_alive;
}

ssize_t target_file_read(const struct target_file *file, void *into, size_t size, uint64_t offset)
{
    size_t done = 0;

    if (!file->is_remote)
        return pread(file->fd, into, size, (off_t)offset);
    while (done < size) {
        struct span_request span = {offset + done, MIN(size - done, REMOTE_READ_LIMIT)};
        struct broker_reply reply =
            broker_ask(BROKER_CALL(REQUEST_READ_REMOTE, &span, .fd = &file->fd));

        if (reply.code)
            return -1;
        if (!reply.body.size || reply.body.size > span.size)
            break;
        memcpy((char *)into + done, reply.body.bytes, reply.body.size);
        done += reply.body.size;
    }
    return (ssize_t)done;
}
