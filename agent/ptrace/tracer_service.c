#include "agent/ptrace/tracer_service.h"

#include "common/log.h"
#include "probe/attach_check.h"

#include <errno.h>

static void end_tracer(struct tracer_service *service)
{
    if (!tracer_free(TAKE(service->tracer)))
        service->queue = NULL;
}

static bool start(struct tracer_service *service, int64_t period, struct error *error)
{
    end_tracer(service);
    if (!service->queue) {
        service->queue = NEW(struct event_queue);
        if (!event_queue_start(service->queue))
            return error_system(error, errno, "cannot start the ptrace sampler");
    }
    service->tracer = tracer_new(service->queue, MIN(MAX(period, 1), HOUR), error);
    return service->tracer;
}

static bool watch(struct tracer_service *service, pid_t pid, uint64_t *image, struct error *error)
{
    struct task_status status;
    struct target_credentials subject;

    /* Whoever asks for every process does not want to hear of each of these. */
    if (!broker_is_target(service->broker, pid) || !task_read_status(pid, pid, &status) ||
        (service->selection->all && (status.is_kernel_thread || child_is_ours(pid, status.name))))
        return error_system(error, ESRCH, "cannot trace %d", pid);
    target_credentials_gather(pid, &subject);

    int code = attach_check_of_tracing(&subject);

    if (code)
        return explain_refusal(pid, SAMPLER_PTRACE, code, error);
    if (!service->has_told_of_caveat)
        log_warning(PTRACE_CAVEAT);
    service->has_told_of_caveat = true;
    tracer_watch(service->tracer, pid, *image = status.image);
    return true;
}

static bool reply(struct channel *worker, uint32_t type, const void *bytes, size_t size, int fd)
{
    struct wait wait = wait_begin(MINUTE, "the agent's worker");

    return channel_send(worker, type, bytes, size, fd, &wait);
}

bool tracer_service_answer(struct tracer_service *service, struct channel *worker,
                           struct message request)
{
    uint64_t argument = cursor_u64(&request.body), result = 0;
    struct capture_settings settings;
    struct error error = {0};

    if (request.type != TRACER_START && !service->tracer)
        return false;
    switch (request.type) {
    case TRACER_START:
        if (start(service, (int64_t)argument, &error))
            return reply(worker, request.type, NULL, 0, service->queue->fd);
        break;
    case TRACER_WATCH:
        if (watch(service, (pid_t)argument, &result, &error))
            return reply(worker, request.type, &result, sizeof(result), -1);
        break;
    case TRACER_TAKE:
        result = event_queue_take(service->queue, &service->taken);
        buffer_append(&service->taken, &result, sizeof(result));
        return reply(worker, request.type, service->taken.bytes, service->taken.size, -1);
    case TRACER_FORGET:
        tracer_forget(service->tracer, (pid_t)argument);
        return true;
    case TRACER_CONFIGURE:
        if (!MESSAGE_READ(&request.body, &settings))
            return false;
        tracer_configure(service->tracer, (pid_t)argument, &settings);
        return true;
    default:
        return false;
    }
    return reply(worker, TRACER_FAILED, &error, sizeof(error), -1);
}

void tracer_service_stop(struct tracer_service *service)
{
    end_tracer(service);
    if (service->queue)
        event_queue_release(service->queue);
    free(TAKE(service->queue));
    buffer_release(&service->taken);
}
