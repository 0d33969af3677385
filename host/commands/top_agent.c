#include "host/commands/top_agent.h"

#include "common/text.h"
#include "host/top/recent_batches.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

#define FIRST_BATCH_POLL 10 /* milliseconds */

struct agent_source {
    struct top_source source;
    struct agent *agent;
    char *hostname; /* the agent frees its own when it probes again */
    struct recent_batches *window;
    const struct profile_filter *filter;

    pthread_t thread;
    bool is_running; /* and not yet joined */
    atomic_bool has_batch, has_ended;
    bool has_failed;
    struct error failure;
};

static bool keep_batch(void *context, Virtprof__Batch *batch, struct error *error)
{
    struct agent_source *self = context;
    bool is_kept = recent_batches_add(self->window, batch, error);

    self->has_batch = true;
    return is_kept;
}

static void *run_agent(void *context)
{
    struct agent_source *self = context;

    self->has_failed =
        !agent_run(self->agent, &(struct agent_sink){keep_batch, self}, &self->failure);
    self->has_ended = true;
    return NULL;
}

static struct profile *read_agent(struct top_source *source, UNUSED struct error *error)
{
    struct agent_source *self = (struct agent_source *)source;

    /* The first batch is due at about the time of the first refresh, which should not be empty. */
    while (!self->has_batch && !self->has_ended)
        poll(NULL, 0, FIRST_BATCH_POLL);
    return recent_batches_profile(self->window, self->filter, source->start.level == LEVEL_GROUPS);
}

static bool has_agent_ended(struct top_source *source)
{
    return ((struct agent_source *)source)->has_ended;
}

static void stop_agent(struct agent_source *self)
{
    if (!self->is_running)
        return;
    agent_stop(self->agent);
    pthread_join(self->thread, NULL);
    self->is_running = false;
}

static void free_agent(struct top_source *source)
{
    struct agent_source *self = (struct agent_source *)source;

    stop_agent(self);
    agent_free(self->agent);
    recent_batches_free(self->window);
    free(self->hostname);
    free(self);
}

struct top_source *agent_source_new(const struct agent_options *options,
                                    const struct profile_filter *filter, int64_t length,
                                    struct error *error)
{
    struct agent_source *self = NEW(struct agent_source);
    AUTO(top_source) struct top_source *source = &self->source;

    *source = (struct top_source){
        .nothing = "No target has run lately.",
        .start = {.level = LEVEL_PROCESSES},
        .read = read_agent,
        .has_ended = has_agent_ended,
        .free = free_agent,
    };
    self->filter = filter;
    self->window = recent_batches_new(length);
    self->agent = agent_new(options, error);
    if (!self->agent)
        return NULL;
    source->title = self->hostname = text_copy(agent_machine(self->agent)->hostname);

    int code = pthread_create(&self->thread, NULL, run_agent, self);

    if (code) {
        error_system(error, code, "cannot start a thread for sampling");
        return NULL;
    }
    self->is_running = true;
    return TAKE(source);
}

bool agent_source_finish(struct top_source *source, int *status, struct error *error)
{
    struct agent_source *self = (struct agent_source *)source;
    bool has_ended_by_itself = self->has_ended;

    stop_agent(self);

    int command_status = agent_command_status(self->agent);

    *status = has_ended_by_itself ? command_status : 0;
    *error = self->failure;
    return !self->has_failed;
}
