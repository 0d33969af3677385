#include "proto/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <string.h>

bool tls_error(struct error *error, const char *attempt)
{
    unsigned long code = ERR_get_error();
    const char *reason = ERR_reason_error_string(code);

    ERR_clear_error();
    if (ERR_GET_LIB(code) == ERR_LIB_SYS)
        return error_system(error, ERR_GET_REASON(code), "%s", attempt);
    if (ERR_GET_REASON(code) == SSL_R_CERTIFICATE_VERIFY_FAILED) {
        error_set(error, "its certificate is not the one that the token pins");
        error->code = ENOKEY;
    } else if (ERR_GET_REASON(code) == SSL_R_SSLV3_ALERT_BAD_CERTIFICATE) {
        error_set(error, "its token pins another certificate than this collector's");
    } else {
        return error_set(error, "%s: %s", attempt, reason ? reason : "no reason given");
    }
    return error_remedy(error, "check the address, or make a new token with 'virtprof token NAME' "
                               "where this collector runs");
}

bool tls_pin_of(X509 *certificate, uint8_t pin[static TOKEN_HASH_SIZE])
{
    uint8_t *key = NULL;
    int size = i2d_X509_PUBKEY(X509_get_X509_PUBKEY(certificate), &key);
    bool is_hashed = size > 0 && EVP_Digest(key, size, pin, NULL, EVP_sha256(), NULL);

    OPENSSL_free(key);
    return is_hashed;
}

/* Dates are not looked at: a guest's clock may be anything. */
static int check_pin(X509_STORE_CTX *presented, void *expected)
{
    uint8_t pin[TOKEN_HASH_SIZE];

    if (tls_pin_of(X509_STORE_CTX_get0_cert(presented), pin) &&
        memcmp(pin, expected, sizeof(pin)) == 0)
        return 1;
    X509_STORE_CTX_set_error(presented, X509_V_ERR_CERT_REJECTED);
    return 0;
}

static SSL_CTX *context_new(const SSL_METHOD *method, struct error *error)
{
    SSL_CTX *context = SSL_CTX_new(method);

    if (!context) {
        tls_error(error, "cannot set up TLS");
        return NULL;
    }
    SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
    SSL_CTX_set_num_tickets(context, 0);
    /* Only an acknowledgement counts as delivery, so a cut stream misleads nobody. */
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
    return context;
}

SSL_CTX *tls_client_context(const uint8_t *pin, struct error *error)
{
    /* The guest's openssl.cnf may name providers, which the static agent cannot load. */
    OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL);

    SSL_CTX *context = context_new(TLS_client_method(), error);

    if (context) {
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
        SSL_CTX_set_cert_verify_callback(context, check_pin, (void *)pin);
    }
    return context;
}

SSL_CTX *tls_server_context(const char *certificate_path, const char *key_path, struct error *error)
{
    SSL_CTX *context = context_new(TLS_server_method(), error);

    if (!context)
        return NULL;
    SSL_CTX_set_default_passwd_cb_userdata(context, ""); /* fail, rather than prompt */
    if (SSL_CTX_use_certificate_chain_file(context, certificate_path) != 1) {
        tls_error(error, certificate_path);
    } else if (SSL_CTX_use_PrivateKey_file(context, key_path, SSL_FILETYPE_PEM) != 1 ||
               SSL_CTX_check_private_key(context) != 1) {
        tls_error(error, key_path);
    } else {
        return context;
    }
    error_prefix(error, "cannot use the collector's certificate and key");
    error_remedy(error, "they must be readable PEM files that belong together, with no passphrase");
    SSL_CTX_free(context);
    return NULL;
}
