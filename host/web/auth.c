#include "host/web/auth.h"

#include "common/clock.h"
#include "common/file.h"
#include "common/text.h"
#include "common/text_file.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <string.h>

/* A link may sit in a log that others can read. */
#define LINK_LIFETIME HOUR
#define SHORTEST_TOKEN 16
#define BEARER "Bearer "

static bool make_secret(char text[static SECRET_TEXT_SIZE])
{
    uint8_t bytes[SECRET_TEXT_SIZE / 2];

    *text = '\0';
    if (!file_read_random(bytes, sizeof(bytes)))
        return false;
    for (size_t i = 0; i < sizeof(bytes); i++)
        sprintf(text + 2 * i, "%02x", bytes[i]);
    return true;
}

static bool is_secret(const char *secret, const char *given, size_t size)
{
    return size && size == strlen(secret) && CRYPTO_memcmp(secret, given, size) == 0;
}

/* A file that is not there gets the token that was made up. */
static bool load_token(struct web_auth *auth, const char *path, struct error *error)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd >= 0)
        return dprintf(fd, "%s\n", auth->token) > 0 ||
               error_system(error, errno, "cannot write %s", path);
    if (errno != EEXIST)
        return error_system(error, errno, "cannot make %s", path);

    AUTO_FREE char *text = text_file_read(path, KIB, error);

    if (!text)
        return false;
    free(auth->token);
    auth->token = text_copy(text_trim(text_unquote(text)));
    if (strchr(auth->token, '\n')) {
        error_set(error, "%s has more than one line", path);
        return error_remedy(error, "leave only the token in it");
    }
    if (strlen(auth->token) >= SHORTEST_TOKEN)
        return true;
    error_set(error, "the token in %s has fewer than %d characters", path, SHORTEST_TOKEN);
    return error_remedy(error, "delete the file, and a good one is made");
}

bool web_auth_start(struct web_auth *auth, const char *token_file, unsigned port,
                    struct error *error)
{
    auth->token = allocate(SECRET_TEXT_SIZE, 1);
    auth->code_expiry = clock_monotonic() + LINK_LIFETIME;
    /* Browsers share cookies among a host's ports, so two servers would log each other out. */
    snprintf(auth->cookie_name, sizeof(auth->cookie_name), "%svirtprof-%u",
             auth->is_secure ? "__Host-" : "", port);
    if (!make_secret(auth->token) || !make_secret(auth->browser_session) ||
        !make_secret(auth->page_key) || !make_secret(auth->script_session) ||
        !make_secret(auth->code))
        return error_system(error, errno, "cannot get random bytes for the login");
    return !token_file || load_token(auth, token_file, error);
}

void web_auth_release(struct web_auth *auth)
{
    ARRAY_RELEASE(&auth->names);
    free(TAKE(auth->token));
}

/* Without its port, which a tunnel or a router may have changed, and without brackets. */
static char *host_name(const char *host)
{
    return *host == '[' ? duplicate(host + 1, strcspn(host + 1, "]"))
                        : duplicate(host, strcspn(host, ":"));
}

static bool allows_name(const struct web_auth *auth, const struct visitor *visitor,
                        const char *name)
{
    const char *const always[] = {"localhost", "127.0.0.1", "::1", visitor->local_address};

    TABLE_EACH (allowed, always)
        if (strcasecmp(*allowed, name) == 0)
            return true;
    ARRAY_EACH (allowed, &auth->names)
        if (strcasecmp(*allowed, name) == 0)
            return true;
    return false;
}

static bool is_own_origin(const struct web_auth *auth, const struct visitor *visitor)
{
    const char *site = visitor->fetch_site ?: "none", *origin = visitor->origin;

    if (!visitor->is_navigation && !text_equal(site, "none") && !text_equal(site, "same-origin"))
        return false;
    if (!origin)
        return true;

    /* A proxy may put HTTPS in front of loopback's plain HTTP. */
    bool has_scheme = text_starts_with(origin, "https://") ||
                      (!auth->is_secure && text_starts_with(origin, "http://"));

    return has_scheme && strcasecmp(strstr(origin, "//") + 2, visitor->host) == 0;
}

bool web_auth_check_place(const struct web_auth *auth, const struct visitor *visitor,
                          struct error *error)
{
    AUTO_FREE char *name = visitor->host ? host_name(visitor->host) : NULL;

    if (!name || !*name)
        return error_set(error, "the request names no host");
    /* Any site can point a name of its own at this address. */
    if (!allows_name(auth, visitor, name)) {
        error_set(error, "this server does not answer to the name '%s'", name);
        return error_remedy(error, "if it should, start it with --web-name %s", name);
    }
    return is_own_origin(auth, visitor) ||
           error_set(error, "requests from the pages of other origins are refused");
}

static bool has_session(const struct web_auth *auth, const struct visitor *visitor,
                        const char *session)
{
    size_t name_size = strlen(auth->cookie_name);

    for (const char *at = visitor->cookies ?: ""; *(at += strspn(at, "; ")); at += strcspn(at, ";"))
        if (text_starts_with(at, auth->cookie_name) && at[name_size] == '=' &&
            is_secret(session, at + name_size + 1, strcspn(at + name_size + 1, ";")))
            return true;
    return false;
}

bool web_auth_has_browser_cookie(const struct web_auth *auth, const struct visitor *visitor)
{
    return has_session(auth, visitor, auth->browser_session);
}

bool web_auth_knows(const struct web_auth *auth, const struct visitor *visitor)
{
    const char *given = visitor->authorization, *key = visitor->page_key ?: "";

    if (given && strncasecmp(given, BEARER, strlen(BEARER)) == 0)
        return is_secret(auth->token, given + strlen(BEARER), strlen(given) - strlen(BEARER));
    return has_session(auth, visitor, auth->script_session) ||
           (web_auth_has_browser_cookie(auth, visitor) &&
            is_secret(auth->page_key, key, strlen(key)));
}

enum link_verdict web_auth_use_link(struct web_auth *auth, const char *code, int64_t now)
{
    bool has_expired = now > auth->code_expiry;

    if (!code || !is_secret(auth->code, code, strlen(code)))
        return LINK_WRONG;
    /* If this fails the code is empty, and matches nothing. */
    make_secret(auth->code);
    auth->code_expiry = now + LINK_LIFETIME;
    return has_expired ? LINK_EXPIRED : LINK_GOOD;
}

char *web_auth_cookie(const struct web_auth *auth, const struct visitor *visitor)
{
    return text_format("%s=%s; Path=/; HttpOnly; SameSite=Strict%s", auth->cookie_name,
                       visitor_is_browser(visitor) ? auth->browser_session : auth->script_session,
                       auth->is_secure ? "; Secure" : "");
}
