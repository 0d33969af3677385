#include "agent/privileged/broker.h"

#include "agent/privileged/blocking.h"
#include "agent/privileged/services.h"
#include "common/log.h"
#include "common/text.h"
#include "probe/assessment.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>

#define EXIT_PATIENCE (100 * MILLISECOND)

struct broker {
    struct child process;
    struct broker_connection connection; /* has that child's channel */
};

enum asker {
    SUPERVISOR,
    NEW_WORKER, /* until it says that it goes on to read what targets wrote */
    WORKER,
};

/* The broker's own. */
static struct {
    struct broker_state state;
    struct channel *supervisor, worker;
    bool is_sealed;

    /* The request in hand. */
    struct channel *from;
    struct message request;
} server;

static void append_pids(struct buffer *reply, const pid_list *pids)
{
    buffer_append(reply, pids->items, pids->count * sizeof(*pids->items));
}

static int serve_find_first(struct broker_state *state, struct exchange *exchange)
{
    AUTO(array) pid_list found = {0};
    struct error error = {0};

    if (!grants_find_first(&state->grants, (pid_t)cursor_u32(&exchange->request), &found, &error)) {
        buffer_append(&exchange->reply, &error, sizeof(error));
        return EINVAL;
    }
    append_pids(&exchange->reply, &found);
    return 0;
}

static int serve_find(struct broker_state *state, struct exchange *exchange)
{
    AUTO(array) pid_list found = {0};

    grants_find(&state->grants, &found);
    append_pids(&exchange->reply, &found);
    return 0;
}

static int serve_check_target(struct broker_state *state, struct exchange *exchange)
{
    return grants_allow(&state->grants, (pid_t)cursor_u32(&exchange->request)) ? 0 : ESRCH;
}

static int serve_match(struct broker_state *state, struct exchange *exchange)
{
    return selection_matches(state->grants.selection, (pid_t)cursor_u32(&exchange->request))
               ? 0
               : ESRCH;
}

static int serve_explain_refusal(struct broker_state *state, struct exchange *exchange)
{
    struct refusal_request request;
    struct error error = {0};

    if (!MESSAGE_READ(&exchange->request, &request) || request.sampler >= SAMPLER_NONE)
        return EINVAL;
    if (!grants_allow(&state->grants, request.pid))
        return ESRCH;
    explain_refusal(request.pid, request.sampler, request.code, &error);
    buffer_append(&exchange->reply, &error, sizeof(error));
    return 0;
}

static int serve_stall_state(UNUSED struct broker_state *state, struct exchange *exchange)
{
    buffer_append(&exchange->reply, &(uint8_t){blocking_take_state()}, 1);
    return 0;
}

static void forget_worker(void)
{
    release_held_views(&server.state);
    release_kernel_objects(&server.state);
    channel_release(&server.worker);
}

static int serve_new_worker(UNUSED struct broker_state *state, struct exchange *exchange)
{
    forget_worker();
    server.worker = channel_over(take_descriptor(&exchange->given_fd));
    server.is_sealed = false;
    return 0;
}

static int serve_seal(UNUSED struct broker_state *state, UNUSED struct exchange *exchange)
{
    server.is_sealed = true;
    return 0;
}

static const struct {
    enum asker asker;
    service *serve;
} services[BROKER_REQUESTS] = {
    [REQUEST_FIND_FIRST] = {SUPERVISOR, serve_find_first},
    [REQUEST_NEW_WORKER] = {SUPERVISOR, serve_new_worker},
    [REQUEST_CHECK_TARGET] = {SUPERVISOR, serve_check_target},
    [REQUEST_SHARE_MAP] = {NEW_WORKER, serve_share_map},
    [REQUEST_ALLOW_EVENT] = {NEW_WORKER, serve_allow_event},
    [REQUEST_SEAL] = {NEW_WORKER, serve_seal},
    [REQUEST_FIND] = {WORKER, serve_find},
    [REQUEST_MATCH] = {WORKER, serve_match},
    [REQUEST_READ] = {WORKER, serve_read},
    [REQUEST_OPEN_MEMORY] = {WORKER, serve_open_memory},
    [REQUEST_LOOK] = {WORKER, serve_look},
    [REQUEST_OPEN_MAPPED] = {WORKER, serve_open_mapped},
    [REQUEST_OPEN_DEBUG_FILE] = {WORKER, serve_open_debug_file},
    [REQUEST_OPEN_PERF_MAP] = {WORKER, serve_open_perf_map},
    [REQUEST_OPEN_JITDUMP] = {WORKER, serve_open_jitdump},
    [REQUEST_OPEN_ARCHIVE] = {WORKER, serve_open_archive},
    [REQUEST_READ_REMOTE] = {WORKER, serve_read_remote},
    [REQUEST_RELEASE_VIEW] = {WORKER, serve_release_view},
    [REQUEST_OPEN_EVENT] = {WORKER, serve_open_event},
    [REQUEST_UPDATE_MAP] = {WORKER, serve_update_map},
    [REQUEST_NAME_KERNEL] = {WORKER, serve_name_kernel},
    [REQUEST_TASK_STACK] = {WORKER, serve_task_stack},
    [REQUEST_NAME_CONTAINER] = {WORKER, serve_name_container},
    [REQUEST_NAME_LOCKED_FILE] = {WORKER, serve_name_locked_file},
    [REQUEST_NAME_DOMAIN] = {WORKER, serve_name_domain},
    [REQUEST_DRAIN_EXITS] = {WORKER, serve_drain_exits},
    [REQUEST_EXPLAIN_REFUSAL] = {WORKER, serve_explain_refusal},
    [REQUEST_STALL_STATE] = {WORKER, serve_stall_state},
};

static bool may_ask(uint32_t request)
{
    if (request >= BROKER_REQUESTS || !services[request].serve)
        return false;
    if (server.from == server.supervisor)
        return services[request].asker == SUPERVISOR;
    return services[request].asker == WORKER ||
           (services[request].asker == NEW_WORKER && !server.is_sealed);
}

/* A worker that does not read its replies is killed by the supervisor, which ends this wait. */
static void send_to_caller(uint32_t type, const void *bytes, size_t size, int fd)
{
    if (server.from && blocking_is_serving())
        channel_send(server.from, type, bytes, size, fd, NULL);
}

static void log_to_caller(const char *line, size_t size)
{
    send_to_caller(CHANNEL_LOG, line, size, -1);
}

/* On copies, since this thread may be given up, and the request served again. */
static void serve_request(void)
{
    struct message request = server.request;
    AUTO_FREE void *body = duplicate(request.body.bytes, request.body.size);
    struct exchange exchange = {
        .request = cursor_over(body, request.body.size),
        .given_fd = request.fd < 0 ? -1 : fcntl(request.fd, F_DUPFD_CLOEXEC, 0),
        .reply_fd = -1,
    };
    int code =
        may_ask(request.type) ? services[request.type].serve(&server.state, &exchange) : EPERM;

    if (request.type != REQUEST_RELEASE_VIEW)
        send_to_caller(REPLY_DONE + code, exchange.reply.bytes, exchange.reply.size,
                       exchange.reply_fd);
    if (blocking_is_serving())
        descriptor_auto(&server.request.fd);
    descriptor_auto(&exchange.given_fd);
    descriptor_auto(&exchange.reply_fd);
    buffer_release(&exchange.reply);
}

/* False once the supervisor has gone. */
static bool receive_request(void)
{
    for (server.from = NULL;;) {
        struct pollfd ends[] = {{server.supervisor->fd, POLLIN, 0}, {server.worker.fd, POLLIN, 0}};
        bool has_more = server.worker.input.size > server.worker.taken;

        blocking_begin_idling();
        poll(ends, LENGTH(ends), has_more ? 0 : -1);
        blocking_end();

        struct channel *from = ends[0].revents ? server.supervisor : &server.worker;
        enum channel_status status =
            channel_receive(from, has_more ? clock_monotonic() + WAIT_SLICE : 0, &server.request);

        if (status == CHANNEL_MESSAGE) {
            server.from = from;
            return true;
        }
        if (status == CHANNEL_CLOSED && from == server.supervisor)
            return false;
        if (status == CHANNEL_CLOSED)
            forget_worker();
    }
}

static void serve(UNUSED void *context, const char *stall)
{
    if (stall) {
        AUTO_FREE char *text =
            text_format("%s does not answer; going on without what is there, until it does", stall);

        send_to_caller(REPLY_STALLED, text, strlen(text) + 1, -1);
        serve_request();
    }
    while (blocking_is_serving() && receive_request())
        serve_request();
}

static void run(void *selection, struct channel *supervisor)
{
    server.supervisor = supervisor;
    server.worker = NO_CHANNEL;
    server.state.grants = (struct grants){.selection = selection, .named_at_exec = -1};
    TABLE_EACH (map, server.state.maps)
        *map = -1;
    log_redirect(log_to_caller);
    file_set_reader(read_without_stalling);
    blocking_run(&(struct serving){.serve = serve});
}

static bool fail(int code, struct error *error)
{
    error_system(error, code, "the agent's broker does not serve it");
    return error_remedy(error, "if the kernel ended it for want of memory, dmesg says so");
}

struct broker *broker_new(const struct selection *selection, pid_t command, pid_list *found,
                          struct error *error)
{
    AUTO(broker) struct broker *broker = NEW(struct broker);
    struct child_job job = {.name = "broker", .run = run, .context = (void *)selection};

    broker->connection.channel = NO_CHANNEL;
    if (!child_start(&broker->process, &job, error))
        return NULL;
    broker->connection =
        (struct broker_connection){.channel = broker->process.channel, .pid = broker->process.pid};

    struct broker_reply reply =
        broker_ask_over(&broker->connection, BROKER_CALL(REQUEST_FIND_FIRST, &command));

    if (reply.code) {
        if (!message_read_error(&reply.body, error))
            fail(reply.code, error);
        return NULL;
    }
    broker_read_pids(reply.body, found);
    return TAKE(broker);
}

void broker_free(struct broker *broker)
{
    if (!broker)
        return;
    broker->process.channel = broker->connection.channel;
    child_finish(&broker->process, EXIT_PATIENCE);
    free(broker);
}

bool broker_admit_worker(struct broker *broker, struct broker_connection *connection,
                         struct error *error)
{
    AUTO(channel) struct channel theirs = NO_CHANNEL;

    *connection = (struct broker_connection){.pid = broker->process.pid};
    if (!channel_pair(&connection->channel, &theirs))
        return error_system(error, errno, "cannot connect a worker to the broker");

    struct broker_call call = {.request = REQUEST_NEW_WORKER, .fd = &theirs.fd};
    int code = broker_ask_over(&broker->connection, call).code;

    return !code || fail(code, error);
}

bool broker_is_target(struct broker *broker, pid_t pid)
{
    return !broker_ask_over(&broker->connection, BROKER_CALL(REQUEST_CHECK_TARGET, &pid)).code;
}

int broker_fd(const struct broker *broker)
{
    return broker->connection.channel.fd;
}
