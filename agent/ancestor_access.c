#include "agent/ancestor_access.h"

#include "common/file.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>

#define SYSTEM_CALL_PATH "/proc/+([0-9])/task/+([0-9])/syscall"

static int open_memory(struct broker *broker, struct cursor request, int *fd)
{
    pid_t tid = (pid_t)cursor_u32(&request);
    AUTO_FREE char *path = text_format("/proc/%d/mem", tid);

    if (!broker_is_target(broker, tid))
        return ESRCH;
    *fd = open(path, O_RDONLY | O_CLOEXEC);
    return *fd < 0 ? errno : 0;
}

static int read_system_call(struct broker *broker, struct cursor request, struct buffer *reply)
{
    cursor_take(&request, sizeof(struct read_request));

    const char *path = cursor_string(&request);

    if (strlen(path) > 64 || fnmatch(SYSTEM_CALL_PATH, path, FNM_EXTMATCH) != 0 ||
        !broker_is_target(broker, (pid_t)MIN(strtol(path + strlen("/proc/"), NULL, 10), INT_MAX)))
        return EPERM;
    return file_read(path, FILE_CONTENTS, KIB, reply) ? 0 : errno;
}

bool ancestor_access_answer(struct broker *broker, struct channel *worker, struct message request)
{
    struct wait wait = wait_begin(MINUTE, "the agent's worker");
    AUTO(buffer) struct buffer reply = {0};
    AUTO_CLOSE int fd = -1;
    int code = request.type == ANCESTOR_REQUEST + REQUEST_OPEN_MEMORY
                   ? open_memory(broker, request.body, &fd)
                   : read_system_call(broker, request.body, &reply);

    return channel_send(worker, REPLY_DONE + code, reply.bytes, reply.size, fd, &wait);
}
