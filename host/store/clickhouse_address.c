#include "host/store/clickhouse_address.h"

#include "common/parse.h"
#include "common/text.h"

#include <arpa/inet.h>
#include <string.h>

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define NAME_LIMIT 128
#define CLUSTER_OPTION "cluster="

static bool refuse(const char *problem, struct error *error)
{
    error_usage(error, "the store's address %s", problem);
    return error_remedy(error, "write it as clickhouse://HOST:PORT/DATABASE, or for a cluster as\n"
                               "clickhouse://HOST:PORT,HOST:PORT/DATABASE?" CLUSTER_OPTION "NAME");
}

static bool is_name(const char *text)
{
    return *text && !text[strspn(text, WORD)] && strlen(text) <= NAME_LIMIT;
}

/* 0 if `text` starts with no host name, IPv4 address or IPv6 address in brackets. */
static size_t measure_host(const char *text)
{
    if (*text != '[')
        return strspn(text, WORD ".-");

    size_t size = 1 + strspn(text + 1, "0123456789abcdefABCDEF:.");

    return text[size] == ']' ? size + 1 : 0;
}

static bool add_server(struct clickhouse_address *address, const char *text, struct error *error)
{
    size_t size = measure_host(text);
    uint64_t port = address->uses_tls ? 8443 : 8123;

    if (!size || (text[size] && text[size] != ':'))
        return refuse("has a host that is missing or malformed", error);
    if (text[size] && !parse_number(text + size + 1, 1, UINT16_MAX, &port, error))
        return refuse("has a port that is not a number from 1 to 65535", error);

    AUTO_FREE char *server = text_format("%.*s:%u", (int)size, text, (unsigned)port);

    ARRAY_EACH (earlier, &address->servers)
        if (text_equal(*earlier, server))
            return refuse("names a server twice", error);
    ARRAY_PUSH(&address->servers, TAKE(server));
    return true;
}

/* No message quotes the text, which might hold a password. */
bool clickhouse_address_parse(const char *text, struct clickhouse_address *address,
                              struct error *error)
{
    const char *separator = strstr(text, "://");

    if (!separator)
        return refuse("has no scheme", error);
    if (strchr(text, '@')) {
        error_usage(error, "the store's address holds a user or password, for all to see");
        return error_remedy(error, CHECK_CREDENTIALS);
    }

    AUTO_FREE char *copy = text_copy(separator + strlen("://"));
    char *rest = copy, *servers = strsep(&rest, "/"), *database = strsep(&rest, "?");

    address->uses_tls = text_starts_with(text, "clickhouses:");
    while (servers)
        if (!add_server(address, strsep(&servers, ","), error))
            return false;
    if (!database || !is_name(database))
        return refuse("needs a database, named with letters, digits and underscores", error);
    address->database = text_copy(database);
    if (!rest)
        return address->servers.count == 1 || refuse("has several servers, but no cluster", error);
    if (!text_starts_with(rest, CLUSTER_OPTION) || !is_name(rest + strlen(CLUSTER_OPTION)))
        return refuse("can end only in a cluster, named with letters, digits and underscores",
                      error);
    address->cluster = text_copy(rest + strlen(CLUSTER_OPTION));
    return true;
}

static bool is_loopback(const char *server)
{
    AUTO_FREE char *host = duplicate(server, strrchr(server, ':') - server);
    struct in_addr four;

    /* libcurl resolves localhost itself. Any other name is whatever DNS says at the time. */
    return strcasecmp(host, "localhost") == 0 || text_equal(host, "[::1]") ||
           (inet_pton(AF_INET, host, &four) == 1 &&
            ntohl(four.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}

bool clickhouse_address_check_private(const struct clickhouse_address *address, struct error *error)
{
    if (address->uses_tls || text_equal(getenv("VIRTPROF_CLICKHOUSE_CLEARTEXT") ?: "", "1"))
        return true;
    ARRAY_EACH (server, &address->servers) {
        if (is_loopback(*server))
            continue;
        error_usage(error, "will not send ClickHouse's password unencrypted to %s", *server);
        return error_remedy(error,
                            "use clickhouses:// with its HTTPS port, or a tunnel from 127.0.0.1;\n"
                            "on a network that you trust, set VIRTPROF_CLICKHOUSE_CLEARTEXT=1");
    }
    return true;
}

void clickhouse_address_release(struct clickhouse_address *address)
{
    ARRAY_EACH (server, &address->servers)
        free(*server);
    ARRAY_RELEASE(&address->servers);
    free(address->database);
    free(address->cluster);
}
