#include "host/web/query_process.h"

#include "common/file.h"
#include "common/log.h"
#include "common/process/child.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#define COMPUTING_LIMIT (10 * MINUTE)
#define NICENESS 10

enum {
    QUERY = 1, /* a struct query_job, the query and the recordings; with a channel for the rest */
    ANSWER_PART,
    ANSWER_DONE, /* its type: a constant, at the same address in both processes */
    ANSWER_FAILED,
};

struct query_processes {
    struct child launcher;
    pthread_mutex_t lock; /* for its channel */
};

struct launched_query {
    const struct web_subject *subject;
    struct message request;
};

static struct channel asker; /* in a query's process */

static void log_to_asker(const char *line, size_t size)
{
    channel_send(&asker, CHANNEL_LOG, line, size, -1, NULL);
}

static ssize_t send_parts(UNUSED void *context, const char *bytes, size_t size)
{
    for (size_t done = 0; done < size; done += MIB)
        if (!channel_send(&asker, ANSWER_PART, bytes + done, MIN(size - done, MIB), -1, NULL))
            _exit(EXIT_FAILURE);
    return (ssize_t)size;
}

/* The kernel, when it is out of memory, should choose this process and not the collector. */
static void yield_to_ingest(void)
{
    AUTO_CLOSE int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

    file_write_all(score, "1000", strlen("1000"));
    setpriority(PRIO_PROCESS, 0, MAX(NICENESS, getpriority(PRIO_PROCESS, 0)));
}

static void run_query(void *context, UNUSED struct channel *launcher)
{
    struct launched_query *launched = context;
    struct cursor *body = &launched->request.body;
    struct query_string query = {0};
    struct error error = {0};
    struct query_job job;

    asker = channel_over(launched->request.fd);
    log_redirect(log_to_asker);
    signal(SIGCHLD, SIG_DFL);
    yield_to_ingest();
    MESSAGE_READ(body, &job);
    alarm((job.patience + COMPUTING_LIMIT) / SECOND);
    wait_set_thread_deadline(clock_monotonic() + job.patience);

    const char *text = cursor_string(body), *recording = cursor_string(body);
    const char *base = cursor_string(body);
    struct api_context site = {*launched->subject, .recording = *recording ? recording : NULL,
                               .base_recording = *base ? base : NULL};
    struct answer answer = {
        must_have(fopencookie(NULL, "w", (cookie_io_functions_t){.write = send_parts})), NULL};

    if (query_parse(text, job.parameters, &query, &error) &&
        job.answer(&site, &query, &answer, &error) && fflush(answer.out) == 0)
        channel_send(&asker, ANSWER_DONE, &answer.type, sizeof(answer.type), -1, NULL);
    else
        channel_send(&asker, ANSWER_FAILED, &error, sizeof(error), -1, NULL);
}

static void run_launcher(void *subject, struct channel *server)
{
    struct launched_query query = {.subject = subject};

    signal(SIGCHLD, SIG_IGN); /* so the kernel reaps them */
    while (channel_receive(server, INT64_MAX, &query.request) == CHANNEL_MESSAGE) {
        struct child_job job = {"query", run_query, &query, {query.request.fd}};
        struct error error;
        struct child child;

        child_start(&child, &job, &error);
        channel_release(&child.channel);
        descriptor_auto(&query.request.fd);
    }
}

struct query_processes *query_processes_new(const struct web_subject *subject, struct error *error)
{
    AUTO(query_processes) struct query_processes *processes = NEW(struct query_processes);
    struct child_job job = {"fork", run_launcher, .context = (void *)subject};

    pthread_mutex_init(&processes->lock, NULL);
    return child_start(&processes->launcher, &job, error) ? TAKE(processes) : NULL;
}

void query_processes_free(struct query_processes *processes)
{
    if (!processes)
        return;
    child_finish(&processes->launcher, WAIT_SLICE);
    free(processes);
}

static bool launch(struct query_processes *processes, const struct buffer *request,
                   struct channel *ours, struct wait *wait)
{
    AUTO(channel) struct channel theirs = NO_CHANNEL;

    if (!channel_pair(ours, &theirs))
        return false;
    pthread_mutex_lock(&processes->lock);

    bool is_sent = channel_send(&processes->launcher.channel, QUERY, request->bytes, request->size,
                                theirs.fd, wait);

    pthread_mutex_unlock(&processes->lock);
    return is_sent;
}

static bool explain_launch(int code, struct error *error)
{
    error_system(error, code, "cannot start a process for the query");
    if (code == EPIPE)
        error_remedy(error, CHILD_NAME_PREFIX "fork was killed; restart the server to get it back");
    log_retry(error);
    return false;
}

bool query_processes_answer(struct query_processes *processes, const struct query_job *job,
                            const char *query, const char *recording, const char *base,
                            struct answer *answer, struct error *error)
{
    struct wait wait = wait_begin(job->patience + COMPUTING_LIMIT - SECOND, "a query");
    AUTO(channel) struct channel channel = NO_CHANNEL;
    AUTO(buffer) struct buffer request = {0};
    enum channel_status status;
    struct message part;
    const char *type;

    wait.is_reported = true; /* the query itself says what it waits for */
    buffer_append(&request, job, sizeof(*job));
    buffer_printf(&request, "%s%c%s%c%s%c", query, '\0', recording ?: "", '\0', base ?: "", '\0');
    if (!launch(processes, &request, &channel, &wait))
        return explain_launch(errno, error);
    while ((status = channel_await(&channel, &wait, &part)) == CHANNEL_MESSAGE) {
        if (part.type == ANSWER_DONE) {
            answer->type = MESSAGE_READ(&part.body, &type) && type ? type : answer->type;
            return true;
        }
        if (part.type != ANSWER_PART) {
            message_read_error(&part.body, error);
            return false;
        }
        /* The caller tells of an answer that is too large. Closing the channel ends the query. */
        if (fwrite(part.body.bytes, 1, part.body.size, answer->out) < part.body.size)
            return true;
    }
    if (status == CHANNEL_EMPTY)
        return wait_fail(&wait, error);
    error_set(error, "the query crashed, or took more memory than there is");
    log_warning("%s", error->message);
    return error_remedy(error, "ask for less, with since, until or guest");
}
