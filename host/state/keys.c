#include "host/state/keys.h"

#include "common/file.h"
#include "common/text.h"
#include "host/state/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/hmac.h>
#include <openssl/pem.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define SECRET_SIZE 32
#define NEVER_EXPIRES "99991231235959Z" /* as RFC 5280 has it */

struct keys {
    char *own_path;      /* the collector's key and certificate */
    char *operator_path; /* the operator's certificate, without its key, while that is in use */
    struct buffer secret;
};

/* The file appears whole or not at all. Without `replace`, one that another made first stays. */
static bool publish(const char *path, const void *bytes, size_t size, bool replace,
                    struct error *error)
{
    AUTO_FREE char *draft = text_format("%s.XXXXXX", path);
    AUTO_CLOSE int fd = mkostemp(draft, O_CLOEXEC);
    bool is_written =
        fd >= 0 && file_write_all(fd, bytes, size) && fsync(fd) == 0 &&
        (replace ? rename(draft, path) == 0 : link(draft, path) == 0 || errno == EEXIST);

    if (!is_written)
        error_system(error, errno, "cannot write %s", path);
    if (fd >= 0)
        unlink(draft);
    return is_written;
}

static bool publish_pem(const char *path, X509 *certificate, EVP_PKEY *key, struct error *error)
{
    BIO *memory = must_have(BIO_new(BIO_s_mem()));
    bool is_done = (PEM_write_bio_X509(memory, certificate) &&
                    (!key || PEM_write_bio_PrivateKey(memory, key, NULL, NULL, 0, NULL, NULL))) ||
                   tls_error(error, "cannot encode a certificate");
    char *text;
    long size = BIO_get_mem_data(memory, &text);

    is_done = is_done && publish(path, text, size, !key, error);
    BIO_free(memory);
    return is_done;
}

static bool sign_self(X509 *certificate, EVP_PKEY *key)
{
    X509_NAME *name = X509_get_subject_name(certificate);
    uint64_t serial; /* Firefox refuses a second certificate with the same issuer and number */

    return X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC,
                                      (const uint8_t *)"virtprof collector", -1, -1, 0) &&
           X509_set_issuer_name(certificate, name) && file_read_random(&serial, sizeof(serial)) &&
           ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1) &&
           X509_gmtime_adj(X509_getm_notBefore(certificate), 0) &&
           ASN1_TIME_set_string(X509_getm_notAfter(certificate), NEVER_EXPIRES) &&
           X509_set_pubkey(certificate, key) && X509_sign(certificate, key, EVP_sha256());
}

static bool make_certificate(const char *path, struct error *error)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = must_have(X509_new());
    bool is_made = key && sign_self(certificate, key)
                       ? publish_pem(path, certificate, key, error)
                       : tls_error(error, "cannot make a certificate");

    X509_free(certificate);
    EVP_PKEY_free(key);
    return is_made;
}

static bool make_secret(const char *path, struct error *error)
{
    uint8_t secret[SECRET_SIZE];

    if (!file_read_random(secret, sizeof(secret)))
        return error_system(error, errno, "cannot get random bytes for %s", path);
    return publish(path, secret, sizeof(secret), false, error);
}

static bool read_secret(const char *path, struct buffer *secret, struct error *error)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0 || !file_read_all(fd, KIB, secret)) {
        error_system(error, errno, "cannot read %s", path);
        return error_remedy(error, "run as root, or as the collector's user");
    }
    if (secret->size == SECRET_SIZE)
        return true;
    error_set(error, "%s is damaged", path);
    return error_remedy(error, "restore it from a copy; or delete it, and make new tokens");
}

static bool is_missing(const char *path)
{
    return access(path, F_OK) != 0 && errno == ENOENT;
}

struct keys *keys_open(const char *state, struct error *error)
{
    AUTO(keys) struct keys *keys = NEW(struct keys);
    AUTO_FREE char *folder = text_format("%s/keys", state);
    AUTO_FREE char *secret_path = text_format("%s/secret", folder);

    keys->own_path = text_format("%s/own.pem", folder);
    keys->operator_path = text_format("%s/operator.pem", folder);
    if (!state_make(state, error) || !state_make(folder, error) ||
        (is_missing(secret_path) && !make_secret(secret_path, error)) ||
        (is_missing(keys->own_path) && !make_certificate(keys->own_path, error)) ||
        !read_secret(secret_path, &keys->secret, error))
        return NULL;
    return TAKE(keys);
}

void keys_free(struct keys *keys)
{
    if (!keys)
        return;
    free(keys->own_path);
    free(keys->operator_path);
    buffer_release(&keys->secret);
    free(keys);
}

const char *keys_own_path(const struct keys *keys)
{
    return keys->own_path;
}

SSL_CTX *keys_serve(struct keys *keys, const char *certificate_path, const char *key_path,
                    struct error *error)
{
    if (!certificate_path) {
        unlink(keys->operator_path);
        return tls_server_context(keys->own_path, keys->own_path, error);
    }

    SSL_CTX *context = tls_server_context(certificate_path, key_path ?: certificate_path, error);

    if (context && publish_pem(keys->operator_path, SSL_CTX_get0_certificate(context), NULL, error))
        return context;
    SSL_CTX_free(context);
    return NULL;
}

static bool read_pin(const char *path, uint8_t *pin, struct error *error)
{
    BIO *file = BIO_new_file(path, "r");
    X509 *certificate = file ? PEM_read_bio_X509(file, NULL, NULL, NULL) : NULL;
    bool is_read = certificate && tls_pin_of(certificate, pin);

    X509_free(certificate);
    BIO_free(file);
    if (is_read)
        return true;
    tls_error(error, path);
    return error_prefix(error, "cannot read the collector's certificate");
}

static void prove(const struct keys *keys, const struct token *token, uint8_t *proof)
{
    struct token unproven = *token;

    memset(unproven.proof, 0, sizeof(unproven.proof));

    AUTO_FREE char *text = token_format(&unproven);

    must_have(HMAC(EVP_sha256(), keys->secret.bytes, SECRET_SIZE, (const uint8_t *)text,
                   strlen(text), proof, NULL));
}

bool keys_sign(const struct keys *keys, struct token *token, struct error *error)
{
    const char *path = is_missing(keys->operator_path) ? keys->own_path : keys->operator_path;

    if (!read_pin(path, token->pin, error))
        return false;
    prove(keys, token, token->proof);
    return true;
}

bool keys_have_signed(const struct keys *keys, const struct token *token)
{
    uint8_t proof[TOKEN_HASH_SIZE];

    prove(keys, token, proof);
    return CRYPTO_memcmp(proof, token->proof, sizeof(proof)) == 0;
}
