#include "host/web/router.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "host/web/response.h"
#include "host/web/workers.h"
#include "report/export/page.h"

#include <errno.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <netdb.h>
#include <string.h>

#define JOBS_IN_A_POOL 32
/* An answer is held whole, and perf-script makes gigabytes of a small store. */
#define ANSWER_LIMIT (512 * MIB)

/* Each kind of request has its own threads, so that it never waits behind another kind. */
enum pool {
    POOL_QUICK,
    POOL_HEALTH,
    POOL_AGENTS,
    POOL_QUERIES,
    POOLS
};

static const struct {
    size_t threads;
    int64_t patience; /* 0 if the thread itself answers; otherwise see struct query_job */
} pool_settings[POOLS] = {
    [POOL_QUICK] = {2, 0},
    [POOL_HEALTH] = {8, 4 * SECOND},
    [POOL_AGENTS] = {JOBS_IN_A_POOL, 0},
    [POOL_QUERIES] = {2, 10 * MINUTE},
};

struct route {
    enum evhttp_cmd_type method;
    enum pool pool;
    const char *path;
    const struct option_group *parameters;
    answerer *answer;
};

static const struct route routes[] = {
    {EVHTTP_REQ_GET, POOL_QUICK, "/api/sources", no_parameters, answer_sources},
    {EVHTTP_REQ_GET, POOL_QUERIES, "/api/summary", profile_parameters, answer_summary},
    {EVHTTP_REQ_GET, POOL_QUERIES, "/api/profile", profile_parameters, answer_profile},
    {EVHTTP_REQ_GET, POOL_QUERIES, "/api/pair", pair_parameters, answer_pair},
    {EVHTTP_REQ_GET, POOL_QUERIES, "/api/report", report_parameters, answer_report},
    {EVHTTP_REQ_GET, POOL_QUERIES, "/api/recording", source_parameters, answer_recording},
    {EVHTTP_REQ_GET, POOL_HEALTH, "/api/fleet", no_parameters, answer_fleet},
    {EVHTTP_REQ_GET, POOL_AGENTS, "/api/processes", guest_parameters, answer_processes},
    {EVHTTP_REQ_POST, POOL_AGENTS, "/api/record", order_parameters, answer_record},
    {EVHTTP_REQ_POST, POOL_QUICK, "/api/finish", source_parameters, answer_finish},
    {EVHTTP_REQ_GET, POOL_HEALTH, "/metrics", no_parameters, answer_metrics},
};

struct router {
    const struct api_context *site;
    struct query_processes *processes;
    struct web_auth *auth;
    char *address, *page_policy;
    struct workers *pools[POOLS];
};

/* A worker touches neither the request nor libevent, but for activating `done`. */
struct request_job {
    const struct router *router;
    const struct route *route;
    struct evhttp_request *request;
    char *query_text;
    struct query_string query;
    bool takes_zstd;
    struct response response;
    struct event *done;
};

struct router *router_new(const struct api_context *site, struct query_processes *processes,
                          struct web_auth *auth, const char *address)
{
    struct router *router = NEW(struct router);

    *router = (struct router){site, processes, auth, text_copy(address), page_policy(true), {0}};
    for (size_t pool = 0; pool < POOLS; pool++)
        router->pools[pool] = workers_new(pool_settings[pool].threads, JOBS_IN_A_POOL);
    return router;
}

bool router_retire(struct router *router, int64_t deadline)
{
    if (!router)
        return true;
    TABLE_EACH (pool, router->pools)
        if (!workers_retire(*pool, deadline))
            return false;
    free(router->address);
    free(router->page_policy);
    free(router);
    return true;
}

static void request_job_free(struct request_job *job)
{
    if (!job)
        return;
    query_release(&job->query);
    free(job->query_text);
    free(job->response.body);
    if (job->done)
        event_free(job->done);
    free(job);
}
DEFINE_AUTO(request_job)

struct held_answer {
    FILE *memory;
    size_t offered;
};

static ssize_t hold(void *context, const char *bytes, size_t size)
{
    struct held_answer *held = context;

    held->offered += size;
    return held->offered > ANSWER_LIMIT ? 0 : (ssize_t)fwrite(bytes, 1, size, held->memory);
}

static char *ordered_path(const struct api_context *site, const char *source)
{
    return source && site->recordings ? web_recordings_path(site->recordings, source) : NULL;
}

static bool make_answer(struct request_job *job, struct answer *answer, struct error *error)
{
    const struct api_context *site = job->router->site;
    const struct route *route = job->route;
    struct query_job apart = {route->answer, route->parameters,
                              pool_settings[route->pool].patience};

    if (!apart.patience)
        return route->answer(site, &job->query, answer, error);

    AUTO_FREE char *recording = ordered_path(site, job->query.source);
    AUTO_FREE char *base = ordered_path(site, job->query.base_source);

    return query_processes_answer(job->router->processes, &apart, job->query_text, recording, base,
                                  answer, error);
}

static bool answer_job(struct request_job *job, struct error *error)
{
    struct response *response = &job->response;
    struct held_answer held = {must_have(open_memstream(&response->body, &response->size)), 0};
    struct answer answer = {
        must_have(fopencookie(&held, "w", (cookie_io_functions_t){.write = hold})), JSON_TYPE};
    bool is_answered = make_answer(job, &answer, error);

    fclose(answer.out);
    fclose(held.memory);
    response->type = answer.type;
    if (!is_answered || response->size == held.offered)
        return is_answered;
    if (held.offered <= ANSWER_LIMIT)
        return error_system(error, ENOMEM, "cannot hold the answer");
    error_set(error, "the answer would be over %zu MiB", ANSWER_LIMIT / MIB);
    return error_remedy(error, "ask for less, or write it to a file with 'virtprof report'");
}

static void run_job(void *context)
{
    struct request_job *job = context;
    struct response *response = &job->response;
    struct error error = {0};
    bool is_answered = answer_job(job, &error);

    query_release(&job->query);
    response->status = HTTP_OK;
    if (!is_answered) {
        free(response->body);
        *response = response_of_error(status_of_error(&error), &error);
    } else if (job->takes_zstd) {
        response_compress(response);
    }
    event_active(job->done, 0, 0);
}

/* If the client has gone, libevent has kept the request for this reply, which then frees it. */
static void finish_job(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    AUTO(request_job) struct request_job *job = context;

    response_send(job->request, &job->response);
}

static const char *header(struct evhttp_request *request, const char *name)
{
    return evhttp_find_header(evhttp_request_get_input_headers(request), name);
}

static const char *query_text(struct evhttp_request *request)
{
    return evhttp_uri_get_query(evhttp_request_get_evhttp_uri(request)) ?: "";
}

static void start_job(struct router *router, const struct route *route,
                      struct evhttp_request *request)
{
    struct event_base *base = evhttp_connection_get_base(evhttp_request_get_connection(request));
    AUTO(request_job) struct request_job *job = NEW(struct request_job);
    struct error error = {0};

    *job =
        (struct request_job){.router = router,
                             .query_text = text_copy(query_text(request)),
                             .route = route,
                             .request = request,
                             .takes_zstd = strstr(header(request, "Accept-Encoding") ?: "", "zstd"),
                             .done = must_have(event_new(base, -1, 0, finish_job, job))};
    if (!query_parse(query_text(request), route->parameters, &job->query, &error)) {
        refuse(request, HTTP_BADREQUEST, &error);
    } else if (workers_submit(router->pools[route->pool], run_job, job)) {
        job = NULL;
    } else {
        error_set(&error, "too many requests are waiting");
        error_remedy(&error, "try again in a moment");
        refuse(request, HTTP_SERVUNAVAIL, &error);
    }
}

static void route_request(struct router *router, const char *path, struct evhttp_request *request)
{
    struct error error = {0};

    TABLE_EACH (route, routes) {
        const char *method = route->method == EVHTTP_REQ_GET ? "GET" : "POST";

        if (!text_equal(route->path, path))
            continue;
        if (route->method == evhttp_request_get_command(request)) {
            start_job(router, route, request);
        } else {
            error_set(&error, "%s takes %s", path, method);
            response_add_header(request, "Allow", method);
            refuse(request, HTTP_BADMETHOD, &error);
        }
        return;
    }
    error_set(&error, "there is nothing at %s", path);
    refuse(request, HTTP_NOTFOUND, &error);
}

/* The page holds no data. To an unknown client it shows how to log in. */
static void send_page(struct router *router, struct evhttp_request *request,
                      const struct visitor *visitor)
{
    bool is_known =
        web_auth_knows(router->auth, visitor) || web_auth_has_browser_cookie(router->auth, visitor);
    struct response response = {.status = is_known ? HTTP_OK : HTTP_UNAUTHORIZED,
                                .type = "text/html; charset=utf-8",
                                .policy = router->page_policy};
    FILE *out = must_have(open_memstream(&response.body, &response.size));

    page_write_served(out);
    fclose(out);
    response_send(request, &response);
}

static void send_json(struct evhttp_request *request, int status, char *body)
{
    response_send(request,
                  &(struct response){
                      .status = status, .type = JSON_TYPE, .body = body, .size = strlen(body)});
}

static void set_cookie(struct router *router, struct evhttp_request *request,
                       const struct visitor *visitor)
{
    AUTO_FREE char *cookie = web_auth_cookie(router->auth, visitor);

    response_add_header(request, "Set-Cookie", cookie);
}

static void follow_link(struct router *router, struct evhttp_request *request,
                        const struct visitor *visitor)
{
    AUTO(query_string) struct query_string query = {0};
    enum link_verdict verdict = LINK_WRONG;

    if (query_parse(query_text(request), login_parameters, &query, &(struct error){0}))
        verdict = web_auth_use_link(router->auth, query.code, clock_monotonic());
    if (verdict != LINK_WRONG)
        log_note("the link %s; the next one is %s/login?code=%s",
                 verdict == LINK_GOOD ? "was used" : "had expired", router->address,
                 router->auth->code);

    bool is_let_in = verdict == LINK_GOOD || web_auth_knows(router->auth, visitor);
    AUTO_FREE char *with_key = text_format("./?key=%s", router->auth->page_key);

    if (!is_let_in && !web_auth_has_browser_cookie(router->auth, visitor)) {
        send_page(router, request, visitor);
        return;
    }
    if (is_let_in)
        set_cookie(router, request, visitor);
    response_add_header(request, "Location",
                        is_let_in && visitor_is_browser(visitor) ? with_key : "./");
    send_json(request, HTTP_SEE_OTHER, text_copy("{}"));
}

static void find_local_address(struct evhttp_request *request, char text[static NI_MAXHOST])
{
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    int fd = bufferevent_getfd(evhttp_connection_get_bufferevent(connection));
    struct sockaddr_storage address;
    struct sockaddr *any = (struct sockaddr *)&address;
    socklen_t size = sizeof(address);
    const char *mapped = "::ffff:";

    if (getsockname(fd, any, &size) != 0 ||
        getnameinfo(any, size, text, NI_MAXHOST, NULL, 0, NI_NUMERICHOST) != 0)
        *text = '\0';
    if (text_starts_with(text, mapped))
        memmove(text, text + strlen(mapped), strlen(text) - strlen(mapped) + 1);
}

void router_take(struct evhttp_request *request, void *context)
{
    struct router *router = context;
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request)) ?: "";
    bool is_get = evhttp_request_get_command(request) == EVHTTP_REQ_GET;
    char local_address[NI_MAXHOST];
    struct visitor visitor = {
        .host = header(request, "Host"),
        .origin = header(request, "Origin"),
        .fetch_site = header(request, "Sec-Fetch-Site"),
        .authorization = header(request, "Authorization"),
        .cookies = header(request, "Cookie"),
        .page_key = header(request, "Virtprof-Page-Key"),
        .local_address = local_address,
        .is_navigation = is_get && (text_equal(path, "/") || text_equal(path, "/login")),
    };
    struct error error = {0};

    find_local_address(request, local_address);
    if (!web_auth_check_place(router->auth, &visitor, &error)) {
        refuse(request, HTTP_FORBIDDEN, &error);
    } else if (visitor.is_navigation) {
        (text_equal(path, "/") ? send_page : follow_link)(router, request, &visitor);
    } else if (!web_auth_knows(router->auth, &visitor)) {
        error_set(&error, "you are not logged in");
        error_remedy(&error, "send the server's token as 'Authorization: Bearer TOKEN'");
        refuse(request, HTTP_UNAUTHORIZED, &error);
    } else if (!is_get && text_equal(path, "/api/login")) {
        set_cookie(router, request, &visitor);
        send_json(request, HTTP_OK, text_format("{\"key\":\"%s\"}", router->auth->page_key));
    } else {
        route_request(router, path, request);
    }
}
