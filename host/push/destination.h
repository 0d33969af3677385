/* A server to push to: PROTOCOL:URL, and how to be let in there, from the environment. */
#pragma once

#include "host/push/protocol.h"

#include <curl/curl.h>

/* Starts as all zeros. A local one can be declared AUTO(destination). */
struct destination {
    const struct push_protocol *protocol;
    char *name; /* for people; it holds no secret */
    char *url;
    bool uses_tls, is_loopback;

    /* Set by destination_read_settings(). */
    char *variable_prefix;
    char *headers[2];     /* for authorization and the tenant; each may be NULL */
    char *authority;      /* in PEM, or NULL for the system's */
    bool has_secret_file; /* that can be read again */
};

/* No message quotes the text, which might hold a password. */
bool destination_parse(const char *text, struct destination *destination, struct error *error);
/* `place` is its place among the destinations of its protocol, from 1. */
bool destination_read_settings(struct destination *destination, unsigned place,
                               struct error *error);
/* For a token that is renewed. A failure changes nothing. */
void destination_read_secret_again(struct destination *destination);
void destination_release(struct destination *destination);
#define destination_auto destination_release

/* A handle that posts there. */
CURL *destination_new_handle(const struct destination *destination);
/* For CURLOPT_HTTPHEADER. The caller frees it. */
struct curl_slist *destination_headers(const struct destination *destination);
