#include "host/web/response.h"

#include "report/export/records.h"

#include <errno.h>
#include <event2/buffer.h>
#include <string.h>
#include <zstd.h>

#define WORTH_COMPRESSING (4 * KIB)

int status_of_error(const struct error *error)
{
    switch (error->code) {
    case ENOENT:
        return HTTP_NOTFOUND;
    case ENODATA: /* the source cannot answer this question */
        return HTTP_BADREQUEST;
    case EPERM:
        return HTTP_FORBIDDEN;
    case EBUSY:
    case ECONNREFUSED:
        return HTTP_SERVUNAVAIL;
    default:
        return error->is_usage ? HTTP_BADREQUEST : HTTP_INTERNAL;
    }
}

struct response response_of_error(int status, const struct error *error)
{
    json_auto_t *object = json_pack("{so so}", "error", records_text(error->message), "remedy",
                                    records_text(*error->remedy ? error->remedy : NULL));
    char *body = must_have(json_dumps(object, 0));

    return (struct response){
        .status = status, .type = JSON_TYPE, .body = body, .size = strlen(body)};
}

void response_compress(struct response *response)
{
    if (response->size < WORTH_COMPRESSING)
        return;

    size_t capacity = ZSTD_compressBound(response->size);
    AUTO_FREE char *packed = allocate(capacity, 1);
    size_t size = ZSTD_compress(packed, capacity, response->body, response->size, 1);

    if (ZSTD_isError(size))
        return;
    free(response->body);
    response->body = TAKE(packed);
    response->size = size;
    response->is_compressed = true;
}

void response_add_header(struct evhttp_request *request, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), name, value);
}

static void free_body(const void *body, UNUSED size_t size, UNUSED void *context)
{
    free((void *)body);
}

void response_send(struct evhttp_request *request, struct response *response)
{
    const char *const headers[][2] = {
        {"Content-Type", response->type},
        {"Content-Encoding", response->is_compressed ? "zstd" : NULL},
        {"Content-Security-Policy",
         response->policy ?: "default-src 'none'; sandbox allow-downloads"},
        {"Cache-Control", "no-store"},
        {"Cross-Origin-Resource-Policy", "same-origin"},
        {"Referrer-Policy", "same-origin"},
        {"X-Content-Type-Options", "nosniff"},
        {"WWW-Authenticate", response->status == HTTP_UNAUTHORIZED ? "Bearer" : NULL},
    };
    struct evbuffer *output = evhttp_request_get_output_buffer(request);

    TABLE_EACH (header, headers)
        if ((*header)[1])
            response_add_header(request, (*header)[0], (*header)[1]);
    if (!response->size ||
        evbuffer_add_reference(output, response->body, response->size, free_body, NULL) != 0)
        free(response->body);
    response->body = NULL;
    evhttp_send_reply(request, response->status, NULL, NULL);
}

void refuse(struct evhttp_request *request, int status, const struct error *error)
{
    struct response response = response_of_error(status, error);

    response_send(request, &response);
}
