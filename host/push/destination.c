#include "host/push/destination.h"

#include "common/cli/command.h"
#include "common/environment.h"
#include "common/text.h"
#include "common/text_file.h"
#include "proto/net/address.h"

#include <openssl/evp.h>
#include <strings.h>
#include <sys/stat.h>

#define SECRET_LIMIT (16 * KIB)
#define AUTHORITY_LIMIT (4 * MIB)
#define CONNECT_SECONDS 10L
#define ANSWER_SECONDS 60L

enum {
    HEADER_AUTHORIZATION,
    HEADER_TENANT
};

/* NULL if the URL has no such part. */
static char *part_of(CURLU *url, CURLUPart which)
{
    char *part = NULL;
    char *copy = curl_url_get(url, which, &part, 0) == CURLUE_OK ? text_copy(part) : NULL;

    curl_free(part);
    return copy;
}

static void url_auto(CURLU **url)
{
    curl_url_cleanup(*url);
}

static bool refuse(const struct push_protocol *protocol, const char *problem, struct error *error)
{
    error_usage(error, "the URL after '%s:' %s", protocol->name, problem);
    return error_remedy(error, "write it like %s", protocol->example);
}

static bool parse_url(const char *text, struct destination *destination, struct error *error)
{
    const struct push_protocol *protocol = destination->protocol;
    AUTO(url) CURLU *url = must_have(curl_url());

    destination->uses_tls = strncasecmp(text, "https://", strlen("https://")) == 0;
    if (!destination->uses_tls && strncasecmp(text, "http://", strlen("http://")) != 0)
        return refuse(protocol, "must start with http:// or https://", error);
    if (strchr(text, '@')) {
        error_usage(error, "the URL after '%s:' holds a user or password, for all to see",
                    protocol->name);
        return error_remedy(error, "put them in %s_USER and %s_PASSWORD_FILE",
                            protocol->variable_prefix, protocol->variable_prefix);
    }
    if (strpbrk(text, "?#"))
        return refuse(protocol, "can have a path, but no query", error);
    if (curl_url_set(url, CURLUPART_URL, text, 0) != CURLUE_OK)
        return refuse(protocol, "is malformed", error);

    AUTO_FREE char *base = must_have(part_of(url, CURLUPART_URL));
    AUTO_FREE char *host = must_have(part_of(url, CURLUPART_HOST));

    while (text_ends_with(base, "/"))
        base[strlen(base) - 1] = '\0';
    if (text_ends_with(base, protocol->path))
        base[strlen(base) - strlen(protocol->path)] = '\0';
    destination->name = text_format("%s:%s", protocol->name, base);
    destination->url = text_format("%s%s", base, protocol->path);
    destination->is_loopback = host_is_loopback(host);
    return true;
}

bool destination_parse(const char *text, struct destination *destination, struct error *error)
{
    AUTO_FREE char *copy = text_copy(text);
    char *url = text_unquote(copy), *name = strsep(&url, ":");

    TABLE_EACH (protocol, push_protocols) {
        if (strcasecmp(name, protocol->name) != 0)
            continue;
        destination->protocol = protocol;
        return parse_url(text_trim(url ?: name + strlen(name)), destination, error);
    }
    error_usage(error, "it does not say what kind of server that is");
    return error_remedy(error, "write it like %s or %s", push_protocols[0].example,
                        push_protocols[1].example);
}

static const char *variable(const struct destination *destination, const char *suffix)
{
    AUTO_FREE char *name = text_format("%s_%s", destination->variable_prefix, suffix);

    return getenv(name) ?: "";
}

/* Without the quotes, CR and tilde that files of variables pass on. Empty if it is not set. */
static char *setting(const struct destination *destination, const char *suffix)
{
    AUTO_FREE char *typed = text_copy(variable(destination, suffix));

    return home_expand(text_unquote(typed));
}

/* From the first line of the file that SUFFIX_FILE names, or else from SUFFIX. */
static char *read_secret(struct destination *destination, const char *suffix, struct error *error)
{
    AUTO_FREE char *file_suffix = text_format("%s_FILE", suffix);
    AUTO_FREE char *path = setting(destination, file_suffix);
    struct stat status;

    /* In a password, any character may be meant. */
    if (!*path)
        return text_equal(suffix, "PASSWORD") ? text_copy(variable(destination, suffix))
                                              : setting(destination, suffix);

    AUTO_FREE char *kept = text_file_read(path, SECRET_LIMIT, error);
    char *lines = kept ? text_trim(kept) : NULL;

    if (lines && *lines) {
        destination->has_secret_file = stat(path, &status) == 0 && S_ISREG(status.st_mode);
        return text_copy(text_unquote(strsep(&lines, "\n")));
    }
    if (lines)
        error_set(error, "%s is empty", path);
    error_prefix(error, "%s_%s", destination->variable_prefix, file_suffix);
    return NULL;
}

/* A line feed would start a header of its own. */
static bool check_header(const struct destination *destination, const char *suffix,
                         const char *value, struct error *error)
{
    for (const char *at = value; *at; at++)
        if ((uint8_t)*at < ' ' || (uint8_t)*at > '~')
            return error_usage(error, "%s_%s holds a character that no HTTP header can",
                               destination->variable_prefix, suffix);
    return true;
}

static char *basic_header(const char *user, const char *password)
{
    AUTO_FREE char *pair = text_format("%s:%s", user, password);
    AUTO_FREE char *encoded = allocate(strlen(pair) + 2, 2);

    EVP_EncodeBlock((uint8_t *)encoded, (const uint8_t *)pair, (int)strlen(pair));
    return text_format("Authorization: Basic %s", encoded);
}

static bool read_authorization(struct destination *destination, struct error *error)
{
    const char *prefix = destination->variable_prefix;
    AUTO_FREE char *user = setting(destination, "USER");
    AUTO_FREE char *password = read_secret(destination, "PASSWORD", error);
    AUTO_FREE char *token = password ? read_secret(destination, "TOKEN", error) : NULL;
    char **header = &destination->headers[HEADER_AUTHORIZATION];

    if (!token || !check_header(destination, "TOKEN", token, error))
        return false;
    if (*token && (*user || *password)) {
        error_usage(error, "%s_TOKEN cannot be combined with a user or password", prefix);
        return error_remedy(error,
                            "where a token goes with a user, as in Grafana Cloud, it is the "
                            "password: put it in %s_PASSWORD_FILE",
                            prefix);
    }
    if (*password && !*user)
        return error_usage(error, "%s_PASSWORD needs %s_USER", prefix, prefix);
    free(TAKE(*header));
    if (*user)
        *header = basic_header(user, password);
    else if (*token)
        *header =
            text_format("Authorization: %s%s",
                        strncasecmp(token, "Bearer ", strlen("Bearer ")) ? "Bearer " : "", token);
    return true;
}

static bool check_private(const struct destination *destination, struct error *error)
{
    AUTO_FREE char *allowed = setting(destination, "CLEARTEXT");

    if (!destination->headers[HEADER_AUTHORIZATION] || destination->uses_tls ||
        destination->is_loopback || text_equal(allowed, "1"))
        return true;
    error_usage(error, "will not send a secret unencrypted to %s", destination->name);
    return error_remedy(error, "use https://, or on a network that you trust, set %s_CLEARTEXT=1",
                        destination->variable_prefix);
}

bool destination_read_settings(struct destination *destination, unsigned place, struct error *error)
{
    const char *prefix = destination->protocol->variable_prefix;

    destination->variable_prefix =
        place > 1 ? text_format("%s_%u", prefix, place) : text_copy(prefix);

    AUTO_FREE char *tenant = setting(destination, "TENANT");
    AUTO_FREE char *authority = setting(destination, "CA_FILE");

    if (*authority && !(destination->authority = text_file_read(authority, AUTHORITY_LIMIT, error)))
        return error_prefix(error, "%s_CA_FILE", destination->variable_prefix);
    if (*tenant)
        destination->headers[HEADER_TENANT] = text_format("X-Scope-OrgID: %s", tenant);
    return check_header(destination, "TENANT", tenant, error) &&
           read_authorization(destination, error) && check_private(destination, error);
}

void destination_read_secret_again(struct destination *destination)
{
    struct error ignored;

    if (destination->has_secret_file)
        read_authorization(destination, &ignored);
}

void destination_release(struct destination *destination)
{
    free(destination->name);
    free(destination->url);
    free(destination->variable_prefix);
    free(destination->authority);
    TABLE_EACH (header, destination->headers)
        free(*header);
}

CURL *destination_new_handle(const struct destination *destination)
{
    CURL *curl = must_have(curl_easy_init());
    char *pem = destination->authority;

    curl_easy_setopt(curl, CURLOPT_URL, destination->url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "virtprof/" VIRTPROF_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, ANSWER_SECONDS);
    /* A proxy from the environment is used only where it can read nothing. */
    if (!destination->uses_tls || destination->is_loopback)
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (pem)
        curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB,
                         (&(struct curl_blob){pem, strlen(pem), CURL_BLOB_NOCOPY}));
    return curl;
}

struct curl_slist *destination_headers(const struct destination *destination)
{
    struct curl_slist *list =
        must_have(curl_slist_append(NULL, "Expect:")); /* saves a round trip */

    TABLE_EACH (header, destination->protocol->headers)
        must_have(curl_slist_append(list, *header));
    TABLE_EACH (header, destination->headers)
        if (*header)
            must_have(curl_slist_append(list, *header));
    return list;
}
