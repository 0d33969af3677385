#include "proto/net/tls.h"

#include "common/text.h"
#include "common/text_file.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>

#define NO_PASSPHRASE "" /* so that OpenSSL fails, rather than prompts */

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

/* A PEM file's certificates: the server's own, and then those of its chain. */
static bool use_certificates(SSL_CTX *context, BIO *pem)
{
    X509 *own = PEM_read_bio_X509_AUX(pem, NULL, NULL, NO_PASSPHRASE);
    bool is_used = own && SSL_CTX_use_certificate(context, own) == 1;

    X509_free(own);
    for (X509 *next; is_used && (next = PEM_read_bio_X509(pem, NULL, NULL, NO_PASSPHRASE));) {
        is_used = SSL_CTX_add1_chain_cert(context, next) == 1;
        X509_free(next);
    }
    if (!is_used || ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return false;
    ERR_clear_error();
    return true;
}

static bool use_key(SSL_CTX *context, BIO *pem)
{
    EVP_PKEY *key = PEM_read_bio_PrivateKey(pem, NULL, NULL, NO_PASSPHRASE);
    bool is_used =
        key && SSL_CTX_use_PrivateKey(context, key) == 1 && SSL_CTX_check_private_key(context) == 1;

    EVP_PKEY_free(key);
    return is_used;
}

static bool use_file(SSL_CTX *context, const char *path, bool (*use)(SSL_CTX *, BIO *),
                     struct error *error)
{
    AUTO_FREE char *text = text_file_read(path, MIB, error);

    if (!text)
        return false;

    BIO *pem = must_have(BIO_new_mem_buf(text, -1));
    bool is_used = use(context, pem) || tls_error(error, path);

    BIO_free(pem);
    return is_used;
}

SSL_CTX *tls_server_context(const char *certificate_path, const char *key_path, struct error *error)
{
    SSL_CTX *context = context_new(TLS_server_method(), error);

    if (!context || (use_file(context, certificate_path, use_certificates, error) &&
                     use_file(context, key_path, use_key, error)))
        return context;

    AUTO_FREE char *conversion = text_copy(error->remedy);

    error_prefix(error, "cannot use the collector's certificate and key");
    error_remedy(error,
                 "they must be readable PEM files that belong together, with no passphrase%s%s",
                 *conversion ? ";\n" : "", conversion);
    SSL_CTX_free(context);
    return NULL;
}
