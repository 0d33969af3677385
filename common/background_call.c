#include "common/background_call.h"

#include "common/signals.h"

struct background_call {
    void (*run)(void *context), (*release)(void *context);
    void *context;

    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t has_ended;
    bool is_done, is_abandoned;
};

static void destroy(struct background_call *call)
{
    if (call->release)
        call->release(call->context);
    free(call);
}

static void *run_call(void *context)
{
    struct background_call *call = context;

    call->run(call->context);
    pthread_mutex_lock(&call->lock);

    bool is_abandoned = call->is_abandoned;

    call->is_done = true;
    pthread_cond_signal(&call->has_ended);
    pthread_mutex_unlock(&call->lock);
    if (is_abandoned)
        destroy(call);
    return NULL;
}

struct background_call *background_call_start(void (*run)(void *context),
                                              void (*release)(void *context), void *context)
{
    struct background_call *call = NEW(struct background_call);

    *call = (struct background_call){run, release, context, .lock = PTHREAD_MUTEX_INITIALIZER,
                                     .has_ended = PTHREAD_COND_INITIALIZER};
    must_have(signals_start_masked_thread(&call->thread, run_call, call) == 0 ? call : NULL);
    return call;
}

void background_call_free(struct background_call *call)
{
    if (!call)
        return;
    pthread_mutex_lock(&call->lock);

    bool is_done = call->is_done;

    call->is_abandoned = true;
    if (!is_done)
        pthread_detach(call->thread);
    pthread_mutex_unlock(&call->lock);
    if (!is_done)
        return;
    /* Libraries free a thread's own data as it ends, which must not overlap the program's exit. */
    pthread_join(call->thread, NULL);
    destroy(call);
}

bool background_call_wait_until(struct background_call *call, int64_t deadline)
{
    struct timespec until = clock_timespec(deadline);

    pthread_mutex_lock(&call->lock);
    while (!call->is_done &&
           pthread_cond_clockwait(&call->has_ended, &call->lock, CLOCK_MONOTONIC, &until) == 0)
        continue;

    bool is_done = call->is_done;

    pthread_mutex_unlock(&call->lock);
    return is_done;
}

bool background_call_await(struct background_call *call, struct wait *wait)
{
    while (!background_call_wait_until(call, clock_monotonic() + WAIT_SLICE))
        if (!wait_may_go_on(wait))
            return false;
    return true;
}
