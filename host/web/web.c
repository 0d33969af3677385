/* The listening socket, its TLS, and the thread that runs libevent's HTTP server on them. */
#include "host/web/web.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/signals.h"
#include "common/text.h"
#include "host/web/endpoint.h"
#include "host/web/router.h"

#include <errno.h>
#include <event2/bufferevent_ssl.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <event2/thread.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

/* Browsers must not use up the descriptors that agents need. */
#define EVENT_LIMIT 512
#define HEADERS_LIMIT (32 * KIB)
#define IDLE_SECONDS 30
#define ACCEPT_PAUSE_US 200000

#define FIELD(name) offsetof(struct web_options, name)

const struct option_spec web_option_specs[] = {
    {"web", 0, "HOST:PORT", option_text, FIELD(address),
     "serve the page there; off loopback it is HTTPS", NULL},
    {"web-name", 0, "NAME", option_texts, FIELD(names),
     "a name or address that browsers may reach it by; can be repeated", NULL},
    {"web-token-file", 0, "FILE", option_text, FIELD(token_file),
     "holds the token for scripts; made if it is missing", NULL},
    {"web-certificate", 0, "FILE", option_text, FIELD(certificate),
     "use HTTPS with this PEM certificate, and not a self-signed one", NULL},
    {"web-key", 0, "FILE", option_text, FIELD(key), "its key, if that is in another file", NULL},
    {0},
};

struct web {
    struct api_context site;
    struct endpoint endpoint;
    struct web_auth auth;
    struct query_processes *processes;
    struct router *router;
    struct event_base *base;
    struct evhttp *http;
    struct evconnlistener *listener; /* the server's to free */
    pthread_t thread;
    bool is_running;
};

static void resume_accepting(UNUSED evutil_socket_t fd, UNUSED short what, void *listener)
{
    evconnlistener_enable(listener);
}

static void pause_accepting(struct evconnlistener *listener, UNUSED void *context)
{
    evconnlistener_disable(listener);
    event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting, listener,
                    &(struct timeval){.tv_usec = ACCEPT_PAUSE_US});
}

/* evhttp neither counts its connections nor tells when one closes, but each has an event or two. */
static struct bufferevent *open_connection(struct event_base *base, void *context)
{
    struct web *web = context;

    if (event_base_get_num_events(base, EVENT_BASE_COUNT_ADDED) > EVENT_LIMIT)
        pause_accepting(web->listener, NULL);
    if (!web->endpoint.tls)
        return NULL;
    /* With NULL, evhttp would go on in plain text. */
    return must_have(bufferevent_openssl_socket_new(base, -1, must_have(SSL_new(web->endpoint.tls)),
                                                    BUFFEREVENT_SSL_ACCEPTING,
                                                    BEV_OPT_CLOSE_ON_FREE));
}

static void *run_loop(void *base)
{
    event_base_loop(base, EVLOOP_NO_EXIT_ON_EMPTY);
    return NULL;
}

/* The thread and its workers take no signals, so a closed socket is only ever an EPIPE. */
static bool start_thread(struct web *web, struct error *error)
{
    int failure = signals_start_masked_thread(&web->thread, run_loop, web->base);

    web->is_running = !failure;
    return !failure || error_system(error, failure, "cannot start the web server's thread");
}

static bool start_http(struct web *web, struct error *error)
{
    if (evthread_use_pthreads() != 0 || !(web->base = event_base_new()))
        return error_system(error, errno, "cannot start the web server");
    web->http = must_have(evhttp_new(web->base));
    web->listener = evhttp_bound_socket_get_listener(
        must_have(evhttp_accept_socket_with_handle(web->http, take_descriptor(&web->endpoint.fd))));
    evconnlistener_set_error_cb(web->listener, pause_accepting);
    evhttp_set_allowed_methods(web->http, EVHTTP_REQ_GET | EVHTTP_REQ_POST);
    evhttp_set_max_headers_size(web->http, HEADERS_LIMIT);
    evhttp_set_max_body_size(web->http, 0);
    evhttp_set_timeout(web->http, IDLE_SECONDS);
    evhttp_set_bevcb(web->http, open_connection, web);
    evhttp_set_gencb(web->http, router_take, web->router);
    return true;
}

static bool logs_to_journal(void)
{
    struct stat log;

    if (fstat(STDERR_FILENO, &log) != 0)
        return false;

    AUTO_FREE char *stream = text_format("%ju:%ju", (uintmax_t)log.st_dev, (uintmax_t)log.st_ino);

    return text_equal(getenv("JOURNAL_STREAM") ?: "", stream);
}

/* A service's log is kept, and read by others. What `serve` prints is for whoever started it. */
static bool may_print_secrets(const struct web_subject *subject)
{
    return isatty(STDERR_FILENO) || (!subject->is_collector && !logs_to_journal());
}

static void announce(const struct web *web, const char *token_file)
{
    if (*web->auth.code)
        log_note("open this link, which works once: %s/login?code=%s", web->endpoint.url,
                 web->auth.code);
    else
        log_note("open %s/ and log in with the token", web->endpoint.url);
    endpoint_announce(&web->endpoint);
    if (token_file)
        log_note("the token for scripts is in %s", token_file);
    else
        log_note("the token for scripts is %s", web->auth.token);
}

struct web *web_new(const struct web_subject *subject, struct error *error)
{
    AUTO(web) struct web *web = NEW(struct web);

    web->endpoint.fd = -1;
    web->site.subject = *subject;
    web->processes = query_processes_new(&web->site.subject, error);
    return web->processes ? TAKE(web) : NULL;
}

bool web_start(struct web *web, const struct web_options *options, struct error *error)
{
    const struct web_subject *subject = &web->site.subject;
    const char *own_state = subject->is_collector ? subject->state : NULL;
    AUTO_FREE char *kept_token = own_state ? text_format("%s/web-token", own_state) : NULL;
    const char *token_file = options->token_file ?: kept_token;

    if (!token_file && !may_print_secrets(subject)) {
        error_usage(error, "will not write the token to the journal, where others can read it");
        error_remedy(error, "name a file for it with --web-token-file");
        return false;
    }
    if (!endpoint_open(&web->endpoint, options, own_state, error))
        return false;
    web->auth.is_secure = web->endpoint.tls;
    ARRAY_PUSH(&web->auth.names, web->endpoint.name);
    ARRAY_EACH (name, &options->names)
        ARRAY_PUSH(&web->auth.names, *name);
    if (!web_auth_start(&web->auth, token_file, web->endpoint.address.port, error))
        return false;
    if (!may_print_secrets(subject))
        *web->auth.code = '\0'; /* which matches no link */
    web->site.recordings = subject->state ? web_recordings_new(subject->state) : NULL;
    web->router = router_new(&web->site, web->processes, &web->auth, web->endpoint.url);
    if (!start_http(web, error))
        return false;
    announce(web, token_file);
    return start_thread(web, error);
}

void web_free(struct web *web)
{
    int64_t deadline = clock_monotonic() + SECOND / 2;

    if (!web)
        return;
    if (web->is_running) {
        event_base_loopexit(web->base, NULL);
        pthread_join(web->thread, NULL);
    }
    if (!router_retire(web->router, deadline) ||
        !web_recordings_retire(web->site.recordings, deadline))
        return;
    if (web->http)
        evhttp_free(web->http);
    if (web->base)
        event_base_free(web->base);
    query_processes_free(web->processes);
    web_auth_release(&web->auth);
    endpoint_release(&web->endpoint);
    free(web);
}
