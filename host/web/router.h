/* From an HTTP request to its answer: authentication, the routes, and the threads that answer. */
#pragma once

#include "host/web/api.h"
#include "host/web/auth.h"
#include "host/web/query_process.h"

#include <event2/http.h>

struct router;

/* `address` is how the login link begins. The rest must last until the router has retired. */
struct router *router_new(const struct api_context *site, struct query_processes *processes,
                          struct web_auth *auth, const char *address);
/* Once the event loop has stopped. As workers_retire(). */
bool router_retire(struct router *router, int64_t deadline);

/* For evhttp_set_gencb(), with the router as its context. */
void router_take(struct evhttp_request *request, void *context);
