#include "host/push/push_status.h"

#include "common/cli/number_format.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"

#define LINE_INTERVAL MINUTE
#define WORDS_SHOWN 400

void push_status_init(struct push_status *status, const struct destination *destination)
{
    *status = (struct push_status){destination, PTHREAD_MUTEX_INITIALIZER,
                                   .figures = VIRTPROF__PUSH__INIT};
    status->figures.destination = destination->name;
}

Virtprof__Push push_status_figures(struct push_status *status)
{
    pthread_mutex_lock(&status->lock);

    Virtprof__Push figures = status->figures;

    pthread_mutex_unlock(&status->lock);
    return figures;
}

/* How many samples to tell of now; 0 if it is too soon. Each line has one thread. */
static uint64_t take_turn(struct throttled_line *line, uint64_t samples)
{
    uint64_t untold = line->untold += samples;

    if (!untold || clock_monotonic() < line->next_time)
        return 0;
    *line = (struct throttled_line){.next_time = clock_monotonic() + LINE_INTERVAL};
    return untold;
}

static char *describe(const struct push_answer *answer, CURLcode result)
{
    int size = (int)MIN(answer->body.size, (size_t)WORDS_SHOWN);
    AUTO_FREE char *words = duplicate(answer->body.bytes, size);

    if (answer->status < 200)
        return text_copy(curl_easy_strerror(result));
    return text_format("status %ld%s%s", answer->status, size ? ": " : "", text_trim(words));
}

static void add_remedy(const struct destination *destination, enum push_outcome outcome,
                       long status, CURLcode result, struct error *error)
{
    const char *prefix = destination->variable_prefix;

    if (status == 401 || status == 403)
        error_remedy(error, "check %s_TOKEN_FILE, or %s_USER and %s_PASSWORD_FILE; and %s_TENANT",
                     prefix, prefix, prefix, prefix);
    else if (outcome == PUSH_MISCONFIGURED)
        error_remedy(error, "check that the server takes profiles at %s", destination->url);
    else if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE)
        error_remedy(error, "name the file of its certificate's authority in %s_CA_FILE", prefix);
    else if (status < 200)
        error_remedy(error, "check that it runs, and that this is its port for HTTP, as in %s",
                     destination->protocol->example);
}

static void tell(struct push_status *status, enum push_outcome outcome, uint64_t samples,
                 const struct push_answer *answer, CURLcode result)
{
    const char *name = status->destination->name;
    AUTO_FREE char *words = describe(answer, result);
    struct error error;

    if ((outcome == PUSH_RETRY || outcome == PUSH_MISCONFIGURED) &&
        take_turn(&status->trouble, 1)) {
        error_set(&error, "cannot push to %s, so samples wait in the outbox: %s", name, words);
        add_remedy(status->destination, outcome, answer->status, result, &error);
        log_retry(&error);
        status->has_told_trouble = true;
    } else if ((outcome == PUSH_REJECTED || outcome == PUSH_PARTLY_REJECTED) &&
               (samples = take_turn(&status->rejection, samples))) {
        log_warning("%s rejected %s%s samples, which stay in the store: %s", name,
                    outcome == PUSH_REJECTED ? "" : "some of ", format_count(samples).text, words);
    } else if (outcome == PUSH_DELIVERED && take_turn(&status->warning, 1)) {
        log_warning("%s took the samples, and says: %s", name, words);
    }
}

void push_status_count(struct push_status *status, enum push_outcome outcome, uint64_t samples,
                       const struct push_answer *answer, CURLcode result)
{
    Virtprof__Push *figures = &status->figures;
    bool is_failing = outcome == PUSH_RETRY || outcome == PUSH_MISCONFIGURED;

    if (outcome != PUSH_DELIVERED || answer->body.size)
        tell(status, outcome, samples, answer, result);
    if (!is_failing && status->has_told_trouble)
        log_note("%s answers again", status->destination->name);
    status->has_told_trouble &= is_failing;

    pthread_mutex_lock(&status->lock);
    figures->is_failing = is_failing;
    figures->requests++;
    figures->retried_requests += is_failing || outcome == PUSH_TOO_LARGE;
    figures->delivered_samples += outcome == PUSH_DELIVERED ? samples : 0;
    figures->partly_rejected_samples += outcome == PUSH_PARTLY_REJECTED ? samples : 0;
    figures->rejected_samples += outcome == PUSH_REJECTED ? samples : 0;
    pthread_mutex_unlock(&status->lock);
}

void push_status_drop(struct push_status *status, uint64_t samples, enum drop_cause cause)
{
    static const char *const causes[DROP_CAUSES] = {
        [DROP_OUTBOX_FULL] = "the outbox is full; --outbox-size gives it more room",
        [DROP_UNWRITTEN] = "the outbox could not take them",
        [DROP_DAMAGED] = "their part of the outbox is damaged or gone",
        [DROP_TOO_LARGE] = "the names in their stack are more than a request may hold",
    };
    uint64_t untold = take_turn(&status->drops[cause], samples);

    if (untold)
        log_warning("%s samples stay in the store, but will not reach %s: %s",
                    format_count(untold).text, status->destination->name, causes[cause]);
    pthread_mutex_lock(&status->lock);
    status->figures.dropped_samples += samples;
    pthread_mutex_unlock(&status->lock);
}

void push_status_set_waiting(struct push_status *status, uint64_t samples)
{
    pthread_mutex_lock(&status->lock);
    status->figures.waiting_samples = samples;
    pthread_mutex_unlock(&status->lock);
}

void push_status_note_unsaved(struct push_status *status, int code)
{
    struct error error;

    error_system(&error, code, "a restart would repeat samples, as what %s has got cannot be noted",
                 status->destination->name);
    if (take_turn(&status->unsaved, 1))
        log_retry(&error);
}

void push_status_summarize(struct push_status *status)
{
    Virtprof__Push figures = push_status_figures(status);
    uint64_t lost = figures.rejected_samples + figures.dropped_samples;

    if (figures.waiting_samples)
        log_note("%s samples wait in the outbox for %s, until the next start",
                 format_count(figures.waiting_samples).text, figures.destination);
    if (lost)
        log_warning("in all, %s samples did not reach %s", format_count(lost).text,
                    figures.destination);
}
