#include "host/clickhouse/address.h"

#include "common/text.h"
#include "proto/net/address.h"

#include <curl/curl.h>
#include <string.h>

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define NAME_LIMIT 128
#define CLUSTER_OPTION "cluster="
#define BAD_PORT "has a port that is not a number from 1 to 65535"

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

/* NULL if the URL has no such part. The caller owns the result. */
static char *url_part(CURLU *url, CURLUPart which)
{
    char *part = NULL,
         *copy = curl_url_get(url, which, &part, 0) == CURLUE_OK ? text_copy(part) : NULL;

    curl_free(part);
    return copy;
}

/* A list of servers is no URL, so each is set in `url` with the `rest` that they share. */
static bool add_server(struct clickhouse_address *address, CURLU *url, const char *authority,
                       const char *rest, struct error *error)
{
    AUTO_FREE char *text = text_format("http://%s%s", authority, rest);
    CURLUcode code = *authority ? curl_url_set(url, CURLUPART_URL, text, 0) : CURLUE_NO_HOST;

    if (code == CURLUE_BAD_PORT_NUMBER)
        return refuse(BAD_PORT, error);
    if (code != CURLUE_OK || strchr(authority, '%'))
        return refuse("has a space, or a host that is missing or malformed", error);

    AUTO_FREE char *host = url_part(url, CURLUPART_HOST);
    AUTO_FREE char *port = url_part(url, CURLUPART_PORT);
    AUTO_FREE char *server = text_format("%s:%s", host,
                                         port
                                             ?: address->uses_tls ? "8443"
                                                                  : "8123");

    if (port && text_equal(port, "0"))
        return refuse(BAD_PORT, error);
    ARRAY_EACH (earlier, &address->servers)
        if (text_equal(*earlier, server))
            return refuse("names a server twice", error);
    ARRAY_PUSH(&address->servers, TAKE(server));
    return true;
}

static bool take_names(struct clickhouse_address *address, CURLU *url, struct error *error)
{
    AUTO_FREE char *path = url_part(url, CURLUPART_PATH);
    AUTO_FREE char *query = url_part(url, CURLUPART_QUERY);
    AUTO_FREE char *fragment = url_part(url, CURLUPART_FRAGMENT);
    char *rest = path ? path + 1 : NULL, *database = strsep(&rest, "/");

    if (!database || !is_name(database) || (rest && *rest) || fragment)
        return refuse("needs a database, named with letters, digits and underscores", error);
    address->database = text_copy(database);
    if (!query)
        return address->servers.count == 1 || refuse("has several servers, but no cluster", error);
    if (!text_starts_with(query, CLUSTER_OPTION) || !is_name(query + strlen(CLUSTER_OPTION)))
        return refuse("can end only in a cluster, named with letters, digits and underscores",
                      error);
    address->cluster = text_copy(query + strlen(CLUSTER_OPTION));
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

    const char *start = separator + strlen("://"), *rest = start + strcspn(start, "/?#");
    AUTO_FREE char *servers = duplicate(start, rest - start);
    CURLU *url = must_have(curl_url());
    bool is_good = true;

    address->uses_tls = text_starts_with(text, "clickhouses:");
    for (char *left = servers; is_good && left;)
        is_good = add_server(address, url, strsep(&left, ","), rest, error);
    is_good = is_good && take_names(address, url, error);
    curl_url_cleanup(url);
    return is_good;
}

static bool is_loopback(const char *server)
{
    AUTO_FREE char *host = duplicate(server, strrchr(server, ':') - server);

    return host_is_loopback(host);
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
