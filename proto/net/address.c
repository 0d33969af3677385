#include "proto/net/address.h"

#include "common/environment.h"
#include "common/parse.h"
#include "common/text.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/un.h>

#define PATH_ROOM sizeof((struct sockaddr_un){0}.sun_path)

static bool set_name(struct address *address, const char *name, size_t room, struct error *error)
{
    if (strlen(name) >= room)
        return error_usage(error, "it is longer than the %zu bytes allowed", room - 1);
    snprintf(address->name, sizeof(address->name), "%s", name);
    return true;
}

static bool set_number(uint32_t *field, const char *text, uint32_t most, struct error *error)
{
    uint64_t number;

    if (!parse_number(text, 0, most, &number, error))
        return false;
    *field = number;
    return true;
}

static bool parse_unix(char *rest, struct address *address, struct error *error)
{
    if (!*rest)
        return error_usage(error, "it has no path");

    AUTO_FREE char *path = home_expand(rest);

    return set_name(address, path, PATH_ROOM, error);
}

static bool parse_serial(char *rest, struct address *address, struct error *error)
{
    return set_name(address, *rest ? rest : SERIAL_PORT_NAME, PATH_ROOM, error);
}

static bool parse_vsock(char *rest, struct address *address, struct error *error)
{
    char *first = strsep(&rest, ":");

    /* UINT32_MAX stands for "any", as a CID and as a port. */
    address->has_cid = rest != NULL;
    return (!rest || set_number(&address->cid, first, UINT32_MAX - 1, error)) &&
           set_number(&address->port, rest ? rest : first, UINT32_MAX - 1, error);
}

static bool is_ipv6(const char *host)
{
    AUTO_FREE char *without_interface = duplicate(host, strcspn(host, "%"));

    return inet_pton(AF_INET6, without_interface, &(struct in6_addr){0}) == 1;
}

/* An agent waits for a name to resolve, so one that never can must not get that far. */
static bool is_host(const char *host)
{
    if (strchr(host, ':'))
        return is_ipv6(host);
    if (!host[strspn(host, "0123456789.")])
        return text_equal(host, "0") || inet_pton(AF_INET, host, &(struct in_addr){0}) == 1;
    while (isalnum((unsigned char)*host) || (*host && strchr(".-_", *host)))
        host++;
    return !*host;
}

static bool parse_tls(char *rest, struct address *address, struct error *error)
{
    char *colon = strrchr(rest, ':');

    if (!colon || text_ends_with(rest, "]"))
        return error_usage(error, "it needs a host and a port");
    *colon = '\0';
    if (*rest == '[' && text_ends_with(rest, "]")) {
        rest++;
        colon[-1] = '\0';
    } else if (strchr(rest, ':')) {
        return error_usage(error, "an IPv6 address goes in brackets, and a port after it");
    }
    if (!*rest || text_equal(rest, "*"))
        return error_usage(error, "it has no host; to listen on every interface, use 0.0.0.0");
    if (!is_host(rest))
        return error_usage(error, "'%s' is neither a host name nor an IP address", rest);
    return set_name(address, rest, sizeof(address->name), error) &&
           set_number(&address->port, colon + 1, UINT16_MAX, error);
}

/* Also as in a URL: "tls://HOST:PORT/" or "unix:///run/a". */
static bool strip_slashes(char **rest, enum transport transport, struct error *error)
{
    if (!text_starts_with(*rest, "//"))
        return true;
    *rest += strlen("//");
    if (transport == TRANSPORT_UNIX)
        return strchr("/.~", **rest) ||
               error_usage(error, "its path could be relative, or start at the root");
    if (text_ends_with(*rest, "/"))
        *strrchr(*rest, '/') = '\0';
    return true;
}

bool address_parse(const char *text, struct address *address, struct error *error)
{
    static const struct {
        const char *scheme, *form;
        enum transport transport;
        bool (*parse)(char *rest, struct address *, struct error *);
    } forms[] = {
        {"unix", "unix:PATH", TRANSPORT_UNIX, parse_unix},
        {"serial", "serial or serial:NAME", TRANSPORT_SERIAL, parse_serial},
        {"vsock", "vsock:PORT or vsock:CID:PORT", TRANSPORT_VSOCK, parse_vsock},
        {"tls", "tls:HOST:PORT", TRANSPORT_TLS, parse_tls},
    };
    AUTO_FREE char *copy = text_copy(text);
    char *rest = text_trim(copy);

    *address = (struct address){0};
    snprintf(address->text, sizeof(address->text), "%s", rest);

    char *scheme = strsep(&rest, ":");

    rest = rest ?: strchr(scheme, '\0');
    TABLE_EACH (form, forms) {
        if (strcasecmp(scheme, form->scheme) != 0)
            continue;
        address->transport = form->transport;
        if (strip_slashes(&rest, form->transport, error) && form->parse(rest, address, error))
            return true;
        error_prefix(error, "cannot use the address '%s'", text);
        return error_remedy(error, "write it as %s", form->form);
    }
    error_usage(error, "'%s' is not an address", text);
    return error_remedy(error, "write unix:PATH, serial[:NAME], vsock:[CID:]PORT or tls:HOST:PORT");
}

bool host_is_loopback(const char *host)
{
    struct in_addr four;

    /* libcurl resolves localhost itself. Any other name is whatever DNS says at the time. */
    return strcasecmp(host, "localhost") == 0 || text_equal(host, "[::1]") ||
           (inet_pton(AF_INET, host, &four) == 1 &&
            ntohl(four.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}
