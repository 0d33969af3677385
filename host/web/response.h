/* A whole response, and the headers that every one has. */
#pragma once

#include "common/error.h"

#include <event2/http.h>

#define JSON_TYPE "application/json"

/* Those that libevent does not name. */
#define HTTP_SEE_OTHER 303
#define HTTP_UNAUTHORIZED 401
#define HTTP_FORBIDDEN 403

struct response {
    int status;
    const char *type;
    const char *policy; /* NULL lets nothing load or run */
    char *body;
    size_t size;
    bool is_compressed;
};

int status_of_error(const struct error *error);
struct response response_of_error(int status, const struct error *error);
void response_compress(struct response *response);

/* These are for the event loop's thread. Sending takes the body. */
void response_add_header(struct evhttp_request *request, const char *name, const char *value);
void response_send(struct evhttp_request *request, struct response *response);
void refuse(struct evhttp_request *request, int status, const struct error *error);
