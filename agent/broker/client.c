#include "agent/broker/client.h"

#include "agent/broker/file_client.h"
#include "common/log.h"
#include "common/process/sandbox.h"
#include "common/task.h"

#include <errno.h>
#include <sched.h>

static struct broker_connection *own_connection;

void broker_connect(struct broker_connection *connection)
{
    own_connection = connection;
}

bool broker_is_connected(void)
{
    return own_connection;
}

void broker_enter_sandbox(unsigned rights)
{
    broker_do((struct broker_call){.request = REQUEST_SEAL});
    file_client_start();
    sandbox_enter(rights);
}

void broker_reply_auto(struct broker_reply *reply)
{
    descriptor_auto(&reply->fd);
}

static bool send_call(struct broker_connection *connection, struct broker_call call,
                      struct wait *wait)
{
    AUTO(buffer) struct buffer body = {0};

    buffer_append(&body, call.fields, call.size);
    buffer_append(&body, call.rest, call.rest_size);
    return connection && channel_send(&connection->channel, call.request, body.bytes, body.size,
                                      call.fd ? *call.fd : -1, wait);
}

static void tell_of_stall(const struct broker_connection *connection, struct cursor body)
{
    const char *text = cursor_string(&body);

    log_warning("%s", text);
    if (connection->on_stall)
        connection->on_stall(connection->context, text);
}

struct broker_reply broker_ask_over(struct broker_connection *connection, struct broker_call call)
{
    struct wait wait = wait_begin(MINUTE, "the agent's broker");
    struct message message;

    if (send_call(connection, call, &wait)) {
        while (channel_await(&connection->channel, &wait, &message) == CHANNEL_MESSAGE) {
            if (message.type != REPLY_STALLED)
                return (struct broker_reply){errno = (int)(message.type - REPLY_DONE), message.body,
                                             message.fd};
            tell_of_stall(connection, message.body);
        }
        channel_release(&connection->channel); /* a late reply would answer the wrong request */
    }
    return (struct broker_reply){.code = errno = ENOTCONN, .fd = -1};
}

struct broker_reply broker_ask(struct broker_call call)
{
    struct broker_reply reply = broker_ask_over(own_connection, call);

    if (!is_denial(reply.code) || !own_connection->ancestor ||
        (call.request != REQUEST_OPEN_MEMORY && call.request != REQUEST_READ))
        return reply;
    call.request += ANCESTOR_REQUEST;
    return broker_ask_over(own_connection->ancestor, call);
}

bool broker_do(struct broker_call call)
{
    AUTO(broker_reply) struct broker_reply reply = broker_ask(call);

    return !reply.code;
}

int broker_open(struct broker_call call)
{
    struct broker_reply reply = broker_ask(call);

    if (reply.fd < 0 && !reply.code)
        errno = EMFILE; /* the kernel drops one that there is no room for */
    return reply.fd;
}

void broker_tell(struct broker_call call)
{
    send_call(own_connection, call, NULL);
}

void broker_read_pids(struct cursor body, pid_list *pids)
{
    for (pid_t pid; MESSAGE_READ(&body, &pid);)
        ARRAY_PUSH(pids, pid);
}

bool broker_explain_refusal(pid_t pid, unsigned sampler, int code, struct error *error)
{
    struct refusal_request request = {pid, sampler, code};
    struct broker_reply reply = broker_ask(BROKER_CALL(REQUEST_EXPLAIN_REFUSAL, &request));

    if (reply.code || !message_read_error(&reply.body, error))
        error_system(error, reply.code == ESRCH ? ESRCH : code, "cannot profile %d", pid);
    return false;
}

bool broker_share_map(enum shared_map map, int fd)
{
    return broker_do(BROKER_CALL(REQUEST_SHARE_MAP, &(uint32_t){map}, .fd = &fd));
}

bool broker_update_map(enum shared_map map, uint32_t key, const void *value, size_t size)
{
    struct map_request request = {map, key};

    return broker_do(BROKER_CALL(REQUEST_UPDATE_MAP, &request, .rest = value, .rest_size = size));
}

int64_t broker_cpu_time(void)
{
    return own_connection ? task_cpu_time(own_connection->pid, false) : 0;
}

bool broker_task_exists(pid_t tid)
{
    return tid > 0 && (sched_getscheduler(tid) >= 0 || errno != ESRCH);
}
