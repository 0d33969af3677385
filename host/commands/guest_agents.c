#include "host/commands/guest_agents.h"

#include "common/background_call.h"
#include "common/log.h"
#include "common/shutdown.h"
#include "common/text.h"
#include "host/state/control_client.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

/* At once. Each takes one of the collector's control connections. */
#define SESSION_LIMIT 32
#define SAMPLING_LIMIT 24 /* of those, the ones that last */
#define START_PATIENCE (10 * SECOND)
#define STOP_PATIENCE (2 * SECOND)
#define RETRY_PAUSE MINUTE

/* With one connection of one agent. It may outlive all else, if that agent hangs. */
struct session {
    const char *state;
    char *guest;
    int64_t connected, began;
    uint32_t frequency; /* at which to sample its code; 0 for the kernel's symbols alone */
    int finish;         /* an eventfd */
    struct background_call *call;
    struct segment segment;
    atomic_bool is_ready, is_ending, is_over, has_failed;

    pthread_mutex_t lock;
    struct guest_symbolizer *symbolizer; /* under that; NULL once it must not be used */
};

/* The thread that looks for agents is joined before the symbolizer goes. */
struct guest_agents {
    struct guest_informer informer;
    const char *state;
    string_list patterns;
    uint32_t frequency;
    struct guest_symbolizer *symbolizer;
    ARRAY(struct session *) sessions;
    int stop;
    pthread_t thread;
    bool has_thread;
};

static bool take_batch(void *context, Virtprof__Batch *batch, struct error *error)
{
    struct session *session = context;

    if (!segment_take(&session->segment, batch, error))
        return false;
    pthread_mutex_lock(&session->lock);
    if (session->symbolizer)
        guest_symbolizer_add_code(session->symbolizer, session->guest, &session->segment, batch);
    pthread_mutex_unlock(&session->lock);
    session->is_ready = true;
    return true;
}

static bool ask_for_kernel(struct session *session, struct error *error)
{
    AUTO(buffer) struct buffer text = {0};

    if (!control_kernel_symbols(session->state, session->guest, &text, error))
        return false;

    AUTO(kallsyms) struct kallsyms *table = kallsyms_read(fmemopen(text.bytes, text.size, "r"));

    if (!table || !kallsyms_text(table).end)
        return error_set(error, "its agent may not read the kernel's addresses");
    pthread_mutex_lock(&session->lock);
    if (session->symbolizer)
        guest_symbolizer_set_kernel(session->symbolizer, session->guest, TAKE(table));
    pthread_mutex_unlock(&session->lock);
    return true;
}

static void give_up(struct session *session, const struct error *error)
{
    log_warning("%s does not name its programs' code: %s", session->guest, error->message);
    session->has_failed = true;
    pthread_mutex_lock(&session->lock);
    if (session->symbolizer)
        guest_symbolizer_forget(session->symbolizer, session->guest);
    pthread_mutex_unlock(&session->lock);
}

static void run_session(void *context)
{
    struct session *session = context;
    struct control_sink sink = {take_batch, session, session->finish};
    Virtprof__Order order = VIRTPROF__ORDER__INIT;
    struct error error = {0};

    order.all = order.with_addresses = true;
    order.sampler = "timer";
    order.frequency = session->frequency;
    if (!ask_for_kernel(session, &error)) {
        log_warning("%s does not name its kernel's code: %s", session->guest, error.message);
        if (*error.remedy)
            log_note("%s", error.remedy);
    }
    if (session->frequency && error.code != EPERM) {
        if (control_record(session->state, session->guest, VIRTPROF__QUESTION__QUESTION_RECORD,
                           &order, &sink, &error))
            error_set(&error, "its agent has stopped sampling");
        if (!session->is_ending)
            give_up(session, &error);
    }
    segment_release(&session->segment);
    session->is_ready = session->is_over = true;
}

static void session_free(void *context)
{
    struct session *session = context;

    descriptor_auto(&session->finish);
    pthread_mutex_destroy(&session->lock);
    free(session->guest);
    free(session);
}

static void start_session(struct guest_agents *agents, const Virtprof__Peer *peer)
{
    struct session *session = NEW(struct session);
    size_t sampling = 0;

    ARRAY_EACH (other, &agents->sessions)
        sampling += (*other)->frequency && !(*other)->is_over;
    session->state = agents->state;
    session->guest = text_copy(peer->name);
    session->connected = peer->connected_ns;
    session->began = clock_monotonic();
    session->frequency = sampling < SAMPLING_LIMIT ? agents->frequency : 0;
    if (session->frequency != agents->frequency)
        log_warning("%s is not asked for its programs' names, as %d other guests are", peer->name,
                    SAMPLING_LIMIT);
    session->finish = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    session->symbolizer = agents->symbolizer;
    pthread_mutex_init(&session->lock, NULL);
    session->call = background_call_start(run_session, session_free, session);
    ARRAY_PUSH(&agents->sessions, session);
}

static void end_session(struct session *session, int64_t deadline)
{
    background_call_wait_until(session->call, deadline);
    pthread_mutex_lock(&session->lock);
    session->symbolizer = NULL;
    pthread_mutex_unlock(&session->lock);
    background_call_free(session->call);
}

/* A guest that has been started again has a new connection, and a new kernel. */
static bool needs_session(struct guest_agents *agents, const Virtprof__Peer *peer)
{
    size_t under_way = 0, kept = 0;
    bool has_one = false;

    ARRAY_EACH (each, &agents->sessions) {
        struct session *session = *each;
        bool is_its = text_equal(session->guest, peer->name);

        if (is_its && session->is_over &&
            (session->connected < peer->connected_ns ||
             (session->has_failed && clock_monotonic() - session->began > RETRY_PAUSE))) {
            end_session(session, 0);
            continue;
        }
        has_one |= is_its;
        under_way += !session->is_over;
        agents->sessions.items[kept++] = session;
    }
    agents->sessions.count = kept;
    return !has_one && under_way < SESSION_LIMIT;
}

/* A pattern alone could also fit a guest of another host. */
static bool is_recorded(struct guest_agents *agents, const Virtprof__Peer *peer)
{
    ARRAY_EACH (pattern, &agents->patterns)
        if (text_equal(*pattern, peer->name))
            return true;
    return guest_symbolizer_has_seen(agents->symbolizer, peer->name);
}

static void look_for_agents(struct guest_agents *agents)
{
    struct error error;
    AUTO(reply) Virtprof__Reply *reply = control_status(agents->state, &error);

    for (size_t i = 0; reply && reply->status && i < reply->status->n_peers; i++)
        if (is_recorded(agents, reply->status->peers[i]) &&
            needs_session(agents, reply->status->peers[i]))
            start_session(agents, reply->status->peers[i]);
}

static void *keep_looking(void *context)
{
    struct guest_agents *agents = context;

    while (poll(&(struct pollfd){agents->stop, POLLIN, 0}, 1, SECOND / MILLISECOND) <= 0)
        look_for_agents(agents);
    return NULL;
}

static void start(struct guest_informer *informer, struct guest_symbolizer *symbolizer)
{
    struct guest_agents *agents = (struct guest_agents *)informer;
    int64_t deadline = clock_monotonic() + START_PATIENCE;

    agents->symbolizer = symbolizer;
    look_for_agents(agents);
    ARRAY_EACH (session, &agents->sessions)
        while (!(*session)->is_ready && clock_monotonic() < MIN(deadline, shutdown_deadline()))
            background_call_wait_until((*session)->call, clock_monotonic() + WAIT_SLICE / 10);
    agents->has_thread = pthread_create(&agents->thread, NULL, keep_looking, agents) == 0;
}

static void stop(struct guest_informer *informer)
{
    struct guest_agents *agents = (struct guest_agents *)informer;

    eventfd_write(agents->stop, 1);
    if (agents->has_thread)
        pthread_join(agents->thread, NULL);
    eventfd_read(agents->stop, &(eventfd_t){0});

    int64_t deadline = clock_monotonic() + STOP_PATIENCE;

    ARRAY_EACH (session, &agents->sessions) {
        (*session)->is_ending = true;
        eventfd_write((*session)->finish, 1);
    }
    ARRAY_EACH (session, &agents->sessions)
        end_session(*session, deadline);
    ARRAY_RELEASE(&agents->sessions);
}

struct guest_agents *guest_agents_new(const char *state, const struct agent_options *options,
                                      struct error *error)
{
    AUTO(reply) Virtprof__Reply *reply = control_status(state, error);

    if (!reply)
        return NULL;

    struct guest_agents *agents = NEW(struct guest_agents);

    agents->informer = (struct guest_informer){start, stop};
    agents->state = state;
    agents->stop = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (options->sampling.exits)
        agents->frequency = MIN(options->sampling.frequency ?: RECORD_FREQUENCY, RECORD_FREQUENCY);
    ARRAY_EACH (matcher, &options->targets.matchers)
        if (matcher->kind == MATCH_DOMAIN)
            ARRAY_PUSH(&agents->patterns, matcher->text);
    return agents;
}

void guest_agents_free(struct guest_agents *agents)
{
    if (!agents)
        return;
    descriptor_auto(&agents->stop);
    ARRAY_RELEASE(&agents->patterns);
    free(agents);
}
