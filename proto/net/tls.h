/* TLS 1.3, in which the agent knows the collector by its key and not by a name or an authority. */
#pragma once

#include "common/memory.h"
#include "proto/net/token.h"

#include <openssl/ssl.h>

/* Accepts only the key with this pin, which must outlive the context. */
SSL_CTX *tls_client_context(const uint8_t *pin, struct error *error);
/* From PEM files. The certificate's may hold a chain. */
SSL_CTX *tls_server_context(const char *certificate_path, const char *key_path,
                            struct error *error);
bool tls_pin_of(X509 *certificate, uint8_t pin[static TOKEN_HASH_SIZE]);

/* Sets the error from this thread's queue of OpenSSL's. A wrong key has the code ENOKEY. */
bool tls_error(struct error *error, const char *attempt);
