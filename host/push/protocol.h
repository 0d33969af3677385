/* What differs between the kinds of server: how a request is made, and what an answer means. */
#pragma once

#include "common/cursor.h"
#include "host/push/gzip.h"
#include "report/export/resource_labels.h"

enum push_outcome {
    PUSH_DELIVERED,
    PUSH_PARTLY_REJECTED,
    PUSH_REJECTED,
    PUSH_TOO_LARGE,     /* in halves, it may be taken */
    PUSH_RETRY,         /* the server is away or busy */
    PUSH_MISCONFIGURED, /* no request can succeed, so none is given up */
};

struct push_answer {
    long status;
    const char *content_type; /* or NULL */
    struct cursor body;
};

struct push_protocol {
    const char *name;            /* in --push */
    const char *variable_prefix; /* of its settings in the environment */
    const char *path, *example;
    const char *headers[2];
    enum label_style style;
    struct flat_limits limits;
    size_t largest_request; /* before gzip; a server would put off a larger one for ever */

    /* Appends the next part of the profile as a request's body. Returns its size before gzip. */
    size_t (*encode)(const struct flat_profile *flat, struct flat_part *part,
                     struct gzipper *gzipper, struct buffer *body);
    /* It narrows the body to the server's words, if it can find them. */
    enum push_outcome (*judge)(struct push_answer *answer);
};

extern const struct push_protocol push_protocols[2];

enum push_outcome push_judge(const struct push_protocol *protocol, struct push_answer *answer);
