/* Where the server listens, and how people reach it. */
#pragma once

#include "host/web/web.h"
#include "proto/net/address.h"

#include <openssl/ssl.h>

struct endpoint {
    struct address address;
    int fd;
    bool is_loopback;
    SSL_CTX *tls;   /* NULL for plain HTTP */
    char name[256]; /* that it was bound by; or the machine's, if it listens everywhere */
    char *url;      /* without the last slash */
};

/* A self-signed certificate is kept in `state`, or if that is NULL, in the user's own folder. */
bool endpoint_open(struct endpoint *endpoint, const struct web_options *options, const char *state,
                   struct error *error);
void endpoint_release(struct endpoint *endpoint);

/* Prints the `ssh -L` line on loopback, and the certificate's fingerprint if there is one. */
void endpoint_announce(const struct endpoint *endpoint);
