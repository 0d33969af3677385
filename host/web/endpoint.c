#include "host/web/endpoint.h"

#include "common/log.h"
#include "common/text.h"
#include "host/state/keys.h"
#include "proto/net/transport.h"

#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

#define LOOPBACK "127.0.0.1"
#define USUAL_PORT "8377"

/* A port by itself means loopback. */
static bool listen_at(struct endpoint *endpoint, const char *text, struct error *error)
{
    const char *port = text + (*text == ':');
    bool is_port = !port[strspn(port, "0123456789")];
    AUTO_FREE char *whole =
        is_port ? text_format("tls:" LOOPBACK ":%s", port) : text_format("tls:%s", text);
    struct address *address = &endpoint->address;

    if (!address_parse(whole, address, error)) {
        error_usage(error, "--web: '%s' is not HOST:PORT", text);
        return error_remedy(error, "write it like " LOOPBACK ":" USUAL_PORT ", [::1]:" USUAL_PORT
                                   " or, for every interface, 0.0.0.0:" USUAL_PORT);
    }
    snprintf(address->text, sizeof(address->text), "%s", whole + strlen("tls:"));
    endpoint->fd = transport_listen(address, error);
    return endpoint->fd >= 0;
}

/* By what the socket is bound to, whatever the name says. */
static void learn_place(struct endpoint *endpoint)
{
    union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } bound = {.six = {0}};
    socklen_t size = sizeof(bound);
    bool is_known = getsockname(endpoint->fd, &bound.any, &size) == 0;
    bool is_six = bound.any.sa_family == AF_INET6;
    uint32_t four = ntohl(bound.four.sin_addr.s_addr);

    endpoint->is_loopback = is_known && (is_six ? IN6_IS_ADDR_LOOPBACK(&bound.six.sin6_addr)
                                                : four >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
    if (is_six ? IN6_IS_ADDR_UNSPECIFIED(&bound.six.sin6_addr) : four == INADDR_ANY)
        gethostname(endpoint->name, sizeof(endpoint->name) - 1);
    else
        snprintf(endpoint->name, sizeof(endpoint->name), "%s", endpoint->address.name);
}

/* It is kept so that a browser, once told to trust it, still does after a restart. */
static SSL_CTX *self_signed(const char *state, struct error *error)
{
    const char *home = getenv("HOME");
    AUTO_FREE char *own = home ? text_format("%s/.virtprof", home) : NULL;
    AUTO(keys) struct keys *keys = state || own ? keys_open(state ?: own, error) : NULL;

    if (!state && !own) {
        error_set(error, "there is nowhere to keep a certificate: HOME is not set");
        error_remedy(error, "give one with --web-certificate");
    }
    return keys ? tls_server_context(keys_own_path(keys), keys_own_path(keys), error) : NULL;
}

static bool check_options(const struct web_options *options, struct error *error)
{
    ARRAY_EACH (name, &options->names)
        if (strpbrk(*name, "/[ ") ||
            (strchr(*name, ':') && strchr(*name, ':') == strrchr(*name, ':')))
            return error_usage(
                error, "--web-name: '%s' must be a bare name or address, with no scheme or port",
                *name);
    return !options->key || options->certificate ||
           error_usage(error, "--web-key needs --web-certificate");
}

bool endpoint_open(struct endpoint *endpoint, const struct web_options *options, const char *state,
                   struct error *error)
{
    const char *certificate = options->certificate;

    *endpoint = (struct endpoint){.fd = -1};
    if (!check_options(options, error))
        return false;
    if (!listen_at(endpoint, options->address ?: USUAL_PORT, error) &&
        (options->address || !listen_at(endpoint, "0", error)))
        return false;
    learn_place(endpoint);
    if (certificate || !endpoint->is_loopback) {
        endpoint->tls = certificate
                            ? tls_server_context(certificate, options->key ?: certificate, error)
                            : self_signed(state, error);
        if (!endpoint->tls)
            return false;
    }

    const char *host =
        options->names.count && endpoint->tls ? options->names.items[0] : endpoint->name;
    bool is_six = strchr(host, ':');

    endpoint->url = text_format("%s://%s%s%s:%u", endpoint->tls ? "https" : "http",
                                is_six ? "[" : "", host, is_six ? "]" : "", endpoint->address.port);
    return true;
}

void endpoint_release(struct endpoint *endpoint)
{
    descriptor_auto(&endpoint->fd);
    SSL_CTX_free(endpoint->tls);
    free(endpoint->url);
}

void endpoint_announce(const struct endpoint *endpoint)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned size;
    char machine[256] = "";
    bool is_six = strchr(endpoint->name, ':');

    gethostname(machine, sizeof(machine) - 1);
    if (endpoint->is_loopback)
        log_note("from another machine, first run: ssh -L %u:%s%s%s:%u %s", endpoint->address.port,
                 is_six ? "[" : "", endpoint->name, is_six ? "]" : "", endpoint->address.port,
                 machine);
    if (endpoint->tls &&
        X509_digest(SSL_CTX_get0_certificate(endpoint->tls), EVP_sha256(), digest, &size)) {
        char *text = must_have(OPENSSL_buf2hexstr(digest, size));

        log_note("its certificate's SHA-256 fingerprint is %s", text);
        OPENSSL_free(text);
    }
}
